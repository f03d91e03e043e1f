"""Constant node features, dense or CSR: their layout, their rows and their product with weights."""

import functools
import warnings
from typing import Any

import numba
import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from dgl_bayes_gsl.graph.memory import as_array

# Measured break-even of a CSR product and its gradient against the dense ones.
_MAX_SPARSE_DENSITY = 0.1


def from_scipy(matrix: Any, like: Tensor) -> Tensor:
    """A CSR copy of any SciPy matrix, with sorted, distinct, non-zero entries."""
    dtype = np.float32 if like.dtype == torch.float32 else np.float64
    matrix = scipy.sparse.csr_array(matrix, dtype=dtype, copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    starts, columns, values = map(torch.from_numpy, (matrix.indptr, matrix.indices, matrix.data))
    return _csr(starts, columns, values.to(like.device, like.dtype), matrix.shape)


def to_scipy(feat: Tensor) -> scipy.sparse.csr_array:
    """CSR ``feat`` for SciPy. On the CPU the two share memory."""
    parts = feat.values(), feat.col_indices(), feat.crow_indices()
    return scipy.sparse.csr_array(tuple(part.numpy(force=True) for part in parts), feat.shape)


def with_values(feat: Tensor, values: Tensor) -> Tensor:
    """CSR ``feat`` with other values in the same places."""
    return _csr(feat.crow_indices(), feat.col_indices(), values, feat.shape)


def take_rows(feat: Tensor, ids: Tensor) -> Tensor:
    """``feat[ids]``, in the layout of ``feat``, at a cost that depends on those rows alone."""
    if not feat.is_sparse_csr:
        return feat.index_select(0, ids)
    return from_scipy(to_scipy(feat)[ids.numpy(force=True)], feat)


def compress(feat: Tensor) -> Tensor:
    """``feat`` as a CSR tensor if it is mostly zeros, and else dense, whichever way it came.

    So equal features give equal results. A dense copy is at most about three times the CSR one.
    """
    n_rows, n_columns = feat.shape
    limit = _MAX_SPARSE_DENSITY * n_rows * n_columns
    if feat.is_sparse_csr:
        return feat.to_dense() if len(feat.values()) > limit else feat
    # NumPy scans several times faster than torch.
    stored = feat.numpy(force=True) != 0
    if np.count_nonzero(stored) > limit:
        return feat
    places = torch.from_numpy(np.flatnonzero(stored)).to(feat.device)
    starts = torch.searchsorted(places, torch.arange(n_rows + 1).to(places) * n_columns)
    return _csr(starts, places % n_columns, feat.take(places), feat.shape)


def multiply(feat: Tensor, weight: Tensor) -> Tensor:
    """``feat @ weight``, differentiable in ``weight`` to any order."""
    if feat.is_sparse_csr and feat.is_cpu:
        return SparseProduct.apply(feat, weight)
    return feat @ weight


class SparseProduct(torch.autograd.Function):
    """Constant CSR features, saved as ``saved_tensors[0]``, times a weight.

    torch transposes a CSR tensor anew in every backward pass, at several times the product's cost.
    """

    @staticmethod
    def forward(ctx: Any, feat: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(feat)
        return _product(feat, weight, transposed=False)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor]:
        return None, _TransposedProduct.apply(*ctx.saved_tensors, grad)


class _TransposedProduct(torch.autograd.Function):
    """``featᵀ @ dense``. Each of the two products is the other's gradient."""

    @staticmethod
    def forward(ctx: Any, feat: Tensor, dense: Tensor) -> Tensor:
        ctx.save_for_backward(feat)
        return _product(feat, dense, transposed=True)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor]:
        return None, SparseProduct.apply(*ctx.saved_tensors, grad)


def _product(feat: Tensor, dense: Tensor, transposed: bool) -> Tensor:
    n_rows, n_inner = feat.shape[::-1] if transposed else feat.shape
    # The compiled loop checks no bounds.
    if dense.ndim != 2 or len(dense) != n_inner or dense.dtype != feat.dtype:
        raise ValueError(
            f"Cannot multiply {feat.dtype} features of shape {(n_rows, n_inner)} "
            f"by {dense.dtype} weights of shape {tuple(dense.shape)}."
        )
    result = dense.new_zeros(n_rows, dense.shape[1])
    tensors = feat.crow_indices(), feat.col_indices(), feat.values(), dense, result
    _add_product(transposed, *map(as_array, tensors))
    return result


@numba.njit(cache=True, nogil=True, fastmath={"contract"})
def _add_product(
    transposed: bool,
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    dense: np.ndarray,
    result: np.ndarray,
) -> None:
    for row in range(len(starts) - 1):
        for entry in range(starts[row], starts[row + 1]):
            # Unsigned indices spare Numba a test for negative ones at every access.
            i, j, value = np.uint64(row), np.uint64(columns[entry]), values[entry]
            if transposed:
                i, j = j, i
            for k in range(dense.shape[1]):
                result[i, k] += value * dense[j, k]


def _csr(starts: Tensor, columns: Tensor, values: Tensor, shape: tuple[int, ...]) -> Tensor:
    _spend_beta_notice()
    starts, columns = (part.to(values.device, torch.long) for part in (starts, columns))
    return torch.sparse_csr_tensor(starts, columns, values, shape, check_invariants=False)


@functools.cache
def _spend_beta_notice() -> None:
    """torch warns at a process's first CSR tensor, which the user did not ask for."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.zeros(1, 1).to_sparse_csr()
