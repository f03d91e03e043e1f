"""Compile loops with Numba, and run them on as many threads as torch uses."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

Array = np.ndarray

# Reordering lets sums vectorise; the other fast-math flags would hide NaNs.
kernel = numba.njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})


def launch(loop: Callable[..., Any], *tensors: Tensor) -> list[Any]:
    """Call ``loop(first, step, *arrays)`` once a thread, and return what each call did.

    Each call handles every ``step``-th item from ``first`` on. The arrays share the memory of
    contiguous CPU tensors, so a loop can write into one.
    """
    arrays = [np.ascontiguousarray(tensor.numpy(force=True)) for tensor in tensors]
    step = torch.get_num_threads()
    with ThreadPoolExecutor(step) as pool:
        return list(pool.map(lambda first: loop(first, step, *arrays), range(step)))


def blank(like: Tensor, *shape: int) -> Tensor:
    """Zeros of ``shape``, or of the shape of ``like``, for a loop to write into."""
    return torch.zeros(shape or like.shape, dtype=like.dtype)


def total(parts: list[Array], like: Tensor) -> Tensor:
    """The sum of the threads' own results, on the device of ``like``."""
    return torch.as_tensor(sum(parts[1:], parts[0]), device=like.device)


@kernel
def is_zero(vector: Array) -> bool:
    count = 0
    for h in range(len(vector)):
        count += vector[h] != 0
    return count == 0
