"""The general route: one ordinary backward pass for each sample and root column."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from dgl_bayes_gsl.curvature.budget import Budget
from dgl_bayes_gsl.curvature.operation import inputs_first


@dataclass(eq=False)
class WholeShare:
    """A parameter's ``(S, K, *shape)`` gradients, over all of its uses."""

    stored: Tensor

    def gradients(self) -> Tensor:
        return self.stored

    def squares(self) -> Tensor:
        return self.stored.square().sum(dim=(0, 1))


class Backprop:
    """Exact on any model, at the price of ``S × K`` passes over the whole graph."""

    def __init__(self, outputs: Tensor, parameters: Sequence[Tensor]) -> None:
        self._outputs, self._parameters = outputs, parameters
        nodes = list(inputs_first(outputs.grad_fn))
        if torch.is_grad_enabled() and any("EdgeSoftmax" in node.name() for node in nodes):
            raise NotImplementedError(
                "The curvature of this model cannot be differentiated: it uses DGL's "
                "edge_softmax (GATConv does), whose second derivative is wrong. Its value is "
                "available under torch.no_grad(); to learn edges, use layers without attention."
            )
        self._pass_size = sum(
            torch.Size(result.shape).numel() for node in nodes for result in node._input_metadata
        )

    def shares(self, root: Tensor, chunk: slice, budget: Budget) -> list[list[WholeShare]]:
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
                passes.append(
                    torch.autograd.grad(
                        self._outputs,
                        self._parameters,
                        seed,
                        retain_graph=True,
                        create_graph=differentiable,
                        materialize_grads=True,
                    )
                )
        return [
            [WholeShare(torch.stack([g.to_dense() for g in gradients]).unflatten(0, n_passes))]
            for gradients in zip(*passes, strict=True)
        ]
