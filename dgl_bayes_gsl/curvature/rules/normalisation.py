"""LayerNorm, BatchNorm in eval mode, and log-softmax."""

import torch
from torch import Tensor

from dgl_bayes_gsl.curvature.factors import Factor
from dgl_bayes_gsl.curvature.operation import NoFastRule, Operation, Pullback
from dgl_bayes_gsl.curvature.rules.layout import saved_dim


def _affine(op: Operation, standardised: Tensor, through_standardising: Pullback) -> None:
    """Note the three inputs of ``standardised * weight + bias``."""
    weight = op.node._saved_weight

    def pullback(factor: Factor) -> Factor:
        return through_standardising(factor if weight is None else factor.scale(weight[None]))

    op.pass_back(0, pullback)
    op.vector_parameter(1, lambda factor: factor.scale(standardised))
    op.vector_parameter(2)


def layer_norm(op: Operation) -> None:
    if len(op.shape) != 2 or len(op.node._saved_normalized_shape) != 1:
        raise NoFastRule
    centred = op.node._saved_input - op.node._saved_input.mean(dim=1, keepdim=True)
    variance = centred.square().mean(dim=1, keepdim=True)
    # The node keeps 1/std, detached, but not eps. This has that value and the right gradient.
    inverse_std = (op.node._saved_result2.detach() ** -2 + (variance - variance.detach())).rsqrt()
    standardised = centred * inverse_std

    def project(block: Tensor, rows: Tensor) -> Tensor:
        unit = standardised[rows, None]
        along = (block * unit).mean(dim=-1, keepdim=True)
        return (block - block.mean(dim=-1, keepdim=True) - along * unit) * inverse_std[rows, None]

    _affine(op, standardised, lambda factor: factor.map_rows(project))


def batch_norm(op: Operation) -> None:
    if len(op.shape) != 2 or op.node._saved_training:
        raise NoFastRule
    inverse_std = torch.rsqrt(op.node._saved_running_var + op.node._saved_eps)
    standardised = (op.node._saved_input - op.node._saved_running_mean) * inverse_std
    _affine(op, standardised, lambda factor: factor.scale(inverse_std[None]))


def log_softmax(op: Operation) -> None:
    if len(op.shape) != 2 or saved_dim(op, 2) != 1:
        raise NoFastRule
    probs = op.node._saved_result.exp()

    def project(block: Tensor, rows: Tensor) -> Tensor:
        return block - block.sum(dim=-1, keepdim=True) * probs[rows, None]

    op.pass_back(0, lambda factor: factor.map_rows(project))
