"""Parameters and matrix products: ``nn.Linear``, the weights of layers, and an adjacency."""

import torch
from torch import Tensor

from dgl_bayes_gsl.curvature.operation import NoFastRule, Operation
from dgl_bayes_gsl.curvature.rules.elementwise import operand
from dgl_bayes_gsl.curvature.shares import RowShare
from dgl_bayes_gsl.ops.csr import Csr


def parameter(op: Operation) -> None:
    op.shares.append((op.node.variable, lambda factor: RowShare(factor.resolved(), op.layout)))


def _product(op: Operation, first: int, names: tuple[str, str], scale: float = 1) -> None:
    """Inputs ``first`` and the next are multiplied, as matrices or as batches of one matrix."""
    n_batch, axis = len(op.shape) - 2, op.layout.axis
    if op.layout.n_rows == 1 and 1 in op.shape[n_batch:]:
        axis = op.shape.index(1, n_batch)
    if axis is None or axis < n_batch:
        raise NoFastRule
    # With rows along the last dimension, everything is transposed.
    transposed = axis == n_batch + 1
    rows, shared = first + transposed, first + 1 - transposed

    def saved(index: int) -> Tensor:
        matrix = getattr(op.node, names[index - first])
        matrix = matrix[0] if n_batch else matrix
        matrix = matrix if scale == 1 else matrix * scale
        return matrix.t() if transposed else matrix

    if op.varies(rows):
        weight = saved(shared).to_dense()
        op.pass_back(rows, lambda factor: factor.map_columns(lambda g: g @ weight.t()), axis)
    if not op.varies(shared):
        return
    matrix = saved(rows)
    try:
        op.matrix_parameter(shared, matrix, transposed=transposed)
    except NoFastRule:
        # Node states behind an adjacency, or a weight that is computed.
        if matrix.requires_grad and matrix.layout != torch.strided:
            raise
        links = Csr.full(matrix) if matrix.requires_grad else Csr.nonzeros(matrix)
        op.pass_back(shared, lambda factor: factor.spread(links), axis)


def mm(op: Operation) -> None:
    _product(op, 0, ("_saved_self", "_saved_mat2"))


def addmm(op: Operation) -> None:
    operand(op, 0, None if op.node._saved_beta == 1 else op.node._saved_beta)
    _product(op, 1, ("_saved_mat1", "_saved_mat2"), op.node._saved_alpha)


def mv(op: Operation) -> None:
    if op.varies(0):
        vector = op.node._saved_vec
        op.pass_back(0, lambda factor: factor.widened(len(vector)).scale(vector[None]))
    if op.varies(1):
        matrix = op.node._saved_self.to_dense()
        op.vector_parameter(1, lambda factor: factor.widened(matrix.shape[1]).scale(matrix))


def bmm(op: Operation) -> None:
    """What ``einsum`` becomes. Its dimensions are named as in ``bnk, bkm -> bnm``."""
    if op.shape[0] == 1:
        _product(op, 0, ("_saved_self", "_saved_mat2"))
        return
    if op.varies(0):
        _batched_operand(op, 0, "bnk", "bkm", op.node._saved_mat2)
    if op.varies(1):
        _batched_operand(op, 1, "bkm", "bnk", op.node._saved_self)


def _batched_operand(op: Operation, index: int, own: str, others: str, other: Tensor) -> None:
    row = "-" if op.layout.axis is None else "bnm"[op.layout.axis]
    equation = f"pc{'bnm'.replace(row, '')},{others.replace(row, 'p')}->pc{own.replace(row, '')}"

    def product(block: Tensor, rows: Tensor) -> Tensor:
        picked = other.index_select(others.index(row), rows) if row in others else other
        return torch.einsum(equation, block.unflatten(2, op.layout.columns), picked).flatten(2)

    if row in own:
        op.pass_back(index, lambda factor: factor.map_rows(product), own.index(row))
    else:
        op.vector_parameter(index, lambda factor: factor.map_rows(product))


def sparse_product(op: Operation) -> None:
    if op.node.transposed:
        raise NoFastRule
    op.matrix_parameter(1, op.node.saved_tensors[0])
