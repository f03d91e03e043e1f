"""Sums, means, maxima and norms over some dimensions."""

import torch

from dgl_bayes_gsl.curvature.factors import Factor
from dgl_bayes_gsl.curvature.layout import Layout
from dgl_bayes_gsl.curvature.operation import Operation, signed
from dgl_bayes_gsl.ops.csr import Csr

_SUMS = "SumBackward0", "SumBackward1"
_MEANS = "MeanBackward0", "MeanBackward1"
REDUCTIONS = (
    *_SUMS,
    *_MEANS,
    "AmaxBackward0",
    "AminBackward0",
    "LinalgVectorNormBackward0",
    "LogsumexpBackward0",
    "MaxBackward0",
    "MaxBackward1",
    "MinBackward0",
    "MinBackward1",
    "NormBackward1",
    "ProdBackward0",
    "ProdBackward1",
    "StdBackward0",
    "VarBackward0",
)


def reduction(op: Operation) -> None:
    shape = op.input_shape(0)
    reduced = _reduced_dims(op, len(shape))
    kept = [d for d in range(len(shape)) if d not in reduced or len(op.shape) == len(shape)]
    if op.layout.axis is not None and op.layout.n_rows != 1:
        source, links = Layout(shape, kept[op.layout.axis]), None
    elif 0 in reduced:  # A sum over the nodes.
        group = torch.zeros(shape[0], dtype=torch.long, device=op.device)
        source, links = Layout(shape), Csr.grouping(group, op.ones(shape[0]), 1)
    else:
        source, links = Layout.of(shape, None), None
    with_ones = tuple(1 if dim in reduced else size for dim, size in enumerate(shape))
    repeat, gate = source.from_sum(Layout(with_ones, source.axis).columns), None
    if op.node.name() in _MEANS:
        gate = op.ones(1, 1) * torch.Size(op.shape).numel() / torch.Size(shape).numel()
    elif op.node.name() not in _SUMS:
        gate = source.as_gate(op.backward(op.ones(*op.shape)))

    def pullback(factor: Factor) -> Factor:
        factor = repeat(factor if links is None else factor.ungroup(links))
        return factor if gate is None else factor.scale(gate)

    op.pass_back(0, pullback, source.axis)


def _reduced_dims(op: Operation, ndim: int) -> list[int]:
    dims = getattr(op.node, "_saved_dim", None)
    dims = [dims] if isinstance(dims, int) else dims or range(ndim)
    return [signed(dim) % ndim for dim in dims if ndim]
