"""Squared weight gradients when every sample reaches most of a small graph.

With the samples summed into a Gram tensor, ``diag[d, h] = u_dᵀ gram[:, :, h] u_d`` for column d of
the aggregated inputs ``u = links @ x``. As x is sparser than u, the links go onto the Gram tensor.
"""

import numpy as np
import scipy
import torch
from torch import Tensor

from dgl_bayes_gsl.ops import compiled
from dgl_bayes_gsl.ops.compiled import Array, Rows, is_zero, kernel, launch, zeros
from dgl_bayes_gsl.ops.csr import Csr

# Below this share of non-zero weights, sparse loops beat BLAS.
_SPARSE_DENSITY = 0.05


def _is_sparse(links: Tensor) -> bool:
    return int(links.count_nonzero()) < _SPARSE_DENSITY * links.numel()


@kernel
def _sparse_sandwich(first: int, step: int, matrix: Rows, gram: Array, result: Array) -> None:
    (ptr, col, value), width = matrix, gram.shape[2]
    for a in range(first, len(result), step):
        for b in range(a + 1):
            for left in range(ptr[a], ptr[a + 1]):
                for right in range(ptr[b], ptr[b + 1]):
                    j, k, weight = col[left], col[right], value[left] * value[right]
                    for h in range(width):
                        result[a, b, h] += weight * gram[j, k, h]
            for h in range(width):
                result[b, a, h] = result[a, b, h]


def _left_multiply(matrix: Tensor, gram: Tensor) -> Tensor:
    # On these wide shapes NumPy's BLAS measured twice as fast as torch's.
    array = matrix.numpy(force=True)
    array = scipy.sparse.csr_array(array) if _is_sparse(matrix) else array
    product = torch.from_numpy(array @ gram.flatten(1).numpy(force=True))
    return product.unflatten(1, gram.shape[1:])


def _sandwich(matrix: Tensor, gram: Tensor) -> Tensor:
    """``matrix @ gram @ matrixᵀ`` for each h."""
    if not _is_sparse(matrix):
        return _left_multiply(matrix, _left_multiply(matrix, gram).transpose(0, 1))
    rows, result = Csr.nonzeros(matrix), zeros(gram, len(matrix), len(matrix), gram.shape[2])
    launch(_sparse_sandwich, (rows.ptr, rows.col, rows.value), gram, result)
    return result


@kernel
def _sparse_contraction(first: int, step: int, half: Array, upstream: Array, blank: Array) -> Array:
    result = blank.copy()
    for a in range(first, len(half), step):
        for j in range(half.shape[1]):
            if not is_zero(half[a, j]):
                for b in range(len(upstream)):
                    dot = result[j, b]
                    for h in range(half.shape[2]):
                        dot += half[a, j, h] * upstream[a, b, h]
                    result[j, b] = dot
    return result


def _sandwich_gradient(upstream: Tensor, matrix: Tensor, gram: Tensor) -> tuple[Tensor, Tensor]:
    """Entries of ``matrix`` that are zero have one too."""
    half = _left_multiply(matrix, gram)
    if _is_sparse(matrix):
        transposed = launch(_sparse_contraction, half, upstream, zeros(matrix.T))
    else:
        transposed = half.transpose(0, 1).flatten(1) @ upstream.flatten(1).T
    return 2 * transposed.T, _sandwich(matrix.T, upstream)


@kernel
def _shared(j: int, k: int, inputs: Rows, columns: Array, products: Array) -> int:
    """List the columns where rows j and k are both non-zero, and their products; count them."""
    ptr, col, dense = inputs
    count = 0
    for entry in range(ptr[j], ptr[j + 1]):
        # Writing first and counting after avoids a branch that cannot be predicted.
        d = columns[count] = col[entry]
        products[count] = dense[j, d] * dense[k, d]
        count += dense[k, d] != 0
    return count


@kernel
def _forms(first: int, step: int, inputs: Rows, gram: Array, blank: Array) -> Array:
    forms = blank.copy()
    columns, products = np.empty(len(forms), np.int64), np.empty(len(forms), gram.dtype)
    for j in range(first, len(gram), step):
        for k in range(j + 1):
            if is_zero(gram[j, k]):
                continue
            for term in range(_shared(j, k, inputs, columns, products)):
                d, product = columns[term], products[term]
                weight = product if j == k else product + product
                for h in range(gram.shape[2]):
                    forms[d, h] += weight * gram[j, k, h]
    return forms


@kernel
def _forms_backward(first: int, step: int, inputs: Rows, upstream: Array, gram_grad: Array) -> None:
    width = upstream.shape[1]
    columns = np.empty(len(upstream) + 3, np.int64)
    products = np.empty(len(columns), upstream.dtype)
    for j in range(first, len(gram_grad), step):
        for k in range(j + 1):
            count = _shared(j, k, inputs, columns, products)
            # Four terms a pass, padded with zeros, quarter the traffic on the result.
            columns[count : count + 3], products[count : count + 3] = 0, 0
            for t in range(0, count, 4):
                d0, d1, d2, d3 = columns[t], columns[t + 1], columns[t + 2], columns[t + 3]
                x0, x1, x2, x3 = products[t], products[t + 1], products[t + 2], products[t + 3]
                for h in range(width):
                    first_two = x0 * upstream[d0, h] + x1 * upstream[d1, h]
                    gram_grad[j, k, h] += first_two + x2 * upstream[d2, h] + x3 * upstream[d3, h]
            for h in range(width):
                gram_grad[k, j, h] = gram_grad[j, k, h]


def _quadratic_forms(gram: Tensor, *inputs: Tensor) -> Tensor:
    return launch(_forms, inputs, gram, zeros(gram, inputs[2].shape[1], gram.shape[2]))


def _forms_gradient(upstream: Tensor, gram: Tensor, *inputs: Tensor) -> list[Tensor]:
    gram_grad = zeros(gram)
    launch(_forms_backward, inputs, upstream, gram_grad)
    return [gram_grad]


def gram_squares(gram: Tensor, links: Tensor | None, inputs: Csr) -> Tensor:
    """``u_dᵀ gram[:, :, h] u_d`` as ``(D, H)``, for ``u = links @ inputs`` and constant inputs."""
    if not compiled.is_compiled_for(gram):
        u = inputs.to_dense() if links is None else links @ inputs.to_dense()
        return torch.stack([(u * (matrix @ u)).sum(dim=0) for matrix in gram.unbind(2)], dim=1)
    if links is not None:
        gram = compiled.WithGradient.apply(_sandwich, _sandwich_gradient, links.T, gram)
    rows = inputs.ptr, inputs.col, inputs.to_dense()
    return compiled.WithGradient.apply(_quadratic_forms, _forms_gradient, gram, *rows)
