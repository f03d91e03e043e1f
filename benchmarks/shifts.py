"""Whether the report is true when the labels are no random sample.

python -m benchmarks.shifts DATA_DIR TABLES_DIR [--seeds N]
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import mean, median
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
import torch
from scipy.sparse.csgraph import breadth_first_order

from benchmarks import script, table_sets
from benchmarks.estimators import fitted, report_figures, rounded
from benchmarks.real_tables import set_coverage
from benchmarks.records import Records, print_table
from benchmarks.rows import ROWS, load, split_of
from dgl_bayes_gsl import NodeClassifier, NodeRegressor

GRAPHS = "cora public", "citeseer public", "acm:20", "airports_usa:0.2", "county_election"
ATTACKED = "cora attacked 25", "citeseer attacked 15"
LABELLED_SHARE = 0.1


def hubs(adjacency: Any, random: np.random.Generator) -> np.ndarray:
    degree = np.diff(adjacency.indptr)
    return np.argsort(-degree - random.random(len(degree)))


def region(adjacency: Any, random: np.random.Generator) -> np.ndarray:
    """Nodes at random among the three tenths that are nearest to one node of a large component."""
    count = adjacency.shape[0]
    while len(order := breadth_first_order(adjacency, random.integers(count))[0]) < count / 4:
        pass
    return random.permutation(order[: int(3 * LABELLED_SHARE * count)])


def at_random(adjacency: Any, random: np.random.Generator) -> np.ndarray:
    return random.permutation(adjacency.shape[0])


def on_graph(
    folder: Path, row: str, seed: int, choose: Callable[..., np.ndarray]
) -> dict[str, Any]:
    """A tenth of the nodes is labelled, the first in the order that ``choose`` gives."""
    data = load(folder, ROWS[row])
    count, is_known = len(data.labels), ~data.labels.isnan()
    ends = torch.cat([data.graph, data.graph.flip(0)], dim=1).numpy()
    adjacency = scipy.sparse.csr_array((np.ones(ends.shape[1]), ends), (count, count))
    train = torch.zeros(count, dtype=torch.bool)
    train[choose(adjacency, np.random.default_rng(seed))[: int(LABELLED_SHARE * count)].copy()] = (
        True
    )
    return report_figures(fitted(data, train & is_known, seed)[0], data, ~train & is_known)


def attacked(folder: Path, row: str, seed: int, has_features: bool) -> dict[str, Any]:
    data = load(folder, ROWS[row])
    train, data = (
        split_of(ROWS[row], data, seed).train,
        data if has_features else data._replace(feat=None),
    )
    return report_figures(fitted(data, train, seed)[0], data, ~train)


def period(folder: Path, name: str, seed: int) -> dict[str, Any]:
    """The labels of the row with ``:time``, but the estimator is not told the time."""
    data = table_sets.load(folder, name)
    train, _ = table_sets.split(data, f"{name}:time", seed)
    dates = data.feat[data.table][data.time]
    # Only the future is left to predict, so the unlabelled rows of the past are dropped.
    kept = dates.index[dates.index.isin(train) | (dates > dates[train].max())]
    feat = data.feat | {data.table: data.feat[data.table].loc[kept]}
    graph = {k: e[e["src"].isin(kept)] if k[0] == data.table else e for k, e in data.graph.items()}
    model = (NodeRegressor if data.task == "values" else NodeClassifier)(
        random_state=seed, progress=False
    )
    truth = data.truth.loc[kept.difference(train)]
    model.fit(graph, feat, {data.table: data.truth.loc[train]})
    if data.task == "values":
        ends: pd.DataFrame = model.predict_interval(graph, feat).loc[truth.index]
        covered = {"coverage": float(truth.between(ends["low"], ends["high"]).mean())}
    else:
        covered = set_coverage(model.predict_set(graph, feat), truth)
    return covered | {
        "score": model.score(graph, feat, truth),
        "expected": [*model.report().expected_score],
    }


def trials(data: Path, tables: Path) -> dict[tuple[str, str], Callable[[int], dict[str, Any]]]:
    found: dict[Any, Any] = {}
    for kind, choose in {"hubs": hubs, "one region": region, "at random": at_random}.items():
        found |= {(kind, row): partial(on_graph, data, row, choose=choose) for row in GRAPHS}
    for kind, has_features in {"attacked": True, "attacked, no features": False}.items():
        found |= {
            (kind, row): partial(attacked, data, row, has_features=has_features) for row in ATTACKED
        }
    return found | {
        ("one period", n): partial(period, tables, n) for n in ("formula_1", "baseball_salaries")
    }


def report(records: Records) -> None:
    runs, table = records.select(), []
    groups = {
        kind: [run for run in runs if run["labels"] == kind] for kind in (r["labels"] for r in runs)
    }
    groups["All but at random"] = [run for run in runs if run["labels"] != "at random"]
    for kind, group in (entry for entry in groups.items() if entry[1]):
        figures = (
            mean(run["expected"][1] <= run["score"] <= run["expected"][2] for run in group),
            median(run["expected"][2] - run["expected"][1] for run in group),
            median(abs(run["expected"][0] - run["score"]) for run in group),
            mean(run["coverage"] for run in group),
        )
        table.append([kind, str(len(group)), *(f"{100 * figure:.1f}" for figure in figures)])
    print_table(
        ["Labels", "Runs", "% in the interval", "Median width", "Median error", "% covered"], table
    )


def main() -> None:
    parser = script.start(__doc__, reads_tables=True)
    parser.add_argument("--seeds", type=int, default=2, metavar="N")
    arguments = parser.parse_args()
    records = Records(arguments.results / "shifts.jsonl")
    for seed in range(arguments.seeds):
        for (kind, row), run in trials(arguments.data, arguments.tables).items():
            records.ensure(
                lambda run=run, seed=seed: rounded(run(seed)), labels=kind, row=row, seed=seed
            )
    report(records)


if __name__ == "__main__":
    main()
