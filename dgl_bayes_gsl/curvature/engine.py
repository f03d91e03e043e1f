"""The one curvature engine behind every front.

With ``g_ic = ∂(root[i, c]ᵀ outputs[i]) / ∂θ``, the curvature is ``Σ_ic g_ic g_icᵀ``. The root
decides which matrix that is: the GGN, an estimate of it, or the empirical Fisher.
"""

import logging
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from dgl_bayes_gsl.curvature.backprop import Backprop, WholeShare
from dgl_bayes_gsl.curvature.budget import DEFAULT_MEMORY_BUDGET, Budget, in_chunks
from dgl_bayes_gsl.curvature.operation import NoFastRule
from dgl_bayes_gsl.curvature.shares import Share
from dgl_bayes_gsl.curvature.tape import Tape

_logger = logging.getLogger("dgl_bayes_gsl.curvature")

Uses = Sequence[Share | WholeShare]


class Engine:
    """Curvature of ``(S, C)`` outputs that still have their autograd graph.

    If gradients are enabled, results are differentiable with respect to whatever the outputs and
    the root depend on. Every root has shape ``(S, K, C)``.
    """

    def __init__(
        self,
        outputs: Tensor,
        parameters: Sequence[Tensor],
        memory_budget: int = DEFAULT_MEMORY_BUDGET,
    ) -> None:
        self._parameters = parameters
        self._memory_budget = memory_budget
        self._route: Tape | Backprop
        try:
            self._route = Tape(outputs, parameters)
        except NoFastRule as operation:
            _logger.info("No fast rule for this use of %s: taking the general route.", operation)
            self._route = Backprop(outputs, parameters)

    def diagonal(self, root: Tensor) -> list[Tensor]:
        """The curvature's diagonal, in the shape of each parameter."""

        def squares(parameter: Tensor, uses: Uses) -> Tensor:
            if not uses:
                return torch.zeros_like(parameter)
            if len(uses) == 1:
                return uses[0].squares().reshape_as(parameter)
            return _gradients(uses).square().sum(dim=(0, 1)).view_as(parameter)

        return self._summed(
            root, lambda shares, _: list(map(squares, self._parameters, shares))
        )

    def _chunks(
        self, root: Tensor, reduce: Callable[[Sequence[Uses], int], list[Tensor]]
    ) -> Iterator[list[Tensor]]:
        def work(chunk: slice, budget: Budget) -> list[Tensor]:
            return reduce(self._route.shares(root, chunk, budget), chunk.stop - chunk.start)

        return in_chunks(work, len(root), self._memory_budget, root.element_size())

    def _summed(
        self, root: Tensor, reduce: Callable[[Sequence[Uses], int], list[Tensor]]
    ) -> list[Tensor]:
        chunks = self._chunks(root, reduce)
        totals = next(chunks)
        for parts in chunks:
            totals = [total + part for total, part in zip(totals, parts, strict=True)]
        return totals


def _gradients(uses: Uses) -> Tensor:
    """``(S, K, size)``. The uses of a shared parameter add up before anything is squared."""
    first, *others = (use.gradients().flatten(2) for use in uses)
    return sum(others, first)
