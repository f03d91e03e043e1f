"""Data for the examples: digits on a corrupted graph, or whatever ``--data`` names."""

import inspect
from importlib.util import find_spec
from pathlib import Path
from typing import Literal, NamedTuple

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
    feat: Tensor | None
    labels: Tensor  # (N,) classes or -1, (N,) numbers or NaN, or (N, C) flags
    train_mask: Tensor
    test_mask: Tensor
    task: Literal["classification", "regression", "multi-label"]


def load(source: str | None) -> Dataset:
    """The source's graph, with its first split or else a random one."""
    arrays = {name: torch.as_tensor(array) for name, array in read(source).items()}
    labels, is_labelled, task = interpret_labels(arrays["label"])
    train_mask, test_mask = (mask & is_labelled for mask in split(arrays, len(labels)))
    if not train_mask.any():
        raise SystemExit(f"{source} has no node with a 'label' to train on. See its masks.")
    feat = arrays.get("feat", torch.empty(0))
    feat = feat.float().reshape(len(labels), -1) if feat.numel() else None
    return Dataset(arrays["edges"].long(), feat, labels, train_mask, test_mask, task)


def interpret_labels(labels: Tensor) -> tuple[Tensor, Tensor, str]:
    """The labels as the learners take them, which nodes have one, and the task."""
    labels = labels.reshape(len(labels), -1)
    is_labelled = ~labels.isnan().any(1)
    if labels.shape[1] > 1:
        return labels.nan_to_num(0), is_labelled, "multi-label"
    labels = labels[:, 0]
    known = labels[is_labelled].double()
    if known.frac().any():
        return labels.float(), is_labelled, "regression"
    if known.unique().tolist() == [-1, 1]:
        labels = labels.clamp(min=0)
    labels = labels.nan_to_num(-1).long()
    is_labelled = labels >= 0
    classes, ranks = labels[is_labelled].unique(return_inverse=True)
    if labels.max() >= 2 * len(classes):  # Codes, such as years, would leave most classes empty.
        labels[is_labelled] = ranks
    return labels, is_labelled, "classification"


def split(arrays: dict, n_nodes: int) -> tuple[Tensor, Tensor]:
    """Masks to train and to test on. A mask that is not given avoids those that are."""
    masks = {name: arrays[name].reshape(n_nodes, -1)[:, 0] != 0 for name in MASKS if name in arrays}
    train, val, test = map(masks.get, MASKS)
    if train is None:
        train = torch.rand(n_nodes) < 0.6 if test is None else ~test
        train = train if val is None else train & ~val
    return train, ~train if test is None else test


def read(source: str | None) -> dict:
    """The source's ``edges`` and ``label``, and its ``feat`` and masks where it has them."""
    if source is None:
        return corrupted_digits()
    return read_npz(source) if source.endswith(".npz") else read_dgl_dataset(source)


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
        raise SystemExit(f"{name!r} is no npz file, and DGL's datasets and folders need DGL.")

    graph = read_folder(name) if Path(name).is_dir() else dgl_dataset(name)()[0]
    if not (graph.is_homogeneous and "label" in graph.ndata):
        raise SystemExit(f"{name} must be a homogeneous graph with node data 'label'.")
    return {**graph.ndata, "edges": torch.stack(graph.edges())}


def read_folder(path: str):
    """The folder's first graph. DGL would otherwise go on reading its cache of older files."""
    if not (find_spec("pydantic") and find_spec("yaml")):
        raise SystemExit('A CSVDataset folder needs pydantic and PyYAML: pip install ".[csv]"')
    import dgl

    first = dgl.data.CSVDataset(path, force_reload=True, verbose=False)[0]
    return first[0] if isinstance(first, tuple) else first


def dgl_dataset(name: str) -> type:
    """DGL's dataset class by its name, with or without the ending."""
    import dgl

    classes = {key.lower(): value for key, value in inspect.getmembers(dgl.data, inspect.isclass)}
    for ending in ("graphdataset", "dataset", ""):
        if found := classes.get(name.lower() + ending):
            return found
    raise SystemExit(f"Cannot find {name!r}. --data takes {DATA_HELP}.")
