"""What a parameter contributes to each sample's gradient, and the curvature that follows.

The base class derives everything from gradients written out. A subclass may know a shorter way.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from dgl_bayes_gsl.curvature.factors import Paired
from dgl_bayes_gsl.curvature.layout import Layout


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

        A matrix's block is the first factor times the *mean* of the second: for gradients ``T_ic``,
        ``(Σ_ic T_ic T_icᵀ) ⊗ mean_i(Σ_c T_icᵀ T_ic / ‖T_i‖²)``. That is exact where the fitted form
        of ``MatrixShare`` is, but is not linear in the root, so probes are biased for it.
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
class RowShare(Share):
    """A parameter whose gradient is the factor itself: a bias, or a table with a row a node."""

    factor: Paired
    layout: Layout

    def gradients(self) -> Tensor:
        reach, values, layout = self.factor.reach, self.factor.values, self.layout
        shape = reach.n_rows, layout.n_rows
        self.factor.budget.claim(math.prod(shape) * values.shape[1:].numel())
        dense = values.new_zeros(math.prod(shape), *values.shape[1:])
        dense = dense.index_add(0, reach.row * layout.n_rows + reach.col, values)
        return layout.from_matrix(dense.unflatten(0, shape).transpose(1, 2)).flatten(2)

    def squares(self) -> Tensor:
        squares = self.factor.values.square().sum(dim=1)
        by_row = squares.new_zeros(self.layout.n_rows, self.layout.width)
        return self.layout.from_matrix(
            by_row.index_add(0, self.factor.reach.col, squares)
        ).flatten()

    def covariances(self, posterior: Covariance) -> Tensor:
        if posterior.rotations:
            return super().covariances(posterior)
        reach, values = self.factor.reach, self.factor.values
        variance = self.layout.as_matrix(posterior.variance.view(self.layout.shape))
        by_pair = (values * variance[reach.col, None]) @ values.mT
        return by_pair.new_zeros(reach.n_rows, *by_pair.shape[1:]).index_add(0, reach.row, by_pair)
