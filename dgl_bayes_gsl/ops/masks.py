"""One hop's relaxed mask in one pass, for when nobody needs its density."""

from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from dgl_bayes_gsl.ops.compiled import Array, as_array, is_compiled_for, kernel, zeros
from dgl_bayes_gsl.ops.noise import plain_random_bits, random_bits

# Keeps the logit and its gradient finite where a hop is dead. No such edge is ever drawn.
_MIN_KEEP = 1e-15
# Whole powers below 2 to this are taken by multiplying, which vectorises.
_POWER_BITS = 5


def keep_logits(keep: Tensor) -> Tensor:
    """The finite logits of these probabilities."""
    return keep.clamp(_MIN_KEEP, 1 - torch.finfo(keep.dtype).eps).logit()


def draw_mask(
    pi: Tensor, importance: Tensor, temperature: float, seed: int, ids: Tensor | None = None
) -> Tensor:
    """A relaxed Bernoulli draw at ``min(1, pi × importance)``, for one number ``pi``.

    An entry's noise depends on ``seed`` and its id alone, by default its position. Spare ids are
    ignored. Entries that rounding would swallow are exactly 0.
    """
    if is_compiled_for(importance):
        return _RelaxedMask.apply(pi.to(importance), importance, temperature, seed, ids)
    ids = torch.arange(len(importance), device=importance.device) if ids is None else ids
    bits = plain_random_bits(seed, ids[: len(importance)])
    noise = (((bits >> 9) + 0.5) / 2**23).to(importance).logit()
    mask = ((keep_logits(pi.to(importance) * importance) + noise) / temperature).sigmoid()
    return mask.masked_fill(mask < torch.finfo(mask.dtype).eps, 0)


class _RelaxedMask(torch.autograd.Function):
    """``1 / (1 + r^(1/τ))`` for ``r = (1 - p)(1 - u) / (p u)``: no logarithm is needed."""

    @staticmethod
    def forward(ctx: Any, pi: Tensor, importance: Tensor, temperature: float, *noise: Any) -> Any:
        (seed, ids), mask, ctx.power = noise, zeros(importance), 1 / temperature
        positions = None if ids is None else as_array(ids)
        _draw(pi.item(), as_array(importance), ctx.power, seed, positions, mask.numpy())
        ctx.save_for_backward(pi, importance, mask)
        return mask

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None, None, None]:
        (pi, importance, mask), result = ctx.saved_tensors, zeros(grad)
        arrays = map(as_array, (importance, mask, grad, result))
        pi_grad = torch.ones_like(pi) * _gradients(pi.item(), ctx.power, *arrays)
        return pi_grad, result, None, None, None


@numba.njit(inline="always")
def _clamp(value: Any, low: Any, high: Any) -> Any:
    """Unlike ``min`` and ``max``, it lets NaN through."""
    value = low if value < low else value
    return high if value > high else value


@kernel
def _draw(
    pi: float, importance: Array, power: float, seed: int, ids: Array | None, mask: Array
) -> None:
    real, eps = mask.dtype.type, np.finfo(mask.dtype).eps
    one = real(1)
    for e in range(len(mask)):
        keep = _clamp(real(pi) * importance[e], real(_MIN_KEEP), one - eps)
        bits = random_bits(seed, e) if ids is None else random_bits(seed, ids[e])
        uniform = (real(np.int32(bits >> np.uint32(9))) + real(0.5)) * real(2.0**-23)
        mask[e] = (one - keep) * (one - uniform) / (keep * uniform)

    whole = int(power)
    if whole != power or whole >= 2**_POWER_BITS:
        for e in range(len(mask)):
            mask[e] **= real(power)
        whole, power = 1, 1.0
    # Beyond these odds the mask is 1 or 0 anyway, and the power would overflow.
    low, high = real((eps / 4) ** (1 / power)), real((4 / eps) ** (1 / power))
    for e in range(len(mask)):
        odds, raised = _clamp(mask[e], low, high), one
        for bit in range(_POWER_BITS):
            raised = raised * raised * (odds if whole >> (_POWER_BITS - 1 - bit) & 1 else one)
        value = one / (one + raised)
        mask[e] = real(0) if value < eps else value


@kernel
def _gradients(
    pi: float, power: float, importance: Array, mask: Array, grad: Array, importance_grad: Array
) -> float:
    """Fill ``importance_grad`` and return the gradient in ``pi``."""
    real, eps = mask.dtype.type, np.finfo(mask.dtype).eps
    one, pi_grad = real(1), 0.0
    for e in range(len(mask)):
        keep = real(pi) * importance[e]
        slope = grad[e] * real(power) * mask[e] * (one - mask[e]) / (keep * (one - keep))
        slope = real(0) if (keep < real(_MIN_KEEP)) | (keep > one - eps) else slope
        importance_grad[e] = slope * real(pi)
        pi_grad += slope * importance[e]
    return pi_grad
