"""The general route: one ordinary backward pass for each sample and root column."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from dgl_bayes_gsl.curvature.autograd_graph import result_shapes
from dgl_bayes_gsl.curvature.backward_passes import BackwardPasses
from dgl_bayes_gsl.curvature.budget import Budget
from dgl_bayes_gsl.curvature.shares import Share, WholeShare


class Backprop:
    """Exact on any model, at the price of ``S × K`` passes over the whole graph."""

    def __init__(self, outputs: Tensor, parameters: Sequence[Tensor]) -> None:
        self._outputs, self._parameters = outputs, parameters
        self._passes = BackwardPasses(outputs, parameters, "give it a rule with register_rule")
        shapes = (shape for node in self._passes.nodes for shape in result_shapes(node))
        self._pass_size = sum(map(math.prod, shapes))

    def shares(self, root: Tensor, chunk: slice, budget: Budget) -> list[list[Share]]:
        """Each parameter's gradients, for the samples in ``chunk`` of the ``(S, K, C)`` root."""
        n_passes, n_parameters = root[chunk].shape[:2], sum(p.numel() for p in self._parameters)
        budget.claim(
            n_passes.numel() * (self._pass_size if torch.is_grad_enabled() else n_parameters)
        )
        passes = []
        for sample in range(chunk.start, chunk.stop):
            for column in root[sample]:
                seed = torch.zeros_like(self._outputs)
                seed[sample] = column
                passes.append(self._passes.gradients(seed))
        return [
            [WholeShare(torch.stack(gradients).unflatten(0, n_passes))]
            for gradients in zip(*passes, strict=True)
        ]
