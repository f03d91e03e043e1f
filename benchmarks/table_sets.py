"""The real tables: how they are read, split and scored.

Each data set is a folder of Parquet files, with a ``task.json`` that names its target and metric.
"""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import d2_tweedie_score, r2_score, roc_auc_score

RANDOM_ROWS = (
    "hepth_date",
    "bitcoin_otc",
    "cora_text",
    "ud_english",
    "wordnet_verbs",
    "movielens",
    "formula_1",
    "baseball_salaries",
)
ROWS = (*RANDOM_ROWS, "formula_1:time", "baseball_salaries:time")
LABELLED_SHARE, MOST_LABELS, PAST_SHARE = 0.1, 1500, 0.7

Relation = tuple[str, str, str]


@dataclass(frozen=True)
class TableSet:
    """A data set, with ``graph`` and ``feat`` in the form that the estimators take."""

    graph: pd.DataFrame | dict[Relation, pd.DataFrame]
    feat: pd.DataFrame | dict[str, pd.DataFrame]
    table: str  # The type of node that has the labels.
    truth: pd.Series  # It is indexed by key, and has a gap where the target is unknown.
    task: str  # Either "classes" or "values".
    metric: str
    time: str | None  # The column that dates the rows.

    @property
    def own_table(self) -> pd.DataFrame:
        """The labelled type's table, without its target."""
        return self.feat[self.table] if isinstance(self.feat, dict) else self.feat


def load(folder: Path, name: str) -> TableSet:
    """Read the data set ``folder / name``. A row's name, such as ``formula_1:time``, also works."""
    folder = folder / name.removesuffix(":time")
    task = json.loads((folder / "task.json").read_text("utf-8"))
    files = {path.stem: pd.read_parquet(path) for path in sorted(folder.glob("*.parquet"))}
    nodes = {stem: table.set_index("id") for stem, table in files.items() if "id" in table}
    truth = nodes[task["table"]].pop(task["target"])
    if "edges" in files:
        graph, feat = files["edges"], nodes[task["table"]]
    else:
        graph = {tuple(stem.split("__")): files[stem] for stem in files if stem not in nodes}
        feat = nodes
    return TableSet(graph, feat, task["table"], truth, task["task"], task["metric"], task["time"])


def split(data: TableSet, row: str, seed: int) -> tuple[pd.Index, pd.Index]:
    """Return the keys to train on and the keys to test on."""
    known = data.truth.dropna().index
    n_labels = min(int(LABELLED_SHARE * len(known)), MOST_LABELS)
    random = np.random.default_rng(seed)
    if not row.endswith(":time"):
        train = known[np.sort(random.permutation(len(known))[:n_labels])]
        return train, known.difference(train)
    dates = data.own_table.loc[known, data.time]
    # The cut falls between two dates, so that no race or season lies on both sides of it.
    is_past = (dates <= dates.quantile(PAST_SHARE, interpolation="lower")).to_numpy()
    past = known[is_past]
    return past[np.sort(random.permutation(len(past))[:n_labels])], known[~is_past]


def score(
    data: TableSet, predictions: pd.Series | pd.DataFrame, train: pd.Index, test: pd.Index
) -> float:
    """Return the data set's metric on the ``test`` keys, in percent.

    ``predictions`` is indexed by key. It holds values, or a column of probabilities for each class.
    """
    truth, predicted = data.truth.loc[test], predictions.loc[test]
    match data.metric:
        case "accuracy":
            share = (predicted.idxmax(axis=1) == truth).mean()
        case "roc_auc":
            positive = truth.max()
            share = roc_auc_score((truth == positive).astype(bool), predicted[positive])
        case "r2":
            share = r2_score(truth, predicted)
        case "gamma_deviance":
            # The deviance is defined for positive predictions only.
            floor = data.truth.loc[train].min()
            share = d2_tweedie_score(truth, predicted.clip(lower=floor), power=2)
        case _:
            raise ValueError(f"task.json names the metric {data.metric!r}, which is unknown.")
    return 100 * float(share)
