"""Seeded attributed graphs with planted classes and a known share of false edges."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from benchmarks.datasets import Split

N_CLASSES, N_FEATURES, MEAN_DEGREE = 8, 64, 10
# Each class's mean is this far along its own direction, in unit noise. On features alone, a
# linear classifier then gets about 58 % from 2,000 labels, and 42 % from 200.
SIGNAL = 1.75
TRAIN_SHARE, VAL_SHARE, TEST_SHARE = 0.02, 0.02, 0.1


class Planted(NamedTuple):
    """A ``benchmarks.datasets.Dataset`` that also has one flag an edge."""

    graph: Any
    feat: Tensor
    labels: Tensor
    standard_splits: list[Split]
    is_false: Tensor

    @property
    def n_classes(self) -> int:
        return N_CLASSES


def planted(n_nodes: int, false_share: float = 0.4, seed: int = 0) -> Planted:
    """``planted_edges`` with a ``DGLGraph``."""
    import dgl

    data = planted_edges(n_nodes, false_share, seed)
    return data._replace(graph=dgl.graph(tuple(data.graph), num_nodes=n_nodes))


def planted_edges(n_nodes: int, false_share: float = 0.4, seed: int = 0) -> Planted:
    """An undirected ``(2, E)`` graph without self-loops or repeats, each edge listed both ways.

    A true edge joins two random nodes of one class, and a false edge two of different classes.
    The features, the labels and the split do not depend on ``false_share``.
    """
    if n_nodes < 100 or not 0 <= false_share <= 1:
        raise ValueError("n_nodes must be at least 100, and false_share between 0 and 1.")
    generator = torch.Generator().manual_seed(seed)
    # The node at place p of this order has class p % N_CLASSES.
    order = torch.randperm(n_nodes, generator=generator)
    labels = order.argsort() % N_CLASSES
    directions = torch.linalg.qr(torch.randn(N_FEATURES, N_CLASSES, generator=generator)).Q.T
    feat = torch.randn(n_nodes, N_FEATURES, generator=generator)
    feat += (SIGNAL * directions)[labels]
    rank = torch.randperm(n_nodes, generator=generator)
    val_start, test_start = (round(n_nodes * s) for s in (TRAIN_SHARE, TRAIN_SHARE + VAL_SHARE))
    split = Split(
        rank < val_start,
        (rank >= val_start) & (rank < test_start),
        (rank >= test_start) & (rank < test_start + round(n_nodes * TEST_SHARE)),
    )

    n_edges = n_nodes * MEAN_DEGREE // 2
    first = torch.randint(n_nodes, (n_edges,), generator=generator)
    shift = torch.randint(1, N_CLASSES, (n_edges,), generator=generator)
    shift[round(n_edges * false_share) :] = 0
    other_class = (first + shift) % N_CLASSES
    class_size = (n_nodes - other_class + N_CLASSES - 1) // N_CLASSES
    member = torch.randint(2**62, (n_edges,), generator=generator) % class_size
    a, b = order[first], order[member * N_CLASSES + other_class]
    keys = (torch.minimum(a, b) * n_nodes + torch.maximum(a, b))[a != b].unique()
    low, high = keys // n_nodes, keys % n_nodes
    src, dst = torch.cat([low, high]), torch.cat([high, low])
    return Planted(torch.stack([src, dst]), feat, labels, [split], labels[src] != labels[dst])
