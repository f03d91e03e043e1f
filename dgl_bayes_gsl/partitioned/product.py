"""The sparse product's form on Dask."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dgl_bayes_gsl.ops.product import SparseMatrix
from dgl_bayes_gsl.partitioned.parts import Parts, by_owner, starts_of
from dgl_bayes_gsl.partitioned.rows import PartitionedRows

# A task reads about so many entries of the state, and passes its sums on to the next.
_ENTRIES_AT_ONCE = 2**26


class PartitionedMatrix(NamedTuple):
    """A ``SparseMatrix`` for each part of the rows, whose chunks are the parts of the state."""

    parts: Parts
    sizes: Sequence[int]

    def __matmul__(self, state: Any) -> Any:
        starts = starts_of(state.sizes) * state.shape[1]
        groups = by_owner(starts // _ENTRIES_AT_ONCE, starts[-1] // _ENTRIES_AT_ONCE + 1)
        sums: Any = [None] * len(self.sizes)
        for group in filter(len, groups):
            chunks, first = [state.parts[place] for place in group], int(group[0])
            dtype = state.dtype if group[-1] == len(starts) - 1 else torch.float64
            pairs = zip(self.parts, sums, strict=True)
            sums = Parts.run(product, ((own, chunks, first, start, dtype) for own, start in pairs))
        return PartitionedRows(sums, self.sizes, torch.zeros(0, state.shape[1], dtype=state.dtype))


def product(
    matrix: SparseMatrix, chunks: list[Tensor], first: int, start: Tensor | None, dtype: Any
) -> Tensor:
    return matrix.times(chunks, first, start, dtype)
