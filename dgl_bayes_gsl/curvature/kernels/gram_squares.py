"""Squared weight gradients when every sample reaches most of a small graph.

With the samples summed into a Gram tensor, ``diag[d, h] = u_dᵀ gram[:, :, h] u_d`` for column d of
the aggregated inputs ``u = links @ x``. As x is sparser than u, the links go onto the Gram tensor.
"""

from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from dgl_bayes_gsl.curvature.csr import Csr
from dgl_bayes_gsl.curvature.kernels.launch import Array, blank, is_zero, kernel, launch, total

# Below this share of non-zero weights, sparse loops beat BLAS.
_SPARSE_DENSITY = 0.05


def _is_sparse(links: Tensor) -> bool:
    return int(links.count_nonzero()) < _SPARSE_DENSITY * links.numel()


@kernel
def _sparse_sandwich(
    first: int, step: int, ptr: Array, col: Array, value: Array, gram: Array, result: Array
) -> None:
    width = gram.shape[2]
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
    product = torch.as_tensor(array @ gram.flatten(1).numpy(force=True), device=gram.device)
    return product.unflatten(1, gram.shape[1:])


def _sandwich(matrix: Tensor, gram: Tensor) -> Tensor:
    """``matrix @ gram @ matrixᵀ`` for each h."""
    if not _is_sparse(matrix):
        return _left_multiply(matrix, _left_multiply(matrix, gram).transpose(0, 1))
    rows = scipy.sparse.csr_array(matrix.numpy(force=True))
    result = blank(gram, len(matrix), len(matrix), gram.shape[2])
    launch(
        _sparse_sandwich,
        *map(torch.as_tensor, (rows.indptr, rows.indices, rows.data)),
        gram,
        result,
    )
    return result.to(gram)


@kernel
def _sparse_contraction(first: int, step: int, half: Array, upstream: Array, zeros: Array) -> Array:
    result = zeros.copy()
    for a in range(first, len(half), step):
        for j in range(half.shape[1]):
            if not is_zero(half[a, j]):
                for b in range(len(upstream)):
                    dot = result[j, b]
                    for h in range(half.shape[2]):
                        dot += half[a, j, h] * upstream[a, b, h]
                    result[j, b] = dot
    return result


class _Congruence(torch.autograd.Function):
    """``linksᵀ gram links`` for each h, with a gradient for links of weight zero too."""

    @staticmethod
    def forward(ctx: Any, gram: Tensor, links: Tensor) -> Tensor:
        ctx.save_for_backward(gram, links)
        return _sandwich(links.T, gram)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor]:
        gram, links = ctx.saved_tensors
        half = _left_multiply(links.T, gram)
        if _is_sparse(links):
            links_grad = total(launch(_sparse_contraction, half, upstream, blank(links)), links)
        else:
            links_grad = half.transpose(0, 1).flatten(1) @ upstream.flatten(1).T
        return _sandwich(links, upstream), 2 * links_grad


@kernel
def _shared(
    j: int, k: int, inputs: tuple[Array, Array, Array], columns: Array, products: Array
) -> int:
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
def _forms(
    first: int, step: int, ptr: Array, col: Array, dense: Array, gram: Array, zeros: Array
) -> Array:
    forms = zeros.copy()
    columns, products = np.empty(len(forms), np.int64), np.empty_like(dense[0])
    for j in range(first, len(gram), step):
        for k in range(j + 1):
            if is_zero(gram[j, k]):
                continue
            for term in range(_shared(j, k, (ptr, col, dense), columns, products)):
                d, product = columns[term], products[term]
                weight = product if j == k else product + product
                for h in range(gram.shape[2]):
                    forms[d, h] += weight * gram[j, k, h]
    return forms


@kernel
def _forms_backward(
    first: int, step: int, ptr: Array, col: Array, dense: Array, upstream: Array, gram_grad: Array
) -> None:
    width = upstream.shape[1]
    columns = np.empty(len(upstream) + 3, np.int64)
    products = np.empty(len(columns), dense.dtype)
    for j in range(first, len(gram_grad), step):
        for k in range(j + 1):
            count = _shared(j, k, (ptr, col, dense), columns, products)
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


class _QuadraticForms(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, gram: Tensor, ptr: Tensor, col: Tensor, dense: Tensor) -> Tensor:
        ctx.save_for_backward(ptr, col, dense)
        zeros = blank(gram, dense.shape[1], gram.shape[2])
        return total(launch(_forms, ptr, col, dense, gram, zeros), gram)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        ptr, col, dense = ctx.saved_tensors
        gram_grad = blank(upstream, len(dense), len(dense), upstream.shape[1])
        launch(_forms_backward, ptr, col, dense, upstream, gram_grad)
        return gram_grad.to(upstream), None, None, None


def gram_squares(gram: Tensor, links: Tensor | None, inputs: Csr) -> Tensor:
    """``u_dᵀ gram[:, :, h] u_d`` as ``(D, H)``, for ``u = links @ inputs`` and constant inputs."""
    if links is not None:
        gram = _Congruence.apply(gram, links)
    return _QuadraticForms.apply(gram, inputs.ptr, inputs.col, inputs.to_dense())
