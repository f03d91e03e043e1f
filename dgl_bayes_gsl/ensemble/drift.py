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
        group, whole = features.groups()[0][0], features.whole
        low, high = group.encoder.quantiles[:, [0, -1]].T
        values = _ranked_columns(group, features, nodes)
        beyond = ((low - values).maximum(values - high) / (high - low)).where(high > low, 0)
        excess = beyond.clamp(min=0).float() @ self.shares.clamp(min=self.least_share)
        is_later, chance = whole.shared(Drift, partial(self._of_whole, whole))
        drift = torch.full((len(nodes),), chance)
        if features.origins is not None and not is_later.all():
            drift *= features.origins[nodes] < 0
        # A new node may well set a record by a little.
        excess = excess.where(excess > self.least_share, 0)
        return Departures(1 - drift[:, None], excess[:, None])

    def _of_whole(self, features: Features) -> tuple[Tensor, float]:
        """Which nodes are not as the fit had them, and the chance that their predictions fail.

        Half of the values move past any threshold if the distributions are half a unit apart.
        """
        nodes, group = torch.arange(features.count), features.groups()[0][0]
        is_later = torch.ones(features.count, dtype=torch.bool)
        if features.encoder.nodes.has_same_rows(features.data.target.columns, features.origins):
            assert features.origins is not None
            is_later = features.origins[: features.count] < 0
        if not is_later.any():
            return is_later, 0.0
        ascending = _ranked_columns(group, features, nodes[is_later]).T.sort().values.contiguous()
        quantiles = group.encoder.quantiles.contiguous()
        distances = torch.zeros(len(quantiles))
        for right in (False, True):
            own, fitted = (
                torch.searchsorted(part, quantiles, right=right) / part.shape[1]
                for part in (ascending, quantiles)
            )
            distances = distances.maximum((own - fitted).abs().amax(dim=1))
        chance = self.chance_distance / ascending.shape[1] ** 0.5 + 1 / quantiles.shape[1]
        return is_later, min(1.0, 2 * float(distances.where(distances > chance, 0) @ self.shares))


def _ranked_columns(group: Group, features: Features, nodes: Tensor) -> Tensor:
    rows = take_rows(features.data.target.columns, nodes)
    return take_columns(rows, group.places[group.encoder.measured]).to_dense().double()
