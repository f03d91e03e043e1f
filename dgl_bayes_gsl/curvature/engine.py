"""The one curvature engine behind every front.

With ``g_ic = ∂(root[i, c]ᵀ outputs[i]) / ∂θ``, the curvature is ``Σ_ic g_ic g_icᵀ``. The root
decides which matrix that is: the GGN, an estimate of it, or the empirical Fisher.
"""

import logging
import warnings
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from dgl_bayes_gsl.curvature.autograd_graph import check_reachable, note_shapes
from dgl_bayes_gsl.curvature.backprop import Backprop
from dgl_bayes_gsl.curvature.budget import DEFAULT_MEMORY_BUDGET, Budget, in_chunks
from dgl_bayes_gsl.curvature.operation import NoFastRule
from dgl_bayes_gsl.curvature.shares import Covariance, Share, WholeShare
from dgl_bayes_gsl.curvature.tape import Tape

_logger = logging.getLogger("dgl_bayes_gsl.curvature")
# The models whose users know that they are slow, each by its first parameter.
_warned_of = WeakIdKeyDictionary()

# From a chunk's shares, one a parameter, to its results.
Reduction = Callable[[list[Share]], list[Tensor]]


class Engine:
    """Curvature of ``(S, C)`` outputs that still have their autograd graph.

    Args:
        outputs: One row a sample.
        parameters: The leaves that the curvature is of.
        root: ``(S, K, C)``.
        memory_budget: Bytes for the intermediate arrays of one chunk of samples.

    While gradients are enabled, results are differentiable with respect to whatever the outputs
    and the root depend on; ``covariances`` alone never is.
    """

    def __init__(
        self,
        outputs: Tensor,
        parameters: Sequence[Tensor],
        root: Tensor,
        memory_budget: int = DEFAULT_MEMORY_BUDGET,
    ) -> None:
        self._parameters, self._root, self._memory_budget = parameters, root, memory_budget
        self._route: Tape | Backprop
        check_reachable(outputs)
        note_shapes(parameters, outputs)
        try:
            self._route = Tape(outputs, parameters)
        except NoFastRule as operation:
            self._route = Backprop(outputs, parameters)
            _report_general_route(str(operation), parameters)

    def diagonal(self) -> Tensor:
        """``(P,)``."""
        return self._summed(lambda shares: [torch.cat([share.squares() for share in shares])])[0]

    def full(self, subset: Tensor | None = None) -> Tensor:
        """``(P, P)``, or its rows and columns in ``subset``, in float64 to keep its null space."""

        def outer_product(shares: list[Share]) -> list[Tensor]:
            gradients = _side_by_side(shares, subset).flatten(0, 1).double()
            return [gradients.T @ gradients]

        return self._summed(outer_product)[0]

    def kronecker(self, n_data: int) -> list[list[Tensor]]:
        """Each parameter's block or two factors; they add up over the batches of ``n_data``."""

        def factors(shares: list[Share]) -> list[Tensor]:
            pairs = zip(shares, self._parameters, strict=True)
            return [factor for share, p in pairs for factor in share.kronecker(p.shape)]

        totals = iter(self._summed(factors))
        return [
            [next(totals)] if parameter.ndim == 1 else [next(totals), next(totals) / n_data]
            for parameter in self._parameters
        ]

    def gradients(
        self, subset: Tensor | None = None, then: Callable[[Tensor], Tensor] = lambda g: g
    ) -> Tensor:
        """``(S, K, P)``, or whatever ``then`` makes of each chunk of it."""
        return self._stacked(lambda shares: [then(_side_by_side(shares, subset))])

    @torch.no_grad()
    def covariances(self, posterior: Sequence[Covariance]) -> Tensor:
        """``g_icᵀ Σ g_ik`` as ``(S, K, K)``, for a covariance with one block a parameter."""

        def total(shares: list[Share]) -> list[Tensor]:
            pairs = zip(shares, posterior, strict=True)
            return [torch.stack([share.covariances(block) for share, block in pairs]).sum(dim=0)]

        return self._stacked(total)

    def _chunks(self, reduce: Reduction) -> Iterator[list[Tensor]]:
        def work(chunk: slice, budget: Budget) -> list[Tensor]:
            uses = zip(self._parameters, self._route.shares(self._root, chunk, budget), strict=True)
            return reduce([_joined(p, shares, self._root[chunk], budget) for p, shares in uses])

        return in_chunks(work, len(self._root), self._memory_budget, self._root.element_size())

    def _stacked(self, reduce: Reduction) -> Tensor:
        return torch.cat([result for (result,) in self._chunks(reduce)])

    def _summed(self, reduce: Reduction) -> list[Tensor]:
        chunks = self._chunks(reduce)
        totals = next(chunks)
        for parts in chunks:
            totals = [total + part for total, part in zip(totals, parts, strict=True)]
        return totals


def _report_general_route(operation: str, parameters: Sequence[Tensor]) -> None:
    _logger.info("No fast rule for this use of %s: taking the general route.", operation)
    if parameters[0] not in _warned_of:
        _warned_of[parameters[0]] = True
        warnings.warn(
            f"The curvature has no fast rule for this model's use of {operation}, so it takes the "
            "slow general route: it stays exact, at one backward pass for each sample and output. "
            "Write that step with other operations, or see register_rule.",
            stacklevel=3,
        )


def _joined(parameter: Tensor, uses: list[Share], root: Tensor, budget: Budget) -> Share:
    """One share for all uses of a parameter: they add up before anything is squared."""
    if len(uses) == 1:
        return uses[0]
    budget.claim(root.shape[:2].numel() * parameter.numel())
    zeros = root.new_zeros(*root.shape[:2], parameter.numel())
    return WholeShare(sum((use.gradients() for use in uses), zeros))


def _side_by_side(shares: list[Share], subset: Tensor | None) -> Tensor:
    gradients = torch.cat([share.gradients() for share in shares], dim=2)
    return gradients if subset is None else gradients[..., subset]
