"""A Gaussian process given its labels: exact for few, and linear in their number beyond that.

It is Snelson and Ghahramani's FITC, which is exact when every labelled node is an anchor.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from dgl_bayes_gsl.gp.kernel import Kernel, Views

_NODES_AT_ONCE = 1024
# Directions of the anchors' kernel under this many roundings of its diagonal are noise.
_ROUNDINGS = 100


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
    anchors: Views
    coefficients: Tensor
    explained: Tensor

    def predict(self, views: Views) -> Moments:
        means, variances = [], []
        for rows in _parts(views):
            cross = self.kernel(rows, self.anchors)
            means.append(cross @ self.coefficients)
            variances.append(self.kernel.diagonal(rows) - (cross @ self.explained).square().sum(1))
        return Moments(torch.cat(means), torch.cat(variances).clamp(min=0)[:, None])

    def covariance(self, rows: Views) -> Tensor:
        """``(n, n)``, among a few nodes."""
        explained = self.kernel(rows, self.anchors) @ self.explained
        return self.kernel(rows, rows) - explained @ explained.T


def condition(
    kernel: Kernel, rows: Views, targets: Tensor, weight: Tensor, anchors: Views
) -> tuple[Posterior, Moments]:
    """The posterior, and each labelled node's prediction from the other labels."""
    among = kernel(anchors, anchors)
    values, vectors = torch.linalg.eigh(among.double())
    kept = values > _ROUNDINGS * torch.finfo(among.dtype).eps * among.diagonal().mean()
    whiten = vectors[:, kept] * values[kept].rsqrt()
    features = torch.cat([kernel(part, anchors).double() @ whiten for part in _parts(rows)])
    noise, targets = kernel.noise / weight.double()[:, None], targets.double()
    missed = (kernel.diagonal(rows) - features.square().sum(dim=1)).clamp(min=0)[:, None]
    spread = noise + missed

    gains, rotation = torch.linalg.eigh(features.T @ (features / spread))
    features, whiten = features @ rotation, whiten @ rotation
    remaining = 1 / (1 + gains.clamp(min=0))
    mean = remaining[:, None] * (features.T @ (targets / spread))
    free = 1 - (features.square() @ remaining)[:, None] / spread
    left_out = targets - (targets - features @ mean) / free, (spread / free - noise).clamp(min=0)
    coefficients, explained = whiten @ mean, whiten * (1 - remaining).sqrt()
    posterior = Posterior(kernel, anchors, coefficients.to(among), explained.to(among))
    return posterior, Moments(*(part.to(among) for part in left_out))


def at(views: Views, ids: Tensor | slice) -> Views:
    return {name: view[ids] for name, view in views.items()}


def _parts(views: Views) -> Iterator[Views]:
    for start in range(0, len(next(iter(views.values()))), _NODES_AT_ONCE):
        yield at(views, slice(start, start + _NODES_AT_ONCE))
