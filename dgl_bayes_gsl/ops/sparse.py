"""Constant matrices, dense or CSR: their layout, their rows and their product with weights."""

import functools
import warnings
from typing import Any

import numpy as np
import scipy
import torch
from torch import Tensor

from dgl_bayes_gsl.ops.compiled import Array, as_array, is_compiled_for, kernel
from dgl_bayes_gsl.ops.csr import Csr
from dgl_bayes_gsl.ops.edge_sums import weighted_sum

# Measured break-even of a CSR product and its gradient against the dense ones.
_MAX_SPARSE_DENSITY = 0.1


def from_scipy(matrix: Any) -> Tensor:
    """A CSR copy of any SciPy matrix, with sorted, distinct, non-zero entries."""
    dtype = np.float32 if matrix.dtype == np.float32 else np.float64
    matrix = scipy.sparse.csr_array(matrix, dtype=dtype, copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    starts, columns, values = map(torch.from_numpy, (matrix.indptr, matrix.indices, matrix.data))
    return _as_tensor(Csr(starts.long(), columns.long(), values, matrix.shape[1]))


def to_scipy(feat: Tensor) -> Any:
    """CSR ``feat`` for SciPy. On the CPU the two share memory."""
    parts = feat.values(), feat.col_indices(), feat.crow_indices()
    return scipy.sparse.csr_array(tuple(map(as_array, parts)), feat.shape)


def stored_values(feat: Tensor) -> Tensor:
    """The entries of dense ``feat``, or those that a CSR one holds."""
    return feat.values() if feat.is_sparse_csr else feat


def with_values(feat: Tensor, values: Tensor) -> Tensor:
    """``feat`` with other ``stored_values``."""
    return _as_tensor(Csr.nonzeros(feat).with_values(values)) if feat.is_sparse_csr else values


def by_entry(columns: Tensor, feat: Tensor) -> Tensor:
    """One number a column, lined up with the ``stored_values`` of ``feat``."""
    return columns[feat.col_indices()] if feat.is_sparse_csr else columns


def row_lengths(feat: Tensor) -> Tensor:
    if not feat.is_sparse_csr:
        return feat.norm(dim=1)
    entries = Csr.nonzeros(feat)
    return entries.value.new_zeros(len(feat)).index_add_(0, entries.row, entries.value**2).sqrt()


def scale_rows(feat: Tensor, factors: Tensor) -> Tensor:
    factors = factors[Csr.nonzeros(feat).row] if feat.is_sparse_csr else factors[:, None]
    return with_values(feat, stored_values(feat) * factors)


def take_rows(feat: Tensor, ids: Tensor) -> Tensor:
    """``feat[ids]``, in the layout of ``feat``, at a cost that depends on those rows alone."""
    if feat.is_sparse_csr:
        return _as_tensor(Csr.nonzeros(feat).take(ids))
    return feat.index_select(0, ids)


def stack_rows(parts: list[Tensor]) -> Tensor:
    """Dense or CSR matrices below each other, in the layout of the first."""
    if not parts[0].is_sparse_csr:
        return torch.cat([part.to_dense() for part in parts])
    return from_scipy(scipy.sparse.vstack([as_scipy(part) for part in parts], "csr"))


def as_scipy(feat: Tensor) -> Any:
    """Dense or CSR ``feat`` as a CSR array."""
    return to_scipy(feat) if feat.is_sparse_csr else scipy.sparse.csr_array(feat.numpy())


def compress(feat: Tensor) -> Tensor:
    """``feat`` as a CSR tensor if it is mostly zeros, and else dense, whichever way it came.

    So equal features give equal results. A dense copy is at most about three times the CSR one.
    """
    if stored_values(feat).count_nonzero() > _MAX_SPARSE_DENSITY * feat.numel():
        return feat.to_dense()
    return feat if feat.is_sparse_csr else _as_tensor(Csr.nonzeros(feat))


def multiply(feat: Tensor, weight: Tensor) -> Tensor:
    """``feat @ weight``, differentiable in ``weight`` to any order."""
    return SparseProduct.apply(feat, weight, False) if feat.is_sparse_csr else feat @ weight


class SparseProduct(torch.autograd.Function):
    """Constant CSR features, or their transpose, times a weight.

    torch transposes a CSR tensor anew in every backward pass, at several times the product's cost.
    """

    @staticmethod
    def forward(ctx: Any, feat: Tensor, dense: Tensor, transposed: bool) -> Tensor:
        ctx.save_for_backward(feat)
        ctx.transposed, matrix = transposed, Csr.nonzeros(feat)
        n_rows, n_inner = feat.shape[::-1] if transposed else feat.shape
        # The compiled loop checks no bounds.
        if dense.ndim != 2 or len(dense) != n_inner or dense.dtype != feat.dtype:
            raise ValueError(
                f"Cannot multiply {feat.dtype} features of shape {(n_rows, n_inner)} "
                f"by {dense.dtype} weights of shape {tuple(dense.shape)}."
            )
        if not is_compiled_for(dense):
            src, dst = (matrix.row, matrix.col) if transposed else (matrix.col, matrix.row)
            return weighted_sum(dense, matrix.value, src, dst, n_rows)
        result = dense.new_zeros(n_rows, dense.shape[1])
        tensors = matrix.ptr, matrix.col, matrix.value, dense, result
        _add_product(transposed, *map(as_array, tensors))
        return result

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor, None]:
        return None, SparseProduct.apply(*ctx.saved_tensors, grad, not ctx.transposed), None


@kernel
def _add_product(
    transposed: bool, starts: Array, columns: Array, values: Array, dense: Array, result: Array
) -> None:
    for row in range(len(starts) - 1):
        for entry in range(starts[row], starts[row + 1]):
            # Unsigned indices spare Numba a test for negative ones at every access.
            i, j, value = np.uint64(row), np.uint64(columns[entry]), values[entry]
            if transposed:
                i, j = j, i
            for k in range(dense.shape[1]):
                result[i, k] += value * dense[j, k]


def _as_tensor(matrix: Csr) -> Tensor:
    _spend_beta_notice()
    parts = matrix.ptr, matrix.col, matrix.value, (matrix.n_rows, matrix.n_cols)
    return torch.sparse_csr_tensor(*parts, check_invariants=False)


@functools.cache
def _spend_beta_notice() -> None:
    """torch warns at a process's first CSR tensor, which the user did not ask for."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.zeros(1, 1).to_sparse_csr()
