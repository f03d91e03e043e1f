"""The exact evidence of a Gaussian process, and the kernel that maximises it."""

import math

import torch
from torch import Tensor

from dgl_bayes_gsl.gp.kernel import Blocks, Kernel

_STEPS, _RATE = 30, 0.25
# The deviation of the normal priors on a logarithm's own move, and on that of its block's family.
_PRIOR_WIDTH = 1.25


def log_evidence(covariance: Tensor, targets: Tensor) -> Tensor:
    """``log N(targets | 0, covariance)`` of independent columns, with its first derivative."""
    with torch.no_grad():
        root = torch.linalg.cholesky(covariance)
        inverse = torch.cholesky_inverse(root)
        solved, n_columns = inverse @ targets.to(inverse), targets.shape[1]
        value = -(solved * targets).sum() / 2 - n_columns * root.diagonal().log().sum()
        value -= targets.numel() * math.log(2 * math.pi) / 2
        # Autograd through the factorisation would take three times as long.
        slope = torch.addmm(inverse, solved, solved.T, beta=-n_columns).to(covariance) / 2
    linear = (slope * covariance).sum()
    return value + (linear - linear.detach())


@torch.enable_grad()
def most_evident_kernel(
    rows: Blocks, families: list[str], targets: Tensor, weight: Tensor, least_noise: float
) -> Kernel:
    """For ``(n, C)`` targets of variance about 1, whose noise is divided by ``weight``.

    The blocks of one of the ``families`` share a factor, so few labels can switch them all off.
    Without a ``least_noise``, equal nodes with equal labels would earn unbounded evidence.
    """
    grams, count = torch.stack([block @ block.T for block in rows.values()]), len(rows)
    start = torch.tensor([0.3 / count] * count + [0.5 / count] * count + [0.5, 0.05, 0.3]).log()
    family = torch.tensor([families.index(name) for name in families])
    moves = start.new_zeros(len(start) + count).requires_grad_()
    optimiser = torch.optim.Adam([moves], _RATE, betas=(0.7, 0.9))

    def kernel() -> Kernel:
        own, shared = moves.split([len(start), count])
        logs = start + own + torch.nn.functional.pad(shared[family].repeat(2), (0, 3))
        linear, closeness, (amplitude, constant, noise) = logs.exp().split([count, count, 3])
        return Kernel(list(rows), linear, closeness, amplitude, constant, noise + least_noise)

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
