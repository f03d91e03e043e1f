"""Read a graph from an npz file. docs/benchmarks.md describes the format."""

from pathlib import Path
from typing import NamedTuple

import dgl
import numpy as np
import scipy.sparse
import torch
from torch import Tensor


class Split(NamedTuple):
    train: Tensor
    val: Tensor
    test: Tensor


class Dataset(NamedTuple):
    graph: dgl.DGLGraph
    feat: Tensor
    labels: Tensor
    standard_splits: list[Split]

    @property
    def n_classes(self) -> int:
        return int(self.labels.max()) + 1


def load(path: Path, dense: bool = True) -> Dataset:
    """The graph as its source lists it, with dense features or SciPy's sparse ones."""
    with np.load(path) as arrays:
        parts = arrays["feat_data"], arrays["feat_indices"], arrays["feat_indptr"]
        feat = scipy.sparse.csr_matrix(parts, shape=arrays["feat_shape"])
        src, dst = torch.as_tensor(arrays["edges"]).long()
        masks = [torch.as_tensor(arrays.get(f"{part}_mask", [])) for part in Split._fields]
        return Dataset(
            dgl.graph((src, dst), num_nodes=feat.shape[0]),
            torch.as_tensor(feat.toarray()) if dense else feat,
            torch.as_tensor(arrays["labels"]),
            [Split(*split) for split in zip(*masks, strict=True)],
        )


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
