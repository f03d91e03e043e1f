"""The time of NodeClassifier's default fit, beside that of another commit in the same run.

python -m benchmarks.fit_speed DATA_DIR [--commit REVISION] [--rows ...]

Each version has a warm process of its own, and they take turns. OMP_NUM_THREADS limits both.
"""

import argparse
import multiprocessing
import os
import subprocess
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import torch

from benchmarks.against_release import HERE, PACKAGE, use_package
from benchmarks.records import RESULTS, Records, mean_and_error, print_table

RELEASE, WARM_UP = "8e7ba6f", "texas"


def fit(folder: Path, name: str) -> dict[str, float]:
    """The package is imported only now, since ``use_package`` chooses it."""
    from benchmarks import rows
    from dgl_bayes_gsl import NodeClassifier

    row = rows.ROWS.get(name) or rows.Row(name, "standard")
    data, model = rows.load(folder, row), NodeClassifier(random_state=0, progress=False)
    split, cpu, clock = rows.split_of(row, data, 0), time.process_time(), time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        model.fit(data.graph, data.feat, data.labels, split.train)
    seconds = {"cpu": time.process_time() - cpu, "clock": time.perf_counter() - clock}
    found = torch.as_tensor(model.predict_proba(data.graph, data.feat))
    every = found.new_zeros(len(found), data.n_classes)
    every[:, model.classes_] = found
    return seconds | {"score": rows.merit(every, data.labels, split.test)}


def run_pair(pools: dict[str, ProcessPoolExecutor], folder: Path, name: str) -> dict[str, Any]:
    return {version: pool.submit(fit, folder, name).result() for version, pool in pools.items()}


def report(records: Records) -> None:
    for threads in sorted({run["threads"] for run in records.select()}):
        runs, rows = records.select(threads=threads), []
        ratios = [[run["this"][k] / run["other"][k] for run in runs] for k in ("cpu", "clock")]
        gains = [run["this"]["score"] - run["other"]["score"] for run in runs]
        for run, gain, *own in zip(runs, gains, *ratios, strict=True):
            seconds = (f"{run[version]['cpu']:.1f}" for version in ("other", "this"))
            rows.append([run["row"], *seconds, *(f"{r:.2f}" for r in own), f"{gain:z.1f}"])
        means = (f"{geometric_mean(own):.2f}" for own in ratios)
        rows.append(["Mean, geometric for ratios", "", "", *means, mean_and_error(gains)])
        header = f"CPU seconds at {runs[0]['other_commit']}", "CPU seconds now", "Ratio"
        corner = f"{threads} thread{'s' * (threads > 1)}"
        print_table([corner, *header, "Ratio by the clock", "Gain in score"], rows)


def main() -> None:
    from benchmarks.rows import DESIGN_ROWS

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder of npz graphs")
    parser.add_argument("--commit", default=RELEASE)
    parser.add_argument("--rows", nargs="*", default=[*DESIGN_ROWS, "pubmed"], metavar="ROW")
    parser.add_argument("--results", type=Path, default=RESULTS, help="the log's folder")
    arguments = parser.parse_args()
    records = Records(arguments.results / "fit_speed.jsonl")
    threads = int(os.environ.get("OMP_NUM_THREADS") or os.cpu_count() or 1)
    with tempfile.TemporaryDirectory() as other:
        archive = subprocess.check_output(["git", "archive", arguments.commit, PACKAGE], cwd=HERE)
        subprocess.run(["tar", "-x", "-C", other], input=archive, check=True)
        context, folders = (
            multiprocessing.get_context("spawn"),
            {"other": Path(other), "this": HERE},
        )
        pools = {
            version: ProcessPoolExecutor(1, context, use_package, (folder, threads))
            for version, folder in folders.items()
        }
        with pools["other"], pools["this"]:
            run_pair(pools, arguments.data, WARM_UP)
            for row in arguments.rows:
                pair = partial(run_pair, pools, arguments.data, row)
                records.ensure(pair, row=row, other_commit=arguments.commit, threads=threads)
    report(records)


if __name__ == "__main__":
    main()
