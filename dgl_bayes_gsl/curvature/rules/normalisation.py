"""LayerNorm, BatchNorm, softmax and log-softmax."""

import torch
from torch import Tensor

from dgl_bayes_gsl.curvature.factors import Factor
from dgl_bayes_gsl.curvature.layout import Pullback
from dgl_bayes_gsl.curvature.operation import NoFastRule, Operation
from dgl_bayes_gsl.ops.csr import Csr


def _affine(op: Operation, standardised: Tensor, through_standardising: Pullback) -> None:
    """Note the three inputs of ``standardised * weight + bias``."""
    weight = op.node._saved_weight
    gate = None if weight is None else op.layout.as_gate(weight)
    op.pass_back(0, lambda f: through_standardising(f if gate is None else f.scale(gate)))
    for index, slope in (1, standardised), (2, None):
        if op.varies(index):
            op.pass_back(index, op.layout.to_operand(op.input_shape(index), slope), axis=None)


def layer_norm(op: Operation) -> None:
    size = torch.Size(op.node._saved_normalized_shape)
    if len(size) == len(op.shape):
        raise NoFastRule
    groups = op.node._saved_input.reshape(op.shape[0], -1, size.numel())
    centred = groups - groups.mean(dim=2, keepdim=True)
    variance = centred.square().mean(dim=2, keepdim=True)
    # The node keeps 1/std, detached, but not eps. This has that value and the right gradient.
    padded_variance = op.node._saved_result2.detach().view_as(variance) ** -2
    inverse_std = (padded_variance + (variance - variance.detach())).rsqrt()
    standardised = centred * inverse_std

    def project(block: Tensor, rows: Tensor) -> Tensor:
        block, unit = block.unflatten(2, groups.shape[1:]), standardised[rows, None]
        along = (block * unit).mean(dim=-1, keepdim=True)
        block = block - block.mean(dim=-1, keepdim=True) - along * unit
        return (block * inverse_std[rows, None]).flatten(2)

    _affine(op, standardised.reshape(op.shape), lambda factor: factor.map_rows(project))


def batch_norm(op: Operation) -> None:
    if len(op.shape) != 2 or op.node._saved_training:
        raise NoFastRule
    inverse_std = torch.rsqrt(op.node._saved_running_var + op.node._saved_eps)
    standardised = (op.node._saved_input - op.node._saved_running_mean) * inverse_std
    _affine(op, standardised, lambda factor: factor.scale(inverse_std[None]))


def through_softmax(probs: Tensor, group: Tensor, n_groups: int) -> Pullback:
    """Back through a softmax over the rows of each group, whose result is the gate ``probs``."""
    ones = probs.new_ones(len(group))
    into_groups, members = Csr.picking(group, ones, n_groups), Csr.grouping(group, -ones, n_groups)

    def pullback(factor: Factor) -> Factor:
        weighted = factor.scale(probs).resolved()
        return weighted + weighted.unpick(into_groups).ungroup(members).scale(probs)

    return pullback


def softmax(op: Operation) -> None:
    layout, probs = op.layout, op.node._saved_result
    if op.saved_dim(len(op.shape)) == layout.axis:
        group = torch.zeros(layout.n_rows, dtype=torch.long, device=op.device)
        op.pass_back(0, through_softmax(layout.as_gate(probs), group, 1), layout.axis)
    else:
        _within_rows(op, probs, layout.as_gate(probs))


def log_softmax(op: Operation) -> None:
    _within_rows(op, op.node._saved_result.exp(), None)


def _within_rows(op: Operation, probs: Tensor, gate: Tensor | None) -> None:
    """Back through a log-softmax, after the ``gate`` of any exponential that follows it."""
    layout, dim = op.layout, op.saved_dim(len(op.shape))
    if dim == layout.axis or not layout.columns:
        raise NoFastRule
    probs, dim = layout.rows_first(probs), 2 + layout.among_columns(dim)

    def project(block: Tensor, rows: Tensor) -> Tensor:
        block = (block if gate is None else block * gate[rows, None]).unflatten(2, layout.columns)
        return (block - block.sum(dim=dim, keepdim=True) * probs[rows, None]).flatten(2)

    op.pass_back(0, lambda factor: factor.map_rows(project), layout.axis)
