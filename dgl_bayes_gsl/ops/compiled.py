"""Compile loops with Numba, decide when they run, and hand them arrays."""

import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

Array = np.ndarray
#: Three arrays that describe rows, such as a sparse matrix's starts, columns and values.
Rows = tuple[Array, Array, Any]

#: The types that the compiled loops take. With none, every operation runs in its plain form.
COMPILED_DTYPES: tuple[torch.dtype, ...] = torch.float32, torch.float64

_SOURCES = sorted(f.read_bytes() for f in files(__package__).iterdir() if f.name.endswith(".py"))
_CHECKSUM = zlib.crc32(b"".join(_SOURCES))


def is_compiled_for(tensor: Tensor) -> bool:
    return tensor.is_cpu and tensor.dtype in COMPILED_DTYPES


def is_compiled_constant(*tensors: Tensor) -> bool:
    """Whether a compiled loop that has no gradient can take these."""
    is_constant = not (torch.is_grad_enabled() and any(t.requires_grad for t in tensors))
    return is_constant and all(map(is_compiled_for, tensors))


def kernel(loop: Callable[..., Any]) -> Any:
    """Compile ``loop``, which must lie in this package, on first use."""
    # Numba looks for changes in the loop's own file alone, but names its cache after the loop.
    loop.__qualname__ += f"_{_CHECKSUM:x}"
    # Reordering lets sums vectorise; the other fast-math flags would hide NaNs.
    options: Any = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract"}}
    try:
        return numba.njit(cache=True, **options)(loop)
    except RuntimeError:  # No folder can be written to.
        return numba.njit(**options)(loop)


def as_array(tensor: Tensor) -> Array:
    """A contiguous array, which shares the tensor's memory if it can."""
    return tensor.contiguous().numpy(force=True)


def as_arrays(*tensors: Any) -> tuple[Any, ...]:
    """The same for each tensor, or tuple of tensors."""
    return tuple(as_arrays(*t) if isinstance(t, tuple) else as_array(t) for t in tensors)


def zeros(like: Tensor, *shape: int) -> Tensor:
    """Zeros of ``shape``, or of the shape of ``like``, for a loop to write into."""
    # NumPy asks the system for huge pages. With torch's, page faults can outlast the arithmetic.
    return torch.from_numpy(np.zeros(shape or like.shape, like.numpy(force=True).dtype))


def launch(loop: Callable[..., Any], *tensors: Any) -> Any:
    """Call ``loop(first, step, *arrays)`` on each of torch's threads, and sum any results.

    Each call handles every ``step``-th item from ``first`` on. The arrays share the memory of
    contiguous tensors, so a loop can write into one.
    """
    arrays, step = as_arrays(*tensors), torch.get_num_threads()
    with ThreadPoolExecutor(step) as pool:
        first, *others = pool.map(lambda first: loop(first, step, *arrays), range(step))
    return None if first is None else torch.from_numpy(sum(others, first))


class WithGradient(torch.autograd.Function):
    """``apply(value, gradient, *inputs)`` is ``value(*inputs)``, differentiable once.

    ``gradient(upstream, *inputs)`` gives those of the first inputs; the rest are constant.
    """

    @staticmethod
    def forward(ctx: Any, value: Callable[..., Tensor], gradient: Any, *inputs: Tensor) -> Tensor:
        ctx.gradient = gradient
        ctx.save_for_backward(*inputs)
        return value(*inputs)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        inputs = ctx.saved_tensors
        gradients = ctx.gradient(upstream, *inputs)
        return None, None, *gradients, *[None] * (len(inputs) - len(gradients))


@kernel
def is_zero(vector: Array) -> bool:
    count = 0
    for h in range(len(vector)):
        count += vector[h] != 0
    return count == 0
