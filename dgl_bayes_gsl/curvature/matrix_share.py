"""The share of a weight matrix, whose gradients are too large to write out for every sample."""

from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor

from dgl_bayes_gsl.curvature.factors import Factor, Paired, Separable
from dgl_bayes_gsl.curvature.shares import Covariance, Share
from dgl_bayes_gsl.ops.csr import Csr
from dgl_bayes_gsl.ops.field_squares import field_products, field_squares
from dgl_bayes_gsl.ops.gram_squares import gram_squares

# A row with this many paths a column is worth the sort that merges them.
_HUB_ROW = 4
# Denser inputs are not worth a compressed copy: the kernels skip zeros in any case.
_MAX_DENSITY = 0.25


@dataclass(eq=False)
class Inputs:
    """The ``(N, D)`` matrix, dense or ``torch.sparse``, that a weight multiplies.

    It outlives the chunks, so what is derived from it is computed once.
    """

    matrix: Tensor
    _rotated: dict[Tensor, "Inputs"] = field(default_factory=dict)

    @property
    def is_constant(self) -> bool:
        """Whether its zeros can be skipped, as no gradient is wanted for them."""
        return not (self.matrix.requires_grad and torch.is_grad_enabled())

    @cached_property
    def is_mostly_zero(self) -> bool:
        matrix = self.matrix
        return matrix.layout != torch.strided or bool(
            matrix.count_nonzero() <= _MAX_DENSITY * matrix.numel()
        )

    @cached_property
    def nonzeros(self) -> Csr:
        return Csr.nonzeros(self.matrix.detach())

    def rotated(self, rotation: Tensor) -> "Inputs":
        if rotation not in self._rotated:
            self._rotated[rotation] = Inputs(self.matrix @ rotation)
        return self._rotated[rotation]


class MatrixShare(Share):
    """A weight in ``z = inputs @ weight``: its gradient is ``Σ_j inputs[j] ⊗ G[i, c, j]``.

    ``transposed`` says that the parameter is stored as ``(H, D)``, as ``nn.Linear`` has it.
    """

    def __init__(self, factor: Factor, inputs: Inputs, transposed: bool) -> None:
        self._base, self._links = factor.parts()
        self._inputs, self._transposed = inputs, transposed

    def gradients(self) -> Tensor:
        base, inputs = self._base, self._field_inputs(self._inputs)
        values, place = base.values, base.field[1]
        shape = base.reach.n_rows, inputs.n_cols
        base.budget.claim(shape[0] * shape[1] * values.shape[1:].numel(), inputs.count_in(place))
        terms = inputs.take(place)
        targets = base.reach.row[terms.row] * inputs.n_cols + terms.col
        gather = Csr.from_entries(
            targets, terms.row, terms.value, (shape[0] * shape[1], len(values))
        )
        gradients = (gather @ values).unflatten(0, shape).transpose(1, 2)
        return self._as_stored(gradients).flatten(2)

    def squares(self) -> Tensor:
        base = self._base
        if isinstance(base, Separable) and self._suits_gram(base):
            return self._as_stored(self._gram_squares(base)).flatten()
        body, head = _body_and_head(base)
        if head is None:
            gain = body.new_ones(base.reach.n_rows, body.shape[1:].numel())
        else:
            gain = head.square().sum(dim=1)
        inputs = self._field_inputs(self._inputs)
        squares = field_squares(base.reach.ptr, base.field[1], body.flatten(1), gain, inputs)
        return self._as_stored(squares.unflatten(1, body.shape[1:]).sum(dim=1)).flatten()

    def kronecker(self, shape: torch.Size) -> list[Tensor]:
        """Fit ``G[i, c, j] ≈ reach[i, j] · g_ic`` by least squares, for gradients of rank 1.

        A path through an attention score has no weight. Before such a layer the reach is the length
        of ``G_ij`` along the largest of node i's, scaled so that its absolute values sum to 1.
        """
        base, n_inputs = self._base, self._inputs.matrix.shape[1]
        if len(shape) != 2 or shape[1 if self._transposed else 0] != n_inputs:
            return super().kronecker(shape)
        reach = base.reach if base.is_weighted else _fitted_reach(base)
        base.budget.claim((len(base.field[0]) + reach.n_rows) * n_inputs)
        pool = base.field_reach.with_values(reach.value)
        pooled_inputs = pool @ self._field_inputs(self._inputs).to_dense()
        fitted = base.pooled(reach.value / _sample_sums(reach, reach.value.square())).flatten(0, 1)
        factors = [pooled_inputs.T @ pooled_inputs, fitted.T @ fitted]
        return factors[::-1] if self._transposed else factors

    def covariances(self, posterior: Covariance) -> Tensor:
        base, inputs = self._base, self._inputs
        n_inputs = inputs.matrix.shape[1]
        shape = (-1, n_inputs) if self._transposed else (n_inputs, -1)
        variance = posterior.variance.view(shape)
        if posterior.rotations:
            if posterior.variance.shape != variance.shape:
                return super().covariances(posterior)
            into, out_of = posterior.rotations[:: -1 if self._transposed else 1]
            inputs = inputs.rotated(into)
            base = base.map_columns(lambda block: block @ out_of).resolved()
        body, head = _body_and_head(base)
        base.budget.claim(base.reach.n_rows * body.shape[1] * body.shape[1:].numel())
        products = field_products(
            base.reach.ptr,
            base.field[1],
            body,
            self._field_inputs(inputs),
            self._as_stored(variance),
        )
        return products.sum(dim=-1) if head is None else (head * products[:, 0]) @ head.mT

    def _as_stored(self, matrices: Tensor) -> Tensor:
        """From ``(..., D, H)`` to the parameter's layout, or back."""
        return matrices.mT if self._transposed else matrices

    def _field_inputs(self, inputs: Inputs) -> Csr:
        """``(U, D)``: the inputs, aggregated along any deferred links, at the field's rows."""
        base, matrix = self._base, inputs.matrix
        rows = base.field[0]
        if self._links is None:
            links = Csr.picking(rows, base.reach.value.new_ones(len(rows)), len(matrix))
        else:
            links = self._links.take(rows)
        n_dense, is_dense = links.n_rows * matrix.shape[1], matrix.layout == torch.strided
        if inputs.is_constant and inputs.is_mostly_zero:
            n_sparse = inputs.nonzeros.count_in(links.col)
            if n_sparse < n_dense or not is_dense:
                base.budget.claim(n_sparse, n_sparse)
                paths = links.paths(inputs.nonzeros)[0]
                # Every sample beside a hub would walk all of the hub's paths again.
                has_hub = bool((paths.ptr.diff() > _HUB_ROW * matrix.shape[1]).any())
                return paths.merged()[0] if has_hub else paths
        base.budget.claim(n_dense, n_dense // 2)
        return Csr.full(links @ matrix.to_dense())

    @property
    def _gram_side(self) -> int:
        return max(self._base.reach.n_cols, len(self._inputs.matrix))

    def _suits_gram(self, base: Separable) -> bool:
        """Whether the Gram tensor is no larger than the factor written out, and worth having."""
        is_small = self._gram_side**2 <= base.reach.n_entries * base.root.shape[2]
        return is_small and not base.is_uniform and self._inputs.is_constant

    def _gram_squares(self, base: Separable) -> Tensor:
        rows, (n_outputs, width) = base.field[0], base.basis.shape[-2:]
        base.budget.claim(self._gram_side**2 * (2 * width + n_outputs**2))
        if self._links is None:
            return gram_squares(base.gram, None, self._inputs.nonzeros.take(rows))
        return gram_squares(base.gram, self._links.take(rows).to_dense(), self._inputs.nonzeros)


def _body_and_head(base: Paired) -> tuple[Tensor, Tensor | None]:
    """The factor as a ``(P, 1, H)`` body times an ``(S, K, H)`` head, or else as a whole body.

    With a head, one pass over the receptive fields serves all K columns of the root.
    """
    if not (isinstance(base, Separable) and base.basis.ndim == 2):
        return base.values, None
    head = base.root @ base.basis
    base.budget.claim(base.reach.n_entries * head.shape[2])
    if base.gate is None:
        return base.reach.value[:, None, None].expand(-1, 1, head.shape[2]), head
    return base.gate.index_select(0, base.field[1]).mul_(base.reach.value[:, None])[:, None], head


def _sample_sums(reach: Csr, sizes: Tensor) -> Tensor:
    """At each pair, the sum of ``sizes`` over its sample's pairs, with 1 in place of 0."""
    sums = sizes.new_zeros(reach.n_rows).index_add(0, reach.row, sizes)
    return sums.where(sums > 0, 1)[reach.row]


def _fitted_reach(base: Paired) -> Csr:
    """Weights for paths that have none: how far each pair points along its sample's largest."""
    reach, values = base.reach, base.values.flatten(1)
    sizes = values.detach().square().sum(dim=1)
    largest = sizes.new_zeros(reach.n_rows).scatter_reduce(0, reach.row, sizes, "amax")
    pairs = torch.arange(len(sizes), device=sizes.device).where(sizes == largest[reach.row], 0)
    chosen = pairs.new_zeros(reach.n_rows).scatter_reduce(0, reach.row, pairs, "amax")
    along = torch.linalg.vecdot(values, values[chosen[reach.row]])
    return reach.with_values(along / _sample_sums(reach, along.abs()))
