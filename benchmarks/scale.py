"""Time, peak memory and accuracy from ten thousand to a million nodes, beside a GCN.

python -m benchmarks.scale DATA_DIR
"""

import itertools
import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import dgl
import torch
from dgl.dataloading import MultiLayerFullNeighborSampler
from laplace import Laplace
from torch.utils.data import DataLoader, TensorDataset

from benchmarks import datasets, networks, script
from benchmarks.planted import Planted, planted
from benchmarks.records import Records, print_table
from dgl_bayes_gsl import LAG, DepthGNN, GraphGGN, NodeModel

SIZES = ("10000", "100000", "1000000")
GRAPHS = (*SIZES, "hub", "coauthor_cs", "coauthor_physics")
LEARNERS, GGNS = ("LAG", "DepthGNN"), ("diagonal GGN, blocks", "diagonal GGN, whole graph")
METHODS = ("GCN", *LEARNERS, *GGNS)
EPOCHS, HUB_DEGREE, BATCH_SIZE = 100, 100_000, 1024
# A GGN takes under a second on the smaller graphs, where one run is mostly noise.
GGN_RUNS = 5
# Nodes, classes and labels, and the epochs in which their peak memory is measured.
MANY_CLASSES, SHORT_FIT = (20_000, 1000, 10_000), 4
# These already fill the part of the draws that is held at once, so more would only take longer.
N_DRAWS = 8
MANY_CLASS_LEARNERS = {"LAG": LAG, "DepthGNN": partial(DepthGNN, n_samples=N_DRAWS)}


def work(method: str, data: Any, split: datasets.Split, epochs: int) -> torch.Tensor | None:
    """Fit and predict. Only the GCN gets validation labels, to choose its epoch."""
    graph, feat, labels = data.graph, data.feat, data.labels
    if method in LEARNERS:
        model = (LAG if method == "LAG" else DepthGNN)(feat.shape[1], data.n_classes)
        model.fit(graph, feat, labels, split.train, epochs=epochs, progress=False)
        return model.predict(graph, feat)
    in_blocks, graph = method.endswith("blocks"), graph.add_self_loop()
    network = networks.BlockGCN if in_blocks else networks.StockGCN
    gcn = network(feat.shape[1], 64, data.n_classes)
    if method == "GCN":
        return networks.train(gcn, graph, feat, labels, split, epochs, patience=epochs, every=5)
    sampler = MultiLayerFullNeighborSampler(2) if in_blocks else None
    nodes, ids = NodeModel(gcn, graph, feat, sampler=sampler), split.train.nonzero().flatten()
    la = Laplace(nodes, "classification", "all", "diag", backend=GraphGGN)
    la.fit(DataLoader(TensorDataset(ids, labels[ids]), BATCH_SIZE if in_blocks else len(ids)))
    return None


def with_hub(data: Planted) -> Planted:
    """Node 0 joined to all others."""
    graph = dgl.to_bidirected(dgl.add_edges(data.graph, [0], data.graph.nodes()[1:]))
    src, dst = graph.edges()
    return data._replace(graph=graph, is_false=data.labels[src] != data.labels[dst])


def peak_gib() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def measure(folder: Path, graph: str, method: str) -> dict[str, Any]:
    script.flush_denormals()
    small = planted(500)
    work(method, small, small.standard_splits[0], 15)  # Loads the compiled loops.
    idle = peak_gib()
    if graph in (*SIZES, "hub"):
        data = with_hub(planted(HUB_DEGREE + 1)) if graph == "hub" else planted(int(graph))
        split = data.standard_splits[0]
    else:
        data = datasets.load(folder / f"{graph}.npz", dense=method not in LEARNERS)
        split = datasets.per_class_split(data.labels, 0)
    torch.manual_seed(0)
    start = time.process_time()
    scores = work(method, data, split, EPOCHS)
    seconds = time.process_time() - start
    accuracy = None if scores is None else networks.accuracy(scores, data.labels, split.test)
    return {"seconds": seconds, "peak": peak_gib(), "idle": idle, "accuracy": accuracy}


def measure_many_classes(method: str) -> dict[str, Any]:
    """A short fit, which has the peak of a long one, with ``predict`` and ``uncertainty``."""
    script.flush_denormals()
    torch.manual_seed(0)
    n_nodes, n_classes, n_labels = MANY_CLASSES
    labels, (src, dst) = torch.arange(n_nodes) % n_classes, torch.randint(n_nodes, (2, 5 * n_nodes))
    dst = dst.where(torch.rand(len(dst)) < 0.3, dst - labels[dst] + labels[src])
    graph, feat = torch.stack([src, dst]), torch.randn(n_classes, 64)[labels]
    feat += torch.randn_like(feat)
    model, start = MANY_CLASS_LEARNERS[method](64, n_classes), time.process_time()
    model.fit(graph, feat, labels, torch.arange(n_labels), epochs=SHORT_FIT, progress=False)
    peaks = {"after fit": peak_gib()}
    model.predict(graph, feat)
    model.uncertainty(graph, feat, **{} if method == "DepthGNN" else {"n_samples": N_DRAWS})
    return {"seconds": time.process_time() - start, **peaks, "peak": peak_gib()}


def in_new_process(function: Any, *arguments: Any) -> dict[str, Any]:
    """So that the peak memory is this run's own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def median_run(folder: Path, graph: str, method: str) -> dict[str, Any]:
    n_runs = GGN_RUNS if method in GGNS else 1
    runs = [in_new_process(measure, folder, graph, method) for _ in range(n_runs)]
    return sorted(runs, key=lambda run: run["seconds"])[len(runs) // 2]


def report(records: Records) -> None:
    runs = {(run["graph"], run["method"]): run for run in records.select()}
    rows = []
    for graph, method in (key for key in itertools.product(GRAPHS, METHODS) if key in runs):
        run, gcn, smaller = (
            runs.get(key) for key in ((graph, method), (graph, "GCN"), (graph[:-1], method))
        )
        cells = [f"{run['seconds']:.2f}", f"{run['seconds'] / gcn['seconds']:.3f}" if gcn else ""]
        cells += [f"{run['peak']:.2f}", f"{run['accuracy']:.1f}" if run["accuracy"] else ""]
        growth = [
            f"{run[key] / smaller[key]:.1f}" if smaller else "" for key in ("seconds", "peak")
        ]
        rows.append([graph, method, *cells, *growth])
    header = "CPU seconds", "GCN fits", "Peak GiB", "Accuracy, %", "Time growth", "Memory growth"
    print_table(["Graph", "", *header], rows)

    many = records.select(graph="many classes")
    rows = [[run["method"], f"{run['after fit']:.2f}", f"{run['peak']:.2f}"] for run in many]
    print_table(["Many classes", "Peak GiB of the fit", "With predict and uncertainty"], rows)


def main() -> None:
    parser = script.start(__doc__)
    parser.add_argument("--graphs", nargs="*", default=GRAPHS)
    parser.add_argument("--methods", nargs="*", default=METHODS)
    arguments = parser.parse_args()
    records = Records(arguments.results / "scale.jsonl")
    for graph, method in itertools.product(arguments.graphs, arguments.methods):
        run = partial(median_run, arguments.data, graph, method)
        records.ensure(run, graph=graph, method=method)
    for method in MANY_CLASS_LEARNERS:
        run = partial(in_new_process, measure_many_classes, method)
        records.ensure(run, graph="many classes", method=method)
    report(records)


if __name__ == "__main__":
    main()
