"""The sum over edges behind every hop: what flows into each node from its neighbours."""

from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from dgl_bayes_gsl.graph.edges import Edges


def inflow(edges: Edges, conductance: Tensor, state: Tensor) -> Tensor:
    """``Σ_j c_ij (state_j - state_i)`` at each node i, for undirected edges listed once."""
    if state.is_cpu and state.dtype in (torch.float32, torch.float64):
        return _FusedInflow.apply(edges.src, edges.dst, conductance, state)
    return gathered_inflow(edges, conductance, state)


def gathered_inflow(edges: Edges, conductance: Tensor, state: Tensor) -> Tensor:
    """``inflow`` in plain torch, for any device. It stores one row an edge."""
    flow = conductance[:, None] * (state[edges.dst] - state[edges.src])
    return torch.zeros_like(state).index_add(0, edges.src, flow).index_add(0, edges.dst, -flow)


class _FusedInflow(torch.autograd.Function):
    """``inflow`` in one pass over the edges. DGL's weighted sum is several times slower."""

    @staticmethod
    def forward(ctx: Any, *inputs: Tensor) -> Tensor:
        ctx.save_for_backward(*inputs)
        return torch.from_numpy(_inflow(*map(_array, inputs)))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[None, None, Tensor, Tensor]:
        src, dst, conductance, state, outer = map(_array, (*ctx.saved_tensors, grad))
        conductance_grad = _conductance_grad(src, dst, state, outer)
        # The map is symmetric, so it is its own adjoint.
        state_grad = _inflow(src, dst, conductance, outer)
        return None, None, torch.from_numpy(conductance_grad), torch.from_numpy(state_grad)


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().contiguous().numpy()


@numba.njit(cache=True, nogil=True)
def _inflow(
    src: np.ndarray, dst: np.ndarray, conductance: np.ndarray, state: np.ndarray
) -> np.ndarray:
    total = np.zeros_like(state)
    negligible = np.finfo(state.dtype).eps ** 2
    for edge in range(len(src)):
        # Unsigned indices spare Numba a test for negative ones at every access.
        i, j, strength = np.uint64(src[edge]), np.uint64(dst[edge]), conductance[edge]
        # Rounding would swallow the flow of most dropped edges, and denormals are slow.
        if abs(strength) < negligible:
            continue
        for column in range(state.shape[1]):
            flow = strength * (state[j, column] - state[i, column])
            total[i, column] += flow
            total[j, column] -= flow
    return total


# Reordering lets the sum vectorise.
@numba.njit(cache=True, nogil=True, fastmath={"reassoc"})
def _conductance_grad(
    src: np.ndarray, dst: np.ndarray, state: np.ndarray, grad: np.ndarray
) -> np.ndarray:
    result = np.empty(len(src), state.dtype)
    for edge in range(len(src)):
        i, j = np.uint64(src[edge]), np.uint64(dst[edge])
        dot = 0.0
        for column in range(state.shape[1]):
            dot += (grad[i, column] - grad[j, column]) * (state[j, column] - state[i, column])
        result[edge] = dot
    return result
