"""Ordinary backward passes whose results can be differentiated in turn, or else are refused."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor

from dgl_bayes_gsl.curvature.autograd_graph import Node, full_name, function_of, nodes_between
from dgl_bayes_gsl.curvature.hooks import parameter_hooks, suspended
from dgl_bayes_gsl.data.adapters import dgl_nodes
from dgl_bayes_gsl.ops.edge_sums import EdgeProducts, WeightedSum
from dgl_bayes_gsl.ops.sparse import SparseProduct

# The Functions whose backward step is known to be differentiable, or is made so here.
_TWICE_DIFFERENTIABLE = {
    "torch.nn.modules._functions.BackwardHookFunction",
    dgl_nodes.AGGREGATE,
    dgl_nodes.MESSAGE,
    *dgl_nodes.DIFFERENTIABLE_STEPS,
    EdgeProducts,
    SparseProduct,
    WeightedSum,
}


class BackwardPasses:
    """Gradients of ``outputs`` for ``parameters``, differentiable if gradients are enabled.

    ``remedy`` ends the refusal of a model whose gradients would be differentiated wrongly.
    """

    def __init__(self, outputs: Tensor, parameters: Sequence[Tensor], remedy: str) -> None:
        self._outputs, self._parameters = outputs, parameters
        self.nodes = nodes_between(parameters, outputs)
        self._steps = {}
        for node in self.nodes if torch.is_grad_enabled() else ():
            _check_twice_differentiable(node, remedy)
            if step := dgl_nodes.DIFFERENTIABLE_STEPS.get(full_name(node)):
                self._steps[node] = partial(_in_place_of, step, node)
            elif node.name() == "WeightNormInterfaceBackward0":
                self._steps[node] = partial(_weight_norm_step, node)

    def gradients(self, seed: Tensor) -> list[Tensor]:
        """One flat gradient a parameter, for a seed of the shape of the outputs."""
        with suspended(parameter_hooks(self._parameters)), ExitStack() as hooks:
            for node, step in self._steps.items():
                hooks.enter_context(node.register_hook(step))
            gradients = torch.autograd.grad(
                self._outputs,
                self._parameters,
                seed,
                retain_graph=True,
                create_graph=torch.is_grad_enabled(),
                materialize_grads=True,
            )
        return [gradient.to_dense().flatten() for gradient in gradients]


def _in_place_of(step: Callable[[Node, Tensor], Tensor], node: Node, own: Any, given: Any) -> Any:
    return own if given[0] is None else (step(node, given[0]), *own[1:])


def _weight_norm_step(node: Node, own: Any, given: Any) -> Any:
    """torch's own takes the norms for constants, so its second derivative is wrong."""
    if given[0] is None:
        return own
    direction, length = node._saved_v, node._saved_g
    norm = direction.square().sum_to_size(length.shape).sqrt()
    along = (given[0] * direction).sum_to_size(length.shape) / norm
    steps = (given[0] - along * direction / norm) * length / norm, along
    return tuple(None if old is None else new for old, new in zip(own, steps, strict=True))


def _check_twice_differentiable(node: Node, remedy: str) -> None:
    # A CppNode is the Function of an extension, such as dgl.sparse.
    is_custom = function_of(node) is not None or "CppNode" in node.name()
    if is_custom and not {function_of(node), full_name(node)} & _TWICE_DIFFERENTIABLE:
        raise NotImplementedError(
            f"This model's curvature has no trustworthy gradient: it runs {node.name()}, whose "
            f"second derivative may be silently wrong. Use layers without it, or {remedy}. The "
            "value alone is available under torch.no_grad()."
        )
