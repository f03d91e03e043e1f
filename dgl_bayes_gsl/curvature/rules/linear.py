"""Matrix products: ``nn.Linear``, the weights of DGL's layers, and a dense adjacency."""

import torch

from dgl_bayes_gsl.curvature.operation import NoFastRule, Operation
from dgl_bayes_gsl.ops.csr import Csr


def _product(op: Operation, left: int, left_name: str) -> None:
    if op.varies(left):
        weight = op.node._saved_mat2
        op.pass_back(left, lambda factor: factor.map_columns(lambda block: block @ weight.t()))
    if not op.varies(left + 1):
        return
    matrix = getattr(op.node, left_name)
    try:
        op.matrix_parameter(left + 1, matrix)
    except NoFastRule:
        if op.varies(left) or matrix.layout != torch.strided:
            raise
        # Not a weight, so node states behind a dense adjacency.
        links = Csr.full(matrix) if matrix.requires_grad else Csr.nonzeros(matrix)
        op.pass_back(left + 1, lambda factor: factor.spread(links))


def mm(op: Operation) -> None:
    _product(op, 0, "_saved_self")


def sparse_product(op: Operation) -> None:
    if op.node.transposed:
        raise NoFastRule
    op.matrix_parameter(1, op.node.saved_tensors[0])


def addmm(op: Operation) -> None:
    if op.node._saved_alpha != 1 or op.node._saved_beta != 1:
        raise NoFastRule
    if op.varies(0) and op.input_shape(0) == op.shape[1:]:
        op.vector_parameter(0)
    elif op.varies(0) and op.input_shape(0) == op.shape:
        op.pass_back(0)
    _product(op, 1, "_saved_mat1")
