"""Data for the examples: digits on a corrupted graph, or whatever ``--data`` names."""

import inspect
from pathlib import Path

import dgl
import numpy as np
import scipy.sparse
import torch
from sklearn.datasets import load_digits
from sklearn.neighbors import kneighbors_graph

DATA_HELP = "a DGL dataset (cora, TexasDataset, ...), a CSVDataset folder or an npz file"


def load(source: str | None) -> dgl.DGLGraph:
    """A graph with ``feat``, ``label``, ``train_mask`` and ``test_mask`` in ``ndata``."""
    if source is None:
        graph = corrupted_digits()
    elif Path(source).is_dir():
        graph = dgl.data.CSVDataset(source, force_reload=True, verbose=False)[0]
    elif source.endswith(".npz"):
        graph = read_npz(source)
    else:
        graph = dgl_dataset(source)()[0]
    if not (graph.is_homogeneous and {"feat", "label"} <= set(graph.ndata)):
        raise SystemExit(f"{source} must be a homogeneous graph with node data 'feat' and 'label'.")

    nodes = graph.ndata
    nodes["feat"] = nodes["feat"].float().reshape(graph.num_nodes(), -1)
    nodes["label"] = nodes["label"].flatten().nan_to_num(-1).long()
    is_labelled = nodes["label"] >= 0
    if "train_mask" not in nodes:
        nodes["train_mask"] = torch.rand(graph.num_nodes()) < 0.6
    for name in {"train_mask", "val_mask", "test_mask"} & set(nodes):
        first_split = nodes[name].reshape(graph.num_nodes(), -1)[:, 0]
        nodes[name] = first_split.bool() & is_labelled
    if "test_mask" not in nodes:
        nodes["test_mask"] = ~nodes["train_mask"] & is_labelled
    return graph


def corrupted_digits() -> dgl.DGLGraph:
    """scikit-learn's digits, each joined to its two nearest neighbours and four random digits."""
    pixels, digits = load_digits(return_X_y=True)
    n_nodes = len(digits)
    graph = dgl.from_scipy(kneighbors_graph(pixels, 2))
    graph.add_edges(torch.arange(n_nodes).repeat(4), torch.randint(n_nodes, (4 * n_nodes,)))
    graph.ndata.update(feat=torch.as_tensor(pixels / 16), label=torch.as_tensor(digits))
    graph.ndata["train_mask"] = torch.rand(n_nodes) < 0.1
    return graph


def read_npz(path: str) -> dgl.DGLGraph:
    """docs/benchmarks.md describes the format."""
    with np.load(path) as arrays:
        parts = arrays["feat_data"], arrays["feat_indices"], arrays["feat_indptr"]
        feat = scipy.sparse.csr_matrix(parts, shape=arrays["feat_shape"]).toarray()
        graph = dgl.graph(tuple(arrays["edges"].astype(np.int64)), num_nodes=len(feat))
        graph.ndata.update(feat=torch.as_tensor(feat), label=torch.as_tensor(arrays["labels"]))
        for name in {"train_mask", "val_mask", "test_mask"} & set(arrays):
            graph.ndata[name] = torch.as_tensor(arrays[name].T)
    return graph


def dgl_dataset(name: str) -> type[dgl.data.DGLDataset]:
    """DGL's dataset class by its name, with or without the ending."""
    classes = {key.lower(): value for key, value in inspect.getmembers(dgl.data, inspect.isclass)}
    for ending in ("graphdataset", "dataset", ""):
        if found := classes.get(name.lower() + ending):
            return found
    raise SystemExit(f"Cannot find {name!r}. --data takes {DATA_HELP}.")
