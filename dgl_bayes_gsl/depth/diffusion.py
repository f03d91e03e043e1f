"""The sum over edges behind every hop: what flows into each node from its neighbours."""

from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from dgl_bayes_gsl.graph.edges import Edges
from dgl_bayes_gsl.graph.memory import as_array
from dgl_bayes_gsl.graph.prefetch import prefetch

# How many edges ahead rows are fetched. Waiting for them is most of a hop's time.
_AHEAD = 24


def exchange(edges: Edges, scale: Tensor, conductance: Tensor, state: Tensor) -> Tensor:
    """``state_i + s_i Σ_j c_ij (s_j state_j - s_i state_i)``, for undirected edges listed once.

    The ``(N,)`` scale s is constant. On the CPU a conductance too small to matter gets no gradient,
    which is right for masks: theirs vanishes with them.
    """
    if state.is_cpu:
        return _FusedExchange.apply(edges.src, edges.dst, scale, conductance, state)
    return gathered_exchange(edges, scale, conductance, state)


def gathered_exchange(edges: Edges, scale: Tensor, conductance: Tensor, state: Tensor) -> Tensor:
    """``exchange`` in plain torch, for any device. It stores one row an edge."""
    scaled = scale[:, None] * state
    flow = conductance[:, None] * (scaled[edges.dst] - scaled[edges.src])
    inflow = torch.zeros_like(state).index_add(0, edges.src, flow).index_add(0, edges.dst, -flow)
    return state.addcmul(scale[:, None], inflow)


class _FusedExchange(torch.autograd.Function):
    """``exchange`` in one pass over the kept edges. DGL's weighted sum is several times slower."""

    @staticmethod
    def forward(ctx: Any, *inputs: Tensor) -> Tensor:
        ctx.save_for_backward(*inputs)
        src, dst, scale, conductance, state = map(as_array, inputs)
        # Rounding would swallow the flow of the others. Written so that NaN is kept, and surfaces.
        ctx.kept = np.flatnonzero(~(conductance < np.finfo(state.dtype).eps ** 2))
        result = inputs[-1].clone(memory_format=torch.contiguous_format)
        _add_flows(ctx.kept, src, dst, scale, conductance, state, as_array(result), None, None)
        return result

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[None, None, None, Tensor, Tensor]:
        src, dst, scale, conductance, state = map(as_array, ctx.saved_tensors)
        state_grad = grad.clone(memory_format=torch.contiguous_format)
        conductance_grad = grad.new_zeros(len(src))
        # The map is symmetric, so it is its own adjoint.
        grads = as_array(grad), as_array(state_grad), state, as_array(conductance_grad)
        _add_flows(ctx.kept, src, dst, scale, conductance, *grads)
        return None, None, None, conductance_grad, state_grad


# Reordering lets the sums vectorise.
@numba.njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def _add_flows(
    kept: np.ndarray,
    src: np.ndarray,
    dst: np.ndarray,
    scale: np.ndarray,
    conductance: np.ndarray,
    state: np.ndarray,
    total: np.ndarray,
    other: np.ndarray | None,
    slopes: Any,
) -> None:
    """Add the flows of ``state`` to ``total``.

    Given ``other``, also put each conductance's gradient of ``⟨other, total⟩`` into ``slopes``.
    """
    # Unsigned indices spare Numba a test for negative ones at every access.
    index, last = np.uint64, len(kept) - 1
    for step in range(len(kept)):
        edge = index(kept[index(min(step + 4 * _AHEAD, last))])
        prefetch(src, edge)
        prefetch(dst, edge)
        prefetch(conductance, edge)
        edge = index(kept[index(min(step + _AHEAD, last))])
        for node in (index(src[edge]), index(dst[edge])):
            prefetch(scale, node)
            prefetch(state, node)
            prefetch(total, node)
            if other is not None:
                prefetch(other, node)

        edge = index(kept[step])
        i, j, strength = index(src[edge]), index(dst[edge]), conductance[edge]
        scale_i, scale_j, slope = scale[i], scale[j], state.dtype.type(0)
        for column in range(state.shape[1]):
            gap = scale_j * state[j, column] - scale_i * state[i, column]
            total[i, column] += scale_i * strength * gap
            total[j, column] -= scale_j * strength * gap
            if other is not None:
                slope += gap * (scale_i * other[i, column] - scale_j * other[j, column])
        if other is not None:
            slopes[edge] = slope
