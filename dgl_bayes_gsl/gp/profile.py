"""A node's features as a few dense columns that kernels, hops and trees can all work on."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from dgl_bayes_gsl.data import Embedding, FeatureScaler
from dgl_bayes_gsl.gp.views import Description
from dgl_bayes_gsl.ops.sparse import take_rows, to_scipy

# Features this wide, such as words, are embedded in as many directions.
_WIDTH = 256
# A large graph gets fewer directions, so that a view has at most this many entries.
_MAX_ENTRIES, _LEAST_WIDTH = 2**25, 32
# Among wide features, up to this many well-filled columns are measurements in their own right.
_MAX_MEASUREMENTS = 64
_N_QUANTILES, _SAMPLED_ROWS = 128, 20_000


@dataclass(frozen=True)
class Profile:
    """Measurements become ranks, which no unit or outlier moves. Wide features are embedded.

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
    def of(cls, feat: Tensor) -> Self:
        sample = take_rows(feat, torch.randperm(len(feat))[:_SAMPLED_ROWS])
        width = min(_WIDTH, max(_LEAST_WIDTH, _MAX_ENTRIES // len(feat)))
        measured, scaler, embedding, plain = torch.arange(feat.shape[1]), None, None, None
        if feat.shape[1] > max(width, _MAX_MEASUREMENTS):
            entries = sample if sample.is_sparse_csr else sample.to_sparse_csr()
            counts = entries.col_indices().bincount(minlength=feat.shape[1])
            measured = measured[2 * counts >= len(sample)]
            measured = measured[: len(measured) * (len(measured) <= _MAX_MEASUREMENTS)]
            scaler, embedding = FeatureScaler(feat.shape[1]), Embedding(feat.shape[1], width)
            scaler.adopt(scaler.scaling_for(feat))
            embedding.adapt(scaled := scaler(feat))
            if 2 * counts.min() < len(sample):
                plain = Embedding(feat.shape[1], width)
                plain.adapt(scaled, favours_rare=False)
        places = torch.linspace(0, len(sample) - 1, _N_QUANTILES).round().long()
        quantiles = _columns(sample, measured).sort(dim=0).values[places].T
        return cls(measured, quantiles.double(), scaler, embedding, plain)

    def describe(self, feat: Tensor) -> Description:
        scaled = feat if self.scaler is None else self.scaler(feat)
        directions, plain = (
            torch.zeros(len(feat), 0) if embed is None else embed(scaled)
            for embed in (self.embedding, self.plain)
        )
        return Description(self._ranks(feat), directions, plain)

    def _ranks(self, feat: Tensor) -> Tensor:
        """``(N, measured)``, from about -1/2 to 1/2, with rows about 1 long."""
        ranks = torch.empty(len(feat), len(self.measured))
        columns = _columns(feat, self.measured).T
        for rank, column, quantiles in zip(ranks.T, columns, self.quantiles, strict=True):
            levels, counts = quantiles.unique(return_counts=True)
            middles = (counts.cumsum(dim=0) - counts / 2) / len(quantiles)
            rank.copy_(torch.from_numpy(np.interp(column.numpy(), levels.numpy(), middles.numpy())))
        return (ranks - 0.5) * (12 / max(len(self.measured), 1)) ** 0.5


def _columns(feat: Tensor, chosen: Tensor) -> Tensor:
    if feat.is_sparse_csr:
        return torch.from_numpy(to_scipy(feat)[:, chosen.numpy()].toarray())
    return feat if len(chosen) == feat.shape[1] else feat[:, chosen]
