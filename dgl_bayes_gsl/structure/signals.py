"""What the features and the given graph say about a pair of nodes, without any label."""

import dgl
import numba
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dgl_bayes_gsl.graph.edges import Edges
from dgl_bayes_gsl.graph.memory import as_array
from dgl_bayes_gsl.graph.propagation import weighted_sum

#: The first four are cosines.
SIGNALS = ("features", "neighbours", "across", "surroundings", "common_neighbour")


def pair_signals(src: Tensor, dst: Tensor, embedded: Tensor, given: Edges) -> Tensor:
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
        embedded: ``(N, width)`` rows of length 1 or 0.
        given: The given graph, with each edge listed both ways.
    """
    graph = dgl.graph((given.src, given.dst), num_nodes=given.n_nodes)
    sums = weighted_sum(graph, given.weight, embedded)
    smooth = F.normalize(sums + embedded)
    smooth = F.normalize(weighted_sum(graph, given.weight, smooth).add_(smooth))
    starts = F.pad(given.src.bincount(minlength=given.n_nodes).cumsum(dim=0), (1, 0))
    arrays = src, dst, embedded, sums, smooth, starts, given.dst, given.weight
    signals = _signals(*map(as_array, arrays))
    return torch.from_numpy(signals).to(embedded.device)


@numba.njit(cache=True, nogil=True, fastmath={"reassoc"})
def _signals(
    src: np.ndarray,
    dst: np.ndarray,
    own: np.ndarray,
    sums: np.ndarray,
    smooth: np.ndarray,
    starts: np.ndarray,
    neighbours: np.ndarray,
    weight: np.ndarray,
) -> np.ndarray:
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
        _unit_difference(sums[i], link, own[j], rest_i)
        _unit_difference(sums[j], link, own[i], rest_j)
        signals[pair, 0] = _dot(own[i], own[j])
        signals[pair, 1] = _dot(rest_i, rest_j)
        signals[pair, 2] = (_dot(rest_i, own[j]) + _dot(rest_j, own[i])) / 2
        signals[pair, 3] = _dot(smooth[i], smooth[j])
        signals[pair, 4] = has_common
    return signals


@numba.njit(inline="always")
def _find(ascending: np.ndarray, value: int) -> int:
    place = int(np.searchsorted(ascending, value))
    return place if place < len(ascending) and ascending[place] == value else -1


@numba.njit(inline="always")
def _dot(first: np.ndarray, second: np.ndarray) -> float:
    total = first.dtype.type(0)
    for column in range(len(first)):
        total += first[column] * second[column]
    return total


@numba.njit(inline="always")
def _unit_difference(total: np.ndarray, factor: float, part: np.ndarray, out: np.ndarray) -> None:
    for column in range(len(total)):
        out[column] = total[column] - factor * part[column]
    length = np.sqrt(_dot(out, out))
    # What is left of a lone neighbour is rounding, and has no direction.
    scale = out.dtype.type(1 / length if length > 1e-5 * factor else 0)
    for column in range(len(total)):
        out[column] *= scale
