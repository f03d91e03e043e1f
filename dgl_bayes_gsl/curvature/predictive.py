"""laplace-torch's GLM predictive, without the Jacobian that it asks for."""

import copy
from typing import Any

import torch
from laplace import DiagLaplace, KronLaplace, ParametricLaplace
from torch import Tensor

from dgl_bayes_gsl.curvature.backends import GraphCurvature
from dgl_bayes_gsl.curvature.shares import Covariance


@torch.no_grad()
def node_predictive(
    la: ParametricLaplace,
    ids: Tensor,
    *,
    link_approx: str = "probit",
    n_samples: int = 100,
    diagonal_output: bool = False,
    generator: torch.Generator | None = None,
) -> Tensor | tuple[Tensor, Tensor]:
    """``la(ids)`` within the backend's memory budget, and without gradients.

    Args:
        la: A fitted ``Laplace`` whose backend is ``GraphGGN`` or ``GraphEF``.
        ids: The nodes to predict.
        link_approx: As in ``la(...)``, like the options below.
        n_samples: For ``link_approx="mc"``.
        diagonal_output: Whether to drop the covariance between a node's outputs.
        generator: For ``link_approx="mc"``.

    Returns:
        Class probabilities, or for regression the means and their covariances.
    """
    if not (isinstance(la, ParametricLaplace) and isinstance(la.backend, GraphCurvature)):
        raise TypeError("node_predictive needs a weight-space Laplace with GraphGGN or GraphEF.")
    if la.n_data == 0:
        raise RuntimeError("This Laplace has no posterior yet. Call la.fit first.")
    engine, outputs = la.backend.jacobian_engine(ids)
    if type(la) is DiagLaplace:
        sizes = [parameter.numel() for parameter in la.params]
        covariances = engine.covariances(list(map(Covariance, la.posterior_variance.split(sizes))))
    elif type(la) is KronLaplace:
        covariances = engine.covariances(_kronecker_blocks(la))
    else:
        covariances = engine.gradients(la.backend.subnetwork_indices, la.functional_variance)

    # A shallow copy that is handed these moments applies laplace-torch's own link functions.
    linked: Any = copy.copy(la)
    linked._glm_predictive_distribution = lambda *_, **__: (outputs.detach(), covariances)
    return linked(
        ids,
        link_approx=link_approx,
        n_samples=n_samples,
        diagonal_output=diagonal_output,
        generator=generator,
    )


def _kronecker_blocks(la: KronLaplace) -> list[Covariance]:
    precision = la.posterior_precision
    blocks = []
    for rotations, values, prior in zip(
        precision.eigenvectors, precision.eigenvalues, precision.deltas, strict=True
    ):
        if len(values) == 1:
            eigenvalues = values[0] + prior
        elif precision.damping:
            eigenvalues = torch.outer(*(value + prior.sqrt() for value in values))
        else:
            eigenvalues = torch.outer(*values) + prior
        blocks.append(Covariance(1 / eigenvalues, tuple(rotations)))
    return blocks
