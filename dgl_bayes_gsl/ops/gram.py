"""The Gram tensor of a separable factor: ``gram[j, k, h] = Σ_ic G[i, c, j, h] · G[i, c, k, h]``.

It is symmetric in j and k, and so is every gradient that reaches it; the loops rely on both.
"""

import numpy as np
import torch
from torch import Tensor

from dgl_bayes_gsl.ops.compiled import Array, WithGradient, is_compiled_for, kernel, launch, zeros


@kernel
def _forward(first: int, step: int, coupling: Array, basis: Array, gram: Array) -> None:
    n_rows, n_outputs, width = basis.shape
    for j in range(first, n_rows, step):
        for k in range(j + 1):
            for r in range(n_outputs):
                for s in range(n_outputs):
                    weight = coupling[j, r, k, s]
                    if weight != 0:
                        for h in range(width):
                            gram[j, k, h] += weight * basis[j, r, h] * basis[k, s, h]
                        for h in range(width):
                            gram[k, j, h] = gram[j, k, h]


@kernel
def _backward(
    first: int, step: int, coupling: Array, basis: Array, upstream: Array, coupling_grad: Array
) -> Array:
    n_rows, n_outputs, width = basis.shape
    basis_grad = np.zeros_like(basis)
    for j in range(first, n_rows, step):
        for k in range(j + 1):
            for r in range(n_outputs):
                for s in range(n_outputs):
                    dot = basis.dtype.type(0)
                    for h in range(width):
                        dot += upstream[j, k, h] * basis[j, r, h] * basis[k, s, h]
                    coupling_grad[j, r, k, s] = coupling_grad[k, s, j, r] = dot
                    weight = coupling[j, r, k, s]
                    if weight != 0:
                        weight += weight if j != k else basis.dtype.type(0)
                        for h in range(width):
                            basis_grad[j, r, h] += weight * upstream[j, k, h] * basis[k, s, h]
                        for h in range(width):
                            basis_grad[k, s, h] += weight * upstream[j, k, h] * basis[j, r, h]
    return basis_grad


def _gram(coupling: Tensor, basis: Tensor) -> Tensor:
    gram = zeros(basis, len(basis), len(basis), basis.shape[2])
    launch(_forward, coupling, basis, gram)
    return gram


def _gram_gradient(upstream: Tensor, coupling: Tensor, basis: Tensor) -> tuple[Tensor, Tensor]:
    coupling_grad = zeros(coupling)
    return coupling_grad, launch(_backward, coupling, basis, upstream, coupling_grad)


def separable_gram(reach: Tensor, root: Tensor, basis: Tensor) -> Tensor:
    """``(U, U, H)`` from an ``(S, U)`` reach, an ``(S, K, C)`` root and a ``(U, C, H)`` basis."""
    weighted = reach[:, None, :, None] * (root.mT @ root)[:, :, None, :]
    coupling = torch.tensordot(reach, weighted, dims=([0], [0]))
    if not is_compiled_for(basis):
        return torch.einsum("jrks,jrh,ksh->jkh", coupling, basis, basis)
    return WithGradient.apply(_gram, _gram_gradient, coupling, basis)
