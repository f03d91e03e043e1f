"""The sparse product behind every block of features, and its form in memory."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
import torch
from torch import Tensor

from dgl_bayes_gsl.ops.compiled import Array, as_array, kernel
from dgl_bayes_gsl.ops.intrinsics import prefetch

# The sums of so many rows stay in the cache.
_BAND = 1024
# How many entries ahead rows are fetched, and how many of their numbers a cache line holds.
_AHEAD, _LINE = 16, 16


class Product(Protocol):
    def __matmul__(self, state: Any, /) -> Any:
        """The product of a sparse matrix and ``state``."""


class SparseMatrix(NamedTuple):
    """Entries by band of rows, and within a band by the chunk of the state that they read.

    Sums are taken in float64. Rounded to float32, they then do not depend on the entries' order,
    so a tree's threshold falls the same way however the graph is ordered or partitioned.

    Attributes:
        starts: Where the entries of each band and chunk begin.
        row: Within the band, as ``column`` is within the chunk.
        chunks: The columns at which those begin.
    """

    starts: Array
    row: Array
    column: Array
    weight: Array
    n_rows: int
    chunks: Array

    @classmethod
    def of(
        cls, row: Tensor, column: Tensor, weight: Tensor, n_rows: int, chunks: Any = (0,)
    ) -> Self:
        """No id is checked."""
        rows, columns, weights = map(as_array, (row, column, weight))
        chunk = np.searchsorted(chunks, columns, side="right") - 1
        n_tiles, tile = -(-n_rows // _BAND) * len(chunks), rows // _BAND * len(chunks) + chunk
        # NumPy sorts short integers in linear time.
        order = tile.astype(np.min_scalar_type(n_tiles)).argsort(kind="stable")
        starts = np.append(0, np.bincount(tile, minlength=n_tiles).cumsum())
        within = (
            (rows % _BAND).astype(np.uint16),
            (columns - np.take(chunks, chunk)).astype(np.uint32),
        )
        return cls(
            starts, within[0][order], within[1][order], weights[order], n_rows, np.asarray(chunks)
        )

    def __matmul__(self, state: Tensor) -> Tensor:
        return self.times([state], 0, None, state.dtype)

    def entries(self) -> tuple[Tensor, Tensor]:
        """Their rows and their columns in the whole matrix."""
        bands, chunks = np.divmod(np.arange(len(self.starts) - 1), len(self.chunks))
        starts = (
            part.repeat(np.diff(self.starts)) for part in (bands * _BAND, self.chunks[chunks])
        )
        rows, columns = map(np.add, starts, (self.row, self.column))
        return torch.from_numpy(rows), torch.from_numpy(columns)

    def times(
        self, chunks: Sequence[Tensor], first: int, start: Tensor | None, dtype: torch.dtype
    ) -> Tensor:
        """Any ``start``, plus the product with some ``chunks`` of a state from the ``first`` on."""
        width, states = chunks[0].shape[1], [as_array(chunk).reshape(-1) for chunk in chunks]
        result = np.empty((self.n_rows, width), torch.empty(0, dtype=dtype).numpy().dtype)
        starts = self.starts.tolist()
        for band, top in enumerate(range(0, self.n_rows, _BAND)):
            rows = slice(top, top + _BAND)
            total = np.zeros(result[rows].shape) if start is None else start[rows].numpy().copy()
            for tile, state in enumerate(states, band * len(self.chunks) + first):
                own = slice(starts[tile], starts[tile + 1])
                _add(self.row[own], self.column[own], self.weight[own], state, total)
            result[rows] = total
        return torch.from_numpy(result)


@kernel
def _add(row: Array, column: Array, weight: Array, state: Array, total: Array) -> None:
    # Unsigned indices spare Numba a test for negative ones at every access.
    index, width, last = np.uint64, np.uint64(total.shape[1]), len(row) - 1
    for entry in range(len(row)):
        later = column[index(min(entry + _AHEAD, last))] * width
        for offset in range(0, total.shape[1], _LINE):
            prefetch(state, later + index(offset))
        i, first, strength = row[entry], column[entry] * width, np.float64(weight[entry])
        for k in range(width):
            total[i, k] += strength * state[first + k]
