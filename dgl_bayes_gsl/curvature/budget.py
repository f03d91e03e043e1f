"""Work through the samples in chunks that fit a memory budget."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

DEFAULT_MEMORY_BUDGET = 2**30

# A claimed array lives beside its temporaries and, later, their gradients.
_COPIES = 4


class _OverBudget(Exception):
    pass


class Budget:
    """The bytes that one chunk may still allocate. Large arrays are claimed before they exist."""

    def __init__(self, limit: float, element_size: int) -> None:
        self.limit = limit
        self.element_size = element_size
        self.used = 0

    def claim(self, n_values: int, n_indices: int = 0) -> None:
        self.used += _COPIES * (n_values * self.element_size + n_indices * 8)
        if self.used > self.limit:
            raise _OverBudget


def in_chunks(
    work: Callable[[slice, Budget], list[Tensor]], n_samples: int, limit: int, element_size: int
) -> Iterator[list[Tensor]]:
    """Yield ``work`` for consecutive slices of the samples.

    Receptive fields differ too much to size a chunk beforehand, so a chunk that overdraws is
    abandoned and tried again smaller. A single sample always runs, whatever it needs.
    """
    used = 0

    def attempt(chunk: slice) -> list[Tensor]:
        nonlocal used
        budget = Budget(limit if chunk.stop - chunk.start > 1 else float("inf"), element_size)
        result = work(chunk, budget)
        used = budget.used
        return result

    start, size = 0, n_samples
    while start < n_samples:
        size = min(size, n_samples - start)
        run = partial(attempt, slice(start, start + size))
        try:
            # Keeping every chunk's intermediates for the gradient would undo the chunking.
            recompute = torch.is_grad_enabled() and size < n_samples
            result = checkpoint(run, use_reentrant=False) if recompute else run()
        except _OverBudget:
            size = (size + 1) // 2
            continue
        yield result
        start += size
        if 3 * used < limit:
            size *= 2
