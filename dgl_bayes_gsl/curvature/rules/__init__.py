"""One rule for each kind of autograd node. A new one takes a function and a line in this table."""

import torch

from dgl_bayes_gsl.curvature.autograd_graph import Node, full_name, function_of
from dgl_bayes_gsl.curvature.operation import RESHAPES, Rule
from dgl_bayes_gsl.curvature.rules import elementwise, layout, linear, messages, normalisation
from dgl_bayes_gsl.ops.edge_sums import WeightedSum
from dgl_bayes_gsl.ops.sparse import SparseProduct

_RULES: dict[str | type, Rule] = {
    **dict.fromkeys(elementwise.ACTIVATIONS, elementwise.activation),
    **dict.fromkeys(RESHAPES, layout.reshape),
    "AddBackward0": elementwise.add,
    "AddmmBackward0": linear.addmm,
    "CatBackward0": layout.concatenate,
    "DivBackward0": elementwise.divide,
    "dgl.backend.pytorch.sparse.GSpMM": messages.aggregate,
    "IndexBackward0": layout.index,
    "IndexSelectBackward0": layout.index_select,
    "LogSoftmaxBackward0": normalisation.log_softmax,
    "MmBackward0": linear.mm,
    "MulBackward0": elementwise.multiply,
    "NativeBatchNormBackward0": normalisation.batch_norm,
    "NativeLayerNormBackward0": normalisation.layer_norm,
    "PreluKernelBackward0": elementwise.prelu,
    "SelectBackward0": layout.select,
    "SliceBackward0": layout.slice_,
    "SubBackward0": elementwise.subtract,
    SparseProduct: linear.sparse_product,
    WeightedSum: messages.weighted_sum,
}


def rule_for(node: Node) -> Rule | None:
    keys = function_of(node), full_name(node), node.name()
    return next((_RULES[key] for key in keys if key in _RULES), None)


def register_rule(operation: type[torch.autograd.Function] | str, rule: Rule) -> None:
    """Keep models that use ``operation`` on the fast route.

    Args:
        operation: A layer's ``torch.autograd.Function``, or the name of one of torch's own
            autograd nodes, such as ``"SinBackward0"``.
        rule: Called with an ``Operation`` for each use, to note what happens at each input.
    """
    is_function = isinstance(operation, type) and issubclass(operation, torch.autograd.Function)
    if not (is_function or isinstance(operation, str)):
        raise TypeError(
            "A rule belongs to a torch.autograd.Function or to the name of an autograd node, "
            f"not to {operation!r}. A layer made of operations that have rules needs none."
        )
    _RULES[operation] = rule
