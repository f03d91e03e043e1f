"""Square roots of the loss's curvature in the outputs: ``(S, K, C)``, differentiable."""

import math
from collections.abc import Callable, Iterator

import torch
from laplace.likelihoods import (
    BernoulliLikelihood,
    CategoricalLikelihood,
    GaussianLikelihood,
    HeteroscedasticGaussianLikelihood,
    Likelihood,
)
from torch import Tensor

from dgl_bayes_gsl.curvature.targets import Adapted
from dgl_bayes_gsl.likelihoods.discrete import Classes, Labels
from dgl_bayes_gsl.randomness import generator

#: From outputs and targets to their losses, without any reduction.
Losses = Callable[[Tensor, Tensor], Tensor]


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
    if type(likelihood) is HeteroscedasticGaussianLikelihood:
        variance = likelihood.split(outputs)[1].clamp(min=likelihood.eps)
        return _of_the_mean(rows * variance.rsqrt().repeat(1, 2)[:, None])
    if type(likelihood) is BernoulliLikelihood:
        return sigmoid_root(likelihood.loss_fn("none").to(outputs), outputs, targets, rows)
    if type(likelihood) is CategoricalLikelihood:
        return softmax_root(likelihood.loss_fn("none").to(outputs), outputs, targets, rows)
    return rows @ _any_root(likelihood, outputs, targets)


def softmax_root(losses: Losses, outputs: Tensor, targets: Tensor, rows: Tensor) -> Tensor:
    """``rows`` times the root of a cross-entropy with any options, whose ``losses`` these are."""
    # At equal logits, a sample's loss shows what class weights and ignored labels multiply it by.
    weights = losses(torch.zeros_like(outputs), targets) / math.log(max(outputs.shape[1], 2))
    return Classes(outputs.shape[1]).times_root(outputs, rows) * weights.sqrt()[:, None, None]


def sigmoid_root(losses: Losses, outputs: Tensor, targets: Tensor, rows: Tensor) -> Tensor:
    """The same for a binary cross-entropy."""
    weights = losses(torch.zeros_like(outputs), targets) / math.log(2)
    return Labels(outputs.shape[1]).times_root(outputs, rows) * weights.sqrt()[:, None]


def _any_root(likelihood: Likelihood, outputs: Tensor, targets: Tensor) -> Tensor:
    """By Cholesky's method with pivots, which has a gradient where the Hessian is singular."""
    hessian = likelihood.output_hessian(outputs, targets)
    if torch.is_grad_enabled() and not hessian.requires_grad:
        moved = outputs + outputs.new_ones(outputs.shape[1]).cumsum(0) / 4
        if not hessian.equal(likelihood.output_hessian(moved, targets)):
            raise ValueError(
                f"{type(likelihood).__name__}.output_hessian is detached from the outputs, so the "
                "evidence's gradient would lack a term. Override it with a closed form."
            )
    rounding = outputs.shape[1] * torch.finfo(outputs.dtype).eps
    size = hessian.detach().abs().amax(dim=(1, 2))
    rest, rows, samples = hessian, [], torch.arange(len(outputs), device=outputs.device)
    for _ in range(outputs.shape[1]):
        pivot, chosen = rest.diagonal(dim1=1, dim2=2).max(dim=1)
        is_left = (pivot > rounding * size)[:, None]
        rows.append(rest[samples, chosen] * is_left / pivot[:, None].where(is_left, 1).sqrt())
        rest = rest - rows[-1][:, :, None] * rows[-1][:, None]
    # A saturated link leaves a Hessian that is all rounding, at the scale of 1.
    if not (rest.detach().abs().amax(dim=(1, 2)) <= rounding**0.5 * size + rounding).all():
        raise ValueError(
            f"{type(likelihood).__name__}.output_hessian must be positive semidefinite. "
            "Return the Fisher information, or use GraphEF."
        )
    return torch.stack(rows, dim=1)


def _of_the_mean(root: Tensor) -> Tensor:
    """laplace-torch takes a heteroscedastic network's variance, its second half, as known."""
    return root * (torch.arange(root.shape[2], device=root.device) < root.shape[2] // 2)


def random_mixtures(outputs: Tensor, n_probes: int) -> Iterator[Tensor]:
    """``(S, 1, C)`` random signs, whose mixtures together leave the curvature unbiased.

    Sampled labels would too, but their estimate has a biased gradient.
    """
    shape = len(outputs), n_probes, outputs.shape[1]
    flags = torch.randint(2, shape, dtype=torch.int8, generator=generator())
    return ((2 * probe - 1).to(outputs) / n_probes**0.5 for probe in flags.split(1, dim=1))


def gradient_root(likelihood: Likelihood, outputs: Tensor, targets: Tensor) -> Tensor:
    """Each sample's gradient of the negative log-likelihood: the empirical Fisher's root."""
    differentiable = torch.is_grad_enabled()
    with torch.enable_grad():
        loss = likelihood.loss_factor * likelihood.loss(outputs, targets)
    root = torch.autograd.grad(loss, outputs, create_graph=differentiable)[0][:, None]
    return _of_the_mean(root) if isinstance(likelihood, HeteroscedasticGaussianLikelihood) else root


def identity_root(outputs: Tensor) -> Tensor:
    """The root whose gradients are the Jacobian."""
    identity = torch.eye(outputs.shape[1], dtype=outputs.dtype, device=outputs.device)
    return identity.expand(len(outputs), -1, -1)
