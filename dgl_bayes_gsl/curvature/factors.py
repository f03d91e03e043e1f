"""The square-root factor of the curvature, on its way from the outputs to the parameters.

At a tensor ``z`` of the forward pass, the factor is ``G[i, c, j] = ∂(s_icᵀ f_i) / ∂z[j]``: one
vector for each sample ``i``, column ``c`` of its loss Hessian's root, and row ``j`` of ``z``. It is
zero outside the sample's receptive field, so only those (sample, row) *pairs* are stored. Three
forms hold it, and each operation returns the cheapest that stays exact.

Shapes: S samples, K root columns, P pairs, U distinct rows, C outputs, H columns of ``z``.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from enum import Enum
from functools import cached_property

import torch
from torch import Tensor

from dgl_bayes_gsl.curvature.budget import Budget
from dgl_bayes_gsl.ops.compiled import is_compiled_constant
from dgl_bayes_gsl.ops.csr import Csr, distinct, sum_of_products
from dgl_bayes_gsl.ops.gram import separable_gram
from dgl_bayes_gsl.ops.path_sums import Paths, narrow, path_sums, widen

# Maps ``(M, K, H)`` gradients, which belong to the ``(M,)`` rows given, to ``(M, K, H')``.
RowMap = Callable[[Tensor, Tensor], Tensor]


class Factor(ABC):
    """What a rule can do to the factor. Every method returns a new one."""

    @property
    @abstractmethod
    def width(self) -> int:
        """H."""

    @abstractmethod
    def resolved(self) -> "Paired":
        """The same factor on the pairs of its own tensor."""

    @abstractmethod
    def deferred(self) -> "Deferred":
        """The same factor as pairs and links."""

    def parts(self) -> tuple["Paired", Csr | None]:
        """The stored pairs, and the links that they are yet to be spread along."""
        return self.resolved(), None

    def scale(self, gate: Tensor) -> "Factor":
        """Multiply by a gate with N rows or one, and a column for each equal run of columns."""
        return self.resolved().scale(gate)

    def dot(self, gate: Tensor, width: int) -> "Factor":
        """``scale(gate)``, with runs of columns summed until ``width`` are left."""
        return self.scale(gate).narrowed(width)

    def narrowed(self, width: int) -> "Factor":
        """Sum runs of columns until ``width`` are left."""
        return self if width == self.width else self.map_columns(lambda g: narrow(g, width))

    def widened(self, width: int) -> "Factor":
        """Repeat each column until there are ``width``."""
        return self if width == self.width else self.resolved().widened(width)

    def map_columns(self, function: Callable[[Tensor], Tensor]) -> "Factor":
        """Apply one linear map to the last dimension of every row."""
        return self.resolved().map_columns(function)

    def map_rows(self, function: RowMap) -> "Factor":
        """Apply a linear map that differs from row to row."""
        return self.resolved().map_rows(function)

    def spread(self, links: Csr) -> "Deferred":
        """Go back through ``z = links @ x``."""
        base = self.resolved()
        return Deferred(base, base.within_field(links))

    def ungroup(self, links: Csr) -> "Factor":
        """``spread`` along a ``Csr.grouping``, as from nodes to the edges that enter them."""
        return replace(self.spread(links), kind=Links.GROUPING)

    def unpick(self, links: Csr) -> "Factor":
        """``spread`` along a ``Csr.picking``, as from edges to their sources."""
        return self.spread(links).resolved()

    def summed(self) -> "Factor":
        """The sum over the rows, as the factor at a tensor of one row."""
        base, links = self.parts()
        weight = torch.ones_like(base.reach.value)
        if links is not None:
            row_sums = weight.new_zeros(links.n_rows).index_add(0, links.row, links.value)
            weight = row_sums.index_select(0, base.reach.col)
        sums = base.pooled(weight)
        reach = Csr.picking(base.reach.col.new_zeros(len(sums)), sums.new_ones(len(sums)), 1)
        return Explicit(reach, base.budget, sums, is_weighted=base.is_weighted)

    def __add__(self, other: "Factor") -> "Factor":
        return total([self, other])


@dataclass(eq=False)
class Paired(Factor):
    """A factor on stored pairs.

    ``reach[i, j]`` sums the weights of the paths from j to i, if it ``is_weighted``. A path through
    the weight of a message, such as an attention score, has none.
    """

    reach: Csr
    budget: Budget
    _: KW_ONLY
    is_weighted: bool = True

    @property
    @abstractmethod
    def values(self) -> Tensor:
        """``(P, K, H)``."""

    @abstractmethod
    def pooled(self, weight: Tensor) -> Tensor:
        """Each sample's sum over its pairs, weighted by ``(P,)``, as ``(S, K, H)``."""

    @property
    def is_uniform(self) -> bool:
        """Whether rows differ by their reach alone."""
        return False

    def resolved(self) -> "Paired":
        return self

    def deferred(self) -> "Deferred":
        ones = self.reach.value.new_ones(self.reach.n_cols)
        return Deferred(self, Csr.diagonal(ones), Links.DIAGONAL)

    @cached_property
    def field(self) -> tuple[Tensor, Tensor]:
        """The ``(U,)`` rows that some pair touches, and each pair's place among them."""
        return distinct(self.reach.col, self.reach.n_cols)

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
            return Deferred(
                self, Csr.diagonal(gate[:, 0].expand(self.reach.n_cols)), Links.DIAGONAL
            )
        if len(gate) == 1:
            return self.map_columns(lambda block: block * widen(gate, self.width))
        return self.map_rows(lambda block, rows: block * widen(gate[rows, None], self.width))

    def widened(self, width: int) -> Factor:
        if width == self.width:
            return self
        if self.is_uniform:
            return self.map_columns(lambda block: widen(block, width))
        links = self.within_field(self.deferred().links)
        return Deferred(self, links, Links.GROUPING, repeats=width // self.width)


@dataclass(eq=False)
class Explicit(Paired):
    """Every vector written out: the form behind a non-linearity and a further aggregation."""

    stored: Tensor

    @property
    def width(self) -> int:
        return self.stored.shape[2]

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
    def width(self) -> int:
        return self.basis.shape[-1]

    @property
    def is_uniform(self) -> bool:
        return self.basis.ndim == 2 and self.gate is None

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
        gate = widen(gate.index_select(0, self.field[0]), self.width)
        return replace(self, gate=gate if self.gate is None else gate * self.gate)

    def map_columns(self, function: Callable[[Tensor], Tensor]) -> Factor:
        if self.is_uniform:
            return replace(self, basis=function(self.basis[None])[0])
        return self.map_rows(lambda block, _: function(block))

    def map_rows(self, function: RowMap) -> Factor:
        return replace(self, basis=function(self.row_basis, self.field[0]), gate=None)


class Links(Enum):
    """What is known of a deferred factor's links. In the first two, no paths meet."""

    DIAGONAL = 1
    GROUPING = 2
    ANY = 3


@dataclass(eq=False)
class Deferred(Factor):
    """``base`` spread along ``links``, not yet carried out.

    If only a weight matrix lies beyond, it never is: aggregating that matrix's inputs instead
    saves a whole hop of pairs. At a tensor of messages it seldom is: what is done to an edge's
    message is noted on its link.

    Attributes:
        gate: For each link, what ``scale`` would take for a row. None stands for ones.
        repeats: How many columns each of the base's stands for.
    """

    base: Paired
    links: Csr
    kind: Links = Links.ANY
    gate: Tensor | None = None
    repeats: int = 1

    @property
    def width(self) -> int:
        return self.base.width * self.repeats

    @property
    def only_weighs(self) -> bool:
        """Whether a link treats all columns alike."""
        return self.gate is None and self.repeats == 1

    def resolved(self) -> Paired:
        return self._resolved

    def deferred(self) -> "Deferred":
        return self

    def parts(self) -> tuple[Paired, Csr | None]:
        return (self.base, self.links) if self.only_weighs else super().parts()

    @cached_property
    def _resolved(self) -> Paired:
        if self.kind is not Links.DIAGONAL:
            return _carried_out([self], self.width)
        reach = self.base.reach
        scale = self.links.value.index_select(0, reach.col)
        scaled = replace(self.base, reach=reach.with_values(reach.value * scale))
        if isinstance(scaled, Explicit):
            self.base.budget.claim(scaled.stored.numel())
            scaled.stored = scaled.stored * scale[:, None, None]
        return scaled

    def scale(self, gate: Tensor) -> Factor:
        stays_separable = self.only_weighs and self.base.is_uniform
        if gate.shape[1] == 1 or (self.kind is Links.GROUPING and not stays_separable):
            return self._gated(gate)
        return super().scale(gate)

    def dot(self, gate: Tensor, width: int) -> Factor:
        if self.kind is not Links.GROUPING or width == self.width:
            return super().dot(gate, width)
        return replace(_carried_out([self._gated(gate)], width), is_weighted=False)

    def widened(self, width: int) -> Factor:
        if self.kind is not Links.GROUPING:
            return super().widened(width)
        return replace(self, repeats=width // self.base.width)

    def spread(self, links: Csr) -> "Deferred":
        if self.kind is not Links.DIAGONAL:
            return super().spread(links)
        links = self.base.within_field(links)
        scale = self.links.value.index_select(0, links.row)
        return Deferred(self.base, links.with_values(links.value * scale))

    def unpick(self, links: Csr) -> Factor:
        if self.kind is not Links.GROUPING:
            return super().unpick(links)
        return replace(self, links=self.links.paths(links)[0], kind=Links.ANY)

    def summed(self) -> Factor:
        if self.only_weighs:
            return super().summed()
        links = self.links
        to_one_row = Csr(links.ptr, torch.zeros_like(links.col), links.value, 1)
        return replace(self, links=to_one_row, kind=Links.ANY).resolved()

    def _gated(self, gate: Tensor) -> "Deferred":
        links = self.links
        self.base.budget.claim(links.n_entries * (gate.shape[1] - 1))
        gate = gate.expand(links.n_cols, -1).index_select(0, links.col)
        if gate.shape[1] == 1:
            return replace(self, links=links.with_values(links.value * gate[:, 0]))
        if self.gate is not None:
            width = math.lcm(gate.shape[1], self.gate.shape[1])
            gate = widen(gate, width) * widen(self.gate, width)
        return replace(self, gate=gate)


def total(factors: Sequence[Factor]) -> Factor:
    """The sum of the factors that reach one tensor by different branches."""
    if len(factors) == 1:
        return factors[0]
    return _carried_out([factor.deferred() for factor in factors], factors[0].width)


def _carried_out(terms: Sequence[Deferred], width: int) -> Paired:
    """The sum of ``terms`` on the pairs of their tensor, narrowed to ``width``."""
    first = terms[0].base
    _, n_rows = shape = first.reach.n_rows, terms[0].links.n_cols
    stays_uniform = width == first.width and _share_a_basis(terms)
    products = [(term.base.reach, term.links) for term in terms]
    if stays_uniform and is_compiled_constant(*(m.value for pair in products for m in pair)):
        size = min(math.prod(shape), sum(b.count_in(a.col) for a, b in products))
        first.budget.claim(size, size)
        return replace(first, reach=sum_of_products(products))
    origins, links, keys, weights = zip(*map(_paths, terms), strict=True)
    places, slot = distinct(torch.cat(keys), math.prod(shape))
    slots = slot.split([len(key) for key in keys])
    reaches = [
        w.new_zeros(len(places)).index_add(0, s, w) for s, w in zip(slots, weights, strict=True)
    ]

    def with_reach(parts: list[Tensor]) -> Csr:
        return Csr.from_sorted(places // n_rows, places % n_rows, sum(parts[1:], parts[0]), shape)

    if stays_uniform:
        return replace(first, reach=with_reach(reaches))
    if len(terms) > 1:
        # Branches of opposite sign must not cancel the reach. Unlike abs, this has slope 1 at 0.
        reaches = [reach.where(reach >= 0, -reach) for reach in reaches]
    bundles = [_bundle(*route, width) for route in zip(terms, origins, links, strict=True)]
    n_sums = 1 if all(paths.is_compiled for paths in bundles) else len(bundles)
    first.budget.claim(n_sums * len(places) * bundles[0].blocks.shape[1] * width)
    values = path_sums(bundles, slots, len(places), width)
    is_weighted = all(term.base.is_weighted for term in terms)
    return Explicit(with_reach(reaches), first.budget, values, is_weighted=is_weighted)


def _share_a_basis(terms: Sequence[Deferred]) -> bool:
    bases = {id(getattr(term.base, "basis", None)) for term in terms}
    return len(bases) == 1 and all(term.only_weighs and term.base.is_uniform for term in terms)


def _paths(term: Deferred) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Each path's pair of the base, its link, the place of the pair it ends at, and its weight."""
    reach, links = term.base.reach, term.links
    term.base.budget.claim(0, n_indices=2 * links.count_in(reach.col))
    ptr, link = links.entries_in(reach.col)
    origin = torch.repeat_interleave(ptr.diff())
    place = (reach.row * links.n_cols).index_select(0, origin) + links.col.index_select(0, link)
    return (
        origin,
        link,
        place,
        reach.value.index_select(0, origin) * links.value.index_select(0, link),
    )


def _bundle(term: Deferred, origin: Tensor, link: Tensor, width: int) -> Paths:
    gate = term.links.value[:, None] * (1 if term.gate is None else term.gate)
    paths = Paths(term.base.values, gate, origin, link, term.width)
    if not paths.only_weighs(width):
        n_rows = len(gate) if paths.is_compiled else 2 * len(origin) * paths.blocks.shape[1]
        term.base.budget.claim(n_rows * term.width)
    return paths
