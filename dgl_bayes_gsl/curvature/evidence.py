"""The Laplace evidence as a differentiable function of the edge weights."""

from typing import Any

import torch
from laplace import Laplace
from laplace.curvature import CurvatureInterface
from laplace.likelihoods import Likelihood
from laplace.utils import Kron
from torch import Tensor
from torch.nn.utils import parameters_to_vector

from dgl_bayes_gsl.curvature.autograd_graph import nodes_between
from dgl_bayes_gsl.curvature.backends import GraphCurvature, GraphEF, GraphGGN
from dgl_bayes_gsl.curvature.node_model import NodeModel, eval_mode
from dgl_bayes_gsl.graph.inputs import check_choice

STRUCTURES = ["diag", "kron", "full"]
MAX_PARAMETERS_FOR_FULL = 20_000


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
) -> Tensor:
    """laplace-torch's ``log_marginal_likelihood()``, with the exact gradient for the edge weights.

    Like ``Laplace.fit``, it runs the model in eval mode; unlike it, it leaves the model's mode and
    gradients as they were.

    Args:
        nodes: The model. If its ``edge_weight`` or ``feat`` requires grad, so does the result.
        ids: ``(S,)`` labelled nodes.
        targets: Their classes, or their ``(S, C)`` or ``(S,)`` regression targets.
        prior_precision: One number, or one for each parameter tensor or each parameter.
        hessian_structure: ``"diag"``, ``"kron"`` or ``"full"``.
        backend: ``GraphGGN``, ``GraphEF``, or your own that does not detach its results.
        likelihood: ``"classification"`` or ``"regression"``.
        sigma_noise: The observation noise of a regression.
        backend_kwargs: The backend's options.
    """
    _check(nodes, ids, targets, prior_precision, hessian_structure)
    la: Any = Laplace(
        nodes,
        likelihood,
        "all",
        hessian_structure,
        prior_precision=prior_precision,
        sigma_noise=sigma_noise,
        backend=backend,
        backend_kwargs=backend_kwargs,
    )
    if la.likelihood.is_gaussian:
        targets = targets.reshape(len(ids), -1)
    sources = [t for t in (nodes.edge_weight, nodes.feat) if t is not None and t.requires_grad]
    differentiable = torch.is_grad_enabled() and bool(sources)
    if isinstance(la.backend, GraphCurvature):
        la.backend.differentiable = differentiable
    n_observed = la.likelihood.n_observations(targets.new_empty(len(ids), 1), targets)
    with eval_mode(nodes), torch.enable_grad():
        loss, curvature = getattr(la.backend, hessian_structure)(ids, targets, N=n_observed)
    parts = (
        [f for fs in curvature.kfacs for f in fs] if isinstance(curvature, Kron) else [curvature]
    )
    if differentiable and backend not in (GraphGGN, GraphEF):
        _check_attached(backend, sources, loss, parts)

    # This is the state that Laplace.fit would leave, without its extra pass and side effects.
    with torch.set_grad_enabled(differentiable):
        la.loss, la.mean = loss.clone(), parameters_to_vector(la.params)
        if isinstance(curvature, Kron):
            la.H_facs, la.H = curvature, curvature.decompose()
        else:
            la.H = curvature.clone()
    la.n_data, la.n_obs = len(ids), n_observed
    la.n_outputs = targets[0].numel()
    return la.log_marginal_likelihood()


def _check(
    nodes: NodeModel, ids: Tensor, targets: Tensor, prior_precision: float | Tensor, structure: str
) -> None:
    check_choice("hessian_structure", structure, STRUCTURES)
    if ids.ndim != 1 or len(ids) != len(targets) or len(ids) == 0:
        raise ValueError(
            f"ids has shape {tuple(ids.shape)} and targets {tuple(targets.shape)}. "
            "Pass the ids of the labelled nodes, not a mask, and one target for each."
        )
    if not (torch.as_tensor(prior_precision) > 0).all():
        raise ValueError("prior_precision must be positive.")
    n_parameters = sum(p.numel() for p in nodes.parameters() if p.requires_grad)
    if n_parameters == 0:
        raise ValueError("The model has no parameter that requires grad.")
    if structure == "full" and n_parameters > MAX_PARAMETERS_FOR_FULL:
        raise ValueError(
            f'hessian_structure="full" is limited to {MAX_PARAMETERS_FOR_FULL:,} parameters, and '
            f'the model has {n_parameters:,}. Use "kron" or "diag", or freeze some layers.'
        )


def _check_attached(
    backend: type, sources: list[Tensor], loss: Tensor, curvature: list[Tensor]
) -> None:
    for name, results in (("curvature", curvature), ("loss", [loss])):
        if not any(nodes_between(sources, result) for result in results):
            raise ValueError(
                f"{backend.__name__} returns its {name} detached from the edge weights, so the "
                "evidence's gradient would lack that term. Use a backend that keeps the autograd "
                "graph, such as GraphGGN or GraphEF."
            )
