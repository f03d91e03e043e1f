"""NodeClassifier and NodeRegressor, untuned, beside the best of the baselines in learners' log.

python -m benchmarks.estimators DATA_DIR [--rows ...] [--seeds N]

One fit gives the stack, each member alone, the stack without each, and the figures of its report.
"""

from collections import defaultdict
from dataclasses import replace
from functools import partial
from statistics import mean, median
from typing import Any

import torch
from torch import Tensor

from benchmarks import script
from benchmarks.datasets import Dataset, Split
from benchmarks.learners import BASELINES, gap
from benchmarks.records import Records, mean_and_error, paired_gaps, print_table
from benchmarks.rows import DESIGN_ROWS, ROWS, figures, load, merit, seeds_of, split_of
from dgl_bayes_gsl import NodeClassifier, NodeRegressor
from dgl_bayes_gsl.ensemble.ensemble import FittedMember, Predictions
from dgl_bayes_gsl.ensemble.members import MEMBERS

# The stack is flagged this many points, plus the paired standard error, under the best baseline.
MARGIN = 2


def fitted(data: Dataset, train: Tensor, seed: int, members: Any = None) -> tuple[Any, Any]:
    """The estimator, and all that its fit found."""
    cls = NodeRegressor if data.kind == "regression" else NodeClassifier
    model = cls(members, random_state=seed, progress=False)
    return model, model._fit(data.graph, data.feat, data.labels, train)


def predictions(model: Any, data: Dataset) -> Tensor:
    predict = model.predict if data.kind == "regression" else model.predict_proba
    return _for_all_classes(model, data, torch.as_tensor(predict(data.graph, data.feat)))


def report_figures(model: Any, data: Dataset, test: Tensor) -> dict[str, Any]:
    """What the estimator says of itself, beside what the ``test`` nodes say."""
    report, inputs = model.report(), (data.graph, data.feat)
    result = {
        "score": model.score(*inputs, data.labels, test),
        "expected": list(report.expected_score),
        "gain": list(report.graph_gain),
        "unlike": report.labels_unlike_rest,
        "scope": report.scope,
    }
    if data.kind == "regression":
        low, high = torch.as_tensor(model.predict_interval(*inputs))[test].T
        covered, sizes = (low <= data.labels[test]) & (data.labels[test] <= high), high - low
    else:
        sets = _for_all_classes(model, data, torch.as_tensor(model.predict_set(*inputs)))[test]
        is_true = (
            data.labels if data.kind == "multilabel" else torch.eye(data.n_classes)[data.labels]
        )
        covered, sizes = (sets >= is_true[test]).all(dim=1), sets.sum(dim=1)
    return result | {
        "coverage": float(covered.double().mean()),
        "size": float(sizes.double().mean()),
    }


def run(data: Dataset, split: Split, seed: int) -> dict[str, Any]:
    model, outcome = fitted(data, split.train, seed)
    found, voters, likelihood = outcome.out_of_fold, outcome.voters, model.label_encoder_.likelihood
    members = {
        name: FittedMember(outcome.models[name], m.edges) for name, m in outcome.members.items()
    }
    everyone = replace(model.ensemble_, members=model.ensemble_.members | members)
    each = Predictions(everyone, found.task.features, likelihood)

    def score_of(names: list[str]) -> float:
        outputs = found.stack(names)({name: each.of_member(name) for name in names})
        outputs = outputs.expand(len(data.labels), -1)
        if data.kind == "regression":
            guesses = each.calibrated.conformal.decide(outputs, each.scale, likelihood)[:, 0]
        else:
            guesses = _for_all_classes(model, data, likelihood.predict(outputs))
        return round(merit(guesses, data.labels, split.test), 2)

    with torch.no_grad():
        alone = {name: score_of([name]) for name in members}
        without = {name: score_of([other for other in voters if other != name]) for name in voters}
    pooled = predictions(model, data)
    parts = {"alone": alone, "without": without, "weights": model.report().members}
    own = report_figures(model, data, split.test)
    return figures(pooled, data.labels, split) | rounded(parts | own)


def rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: rounded(part) for name, part in value.items()}
    if isinstance(value, list):
        return [*map(rounded, value)]
    return round(value, 4) if isinstance(value, float) else value


def by_row(records: Records) -> dict[str, list[dict[str, Any]]]:
    runs = {row: records.select(row=row) for row in dict.fromkeys([*DESIGN_ROWS, *ROWS])}
    return {row: found for row, found in runs.items() if found}


def report(records: Records) -> None:
    baselines: Any = defaultdict(lambda: defaultdict(dict))
    for line in Records(records.path.with_name("learners.jsonl")).select():
        if line["method"] in BASELINES:
            baselines[line["row"]][line["method"]][line["seed"]] = line["test"]
    table, margins, errors, rows = [], [], [], by_row(records)
    for row, runs in rows.items():
        name, best = max(baselines[row].items(), key=lambda entry: mean(entry[1].values()))
        scores, error = (
            {run["seed"]: run["test"] for run in runs},
            [r["ece"] for r in runs if "ece" in r],
        )
        cells = mean_and_error([*best.values()]), mean_and_error([*scores.values()])
        cells += gap(scores, best, MARGIN), mean_and_error(error) if error else ""
        table.append([row, ROWS[row].protocol, str(len(runs)), name, *cells])
        if row in DESIGN_ROWS:
            margins.append(mean(paired_gaps(scores, best)))
            errors.append(mean(error))
    summary = mean_and_error(margins), f"{median(errors):.1f}"
    table.append([f"Mean and median of the first {len(margins)}", *[""] * 5, *summary])
    header = "Runs", "Best baseline", "Its score", "Estimator", "Difference", "Calibration error"
    print_table(["", "Split", *header], table)
    print(f"Bold: over {MARGIN} plus the standard error under the best baseline.\n")

    def against_pool(part: str, name: str) -> list[float]:
        design = ([r for r in rows.get(row, []) if name in r[part]] for row in DESIGN_ROWS)
        return [mean(run[part][name] - run["test"] for run in runs) for runs in design if runs]

    table = []
    for name in MEMBERS:
        alone, without = against_pool("alone", name), against_pool("without", name)
        table.append(
            [f"`{name}`", str(len(alone)), mean_and_error(alone), mean_and_error(without, 2)]
        )
    print_table(
        ["Member", "Rows", "Alone, less the stack", "The stack without it, less the stack"], table
    )


def _for_all_classes(model: Any, data: Dataset, columns: Tensor) -> Tensor:
    """With a column of 0 for any class that the training labels lack."""
    if data.kind != "classes":
        return columns
    full = columns.new_zeros(len(columns), data.n_classes)
    return full.index_copy(1, torch.as_tensor(model.classes_), columns)


def main() -> None:
    parser = script.start(__doc__)
    rows = list(dict.fromkeys([*DESIGN_ROWS, *ROWS]))
    parser.add_argument("--rows", nargs="*", choices=ROWS, default=rows, metavar="ROW")
    parser.add_argument("--seeds", type=int, default=10, metavar="N", help="only the first N")
    arguments = parser.parse_args()
    records = Records(arguments.results / "estimators.jsonl")
    for seed in range(arguments.seeds):
        for row in arguments.rows:
            data = load(arguments.data, ROWS[row])
            if seed in seeds_of(data):
                work = partial(run, data, split_of(ROWS[row], data, seed), seed)
                records.ensure(work, row=row, seed=seed)
    report(records)


if __name__ == "__main__":
    main()
