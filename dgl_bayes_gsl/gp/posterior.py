"""A Gaussian process given its labels: exact for few, and linear in their number beyond that.

It is Snelson and Ghahramani's FITC, which is exact when every labelled node is an anchor.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from dgl_bayes_gsl.gp.kernel import Blocks, Kernel

NODES_AT_ONCE = 1024
# This many roundings of its diagonal are added to the anchors' kernel, which may be singular.
_ROUNDINGS = 10
_TINY = 1e-10


class Moments(NamedTuple):
    """The function's ``(n, C)`` mean and ``(n, 1)`` variance, without the labels' noise."""

    mean: Tensor
    variance: Tensor


@dataclass(frozen=True)
class Posterior:
    """For a node's kernel row ``k`` with the anchors, the mean is ``k @ coefficients``.

    The variance is the prior's, less ``|k @ explained|²``.
    """

    kernel: Kernel
    anchors: Blocks
    coefficients: Tensor
    explained: Tensor

    def predict(self, blocks: Blocks) -> Moments:
        means, variances = [], []
        for rows in _parts(blocks):
            cross = self.kernel(rows, self.anchors)
            means.append(cross @ self.coefficients)
            variances.append(self.kernel.diagonal(rows) - (cross @ self.explained).square().sum(1))
        return Moments(torch.cat(means), torch.cat(variances).clamp(min=0)[:, None])

    def covariance(self, rows: Blocks) -> Tensor:
        """``(n, n)``, among a few nodes."""
        explained = self.kernel(rows, self.anchors) @ self.explained
        return self.kernel(rows, rows) - explained @ explained.T


def condition(
    kernel: Kernel, rows: Blocks, targets: Tensor, weight: Tensor, anchors: Blocks
) -> Posterior:
    """The posterior given ``targets`` at ``rows``, whose noise is divided by ``weight``."""
    among = kernel(anchors, anchors)
    eye = torch.eye(len(among), dtype=torch.float64)
    jitter = _ROUNDINGS * torch.finfo(among.dtype).eps * among.diagonal().mean()
    while (factor := torch.linalg.cholesky_ex(among + jitter * eye)).info:
        if not (jitter := 10 * jitter).isfinite():
            raise FloatingPointError("The kernel is not finite.")
    whiten = torch.linalg.solve_triangular(factor.L.T, eye, upper=True)
    crosses = [among] if rows is anchors else (kernel(part, anchors) for part in _parts(rows))
    features = torch.cat([cross.double() @ whiten for cross in crosses])
    missed = (kernel.diagonal(rows) - features.square().sum(dim=1)).clamp(min=0)
    scaled = features / (kernel.noise / weight.double() + missed)[:, None]
    remaining = torch.cholesky_inverse(torch.linalg.cholesky(eye + features.T @ scaled))
    coefficients = whiten @ (remaining @ (scaled.T @ targets.double()))
    explained = whiten @ torch.linalg.cholesky((1 + _TINY) * eye - remaining)
    return Posterior(kernel, anchors, coefficients.to(among), explained.to(among))


def leave_one_out_errors(prior: Tensor, noise: Tensor, targets: Tensor) -> Tensor:
    """Each of a few ``targets``, less its exact prediction from the others."""
    inverse = (prior.double() + torch.diag(noise)).inverse()
    return (inverse @ targets.double() / inverse.diagonal()[:, None]).to(targets)


def label_weights(kernel: Kernel, row: Blocks, labelled: Blocks, weight: Tensor) -> Tensor:
    """The factor on each of a few labels in the exact prediction for one ``row``."""
    prior = kernel(labelled, labelled).double() + torch.diag(kernel.noise / weight)
    return torch.linalg.solve(prior, kernel(labelled, row).double())[:, 0].float()


def at(blocks: Blocks, ids: Tensor | slice) -> Blocks:
    return {name: block[ids] for name, block in blocks.items()}


def _parts(blocks: Blocks) -> Iterator[Blocks]:
    for start in range(0, len(next(iter(blocks.values()))), NODES_AT_ONCE):
        yield at(blocks, slice(start, start + NODES_AT_ONCE))
