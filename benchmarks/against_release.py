"""Accuracy, time and memory of this package beside another version of it, in one run.

python -m benchmarks.against_release DATA_DIR OTHER_DIR [--cases ...] [--splits N]

OTHER_DIR holds the other version's ``dgl_bayes_gsl`` folder. Each version runs in a warm process
of its own, and they take turns. The log keeps finished pairs for as long as neither source changes.

    mkdir ../release && git archive REVISION dgl_bayes_gsl | tar -x -C ../release

It takes about 14 CPU minutes. It marks a time ratio above 1.15, and a loss beyond two standard
errors and half a point. One pair can be 20 % off, so confirm a mark with more ``--splits``.
"""

import argparse
import importlib
import math
import multiprocessing
import resource
import statistics
import subprocess
import sys
import time
import zlib
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import paper_settings as paper
from benchmarks.records import Records, mean_and_error, print_table

PACKAGE, HERE = "dgl_bayes_gsl", Path(__file__).parents[1]
LOG = HERE / "benchmarks" / "cache" / "against_release.jsonl"
LARGE, N_LARGE, IMPORT = "planted", 50_000, "import"
# A slowdown beyond this is flagged, as is a loss of more than two standard errors and half a point.
MAX_RATIO, MIN_LOSS = 1.15, 0.5
Figures = dict[str, Any]


class Case(NamedTuple):
    """``row`` is one of ``rows.ROWS``, or ``LARGE``. A ``sampler`` among ``fit`` lists fan-outs."""

    learner: str
    row: str
    model: dict[str, Any]
    fit: dict[str, Any]


_ROWS = "cora public", "citeseer public", "cora attacked 25", "wisconsin given"
_BATCHES = {"sampler": [10, 10], "batch_size": 256, "epochs": 10}
CASES: dict[str, Case | None] = {
    **{f"LAG, {row}": Case("LAG", row, {}, {}) for row in (*_ROWS, "cora knn")},
    **{f"DepthGNN, {row}": Case("DepthGNN", row, {}, {}) for row in _ROWS},
    **{
        f"binary LAG, {row}": Case("LAG", row, {"edges": "binary"}, {})
        for row in ("cora public", "wisconsin given", "texas knn")
    },
    "binary LAG, texas, all pairs": Case(
        "LAG",
        "texas given",
        paper.model_options("given", "texas"),
        paper.fit_options("given", "texas"),
    ),
    "LAG, cora given, batches": Case("LAG", "cora given", {"hops": 2}, _BATCHES),
    "DepthGNN, cora given, batches": Case("DepthGNN", "cora given", {"truncation": 2}, _BATCHES),
    f"LAG, {LARGE}": Case("LAG", LARGE, {}, {"epochs": 20}),
    f"DepthGNN, {LARGE}": Case("DepthGNN", LARGE, {}, {"epochs": 40}),
    "curvature": None,
    IMPORT: None,
}


def use_package(folder: Path, n_threads: int = 1) -> None:
    """Bind a new process to the package in ``folder``. Nothing may have imported it yet."""
    sys.path.insert(0, str(folder))
    found = Path(importlib.import_module(PACKAGE).__file__).resolve()
    sys.path.pop(0)  # The benchmarks stay this version's.
    if found.parents[1] != folder.resolve():
        raise RuntimeError(f"Wanted the package in {folder}, but imported {found}.")
    import torch

    from benchmarks.script import flush_denormals

    torch.set_num_threads(n_threads)
    flush_denormals()


def run_learner(folder: Path, case: Case, seed: int, warming: bool) -> Figures:
    import torch
    from dgl.dataloading import NeighborSampler

    from benchmarks import curvature_speed, datasets, planted, rows

    if case.row == LARGE:
        data = planted.planted(N_LARGE // 4 if warming else N_LARGE, seed=seed)
        split = data.standard_splits[0]
    else:
        data = datasets.for_dgl(rows.load(folder, rows.ROWS[case.row]))
        split = rows.split_of(rows.ROWS[case.row], data, seed)
    options = case.fit | {"progress": False}
    if "sampler" in options:
        options["sampler"] = NeighborSampler(options["sampler"])
    if warming:
        options["epochs"] = options.get("update_every", 2) + 1
    torch.manual_seed(seed)
    learner = getattr(sys.modules[PACKAGE], case.learner)
    start = time.process_time()
    model = learner(data.feat.shape[1], data.n_classes, **case.model)
    model.fit(data.graph, data.feat, data.labels, split.train, **options)
    seconds = {"fit": time.process_time() - start}
    predict = partial(model.predict, data.graph, data.feat)
    seconds["predict"] = curvature_speed.seconds(predict, 1 if warming else 4)
    result = {"seconds": seconds, "accuracy": rows.merit(predict(), data.labels, split.test)}
    if case.row == LARGE:
        result["peak"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return result


def run_curvature(folder: Path, seed: int, warming: bool) -> Figures:
    from benchmarks import datasets, planted
    from benchmarks.curvature_speed import Workload, seconds

    work = Workload(planted.planted(200) if warming else datasets.load(folder / "cora.npz"), seed)
    for _ in range(20):
        work.train_epoch()
    diag, kron = work.laplace("diag"), work.laplace("kron")
    times = {
        "diagonal": seconds(lambda: work.fit(diag), 6),
        "evidence and edge gradient": seconds(work.edge_gradient, 4),
        "node_predictive, diagonal": seconds(lambda: work.predict(diag), 4),
        "Kronecker factors": seconds(lambda: work.fit(kron), 1),
        "node_predictive, Kronecker": seconds(lambda: work.predict(kron), 1),
    }
    values = diag.H.norm(), work.edge_gradient().norm(), kron.log_det_ratio
    return {"seconds": times, "values": list(map(float, values))}


def run_case(folder: Path, name: str, seed: int, warming: bool = False) -> Figures:
    case = CASES[name]
    run = partial(run_learner, folder, case) if case else partial(run_curvature, folder)
    return run(seed, warming)


def import_seconds(package_folder: Path) -> Figures:
    """The CPU time of a new process that does nothing else."""

    def seconds(statement: str) -> float:
        code = f"import time; {statement}; print(time.process_time())"
        return float(subprocess.check_output([sys.executable, "-c", code], cwd=package_folder))

    statements = "import torch", f"from {PACKAGE} import LAG"
    return {"seconds": {statement: seconds(statement) for statement in statements}}


class Workers:
    """A process for each version, which has run the present case briefly to load its loops."""

    def __init__(self, data: Path, versions: dict[str, Path]) -> None:
        self.data, self.versions = data, versions
        self.pools: dict[str, ProcessPoolExecutor] = {}
        self.warm_for = ""

    def run_pair(self, name: str, seed: int) -> dict[str, Figures]:
        order = list(self.versions)[:: -1 if seed % 2 else 1]
        if name == IMPORT:
            return {version: import_seconds(self.versions[version]) for version in order}
        if name != self.warm_for:
            if LARGE in name:  # A process's peak memory must be this case's own.
                self.close()
            for version in order:
                self._call(version, name, seed, True)
            self.warm_for = name
        return {version: self._call(version, name, seed) for version in order}

    def close(self) -> None:
        while self.pools:
            self.pools.popitem()[1].shutdown()

    def _call(self, version: str, *arguments: Any) -> Figures:
        if version not in self.pools:
            context, folder = multiprocessing.get_context("spawn"), self.versions[version]
            self.pools[version] = ProcessPoolExecutor(1, context, use_package, (folder,))
        return self.pools[version].submit(run_case, self.data, *arguments).result()


def checksum(folder: Path) -> str:
    sources = b"".join(path.read_bytes() for path in sorted((folder / PACKAGE).rglob("*.py")))
    return f"{zlib.crc32(sources):08x}"


def time_cells(runs: list[Figures], task: str) -> list[str]:
    """Each version's median seconds, and the median ratio within a pair."""
    other, this = ([run[v]["seconds"][task] for run in runs] for v in ("other", "this"))
    ratio = statistics.median(new / old for old, new in zip(other, this, strict=True))
    shown = f"**{ratio:.2f}**" if ratio > MAX_RATIO else f"{ratio:.2f}"
    return [*(f"{statistics.median(times):.3g}" for times in (other, this)), shown]


def accuracy_cells(runs: list[Figures]) -> list[str]:
    other, this = ([run[v]["accuracy"] for run in runs] for v in ("other", "this"))
    gains = [new - old for old, new in zip(other, this, strict=True)]
    error = statistics.stdev(gains) / len(gains) ** 0.5 if len(gains) > 1 else math.inf
    is_loss = -statistics.mean(gains) > max(2 * error, MIN_LOSS)
    shown = f"**{mean_and_error(gains)}**" if is_loss else mean_and_error(gains)
    return [*(f"{statistics.mean(scores):.1f}" for scores in (other, this)), shown]


def report(records: Records, versions: str) -> None:
    learners, others, notes = [], [], []
    for name, case in CASES.items():
        if not (runs := records.select(case=name, versions=versions)):
            continue
        if case:
            cells = *accuracy_cells(runs), *time_cells(runs, "fit"), *time_cells(runs, "predict")
            learners.append([name, str(len(runs)), *cells])
        else:
            others += [[task, *time_cells(runs, task)] for task in runs[0]["this"]["seconds"]]
        other, this = ([run[version] for run in runs] for version in ("other", "this"))
        if "peak" in this[0]:
            before, after = (max(run["peak"] for run in side) for side in (other, this))
            notes.append(f"{name}: a peak of {after:.2f} GiB; the other's is {before:.2f}.")
        if "values" in this[0]:
            before, after = ([x for run in side for x in run["values"]] for side in (other, this))
            worst = max(abs(new / old - 1) for old, new in zip(before, after, strict=True))
            notes.append(f"{name}: the largest relative difference is {worst:.1e}.")
        if name == IMPORT:
            times = [list(run["seconds"].values()) for run in this]
            ratio = statistics.median(ours / torch for torch, ours in times)
            notes.append(f"Importing LAG takes {ratio:.2f} times as long as importing torch.")
    header = ["", "Splits", "Accuracy, other", "this", "gain", "Fit seconds, other", "this"]
    print_table([*header, "ratio", "Predict seconds, other", "this", "ratio"], learners)
    print_table(["", "Seconds, other", "this", "ratio"], others)
    print(*notes, sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder of npz graphs")
    parser.add_argument("other", type=Path, help=f"a folder that holds another {PACKAGE}")
    parser.add_argument("--cases", nargs="*", choices=CASES, default=list(CASES), metavar="CASE")
    parser.add_argument("--splits", type=int, default=3)
    parser.add_argument("--log", type=Path, default=LOG)
    arguments = parser.parse_args()
    if not (arguments.other / PACKAGE / "__init__.py").exists():
        parser.error(f"{arguments.other} holds no {PACKAGE} folder")
    folders = {"other": arguments.other.resolve(), "this": HERE}
    versions = " ".join(map(checksum, folders.values()))
    records, workers = Records(arguments.log), Workers(arguments.data, folders)
    try:
        for name in arguments.cases:
            for seed in range(arguments.splits):
                pair = partial(workers.run_pair, name, seed)
                records.ensure(pair, case=name, seed=seed, versions=versions)
    finally:
        workers.close()
    report(records, versions)


if __name__ == "__main__":
    main()
