"""What a parameter contributes to each sample's gradient, and the curvature that follows.

The base class derives everything from gradients written out. A subclass may know a shorter way.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from dgl_bayes_gsl.curvature.factors import Factor


class Covariance(NamedTuple):
    """One parameter's posterior covariance: ``variance``, in the basis ``rotations`` if any.

    With rotations, the variance has one dimension for each; without, it is flat.
    """

    variance: Tensor
    rotations: tuple[Tensor, ...] = ()


class Share(ABC):
    """Gradients ``g_ic`` of one parameter, for S samples and K root columns."""

    @abstractmethod
    def gradients(self) -> Tensor:
        """``(S, K, size)``."""

    def squares(self) -> Tensor:
        """``Σ_ic g_ic²``, flat."""
        return self.gradients().square().sum(dim=(0, 1))

    def kronecker(self, shape: torch.Size) -> list[Tensor]:
        """A vector's whole block, or a matrix's two factors, each summed over the samples.

        A matrix's block is the first factor times the *mean* of the second.
        """
        gradients = self.gradients()
        if len(shape) == 1 or shape[0] == 1:
            block = torch.einsum("icp,icq->pq", gradients, gradients)
            return [block] if len(shape) == 1 else [block.new_full((1, 1), len(gradients)), block]
        gradients = gradients.unflatten(2, (shape[0], -1))
        size = gradients.square().sum(dim=(1, 2, 3), keepdim=True)
        unit = gradients / size.where(size > 0, 1).sqrt()
        return [
            torch.einsum("icmn,ickn->mk", gradients, gradients),
            torch.einsum("icmn,icmk->nk", unit, unit),
        ]

    def covariances(self, posterior: Covariance) -> Tensor:
        """``g_icᵀ Σ g_ik`` as ``(S, K, K)``."""
        gradients = self.gradients().unflatten(2, posterior.variance.shape)
        for dim, rotation in enumerate(posterior.rotations, start=2):
            gradients = (gradients.movedim(dim, -1) @ rotation).movedim(-1, dim)
        return (gradients * posterior.variance).flatten(2) @ gradients.flatten(2).mT


@dataclass(eq=False)
class WholeShare(Share):
    """Gradients that are already written out, as ``(S, K, ...)``."""

    stored: Tensor

    def gradients(self) -> Tensor:
        return self.stored.reshape(*self.stored.shape[:2], -1)


@dataclass(eq=False)
class VectorShare(Share):
    """A parameter added to every row: its gradient is the factor's sum over the field."""

    factor: Factor

    def gradients(self) -> Tensor:
        base, links = self.factor.parts()
        if links is None:
            return base.pooled(torch.ones_like(base.reach.value))
        row_sums = links.value.new_zeros(links.n_rows).index_add(0, links.row, links.value)
        return base.pooled(row_sums.index_select(0, base.reach.col))
