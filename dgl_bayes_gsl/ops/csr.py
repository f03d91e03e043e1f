"""Sparse matrices whose gradients stay sparse, which those of ``torch.sparse`` do not."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np
import scipy
import torch
import torch.nn.functional as F
from torch import Tensor

from dgl_bayes_gsl.ops.compiled import as_arrays, is_compiled_for

# A dense product is about this many times faster an entry than a sparse one.
_DENSE_SPEEDUP = 8


def _offsets(counts: Tensor) -> Tensor:
    return F.pad(counts.cumsum(0), (1, 0))


def distinct(keys: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """The distinct ``keys``, all below ``size``, in order, and each key's place among them."""
    if size > _DENSE_SPEEDUP * len(keys):
        return keys.unique(return_inverse=True)
    is_seen = keys.new_zeros(size, dtype=torch.bool).index_fill_(0, keys, True)
    return is_seen.nonzero()[:, 0], is_seen.cumsum(0).sub_(1).index_select(0, keys)


@dataclass(eq=False)
class Csr:
    """Compressed rows. A stored zero has a gradient, and entries that share a place add up."""

    ptr: Tensor
    col: Tensor
    value: Tensor
    n_cols: int

    @classmethod
    def from_entries(cls, row: Tensor, col: Tensor, value: Tensor, shape: tuple[int, int]) -> "Csr":
        order = row.argsort(stable=True)
        return cls.from_sorted(row, col[order].long(), value.index_select(0, order), shape)

    @classmethod
    def from_sorted(cls, row: Tensor, col: Tensor, value: Tensor, shape: tuple[int, int]) -> "Csr":
        """From columns and values in the order of their rows. ``row`` is only counted."""
        return cls(_offsets(row.bincount(minlength=shape[0])), col, value, shape[1])

    @classmethod
    def picking(cls, rows: Tensor, value: Tensor, n_cols: int) -> "Csr":
        """The matrix that picks these ``rows`` of another, each times its ``value``."""
        return cls(torch.arange(len(rows) + 1, device=rows.device), rows, value, n_cols)

    @classmethod
    def grouping(cls, group: Tensor, value: Tensor, n_rows: int) -> "Csr":
        """The matrix that adds row j of another, times ``value[j]``, to row ``group[j]``."""
        members = torch.arange(len(group), device=group.device)
        return cls.from_entries(group, members, value, (n_rows, len(group)))

    @classmethod
    def diagonal(cls, value: Tensor) -> "Csr":
        return cls.picking(torch.arange(len(value), device=value.device), value, len(value))

    @classmethod
    def full(cls, matrix: Tensor) -> "Csr":
        """Every entry of a dense matrix, zeros included."""
        n_rows, n_cols = matrix.shape
        ptr = torch.arange(n_rows + 1, device=matrix.device) * n_cols
        col = torch.arange(n_cols, device=matrix.device).repeat(n_rows)
        return cls(ptr, col, matrix.flatten(), n_cols)

    @classmethod
    def nonzeros(cls, matrix: Tensor) -> "Csr":
        """The entries that a dense or ``torch.sparse`` matrix holds."""
        _, n_cols = shape = len(matrix), matrix.shape[1]
        if matrix.layout != torch.strided:
            matrix = matrix.to_sparse_csr()
            ptr, col = matrix.crow_indices().long(), matrix.col_indices().long()
            return cls(ptr, col, matrix.values(), n_cols)
        if is_compiled_for(matrix):  # NumPy scans several times faster.
            places = torch.from_numpy(np.flatnonzero(matrix.numpy(force=True) != 0))
        else:
            places = matrix.flatten().nonzero()[:, 0]
        return cls.from_sorted(places // n_cols, places % n_cols, matrix.take(places), shape)

    @property
    def n_rows(self) -> int:
        return len(self.ptr) - 1

    @property
    def n_entries(self) -> int:
        return len(self.col)

    @cached_property
    def row(self) -> Tensor:
        """The row of each entry."""
        return torch.repeat_interleave(self.ptr.diff())

    def at(self, rows: Tensor, cols: Tensor) -> Tensor:
        """The values at these places, or 0. The entries must be distinct and in order."""
        keys, wanted = self.row * self.n_cols + self.col, rows * self.n_cols + cols
        places = torch.searchsorted(keys, wanted)
        return F.pad(self.value, (0, 1))[places] * (F.pad(keys, (0, 1))[places] == wanted)

    def with_values(self, value: Tensor) -> "Csr":
        return Csr(self.ptr, self.col, value, self.n_cols)

    def count_in(self, rows: Tensor) -> int:
        """The number of entries that ``take(rows)`` would hold."""
        return int(self._counts(rows).sum())

    def _counts(self, rows: Tensor) -> Tensor:
        return self.ptr[1:].index_select(0, rows) - self.ptr.index_select(0, rows)

    def entries_in(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Where each row of ``take(rows)`` starts, and which of the entries it holds."""
        counts = self._counts(rows)
        ptr = _offsets(counts)
        entries = (self.ptr.index_select(0, rows) - ptr[:-1]).repeat_interleave(counts)
        entries += torch.arange(len(entries), device=entries.device)
        return ptr, entries

    def take(self, rows: Tensor) -> "Csr":
        """``self[rows]``."""
        ptr, entries = self.entries_in(rows)
        return Csr(
            ptr, self.col.index_select(0, entries), self.value.index_select(0, entries), self.n_cols
        )

    def only(self, rows: Tensor) -> "Csr":
        """The same shape, with every row emptied but the ascending ``rows``."""
        kept = self.take(rows)
        counts = self.ptr.new_zeros(self.n_rows).index_copy_(0, rows, kept.ptr.diff())
        return Csr(_offsets(counts), kept.col, kept.value, self.n_cols)

    def paths(self, other: "Csr") -> tuple["Csr", Tensor]:
        """``self @ other`` with one entry a path, and the entry of ``self`` that each starts at."""
        steps = other.take(self.col)
        value = self.value.index_select(0, steps.row) * steps.value
        return Csr(steps.ptr[self.ptr], steps.col, value, other.n_cols), steps.row

    def merged(self) -> tuple["Csr", Tensor]:
        """The same matrix with one entry a place, and the new entry of each old one."""
        _, n_cols = shape = self.n_rows, self.n_cols
        places, slot = distinct(self.row * n_cols + self.col, self.n_rows * n_cols)
        value = self.value.new_zeros(len(places)).index_add(0, slot, self.value)
        return Csr.from_sorted(places // n_cols, places % n_cols, value, shape), slot

    def to_dense(self) -> Tensor:
        flat = self.value.new_zeros(self.n_rows * self.n_cols)
        flat = flat.index_add(0, self.row * self.n_cols + self.col, self.value)
        return flat.view(self.n_rows, self.n_cols)

    def __matmul__(self, dense: Tensor) -> Tensor:
        """The product with ``(n_cols, ...)``, as ``(n_rows, ...)``."""
        flat = dense.flatten(1)
        # A dense copy is then both faster to multiply and not much larger.
        if self.n_entries * _DENSE_SPEEDUP >= self.n_rows * self.n_cols:
            product = self.to_dense() @ flat
        else:
            if self.value.requires_grad and not flat.requires_grad:
                flat = flat.detach().requires_grad_()  # torch 2.2 fails on a constant table.
            product = F.embedding_bag(
                self.col,
                flat.contiguous(),
                self.ptr[:-1],
                mode="sum",
                per_sample_weights=self.value,
            )
        return product.unflatten(1, dense.shape[1:])


def sum_of_products(pairs: Sequence[tuple[Csr, Csr]]) -> Csr:
    """``Σ left @ right`` on the CPU, without a gradient or zeros. It never lists the paths."""

    def for_scipy(matrix: Csr) -> Any:
        parts = as_arrays(matrix.value, matrix.col, matrix.ptr)
        return scipy.sparse.csr_array(parts, (matrix.n_rows, matrix.n_cols))

    lefts = [for_scipy(left) for left, _ in pairs]
    sizes = (left.n_rows * max(right.n_rows, right.n_cols) for left, right in pairs)
    is_dense = sum(left.nnz for left in lefts) * _DENSE_SPEEDUP >= sum(sizes)
    # Column by column, SciPy multiplies a dense matrix without copying it.
    total = reduce(
        operator.iadd,
        (
            (left.toarray(order="F") if is_dense else left) @ for_scipy(right)
            for left, (_, right) in zip(lefts, pairs, strict=True)
        ),
    )
    if is_dense:
        return Csr.nonzeros(torch.from_numpy(total).contiguous())
    ptr, col, value = map(torch.from_numpy, (total.indptr, total.indices, total.data))
    return Csr(ptr.long(), col.long(), value, total.shape[1])
