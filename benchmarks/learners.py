"""LAG and DepthGNN, with their defaults and no validation labels, beside tuned baselines.

python -m benchmarks.learners DATA_DIR [--rows ...] [--methods ...] [--seeds N]

Makes the runs that the log lacks, then the baselines' runs whose cached predictions are missing,
and prints a report, in which a run's last line counts. With an empty ``--rows`` it only reports.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import mean, stdev
from typing import Any

import numpy as np
import torch
from torch import Tensor

from benchmarks.datasets import Dataset, Split
from benchmarks.records import RESULTS, Records, mean_and_error, print_table
from benchmarks.rows import ROWS, SCORED_ROWS, figures, load, seeds_of, split_of
from dgl_bayes_gsl import LAG, DepthGNN

CACHE = Path(__file__).parent / "cache"
LEARNERS = {"LAG": LAG, "DepthGNN": DepthGNN}
# A learner is flagged this many points, plus the paired standard error, under the better rival.
RIVALS, MARGIN = ("MLP", "GCN"), 4
BASELINES = (*RIVALS, "SAGE", "propagation", "trees", "boosting", "ridge", "eigenvectors")

Method = Callable[[Dataset, Split, int], Tensor]


def baseline(name: str, data: Dataset, split: Split, seed: int) -> Tensor:
    from benchmarks import scored_baselines  # It needs DGL, and the learners do not.

    torch.manual_seed(seed)
    return getattr(scored_baselines, name.lower())(data, split).predictions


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


def cache_path(cache: Path, row: str, method: str, seed: int) -> Path:
    """The npz file that holds a run's ``predictions`` for all nodes."""
    return cache / row.replace(":", " ") / f"{method} {seed}.npz"


def run(method: Method, data: Dataset, split: Split, seed: int, path: Path) -> dict[str, float]:
    start = time.perf_counter()
    predictions = method(data, split, seed)
    seconds = round(time.perf_counter() - start, 1)
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(".draft.npz")  # An interrupted write must not pass for a cached run.
    np.savez_compressed(draft, predictions=predictions.float().numpy())
    draft.replace(path)
    return figures(predictions, data.labels, split) | {"seconds": seconds}


def pending(records: Records, arguments: argparse.Namespace) -> list[dict[str, Any]]:
    """The keys of the runs to make, those that add the most to what is known first."""
    logged = {(line["row"], line["method"], line["seed"]) for line in records.select()}
    new, uncached = [], []
    for row in dict.fromkeys(arguments.rows):
        data = load(arguments.data, ROWS[row])
        for method in dict.fromkeys(arguments.methods):
            if KINDS.get(method, data.kind) != data.kind:
                continue
            for seed in seeds_of(data)[: arguments.seeds]:
                key = {"row": row, "method": method, "seed": seed}
                if (row, method, seed) not in logged:
                    new.append(key)
                elif method not in LEARNERS and not cache_path(arguments.cache, **key).exists():
                    uncached.append(key)
    return new + uncached


def gap(scores: dict[int, float], rival: dict[int, float], margin: float = MARGIN) -> str:
    """The difference over the seeds that both have, in bold if it is too far under."""
    gaps = [scores[seed] - rival[seed] for seed in scores.keys() & rival.keys()]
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
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder of npz graphs")
    parser.add_argument("--rows", nargs="*", choices=ROWS, default=list(ROWS), metavar="ROW")
    parser.add_argument("--methods", nargs="*", choices=METHODS, default=list(METHODS))
    parser.add_argument("--seeds", type=int, metavar="N", help="run only the first N seeds")
    parser.add_argument("--device", default="cpu", help="where the learners run")
    parser.add_argument("--results", type=Path, default=RESULTS, help="the log's folder")
    parser.add_argument("--cache", type=Path, default=CACHE, help="the predictions' folder")
    arguments = parser.parse_args()
    if arguments.seeds is not None and arguments.seeds < 1:
        parser.error("--seeds must be at least 1")
    # Weight decay drives unused weights into the denormal range, where arithmetic crawls.
    torch.set_flush_denormal(True)
    records = Records(arguments.results / "learners.jsonl")
    methods = METHODS | {name: partial(METHODS[name], device=arguments.device) for name in LEARNERS}
    for key in pending(records, arguments):
        row, seed = ROWS[key["row"]], key["seed"]
        data, path = load(arguments.data, row), cache_path(arguments.cache, **key)
        split = split_of(row, data, seed)
        records.append(key | run(methods[key["method"]], data, split, seed, path))
    report(records)


if __name__ == "__main__":
    main()
