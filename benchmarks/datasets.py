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


def load(path: Path) -> Dataset:
    """The graph as its source lists it, with dense features."""
    with np.load(path) as arrays:
        parts = arrays["feat_data"], arrays["feat_indices"], arrays["feat_indptr"]
        feat = scipy.sparse.csr_matrix(parts, shape=arrays["feat_shape"]).toarray()
        src, dst = torch.as_tensor(arrays["edges"]).long()
        masks = [torch.as_tensor(arrays.get(f"{part}_mask", [])) for part in Split._fields]
        return Dataset(
            dgl.graph((src, dst), num_nodes=len(feat)),
            torch.as_tensor(feat),
            torch.as_tensor(arrays["labels"]),
            [Split(*split) for split in zip(*masks, strict=True)],
        )


def random_split(n_nodes: int, seed: int) -> Split:
    """Boolean masks of 60, 20 and 20 % of the nodes."""
    rank = torch.randperm(n_nodes, generator=torch.Generator().manual_seed(seed)) / n_nodes
    return Split(rank < 0.6, (rank >= 0.6) & (rank < 0.8), rank >= 0.8)
