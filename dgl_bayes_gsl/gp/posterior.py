"""A Gaussian process given its labels: exact for few, and linear in their number beyond that.

It is Snelson and Ghahramani's FITC, which is exact when every labelled node is an anchor.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from dgl_bayes_gsl.gp.kernel import Blocks, Kernel

NODES_AT_ONCE = 1024
_BAND = 256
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
        return self.predict_parts(_parts(blocks))

    def predict_parts(self, parts: Iterable[Blocks]) -> Moments:
        means, variances, to_anchors = [], [], self.kernel.beside(self.anchors)
        for rows in parts:
            cross = to_anchors(rows)
            means.append(cross @ self.coefficients)
            variances.append(self.kernel.diagonal(rows) - self._explained_variance(cross))
        return Moments(torch.cat(means), torch.cat(variances).clamp(min=0)[:, None])

    def covariance(self, rows: Blocks) -> Tensor:
        """``(n, n)``, among a few nodes."""
        explained = self.kernel(rows, self.anchors) @ self.explained
        return self.kernel(rows, rows) - explained @ explained.T

    def _explained_variance(self, cross: Tensor) -> Tensor:
        """A triangular ``explained`` takes little more than half the work, band by band."""
        squares = [(cross[:, : len(band)] @ band).square_().sum(dim=1) for band in self._bands]
        return torch.stack(squares).sum(dim=0)

    @cached_property
    def _bands(self) -> list[Tensor]:
        """Groups of the columns of ``explained``, without their last rows of zeros."""
        bands = self.explained.split(_BAND, dim=1)
        return [band[: int((band.any(dim=1).cumsum(0)).argmax()) + 1].clone() for band in bands]


def exact(kernel: Kernel, rows: Blocks, targets: Tensor, weight: Tensor) -> Posterior:
    """What ``condition`` gives if the ``rows`` are the anchors, for a tenth of the work."""
    covariance = kernel(rows, rows)
    covariance.diagonal().add_(kernel.noise / weight)
    root = torch.linalg.cholesky(covariance)
    explained = torch.linalg.solve_triangular(root.T, torch.eye(len(root)).to(root), upper=True)
    return Posterior(kernel, rows, explained @ (explained.T @ targets.to(root)), explained)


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
    crosses = [among] if rows is anchors else map(kernel.beside(anchors), _parts(rows))
    whitened = (torch.linalg.solve_triangular(factor.L, c.double().T, upper=False) for c in crosses)
    features = torch.cat([part.T for part in whitened])
    missed = (kernel.diagonal(rows) - features.norm(dim=1).square()).clamp(min=0)
    roots = (kernel.noise / weight.double() + missed).rsqrt()[:, None]
    scaled = features.mul_(roots).numpy()
    # NumPy computes only half of a symmetric product.
    precision = eye + torch.from_numpy(scaled.T @ scaled)
    remaining = torch.cholesky_inverse(torch.linalg.cholesky(precision))
    means = remaining @ (features.T @ (roots * targets))
    # The factor of the reversed matrix is upper triangular, and so is ``explained``.
    lost = torch.linalg.cholesky(((1 + _TINY) * eye - remaining).flip(0, 1)).flip(0, 1)
    coefficients, explained = (
        torch.linalg.solve_triangular(factor.L.T, part, upper=True) for part in (means, lost)
    )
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
