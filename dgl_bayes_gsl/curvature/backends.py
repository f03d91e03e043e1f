"""Curvature backends for laplace-torch."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from laplace.curvature import CurvatureInterface, EFInterface, GGNInterface
from laplace.likelihoods import CategoricalLikelihood
from laplace.utils import Kron
from torch import Tensor

from dgl_bayes_gsl.checks import check_count, check_positive
from dgl_bayes_gsl.curvature.budget import DEFAULT_MEMORY_BUDGET
from dgl_bayes_gsl.curvature.cost import check_full_fits
from dgl_bayes_gsl.curvature.engine import Engine
from dgl_bayes_gsl.curvature.roots import (
    gradient_root,
    hessian_root,
    identity_root,
    random_mixtures,
)
from dgl_bayes_gsl.curvature.targets import as_targets

Curvature = TypeVar("Curvature")


class GraphCurvature(CurvatureInterface):
    """What the backends share: everything but the root."""

    # The evidence sets this. A user's Laplace must hold no graph, or it cannot be tuned or copied.
    differentiable = False
    # Whether that graph leaves out how the root depends on the outputs.
    holds_root = False

    def __init__(
        self, *args: Any, memory_budget: int = DEFAULT_MEMORY_BUDGET, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        if self.last_layer:
            raise ValueError(
                'subset_of_weights="last_layer" takes the last layer\'s input rows for samples, '
                "which on a graph they are not. Freeze the other layers with "
                'requires_grad_(False) and pass subset_of_weights="all".'
            )
        check_positive("memory_budget", memory_budget)
        self.memory_budget = memory_budget

    def _root(self, outputs: Tensor, targets: Tensor) -> Tensor:
        raise NotImplementedError

    def diag(self, x: Any, y: Tensor, **kwargs: Any) -> tuple[Tensor, Tensor]:
        loss, diagonal = self._measure(x, y, self._root, Engine.diagonal)
        subset = self.subnetwork_indices
        return loss, diagonal if subset is None else diagonal[subset]

    def full(self, x: Any, y: Tensor, **kwargs: Any) -> tuple[Tensor, Tensor]:
        subset = self.subnetwork_indices
        size = sum(p.numel() for p in self.params) if subset is None else len(subset)
        check_full_fits(size, self.params[0].element_size())
        return self._measure(x, y, self._root, lambda engine: engine.full(subset))

    def kron(self, x: Any, y: Tensor, N: int, **kwargs: Any) -> tuple[Tensor, Kron]:
        if isinstance(self.likelihood, CategoricalLikelihood) and y.ndim == 1:
            # An ignored label has no curvature, but its inputs would enter a factor.
            observed = y != self.likelihood.ignore_index
            x, y = x[observed], y[observed]
        loss, factors = self._measure(x, y, self._root, lambda engine: engine.kronecker(N))
        blocks: list[Any] = factors
        return loss, Kron(blocks)

    def gradients(self, x: Any, y: Tensor) -> tuple[Tensor, Tensor]:
        loss, gradients = self._measure(
            x,
            y,
            lambda outputs, targets: gradient_root(self.likelihood, outputs, targets),
            lambda engine: engine.gradients(self.subnetwork_indices),
        )
        return gradients[:, 0] / self.factor, loss / self.factor

    def jacobians(self, x: Any, enable_backprop: bool = False) -> tuple[Tensor, Tensor]:
        with torch.set_grad_enabled(enable_backprop):
            engine, outputs = self.jacobian_engine(x)
            return engine.gradients(self.subnetwork_indices), outputs.clone()

    def jacobian_engine(self, x: Any) -> tuple[Engine, Tensor]:
        """An engine whose gradients are the Jacobian, and the outputs."""
        outputs = self._outputs(x)
        return Engine(outputs, self.params, identity_root(outputs), self.memory_budget), outputs

    def _outputs(self, x: Any) -> Tensor:
        if torch.is_inference_mode_enabled():
            raise RuntimeError("Curvature needs autograd. Use torch.no_grad(), not inference_mode.")
        with torch.enable_grad():
            outputs = self.model(x)
        if not (outputs.requires_grad and all(p.requires_grad for p in self.params)):
            raise RuntimeError(
                "The outputs have no gradient for the posterior's parameters. Freeze layers before "
                "the Laplace is built, not after, and keep torch.no_grad() out of forward."
            )
        if outputs.ndim != 2 or len(outputs) == 0:
            raise ValueError(
                "The model must return (samples, outputs) for at least one sample, "
                f"not shape {tuple(outputs.shape)}. Wrap a graph network in NodeModel."
            )
        if outputs.dtype not in (torch.float32, torch.float64):
            raise TypeError(
                f"Curvature needs float32 or float64, not {outputs.dtype}. "
                "Call .float() on the model, and leave autocast."
            )
        return outputs

    def _targets(self, y: Tensor, outputs: Tensor) -> Tensor:
        """``y`` in the form that the likelihood takes beside these outputs."""
        likelihood = self.likelihood
        y = as_targets(y, isinstance(likelihood, CategoricalLikelihood)).to(outputs.device)
        if likelihood.is_gaussian and y.shape != outputs.shape:
            raise ValueError(
                f"The targets have shape {tuple(y.shape)} and the outputs {tuple(outputs.shape)}."
            )
        if isinstance(likelihood, CategoricalLikelihood) and y.ndim == 1:
            invalid = ((y < 0) | (y >= outputs.shape[1])) & (y != likelihood.ignore_index)
            if invalid.any():
                raise ValueError(
                    f"The targets hold class {int(y[invalid][0])}, and the model has "
                    f"{outputs.shape[1]} outputs. Pass labelled nodes only."
                )
        return y.to(outputs) if likelihood.is_gaussian or y.is_floating_point() else y

    def _loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        loss = self.factor * self.likelihood.loss(outputs, targets)
        if loss.isnan():
            raise FloatingPointError(
                "The loss is NaN, so not finite. Check the features, weights, targets and model."
            )
        return loss

    def _measure(
        self,
        x: Any,
        y: Tensor,
        root: Callable[[Tensor, Tensor], Tensor],
        quantity: Callable[[Engine], Curvature],
    ) -> tuple[Tensor, Curvature]:
        outputs = self._outputs(x)
        y = self._targets(y, outputs)
        with torch.set_grad_enabled(self.differentiable):
            return self._loss(outputs, y), quantity(
                Engine(outputs, self.params, self._held(root(outputs, y)), self.memory_budget)
            )

    def _held(self, root: Tensor) -> Tensor:
        return root.detach() if self.holds_root else root


class GraphGGN(GraphCurvature, GGNInterface):
    """The generalised Gauss-Newton matrix of a ``NodeModel``, with a labelled node as the sample.

    Pass it to ``Laplace`` as ``backend``, and its options as ``backend_kwargs``:

    - ``memory_budget``: bytes for the intermediate arrays of one chunk of nodes; 1 GiB by default.
    - ``stochastic`` and ``num_samples``: an unbiased estimate from that many probes a node.
    """

    def _root(self, outputs: Tensor, targets: Tensor) -> Tensor:
        check_count("num_samples", self.num_samples)
        if not self.stochastic:
            return hessian_root(self.likelihood, outputs, targets)
        mixtures = torch.cat([*random_mixtures(outputs, self.num_samples)], dim=1)
        return hessian_root(self.likelihood, outputs, targets, mixtures)


class GraphEF(GraphCurvature, EFInterface):
    """The empirical Fisher of a ``NodeModel``. Like ``GraphGGN``, it takes a ``memory_budget``."""

    def _root(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return gradient_root(self.likelihood, outputs, targets)
