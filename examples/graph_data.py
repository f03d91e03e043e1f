"""Data for the examples: digits on a corrupted graph, or whatever ``--data`` names."""

import inspect
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.sparse
import torch
from sklearn.datasets import load_digits
from sklearn.neighbors import kneighbors_graph
from torch import Tensor

DATA_HELP = "a DGL dataset (cora, TexasDataset, ...), a CSVDataset folder or an npz file"
MASKS = "train_mask", "val_mask", "test_mask"


class Dataset(NamedTuple):
    edges: Tensor  # (2, E) sources and destinations
    feat: Tensor
    labels: Tensor
    train_mask: Tensor
    test_mask: Tensor


def load(source: str | None) -> Dataset:
    """The source's graph, with its first split or else a random one."""
    if source is None:
        arrays = corrupted_digits()
    elif source.endswith(".npz") and not Path(source).is_dir():
        arrays = read_npz(source)
    else:
        arrays = read_dgl_dataset(source)
    arrays = {name: torch.as_tensor(array) for name, array in arrays.items()}

    labels = arrays["label"].flatten().nan_to_num(-1).long()
    n_nodes, is_labelled = len(labels), labels >= 0
    feat = arrays["feat"].float().reshape(n_nodes, -1)
    masks = {name: arrays[name].reshape(n_nodes, -1)[:, 0] != 0 for name in MASKS if name in arrays}
    train = masks["train_mask"] if "train_mask" in masks else torch.rand(n_nodes) < 0.6
    test = masks.get("test_mask", ~train)
    return Dataset(arrays["edges"].long(), feat, labels, train & is_labelled, test & is_labelled)


def corrupted_digits() -> dict:
    """scikit-learn's digits, each joined to its two nearest neighbours and four random digits."""
    pixels, digits = load_digits(return_X_y=True)
    n_nodes = len(digits)
    nearest = kneighbors_graph(pixels, 2).tocoo()
    random = torch.arange(n_nodes).repeat(4), torch.randint(n_nodes, (4 * n_nodes,))
    return {
        "edges": np.hstack([(nearest.row, nearest.col), torch.stack(random).numpy()]),
        "feat": pixels / 16,
        "label": digits,
        "train_mask": torch.rand(n_nodes) < 0.1,
    }


def read_npz(path: str) -> dict:
    """docs/benchmarks.md describes the format."""
    with np.load(path) as arrays:
        parts = arrays["feat_data"], arrays["feat_indices"], arrays["feat_indptr"]
        return {
            "edges": arrays["edges"].astype(np.int64),
            "feat": scipy.sparse.csr_matrix(parts, shape=arrays["feat_shape"]).toarray(),
            "label": arrays["labels"],
            **{name: arrays[name].T for name in MASKS if name in arrays},
        }


def read_dgl_dataset(name: str) -> dict:
    if not find_spec("dgl"):
        raise SystemExit(f"{name!r} is no folder or npz file, and DGL's datasets need DGL.")
    import dgl

    if Path(name).is_dir():
        graph = dgl.data.CSVDataset(name, force_reload=True, verbose=False)[0]
    else:
        graph = dgl_dataset(name)()[0]
    if not (graph.is_homogeneous and {"feat", "label"} <= set(graph.ndata)):
        raise SystemExit(f"{name} must be a homogeneous graph with node data 'feat' and 'label'.")
    return {**graph.ndata, "edges": torch.stack(graph.edges())}


def dgl_dataset(name: str) -> type:
    """DGL's dataset class by its name, with or without the ending."""
    import dgl

    classes = {key.lower(): value for key, value in inspect.getmembers(dgl.data, inspect.isclass)}
    for ending in ("graphdataset", "dataset", ""):
        if found := classes.get(name.lower() + ending):
            return found
    raise SystemExit(f"Cannot find {name!r}. --data takes {DATA_HELP}.")
