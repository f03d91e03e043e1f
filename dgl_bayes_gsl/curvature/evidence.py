"""The Laplace evidence as a differentiable function of the edge weights."""

from typing import Any

import torch
from laplace import Laplace
from laplace.curvature import CurvatureInterface
from torch import Tensor
from torch.nn.utils import parameters_to_vector

from dgl_bayes_gsl.curvature.backends import GraphGGN
from dgl_bayes_gsl.curvature.node_model import NodeModel, eval_mode


def log_evidence(
    nodes: NodeModel,
    ids: Tensor,
    targets: Tensor,
    prior_precision: float | Tensor = 1.0,
    hessian_structure: str = "diag",
    backend: type[CurvatureInterface] = GraphGGN,
    *,
    likelihood: str = "classification",
    sigma_noise: float | Tensor = 1.0,
    backend_kwargs: dict[str, Any] | None = None,
) -> Tensor:
    la = Laplace(nodes, likelihood, "all", hessian_structure, prior_precision=prior_precision, sigma_noise=sigma_noise, backend=backend, backend_kwargs=backend_kwargs)
    la.backend.differentiable = torch.is_grad_enabled()
    with eval_mode(nodes):
        la.loss, la.H = la.backend.diag(ids, targets, N=len(ids))
    la.mean = parameters_to_vector(la.params)
    la.n_data = la.n_obs = len(ids)
    la.n_outputs = targets[0].numel()
    return la.log_marginal_likelihood()
