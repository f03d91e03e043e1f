"""One hop along every edge, with the weights divided by the degrees."""

from typing import NamedTuple

from torch import Tensor

from dgl_bayes_gsl.ops.product import Product
from dgl_bayes_gsl.ops.rows import by_rows


class Walks(NamedTuple):
    """``leaving`` and ``reaching`` are each node's degrees. A lazy walk has self-loops."""

    adjacency: Product
    leaving: Tensor
    reaching: Tensor

    def mean(self, state: Tensor) -> Tensor:
        """Over each node's neighbours, or 0 if it has none."""
        return divided(self.adjacency @ state, self.reaching)

    def lazy_mean(self, state: Tensor) -> Tensor:
        return _with_loops(self.adjacency @ state, state, self.reaching, 1.0)

    def smoothed(self, state: Tensor) -> Tensor:
        """The lazy hop of a graph convolution, which divides by the root of both degrees."""
        sent = _sent(state, self.leaving)
        return _with_loops(self.adjacency @ sent, sent, self.reaching, 0.5)


@by_rows
def divided(sums: Tensor, totals: Tensor) -> Tensor:
    """Each row by its total, unless that is 0."""
    return sums / totals.where(totals > 0, 1)[:, None]


@by_rows
def _sent(state: Tensor, degree: Tensor) -> Tensor:
    return state / (degree + 1).sqrt()[:, None]


@by_rows
def _with_loops(sums: Tensor, own: Tensor, degree: Tensor, power: float) -> Tensor:
    return (sums + own).div_((degree + 1).pow(power)[:, None])
