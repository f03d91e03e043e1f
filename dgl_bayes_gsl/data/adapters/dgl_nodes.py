"""What DGL's autograd nodes recorded, as plain tensors. Reading them needs no import of DGL."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

AGGREGATE, EDGE_SOFTMAX, MESSAGE, READOUT = (
    f"dgl.backend.pytorch.sparse.{name}"
    for name in ("GSpMM", "EdgeSoftmax", "GSDDMM", "SegmentReduce")
)


class Operand(NamedTuple):
    """A tensor that messages are made from.

    Attributes:
        ends: The row that each edge reads, or None if the rows are the edges.
        shape: The tensor's.
        slope: Makes what each edge multiplies that row by. None stands for 1.
    """

    ends: Tensor | None
    shape: tuple[int, ...]
    slope: Callable[[], Tensor] | None = None


class Messages(NamedTuple):
    """The ``shape`` of the messages, one row an edge, and the node's inputs in their order."""

    shape: tuple[int, ...]
    operands: list[Operand]


def aggregation(node: Any) -> tuple[Messages, Tensor, Tensor | None]:
    """The messages, their destinations, and the entries that a maximum or minimum chose."""
    graph, message, reduction, *shapes = node.backward_cache[:5]
    *saved, chosen_src, chosen_edge = node.saved_tensors
    src, dst = _edges(graph)
    made = _messages(message, [src, None], shapes, saved, len(src))
    if reduction == "sum":
        return made, dst, None
    edges = torch.arange(len(src), device=src.device)
    if message != "copy_lhs":
        return made, dst, _equal(chosen_edge[dst], edges)
    # Only the source is on record, so the first of any parallel edges stands for them.
    _, pair = (src * len(chosen_src) + dst).unique(return_inverse=True)
    is_first = (
        edges.clone().scatter_reduce(0, pair, edges, "amin", include_self=False)[pair] == edges
    )
    return made, dst, _equal(chosen_src[dst], src.where(is_first, -1))


def messages(node: Any) -> Messages:
    """Those of ``apply_edges``. A dot product's are the terms that it sums."""
    graph, message, *targets, lhs_shape, rhs_shape = node.backward_cache
    src, dst = _edges(graph)
    ends = [{"u": src, "v": dst, "e": None}[target] for target in targets]
    return _messages(message, ends, [lhs_shape, rhs_shape], node.saved_tensors, len(src))


def attention(node: Any) -> tuple[Tensor, Tensor, int]:
    """An edge softmax's result, the node that each edge is normalised at, and their number."""
    graph, (probs,) = node.backward_cache, node.saved_tensors
    return probs, _edges(graph)[1], graph.num_nodes(graph.metagraph.find_edge(0)[1])


def segments(node: Any) -> tuple[Tensor, Tensor | None]:
    """The row that a readout pools each row into, and the entries that a maximum chose."""
    chosen, offsets = node.saved_tensors
    group = torch.repeat_interleave(offsets.diff().long())
    rows = torch.arange(len(group), device=group.device)
    return group, None if node.backward_cache == "sum" else _equal(chosen[group], rows)


def _edge_softmax_step(node: Any, gradient: Tensor) -> Tensor:
    probs, dst, n_dst = attention(node)
    weighted = probs * gradient
    sums = probs.new_zeros(n_dst, *probs.shape[1:]).index_add(0, dst, weighted)
    return weighted - probs * sums[dst]


def _readout_step(node: Any, gradient: Tensor) -> Tensor:
    group, is_chosen = segments(node)
    return gradient[group] if is_chosen is None else gradient[group] * is_chosen


#: Backward steps to take in place of DGL's own, whose kernels autograd does not see into.
DIFFERENTIABLE_STEPS = {EDGE_SOFTMAX: _edge_softmax_step, READOUT: _readout_step}


def aligned(shape: tuple[int, ...], ndim: int) -> tuple[int, ...]:
    """DGL broadcasts what follows the rows."""
    return shape[0], *(1,) * (ndim - len(shape)), *shape[1:]


def _edges(graph: Any) -> tuple[Tensor, Tensor]:
    src, dst, _ = graph.edges(0, "eid")
    return src.long(), dst.long()


def _equal(chosen: Tensor, ids: Tensor) -> Tensor:
    return chosen == ids.view(-1, *[1] * (chosen.ndim - 1))


def _messages(kind: str, ends: list[Any], shapes: list[Any], saved: Any, n_edges: int) -> Messages:
    def at_edges(side: int) -> Callable[[], Tensor]:
        return lambda: (
            saved[side] if ends[side] is None else saved[side].index_select(0, ends[side])
        )

    operands = [
        Operand(
            ends[side], tuple(shapes[side]), at_edges(1 - side) if kind in ("mul", "dot") else None
        )
        for side in {"copy_lhs": [0], "copy_rhs": [1]}.get(kind, [0, 1])
    ]
    return Messages((n_edges, *torch.broadcast_shapes(*(o.shape[1:] for o in operands))), operands)
