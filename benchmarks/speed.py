"""The learners' steps and fits beside a GCN's, as ratios of process CPU time within one run.

python -m benchmarks.speed DATA_DIR
"""

import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from pyro.infer import SVI, Trace_ELBO
from pyro.optim import Adam
from torch import Tensor

from benchmarks import networks, script
from benchmarks.datasets import Dataset, load
from benchmarks.depth_accuracy import split_of
from benchmarks.depth_scope import planted
from benchmarks.records import Records, print_table
from dgl_bayes_gsl import LAG, DepthGNN, NodeClassifier
from dgl_bayes_gsl.ops.sparse import compress

Step = Callable[[], Any]


def svi_step(data: Dataset, train: Tensor, model: DepthGNN, n_particles: int = 1) -> Step:
    svi = SVI(model.model, model.guide, Adam({"lr": 0.01}), Trace_ELBO(n_particles))
    return partial(svi.step, data.graph, data.feat, data.labels, train)


def gcn_step(data: Dataset, train: Tensor, depth: int, dropout: float) -> Step:
    model = networks.ResidualGCN(F.normalize(data.feat), data.n_classes, depth, dropout)
    graph = networks.undirected_with_loops(data.graph)
    optimiser = torch.optim.Adam(model.parameters(), 0.01)

    def step() -> None:
        optimiser.zero_grad()
        F.cross_entropy(model(graph, data.feat)[train], data.labels[train]).backward()
        optimiser.step()

    return step


def seconds(call: Step) -> float:
    start = time.process_time()
    call()
    return time.process_time() - start


def interleave(steps: dict[str, Step], rounds: int) -> dict[str, float]:
    """The median milliseconds of each step, after one round that prepares and compiles."""
    times = [{name: seconds(step) for name, step in steps.items()} for _ in range(rounds + 1)][1:]
    return {name: round(1000 * statistics.median(t[name] for t in times), 1) for name in steps}


def new_model(data: Dataset, **options: Any) -> DepthGNN:
    return DepthGNN(data.feat.shape[1], data.n_classes, **options)


def against_gcn(path: Path, depth: int, rounds: int) -> dict[str, float]:
    data = load(path)
    train = split_of(data, 0).train
    steps = {
        "GCN": gcn_step(data, train, depth, dropout=0.5),
        "GCN without dropout": gcn_step(data, train, depth, dropout=0.0),
    }
    for hop in ("diffusion", "convolution"):
        steps[hop] = svi_step(data, train, new_model(data, truncation=depth, hop=hop))
    return interleave(steps, rounds)


def by_particles(path: Path) -> dict[str, float]:
    data = load(path)
    train = split_of(data, 0).train
    return interleave({str(n): svi_step(data, train, new_model(data), n) for n in (1, 2, 4, 8)}, 10)


def by_edges() -> dict[str, float]:
    graphs = [planted(0, n_nodes, degree=10) for n_nodes in (4_000, 16_000, 64_000)]
    steps = {
        str(data.graph.num_edges()): svi_step(data, torch.arange(100), new_model(data))
        for data in graphs
    }
    return interleave(steps, 5)


def depth_fit(path: Path) -> dict[str, float]:
    data = load(path)
    split, graph = split_of(data, 0), networks.undirected_with_loops(data.graph)

    def fit_gcn() -> None:
        model = networks.ResidualGCN(F.normalize(data.feat), data.n_classes, depth=10, dropout=0.5)
        networks.train(model, graph, data.feat, data.labels, split, patience=200)

    def fit() -> None:
        new_model(data).fit(data.graph, data.feat, data.labels, *split[:2], progress=False)

    return {"GCN": round(1000 * seconds(fit_gcn)), "diffusion": round(1000 * seconds(fit))}


def lag_fit(path: Path) -> dict[str, float]:
    data = load(path)
    split, graph = split_of(data, 0), networks.undirected_with_loops(data.graph)
    sizes = data.feat.shape[1], 64, data.n_classes

    def gcn(model: torch.nn.Module, feat: Tensor) -> None:
        networks.train(model, graph, feat, data.labels, split, epochs=200, every=200)

    def lag() -> None:
        model = LAG(sizes[0], data.n_classes)
        model.fit(data.graph, data.feat, data.labels, split.train, progress=False)

    def estimator() -> None:
        NodeClassifier(progress=False).fit(data.graph, data.feat, data.labels, split.train)

    fits = {
        "GCN of `GraphConv` layers": lambda: gcn(networks.StockGCN(*sizes), data.feat),
        "GCN on LAG's kernels": lambda: gcn(networks.TwoLayers(graph, sizes), compress(data.feat)),
        "LAG": lag,
        "NodeClassifier": estimator,
    }
    return interleave(fits, 3)


def report(records: Records) -> None:
    rows = []
    for run in records.select():
        case, _ = run.pop("case"), run.pop("commit")
        first = next(iter(run.values()))
        for name, time_taken in run.items():
            rows.append([case, name, f"{time_taken:,.0f}", f"{time_taken / first:.2f}"])
            case = ""
    print_table(["Case", "Variant", "CPU ms", "Ratio to the case's first"], rows)


def main() -> None:
    arguments = script.start(__doc__).parse_args()
    folder, records = arguments.data, Records(arguments.results / "speed.jsonl")
    cora, physics = folder / "cora.npz", folder / "coauthor_physics.npz"
    cases = {f"step, Cora, depth {t}": partial(against_gcn, cora, t, 20) for t in (2, 10, 32)}
    cases["step, Coauthor Physics, depth 10"] = partial(against_gcn, physics, 10, 3)
    cases["particles, Cora"] = partial(by_particles, cora)
    cases["edges"] = by_edges
    cases["fit, Cora, depth 10"] = partial(depth_fit, cora)
    cases["fit, Cora"] = partial(lag_fit, cora)
    for case, measure in cases.items():
        torch.manual_seed(0)
        records.ensure(measure, case=case)
    report(records)


if __name__ == "__main__":
    main()
