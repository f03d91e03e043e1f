"""The rows of the accuracy benchmarks: each one's data, splits and measure."""

import functools
from pathlib import Path
from typing import NamedTuple

import scipy.sparse
import torch
from sklearn.datasets import load_digits
from sklearn.metrics import r2_score, roc_auc_score
from torch import Tensor

from benchmarks import datasets
from benchmarks import paper_settings as paper
from benchmarks.datasets import Dataset, Split
from dgl_bayes_gsl.metrics import calibration_error


class Row(NamedTuple):
    """``protocol`` is "standard", "20 a class", or the percentages to train, validate and test.

    ``k`` is 0 if there is a graph. Otherwise the GCN gets that many nearest neighbours.
    """

    source: str
    protocol: str
    k: int = 0


SCORED_ROWS = {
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
    "coauthor_cs": Row("coauthor_cs", "20 a class"),
}
ROWS = {
    **SCORED_ROWS,
    **{f"{name}:20": Row(name, "20 a class") for name in ("acm", "dblp", "blogcatalog")},
    "lastfm_asia_bare": Row("lastfm_asia_bare", "10/10/80"),
    **{f"{name}:0.2": Row(name, "20/20/60") for name in ("airports_usa", "reddit_fraud")},
    **{name: Row(name, "standard") for name in ("chameleon_filtered", "wisconsin", "texas")},
    **{name: Row(name, "20/20/60") for name in ("county_election", "twitch_ptbr_views")},
    "blogcatalog_multilabel": Row("blogcatalog_multilabel", "50/10/40"),
}
# One row for each kind of graph with classes.
DESIGN_ROWS = [
    "cora public",
    "citeseer public",
    "acm:20",
    "dblp:20",
    "blogcatalog:20",
    "lastfm_asia_bare",
    "airports_usa:0.2",
    "chameleon_filtered",
    "wisconsin",
    "texas",
    "actor",
    "cora attacked 25",
    "citeseer attacked 25",
    "minesweeper",
    "reddit_fraud:0.2",
]


@functools.lru_cache(4)
def load(folder: Path, row: Row) -> Dataset:
    """As ``datasets.read`` gives it, but with no graph if the row has none."""
    if row.source == "digits":
        pixels, digits = load_digits(return_X_y=True)
        feat = scipy.sparse.csr_matrix(pixels, dtype="float32")
        data = Dataset(None, feat, torch.as_tensor(digits), [])
    else:
        data = datasets.read(folder / f"{row.source}.npz")
    return data._replace(graph=None, k=row.k) if row.k else data


def seeds_of(data: Dataset) -> range:
    return range(10 if len(data.labels) < 1000 else 3)


def split_of(row: Row, data: Dataset, seed: int) -> Split:
    """A node whose target is NaN is in no mask."""
    if row.protocol == "standard":
        return data.standard_splits[seed % len(data.standard_splits)]
    if row.protocol == "20 a class":
        return datasets.per_class_split(data.labels, seed)
    train, val, _ = (int(percent) / 100 for percent in row.protocol.split("/"))
    is_known = ~data.labels.reshape(len(data.labels), -1).isnan().any(dim=1)
    masks = datasets.random_split(len(is_known), seed, train, val)
    return Split(*(mask & is_known for mask in masks))


def merit(predictions: Tensor, labels: Tensor, mask: Tensor) -> float:
    """In percent: R² for values, micro-F1 for flags, ROC AUC for two classes, or accuracy."""
    predictions, labels = predictions[mask], labels[mask]
    if labels.ndim == 2:
        # Each node is given as many labels as it has, so precision, recall and F1 are equal.
        is_given = torch.arange(labels.shape[1]) < labels.sum(dim=1, keepdim=True)
        ranked = labels.gather(1, predictions.argsort(dim=1, descending=True))
        return 100 * float(ranked[is_given].double().mean())
    if labels.is_floating_point():
        return 100 * r2_score(labels.numpy(), predictions.numpy())
    if predictions.shape[1] == 2:
        return 100 * roc_auc_score(labels.numpy(), predictions[:, 1].numpy())
    return 100 * float((predictions.argmax(dim=1) == labels).double().mean())


def figures(predictions: Tensor, labels: Tensor, split: Split) -> dict[str, float]:
    """The merits and, unless the targets are values, the calibration error."""
    result = {part: merit(predictions, labels, getattr(split, part)) for part in ("val", "test")}
    if not labels.is_floating_point():
        result["ece"] = 100 * calibration_error(predictions[split.test], labels[split.test])
    return {name: round(figure, 2) for name, figure in result.items()}
