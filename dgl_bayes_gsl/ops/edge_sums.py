"""Sums over edges and products along them, differentiable to any order."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dgl_bayes_gsl.ops.compiled import Array, as_array, is_compiled_for, kernel, zeros
from dgl_bayes_gsl.ops.intrinsics import LANES, add_scaled, dot, prefetch

# How many edges ahead rows are fetched. On a large graph, waiting for them is most of the time.
_AHEAD = 32
# The plain forms gather this many entries at a time.
_ENTRIES_AT_ONCE = 2**24


def weighted_sum(state: Tensor, weight: Tensor, src: Tensor, dst: Tensor, n_dst: int) -> Tensor:
    """``(n_dst, H)``: row ``dst[e]`` adds up ``weight[e] * state[src[e]]``. No id is checked."""
    return WeightedSum.apply(state, weight.to(state), src, dst, n_dst)


def edge_products(at_src: Tensor, at_dst: Tensor, src: Tensor, dst: Tensor) -> Tensor:
    """``(E,)``: ``at_src[src[e]] · at_dst[dst[e]]``. No id is checked."""
    return EdgeProducts.apply(at_src, at_dst, src, dst)


def in_pieces(width: int, *lists: Tensor) -> Any:
    """Matching pieces of ``lists``, short enough to gather a row of ``width`` for each entry."""
    size = max(_ENTRIES_AT_ONCE // max(width, 1), 1)
    return zip(*(values.split(size) for values in lists), strict=True)


class WeightedSum(torch.autograd.Function):
    """It stores nothing for an edge, where autograd would store a row."""

    @staticmethod
    def forward(ctx: Any, state: Tensor, weight: Tensor, src: Tensor, dst: Tensor, n: int) -> Any:
        ctx.save_for_backward(state, weight, src, dst)
        width = state.shape[1]
        if not is_compiled_for(state):
            total = state.new_zeros(n, width)
            for strengths, sources, destinations in in_pieces(width, weight, src, dst):
                total.index_add_(0, destinations, strengths[:, None] * state[sources])
            return total
        total = zeros(state, n, width + -width % LANES)
        _weighted_sum(*map(_padded, (state, weight, src, dst, total)))
        return total[:, :width].clone() if width % LANES else total

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        state, weight, src, dst = ctx.saved_tensors
        for_state = weighted_sum(grad, weight, dst, src, len(state)) if _is_wanted(ctx, 0) else None
        for_weight = edge_products(state, grad, src, dst) if _is_wanted(ctx, 1) else None
        return for_state, for_weight, None, None, None


class EdgeProducts(torch.autograd.Function):
    """Each of the two operations is the other's gradient."""

    @staticmethod
    def forward(ctx: Any, at_src: Tensor, at_dst: Tensor, src: Tensor, dst: Tensor) -> Tensor:
        ctx.save_for_backward(at_src, at_dst, src, dst)
        if not is_compiled_for(at_src):
            pieces = in_pieces(at_src.shape[1], src, dst)
            return torch.cat([torch.linalg.vecdot(at_src[j], at_dst[i]) for j, i in pieces])
        products = zeros(at_src, len(src))
        _edge_products(*map(_padded, (at_src, at_dst, src, dst, products)))
        return products

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        at_src, at_dst, src, dst = ctx.saved_tensors
        src_grad = weighted_sum(at_dst, grad, dst, src, len(at_src))
        return src_grad, weighted_sum(at_src, grad, src, dst, len(at_dst)), None, None


def _is_wanted(ctx: Any, index: int) -> bool:
    """Whether this backward pass uses an input's gradient. ``needs_input_grad`` is for any pass."""
    source = ctx.next_functions[index][0]
    # The engine does not answer for a leaf.
    return source is not None and (
        hasattr(source, "variable") or torch._C._will_engine_execute_node(source)
    )


def _padded(tensor: Tensor) -> Array:
    """For the compiled loops, which take rows in whole groups of lanes."""
    if tensor.ndim == 2 and tensor.shape[1] % LANES:
        tensor = F.pad(tensor, (0, -tensor.shape[1] % LANES))
    return as_array(tensor)


@kernel
def _weighted_sum(state: Array, weight: Array, src: Array, dst: Array, total: Array) -> None:
    # Unsigned indices spare Numba a test for negative ones at every access.
    index, last = np.uint64, len(src) - 1
    for edge in range(len(src)):
        later = index(min(edge + _AHEAD, last))
        prefetch(state, index(src[later]))
        prefetch(total, index(dst[later]))
        j, i, strength = index(src[edge]), index(dst[edge]), weight[edge]
        for column in range(0, state.shape[1], LANES):
            add_scaled(total, i, state, j, column, strength)


@kernel
def _edge_products(at_src: Array, at_dst: Array, src: Array, dst: Array, products: Array) -> None:
    index, last = np.uint64, len(src) - 1
    for edge in range(len(src)):
        later = index(min(edge + _AHEAD, last))
        prefetch(at_src, index(src[later]))
        prefetch(at_dst, index(dst[later]))
        j, i, product = index(src[edge]), index(dst[edge]), at_src.dtype.type(0)
        for column in range(0, at_src.shape[1], LANES):
            product += dot(at_src, j, at_dst, i, column)
        products[edge] = product
