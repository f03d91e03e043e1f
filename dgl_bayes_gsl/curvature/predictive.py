"""laplace-torch's GLM predictive, without the Jacobian that it asks for."""

import copy
from typing import Any

import torch
from laplace import DiagLaplace, KronLaplace, ParametricLaplace
from laplace.likelihoods import HeteroscedasticGaussianLikelihood
from torch import Tensor

from dgl_bayes_gsl.checks import check_count
from dgl_bayes_gsl.curvature.backends import GraphCurvature
from dgl_bayes_gsl.curvature.id_model import IdModel, eval_mode
from dgl_bayes_gsl.curvature.shares import Covariance

DEFAULT_BATCH_SIZE = 4096


@torch.no_grad()
def node_predictive(
    la: ParametricLaplace,
    ids: Tensor,
    *,
    link_approx: str = "probit",
    n_samples: int = 100,
    diagonal_output: bool = False,
    generator: torch.Generator | None = None,
    batch_size: int | None = None,
) -> Tensor | tuple[Tensor, ...]:
    """``la(ids)`` within the backend's memory budget, and without gradients.

    Args:
        la: A fitted ``Laplace`` whose backend is ``GraphGGN`` or ``GraphEF``.
        ids: The nodes, pairs or graphs to predict, as the model takes them.
        link_approx: As in ``la(...)``, like the options below.
        n_samples: For ``link_approx="mc"``.
        diagonal_output: Whether to drop the covariance between a node's outputs.
        generator: For ``link_approx="mc"``.
        batch_size: Nodes a forward pass. By default 4,096 under a sampler, and otherwise all.

    Returns:
        Class probabilities, or for regression the means and their covariances. The
        heteroscedastic likelihood has the noise's variance between those two.
    """
    if not (isinstance(la, ParametricLaplace) and isinstance(la.backend, GraphCurvature)):
        raise TypeError("node_predictive needs a weight-space Laplace with GraphGGN or GraphEF.")
    if la.n_data == 0:
        raise RuntimeError("This Laplace has no posterior yet. Call la.fit first.")
    if isinstance(la.model, IdModel):
        ids = la.model.read_ids(ids)
        if batch_size is None and la.model.is_sampled:
            batch_size = DEFAULT_BATCH_SIZE
    if batch_size is not None:
        check_count("batch_size", batch_size)
    if len(ids) == 0:
        raise ValueError("ids selects no node.")
    posterior = _posterior_blocks(la)
    with eval_mode(la.model):
        batches = [_moments(la, batch, posterior) for batch in ids.split(batch_size or len(ids))]
    moments = tuple(torch.cat(parts) for parts in zip(*batches, strict=True))

    # A shallow copy that is handed these moments applies laplace-torch's own link functions.
    linked: Any = copy.copy(la)
    if not hasattr(linked, "_glm_predictive_distribution"):
        raise RuntimeError("This version of laplace-torch has changed how it predicts.")
    if isinstance(la.likelihood, HeteroscedasticGaussianLikelihood):
        mean, noise = moments[0].chunk(2, dim=1)
        moments = mean, moments[1][:, : mean.shape[1], : mean.shape[1]]
        linked._aleatoric_variance = lambda *_, **__: noise
    linked._glm_predictive_distribution = lambda *_, **__: moments
    return linked(
        ids,
        link_approx=link_approx,
        n_samples=n_samples,
        diagonal_output=diagonal_output,
        generator=generator,
    )


def _moments(la: Any, ids: Tensor, posterior: list[Covariance] | None) -> tuple[Tensor, Tensor]:
    engine, outputs = la.backend.jacobian_engine(ids)
    if posterior is not None:
        return outputs.detach(), engine.covariances(posterior)
    return outputs.detach(), engine.gradients(la.backend.subnetwork_indices, la.functional_variance)


def _posterior_blocks(la: ParametricLaplace) -> list[Covariance] | None:
    """Each parameter's covariance, if the posterior has none between them."""
    if type(la) is DiagLaplace:
        sizes = [parameter.numel() for parameter in la.params]
        return list(map(Covariance, la.posterior_variance.split(sizes)))
    return _kronecker_blocks(la) if type(la) is KronLaplace else None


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
