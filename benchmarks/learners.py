"""LAG and DepthGNN, with their defaults and no validation labels, beside tuned baselines.

python -m benchmarks.learners DATA_DIR [--rows ...] [--methods ...] [--seeds N]

Makes the runs that the log lacks, and prints a report. With an empty ``--rows`` it only reports.
"""

import itertools
import time
from collections.abc import Callable
from functools import partial
from statistics import mean, stdev

import torch
from torch import Tensor

from benchmarks import script
from benchmarks.datasets import Dataset, Split
from benchmarks.records import Records, mean_and_error, paired_gaps, print_table
from benchmarks.rows import ROWS, SCORED_ROWS, figures, load, seeds_of, split_of
from dgl_bayes_gsl import LAG, DepthGNN

LEARNERS = {"LAG": LAG, "DepthGNN": DepthGNN}
# A learner is flagged this many points, plus the paired standard error, under the better rival.
RIVALS, MARGIN = ("MLP", "GCN"), 4
BASELINES = (*RIVALS, "SAGE", "propagation", "trees", "boosting", "ridge", "eigenvectors")

Method = Callable[[Dataset, Split, int], Tensor]


def baseline(name: str, data: Dataset, split: Split, seed: int) -> Tensor:
    from benchmarks import baselines  # It needs DGL, and the learners do not.

    torch.manual_seed(seed)
    return getattr(baselines, name.lower())(data, split).predictions


def learner(name: str, data: Dataset, split: Split, seed: int, device: str = "cpu") -> Tensor:
    torch.manual_seed(seed)
    in_feats = 0 if data.feat is None else data.feat.shape[1]
    options = {"likelihood": "regression"} if data.kind == "regression" else {}
    model = LEARNERS[name](in_feats, data.n_classes, **options).to(device)
    graph = None if data.graph is None else data.graph.to(device)
    model.fit(graph, data.feat, data.labels.to(device), split.train.to(device), progress=False)
    return model.predict(graph, data.feat).cpu().squeeze(-1)


# Each gives ``(N, C)`` probabilities or ``(N,)`` values.
METHODS: dict[str, Method] = {
    **{name: partial(baseline, name) for name in BASELINES},
    **{name: partial(learner, name) for name in LEARNERS},
}
# The methods that suit only one kind of target.
KINDS = {
    "propagation": "classes",
    "boosting": "regression",
    "ridge": "regression",
    "eigenvectors": "multilabel",
}


def run(method: Method, data: Dataset, split: Split, seed: int) -> dict[str, float]:
    start = time.perf_counter()
    predictions = method(data, split, seed)
    seconds = round(time.perf_counter() - start, 1)
    return figures(predictions, data.labels, split) | {"seconds": seconds}


def gap(scores: dict[int, float], rival: dict[int, float], margin: float = MARGIN) -> str:
    """The difference over the seeds that both have, in bold if it is too far under."""
    gaps = paired_gaps(scores, rival)
    if not gaps:
        return ""
    error = stdev(gaps) / len(gaps) ** 0.5 if len(gaps) > 1 else 0
    return f"**{mean_and_error(gaps)}**" if mean(gaps) < -margin - error else mean_and_error(gaps)


def report(records: Records) -> None:
    scores: dict[str, dict[str, dict[int, float]]] = {row: {m: {} for m in METHODS} for row in ROWS}
    for line in records.select():
        if line["row"] in ROWS and line["method"] in METHODS:
            scores[line["row"]][line["method"]][line["seed"]] = line["test"]
    table = []
    for row, runs in scores.items():
        rivals = (runs[method] for method in RIVALS if runs[method])
        better = max(rivals, key=lambda rival: mean(rival.values()), default={})
        cells = [mean_and_error(list(seeds.values())) if seeds else "" for seeds in runs.values()]
        table.append([row, *cells, *(gap(runs[method], better) for method in LEARNERS)])
    columns = ([scores[row][method].values() for row in SCORED_ROWS] for method in METHODS)
    means = [f"{mean(map(mean, column)):.2f}" if all(column) else "" for column in columns]
    table.append([f"Mean of the first {len(SCORED_ROWS)}", *means, *[""] * len(LEARNERS)])
    print_table(["", *METHODS, *(f"{method} − better baseline" for method in LEARNERS)], table)
    print(
        f"Bold: over {MARGIN} plus the standard error under the better of {' and '.join(RIVALS)}."
    )


def main() -> None:
    parser = script.start(__doc__)
    parser.add_argument("--rows", nargs="*", choices=ROWS, default=list(ROWS), metavar="ROW")
    parser.add_argument("--methods", nargs="*", choices=METHODS, default=list(METHODS))
    parser.add_argument("--seeds", type=int, metavar="N", help="run only the first N seeds")
    parser.add_argument("--device", default="cpu", help="where the learners run")
    arguments = parser.parse_args()
    if arguments.seeds is not None and arguments.seeds < 1:
        parser.error("--seeds must be at least 1")
    records = Records(arguments.results / "learners.jsonl")
    methods = METHODS | {name: partial(METHODS[name], device=arguments.device) for name in LEARNERS}
    for row in arguments.rows:
        data = load(arguments.data, ROWS[row])
        suited = (name for name in arguments.methods if KINDS.get(name, data.kind) == data.kind)
        for method, seed in itertools.product(suited, seeds_of(data)[: arguments.seeds]):
            work = partial(run, methods[method], data, split_of(ROWS[row], data, seed), seed)
            records.ensure(work, row=row, method=method, seed=seed)
    report(records)


if __name__ == "__main__":
    main()
