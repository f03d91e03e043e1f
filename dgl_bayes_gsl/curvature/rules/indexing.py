"""Rows picked or pooled by index, which is how PyG passes messages."""

import torch
from torch import Tensor

from dgl_bayes_gsl.curvature.factors import Factor
from dgl_bayes_gsl.curvature.layout import Layout
from dgl_bayes_gsl.curvature.operation import NoFastRule, Operation, signed
from dgl_bayes_gsl.curvature.rules import moves
from dgl_bayes_gsl.ops.csr import Csr


def _pick(op: Operation, dim: int, chosen: Tensor | slice, weight: Tensor | None = None) -> None:
    """The result is the input's ``chosen`` entries along ``dim``, as rows each times ``weight``."""
    source = Layout(op.input_shape(0), op.layout.axis)
    picked = torch.arange(source.shape[dim], device=op.device)[chosen]
    if dim == op.layout.axis and picked.shape[:1] == (op.layout.n_rows,):
        _pick_rows(op, source, picked, op.ones(*picked.shape) if weight is None else weight)
        return
    if picked.ndim != 1 or len(op.shape) != len(source.shape) or weight is not None:
        raise NoFastRule

    def put_back(block: Tensor) -> Tensor:
        zeros = block.new_zeros(*block.shape[:2], *source.columns)
        parts = block.unflatten(2, op.layout.columns)
        return zeros.index_add(2 + source.among_columns(dim), picked, parts).flatten(2)

    op.pass_back(0, lambda factor: factor.map_columns(put_back), source.axis)


def _pick_rows(op: Operation, source: Layout, picked: Tensor, weight: Tensor) -> None:
    """Each row of the result holds one or more of the input's, as ``h[pairs]`` holds two."""
    n_parts = picked.shape[1:].numel()
    if op.layout.width != n_parts * source.width or (n_parts > 1 and source.axis != 0):
        raise NoFastRule
    rows, weights = (t.reshape(len(t), n_parts).T.contiguous() for t in (picked, weight))
    for part in range(n_parts):
        links = Csr.picking(rows[part], weights[part], source.n_rows)

        def pullback(factor: Factor, part: int = part, links: Csr = links) -> Factor:
            if n_parts > 1:
                factor = factor.map_columns(lambda block: block.chunk(n_parts, dim=2)[part])
            return factor.unpick(links)

        op.pass_back(0, pullback, source.axis)


def index(op: Operation) -> None:
    *skipped, chosen = op.node._saved_indices
    if any(earlier is not None for earlier in skipped):
        raise NoFastRule
    if chosen.dtype in (torch.bool, torch.uint8) and chosen.ndim > 1:
        raise NoFastRule
    _pick(op, len(skipped), chosen)


def index_select(op: Operation) -> None:
    _pick(op, op.saved_dim(len(op.shape)), op.node._saved_index.flatten())


def gather(op: Operation) -> None:
    dim = op.saved_dim(len(op.shape))
    _pick(op, dim, _along(op.node._saved_index, dim, op.input_shape(0)))


def embedding(op: Operation) -> None:
    if op.node._saved_scale_grad_by_freq:
        raise NoFastRule
    ids = op.node._saved_indices
    _pick(op, 0, ids, (ids != signed(op.node._saved_padding_idx)).to(op.dtype))


def slice_(op: Operation) -> None:
    dim = op.saved_dim(len(op.shape))
    if op.shape == op.input_shape(0):
        op.pass_back(0, axis=op.layout.axis)
    elif dim == op.layout.axis:
        bounds = op.node._saved_start, op.node._saved_end, op.node._saved_step
        _pick(op, dim, slice(*(None if bound is None else signed(bound) for bound in bounds)))
    else:
        moves.move(op)


def scatter(op: Operation) -> None:
    """Rows of the second input are pooled into rows of the first, by any reduction."""
    dim, group = op.saved_dim(len(op.shape)), op.node._saved_index
    if dim != op.layout.axis and not op.shape[dim] == op.layout.n_rows == 1:
        raise NoFastRule
    if op.node.name() != "IndexAddBackward0":
        group = _along(group, dim, op.shape)
    source = Layout((*op.shape[:dim], len(group), *op.shape[dim + 1 :]), dim)
    if op.varies(1) and op.input_shape(1) != source.shape:
        raise NoFastRule
    weight = op.ones(len(group)) * getattr(op.node, "_saved_alpha", 1)
    links = Csr.grouping(group, weight, op.layout.n_rows)
    if not hasattr(op.node, "_saved_reduce"):
        op.pass_back(0, axis=op.layout.axis)
        op.pass_back(1, lambda factor: factor.ungroup(links), dim)
        return
    slopes = op.varying_gradients(op.ones(*op.shape))
    gates = {i: Layout(tuple(slope.shape), dim).as_gate(slope) for i, slope in slopes.items()}
    op.pass_back(0, lambda factor: factor.scale(gates[0]), dim)
    op.pass_back(1, lambda factor: factor.ungroup(links).scale(gates[1]), dim)


def _along(index: Tensor, dim: int, shape: tuple[int, ...]) -> Tensor:
    """The one line of ``index`` along ``dim``, if it repeats over all the rest of ``shape``."""
    lines = Layout(tuple(index.shape), dim)
    if lines.columns != Layout(shape, dim).columns or lines.width == 0:
        raise NoFastRule
    matrix = lines.as_matrix(index)
    if matrix.stride(1) != 0 and (matrix != matrix[:, :1]).any():
        raise NoFastRule
    return matrix[:, 0].contiguous()
