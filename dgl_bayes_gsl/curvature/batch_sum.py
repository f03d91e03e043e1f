"""A differentiable sum over batches and processes that holds one batch's graph at a time.

``torch.utils.checkpoint`` cannot do this: the engine reads autograd's saved tensors during the
forward pass, and each read would start a recomputation.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.utils.checkpoint import get_device_states, set_device_states

from dgl_bayes_gsl.distributed import mean_over_processes, summed
from dgl_bayes_gsl.randomness import bookmark


@dataclass(eq=False)
class Terms:
    """The terms of a sum, each a list of tensors with the loss first.

    Attributes:
        compute: From a batch, and whether a gradient will be taken, to its term.
        batches: This process's batches, if any.
        zeros: The sum of no terms.
        leaves: The tensors that ``compute`` reads and that need a gradient.
        distributed: Whether the other processes' terms count too.
    """

    compute: Callable[[slice, bool], list[Tensor]]
    batches: Sequence[slice]
    zeros: Sequence[Tensor]
    leaves: Sequence[Tensor]
    distributed: bool

    def total(self, sources: Sequence[Tensor]) -> list[Tensor]:
        """The sum. Each leaf's gradient goes to its entry in ``sources``, of the same value.

        Every process gets the whole gradient, so averaging over them changes nothing.
        """
        return list(_Total.apply(self, *sources))


class _Total(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, terms: Terms, *sources: Tensor) -> tuple[Tensor, ...]:
        ctx.terms, ctx.random = terms, (bookmark(), *get_device_states(*terms.zeros))
        ctx.save_for_backward(*sources)
        totals = [zeros.clone() for zeros in terms.zeros]
        ctx.firsts = [_add(totals, terms.compute(batch, False)) for batch in terms.batches]
        return tuple(map(summed, totals) if terms.distributed else totals)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        terms, (rewound, devices, device_states) = ctx.terms, ctx.random
        # Unpacking raises if a source was changed in place since the forward pass.
        totals = [torch.zeros_like(source) for source in ctx.saved_tensors]
        if terms.distributed:
            upstream = tuple(map(mean_over_processes, upstream))
        # Sampled neighbours and probes must be drawn as they were for the value.
        with rewound(), ExitStack() as stack:
            stack.callback(set_device_states, *get_device_states(*terms.zeros))
            set_device_states(devices, device_states)
            for batch, first in zip(terms.batches, ctx.firsts, strict=True):
                gradients = _gradients(terms, batch, first, upstream)
                for total, gradient in zip(totals, gradients, strict=True):
                    if gradient is not None:
                        total += gradient
        return None, *(map(summed, totals) if terms.distributed else totals)


def _add(totals: list[Tensor], term: list[Tensor]) -> Tensor:
    for total, part in zip(totals, term, strict=True):
        total += part
    return term[0].detach()


@torch.enable_grad()
def _gradients(
    terms: Terms, batch: slice, first: Tensor, upstream: Sequence[Tensor]
) -> Sequence[Tensor | None]:
    term = terms.compute(batch, True)
    if not torch.allclose(term[0], first, rtol=1e-4, atol=1e-6):
        raise RuntimeError(
            "A batch gave another loss when it was computed again for the gradient. Leave the "
            "model unchanged until then, and draw its random numbers from torch's generator."
        )
    pairs = zip(term, upstream, strict=True)
    parts, seeds = zip(*((part, seed) for part, seed in pairs if part.requires_grad), strict=True)
    return torch.autograd.grad(parts, terms.leaves, seeds, allow_unused=True)
