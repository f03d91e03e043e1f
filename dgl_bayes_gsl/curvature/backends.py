"""Curvature backends for laplace-torch."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

import torch
from laplace.curvature import CurvatureInterface, CurvlinopsGGN, EFInterface, GGNInterface
from laplace.likelihoods import CategoricalLikelihood, HeteroscedasticGaussianLikelihood
from laplace.utils import Kron
from laplace.utils.heteroscedastic_utils import as_joined_outputs
from torch import Tensor

from dgl_bayes_gsl.checks import check_count, check_positive
from dgl_bayes_gsl.curvature.budget import DEFAULT_MEMORY_BUDGET
from dgl_bayes_gsl.curvature.callers import LAYERWISE, calling_laplace
from dgl_bayes_gsl.curvature.cost import check_full_fits
from dgl_bayes_gsl.curvature.engine import Engine
from dgl_bayes_gsl.curvature.hooks import TensorHooks, backward_hooks, suspended
from dgl_bayes_gsl.curvature.recording import record
from dgl_bayes_gsl.curvature.roots import (
    gradient_root,
    hessian_root,
    identity_root,
    random_mixtures,
)
from dgl_bayes_gsl.curvature.targets import read_targets, read_weights, sample_losses

Curvature = TypeVar("Curvature")

# The least prior precision that laplace-torch's grid search tries.
_LEAST_TRIED_PRIOR = 1e-4


class Samples(NamedTuple):
    """One batch's ``(S, C)`` outputs, their targets, and any weights."""

    outputs: Tensor
    targets: Tensor
    weight: Tensor | None

    def weighted(self, root: Tensor) -> Tensor:
        return root if self.weight is None else root * self.weight.sqrt()[:, None, None]


class GraphCurvature(CurvatureInterface):
    """What the backends share: everything but the root."""

    # The evidence sets this. A user's Laplace must hold no graph, or it cannot be tuned or copied.
    differentiable = False
    # Whether that graph leaves out how the root depends on the outputs.
    holds_root = False
    # Whether a full matrix stays in float64, which only the evidence can then handle.
    keeps_float64 = False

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
        loss, diagonal = self._measure(self._samples(x, y), Engine.diagonal)
        subset = self.subnetwork_indices
        return loss, diagonal if subset is None else diagonal[subset]

    def full(self, x: Any, y: Tensor, **kwargs: Any) -> tuple[Tensor, Tensor]:
        subset = self.subnetwork_indices
        size = sum(p.numel() for p in self.params) if subset is None else len(subset)
        check_full_fits(size, self.params[0].element_size())
        loss, matrix = self._measure(self._samples(x, y), lambda engine: engine.full(subset))
        if self.keeps_float64:
            return loss, matrix
        _check_rounding(matrix, kwargs.get("N", len(y)) / len(y), self.params[0].dtype)
        return loss, matrix.to(self.params[0].dtype)

    def kron(self, x: Any, y: Tensor, N: int, **kwargs: Any) -> tuple[Tensor, Kron]:
        outputs, y, weight = self._samples(x, y)
        # These have no curvature, but their inputs would enter a factor.
        counts = y.new_ones(len(y), dtype=torch.bool) if weight is None else weight > 0
        if isinstance(self.likelihood, CategoricalLikelihood) and y.ndim == 1:
            counts &= y != self.likelihood.ignore_index
        with torch.enable_grad():
            if not counts.any():
                nothing = outputs[:0].sum() if self.differentiable else outputs.new_zeros(())
                return nothing, Kron.init_from_model(self.params, outputs.device, outputs.dtype)
            if not counts.all():
                outputs, y = outputs[counts], y[counts]
                weight = None if weight is None else weight[counts]
        loss, factors = self._measure(Samples(outputs, y, weight), lambda e: e.kronecker(N))
        blocks: list[Any] = factors
        return loss, Kron(blocks)

    def gradients(self, x: Any, y: Tensor) -> tuple[Tensor, Tensor]:
        outputs, y, _ = samples = self._samples(x, y)
        with torch.set_grad_enabled(self.differentiable):
            root = samples.weighted(samples.weighted(gradient_root(self.likelihood, outputs, y)))
            engine = Engine(outputs, self.params, self._held(root), self.memory_budget)
            gradients = engine.gradients(self.subnetwork_indices)
            return gradients[:, 0] / self.factor, self._summed_loss(samples) / self.factor

    def jacobians(self, x: Any, enable_backprop: bool = False) -> tuple[Tensor, Tensor]:
        with torch.set_grad_enabled(enable_backprop):
            engine, outputs = self.jacobian_engine(x)
            return engine.gradients(self.subnetwork_indices), outputs.clone()

    def jacobian_engine(self, x: Any) -> tuple[Engine, Tensor]:
        """An engine whose gradients are the Jacobian, and the outputs."""
        outputs = self._outputs(x)
        return Engine(outputs, self.params, identity_root(outputs), self.memory_budget), outputs

    def _run(self, x: Any) -> Tensor:
        outputs = self.model(x)
        if isinstance(self.likelihood, HeteroscedasticGaussianLikelihood):
            outputs = as_joined_outputs(outputs)
        if not isinstance(outputs, Tensor):
            raise TypeError(
                f"The model must return a tensor, not {type(outputs).__name__}. A pair of mean and "
                'variance needs likelihood="heteroscedastic_gaussian".'
            )
        return outputs

    def _outputs(self, x: Any) -> Tensor:
        if torch.is_inference_mode_enabled():
            raise RuntimeError("Curvature needs autograd. Use torch.no_grad(), not inference_mode.")
        with suspended(backward_hooks(self.model)), TensorHooks(are_on=False):
            outputs, fault = record(lambda: self._run(x), self.model, self.params)
        if fault is not None:
            raise ValueError(fault)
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

    def _samples(self, x: Any, y: Tensor) -> Samples:
        outputs, weight = self._outputs(x), None
        if isinstance(x, Mapping) and "sample_weight" in x:
            weight = read_weights(x["sample_weight"], len(outputs), "sample_weight", "samples")
            weight = weight.to(outputs)
        return Samples(outputs, self._targets(y, outputs), weight)

    def _targets(self, y: Tensor, outputs: Tensor) -> Tensor:
        """``y`` in the form that the likelihood takes beside these outputs."""
        likelihood = self.likelihood
        y = read_targets(likelihood, y).to(outputs.device)
        if len(y) != len(outputs) or (likelihood.is_gaussian and y.shape != outputs.shape):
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
        return y.to(outputs) if y.is_floating_point() else y

    def _summed_loss(self, samples: Samples) -> Tensor:
        outputs, targets, weight = samples
        if weight is None:
            loss = self.likelihood.loss(outputs, targets)
        else:
            loss = weight @ sample_losses(self.likelihood, outputs, targets)
        if loss.isnan():
            raise FloatingPointError(
                "The loss is NaN, so not finite. Check the features, weights, targets and model."
            )
        return self.factor * loss

    def _measure(
        self, samples: Samples, quantity: Callable[[Engine], Curvature]
    ) -> tuple[Tensor, Curvature]:
        with torch.set_grad_enabled(self.differentiable):
            loss = self._summed_loss(samples)
            root = self._held(samples.weighted(self._root(samples.outputs, samples.targets)))
            return loss, quantity(Engine(samples.outputs, self.params, root, self.memory_budget))

    def _held(self, root: Tensor) -> Tensor:
        return root.detach() if self.holds_root else root


def _check_rounding(matrix: Tensor, n_batches: float, dtype: torch.dtype) -> None:
    """laplace-torch factorises in ``dtype``, whose rounding may swamp the prior that it adds."""
    if dtype == matrix.dtype:
        return
    la, factor, prior = calling_laplace(), 1.0, 1.0
    if la is not None:  # Its noise and temperature scale the curvature, and so the rounding.
        with torch.no_grad():
            factor, prior = float(la._H_factor.max()), float(la.prior_precision.min())
    rounding = torch.finfo(dtype).eps * n_batches * factor * float(matrix.detach().norm())
    message = (
        f'In {dtype}, this "full" curvature gives a wrong posterior at any prior precision '
        f"below {rounding:.1g}. Call .double() on the model, or use log_evidence."
    )
    if rounding > prior:
        raise ValueError(message)
    if rounding > _LEAST_TRIED_PRIOR:
        warnings.warn(message, stacklevel=2)


# hessian_structure="gp" accepts only this parent's kind, and asks it for nothing but Jacobians.
class GraphGGN(GraphCurvature, CurvlinopsGGN):
    """The generalised Gauss-Newton matrix of a ``NodeModel``, with a labelled node as the sample.

    Pass it to ``Laplace`` as ``backend``, and its options as ``backend_kwargs``:

    - ``memory_budget``: bytes for the intermediate arrays of one chunk of nodes; 1 GiB by default.
    - ``stochastic`` and ``num_samples``: an unbiased estimate from that many probes a node.
      Under ``"kron"`` it is biased on the general route, and for a weight that is used twice or
      computed from others.

    The likelihood may be:

    - ``"classification"``, for ``(N, C)`` logits and either classes or ``(S, C)`` probabilities.
      ``nn.CrossEntropyLoss(...)`` adds class weights, ignored labels and label smoothing.
    - ``"regression"``. Targets are ``(S, C)``: laplace-torch would count ``(S,)`` as one.
    - ``"bernoulli"`` or ``nn.BCEWithLogitsLoss(...)``, for a logit a label and targets from 0 to 1.
    - ``"heteroscedastic_gaussian"``, for a network that returns ``(mean, variance)``.
    - ``"reward_modeling"``, for two rewards a pair, as from a ``LinkModel``, and the preferred one.
    - Your own ``Likelihood``, whose ``output_hessian`` must be positive semidefinite.

    For sample weights, load dicts of ``"input_ids"``, ``"labels"`` and ``"sample_weight"``, as
    laplace-torch unpacks no third tensor. For regression give them mean 1, as it counts rows.

    laplace-torch's ``marglik_training``, ``state_dict`` and ``deepcopy`` work. Mind these limits:

    - A subnetwork takes ``"diag"`` or ``"full"``. ``"lowrank"`` needs another backend.
    - ``"full"`` factorises in the model's dtype. In float32, rounding can swamp the prior, with a
      warning or an error: use ``.double()`` or ``log_evidence``. Beyond 20,000 parameters ``fit``
      refuses it, but ``Laplace(...)`` has tried to allocate the matrix by then.
    - ``"kron"`` refuses a 0-dimensional parameter, so give it shape ``(1,)``.
    - A grid search calls ``la(ids)``, so give its ``val_loader`` a small ``batch_size``.

    Example:
        >>> import torch
        >>> from laplace import Laplace
        >>> from torch.utils.data import DataLoader
        >>> from torch_geometric.nn import GCN
        >>> from dgl_bayes_gsl import GraphGGN, NodeModel
        >>> graph, labels = torch.tensor([[0, 1, 2, 3], [2, 3, 0, 1]]), torch.tensor([0, 1, 0, 1])
        >>> nodes = NodeModel(GCN(2, 4, 2, out_channels=2), graph, torch.eye(2)[labels])
        >>> la = Laplace(nodes, "classification", "all", "diag", backend=GraphGGN)
        >>> la.fit(DataLoader([(node, labels[node]) for node in range(4)], batch_size=4))
        >>> la.posterior_precision.shape
        torch.Size([22])
    """

    def __init__(
        self,
        *args: Any,
        memory_budget: int = DEFAULT_MEMORY_BUDGET,
        num_samples: int = 1,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, memory_budget=memory_budget, **kwargs)
        self.num_samples = num_samples

    def _root(self, outputs: Tensor, targets: Tensor) -> Tensor:
        check_count("num_samples", self.num_samples)
        if not self.stochastic:
            return hessian_root(self.likelihood, outputs, targets)
        mixtures = torch.cat([*random_mixtures(outputs, self.num_samples)], dim=1)
        return hessian_root(self.likelihood, outputs, targets, mixtures)


class GraphEF(GraphCurvature, EFInterface):
    """The empirical Fisher, used like ``GraphGGN``. It takes a ``memory_budget``, and no "gp".

    Example:
        >>> import torch
        >>> from laplace import Laplace
        >>> from torch.utils.data import DataLoader
        >>> from torch_geometric.nn import GCN
        >>> from dgl_bayes_gsl import GraphEF, NodeModel
        >>> graph, labels = torch.tensor([[0, 1, 2, 3], [2, 3, 0, 1]]), torch.tensor([0, 1, 0, 1])
        >>> nodes = NodeModel(GCN(2, 4, 2, out_channels=2), graph, torch.eye(2)[labels])
        >>> la = Laplace(nodes, "classification", "all", "diag", backend=GraphEF)
        >>> la.fit(DataLoader([(node, labels[node]) for node in range(4)], batch_size=4))
        >>> la.posterior_precision.shape
        torch.Size([22])
    """

    def _root(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return gradient_root(self.likelihood, outputs, targets)


def attached(backend: type[CurvatureInterface], structure: str) -> type[CurvatureInterface]:
    """``backend`` or, if it is laplace-torch's, ours for the same matrix, which has a gradient."""
    methods = (getattr(backend, name, None) for name in (structure, "jacobians", "gradients"))
    is_stock = all(getattr(f, "__module__", "").startswith("laplace.") for f in methods)
    # Their Kronecker factors, like all of BackPACK's and ASDL's, take a layer's rows for samples.
    by_layer = any(base.__module__.startswith(LAYERWISE) for base in backend.__mro__)
    if not is_stock or by_layer or structure == "kron":
        return backend
    ours = {GGNInterface: GraphGGN, EFInterface: GraphEF}
    return next((own for stock, own in ours.items() if issubclass(backend, stock)), backend)
