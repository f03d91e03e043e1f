"""The Laplace evidence as a differentiable function of the edge weights."""

from typing import Any

import torch
import torch.distributed as dist
from laplace import Laplace
from laplace.curvature import CurvatureInterface
from laplace.likelihoods import CategoricalLikelihood, Likelihood
from laplace.utils import Kron
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel
from torch.nn.utils import parameters_to_vector

from dgl_bayes_gsl.checks import check_choice, check_count
from dgl_bayes_gsl.curvature.autograd_graph import nodes_between
from dgl_bayes_gsl.curvature.backends import GraphCurvature, GraphEF, GraphGGN
from dgl_bayes_gsl.curvature.batch_sum import Terms
from dgl_bayes_gsl.curvature.cost import STRUCTURES, check_full_fits
from dgl_bayes_gsl.curvature.node_model import NodeModel, eval_mode
from dgl_bayes_gsl.curvature.targets import as_targets
from dgl_bayes_gsl.data import as_data, list_edges
from dgl_bayes_gsl.data.targets import as_ids, is_mask
from dgl_bayes_gsl.distributed import check_disjoint, check_same, summed


def log_evidence(
    nodes: NodeModel,
    ids: Tensor,
    targets: Tensor,
    prior_precision: float | Tensor = 1.0,
    hessian_structure: str = "diag",
    backend: type[CurvatureInterface] = GraphGGN,
    *,
    likelihood: Likelihood | str = "classification",
    sigma_noise: float | Tensor = 1.0,
    backend_kwargs: dict[str, Any] | None = None,
    batch_size: int | None = None,
    distributed: bool = False,
) -> Tensor:
    """laplace-torch's ``log_marginal_likelihood()``, with the exact gradient for the edge weights.

    Like ``Laplace.fit``, it runs the model in eval mode; unlike it, it leaves the model's mode and
    gradients as they were.

    Args:
        nodes: The model. If its ``edge_weight`` or ``feat`` requires grad, so does the result.
        ids: ``(S,)`` labelled nodes, or a mask.
        targets: Their classes, or their ``(S, C)`` or ``(S,)`` regression targets. With a mask,
            those of all nodes will do.
        prior_precision: One number, or one for each parameter tensor or each parameter.
        hessian_structure: ``"diag"``, ``"kron"`` or ``"full"``.
        backend: ``GraphGGN``, ``GraphEF``, or your own that does not detach its results.
        likelihood: ``"classification"`` or ``"regression"``.
        sigma_noise: The observation noise of a regression.
        backend_kwargs: The backend's options.
        batch_size: Labelled nodes a forward pass, or None for all. Only one batch is in memory at
            a time, and the gradient computes each again.
        distributed: Whether ``ids`` is this process's share of the labelled nodes, which may be
            empty. Every process must make the call, and take the gradient if one does. Each gets
            the one-process value and the whole one-process gradient.
    """
    return fitted_laplace(**locals()).log_marginal_likelihood()


def fitted_laplace(
    nodes: NodeModel, ids: Tensor, targets: Tensor, hold_root: bool = False, **options: Any
) -> Any:
    """The ``Laplace`` behind ``log_evidence``, whose loss and curvature are differentiable.

    ``options`` are that function's. With ``hold_root``, a ``GraphCurvature`` takes its root, in the
    outputs, for a constant.
    """
    _check(nodes, options)
    batch_size, distributed = options.pop("batch_size"), options.pop("distributed")
    structure, in_parts = options["hessian_structure"], distributed or batch_size is not None
    la: Any = Laplace(nodes.detached() if in_parts else nodes, subset_of_weights="all", **options)
    if isinstance(la.backend, GraphCurvature):
        la.backend.holds_root = hold_root
    ids, targets = _labelled(la, ids, targets)
    counts = [len(ids), la.likelihood.n_observations(targets.new_empty(len(ids), 1), targets)]
    if distributed:
        _check_processes(nodes, ids)
        counts = summed(ids.new_tensor(counts)).tolist()
    la.n_data, la.n_obs = counts
    la.n_outputs = targets.shape[1:].numel()
    if la.n_data == 0:
        raise ValueError("ids selects no node.")

    def term(batch: slice, differentiable: bool) -> list[Tensor]:
        """One batch's loss, followed by the tensors of its curvature."""
        if isinstance(la.backend, GraphCurvature):
            la.backend.differentiable = differentiable
        with eval_mode(la.model), torch.enable_grad():
            loss, curvature = getattr(la.backend, structure)(ids[batch], targets[batch], N=la.n_obs)
        if differentiable and type(la.backend) not in (GraphGGN, GraphEF):
            _check_attached(la, loss, _parts(curvature))
        return [loss, *_parts(curvature)]

    differentiable = torch.is_grad_enabled() and bool(_sources(nodes))
    if in_parts:
        size = batch_size or max(len(ids), 1)
        batches = [slice(start, start + size) for start in range(0, len(ids), size)]
        zeros = [la.params[0].new_zeros(()), *_parts(la.H)]
        terms = Terms(term, batches, zeros, _sources(la.model) + la.params, distributed)
        loss, *parts = terms.total(_sources(nodes) + la.params if differentiable else [])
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


def _sources(nodes: NodeModel) -> list[Tensor]:
    return [t for t in (nodes.edge_weight, nodes.feat) if t is not None and t.requires_grad]


def _parts(curvature: Any) -> list[Tensor]:
    if isinstance(curvature, Kron):
        return [factor for block in curvature.kfacs for factor in block]
    return [curvature]


def _labelled(la: Any, ids: Any, targets: Any) -> tuple[Tensor, Tensor]:
    """The ids and one target for each, on the model's device."""
    given, targets, n_nodes = as_data(ids, "ids"), as_data(targets, "targets"), len(la.model.feat)
    ids = as_ids(given, n_nodes)
    if is_mask(given, n_nodes) and len(targets) == n_nodes:
        targets = targets[ids.to(targets.device)]
    if len(ids) != len(targets):
        raise ValueError(
            f"ids selects {len(ids)} nodes, but targets has shape {tuple(targets.shape)}. "
            "Pass one target for each: labels[ids]."
        )
    targets = as_targets(targets, isinstance(la.likelihood, CategoricalLikelihood))
    if la.likelihood.is_gaussian:
        targets = targets.reshape(len(ids), targets.shape[1:].numel())
    return ids.to(la.params[0].device), targets.to(la.params[0].device)


def _check(nodes: NodeModel, options: dict[str, Any]) -> None:
    if any(isinstance(part, DistributedDataParallel) for part in nodes.modules()):
        raise TypeError(
            "log_evidence does its own communication. Pass the model inside "
            "DistributedDataParallel, its .module, with distributed=True."
        )
    if not isinstance(nodes, NodeModel):
        raise TypeError(f"nodes must be a NodeModel, not {type(nodes).__name__}.")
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


def _check_processes(nodes: NodeModel, ids: Tensor) -> None:
    sizes = ids.new_tensor([len(nodes.feat), list_edges(nodes.graph, len(nodes.feat)).n_edges])
    weights = [] if nodes.edge_weight is None else [nodes.edge_weight]
    check_same("the graph", [sizes], ids.device)
    feat = nodes.feat if nodes.feat.layout == torch.strided else nodes.feat.to_sparse_csr().values()
    check_same("feat", [feat], ids.device)
    check_same("edge_weight", weights, ids.device)
    check_same("the parameters", list(nodes.parameters()), ids.device)
    check_disjoint(ids, len(nodes.feat))


def _check_attached(la: Any, loss: Tensor, curvature: list[Tensor]) -> None:
    backend, sources = type(la.backend), _sources(la.model)
    for name, results in (("curvature", curvature), ("loss", [loss])):
        if not any(nodes_between(sources, result) for result in results):
            raise ValueError(
                f"{backend.__name__} returns its {name} detached from the edge weights, so the "
                "evidence's gradient would lack that term. Use a backend that keeps the autograd "
                "graph, such as GraphGGN or GraphEF."
            )
