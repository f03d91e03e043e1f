"""NodeClassifier and NodeRegressor, untuned, beside boosting on real tables.

python -m benchmarks.real_tables TABLES_DIR [--rows ...] [--methods ...] [--seeds N]

The baselines never see a test label, but on a :time row their features draw on rows of every date.
The estimator is told the time, and so may use only what was known at each row's date.
"""

import time
from collections.abc import Callable
from functools import cache, partial
from statistics import geometric_mean, mean
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import KFold

from benchmarks import boosting, script
from benchmarks.estimators import rounded
from benchmarks.records import Records, mean_and_error, paired_gaps, print_table
from benchmarks.table_features import Features, linked_features, own_features
from benchmarks.table_sets import RANDOM_ROWS, ROWS, TableSet, load, score, split
from dgl_bayes_gsl import NodeClassifier, NodeRegressor

BASELINES = {"own columns": own_features, "boosting": linked_features}
METHODS = *BASELINES, "estimator"
# On a :time row, the estimator is also run with folds that ignore the time.
RANDOM_FOLDS = "random folds"
COVERAGE = 0.9


def timed(work: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    """Return the result of ``work``, and the CPU seconds that it took."""
    start = time.process_time()
    return work(*arguments), time.process_time() - start


def run_baseline(
    data: TableSet, row: str, seed: int, timed_features: Callable[[], tuple[Features, float]]
) -> dict[str, Any]:
    """Every run is charged the time of the features, although the seeds share them."""
    train, test = split(data, row, seed)
    features, feature_seconds = timed_features()
    predictions, seconds = timed(boosting.predict, data, features, data.truth.loc[train], seed)
    return rounded(
        {"score": score(data, predictions, train, test), "seconds": feature_seconds + seconds}
    )


def run_estimator(data: TableSet, row: str, seed: int, cv: Any = None) -> dict[str, Any]:
    train, test = split(data, row, seed)
    inputs, is_regression = (data.graph, data.feat), data.task == "values"
    model = (NodeRegressor if is_regression else NodeClassifier)(
        cv=cv, random_state=seed, progress=False
    )

    def labels_of(keys: pd.Index) -> pd.Series | dict[str, pd.Series]:
        labels = data.truth.loc[keys]
        return {data.table: labels} if isinstance(data.feat, dict) else labels

    def fit_and_predict() -> pd.Series | pd.DataFrame:
        options = {"time": data.time} if row.endswith(":time") else {}
        model.fit(*inputs, labels_of(train), **options)
        return (model.predict if is_regression else model.predict_proba)(*inputs)

    predictions, seconds = timed(fit_and_predict)
    summary, truth = model.report(), data.truth.loc[test]
    figures = {
        "score": score(data, predictions, train, test),
        "seconds": seconds,
        "members": dict(summary.members),
        "expected_score": list(summary.expected_score),
        "model_score": float(model.score(*inputs, labels_of(test))),
    }
    if is_regression:
        intervals = model.predict_interval(*inputs, coverage=COVERAGE)
        return rounded(figures | interval_coverage(intervals, predictions, truth))
    return rounded(figures | set_coverage(model.predict_set(*inputs, coverage=COVERAGE), truth))


def set_coverage(sets: pd.DataFrame, truth: pd.Series) -> dict[str, float]:
    """A class that the training labels lack has no column, and so is never covered."""
    is_true = truth.to_numpy(object)[:, None] == sets.columns.to_numpy(object)
    return {"coverage": float((sets.loc[truth.index].to_numpy(bool) & is_true).any(axis=1).mean())}


def interval_coverage(
    intervals: pd.DataFrame, predictions: pd.Series, truth: pd.Series
) -> dict[str, Any]:
    """Intervals of one width can be right on average, yet too narrow for the large predictions."""
    keys = predictions.loc[truth.index].sort_values(kind="stable").index
    is_covered = truth.loc[keys].between(intervals.loc[keys, "low"], intervals.loc[keys, "high"])
    fifths = [float(fifth.mean()) for fifth in np.array_split(is_covered.to_numpy(bool), 5)]
    return {"coverage": float(is_covered.mean()), "coverage_by_fifth": fifths}


def report(records: Records) -> None:
    def by_seed(row: str, method: str, figure: str = "score") -> dict[int, float]:
        return {run["seed"]: run[figure] for run in records.select(row=row, method=method)}

    def cells(scores: dict[str, dict[int, float]]) -> list[str]:
        gaps = paired_gaps(scores["estimator"], scores["boosting"])
        return [*(mean_and_error([*scores[m].values()]) for m in METHODS), mean_and_error(gaps)]

    def time_ratio(rows: tuple[str, ...]) -> str:
        """The geometric mean over these rows and their seeds."""
        times = ([by_seed(row, m, "seconds") for m in ("estimator", "boosting")] for row in rows)
        ratios = [
            ours[seed] / theirs[seed] for ours, theirs in times for seed in {*ours} & {*theirs}
        ]
        return f"{geometric_mean(ratios):.1f}" if ratios else ""

    def over(rows: tuple[str, ...], method: str, figure: str = "score") -> dict[int, float]:
        """Average over ``rows`` at each seed that all of them have."""
        runs = [by_seed(row, method, figure) for row in rows]
        return {seed: mean(run[seed] for run in runs) for seed in set.intersection(*map(set, runs))}

    groups = {row: (row,) for row in ROWS if records.select(row=row)}
    groups[f"Mean of the {len(RANDOM_ROWS)} random splits"] = RANDOM_ROWS
    table = [
        [name, *cells({method: over(rows, method) for method in METHODS}), time_ratio(rows)]
        for name, rows in groups.items()
    ]
    header = "Estimator less boosting", "CPU time, estimator over boosting"
    print_table(["", *map(str.capitalize, METHODS), *header], table)
    _report_honesty(records)


def _report_honesty(records: Records) -> None:
    """What the estimator said of itself, beside what the test rows said."""

    def errors(runs: list[dict[str, Any]]) -> str:
        gaps = [100 * abs(run["expected_score"][0] - run["model_score"]) for run in runs]
        return mean_and_error(gaps) if runs else ""

    table = []
    for row in ROWS:
        if runs := records.select(row=row, method="estimator"):
            fifths = np.mean([run.get("coverage_by_fifth", np.nan) for run in runs], axis=0)
            covered = mean_and_error([100 * run["coverage"] for run in runs])
            worst = "" if np.isnan(fifths).any() else f"{100 * fifths.min():.1f}"
            rivals = records.select(row=row, method=RANDOM_FOLDS)
            table.append([row, errors(runs), errors(rivals), covered, worst])
    header = "Expected score's error", "With random folds", "% covered", "In the worst fifth"
    print_table(["", *header], table)


def main() -> None:
    parser = script.start(__doc__, reads_data=False, reads_tables=True)
    parser.add_argument("--rows", nargs="*", choices=ROWS, default=ROWS, metavar="ROW")
    parser.add_argument("--methods", nargs="*", choices=METHODS, default=METHODS)
    parser.add_argument("--seeds", type=int, default=3, metavar="N", help="only the first N")
    arguments = parser.parse_args()
    records = Records(arguments.results / "real_tables.jsonl")
    for row in arguments.rows:
        data = load(arguments.tables, row)
        for method in arguments.methods:
            run = run_estimator
            if method in BASELINES:
                features = cache(partial(timed, BASELINES[method], data))
                run = partial(run_baseline, timed_features=features)
            for seed in range(arguments.seeds):
                records.ensure(partial(run, data, row, seed), row=row, method=method, seed=seed)
                if method == "estimator" and row.endswith(":time"):
                    work = partial(run, data, row, seed, KFold(shuffle=True, random_state=seed))
                    records.ensure(work, row=row, method=RANDOM_FOLDS, seed=seed)
    report(records)


if __name__ == "__main__":
    main()
