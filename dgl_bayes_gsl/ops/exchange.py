"""What flows between the nodes of undirected edges, skipping the edges that carry nothing."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from dgl_bayes_gsl.ops import compiled
from dgl_bayes_gsl.ops.compiled import Array, as_arrays, kernel, zeros
from dgl_bayes_gsl.ops.edge_sums import weighted_sum
from dgl_bayes_gsl.ops.intrinsics import prefetch

# How many edges ahead rows are fetched. Waiting for them is most of a hop's time.
_AHEAD = 24


def inflow(
    src: Tensor, dst: Tensor, scale: Tensor, conductance: Tensor, state: Tensor, n_dst: int
) -> Tensor:
    """``state_i + s_i Σ_j c_ji (s_j state_j - s_i state_i)`` for the first ``n_dst`` nodes i."""
    scale = scale[:, None]
    arriving = weighted_sum(scale * state, conductance, src, dst, n_dst)
    leaving = conductance.new_zeros(n_dst).index_add(0, dst, conductance)[:, None]
    return scale[:n_dst] * arriving + (1 - scale[:n_dst] ** 2 * leaving) * state[:n_dst]


def exchange(src: Tensor, dst: Tensor, scale: Tensor, conductance: Tensor, state: Tensor) -> Tensor:
    """The ``inflow`` along both directions of edges that are listed once, for a constant scale.

    When compiled, a conductance too small to matter gets no gradient, which is right for masks:
    theirs vanishes with them.
    """
    if compiled.is_compiled_for(state):
        # Rounding would swallow the flow of the others. Written so that NaN is kept, and surfaces.
        kept = np.flatnonzero(~(conductance.numpy(force=True) < torch.finfo(state.dtype).eps ** 2))
        inputs = conductance, state, torch.from_numpy(kept), src, dst, scale
        if not torch.is_grad_enabled():  # On a small graph, a Function costs as much as the loop.
            return _exchanged(*inputs)
        return compiled.WithGradient.apply(_exchanged, _exchange_gradient, *inputs)
    ends = torch.cat([src, dst]), torch.cat([dst, src])
    return inflow(*ends, scale, conductance.repeat(2), state, len(state))


def _exchanged(conductance: Tensor, state: Tensor, *edges: Tensor) -> Tensor:
    result = state.clone(memory_format=torch.contiguous_format)
    _add_flows(*as_arrays(edges, conductance, state, result), None, None)
    return result


def _exchange_gradient(grad: Tensor, conductance: Tensor, state: Tensor, *edges: Tensor) -> Any:
    slopes, total = zeros(conductance), grad.clone(memory_format=torch.contiguous_format)
    # The map is symmetric, so it is its own adjoint.
    _add_flows(*as_arrays(edges, conductance, grad, total, state, slopes))
    return slopes, total


@kernel
def _add_flows(
    edges: Any, conductance: Array, state: Array, total: Array, other: Any, slopes: Any
) -> None:
    """Add the flows of ``state`` to ``total``.

    Given ``other``, also put each conductance's gradient of ``⟨other, total⟩`` into ``slopes``.
    """
    # Unsigned indices spare Numba a test for negative ones at every access.
    (kept, src, dst, scale), index, last = edges, np.uint64, len(edges[0]) - 1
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
