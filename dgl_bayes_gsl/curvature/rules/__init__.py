"""One rule for each kind of autograd node. A new one takes a function and a line in this table."""

from dgl_bayes_gsl.curvature.operation import RESHAPES, Rule
from dgl_bayes_gsl.curvature.rules import elementwise, layout, linear, messages, normalisation

RULES: dict[str, Rule] = {
    **dict.fromkeys(elementwise.ACTIVATIONS, elementwise.activation),
    **dict.fromkeys(RESHAPES, layout.reshape),
    "AddBackward0": elementwise.add,
    "AddmmBackward0": linear.addmm,
    "CatBackward0": layout.concatenate,
    "DivBackward0": elementwise.divide,
    "GSpMMBackward": messages.aggregate,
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
}
