"""Squared weight gradients, one sparse receptive field at a time.

A sample's gradient is ``T[d, h] = Σ_p inputs[row[p], d] · body[p, h]`` over its pairs ``p``. It
exists only for the input columns that its field touches, and when compiled in a scratch block.
"""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dgl_bayes_gsl.ops import compiled
from dgl_bayes_gsl.ops.compiled import Array, Rows, is_zero, kernel, launch, zeros
from dgl_bayes_gsl.ops.csr import Csr
from dgl_bayes_gsl.ops.edge_sums import weighted_sum


@kernel
def _without_zeros(ptr: Array, col: Array, value: Array) -> Rows:
    kept_ptr, kept_col, kept_value = np.zeros_like(ptr), np.empty_like(col), np.empty_like(value)
    count = 0
    for row in range(len(ptr) - 1):
        for entry in range(ptr[row], ptr[row + 1]):
            kept_col[count], kept_value[count] = col[entry], value[entry]
            count += value[entry] != 0
        kept_ptr[row + 1] = count
    return kept_ptr, kept_col, kept_value


@kernel
def _touched(start: int, stop: int, col: Array, slot_of: Array, found: Array) -> int:
    """List the entries whose column has a slot; count them."""
    count = 0
    for entry in range(start, stop):
        # Writing first and counting after avoids a branch that cannot be predicted.
        found[count] = entry
        count += slot_of[col[entry]] >= 0
    return count


@kernel
def _accumulate(
    i: int, pairs: Rows, inputs: Rows, block: Array, slot_of: Array, columns: Array
) -> int:
    """Fill ``block`` with sample i's ``T``, a slot a touched column; return the slots used."""
    (pair_ptr, row, body), (ptr, col, value) = pairs, inputs
    n_slots = 0
    for p in range(pair_ptr[i], pair_ptr[i + 1]):
        if is_zero(body[p]):
            continue
        for entry in range(ptr[row[p]], ptr[row[p] + 1]):
            x, d = value[entry], col[entry]
            slot = slot_of[d]
            if slot < 0:
                slot = slot_of[d] = n_slots
                columns[slot] = d
                n_slots += 1
                for h in range(body.shape[1]):
                    block[slot, h] = x * body[p, h]
            else:
                for h in range(body.shape[1]):
                    block[slot, h] += x * body[p, h]
    return n_slots


@kernel
def _forward(first: int, step: int, pairs: Rows, gain: Array, inputs: Rows, blank: Array) -> Array:
    squares, block = blank.copy(), np.empty_like(blank)
    live = _without_zeros(*inputs)
    slot_of, columns = np.full(len(blank), -1), np.empty(len(blank), np.int64)
    for i in range(first, len(gain), step):
        for slot in range(_accumulate(i, pairs, live, block, slot_of, columns)):
            d = columns[slot]
            slot_of[d] = -1
            for h in range(gain.shape[1]):
                squares[d, h] += gain[i, h] * block[slot, h] * block[slot, h]
    return squares


@kernel
def _backward(
    first: int, step: int, pairs: Rows, gain: Array, inputs: Rows, upstream: Array, grads: Any
) -> Array:
    (pair_ptr, row, body), (ptr, col, value), (gain_grad, body_grad) = pairs, inputs, grads
    value_grad, block = np.zeros_like(value), np.empty_like(upstream)
    slot_of, columns = np.full(len(upstream), -1), np.empty(len(upstream), np.int64)
    live = live_ptr, live_col, live_value = _without_zeros(*inputs)
    width, found = body.shape[1], np.empty_like(col)
    for i in range(first, len(gain), step):
        n_slots = _accumulate(i, pairs, live, block, slot_of, columns)
        for slot in range(n_slots):
            d = columns[slot]
            for h in range(width):
                weighted = upstream[d, h] * block[slot, h]
                gain_grad[i, h] += weighted * block[slot, h]
                block[slot, h] = (weighted + weighted) * gain[i, h]
        # Pairs and entries of value zero have a gradient too, wherever T is not zero.
        for p in range(pair_ptr[i], pair_ptr[i + 1]):
            j = row[p]
            for n in range(_touched(live_ptr[j], live_ptr[j + 1], live_col, slot_of, found)):
                x, slot = live_value[found[n]], slot_of[live_col[found[n]]]
                for h in range(width):
                    body_grad[p, h] += x * block[slot, h]
            if is_zero(body[p]):
                continue
            for n in range(_touched(ptr[j], ptr[j + 1], col, slot_of, found)):
                dot, slot = value_grad[found[n]], slot_of[col[found[n]]]
                for h in range(width):
                    dot += body[p, h] * block[slot, h]
                value_grad[found[n]] = dot
        slot_of[columns[:n_slots]] = -1
    return value_grad


@kernel
def _products(
    first: int, step: int, pairs: Rows, inputs: Rows, variance: Array, products: Array
) -> None:
    n_samples, n_columns, _, width = products.shape
    block = np.empty((len(variance), n_columns * width), products.dtype)
    by_column = block.reshape(len(variance), n_columns, width)
    slot_of, columns = np.full(len(variance), -1), np.empty(len(variance), np.int64)
    live = _without_zeros(*inputs)
    for i in range(first, n_samples, step):
        for slot in range(_accumulate(i, pairs, live, block, slot_of, columns)):
            d = columns[slot]
            slot_of[d] = -1
            for c in range(n_columns):
                for k in range(c + 1):
                    for h in range(width):
                        term = by_column[slot, c, h] * by_column[slot, k, h]
                        products[i, c, k, h] += variance[d, h] * term
        for c in range(n_columns):
            for k in range(c):
                products[i, k, c] = products[i, c, k]


def _written_out(pair_ptr: Tensor, row: Tensor, body: Tensor, inputs: Csr) -> tuple[Csr, Tensor]:
    """The (sample, input column) places that the fields touch, and ``T`` at each."""
    paths, pair = Csr(pair_ptr, row, body.new_ones(len(row)), inputs.n_rows).paths(inputs)
    touched, slot = paths.merged()
    sums = weighted_sum(body.flatten(1), paths.value, pair, slot, touched.n_entries)
    return touched, sums.unflatten(1, body.shape[1:])


def field_products(
    pair_ptr: Tensor, row: Tensor, body: Tensor, inputs: Csr, variance: Tensor
) -> Tensor:
    """``Σ_d variance[d, h] · T_i[d, c, h] · T_i[d, k, h]`` as ``(S, K, K, H)``, without gradient.

    ``body`` is ``(P, K, H)``.
    """
    _, n_columns, width = body.shape
    if not compiled.is_compiled_for(body):
        touched, gradients = _written_out(pair_ptr, row, body, inputs)
        terms = torch.einsum("tch,tkh,th->tckh", gradients, gradients, variance[touched.col])
        return terms.new_zeros(touched.n_rows, *terms.shape[1:]).index_add(0, touched.row, terms)
    products = zeros(body, len(pair_ptr) - 1, n_columns, n_columns, width)
    rows = inputs.ptr, inputs.col, inputs.value
    launch(_products, (pair_ptr, row, body.flatten(1)), rows, variance, products)
    return products


def _squares(n_inputs: int, gain: Tensor, *parts: Tensor) -> Tensor:
    body, value, pair_ptr, row, ptr, col = parts
    blank = zeros(body, n_inputs, body.shape[1])
    return launch(_forward, (pair_ptr, row, body), gain, (ptr, col, value), blank)


def _squares_gradient(upstream: Tensor, gain: Tensor, *parts: Tensor) -> tuple[Tensor, ...]:
    body, value, pair_ptr, row, ptr, col = parts
    grads = zeros(gain), zeros(body)
    return *grads, launch(
        _backward, (pair_ptr, row, body), gain, (ptr, col, value), upstream, grads
    )


def field_squares(pair_ptr: Tensor, row: Tensor, body: Tensor, gain: Tensor, inputs: Csr) -> Tensor:
    """``Σ_i gain[i, h] · T_i[d, h]²`` as ``(D, H)``; sample i owns pairs ``pair_ptr[i:i + 2]``."""
    if not compiled.is_compiled_for(body):
        touched, gradients = _written_out(pair_ptr, row, body, inputs)
        terms = gain[touched.row] * gradients.square()
        return body.new_zeros(inputs.n_cols, body.shape[1]).index_add(0, touched.col, terms)
    parts = gain, body, inputs.value, pair_ptr, row, inputs.ptr, inputs.col
    return compiled.WithGradient.apply(partial(_squares, inputs.n_cols), _squares_gradient, *parts)
