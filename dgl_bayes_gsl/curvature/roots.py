"""Square roots of the loss's curvature in the outputs: ``(S, K, C)``, differentiable."""

import math
from collections.abc import Iterator

import torch
from laplace.likelihoods import CategoricalLikelihood, GaussianLikelihood, Likelihood
from torch import Tensor

from dgl_bayes_gsl.curvature.targets import Adapted
from dgl_bayes_gsl.likelihoods.discrete import Classes


def hessian_root(
    likelihood: Likelihood, outputs: Tensor, targets: Tensor, mixtures: Tensor | None = None
) -> Tensor:
    """Rows ``s_c`` such that ``Σ_c s_c s_cᵀ`` is each sample's loss Hessian.

    With ``(S, K, C)`` ``mixtures``, it gives those mixtures of the rows, and never holds the rows.
    """
    rows = identity_root(outputs) if mixtures is None else mixtures
    if isinstance(likelihood, Adapted):
        return likelihood.times_root(outputs, targets, rows)
    if type(likelihood) is GaussianLikelihood:
        return rows @ likelihood.output_hessian(outputs[0]).sqrt()
    if type(likelihood) is not CategoricalLikelihood:
        raise ValueError(
            f"GraphGGN covers classification and regression, not {likelihood!r}. "
            "GraphEF takes any likelihood."
        )
    # At equal logits, a sample's loss shows what class weights and ignored labels multiply it by.
    losses = likelihood.loss_fn("none").to(outputs)(torch.zeros_like(outputs), targets)
    weights = losses / math.log(max(outputs.shape[1], 2))
    return Classes(outputs.shape[1]).times_root(outputs, rows) * weights.sqrt()[:, None, None]


def random_mixtures(outputs: Tensor, n_probes: int) -> Iterator[Tensor]:
    """``(S, 1, C)`` random signs, whose mixtures together leave the curvature unbiased.

    Sampled labels would too, but their estimate has a biased gradient.
    """
    flags = torch.randint(2, (len(outputs), n_probes, outputs.shape[1]), dtype=torch.int8)
    return ((2 * probe - 1).to(outputs) / n_probes**0.5 for probe in flags.split(1, dim=1))


def gradient_root(likelihood: Likelihood, outputs: Tensor, targets: Tensor) -> Tensor:
    """Each sample's gradient of the negative log-likelihood: the empirical Fisher's root."""
    differentiable = torch.is_grad_enabled()
    with torch.enable_grad():
        loss = likelihood.loss_factor * likelihood.loss(outputs, targets)
    return torch.autograd.grad(loss, outputs, create_graph=differentiable)[0][:, None]


def identity_root(outputs: Tensor) -> Tensor:
    """The root whose gradients are the Jacobian."""
    identity = torch.eye(outputs.shape[1], dtype=outputs.dtype, device=outputs.device)
    return identity.expand(len(outputs), -1, -1)
