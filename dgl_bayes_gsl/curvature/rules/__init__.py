"""One rule for each kind of autograd node. A new one takes a function and a line in a table."""

import torch

from dgl_bayes_gsl.curvature.autograd_graph import full_name, function_of
from dgl_bayes_gsl.curvature.operation import RESHAPES, NoFastRule, Operation, Rule
from dgl_bayes_gsl.curvature.rules import (
    elementwise,
    indexing,
    linear,
    messages,
    moves,
    normalisation,
    reductions,
)
from dgl_bayes_gsl.data.adapters import dgl_nodes
from dgl_bayes_gsl.ops.edge_sums import WeightedSum
from dgl_bayes_gsl.ops.sparse import SparseProduct

# These may take the first dimension of their one result for its rows.
_RULES: dict[str | type, Rule] = {
    "EmbeddingBackward0": indexing.embedding,
    "MvBackward0": linear.mv,
    "NativeBatchNormBackward0": normalisation.batch_norm,
    "NativeLayerNormBackward0": normalisation.layer_norm,
    dgl_nodes.AGGREGATE: messages.aggregate,
    dgl_nodes.EDGE_SOFTMAX: messages.edge_softmax,
    dgl_nodes.MESSAGE: messages.message,
    dgl_nodes.READOUT: messages.readout,
    SparseProduct: linear.sparse_product,
    WeightedSum: messages.weighted_sum,
}

# These heed ``op.layout`` and ``op.result``.
_ANY_LAYOUT: dict[str, Rule] = {
    **dict.fromkeys(elementwise.POINTWISE, elementwise.pointwise),
    **dict.fromkeys(moves.MOVES, moves.move),
    **dict.fromkeys(reductions.REDUCTIONS, reductions.reduction),
    **dict.fromkeys(RESHAPES, moves.reshape),
    "AddBackward0": elementwise.add,
    "AddmmBackward0": linear.addmm,
    "AsStridedBackward0": moves.strided_view,
    "BmmBackward0": linear.bmm,
    "DivBackward0": elementwise.divide,
    "ExpandBackward0": elementwise.expand,
    "GatherBackward0": indexing.gather,
    "IndexAddBackward0": indexing.scatter,
    "IndexBackward0": indexing.index,
    "IndexSelectBackward0": indexing.index_select,
    "LogSoftmaxBackward0": normalisation.log_softmax,
    "MmBackward0": linear.mm,
    "MulBackward0": elementwise.multiply,
    "PreluKernelBackward0": elementwise.prelu,
    "ScatterAddBackward0": indexing.scatter,
    "ScatterReduceBackward0": indexing.scatter,
    "SliceBackward0": indexing.slice_,
    "SoftmaxBackward0": normalisation.softmax,
    "SparseAddmmBackward0": linear.addmm,
    "SubBackward0": elementwise.subtract,
    "torch::autograd::AccumulateGrad": linear.parameter,
    "torch::autograd::CopySlices": elementwise.in_a_view,
}

_REGISTERED: dict[str | type, Rule] = {}


def rule_for(op: Operation) -> Rule:
    # Anyone's Function may share a name with ours or DGL's, so those go by class or whole path.
    kind = full_name(op.node)
    function = function_of(op.node) or kind
    rule = _REGISTERED.get(function) or _REGISTERED.get(op.node.name())
    rule = rule or _RULES.get(function) or _RULES.get(kind)
    if rule is not None and op.result.position == op.layout.axis == 0:
        return rule
    if kind not in _ANY_LAYOUT:
        raise NoFastRule
    return _ANY_LAYOUT[kind]


def register_rule(operation: type[torch.autograd.Function] | str, rule: Rule) -> None:
    """Keep models that use ``operation`` on the fast route.

    A rule's pullbacks take a factor, and make a new one:

    - ``factor.scale(gate)`` multiplies by a tensor with N rows or one. With fewer than H columns,
      each covers an equal run, such as a head.
    - ``factor.widened(width)`` repeats each column, and ``factor.narrowed(width)`` sums runs.
    - ``factor + other`` adds two branches.
    - ``factor.map_columns(f)`` applies a linear ``f`` to the last dimension.
    - ``factor.map_rows(f)`` applies a linear ``f(block, rows)`` to the ``(M, K, H)`` gradients of
      the ``(M,)`` rows given.

    Args:
        operation: A layer's ``torch.autograd.Function``, or the name of one of torch's own
            autograd nodes, such as ``"SinBackward0"``.
        rule: Called with an ``Operation`` for each use, to note what happens at each input. It is
            called only for an operation's first result, and only where the nodes or edges lie
            along the first dimension. Use ``op.backward`` instead of calling ``op.node``, which is
            a Function's ``ctx``, and may skip inputs.
    """
    is_function = isinstance(operation, type) and issubclass(operation, torch.autograd.Function)
    if not (is_function or isinstance(operation, str)):
        raise TypeError(
            "A rule belongs to a torch.autograd.Function or to the name of an autograd node, "
            f"not to {operation!r}. A layer made of operations that have rules needs none."
        )
    _REGISTERED[operation] = rule
