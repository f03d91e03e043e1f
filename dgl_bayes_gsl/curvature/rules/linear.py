"""Parameters and matrix products: ``nn.Linear``, the weights of layers, and an adjacency."""

import torch
from torch import Tensor

from dgl_bayes_gsl.curvature.operation import NoFastRule, Operation
from dgl_bayes_gsl.curvature.rules.elementwise import operand
from dgl_bayes_gsl.curvature.shares import RowShare
from dgl_bayes_gsl.ops.csr import Csr


def parameter(op: Operation) -> None:
    op.shares.append((op.node.variable, lambda factor: RowShare(factor.resolved(), op.layout)))


def _product(op: Operation, first: int, names: tuple[str, str]) -> None:
    """Inputs ``first`` and the next are multiplied. With rows along axis 1, all is transposed."""
    axis = op.layout.axis
    if axis is None:
        if op.shape[1] != 1:
            raise NoFastRule
        axis = 1
    rows, shared = first + axis, first + 1 - axis

    def saved(index: int) -> Tensor:
        matrix = getattr(op.node, names[index - first])
        return matrix.t() if axis else matrix

    if op.varies(rows):
        weight = saved(shared).to_dense()
        op.pass_back(rows, lambda factor: factor.map_columns(lambda g: g @ weight.t()), axis)
    if not op.varies(shared):
        return
    matrix = saved(rows)
    try:
        op.matrix_parameter(shared, matrix, transposed=bool(axis))
    except NoFastRule:
        # Node states behind an adjacency, or a weight that is computed.
        if matrix.requires_grad and matrix.layout != torch.strided:
            raise
        links = Csr.full(matrix) if matrix.requires_grad else Csr.nonzeros(matrix)
        op.pass_back(shared, lambda factor: factor.spread(links), axis)


def mm(op: Operation) -> None:
    _product(op, 0, ("_saved_self", "_saved_mat2"))


def addmm(op: Operation) -> None:
    if op.node._saved_alpha != 1:
        raise NoFastRule
    operand(op, 0, None if op.node._saved_beta == 1 else op.node._saved_beta)
    _product(op, 1, ("_saved_mat1", "_saved_mat2"))


def mv(op: Operation) -> None:
    if op.varies(0):
        vector = op.node._saved_vec
        op.pass_back(0, lambda factor: factor.widened(len(vector)).scale(vector[None]))
    if op.varies(1):
        matrix = op.node._saved_self.to_dense()
        op.vector_parameter(1, lambda factor: factor.widened(matrix.shape[1]).scale(matrix))


def bmm(op: Operation) -> None:
    """A product of two small matrices in each row."""
    columns = op.layout.columns

    def note(index: int, equation: str, other: Tensor) -> None:
        def product(block: Tensor, rows: Tensor) -> Tensor:
            return torch.einsum(equation, block.unflatten(2, columns), other[rows]).flatten(2)

        op.pass_back(index, lambda factor: factor.map_rows(product))

    if op.shape[0] == 1:
        raise NoFastRule
    if op.varies(0):
        note(0, "pkac,pbc->pkab", op.node._saved_mat2)
    if op.varies(1):
        note(1, "pkac,pab->pkbc", op.node._saved_self)


def sparse_product(op: Operation) -> None:
    if op.node.transposed:
        raise NoFastRule
    op.matrix_parameter(1, op.node.saved_tensors[0])
