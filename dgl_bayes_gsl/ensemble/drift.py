"""How far the columns of a later input can be trusted, where they are unlike the fit's."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import torch
from torch import Tensor

from dgl_bayes_gsl.ensemble.ablation import Ablation
from dgl_bayes_gsl.features.dense import take_columns
from dgl_bayes_gsl.features.features import Features
from dgl_bayes_gsl.features.groups import Group
from dgl_bayes_gsl.ops.rows import n_true, summed
from dgl_bayes_gsl.ops.sparse import take_rows


class Departures(NamedTuple):
    """Each is ``(n, 1)``.

    Attributes:
        trust: The chance that a node's prediction stands, though its columns have drifted.
        excess: By how many times their fitted ranges its columns exceed those.
    """

    trust: Tensor
    excess: Tensor


@dataclass(frozen=True)
class Drift:
    """Ranks hide a far value and a change of scale from the members, which answer as if they knew.

    Attributes:
        shares: For each ranked column of the table to predict, the share of what the process
            explains that it would lose without it.
        chance_distance: Over the root of the rows, the Kolmogorov distance that chance may give.
    """

    shares: Tensor
    chance_distance: float = 1.63
    least_share: float = 0.02
    max_rows: int = 10_000

    @classmethod
    def fit(cls, ablation: Ablation) -> Self:
        kept, without = ablation.errors.square().mean(), ablation.errors_without_columns
        groups = ablation.task.features.groups()[:1]
        names = [name for group, _ in groups for name in group.ranked]
        lost = torch.tensor([without.get(name, ablation.errors).square().mean() for name in names])
        # The flags of one column share its part.
        counts = torch.tensor([names.count(name) for name in names])
        return cls(((lost - kept) / (1 - kept).clamp(min=0.05)).nan_to_num().clamp(0, 1) / counts)

    def at(self, features: Features, nodes: Tensor) -> Departures:
        if not len(self.shares):
            return Departures(torch.ones(len(nodes), 1), torch.zeros(len(nodes), 1))
        group, whole = features.first_group, features.whole
        low, high = group.encoder.quantiles[:, [0, -1]].T
        values = _ranked_columns(group, take_rows(features.data.target.columns, nodes))
        beyond = ((low - values).maximum(values - high) / (high - low)).where(high > low, 0)
        excess = beyond.clamp(min=0).float() @ self.shares.clamp(min=self.least_share)
        are_all_later, chance = self.of_whole(whole)
        drift = torch.full((len(nodes),), chance)
        if features.origins is not None and not are_all_later:
            drift *= features.origins[nodes] < 0
        # A new node may well set a record by a little.
        excess = excess.where(excess > self.least_share, 0)
        return Departures(1 - drift[:, None], excess[:, None])

    def of_whole(self, features: Features) -> tuple[bool, float]:
        """Whether no node is as the fit had it, and the chance that later nodes' results fail."""
        return features.shared(Drift, partial(self._measured, features))

    def _measured(self, features: Features) -> tuple[bool, float]:
        """Half of the values move past any threshold if the distributions are half a unit apart."""
        if not len(self.shares):
            return False, 0.0
        is_later, count = None, features.count
        if features.has_fitted_rows:
            assert features.origins is not None
            count = n_true(is_later := features.of_target(features.origins) < 0)
        if not count:
            return False, 0.0
        group = features.first_group
        quantiles = group.encoder.quantiles
        own = _counts_below(features.data.target.columns, is_later, group) / count
        fitted = _places(quantiles, quantiles) / quantiles.shape[1]
        distances = (own - fitted).abs().amax(dim=(0, 2))
        # The quantiles come from a sample, so more rows than that had cannot lower the chance.
        chance = self.chance_distance / min(count, self.max_rows) ** 0.5 + 1 / quantiles.shape[1]
        drifted = distances.where(distances > chance, 0).float()
        return count == features.count, min(1.0, 2 * float(drifted @ self.shares))


@summed
def _counts_below(matrix: Tensor, is_counted: Tensor | None, group: Group) -> Tensor:
    rows = matrix if is_counted is None else take_rows(matrix, is_counted.nonzero()[:, 0])
    return _places(_ranked_columns(group, rows).T.sort().values, group.encoder.quantiles)


def _places(ascending: Tensor, quantiles: Tensor) -> Tensor:
    """``(2, columns, quantiles)``: how many values lie below each, and how many up to it."""
    sides = ascending.contiguous(), quantiles.contiguous()
    return torch.stack([torch.searchsorted(*sides, right=right) for right in (False, True)])


def _ranked_columns(group: Group, rows: Tensor) -> Tensor:
    return take_columns(rows, group.places[group.encoder.measured]).to_dense().double()
