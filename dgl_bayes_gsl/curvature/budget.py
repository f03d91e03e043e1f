"""Work through the samples in chunks that fit a memory budget."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

DEFAULT_MEMORY_BUDGET = 2**30

# A claimed array lives beside its temporaries and, if they are recorded, as many gradients.
_COPIES = 2
_HEADROOM = 1.5


class _OverBudget(Exception):
    pass


class Budget:
    """The bytes that one chunk may still allocate. Large arrays are claimed before they exist."""

    def __init__(self, limit: float, element_size: int) -> None:
        self.limit = limit
        self.element_size = element_size
        self.used = 0

    def claim(self, n_values: int, n_indices: int = 0) -> None:
        copies = 2 * _COPIES if torch.is_grad_enabled() else _COPIES
        self.used += copies * (n_values * self.element_size + n_indices * 8)
        if self.used > self.limit:
            raise _OverBudget


def in_chunks(
    work: Callable[[slice, Budget], list[Tensor]], n_samples: int, limit: int, element_size: int
) -> Iterator[list[Tensor]]:
    """Yield ``work`` for consecutive slices of the samples.

    Receptive fields differ too much to size a chunk beforehand, so a chunk that overdraws is
    abandoned and tried again smaller. A single sample always runs, whatever it needs. What it needs
    may be a cost that many share, such as a hub's row, so later chunks may take a little more.
    """
    used, allowed = 0, float(limit)

    def attempt(chunk: slice) -> list[Tensor]:
        nonlocal used
        budget = Budget(allowed if chunk.stop - chunk.start > 1 else float("inf"), element_size)
        result = work(chunk, budget)
        used = budget.used
        return result

    start, size, streak, patience = 0, n_samples, 0, 1
    while start < n_samples:
        size = min(size, n_samples - start)
        run = partial(attempt, slice(start, start + size))
        try:
            # Keeping every chunk's intermediates for the gradient would undo the chunking.
            recompute = torch.is_grad_enabled() and size < n_samples
            result = checkpoint(run, use_reentrant=False) if recompute else run()
        except _OverBudget:
            # Growth that fails is tried half as often from then on.
            patience *= 2 if streak == 0 and start > 0 else 1
            size, streak = (size + 1) // 2, 1
            continue
        yield result
        start, streak = start + size, streak + 1
        if size == 1:
            allowed = max(allowed, _HEADROOM * used)
        if 3 * used < allowed or streak > patience:
            size, streak = 2 * size, 0
