"""Square roots of the loss's curvature in the outputs: ``(S, K, C)``, differentiable."""

import torch
from laplace.likelihoods import CategoricalLikelihood, GaussianLikelihood, Likelihood
from torch import Tensor


def hessian_root(likelihood: Likelihood, outputs: Tensor, targets: Tensor) -> Tensor:
    """Rows ``s_c`` such that ``Σ_c s_c s_cᵀ`` is each sample's loss Hessian."""
    if type(likelihood) is GaussianLikelihood:
        return likelihood.output_hessian(outputs).sqrt()
    if type(likelihood) is not CategoricalLikelihood:
        raise ValueError(
            f"GraphGGN covers classification and regression, not {likelihood!r}. "
            "GraphEF takes any likelihood."
        )
    # Unlike sqrt(softmax), this has a finite gradient where a probability underflows.
    sqrt_probs = (outputs.log_softmax(dim=1) / 2).exp()
    root = sqrt_probs[:, :, None] * (identity_root(outputs) - sqrt_probs.square()[:, None, :])
    return root * _sample_weights(likelihood, outputs, targets).sqrt()[:, None, None]


def _sample_weights(likelihood: CategoricalLikelihood, outputs: Tensor, targets: Tensor) -> Tensor:
    """What class weights and ignored labels multiply each sample's Hessian by."""
    flat = torch.zeros_like(outputs)
    weighted, plain = likelihood.output_hessian(flat, targets), likelihood.output_hessian(flat)
    return (weighted[:, 0, 0] / plain[:, 0, 0]).nan_to_num()


def probed(root: Tensor, n_probes: int) -> Tensor:
    """Random-sign mixtures of the columns of ``root``, which leave the curvature unbiased.

    Sampled labels would too, but their estimate has a biased gradient.
    """
    signs = torch.randint(2, (len(root), n_probes, root.shape[1])).to(root) * 2 - 1
    return signs @ root / n_probes**0.5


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
