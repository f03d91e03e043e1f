"""Squared weight gradients when every sample reaches most of a small graph.

The samples are summed first, into ``gram[j, k, h] = Σ_ic G[i, c, j, h] · G[i, c, k, h]``. Then
``diag[d, h] = x_dᵀ gram[:, :, h] x_d`` for input column ``x_d``. Every Gram tensor here is
symmetric in j and k, and so is every gradient with respect to one; the loops rely on both.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from dgl_bayes_gsl.curvature.csr import Csr
from dgl_bayes_gsl.curvature.kernels.launch import blank, kernel, launch, total

Array = np.ndarray


@kernel
def _gram(first: int, step: int, coupling: Array, basis: Array, gram: Array) -> None:
    n_rows, n_outputs, width = basis.shape
    mixed = np.empty_like(basis[0, 0])
    for j in range(first, n_rows, step):
        for k in range(j + 1):
            for r in range(n_outputs):
                mixed[:] = 0
                for s in range(n_outputs):
                    weight = coupling[j, r, k, s]
                    for h in range(width):
                        mixed[h] += weight * basis[k, s, h]
                for h in range(width):
                    gram[j, k, h] += basis[j, r, h] * mixed[h]
            for h in range(width):
                gram[k, j, h] = gram[j, k, h]


class _SeparableGram(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, coupling: Tensor, basis: Tensor) -> Tensor:
        ctx.save_for_backward(coupling, basis)
        gram = blank(basis, len(basis), len(basis), basis.shape[2])
        launch(_gram, coupling, basis, gram)
        return gram.to(basis)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor]:
        coupling, basis = ctx.saved_tensors
        coupling_grad, basis_grad = torch.empty_like(coupling), torch.empty_like(basis)
        for j in range(len(basis)):  # Row by row, the product below stays in cache.
            weighted = (upstream[j, :, None] * basis).flatten(0, 1)
            coupling_grad[j] = (basis[j] @ weighted.T).view_as(coupling[j])
            basis_grad[j] = coupling[j].flatten(1) @ weighted
        return coupling_grad, 2 * basis_grad


def separable_gram(reach: Tensor, root: Tensor, basis: Tensor) -> Tensor:
    """The Gram tensor of a factor with ``(S, U)`` reach, ``(S, K, C)`` root, ``(U, C, H)`` basis."""
    hessians = root.mT @ root
    weighted = reach[:, None, :, None] * hessians[:, :, None, :]
    return _SeparableGram.apply(torch.tensordot(reach, weighted, dims=([0], [0])), basis)


class _Congruence(torch.autograd.Function):
    """``linksᵀ gram links`` for each h. Symmetry saves one of autograd's four backward products."""

    @staticmethod
    def forward(ctx: Any, gram: Tensor, links: Tensor) -> Tensor:
        half = _left_multiply(links.T, gram)
        ctx.save_for_backward(half, links)
        return _left_multiply(links.T, half.transpose(0, 1))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor]:
        half, links = ctx.saved_tensors
        gram_grad = _left_multiply(links, _left_multiply(links, upstream).transpose(0, 1))
        return gram_grad, 2 * half.flatten(1) @ upstream.flatten(1).T


def _left_multiply(matrix: Tensor, batch: Tensor) -> Tensor:
    return torch.bmm(matrix.expand(len(batch), -1, -1), batch)


@kernel
def _forms(
    first: int,
    step: int,
    ptr: Array,
    col: Array,
    value: Array,
    inputs: Array,
    gram: Array,
    forms: Array,
) -> Array:
    forms = forms.copy()
    for j in range(first, len(gram), step):
        for entry in range(ptr[j], ptr[j + 1]):
            d = col[entry]
            for k in range(j + 1):
                product = value[entry] * inputs[d, k]
                if product != 0:
                    weight = product if j == k else product + product
                    for h in range(gram.shape[2]):
                        forms[d, h] += weight * gram[j, k, h]
    return forms


@kernel
def _forms_backward(
    first: int,
    step: int,
    ptr: Array,
    col: Array,
    value: Array,
    inputs: Array,
    upstream: Array,
    gram_grad: Array,
) -> None:
    width = upstream.shape[1]
    for j in range(first, len(gram_grad), step):
        for entry in range(ptr[j], ptr[j + 1]):
            d = col[entry]
            for k in range(j + 1):
                product = value[entry] * inputs[d, k]
                if product != 0:
                    for h in range(width):
                        gram_grad[j, k, h] += product * upstream[d, h]
        for k in range(j):
            for h in range(width):
                gram_grad[k, j, h] = gram_grad[j, k, h]


class _QuadraticForms(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, gram: Tensor, *inputs: Tensor) -> Tensor:
        ctx.save_for_backward(*inputs)
        ctx.shape = gram.shape
        return total(launch(_forms, *inputs, gram, blank(gram, len(inputs[3]), gram.shape[2])), gram)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        gram_grad = blank(upstream, *ctx.shape)
        launch(_forms_backward, *ctx.saved_tensors, upstream, gram_grad)
        return gram_grad.to(upstream), None, None, None, None


def gram_squares(gram: Tensor, links: Tensor | None, inputs: Csr) -> Tensor:
    """``u_dᵀ gram[:, :, h] u_d`` as ``(D, H)``, for ``u = links @ inputs`` and constant inputs."""
    if links is not None:
        gram = _Congruence.apply(gram, links)
    return _QuadraticForms.apply(gram, inputs.ptr, inputs.col, inputs.value, inputs.to_dense().T)
