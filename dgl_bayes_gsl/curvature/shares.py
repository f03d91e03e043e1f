"""What one use of a parameter contributes to each sample's gradient."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from dgl_bayes_gsl.curvature.csr import Csr
from dgl_bayes_gsl.curvature.factors import Deferred, Factor, Paired, Separable
from dgl_bayes_gsl.curvature.kernels.field_squares import field_squares
from dgl_bayes_gsl.curvature.kernels.gram_squares import gram_squares


@dataclass(eq=False)
class Inputs:
    """The ``(N, D)`` matrix, dense or ``torch.sparse``, that a weight multiplies."""

    matrix: Tensor

    @property
    def is_constant(self) -> bool:
        """Whether its zeros can be skipped, as no gradient is wanted for them."""
        return not (self.matrix.requires_grad and torch.is_grad_enabled())

    @cached_property
    def nonzeros(self) -> Csr:
        return Csr.nonzeros(self.matrix.detach())


def _split(factor: Factor) -> tuple[Paired, Csr | None]:
    return (factor.base, factor.links) if isinstance(factor, Deferred) else (factor.resolved(), None)


@dataclass(eq=False)
class VectorShare:
    """A parameter added to every row: its gradient is the factor's sum over the field."""

    factor: Factor

    def gradients(self) -> Tensor:
        """``(S, K, H)``."""
        base, links = _split(self.factor)
        if links is None:
            return base.pooled(torch.ones_like(base.reach.value))
        row_sums = links.value.new_zeros(links.n_rows).index_add(0, links.row, links.value)
        return base.pooled(row_sums.index_select(0, base.reach.col))

    def squares(self) -> Tensor:
        return self.gradients().square().sum(dim=(0, 1))


@dataclass(eq=False)
class MatrixShare:
    """A weight in ``z = inputs @ weight``: its gradient is ``Σ_j inputs[j] ⊗ G[i, c, j]``."""

    factor: Factor
    inputs: Inputs
    transposed: bool

    def gradients(self) -> Tensor:
        """``(S, K, *weight.shape)``."""
        base, _ = _split(self.factor)
        values, inputs = base.values, self.field_inputs()
        n_samples, n_inputs = base.reach.n_rows, inputs.n_cols
        base.budget.claim(
            n_samples * n_inputs * values.shape[1:].numel(), 2 * inputs.count_in(base.field[1])
        )
        terms = inputs.take(base.field[1])
        places = base.reach.row[terms.row] * n_inputs + terms.col
        gather = Csr.from_entries(places, terms.row, terms.value, (n_samples * n_inputs, len(values)))
        gradients = (gather @ values).unflatten(0, (n_samples, n_inputs)).transpose(1, 2)
        return gradients.mT if self.transposed else gradients

    def squares(self) -> Tensor:
        """The squared gradients' sum over samples and root columns, in the weight's shape."""
        base, links = _split(self.factor)
        if isinstance(base, Separable) and self._suits_gram(base):
            squares = self._gram_squares(base, links)
        else:
            squares = self._field_squares(base)
        return squares.T if self.transposed else squares

    def field_inputs(self) -> Csr:
        """``(U, D)``: the inputs, aggregated along any deferred links, at the field's rows."""
        base, links = _split(self.factor)
        rows, matrix = base.field[0], self.inputs.matrix
        if links is None:
            links = Csr.diagonal(base.reach.value.new_ones(len(matrix)))
        links = links.take(rows)
        n_dense = len(rows) * matrix.shape[1]
        if self.inputs.is_constant:
            n_sparse = self.inputs.nonzeros.count_in(links.col)
            if n_sparse < n_dense:
                base.budget.claim(n_sparse, n_sparse)
                return links.paths(self.inputs.nonzeros)[0]
        base.budget.claim(n_dense, n_dense // 2)
        return Csr.full(links @ matrix.to_dense())

    def _field_squares(self, base: Paired) -> Tensor:
        reach, place = base.reach, base.field[1]
        if isinstance(base, Separable) and base.basis.ndim == 2:
            # The root's columns differ by one number a sample and unit, so one pass serves all.
            gain = (base.root @ base.basis).square().sum(dim=1)
            base.budget.claim(reach.n_entries * gain.shape[1])
            gate = torch.ones_like(gain[:1]) if base.gate is None else base.gate.index_select(0, place)
            body = reach.value[:, None] * gate
            return field_squares(reach.ptr, place, body, gain, self.field_inputs())
        body = base.values.flatten(1)
        gain = body.new_ones(reach.n_rows, body.shape[1])
        squares = field_squares(reach.ptr, place, body, gain, self.field_inputs())
        return squares.unflatten(1, base.values.shape[1:]).sum(dim=1)

    def _suits_gram(self, base: Separable) -> bool:
        """Whether the Gram tensor is no larger than the factor written out, and worth having."""
        n_rows = max(base.reach.n_cols, len(self.inputs.matrix))
        is_small = n_rows**2 <= base.reach.n_entries * base.root.shape[2]
        return is_small and not base.is_uniform and self.inputs.is_constant

    def _gram_squares(self, base: Separable, links: Csr | None) -> Tensor:
        rows = base.field[0]
        n_outputs, width = base.basis.shape[-2:]
        n_rows = max(base.reach.n_cols, len(self.inputs.matrix))
        base.budget.claim(n_rows**2 * (2 * width + n_outputs**2))
        if links is None:
            return gram_squares(base.gram, None, self.inputs.nonzeros.take(rows))
        return gram_squares(base.gram, links.take(rows).to_dense(), self.inputs.nonzeros)


Share = VectorShare | MatrixShare
