"""Read a graph from an npz file. docs/benchmarks.md describes the format."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
import torch
from torch import Tensor


class Split(NamedTuple):
    train: Tensor
    val: Tensor
    test: Tensor


class Dataset(NamedTuple):
    """``labels`` are ``(N,)`` classes, ``(N,)`` real values or ``(N, C)`` flags.

    If ``graph`` is None, a baseline that needs one joins each node to its ``k`` nearest.
    """

    graph: Any
    feat: Any
    labels: Tensor
    standard_splits: list[Split]
    k: int = 0

    @property
    def kind(self) -> str:
        if self.labels.ndim == 2:
            return "multilabel"
        return "regression" if self.labels.is_floating_point() else "classes"

    @property
    def n_classes(self) -> int:
        """The number of a network's outputs."""
        return int(self.labels.max()) + 1 if self.kind == "classes" else self.labels[0].numel()


def read(path: Path) -> Dataset:
    """The ``(2, E)`` edges as their source lists them, and SciPy's sparse features or None."""
    with np.load(path) as arrays:
        parts = arrays["feat_data"], arrays["feat_indices"], arrays["feat_indptr"]
        shape = arrays["feat_shape"]
        masks = [torch.as_tensor(arrays.get(f"{part}_mask", [])) for part in Split._fields]
        return Dataset(
            torch.as_tensor(arrays["edges"]).long(),
            scipy.sparse.csr_matrix(parts, shape=shape) if shape[1] else None,
            torch.as_tensor(arrays["labels"]),
            [Split(*split) for split in zip(*masks, strict=True)],
        )


def for_dgl(data: Dataset, dense: bool = True) -> Dataset:
    """What ``read`` gave, with a ``DGLGraph`` and, if asked, dense features."""
    import dgl

    if data.graph is not None:
        data = data._replace(graph=dgl.graph(tuple(data.graph), num_nodes=len(data.labels)))
    return data._replace(feat=torch.as_tensor(data.feat.toarray())) if dense else data


def load(path: Path, dense: bool = True) -> Dataset:
    return for_dgl(read(path), dense)


def random_split(n_nodes: int, seed: int, train: float = 0.6, val: float = 0.2) -> Split:
    """Boolean masks of these shares of the nodes, and of the rest."""
    rank = torch.randperm(n_nodes, generator=torch.Generator().manual_seed(seed)) / n_nodes
    return Split(rank < train, (rank >= train) & (rank < train + val), rank >= train + val)


def per_class_split(labels: Tensor, seed: int) -> Split:
    """20 random labels a class, 500 to validate and the rest to test."""
    order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(seed))
    train, val = torch.zeros(2, len(order), dtype=torch.bool)
    for label in labels.unique():
        train[order[labels[order] == label][:20]] = True
    val[order[~train[order]][:500]] = True
    return Split(train, val, ~train & ~val)
