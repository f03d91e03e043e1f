"""The exact evidence of a Gaussian process, and the kernel that maximises it."""

import math

import numpy as np
import torch
from torch import Tensor

from dgl_bayes_gsl.gp.kernel import Blocks, Kernel

_STEPS, _RATE, _MEMORIES = 20, 0.35, (0.7, 0.9)
# The deviation of the normal priors on a logarithm's own move, and on that of its block's family.
_PRIOR_WIDTH = 1.25


class Evidence:
    """``log N(targets | 0, kernel + noise / weight)`` of independent columns, for any settings.

    A step is bound by reading the blocks' Gram matrices, so only their lower triangles are kept.
    """

    def __init__(self, rows: Blocks, targets: Tensor, weight: Tensor) -> None:
        self._i, self._j = np.tril_indices(count := len(targets))
        self._places = torch.from_numpy(self._i * count + self._j)
        self._diagonal = np.flatnonzero(self._i == self._j)
        self._grams = torch.stack([(x @ x.T).view(-1)[self._places] for x in rows.values()])
        self._targets, self._weight = targets.to(self._grams), weight.to(self._grams).numpy()

    def __call__(self, settings: np.ndarray) -> tuple[float, np.ndarray]:
        """Its value and its gradient at a ``Kernel``'s settings, in the order of their fields."""
        i, j, diagonal, grams = self._i, self._j, self._diagonal, self._grams
        amplitude, constant, noise = settings[-3:].tolist()
        linear, inner = (torch.tensor(settings[:-3]).to(grams).view(2, -1) @ grams).numpy()
        lengths = inner[diagonal]
        distance = np.sqrt(3 * (lengths.take(i) + lengths.take(j) - 2 * inner).clip(min=0))
        decay = np.exp(-distance)
        matern = (1 + distance) * decay
        covariance = linear + amplitude * matern + constant
        covariance[diagonal] += noise / self._weight
        value, slope = self._of_covariance(covariance)

        # The kernel falls by 3/2 · amplitude · decay for each unit of squared distance.
        of_inner = 3 * amplitude * decay * slope
        of_inner[diagonal] = 0
        of_inner[diagonal] = -(np.bincount(i, of_inner) + np.bincount(j, of_inner)) / 2
        of_blocks = torch.from_numpy(np.stack([slope, of_inner])) @ grams.T
        others = slope @ matern, slope.sum(), (slope[diagonal] / self._weight).sum()
        return value, np.append(of_blocks.numpy(), others)

    def _of_covariance(self, packed: np.ndarray) -> tuple[float, np.ndarray]:
        """The evidence, and its derivative in each entry of the lower triangle."""
        (count, n_columns), targets = self._targets.shape, self._targets
        lower = targets.new_zeros(count**2).index_copy_(0, self._places, torch.from_numpy(packed))
        root = torch.linalg.cholesky(lower.view(count, count))
        inverse = torch.cholesky_inverse(root).T
        solved = inverse @ targets
        value = -(solved * targets).sum() / 2 - n_columns * root.diagonal().log().sum()
        slope = inverse.addmm_(solved, solved.T, beta=-n_columns).reshape(-1)[self._places].numpy()
        slope[self._diagonal] /= 2
        return float(value) - targets.numel() * math.log(2 * math.pi) / 2, slope


def most_evident_kernel(
    rows: Blocks, families: list[str], targets: Tensor, weight: Tensor, least_noise: float
) -> Kernel:
    """For ``(n, C)`` targets of variance about 1, whose noise is divided by ``weight``.

    The blocks of one of the ``families`` share a factor, so few labels can switch them all off.
    Without a ``least_noise``, equal nodes with equal labels would earn unbounded evidence.
    """
    evidence, count = Evidence(rows, targets, weight), len(rows)
    start = np.log([0.3 / count] * count + [0.5 / count] * count + [0.5, 0.05, 0.3])
    in_family = np.eye(count)[[families.index(name) for name in families]]
    # From the moves, first each setting's own and then the families', to the logarithms.
    design = np.c_[np.eye(len(start)), np.r_[in_family, in_family, np.zeros((3, count))]]
    floor, (moves, mean, square) = least_noise * np.eye(len(start))[-1], 0 * design[:3]
    # This is Adam, since torch's would take longer than the evidence of a few labels.
    for step in range(1, _STEPS + 1):
        settings = np.exp(start + design @ moves)
        slope = (evidence(settings + floor)[1] * settings) @ design - moves / _PRIOR_WIDTH**2
        mean += (slope - mean) * (1 - _MEMORIES[0]) / (1 - _MEMORIES[0] ** step)
        square += (slope**2 - square) * (1 - _MEMORIES[1]) / (1 - _MEMORIES[1] ** step)
        moves += _RATE * min(1, 2 * (1 - (step - 1) / _STEPS)) * mean / (square**0.5 + 1e-8)
    found = torch.tensor(np.exp(start + design @ moves) + floor).float()
    return Kernel(list(rows), *found[:-3].clone().view(2, -1), *map(torch.clone, found[-3:]))
