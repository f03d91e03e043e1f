"""The weighted sum over incoming edges, differentiable to any order."""

from typing import Any

import dgl
import dgl.function as fn
import numba
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dgl_bayes_gsl.graph.edges import Edges
from dgl_bayes_gsl.graph.lanes import LANES, add_scaled, dot
from dgl_bayes_gsl.graph.memory import as_array, edge_ends, zeros
from dgl_bayes_gsl.graph.normalisation import degree_scale
from dgl_bayes_gsl.graph.prefetch import prefetch

# How many edges ahead rows are fetched. On a large graph, waiting for them is most of the time.
_AHEAD = 32
# The states of this many nodes stay in the cache.
_BAND = 2**16


def weighted_sum(graph: dgl.DGLGraph, weight: Tensor, state: Tensor) -> Tensor:
    """``Σ_j weight_ij state_j`` at each destination i of a graph or a block."""
    if state.shape[:-1] != (graph.num_src_nodes(),) or weight.shape != (graph.num_edges(),):
        raise ValueError("state needs one row a source node, and weight one entry an edge.")
    if _is_compiled_for(state) and not graph.is_block:
        return WeightedSum.apply(state, weight.to(state), *edge_ends(graph))
    with graph.local_scope():
        graph.srcdata["state"], graph.edata["weight"] = state, weight
        graph.update_all(fn.u_mul_e("state", "weight", "message"), fn.sum("message", "total"))
        return graph.dstdata["total"]


def normalised(graph: dgl.DGLGraph, weight: Tensor) -> Tensor:
    """``weight * degree_scale(graph, weight)``, with few arrays as long as the edge list."""
    if not _is_compiled_for(weight):
        return weight * degree_scale(graph, weight)
    ends = edge_ends(graph)
    degrees = (weight.new_zeros(graph.num_nodes()).index_add(0, end, weight) for end in ends)
    scales = (degree.where(degree > 0, 1).rsqrt()[:, None] for degree in degrees)
    return weight * _EdgeProducts.apply(*scales, *ends)


def in_cache_order(edges: Edges) -> Edges:
    """The same edges, grouped by bands of destinations, in which sums over them run fastest."""
    return edges.where((edges.dst // _BAND).short().argsort(stable=True))


class WeightedSum(torch.autograd.Function):
    """One pass over the edges. On narrow states DGL's weighted sum is several times slower."""

    @staticmethod
    def forward(ctx: Any, *inputs: Tensor) -> Tensor:
        ctx.save_for_backward(*inputs)
        state, weight, src, dst = map(_padded, inputs)
        total, width = zeros(state.shape, state), inputs[0].shape[1]
        _weighted_sum(state, weight, src, dst, total.numpy())
        return total[:, :width].clone() if width % LANES else total

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        state, weight, src, dst = ctx.saved_tensors
        for_state, for_weight = _is_wanted(ctx, 0), _is_wanted(ctx, 1)
        return (
            WeightedSum.apply(grad, weight, dst, src) if for_state else None,
            _EdgeProducts.apply(state, grad, src, dst) if for_weight else None,
            None,
            None,
        )


class _EdgeProducts(torch.autograd.Function):
    """Each edge's product of a row of its source and a row of its destination."""

    @staticmethod
    def forward(ctx: Any, *inputs: Tensor) -> Tensor:
        ctx.save_for_backward(*inputs)
        at_src, at_dst, src, dst = map(_padded, inputs)
        products = zeros(src.shape, at_src)
        _edge_products(at_src, at_dst, src, dst, products.numpy())
        return products

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        at_src, at_dst, src, dst = ctx.saved_tensors
        src_grad = WeightedSum.apply(at_dst, grad, dst, src)
        return src_grad, WeightedSum.apply(at_src, grad, src, dst), None, None


def _is_compiled_for(tensor: Tensor) -> bool:
    return tensor.is_cpu and tensor.dtype in (torch.float32, torch.float64)


def _is_wanted(ctx: Any, index: int) -> bool:
    """Whether this backward pass uses an input's gradient. ``needs_input_grad`` is for any pass."""
    source = ctx.next_functions[index][0]
    # The engine does not answer for a leaf.
    return source is not None and (
        hasattr(source, "variable") or torch._C._will_engine_execute_node(source)
    )


def _padded(tensor: Tensor) -> np.ndarray:
    """For the compiled loops, which take rows in whole groups of lanes."""
    if tensor.ndim == 2 and tensor.shape[1] % LANES:
        tensor = F.pad(tensor, (0, -tensor.shape[1] % LANES))
    return as_array(tensor)


@numba.njit(cache=True, nogil=True)
def _weighted_sum(
    state: np.ndarray, weight: np.ndarray, src: np.ndarray, dst: np.ndarray, total: np.ndarray
) -> None:
    # Unsigned indices spare Numba a test for negative ones at every access.
    index, last = np.uint64, len(src) - 1
    for edge in range(len(src)):
        later = index(min(edge + _AHEAD, last))
        prefetch(state, index(src[later]))
        prefetch(total, index(dst[later]))
        j, i, strength = index(src[edge]), index(dst[edge]), weight[edge]
        for column in range(0, state.shape[1], LANES):
            add_scaled(total, i, state, j, column, strength)


@numba.njit(cache=True, nogil=True)
def _edge_products(
    at_src: np.ndarray, at_dst: np.ndarray, src: np.ndarray, dst: np.ndarray, products: np.ndarray
) -> None:
    index, last = np.uint64, len(src) - 1
    for edge in range(len(src)):
        later = index(min(edge + _AHEAD, last))
        prefetch(at_src, index(src[later]))
        prefetch(at_dst, index(dst[later]))
        j, i, product = index(src[edge]), index(dst[edge]), at_src.dtype.type(0)
        for column in range(0, at_src.shape[1], LANES):
            product += dot(at_src, j, at_dst, i, column)
        products[edge] = product
