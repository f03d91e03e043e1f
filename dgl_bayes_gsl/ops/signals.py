"""What the features and a graph say about a pair of nodes, without any label."""

import numba
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dgl_bayes_gsl.ops.compiled import Array, Rows, as_arrays, is_compiled_for, kernel
from dgl_bayes_gsl.ops.csr import Csr
from dgl_bayes_gsl.ops.edge_sums import in_pieces, weighted_sum

#: The first four are cosines.
SIGNALS = ("features", "neighbours", "across", "surroundings", "common_neighbour")


def pair_signals(src: Tensor, dst: Tensor, own: Tensor, graph: Csr, residue: float) -> Tensor:
    """``(pairs, len(SIGNALS))``, the same for a pair and its reverse.

    - ``features``: of the two nodes.
    - ``neighbours``: of the sums over their neighbours. Each leaves the other node out, or an edge
      would vouch for itself.
    - ``across``: of each node and the other's sum, averaged.
    - ``surroundings``: of their features smoothed over two hops.
    - ``common_neighbour``: whether they have one.

    Args:
        src: One end of each pair.
        dst: The other.
        own: ``(N, width)`` rows of length 1 or 0.
        graph: A symmetric adjacency, with each row's columns in ascending order.
        residue: What is left of a sum, as a share of the part left out, up to which it is rounding.
    """
    edges = graph.value, graph.row, graph.col, len(own)
    sums = weighted_sum(own, *edges)
    smooth = F.normalize(sums + own)
    rows = own, sums, F.normalize(weighted_sum(smooth, *edges).add_(smooth))
    if is_compiled_for(own):
        arrays = as_arrays(src, dst, rows, (graph.ptr, graph.col, graph.value))
        return torch.from_numpy(_signals(residue, *arrays))
    pieces = in_pieces(own.shape[1] + graph.n_entries // len(own), src, dst)
    return torch.cat([_plain_signals(residue, i, j, rows, graph) for i, j in pieces])


def _plain_signals(residue: float, i: Tensor, j: Tensor, rows: tuple, graph: Csr) -> Tensor:
    (own, sums, smooth), degree, dot = rows, graph.ptr.diff(), torch.linalg.vecdot
    i, j = i.where(degree[i] <= degree[j], j), j.where(degree[i] <= degree[j], i)
    few, link = graph.take(i), graph.at(i, j)[:, None]
    has_common = few.row[graph.at(j[few.row], few.col) > 0].bincount(minlength=len(i)) > 0
    rests = sums[i] - link * own[j], sums[j] - link * own[i]
    rest_i, rest_j = (
        F.normalize(r) * (r.norm(dim=1, keepdim=True) > residue * link) for r in rests
    )
    across = (dot(rest_i, own[j]) + dot(rest_j, own[i])) / 2
    cosines = dot(own[i], own[j]), dot(rest_i, rest_j), across, dot(smooth[i], smooth[j])
    return torch.stack([*cosines, has_common], dim=1)


@kernel
def _signals(residue: float, src: Array, dst: Array, rows: Rows, graph: Rows) -> Array:
    (own, sums, smooth), (starts, neighbours, weight) = rows, graph
    signals = np.empty((len(src), 5), own.dtype)
    rest_i, rest_j = np.empty((2, own.shape[1]), own.dtype)
    for pair in range(len(src)):
        i, j = src[pair], dst[pair]
        if starts[i + 1] - starts[i] > starts[j + 1] - starts[j]:
            i, j = j, i
        # Going through the shorter list and bisecting the longer keeps hubs cheap.
        few, many = neighbours[starts[i] : starts[i + 1]], neighbours[starts[j] : starts[j + 1]]
        place = _find(few, j)
        link = weight[starts[i] + place] if place >= 0 else own.dtype.type(0)
        has_common = False
        for neighbour in few:
            has_common = has_common or _find(many, neighbour) >= 0
        _unit_difference(sums[i], link, own[j], residue, rest_i)
        _unit_difference(sums[j], link, own[i], residue, rest_j)
        signals[pair, 0] = _dot(own[i], own[j])
        signals[pair, 1] = _dot(rest_i, rest_j)
        signals[pair, 2] = (_dot(rest_i, own[j]) + _dot(rest_j, own[i])) / 2
        signals[pair, 3] = _dot(smooth[i], smooth[j])
        signals[pair, 4] = has_common
    return signals


@numba.njit(inline="always")
def _find(ascending: Array, value: int) -> int:
    # ``np.searchsorted`` would take a second to compile, for complex numbers too.
    low, high = 0, len(ascending)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if ascending[middle] < value else (low, middle)
    return low if low < len(ascending) and ascending[low] == value else -1


@numba.njit(inline="always")
def _dot(first: Array, second: Array) -> float:
    total = first.dtype.type(0)
    for column in range(len(first)):
        total += first[column] * second[column]
    return total


@numba.njit(inline="always")
def _unit_difference(total: Array, factor: float, part: Array, residue: float, out: Array) -> None:
    for column in range(len(total)):
        out[column] = total[column] - factor * part[column]
    length = np.sqrt(_dot(out, out))
    # What is left of a lone neighbour is rounding, and has no direction.
    scale = out.dtype.type(1 / length if length > residue * factor else 0)
    for column in range(len(total)):
        out[column] *= scale
