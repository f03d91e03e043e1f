"""Activations, dropout, skip connections, biases and degree normalisation."""

import math

import torch
from torch import Tensor

from dgl_bayes_gsl.curvature.factors import Factor
from dgl_bayes_gsl.curvature.operation import NoFastRule, Operation

ACTIVATIONS = (
    "AbsBackward0",
    "AddBackward1",
    "CeluBackward0",
    "CeluBackward1",
    "ClampBackward1",
    "ClampMinBackward0",
    "DivBackward1",
    "EluBackward0",
    "EluBackward1",
    "ExpBackward0",
    "GeluBackward0",
    "HardswishBackward0",
    "HardtanhBackward0",
    "LeakyReluBackward0",
    "LeakyReluBackward1",
    "LogSigmoidBackward0",
    "MishBackward0",
    "MulBackward1",
    "NativeDropoutBackward0",
    "NegBackward0",
    "PowBackward0",
    "ReluBackward0",
    "RsubBackward1",
    "SigmoidBackward0",
    "SiluBackward0",
    "SoftplusBackward0",
    "TanhBackward0",
)


def _as_gate(op: Operation, values: Tensor | float) -> Tensor:
    """``values``, which broadcast to the result, as the smallest gate that ``scale`` takes."""
    gate = torch.as_tensor(values, dtype=op.dtype, device=op.device)
    gate = gate.reshape((1,) * (len(op.shape) - gate.ndim) + gate.shape)
    if gate.shape[1:].numel() > 1:
        gate = gate.expand(-1, *op.shape[1:])
    return gate.reshape(len(gate), -1)


def _operand(op: Operation, index: int, slope: Tensor | float | None) -> None:
    """Note an input whose entries each move the result's by ``slope`` (None: by one)."""
    shape = op.input_shape(index)
    gate = None if slope is None else _as_gate(op, slope)
    width, own_rows = math.prod(op.shape[1:]), len(shape) == len(op.shape) and shape[0] > 1
    own_width = math.prod(shape[1:] if own_rows else shape)
    if own_width not in (1, width):
        raise NoFastRule

    def pullback(factor: Factor) -> Factor:
        if gate is not None:
            factor = factor.scale(gate)
        if own_width != width:
            factor = factor.map_columns(lambda block: block.sum(dim=-1, keepdim=True))
        return factor

    if own_rows:
        op.pass_back(index, pullback)
        return
    try:
        op.vector_parameter(index, pullback)
    except NoFastRule:
        # A block with one node has states of one row, which look like a bias.
        if len(shape) != len(op.shape) or op.shape[0] != 1:
            raise
        op.pass_back(index, pullback)


def activation(op: Operation) -> None:
    # On a gradient of ones, the node returns its own derivative, differentiably.
    slope = op.backward(torch.ones(op.shape, dtype=op.dtype, device=op.device))
    gate = _as_gate(op, slope)
    op.pass_back(0, lambda factor: factor.scale(gate))


def _sum(op: Operation, second_slope: float) -> None:
    for index, slope in enumerate([1, second_slope]):
        if op.varies(index):
            _operand(op, index, None if slope == 1 else slope)


def add(op: Operation) -> None:
    _sum(op, op.node._saved_alpha)


def subtract(op: Operation) -> None:
    _sum(op, -op.node._saved_alpha)


def multiply(op: Operation) -> None:
    if op.varies(0):
        _operand(op, 0, op.node._saved_other)
    if op.varies(1):
        _operand(op, 1, op.node._saved_self)


def divide(op: Operation) -> None:
    divisor = torch.as_tensor(op.node._saved_other, dtype=op.dtype, device=op.device)
    if op.varies(0):
        _operand(op, 0, 1 / divisor)
    if op.varies(1):
        _operand(op, 1, -op.node._saved_self / divisor**2)


def prelu(op: Operation) -> None:
    x = op.node._saved_self
    if op.varies(0):
        _operand(op, 0, torch.where(x > 0, 1, op.node._saved_weight))
    if op.varies(1):
        _operand(op, 1, torch.where(x > 0, 0, x))
