"""Random numbers as a hash of a seed and a position.

They vectorise, which torch's generator does not, and a batch can draw just its own positions.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numba
import numpy as np
import torch
from torch import Tensor


def fresh_seed() -> int:
    """A seed from torch's generator, so that ``torch.manual_seed`` decides it."""
    return int(torch.randint(2**62, ()))


@contextmanager
def seeded(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Draw from ``seed`` inside, and leave torch's random state as it was."""
    gpus = [device] if device is not None and device.type == "cuda" else []
    with torch.random.fork_rng(devices=gpus):
        torch.default_generator.manual_seed(int(seed))
        for gpu in gpus:
            torch.cuda.default_generators[gpu.index].manual_seed(int(seed))
        yield


def flip_signs(values: Tensor) -> Tensor:
    """Constant ``values``, each with a random sign."""
    if not values.is_cpu:
        return values.copysign(torch.rand_like(values).sub_(0.5))
    flipped = values.new_empty(values.shape)
    _flip_signs(values.flatten().numpy(), fresh_seed(), flipped.view(-1).numpy())
    return flipped


def zero_some(values: Tensor, rate: float) -> None:
    """Set each of the contiguous ``values`` to 0 with probability ``rate``, unseen by autograd."""
    values = values.detach()
    if values.is_cpu:
        _zero_some(values.view(-1).numpy(), fresh_seed(), np.uint32(rate * 2**32))
    else:
        values.mul_(torch.rand_like(values).ge_(rate))


@numba.njit(inline="always")
def random_bits(seed: int, position: int) -> np.uint32:
    """32 bits from three rounds of shifting and multiplying, with the constants of "triple32"."""
    # Numba widens each result to 64 bits, which would halve the vector width.
    narrow = np.uint32
    x = narrow(narrow(position) + narrow(seed))
    x = narrow(narrow(x ^ (x >> narrow(17))) * narrow(0xED5AD4BB))
    # The seed's other half keeps one seed's numbers from being another's, shifted.
    x = narrow(x + narrow(seed >> 32))
    x = narrow(narrow(x ^ (x >> narrow(11))) * narrow(0xAC4C1B51))
    x = narrow(narrow(x ^ (x >> narrow(15))) * narrow(0x31848BAB))
    return narrow(x ^ (x >> narrow(14)))


@numba.njit(cache=True, nogil=True)
def _flip_signs(values: np.ndarray, seed: int, flipped: np.ndarray) -> None:
    for i in range(len(values)):
        value = values[i]
        flipped[i] = -value if random_bits(seed, i) < np.uint32(2**31) else value


@numba.njit(cache=True, nogil=True)
def _zero_some(values: np.ndarray, seed: int, threshold: np.uint32) -> None:
    for i in range(len(values)):
        values[i] *= values.dtype.type(random_bits(seed, i) >= threshold)
