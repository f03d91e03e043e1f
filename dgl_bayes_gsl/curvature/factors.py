"""The square-root factor of the curvature, on its way from the outputs to the parameters.

At a tensor ``z`` of the forward pass, the factor is ``G[i, c, j] = ∂(s_icᵀ f_i) / ∂z[j]``: one
vector for each sample ``i``, column ``c`` of its loss Hessian's root, and row ``j`` of ``z``. It is
zero outside the sample's receptive field, so only those (sample, row) *pairs* are stored. Three
forms hold it, and each operation returns the cheapest that stays exact.

Shapes: S samples, K root columns, P pairs, U distinct rows, C outputs, H columns of ``z``.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from dgl_bayes_gsl.curvature.budget import Budget
from dgl_bayes_gsl.ops.csr import Csr
from dgl_bayes_gsl.ops.gram import separable_gram

# Maps ``(M, K, H)`` gradients, which belong to the ``(M,)`` rows given, to ``(M, K, H')``.
RowMap = Callable[[Tensor, Tensor], Tensor]


class Factor(ABC):
    """What a rule can do to the factor. Every method returns a new one."""

    @abstractmethod
    def resolved(self) -> "Paired":
        """The same factor on the pairs of its own tensor."""

    def parts(self) -> tuple["Paired", Csr | None]:
        """The stored pairs, and the links that they are yet to be spread along."""
        return self.resolved(), None

    def scale(self, gate: Tensor) -> "Factor":
        """Multiply entry by entry, by ``(N, H)``, ``(N, 1)``, ``(1, H)`` or ``(1, 1)``."""
        return self.resolved().scale(gate)

    def map_columns(self, function: Callable[[Tensor], Tensor]) -> "Factor":
        """Apply one linear map to the last dimension of every row."""
        return self.resolved().map_columns(function)

    def map_rows(self, function: RowMap) -> "Factor":
        """Apply a linear map that differs from row to row."""
        return self.resolved().map_rows(function)

    def spread(self, links: Csr) -> "Factor":
        """Go back through ``z = links @ x``."""
        base = self.resolved()
        return Deferred(base, base.within_field(links))

    def __add__(self, other: "Factor") -> "Factor":
        first, second = self.resolved(), other.resolved()
        a, b = first.reach, second.reach
        rows, cols = torch.cat([a.row, b.row]), torch.cat([a.col, b.col])
        shape, weights = (a.n_rows, a.n_cols), torch.cat([a.value, b.value])
        if isinstance(first, Separable) and first.is_uniform_with(second):
            return replace(first, reach=Csr.from_entries(rows, cols, weights, shape).merged()[0])
        # Branches of opposite sign must not cancel the reach. Unlike abs, this has slope 1 at 0.
        sizes = weights.where(weights >= 0, -weights)
        reach, slot = Csr.from_entries(rows, cols, sizes, shape).merged()
        values = torch.cat([first.values, second.values])
        first.budget.claim(2 * values.numel())
        slot = slot[rows.argsort(stable=True).argsort()]
        total = values.new_zeros(reach.n_entries, *values.shape[1:]).index_add(0, slot, values)
        return Explicit(reach, first.budget, total)


@dataclass(eq=False)
class Paired(Factor):
    """A factor on stored pairs. ``reach[i, j]`` sums the weights of the paths from j to i."""

    reach: Csr
    budget: Budget

    @property
    @abstractmethod
    def values(self) -> Tensor:
        """``(P, K, H)``."""

    @abstractmethod
    def pooled(self, weight: Tensor) -> Tensor:
        """Each sample's sum over its pairs, weighted by ``(P,)``, as ``(S, K, H)``."""

    def resolved(self) -> "Paired":
        return self

    @cached_property
    def field(self) -> tuple[Tensor, Tensor]:
        """The ``(U,)`` rows that some pair touches, and each pair's place among them."""
        return self.reach.col.unique(return_inverse=True)

    @property
    def field_reach(self) -> Csr:
        """The reach as ``(S, U)``."""
        rows, place = self.field
        return Csr(self.reach.ptr, place, self.reach.value, len(rows))

    def within_field(self, links: Csr) -> Csr:
        """``links`` without the rows beyond the field, if that spares a chunk most of the graph."""
        return links.only(self.field[0]) if 2 * len(self.field[0]) < links.n_rows else links

    def scale(self, gate: Tensor) -> Factor:
        if gate.shape[1] == 1:
            return Deferred(self, Csr.diagonal(gate[:, 0].expand(self.reach.n_cols)), diagonal=True)
        if len(gate) == 1:
            return self.map_columns(lambda block: block * gate)
        return self.map_rows(lambda block, rows: block * gate[rows, None])

    def _paths(self, links: Csr) -> tuple[Csr, Csr]:
        """The reach beyond ``links``, and the matrix that takes old pairs to new ones."""
        self.budget.claim(0, n_indices=2 * links.count_in(self.reach.col))
        paths, origin = self.reach.with_values(torch.ones_like(self.reach.value)).paths(links)
        pairs, slot = paths.merged()
        transfer = Csr.from_entries(
            slot, origin, paths.value, (pairs.n_entries, self.reach.n_entries)
        )
        return pairs.with_values((transfer @ self.reach.value[:, None])[:, 0]), transfer

    def follow(self, links: Csr) -> "Paired":
        """Carry out ``spread(links)``."""
        reach, transfer = self._paths(links)
        self.budget.claim(reach.n_entries * self.values.shape[1:].numel())
        return Explicit(reach, self.budget, transfer @ self.values)


@dataclass(eq=False)
class Explicit(Paired):
    """Every vector written out: the form behind a non-linearity and a further aggregation."""

    stored: Tensor

    @property
    def values(self) -> Tensor:
        return self.stored

    def pooled(self, weight: Tensor) -> Tensor:
        pairs = torch.arange(len(weight), device=weight.device)
        return Csr(self.reach.ptr, pairs, weight, len(weight)) @ self.stored

    def map_columns(self, function: Callable[[Tensor], Tensor]) -> Factor:
        return self.map_rows(lambda block, _: function(block))

    def map_rows(self, function: RowMap) -> Factor:
        width = function(self.stored[:0], self.reach.col[:0]).shape[2]
        self.budget.claim(self.stored.shape[:2].numel() * width)
        return replace(self, stored=function(self.stored, self.reach.col))


@dataclass(eq=False)
class Separable(Paired):
    """``G[i, c, j] = reach[i, j] · (root[i, c] @ basis[j]) ⊙ gate[j]``.

    Samples share the work that depends on the row alone. A two-layer network never leaves this
    form.

    Attributes:
        root: ``(S, K, C)``.
        basis: ``(C, H)`` while all rows share it, then ``(U, C, H)``.
        gate: ``(U, H)``, or None. Only a shared basis has one.
    """

    root: Tensor
    basis: Tensor
    gate: Tensor | None = None

    @property
    def is_uniform(self) -> bool:
        """Whether rows differ by their reach alone."""
        return self.basis.ndim == 2 and self.gate is None

    def is_uniform_with(self, other: Paired) -> bool:
        alike = isinstance(other, Separable) and other.basis is self.basis and other.gate is None
        return alike and self.is_uniform

    @cached_property
    def row_basis(self) -> Tensor:
        """``(U, C, H)``, with the gate folded in."""
        n_rows = len(self.field[0])
        self.budget.claim(n_rows * self.basis.shape[-2:].numel())
        basis = self.basis if self.gate is None else self.basis * self.gate[:, None]
        return basis.expand(n_rows, -1, -1)

    @cached_property
    def values(self) -> Tensor:
        self.budget.claim(2 * self.reach.n_entries * self.basis.shape[-2:].numel())
        root = self.root.index_select(0, self.reach.row) * self.reach.value[:, None, None]
        return root @ self.row_basis.index_select(0, self.field[1])

    @cached_property
    def gram(self) -> Tensor:
        """``Σ_ic G[i, c, j] ⊙ G[i, c, k]`` as ``(U, U, H)``."""
        return separable_gram(self.field_reach.to_dense(), self.root, self.row_basis)

    def pooled(self, weight: Tensor) -> Tensor:
        pool = self.field_reach.with_values(self.reach.value * weight)
        if self.basis.ndim == 3:
            return self.root @ (pool @ self.basis)
        gate = self.root.new_ones(pool.n_cols, 1) if self.gate is None else self.gate
        return (self.root @ self.basis) * (pool @ gate)[:, None]

    def scale(self, gate: Tensor) -> Factor:
        if 1 in gate.shape or self.basis.ndim == 3:
            return super().scale(gate)
        gate = gate.index_select(0, self.field[0])
        return replace(self, gate=gate if self.gate is None else gate * self.gate)

    def map_columns(self, function: Callable[[Tensor], Tensor]) -> Factor:
        if self.is_uniform:
            return replace(self, basis=function(self.basis[None])[0])
        return self.map_rows(lambda block, _: function(block))

    def map_rows(self, function: RowMap) -> Factor:
        return replace(self, basis=function(self.row_basis, self.field[0]), gate=None)

    def follow(self, links: Csr) -> Paired:
        if self.is_uniform:
            return replace(self, reach=self._paths(links)[0])
        return super().follow(links)


@dataclass(eq=False)
class Deferred(Factor):
    """``base`` spread along ``links``, not yet carried out.

    If only a weight matrix lies beyond, it never is: aggregating that matrix's inputs instead
    saves a whole hop of pairs.
    """

    base: Paired
    links: Csr
    diagonal: bool = False

    def resolved(self) -> Paired:
        return self._resolved

    def parts(self) -> tuple[Paired, Csr | None]:
        return self.base, self.links

    @cached_property
    def _resolved(self) -> Paired:
        if not self.diagonal:
            return self.base.follow(self.links)
        reach = self.base.reach
        scale = self.links.value.index_select(0, reach.col)
        scaled = replace(self.base, reach=reach.with_values(reach.value * scale))
        if isinstance(scaled, Explicit):
            self.base.budget.claim(scaled.stored.numel())
            scaled.stored = scaled.stored * scale[:, None, None]
        return scaled

    def scale(self, gate: Tensor) -> Factor:
        if gate.shape[1] != 1:
            return super().scale(gate)
        scale = gate[:, 0].expand(self.links.n_cols).index_select(0, self.links.col)
        return replace(self, links=self.links.with_values(self.links.value * scale))

    def spread(self, links: Csr) -> Factor:
        if not self.diagonal:
            return super().spread(links)
        links = self.base.within_field(links)
        scale = self.links.value.index_select(0, links.row)
        return Deferred(self.base, links.with_values(links.value * scale))
