"""DGL's built-in messages, reductions, edge softmax and readouts, and the package's own hop."""

import torch
from torch import Tensor

from dgl_bayes_gsl.curvature.layout import Layout, Pullback
from dgl_bayes_gsl.curvature.operation import Operation
from dgl_bayes_gsl.curvature.rules.normalisation import through_softmax
from dgl_bayes_gsl.data.adapters import dgl_nodes
from dgl_bayes_gsl.data.adapters.dgl_nodes import Messages, Operand
from dgl_bayes_gsl.ops.csr import Csr


def aggregate(op: Operation) -> None:
    """``update_all``, by sum, maximum or minimum."""
    messages, dst, is_chosen = dgl_nodes.aggregation(op.node)
    _note_operands(op, messages, _ungrouping(op, dst, is_chosen))


def message(op: Operation) -> None:
    """``apply_edges``."""
    messages = dgl_nodes.messages(op.node)
    width = torch.Size(messages.shape[1:]).numel()
    _note_operands(op, messages, lambda factor: factor.widened(width))  # Back through a dot.


def readout(op: Operation) -> None:
    op.pass_back(0, _ungrouping(op, *dgl_nodes.segments(op.node)))


def edge_softmax(op: Operation) -> None:
    probs, dst, n_dst = dgl_nodes.attention(op.node)
    op.pass_back(0, through_softmax(op.layout.as_gate(probs), dst, n_dst))


def weighted_sum(op: Operation) -> None:
    state, weight, src, dst = op.node.saved_tensors
    operands = [
        Operand(src, tuple(state.shape), lambda: weight),
        Operand(None, tuple(weight.shape), lambda: state[src]),
    ]
    _note_operands(op, Messages((len(src), *op.shape[1:]), operands), _ungrouping(op, dst, None))


def _ungrouping(op: Operation, group: Tensor, is_chosen: Tensor | None) -> Pullback:
    """Back to the members of each row's group, of which a maximum chose one for each column."""
    links = Csr.grouping(group, op.ones(len(group)), op.shape[0])
    if is_chosen is None:
        return lambda factor: factor.ungroup(links)
    gate = Layout(tuple(is_chosen.shape)).as_gate(is_chosen.to(op.dtype))
    return lambda factor: factor.ungroup(links).scale(gate)


def _note_operands(op: Operation, messages: Messages, to_messages: Pullback) -> None:
    for index, operand in enumerate(messages.operands):
        if op.varies(index):
            op.pass_back(index, _to_operand(op, messages, operand, to_messages))


def _to_operand(op: Operation, messages: Messages, operand: Operand, first: Pullback) -> Pullback:
    shape, slope = messages.shape, operand.slope and operand.slope()
    at_edges = Layout(shape).to_operand(
        dgl_nodes.aligned((shape[0], *operand.shape[1:]), len(shape)),
        None if slope is None else slope.reshape(dgl_nodes.aligned(slope.shape, len(shape))),
    )
    if operand.ends is None:
        return lambda factor: at_edges(first(factor))
    links = Csr.picking(operand.ends, op.ones(shape[0]), operand.shape[0])
    return lambda factor: at_edges(first(factor)).unpick(links)
