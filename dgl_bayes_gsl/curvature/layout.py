"""How the factor sees a tensor: one dimension is its rows, and the others are flat columns."""

import math
from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from dgl_bayes_gsl.curvature.factors import Factor

Pullback = Callable[[Factor], Factor]


def unchanged(factor: Factor) -> Factor:
    return factor


class Layout(NamedTuple):
    """A tensor's shape, and the dimension of its rows. With None, all of it is one row.

    Rows are what a sample reaches few of: nodes, edges or graphs. They come first, except in a
    tensor that is stacked or transposed.
    """

    shape: tuple[int, ...]
    axis: int | None = 0

    @classmethod
    def of(cls, shape: tuple[int, ...], axis: int | None) -> "Layout":
        """The usual one among the layouts that mean the same."""
        if axis is None or shape[axis] == 1:
            axis = 0 if shape[:1] == (1,) else None
        return cls(shape, axis)

    @property
    def n_rows(self) -> int:
        return 1 if self.axis is None else self.shape[self.axis]

    @property
    def columns(self) -> tuple[int, ...]:
        """The shape of one row."""
        return tuple(size for dim, size in enumerate(self.shape) if dim != self.axis)

    @property
    def width(self) -> int:
        return math.prod(self.columns)

    def among_columns(self, dim: int) -> int:
        """Where a dimension of the tensor lies in ``columns``."""
        return dim - (self.axis is not None and dim > self.axis)

    def rows_first(self, values: Tensor) -> Tensor:
        """``values``, which broadcast to the shape, as ones that broadcast to (rows, *columns)."""
        values = values.reshape((1,) * (len(self.shape) - values.ndim) + values.shape)
        return values[None] if self.axis is None else values.movedim(self.axis, 0)

    def as_matrix(self, values: Tensor) -> Tensor:
        return self.rows_first(values).reshape(self.n_rows, self.width)

    def from_matrix(self, matrices: Tensor) -> Tensor:
        """From ``(..., rows, width)`` to ``(..., *shape)``; a tensor of one row stays a matrix."""
        if self.axis is None:
            return matrices
        first = matrices.ndim - 2
        return matrices.reshape(matrices.shape[:-1] + self.columns).movedim(
            first, first + self.axis
        )

    def as_gate(self, values: Tensor) -> Tensor:
        """``values``, which broadcast to the shape, as the smallest gate that ``scale`` takes."""
        values = self.rows_first(values)
        n_leading = _n_leading(values.shape[1:])
        values = values.expand(-1, *self.columns[:n_leading], *values.shape[1 + n_leading :])
        return values.reshape(len(values), values.shape[1:].numel())

    def broadcast_from(self, shape: tuple[int, ...]) -> "Layout":
        """The layout of an operand of this ``shape``."""
        axis = -1 if self.axis is None else self.axis - (len(self.shape) - len(shape))
        return Layout.of(shape, axis if axis >= 0 else None)

    def to_operand(self, shape: tuple[int, ...], slope: Tensor | None = None) -> Pullback:
        """Back to an operand whose entries each move this tensor's by ``slope`` (None: by one)."""
        gate = None if slope is None else self.as_gate(slope)
        own = Layout((1,) * (len(self.shape) - len(shape)) + shape, self.axis)

        def pullback(factor: Factor) -> Factor:
            if _are_runs(own.columns, self.columns):
                factor = factor.narrowed(own.width) if gate is None else factor.dot(gate, own.width)
            else:
                factor = (factor if gate is None else factor.scale(gate)).map_columns(sum_columns)
            return factor if own.n_rows == self.n_rows else factor.summed()

        def sum_columns(block: Tensor) -> Tensor:
            wide = block.unflatten(2, self.columns)
            return wide.sum_to_size(*block.shape[:2], *own.columns).flatten(2)

        return pullback

    def from_sum(self, columns: tuple[int, ...]) -> Pullback:
        """Back from a sum within each row, which left ``columns`` with ones for what it summed."""
        if _are_runs(columns, self.columns):
            return lambda factor: factor.widened(self.width)

        def repeat(block: Tensor) -> Tensor:
            return block.unflatten(2, columns).expand(-1, -1, *self.columns).flatten(2)

        return lambda factor: factor.map_columns(repeat)


def _n_leading(sizes: tuple[int, ...]) -> int:
    """The number of dimensions before the trailing ones of size 1."""
    return max((dim + 1 for dim, size in enumerate(sizes) if size != 1), default=0)


def _are_runs(narrow: tuple[int, ...], wide: tuple[int, ...]) -> bool:
    """Whether each flat column of ``narrow`` broadcasts to consecutive ones of ``wide``."""
    return narrow[: _n_leading(narrow)] == wide[: _n_leading(narrow)]
