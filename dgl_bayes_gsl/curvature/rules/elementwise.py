"""Activations, dropout, skip connections, biases and degree normalisation."""

import torch
from torch import Tensor

from dgl_bayes_gsl.curvature.operation import Operation

# Each entry of the result depends on one entry of each input.
POINTWISE = (
    "AbsBackward0",
    "AddBackward1",
    "AddcdivBackward0",
    "AddcmulBackward0",
    "CeluBackward0",
    "CeluBackward1",
    "ClampBackward0",
    "ClampBackward1",
    "ClampMaxBackward0",
    "ClampMinBackward0",
    "DivBackward1",
    "EluBackward0",
    "EluBackward1",
    "ErfBackward0",
    "ExpBackward0",
    "Expm1Backward0",
    "GeluBackward0",
    "HardsigmoidBackward0",
    "HardswishBackward0",
    "HardtanhBackward0",
    "LeakyReluBackward0",
    "LeakyReluBackward1",
    "LerpBackward0",
    "LerpBackward1",
    "Log1PBackward0",
    "LogBackward0",
    "LogSigmoidBackward0",
    "MaskedFillBackward0",
    "MaximumBackward0",
    "MinimumBackward0",
    "MishBackward0",
    "MulBackward1",
    "NanToNumBackward0",
    "NativeDropoutBackward0",
    "NegBackward0",
    "PowBackward0",
    "ReciprocalBackward0",
    "ReluBackward0",
    "RreluWithNoiseBackward0",
    "RsqrtBackward0",
    "RsubBackward1",
    "SigmoidBackward0",
    "SiluBackward0",
    "SoftplusBackward0",
    "SqrtBackward0",
    "SubBackward1",
    "TanhBackward0",
    "ThresholdBackward0",
    "WhereBackward0",
)


def operand(op: Operation, index: int, slope: Tensor | float | None = None) -> None:
    """Note an input whose entries each move the result's by ``slope`` (None: by one)."""
    if op.varies(index):
        shape = op.input_shape(index)
        gate = None if slope is None else torch.as_tensor(slope, dtype=op.dtype, device=op.device)
        op.pass_back(index, op.layout.to_operand(shape, gate), op.layout.broadcast_from(shape).axis)


def pointwise(op: Operation) -> None:
    # On a gradient of ones, the node returns its own derivatives, differentiably.
    for index, slope in op.varying_gradients(op.ones(*op.shape)).items():
        if slope.shape == op.shape:
            operand(op, index, slope)


def in_a_view(op: Operation) -> None:
    """An operation in place on a view. Its node does not say which, so try if it is pointwise."""
    trial = torch.rand(op.shape, generator=torch.Generator().manual_seed(0)).to(op.ones())
    slopes, gradients = map(op.varying_gradients, (op.ones(*op.shape), trial))
    rounding = 8 * torch.finfo(op.dtype).eps
    for index, slope in slopes.items():
        is_alike = slope.shape == op.shape == op.input_shape(index)
        if is_alike and torch.allclose(gradients[index], slope * trial, rtol=rounding, atol=0):
            operand(op, index, slope)


def _sum(op: Operation, second_slope: float) -> None:
    operand(op, 0)
    operand(op, 1, None if second_slope == 1 else second_slope)


def add(op: Operation) -> None:
    _sum(op, op.node._saved_alpha)


def subtract(op: Operation) -> None:
    _sum(op, -op.node._saved_alpha)


def expand(op: Operation) -> None:
    operand(op, 0)


def multiply(op: Operation) -> None:
    if op.varies(0):
        operand(op, 0, op.node._saved_other)
    if op.varies(1):
        operand(op, 1, op.node._saved_self)


def divide(op: Operation) -> None:
    divisor = torch.as_tensor(op.node._saved_other, dtype=op.dtype, device=op.device)
    if op.varies(0):
        operand(op, 0, op.ones() / divisor)  # 1 over a saved Python number would be a float32.
    if op.varies(1):
        operand(op, 1, -op.node._saved_self / divisor / divisor)


def prelu(op: Operation) -> None:
    x = op.node._saved_self
    if op.varies(0):
        operand(op, 0, torch.where(x > 0, 1, op.node._saved_weight))
    if op.varies(1):
        operand(op, 1, torch.where(x > 0, 0, x))
