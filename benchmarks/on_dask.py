"""The default NodeClassifier on Dask tables, beside the same in memory on a smaller graph.

python -m benchmarks.on_dask [--nodes N ...] [--workers N ...]

Each graph is written to Parquet files first. It has ten edges a node, 32 columns, and 6,000 labels.
Each run has a new client process, and a cluster on the loopback address with one thread a worker.
"""

import resource
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client

from benchmarks import script
from benchmarks.planted import N_CLASSES, SIGNAL
from benchmarks.records import Records, print_table
from benchmarks.scale import in_new_process, peak_gib
from dgl_bayes_gsl import NodeClassifier

IN_MEMORY, N_LABELS, N_COLUMNS, EDGES_PER_NODE, FALSE_SHARE = 200_000, 6000, 32, 10, 0.65
ROWS_PER_FILE, WORKER_MEMORY = 100_000, "3GiB"


def write_graph(folder: Path, n_nodes: int) -> None:
    """Node i has class i % N_CLASSES, and its key is a hash of i. Each edge is listed once."""
    for name in ("nodes", "edges"):
        (folder / name).mkdir()
    for start in range(0, n_nodes, ROWS_PER_FILE):
        random, nodes = np.random.default_rng(start), np.arange(start, n_nodes)[:ROWS_PER_FILE]
        classes = nodes % N_CLASSES
        columns = random.standard_normal((len(nodes), N_COLUMNS), np.float32)
        columns[np.arange(len(nodes)), classes] += SIGNAL
        is_labelled = nodes // N_CLASSES % (n_nodes // N_LABELS) == 0
        table = pd.DataFrame(columns).add_prefix("x")
        table = table.assign(id=key_of(nodes), truth=classes, is_labelled=is_labelled)
        table.to_parquet(folder / "nodes" / f"{start:010}.parquet", index=False)

        src = random.integers(n_nodes, size=EDGES_PER_NODE * len(nodes))
        shift = random.integers(1, N_CLASSES, len(src)) * (random.random(len(src)) < FALSE_SHARE)
        dst = random.integers(n_nodes // N_CLASSES, size=len(src)) * N_CLASSES
        edges = {"source": key_of(src), "target": key_of(dst + (src + shift) % N_CLASSES)}
        pd.DataFrame(edges).to_parquet(folder / "edges" / f"{start:010}.parquet", index=False)


def key_of(nodes: np.ndarray) -> np.ndarray:
    return nodes * 2_654_435_761 % 2**40


def fit_and_predict(edges: Any, nodes: Any) -> tuple[NodeClassifier, dict[str, Any]]:
    feat, labels = nodes.drop(columns=["truth", "is_labelled"]), nodes["truth"]
    start = time.perf_counter()
    model = NodeClassifier(random_state=0, progress=False)
    model.fit(edges, feat, labels.where(nodes["is_labelled"]))
    fitted = time.perf_counter()
    accuracy = 100 * model.score(edges, feat, labels, ~nodes["is_labelled"])
    seconds = {"fit": fitted - start, "predict": time.perf_counter() - fitted}
    return model, seconds | {"accuracy": accuracy, "members": list(model.report().members)}


def usage() -> tuple[float, float]:
    """This process's CPU seconds and peak GiB."""
    used = resource.getrusage(resource.RUSAGE_SELF)
    return used.ru_utime + used.ru_stime, peak_gib()


def run(folder: Path, n_workers: int) -> dict[str, Any]:
    """Without workers, the tables are read into memory."""
    if not n_workers:
        _, figures = fit_and_predict(*(pd.read_parquet(folder / n) for n in ("edges", "nodes")))
        return figures | dict(zip(("cpu", "client"), usage(), strict=True))
    options = {"threads_per_worker": 1, "memory_limit": WORKER_MEMORY, "dashboard_address": None}
    with Client(n_workers=n_workers, host="127.0.0.1", **options) as client:
        workers = set(client.run(usage))
        edges, nodes = (dd.read_parquet(folder / name) for name in ("edges", "nodes"))
        model, figures = fit_and_predict(edges, nodes)
        used = client.run(usage)
        figures["cpu"] = sum(seconds for seconds, _ in (usage(), *used.values()))
        figures |= {"client": peak_gib(), "worker": max(peak for _, peak in used.values())}
        figures["restarts"] = len(workers - used.keys())
        if len(nodes) <= IN_MEMORY:
            found = model.predict_proba(edges, nodes).compute().to_numpy()
            expected = model.predict_proba(
                *(t.compute().reset_index(drop=True) for t in (edges, nodes))
            )
            figures["gap"] = float(np.abs(found - expected.to_numpy()).max())
    return figures


def measure(n_nodes: int, n_workers: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        write_graph(Path(folder), n_nodes)
        return in_new_process(partial(run, Path(folder)), n_workers)


def report(records: Records) -> None:
    rows = []
    for run in sorted(records.select(), key=lambda run: (run["nodes"], run["workers"])):
        seconds = (f"{run[name]:.0f}" for name in ("fit", "predict", "cpu"))
        peaks = (f"{run[name]:.1f}" if name in run else "" for name in ("client", "worker"))
        gap = f"{run['gap']:.0e}" if "gap" in run else ""
        where = str(run["workers"] or "In memory")
        rows.append([f"{run['nodes']:,}", where, *seconds, *peaks, f"{run['accuracy']:.1f}", gap])
    header = ["Nodes", "Workers", "Fit, seconds", "Prediction, seconds", "CPU seconds in all"]
    header += ["Client's peak GiB", "A worker's", "Accuracy, %", "Largest gap to memory"]
    print_table(header, rows)


def main() -> None:
    parser = script.start(__doc__, reads_data=False)
    parser.add_argument("--nodes", type=int, nargs="*", default=[IN_MEMORY, 3_000_000])
    parser.add_argument("--workers", type=int, nargs="*", default=[0, 1, 2], help="0 is in memory")
    arguments = parser.parse_args()
    records = Records(arguments.results / "on_dask.jsonl")
    for n_nodes in arguments.nodes:
        for count in (n for n in arguments.workers if n or n_nodes <= IN_MEMORY):
            records.ensure(partial(measure, n_nodes, count), nodes=n_nodes, workers=count)
    report(records)


if __name__ == "__main__":
    main()
