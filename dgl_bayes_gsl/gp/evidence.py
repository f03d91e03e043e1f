"""The exact evidence of a Gaussian process, and the kernel that maximises it."""

import math

import torch
from torch import Tensor

from dgl_bayes_gsl.gp.kernel import Kernel, Views

_STEPS, _RATE = 40, 0.25
# The deviation of the normal prior on each logarithm, around its start.
_PRIOR_WIDTH = 1.0
# Beside targets of variance 1. The floor keeps the covariance well conditioned.
_LEAST_NOISE = 1e-3


def log_evidence(covariance: Tensor, targets: Tensor) -> Tensor:
    """``log N(targets | 0, covariance)`` of independent columns, with its first derivative."""
    with torch.no_grad():
        root = torch.linalg.cholesky(covariance.double())
        inverse = torch.cholesky_inverse(root)
        solved, n_columns = inverse @ targets.double(), targets.shape[1]
        value = -(solved * targets).sum() / 2 - n_columns * root.diagonal().log().sum()
        value -= targets.numel() * math.log(2 * math.pi) / 2
        # Autograd through the factorisation would take three times as long.
        slope = torch.addmm(inverse, solved, solved.T, beta=-n_columns).to(covariance) / 2
    linear = (slope * covariance).sum()
    return value + (linear - linear.detach())


@torch.enable_grad()
def most_evident_kernel(rows: Views, targets: Tensor, weight: Tensor) -> Kernel:
    """For ``(n, C)`` targets of variance about 1, whose noise is divided by ``weight``."""
    grams, count = torch.stack([view @ view.T for view in rows.values()]), len(rows)
    start = torch.tensor([0.3 / count] * count + [0.5 / count] * count + [0.5, 0.05, 0.3]).log()
    moves = torch.zeros_like(start, requires_grad=True)
    optimiser = torch.optim.Adam([moves], _RATE, betas=(0.7, 0.9))

    def kernel() -> Kernel:
        linear, closeness, (amplitude, constant, noise) = (
            (start + moves).exp().split([count, count, 3])
        )
        return Kernel(list(rows), linear, closeness, amplitude, constant, noise + _LEAST_NOISE)

    for step in range(_STEPS):
        optimiser.param_groups[0]["lr"] = _RATE * min(1, 2 * (1 - step / _STEPS))
        optimiser.zero_grad()
        trial = kernel()
        covariance = trial.of_grams(grams) + torch.diag(trial.noise / weight).to(grams)
        penalty = (moves / _PRIOR_WIDTH).square().sum() / 2
        (penalty - log_evidence(covariance, targets)).backward()
        optimiser.step()
    moves.requires_grad_(False)
    return kernel()
