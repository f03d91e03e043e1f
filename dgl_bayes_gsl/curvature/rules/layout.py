"""Operations that only move numbers: reshaping, indexing and concatenation."""

import math
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from dgl_bayes_gsl.curvature.factors import Factor
from dgl_bayes_gsl.curvature.operation import NoFastRule, Operation
from dgl_bayes_gsl.ops.csr import Csr


def _signed(number: int) -> int:
    """Autograd reports a negative dimension or bound as an unsigned 64-bit integer."""
    return number - 2**64 if number >= 2**63 else number


def saved_dim(op: Operation, ndim: int) -> int:
    return _signed(op.node._saved_dim) % ndim


def _pick_rows(op: Operation, rows: Tensor | slice) -> None:
    n_rows = op.input_shape(0)[0]
    picked = torch.arange(n_rows, device=op.device)[rows]
    if picked.shape != op.shape[:1] or op.shape[1:] != op.input_shape(0)[1:]:
        raise NoFastRule
    links = Csr.picking(picked, torch.ones_like(picked, dtype=op.dtype), n_rows)
    op.pass_back(0, lambda factor: factor.spread(links).resolved())


def _pick_columns(op: Operation, columns: range) -> None:
    if len(op.input_shape(0)) != 2 or columns.step != 1:
        raise NoFastRule
    padding = columns.start, op.input_shape(0)[1] - columns.start - len(columns)
    op.pass_back(0, lambda factor: factor.map_columns(lambda block: F.pad(block, padding)))


def reshape(op: Operation) -> None:
    if op.input_shape(0)[:1] != op.shape[:1]:
        raise NoFastRule
    op.pass_back(0)


def index(op: Operation) -> None:
    rows, *others = op.node._saved_indices
    if others:
        raise NoFastRule
    _pick_rows(op, rows)


def index_select(op: Operation) -> None:
    if saved_dim(op, len(op.shape)) != 0:
        raise NoFastRule
    _pick_rows(op, op.node._saved_index)


def select(op: Operation) -> None:
    shape = op.input_shape(0)
    if saved_dim(op, len(shape)) != 1:
        raise NoFastRule
    column = _signed(op.node._saved_index) % shape[1]
    _pick_columns(op, range(column, column + 1))


def slice_(op: Operation) -> None:
    bounds = op.node._saved_start, op.node._saved_end, op.node._saved_step
    chosen = slice(*(None if bound is None else _signed(bound) for bound in bounds))
    dim = saved_dim(op, len(op.shape))
    if op.shape == op.input_shape(0):
        op.pass_back(0)
    elif dim == 0:
        _pick_rows(op, chosen)
    else:
        _pick_columns(op, range(op.input_shape(0)[dim])[chosen])


def _take_columns(factor: Factor, start: int, stop: int) -> Factor:
    return factor.map_columns(lambda block: block[..., start:stop])


def concatenate(op: Operation) -> None:
    if saved_dim(op, len(op.shape)) != 1:
        raise NoFastRule
    # Autograd keeps no shape for a constant part, but the node's own split of a gradient shows
    # where the others lie.
    width = math.prod(op.shape[1:])
    columns = torch.arange(width, dtype=torch.float64, device=op.device).view(1, *op.shape[1:])
    parts = op.backward(columns.expand(op.shape))
    for position, part in enumerate(parts if isinstance(parts, tuple) else [parts]):
        if op.varies(position):
            start, stop = int(part[0].min()), int(part[0].max()) + 1
            op.pass_back(position, partial(_take_columns, start=start, stop=stop))
