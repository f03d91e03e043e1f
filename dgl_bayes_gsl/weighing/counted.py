"""Reductions over edges in which an edge of weight w counts as w parallel edges."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

# A score on an edge of weight 0 may exceed all others, but its exponential must stay finite.
_MAX_EXCESS = 30.0


def shortfall(degree: Tensor, are_masks: bool) -> Tensor:
    """What a node adds to its weighted degree before it divides by it.

    Of weights only the ratios matter, so only a degree of 0 is raised to 1. Masks are chances that
    an edge is there, so any degree under 1 is, and the messages fade as the masks do.
    """
    return (1 - degree).relu() if are_masks else (degree == 0).to(degree)


def by_row(weight: Tensor, like: Tensor) -> Tensor:
    """``weight`` in a shape that multiplies the first dimensions of ``like``."""
    return weight.view(*weight.shape, *[1] * (like.ndim - weight.ndim))


@dataclass(frozen=True)
class Counted:
    """Edges with a ``weight`` each, grouped by their ``ends``, which are among ``n_nodes``."""

    ends: Tensor
    weight: Tensor
    n_nodes: int
    are_masks: bool = False

    @cached_property
    def degree(self) -> Tensor:
        return self.weight.new_zeros(self.n_nodes).index_add(0, self.ends, self.weight)

    def sum(self, values: Tensor) -> Tensor:
        weighted = values * by_row(self.weight, values).to(values)
        return values.new_zeros(self.n_nodes, *values.shape[1:]).index_add(0, self.ends, weighted)

    def averaged(self, sums: Tensor) -> Tensor:
        return sums / by_row(self.degree + shortfall(self.degree, self.are_masks), sums).to(sums)

    def extreme(self, values: Tensor, which: str) -> Tensor:
        """The ``"amax"`` or ``"amin"`` of the weighted values, and 0 at a node without edges."""
        return self._extreme(values * by_row(self.weight, values).to(values), which)

    def softmax(self, scores: Tensor) -> Tensor:
        """The attention of one of an edge's parallel copies: a weighted sum of it is 1."""
        excess = scores - self._extreme(scores.detach(), "amax").index_select(0, self.ends)
        sizes = (excess if self.weight.all() else excess.clamp(max=_MAX_EXCESS)).exp()
        totals = self.sum(sizes) + by_row(shortfall(self.degree, self.are_masks), sizes).to(sizes)
        return sizes / totals.index_select(0, self.ends)

    def _extreme(self, values: Tensor, which: str) -> Tensor:
        ends = self.ends
        if not self.weight.all():
            kept = self.weight.nonzero()[:, 0]
            ends, values = ends[kept], values.index_select(0, kept)
        zeros, index = values.new_zeros(self.n_nodes, *values.shape[1:]), by_row(ends, values)
        return torch.scatter_reduce(
            zeros, 0, index.expand_as(values), values, which, include_self=False
        )
