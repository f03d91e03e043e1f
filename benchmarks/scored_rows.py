"""The rows of the benchmark of scored edges: each one's data, splits and measure."""

import functools
from pathlib import Path
from typing import NamedTuple

import dgl
import torch
from sklearn.datasets import load_digits
from sklearn.metrics import roc_auc_score
from torch import Tensor

from benchmarks import baselines, datasets
from benchmarks import paper_settings as paper
from benchmarks.datasets import Dataset, Split
from dgl_bayes_gsl.metrics import calibration_error


class Row(NamedTuple):
    """``k`` is 0 if there is a graph. Otherwise the GCN gets that many nearest neighbours."""

    source: str
    protocol: str
    k: int = 0
    n_seeds: int = 10


ROWS = {
    **{f"{name} given": Row(name, "60/20/20") for name in paper.GRAPHS},
    **{f"{name} knn": Row(name, "60/20/20", k=3) for name in paper.GRAPHS},
    **{f"{name} public": Row(name, "standard") for name in ("cora", "citeseer")},
    **{
        f"{name} attacked {rate}": Row(f"{name}_meta_{rate}", "standard")
        for name in ("cora", "citeseer")
        for rate in (5, 15, 25)
    },
    "actor": Row("actor", "standard"),
    "minesweeper": Row("minesweeper", "standard"),
    "digits": Row("digits", "10/10/80", k=10),
    "coauthor_cs": Row("coauthor_cs", "20 a class", n_seeds=3),
}


@functools.lru_cache(4)
def load(folder: Path, source: str) -> Dataset:
    if source != "digits":
        return datasets.load(folder / f"{source}.npz")
    pixels, digits = load_digits(return_X_y=True)
    no_edges = dgl.graph(([], []), num_nodes=len(digits))
    return Dataset(no_edges, torch.as_tensor(pixels).float(), torch.as_tensor(digits), [])


def split_of(row: Row, data: Dataset, seed: int) -> Split:
    if row.protocol == "standard":
        return data.standard_splits[seed % len(data.standard_splits)]
    if row.protocol == "20 a class":
        return datasets.per_class_split(data.labels, seed)
    shares = (0.1, 0.1) if row.protocol == "10/10/80" else (0.6, 0.2)
    return datasets.random_split(len(data.feat), seed, *shares)


def merit(probs: Tensor, labels: Tensor, mask: Tensor) -> float:
    """In percent: ROC AUC for two classes, and otherwise accuracy."""
    if probs.shape[1] == 2:
        return 100 * roc_auc_score(labels[mask], probs[mask, 1])
    return baselines.accuracy(probs, labels, mask)


def figures(probs: Tensor, labels: Tensor, split: Split) -> dict[str, float]:
    return {
        "val": round(merit(probs, labels, split.val), 2),
        "test": round(merit(probs, labels, split.test), 2),
        "ece": round(100 * calibration_error(probs[split.test], labels[split.test]), 2),
    }
