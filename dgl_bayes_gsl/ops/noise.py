"""Random numbers as a hash of a seed and a position.

They vectorise, which torch's generator does not, they are the same on every device, and a batch
can draw just its own positions.
"""

import numba
import numpy as np
import torch
from torch import Tensor

from dgl_bayes_gsl.ops.compiled import Array, is_compiled_for, kernel
from dgl_bayes_gsl.randomness import fresh_seed

# The multipliers of the hash "triple32".
_FIRST, _SECOND, _THIRD = 0xED5AD4BB, 0xAC4C1B51, 0x31848BAB
_LOW_BITS = 2**32 - 1


def scale_some(values: Tensor, rate: float, factor: float) -> Tensor:
    """Multiply each contiguous value with probability ``rate``, in place, unseen by autograd."""
    seed, threshold, flat = fresh_seed(), np.uint32(rate * 2**32), values.data.view(-1)
    if is_compiled_for(values):
        _scale_some(flat.numpy(), seed, threshold, factor)
    else:
        bits = plain_random_bits(seed, torch.arange(len(flat), device=flat.device))
        flat.mul_(torch.where(bits >= int(threshold), 1, factor))
    return values


def plain_random_bits(seed: int, positions: Tensor) -> Tensor:
    """``random_bits`` at each of the int64 ``positions``."""
    x = (positions + (seed & _LOW_BITS)) & _LOW_BITS
    x = ((x ^ (x >> 17)) * _FIRST + (seed >> 32)) & _LOW_BITS
    x = (x ^ (x >> 11)) * _SECOND & _LOW_BITS
    x = (x ^ (x >> 15)) * _THIRD & _LOW_BITS
    return x ^ (x >> 14)


@numba.njit(inline="always")
def random_bits(seed: int, position: int) -> np.uint32:
    """32 bits from three rounds of shifting and multiplying."""
    # Numba widens each result to 64 bits, which would halve the vector width.
    narrow = np.uint32
    x = narrow(narrow(position) + narrow(seed))
    x = narrow(narrow(x ^ (x >> narrow(17))) * narrow(_FIRST))
    # The seed's other half keeps one seed's numbers from being another's, shifted.
    x = narrow(x + narrow(seed >> 32))
    x = narrow(narrow(x ^ (x >> narrow(11))) * narrow(_SECOND))
    x = narrow(narrow(x ^ (x >> narrow(15))) * narrow(_THIRD))
    return narrow(x ^ (x >> narrow(14)))


@kernel
def _scale_some(values: Array, seed: int, threshold: np.uint32, factor: float) -> None:
    one, other = values.dtype.type(1), values.dtype.type(factor)
    for i in range(len(values)):
        values[i] *= one if random_bits(seed, i) >= threshold else other
