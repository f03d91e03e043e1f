"""The LAG paper's tables 4 and 5, beside a GCN, an MLP and a likelihood-only ablation.

python -m benchmarks.lag_accuracy DATA_DIR
"""

import argparse
import statistics
import time
from functools import partial
from pathlib import Path
from typing import Any

import torch

from benchmarks import baselines, datasets
from benchmarks import paper_settings as paper
from benchmarks.datasets import Dataset, Split
from benchmarks.records import RESULTS, Records, mean_and_error, print_table
from dgl_bayes_gsl import LAG
from dgl_bayes_gsl.graph.features import compress
from dgl_bayes_gsl.graph.neighbours import nearest_neighbours
from dgl_bayes_gsl.structure.gcn import GCN

METHODS = ("MLP", "GCN", "likelihood only", "LAG")
# Texas again with other values of the one setting that we chose: (decay, splits).
OTHER_DECAYS = ((5e-4, 3), (5e-3, 3))


def run_lag(data: Dataset, split: Split, start: str, name: str, objective: str, **changes: Any):
    """LAG sees no validation labels."""
    options = paper.model_options(start, name)
    model = LAG(data.feat.shape[1], data.n_classes, objective=objective, **options)
    graph = data.graph if start == "given" else None
    fit_options = paper.fit_options(start, name) | changes
    model.fit(graph, data.feat, data.labels, split.train, **fit_options)
    n_edges = model.learned_graph(graph, data.feat).num_edges() - len(data.feat)
    return model.predict(graph, data.feat), {"edges": n_edges}


def run_baseline(data: Dataset, split: Split, start: str, name: str, method: str):
    """LAG's network, or an MLP as wide, with the epoch picked on validation."""
    options = paper.model_options(start, name)
    sizes = data.feat.shape[1], options["hidden"], data.n_classes
    graph = baselines.undirected_with_loops(data.graph)
    if start == "knn":
        graph, _ = nearest_neighbours(data.feat, 3, True, "cosine").with_self_loops()
    if method == "MLP":
        model = baselines.MLP(*sizes)
    else:
        model = GCN(*sizes, residual=options["residual"], layer_norm=options["layer_norm"])
    return baselines.train(model, graph, compress(data.feat), data.labels, split), {}


def run(data: Dataset, start: str, graph: str, method: str, split: int, **changes: Any):
    masks = datasets.random_split(len(data.feat), split)
    torch.manual_seed(split)
    began = time.process_time()
    if method in ("MLP", "GCN"):
        scores, facts = run_baseline(data, masks, start, graph, method)
    else:
        objective = "likelihood" if method == "likelihood only" else "evidence"
        scores, facts = run_lag(data, masks, start, graph, objective, **changes)
    return facts | {
        "val": round(baselines.accuracy(scores, data.labels, masks.val), 2),
        "test": round(baselines.accuracy(scores, data.labels, masks.test), 2),
        "cpu_seconds": round(time.process_time() - began, 1),
    }


def report(records: Records, decays: Records) -> None:
    for start in paper.STARTS:
        rows = []
        for method in METHODS:
            key = {"start": "given" if method == "MLP" else start, "method": method}
            columns = [[r["test"] for r in records.select(graph=g, **key)] for g in paper.GRAPHS]
            average = statistics.mean(map(statistics.mean, columns)) if all(columns) else torch.nan
            rows.append([method, *map(mean_and_error, columns), f"{average:.1f}"])
        published = paper.PUBLISHED_LAG[start]
        rows.append(["LAG, published", *map(str, published), f"{statistics.mean(published):.1f}"])
        print_table([start, *paper.GRAPHS, "average"], rows)

    runs = {str(decay): decays.select(edge_decay=decay) for decay, _ in OTHER_DECAYS}
    runs["0.05"] = records.select(start="given", graph="texas", method="LAG")
    rows = [
        [decay, str(len(found))]
        + [mean_and_error([r[figure] for r in found]) for figure in ("val", "test", "edges")]
        for decay, found in runs.items()
    ]
    print_table(["edge_decay on Texas", "splits", "validation", "test", "edges"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder of npz graphs")
    parser.add_argument("--splits", type=int, nargs="*", default=range(10))
    parser.add_argument("--graphs", nargs="*", default=paper.GRAPHS)
    parser.add_argument("--results", type=Path, default=RESULTS)
    arguments = parser.parse_args()
    # Weight decay drives unused weights into the denormal range, where arithmetic crawls.
    torch.set_flush_denormal(True)
    records = Records(arguments.results / "lag_accuracy.jsonl")
    decays = Records(arguments.results / "lag_edge_decay.jsonl")
    data = {name: datasets.load(arguments.data / f"{name}.npz") for name in paper.GRAPHS}
    for split in arguments.splits:
        for name in arguments.graphs:
            for start in paper.STARTS:
                for method in METHODS if start == "given" else METHODS[1:]:
                    key = {"start": start, "graph": name, "method": method, "split": split}
                    records.ensure(partial(run, data[name], **key), **key)
    for decay, n_splits in OTHER_DECAYS:
        for split in range(n_splits) if "texas" in arguments.graphs else ():
            key = {"split": split, "edge_decay": decay}
            decays.ensure(partial(run, data["texas"], "given", "texas", "LAG", **key), **key)
    report(records, decays)


if __name__ == "__main__":
    main()
