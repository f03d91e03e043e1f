"""The general route: one ordinary backward pass for each sample and root column."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from dgl_bayes_gsl.curvature.autograd_graph import (
    Node,
    full_name,
    function_of,
    nodes_between,
    result_shapes,
)
from dgl_bayes_gsl.curvature.budget import Budget
from dgl_bayes_gsl.curvature.hooks import parameter_hooks, suspended
from dgl_bayes_gsl.curvature.shares import Share, WholeShare

# The Python-defined operations whose backward pass is known to be differentiable in turn.
_TWICE_DIFFERENTIABLE = (
    "dgl.backend.pytorch.sparse.GSpMM",
    "dgl.backend.pytorch.sparse.GSDDMM",
    "torch.nn.modules._functions.BackwardHookFunction",
    "dgl_bayes_gsl.ops.sparse.SparseProduct",
    "dgl_bayes_gsl.ops.edge_sums.WeightedSum",
)


def check_twice_differentiable(nodes: list[Node], remedy: str) -> None:
    """Refuse operations whose backward pass may have a wrong gradient."""
    for node in nodes:
        if function_of(node) is not None and full_name(node) not in _TWICE_DIFFERENTIABLE:
            raise NotImplementedError(
                f"This model's curvature has no trustworthy gradient: it runs {node.name()}, whose "
                "second derivative may be silently wrong, as it is for DGL's edge_softmax and so "
                f"for GATConv. Use layers without it, or {remedy}. The value alone is available "
                "under torch.no_grad()."
            )


class Backprop:
    """Exact on any model, at the price of ``S × K`` passes over the whole graph."""

    def __init__(self, outputs: Tensor, parameters: Sequence[Tensor]) -> None:
        self._outputs, self._parameters = outputs, parameters
        nodes = nodes_between(parameters, outputs)
        if torch.is_grad_enabled():
            check_twice_differentiable(nodes, "give it a rule with register_rule")
        self._pass_size = sum(math.prod(shape) for node in nodes for shape in result_shapes(node))

    def shares(self, root: Tensor, chunk: slice, budget: Budget) -> list[list[Share]]:
        """Each parameter's gradients, for the samples in ``chunk`` of the ``(S, K, C)`` root."""
        differentiable = torch.is_grad_enabled()
        n_passes = root[chunk].shape[:2]
        size = self._pass_size if differentiable else sum(p.numel() for p in self._parameters)
        budget.claim(n_passes.numel() * size)
        passes = []
        for sample in range(chunk.start, chunk.stop):
            for column in root[sample]:
                seed = torch.zeros_like(self._outputs)
                seed[sample] = column
                with suspended(parameter_hooks(self._parameters)):
                    gradients = torch.autograd.grad(
                        self._outputs,
                        self._parameters,
                        seed,
                        retain_graph=True,
                        create_graph=differentiable,
                        materialize_grads=True,
                    )
                passes.append(gradients)
        return [
            [WholeShare(torch.stack([g.to_dense() for g in gradients]).unflatten(0, n_passes))]
            for gradients in zip(*passes, strict=True)
        ]
