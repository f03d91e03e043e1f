"""What each part of the default LAG adds: its evidence, its prior, and its graph for DepthGNN.

python -m benchmarks.scored_accuracy DATA_DIR
"""

from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from sklearn.metrics import roc_auc_score

from benchmarks import datasets, script
from benchmarks.records import Records, mean_and_error, paired_gaps, print_table
from benchmarks.rows import ROWS, SCORED_ROWS, Row, figures, load, seeds_of, split_of
from dgl_bayes_gsl import LAG, DepthGNN
from dgl_bayes_gsl.structure.tempering import tempered_evidence

ABLATIONS = NO_EVIDENCE, NO_OCCAM, UNTRAINED = (
    "likelihood only",
    "no Occam term",
    "untrained scorer",
)
PRIORS = {f"prior {precision}": precision for precision in (0.03, 0.3, 1.0)}
DEPTHS = ("DepthGNN, given", "DepthGNN, learned")
PRIOR_ROWS = ("cora public", "cora attacked 25", "citeseer knn", "wisconsin given")
DEPTH_ROWS = ("cora public", "cora attacked 25", "wisconsin given")
# Each method, and the rows that it runs on.
METHODS = dict.fromkeys(("LAG", *ABLATIONS), SCORED_ROWS)
METHODS |= dict.fromkeys(PRIORS, PRIOR_ROWS) | dict.fromkeys(DEPTHS, DEPTH_ROWS)


def without_occam_term(laplace: Any, scale: float) -> torch.Tensor:
    """The likelihood, at the power that the evidence gives it."""
    return tempered_evidence(laplace, scale) + laplace.log_det_ratio / 2


def run(folder: Path, row: Row, method: str, seed: int) -> dict[str, Any]:
    data = load(folder, row)
    split, sizes = split_of(row, data, seed), (data.feat.shape[1], data.n_classes)
    torch.manual_seed(seed)
    data = datasets.for_dgl(data, dense=False)
    graph, feat, weight = data.graph, data.feat, None
    objective = "likelihood" if method == NO_EVIDENCE else "evidence"
    model = LAG(*sizes, objective=objective, prior_precision=PRIORS.get(method))
    if method != "DepthGNN, given":
        cut_off = 0 if method == UNTRAINED else None
        climbed = without_occam_term if method == NO_OCCAM else tempered_evidence
        with mock.patch("dgl_bayes_gsl.structure.objective.tempered_evidence", climbed):
            model.fit(graph, feat, data.labels, split.train, cut_off=cut_off, progress=False)
    if method == "DepthGNN, learned":
        graph = model.learned_graph(graph, feat)
        weight = graph.edata["weight"]
    if method in DEPTHS:
        model = DepthGNN(*sizes)
        model.fit(graph, feat, data.labels, split.train, edge_weight=weight, progress=False)
    result = figures(model.predict(graph, feat, weight), data.labels, split)
    if "_meta_" in row.source and method not in DEPTHS:
        clean = datasets.load(folder / f"{row.source.rpartition('_')[0]}_0.npz").graph
        _, src, dst, trust = model.suspicious_edges(graph, feat)
        result["edge_auc"] = round(roc_auc_score(clean.has_edges_between(src, dst), trust), 4)
    return result


def average(cells: tuple[list[float], ...]) -> str:
    """The mean over the rows, with the standard error that their seeds leave in it."""
    if min(map(len, cells)) < 2:
        return "not run"
    variance = sum(np.var(cell, ddof=1) / len(cell) for cell in cells)
    return f"{np.mean(list(map(np.mean, cells))):.1f} ± {variance**0.5 / len(cells):.1f}"


def report(records: Records) -> None:
    def by_seed(name: str, method: str, figure: str = "test") -> dict[int, float]:
        return {run["seed"]: run[figure] for run in records.select(row=name, method=method)}

    def column(name: str, method: str, figure: str) -> list[float]:
        return list(by_seed(name, method, figure).values())

    def gaps(name: str, other: str) -> list[float]:
        return paired_gaps(by_seed(name, "LAG"), by_seed(name, other))

    cells = {
        name: [*(gaps(name, other) for other in ABLATIONS), column(name, "LAG", "ece")]
        for name in SCORED_ROWS
    }
    table = [[name, *map(mean_and_error, row)] for name, row in cells.items()]
    table.append(["Average", *map(average, zip(*cells.values(), strict=True))])
    print_table(["", *(f"LAG − {other}" for other in ABLATIONS), "LAG's calibration error"], table)

    attacked = [name for name in SCORED_ROWS if "attacked" in name]
    aucs = [
        [m, *(mean_and_error(column(n, m, "edge_auc"), 3) for n in attacked)]
        for m in (UNTRAINED, NO_EVIDENCE, "LAG")
    ]
    print_table(["ROC AUC for inserted edges", *attacked], aucs)
    for names, methods, figure in (
        (PRIOR_ROWS, ("LAG", *PRIORS), "test"),
        (PRIOR_ROWS, ("LAG", *PRIORS), "ece"),
        (DEPTH_ROWS, ("LAG", *DEPTHS), "test"),
    ):
        cells = [[m, *(mean_and_error(column(n, m, figure)) for n in names)] for m in methods]
        print_table(["Accuracy" if figure == "test" else "Calibration error", *names], cells)


def main() -> None:
    parser = script.start(__doc__)
    parser.add_argument("--methods", nargs="*", choices=METHODS, default=list(METHODS))
    parser.add_argument("--rows", nargs="*", default=list(SCORED_ROWS))
    arguments = parser.parse_args()
    records = Records(arguments.results / "scored_accuracy.jsonl")
    for name in arguments.rows:
        for method in (method for method in arguments.methods if name in METHODS[method]):
            for seed in seeds_of(load(arguments.data, ROWS[name])):
                work = partial(run, arguments.data, ROWS[name], method, seed)
                records.ensure(work, row=name, method=method, seed=seed)
    report(records)


if __name__ == "__main__":
    main()
