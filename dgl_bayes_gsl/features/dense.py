"""A matrix of features as a few dense columns that kernels, hops and trees can all work on."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from dgl_bayes_gsl.data import Embedding, FeatureScaler
from dgl_bayes_gsl.ops.sparse import from_scipy, take_rows, to_scipy

# Features this wide, such as words, are embedded in as many directions.
_WIDTH = 256
# A large graph gets fewer directions, so that a block has at most this many entries.
_MAX_ENTRIES, _LEAST_WIDTH = 2**25, 32
# Among wide features, up to this many well-filled columns are measurements in their own right.
_MAX_MEASUREMENTS = 64
_N_QUANTILES = 128
#: The quantiles are those of so many random rows.
SAMPLED_ROWS = 20_000


class Dense(NamedTuple):
    """What a ``DenseEncoder`` makes of a group of features. Any part may have no columns.

    Attributes:
        ranks: Of the measurements, from about -1/2 to 1/2, scaled so that rows are about 1 long.
        directions: Unit rows of embedded wide features, the leading direction first.
        plain: The same with common columns at full weight, since those may name the class.
    """

    ranks: Tensor
    directions: Tensor
    plain: Tensor

    def leading(self, count: int) -> Tensor:
        """The ranks, and this many directions."""
        return (
            torch.cat([self.ranks, self.directions[:, :count]], dim=1)
            if self.directions.shape[1]
            else self.ranks
        )


@dataclass(frozen=True)
class DenseEncoder:
    """Measurements become ranks, which no unit or outlier moves. Wide features are embedded.

    scikit-learn's ``QuantileTransformer`` gives a column's least and greatest values the ranks 0
    and 1 however often they are tied, which would blow up rare flags. These are mid-ranks.

    Attributes:
        measured: The columns that are ranked.
        quantiles: Theirs, a row each.
        scaler: With ``embedding``, None unless the features are wide.
        plain: An embedding that does not favour rare columns, if any are rarer than others.
    """

    measured: Tensor
    quantiles: Tensor
    scaler: FeatureScaler | None
    embedding: Embedding | None
    plain: Embedding | None

    @classmethod
    def fit(
        cls, feat: Tensor, generator: torch.Generator, n_rows: int, is_wide: bool = False
    ) -> Self:
        """``is_wide`` embeds the features however few they are, and ranks none of them."""
        sample = take_rows(feat, torch.randperm(len(feat), generator=generator)[:SAMPLED_ROWS])
        width = min(_WIDTH, max(_LEAST_WIDTH, _MAX_ENTRIES // n_rows))
        measured, scaler, embedding, plain = torch.arange(feat.shape[1]), None, None, None
        if is_wide or feat.shape[1] > max(width, _MAX_MEASUREMENTS):
            entries = sample if sample.is_sparse_csr else sample.to_sparse_csr()
            counts = entries.col_indices().bincount(minlength=feat.shape[1])
            measured = measured[2 * counts >= len(sample)]
            measured = measured[
                : len(measured) * (len(measured) <= _MAX_MEASUREMENTS and not is_wide)
            ]
            scaler, embedding = FeatureScaler(feat.shape[1]), Embedding(feat.shape[1], width)
            scaler.adopt(scaler.scaling_for(feat))
            embedding.adapt(scaled := scaler(feat))
            if 2 * counts.min() < len(sample) and not is_wide:
                plain = Embedding(feat.shape[1], width)
                plain.adapt(scaled, favours_rare=False)
        places = torch.linspace(0, len(sample) - 1, _N_QUANTILES).round().long()
        quantiles = take_columns(sample, measured).to_dense().sort(dim=0).values[places].T
        return cls(measured, quantiles.double(), scaler, embedding, plain)

    @property
    def n_directions(self) -> int:
        return 0 if self.embedding is None else len(self.embedding.centre)

    def encode(self, feat: Tensor) -> Dense:
        scaled = feat if self.scaler is None else self.scaler(feat)
        directions, plain = (
            torch.zeros(len(feat), 0) if embed is None else embed(scaled)
            for embed in (self.embedding, self.plain)
        )
        return Dense(self._ranks(feat), directions, plain)

    def _ranks(self, feat: Tensor) -> Tensor:
        ranks = torch.empty(len(feat), len(self.measured))
        columns = take_columns(feat, self.measured).to_dense().T
        for rank, column, quantiles in zip(ranks.T, columns, self.quantiles, strict=True):
            levels, counts = quantiles.unique(return_counts=True)
            middles = (counts.cumsum(dim=0) - counts / 2) / len(quantiles)
            rank.copy_(torch.from_numpy(np.interp(column.numpy(), levels.numpy(), middles.numpy())))
        return (ranks - 0.5) * (12 / max(len(self.measured), 1)) ** 0.5


def take_columns(feat: Tensor, chosen: Tensor) -> Tensor:
    """The ascending ``chosen`` columns of a dense or CSR matrix, in its layout."""
    if len(chosen) == feat.shape[1]:
        return feat
    if feat.is_sparse_csr and len(chosen):
        return from_scipy(to_scipy(feat)[:, chosen.numpy()])
    return feat[:, chosen] if len(chosen) else torch.zeros(len(feat), 0)
