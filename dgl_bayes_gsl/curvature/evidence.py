"""The Laplace evidence as a differentiable function of the edge weights."""

import warnings
from typing import Any

import torch
import torch.distributed as dist
from laplace import Laplace
from laplace.curvature import CurvatureInterface
from laplace.likelihoods import CategoricalLikelihood, HeteroscedasticGaussianLikelihood, Likelihood
from laplace.utils import Kron
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel
from torch.nn.utils import parameters_to_vector

from dgl_bayes_gsl.checks import check_choice, check_count
from dgl_bayes_gsl.curvature.autograd_graph import nodes_between
from dgl_bayes_gsl.curvature.backends import GraphCurvature, GraphEF, GraphGGN, attached
from dgl_bayes_gsl.curvature.batch_sum import Terms
from dgl_bayes_gsl.curvature.cost import STRUCTURES, check_full_fits
from dgl_bayes_gsl.curvature.id_model import IdModel, eval_mode
from dgl_bayes_gsl.curvature.targets import read_targets, read_weights
from dgl_bayes_gsl.data import as_data
from dgl_bayes_gsl.distributed import check_disjoint, check_same, summed


def log_evidence(
    nodes: IdModel,
    ids: Tensor,
    targets: Tensor,
    prior_precision: float | Tensor = 1.0,
    hessian_structure: str = "diag",
    backend: type[CurvatureInterface] = GraphGGN,
    *,
    likelihood: Likelihood | str = "classification",
    sigma_noise: float | Tensor = 1.0,
    sample_weight: Any | None = None,
    class_weight: Any | None = None,
    backend_kwargs: dict[str, Any] | None = None,
    batch_size: int | None = None,
    distributed: bool = False,
) -> Tensor:
    """laplace-torch's ``log_marginal_likelihood()``, with its exact gradient.

    Like ``Laplace.fit``, it runs the model in eval mode; unlike it, it leaves the model's mode and
    gradients as they were. A model with a custom autograd Function that has no rule has an exact
    evidence, but raises when asked for its gradient. The log evidence of an estimated curvature
    is biased, as log det is not linear.

    Args:
        nodes: A ``NodeModel``, ``LinkModel`` or ``GraphModel``. The result has a gradient for its
            parameters, and for its ``edge_weight`` and ``feat`` if they require one.
        ids: The labelled samples, as the model takes them.
        targets: Their classes, or their ``(S, C)`` or ``(S,)`` regression targets. With a mask,
            those of all nodes will do.
        prior_precision: One number, or one for each parameter tensor or each parameter.
        hessian_structure: ``"diag"``; ``"kron"``, which costs an eigendecomposition as wide as the
            input; or ``"full"``, which is in float64 and refused beyond 20,000 parameters.
        backend: ``GraphGGN``, ``GraphEF``, or your own that does not detach its results. Those of
            laplace-torch that work from Jacobians detach theirs, so the first two compute the same
            matrix in their place when the weights or the features need a gradient.
        likelihood: Any of laplace-torch's: a name, an object or a loss module.
        sigma_noise: The observation noise of a regression.
        sample_weight: How many times each target counts. Under ``"kron"`` a positive weight scales
            only the factor of the gradients.
        class_weight: How many times a target of each class counts.
        backend_kwargs: The backend's options.
        batch_size: Labelled nodes a forward pass, or None for all. Only one batch is in memory at
            a time, and the gradient computes each again.
        distributed: Whether ``ids`` is this process's share of the labelled nodes, which may be
            empty. Every process must make the call, and take the gradient if one does. Each gets
            the one-process value and the whole one-process gradient.
    """
    la = fitted_laplace(**locals())
    return la.log_marginal_likelihood().to(la.mean)


def fitted_laplace(
    nodes: IdModel, ids: Tensor, targets: Tensor, hold_root: bool = False, **options: Any
) -> Any:
    """The ``Laplace`` behind ``log_evidence``, whose loss and curvature are differentiable.

    ``options`` are that function's. With ``hold_root``, a ``GraphCurvature`` takes its root, in the
    outputs, for a constant.
    """
    _check(nodes, options)
    differentiable = torch.is_grad_enabled()
    if differentiable and nodes.sources():
        options["backend"] = attached(options["backend"], options["hessian_structure"])
    batch_size, distributed = options.pop("batch_size"), options.pop("distributed")
    sample_weight, class_weight = (options.pop(f"{of}_weight", None) for of in ("sample", "class"))
    # A gradient for the parameters alone is seldom wanted, and parts compute it only if asked.
    is_lazy = differentiable and not nodes.sources()
    structure, in_parts = options["hessian_structure"], distributed or batch_size or is_lazy
    la: Any = Laplace(nodes.detached() if in_parts else nodes, subset_of_weights="all", **options)
    if isinstance(la.backend, GraphCurvature):
        la.backend.holds_root, la.backend.keeps_float64 = hold_root, True
    ids, targets, weight = _labelled(la, ids, targets, sample_weight, class_weight)
    if distributed:
        _check_processes(nodes, ids)
    counts = _counts(la.backend.likelihood, targets, weight)
    n_data, n_rows, la.n_obs = (summed(counts) if distributed else counts).tolist()
    is_pair = isinstance(la.likelihood, HeteroscedasticGaussianLikelihood)
    la.n_data, la.n_outputs = int(n_data), targets.shape[1:].numel() * (2 if is_pair else 1)
    if la.n_data == 0:
        raise ValueError("ids selects no node.")
    if la.n_obs == 0:
        raise ValueError("No target counts: each is ignored, or has weight 0.")

    def term(batch: slice, differentiable: bool) -> list[Tensor]:
        """One batch's loss, followed by the tensors of its curvature."""
        if isinstance(la.backend, GraphCurvature):
            la.backend.differentiable = differentiable
        x: Any = ids[batch]
        if weight is not None:
            x = {"input_ids": x, "sample_weight": weight[batch]}
        with eval_mode(la.model), torch.enable_grad():
            loss, curvature = getattr(la.backend, structure)(x, targets[batch], N=int(n_rows))
        if differentiable:
            _check_assignments(la, loss)
        if differentiable and type(la.backend) not in (GraphGGN, GraphEF):
            _check_attached(la, loss, _parts(curvature))
        return [loss, *_parts(curvature)]

    if in_parts:
        size = batch_size or max(len(ids), 1)
        batches = [slice(start, start + size) for start in range(0, len(ids), size)]
        zeros = [
            la.params[0].new_zeros(()),
            *_parts(la.H.double() if structure == "full" else la.H),
        ]
        terms = Terms(term, batches, zeros, la.model.sources() + la.params, distributed)
        loss, *parts = terms.total(nodes.sources() + la.params if differentiable else [])
    else:
        loss, *parts = term(slice(None), differentiable)

    # This is the state that Laplace.fit would leave, without its extra pass and side effects.
    with torch.set_grad_enabled(differentiable):
        la.loss, la.mean = loss.clone(), parameters_to_vector(la.params)
        if isinstance(la.H, Kron):
            factors = iter(parts)
            blocks: list[Any] = [[next(factors) for _ in block] for block in la.H.kfacs]
            la.H_facs = Kron(blocks)
            la.H = la.H_facs.decompose()
        else:
            la.H = parts[0].clone()
    return la


def _parts(curvature: Any) -> list[Tensor]:
    if isinstance(curvature, Kron):
        return [factor for block in curvature.kfacs for factor in block]
    return [curvature]


def _labelled(
    la: Any, given: Any, targets: Any, sample_weight: Any, class_weight: Any
) -> tuple[Tensor, Tensor, Tensor | None]:
    """The ids, and one target and any weight for each, on the model's device."""
    given, like, likelihood = as_data(given, "ids"), la.params[0], la.backend.likelihood
    ids = la.model.read_ids(given)

    def at_ids(values: Any, name: str) -> Tensor:
        values = as_data(values, name)
        is_for_all = la.model.is_mask(given) and len(values) == given.numel()
        return (values[ids.to(values.device)] if is_for_all else values).to(like.device)

    targets = at_ids(targets, "targets")
    if len(ids) != len(targets):
        raise ValueError(
            f"ids selects {len(ids)} samples, but targets has shape {tuple(targets.shape)}. "
            "Pass one target for each: labels[ids]."
        )
    ids, targets = ids.to(like.device), read_targets(likelihood, targets)
    if sample_weight is None and class_weight is None:
        return ids, targets, None
    if not isinstance(la.backend, GraphCurvature):
        raise ValueError("sample_weight and class_weight need a backend such as GraphGGN.")
    weight = like.new_ones(len(ids))
    if sample_weight is not None:
        chosen = at_ids(sample_weight, "sample_weight")
        weight *= read_weights(chosen, len(ids), "sample_weight", "targets")
    if class_weight is not None:
        if not (isinstance(likelihood, CategoricalLikelihood) and targets.ndim == 1):
            raise ValueError("class_weight needs one class a sample. Pass sample_weight instead.")
        is_seen = targets != likelihood.ignore_index
        classes = targets.where(is_seen, 0).clamp(min=0)
        n_classes = max(len(class_weight), int(classes.max()) + 1 if len(ids) else 0)
        weight *= read_weights(class_weight, n_classes, "class_weight", "classes").to(like)[classes]
    return ids, targets, weight


def _counts(likelihood: Likelihood, targets: Tensor, weight: Tensor | None) -> Tensor:
    """The targets; those that count; and how many observations they stand for."""
    counted = targets if weight is None else targets[weight > 0]
    n_rows = likelihood.n_observations(counted.new_empty(len(counted), 1), counted)
    n_observations = n_rows if weight is None or n_rows == 0 else float(weight.sum())
    return targets.new_tensor([len(targets), n_rows, n_observations], dtype=torch.float64)


def _check(nodes: IdModel, options: dict[str, Any]) -> None:
    if any(isinstance(part, DistributedDataParallel) for part in nodes.modules()):
        raise TypeError(
            "log_evidence does its own communication. Pass the model inside "
            "DistributedDataParallel, its .module, with distributed=True."
        )
    if not isinstance(nodes, IdModel):
        raise TypeError(
            f"nodes must be a NodeModel, LinkModel or GraphModel, not {type(nodes).__name__}."
        )
    check_choice("hessian_structure", options["hessian_structure"], STRUCTURES)
    if options["batch_size"] is not None:
        check_count("batch_size", options["batch_size"])
    if options["distributed"] and not (dist.is_available() and dist.is_initialized()):
        raise RuntimeError("distributed=True needs torch.distributed.init_process_group first.")
    if not (torch.as_tensor(options["prior_precision"]) > 0).all():
        raise ValueError("prior_precision must be positive.")
    parameters = [p for p in nodes.parameters() if p.requires_grad]
    if not parameters:
        raise ValueError("The model has no parameter that requires grad.")
    if options["hessian_structure"] == "full":
        check_full_fits(sum(p.numel() for p in parameters), parameters[0].element_size())


def _check_processes(nodes: IdModel, ids: Tensor) -> None:
    for name, tensors in nodes.shared_data().items():
        check_same(name, tensors, ids.device)
    if ids.ndim == 1:  # Pairs may repeat: two processes can draw the same negative one.
        check_disjoint(ids, nodes.count())


def _check_assignments(la: Any, loss: Tensor) -> None:
    """Of several values assigned to one place one stays, but autograd credits them all."""
    for node in nodes_between(la.model.sources(), loss):
        if node.name() == "IndexPutBackward0" and not node._saved_accumulate:
            places, *others = node._saved_indices
            if not others and places.dtype == torch.long and len(places.unique()) < places.numel():
                warnings.warn(
                    "The model assigns several values to one index, as PyG does for repeated "
                    "self-loops. torch's gradient is wrong for those that are overwritten, and so "
                    "is the evidence's. Remove the repeats.",
                    stacklevel=2,
                )


def _check_attached(la: Any, loss: Tensor, curvature: list[Tensor]) -> None:
    backend, sources = type(la.backend), la.model.sources() or la.params
    for name, results in (("curvature", curvature), ("loss", [loss])):
        if not any(nodes_between(sources, result) for result in results):
            raise ValueError(
                f"{backend.__name__} returns its {name} detached, so the evidence's "
                "gradient would lack that term. Use a backend that keeps the autograd "
                "graph, such as GraphGGN or GraphEF."
            )
