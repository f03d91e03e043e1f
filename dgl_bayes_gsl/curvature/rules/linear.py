"""Products with a weight matrix: ``nn.Linear`` and the weights of DGL's layers."""

from dgl_bayes_gsl.curvature.operation import NoFastRule, Operation


def _product(op: Operation, left: int, left_name: str) -> None:
    if op.varies(left):
        weight = op.node._saved_mat2
        op.pass_back(left, lambda factor: factor.map_columns(lambda block: block @ weight.t()))
    if op.varies(left + 1):
        op.matrix_parameter(left + 1, getattr(op.node, left_name))


def mm(op: Operation) -> None:
    _product(op, 0, "_saved_self")


def addmm(op: Operation) -> None:
    if op.node._saved_alpha != 1 or op.node._saved_beta != 1:
        raise NoFastRule
    if op.varies(0) and op.input_shape(0) == op.shape[1:]:
        op.vector_parameter(0)
    elif op.varies(0) and op.input_shape(0) == op.shape:
        op.pass_back(0)
    _product(op, 1, "_saved_mat1")
