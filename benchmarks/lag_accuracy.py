"""The LAG paper's tables 4 and 5, beside a GCN, an MLP and a likelihood-only ablation.

python -m benchmarks.lag_accuracy DATA_DIR
"""

import copy
import itertools
import math
import statistics
from functools import partial
from typing import Any

import dgl
import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks import datasets, networks, script
from benchmarks import paper_settings as paper
from benchmarks.datasets import Dataset, Split
from benchmarks.records import Records, mean_and_error, print_table
from dgl_bayes_gsl import LAG
from dgl_bayes_gsl.data import list_edges
from dgl_bayes_gsl.data.neighbours import nearest_neighbours
from dgl_bayes_gsl.ops.sparse import compress

METHODS = ("MLP", "GCN", "likelihood only", "LAG")
# Binary edges with no other option, and no validation labels. It runs on the given graphs.
DEFAULTS, DEFAULT_SPLITS_IF_LARGE = "LAG, defaults", 3
STARTS = {"given": "From the given graph", "knn": "From nearest neighbours"}
CHECKPOINTS = ("objective", "validation")
SPLITS_AT_THE_AUTHORS_DECAY = 3


def figures(scores: Tensor, data: Dataset, split: Split) -> dict[str, float]:
    masks = {"val": split.val, "test": split.test}
    return {key: round(networks.accuracy(scores, data.labels, m), 2) for key, m in masks.items()}


def share_of_pairs(data: Dataset, start: str, options: dict[str, Any]) -> float:
    """The candidates' share of all pairs. Those from kNN include the starting edges."""
    if options["candidates"] == "all":
        return 1.0
    given = list_edges(data.graph if start == "given" else None, len(data.feat))
    near = nearest_neighbours(data.feat, options["candidates"], options["metric"])
    pairs = given.plus(*near, 1).merged(options["symmetric"])
    return pairs.n_edges / (pairs.n_nodes * (pairs.n_nodes - 1))


def run_lag(data: Dataset, split: Split, start: str, name: str, objective: str, **changes: Any):
    """One fit, read at two checkpoints: the best objective, and the least validation loss."""
    options = paper.model_options(start, name)
    if (start, name) in paper.UNIT_LENGTH_FEATURES:
        data = data._replace(feat=F.normalize(data.feat))
    model = paper.make_model(start, name, data.feat.shape[1], data.n_classes, objective=objective)
    graph = data.graph if start == "given" else None
    fit_options = paper.fit_options(start, name, share_of_pairs(data, start, options)) | changes
    best = {"val_loss": math.inf}

    def watch(record: dict[str, float]) -> None:
        if record["epoch"] > fit_options["burn_in"] and record["val_loss"] < best["val_loss"]:
            best.update(record, state=copy.deepcopy(model.state_dict()))

    def read() -> dict[str, float]:
        n_edges = model.learned_graph(graph, data.feat).num_edges() - len(data.feat)
        return figures(model.predict(graph, data.feat), data, split) | {"edges": n_edges}

    model.fit(graph, data.feat, data.labels, split.train, split.val, callback=watch, **fit_options)
    by_objective = read()
    model.load_state_dict(best["state"])
    return {"objective": by_objective, "validation": read() | {"epoch": best["epoch"]}}


def run_defaults(data: Dataset, split: Split):
    model = LAG(data.feat.shape[1], data.n_classes, edges="binary")
    model.fit(data.graph, data.feat, data.labels, split.train, progress=False)
    return {"objective": figures(model.predict(data.graph, data.feat), data, split)}


def run_baseline(data: Dataset, split: Split, start: str, name: str, method: str):
    """LAG's network, or an MLP as wide, with the epoch picked on validation."""
    options = paper.model_options(start, name)
    sizes = data.feat.shape[1], options["hidden"], data.n_classes
    graph = data.graph
    if start == "knn":
        near = nearest_neighbours(data.feat, 3, options["metric"])
        graph = dgl.graph(near, num_nodes=len(data.feat))
    graph = networks.undirected_with_loops(graph)
    if method == "MLP":
        model = networks.TwoLayers(None, sizes)
    else:
        model = networks.TwoLayers(graph, sizes, False, options["residual"], options["layer_norm"])
    logits = networks.train(model, graph, compress(data.feat), data.labels, split)
    return {"validation": figures(logits, data, split)}


def run(data: Dataset, start: str, graph: str, method: str, split: int, **changes: Any):
    masks = datasets.random_split(len(data.feat), split)
    torch.manual_seed(split)
    if method == DEFAULTS:
        return run_defaults(data, masks)
    if method in ("MLP", "GCN"):
        return run_baseline(data, masks, start, graph, method)
    objective = "likelihood" if method == "likelihood only" else "evidence"
    return run_lag(data, masks, start, graph, objective, **changes)


def report(records: Records) -> None:
    decays = Records(records.path.with_name("lag_edge_decay.jsonl"))
    for start in paper.STARTS:
        rows = []
        for method in (DEFAULTS, *METHODS) if start == "given" else METHODS:
            key = {"start": "given" if method == "MLP" else start, "method": method}
            runs = [records.select(graph=name, **key) for name in paper.GRAPHS]
            for checkpoint in (c for c in CHECKPOINTS if any(f and c in f[0] for f in runs)):
                columns = [[r[checkpoint]["test"] for r in found] for found in runs]
                means = [statistics.mean(column or [math.nan]) for column in columns]
                average = f"{statistics.mean(means):.1f}"
                rows.append([method, checkpoint, *map(mean_and_error, columns), average])
        published = paper.PUBLISHED_LAG[start]
        average = f"{statistics.mean(published):.1f}"
        rows.append(["LAG, published", "", *map(str, published), average])
        rows.append(["Splits of LAG", "", *(str(len(found)) for found in runs), ""])
        print_table([STARTS[start], "checkpoint", *paper.GRAPHS, "average"], rows)

    ours = records.select(start="given", graph="texas", method="LAG")
    rows = [
        [decay, checkpoint, str(len(found))]
        + [mean_and_error([r[checkpoint][key] for r in found]) for key in ("val", "test", "edges")]
        for decay, found in (("5e-4", decays.select()), ("5e-2", ours))
        for checkpoint in CHECKPOINTS
    ]
    print_table(
        ["`edge_decay` on Texas", "checkpoint", "splits", "validation", "test", "edges"], rows
    )


def main() -> None:
    parser = script.start(__doc__)
    parser.add_argument("--splits", type=int, nargs="*", default=range(10))
    parser.add_argument("--graphs", nargs="*", default=paper.GRAPHS)
    arguments = parser.parse_args()
    records = Records(arguments.results / "lag_accuracy.jsonl")
    decays = Records(arguments.results / "lag_edge_decay.jsonl")
    data = {name: datasets.load(arguments.data / f"{name}.npz") for name in arguments.graphs}
    for split, name in itertools.product(arguments.splits, arguments.graphs):
        for start, method in itertools.product(paper.STARTS, METHODS):
            if (start, method) != ("knn", "MLP"):
                key = {"start": start, "graph": name, "method": method, "split": split}
                records.ensure(partial(run, data[name], **key), **key)
        if name in paper.WEBKB or split < DEFAULT_SPLITS_IF_LARGE:
            key = {"start": "given", "graph": name, "method": DEFAULTS, "split": split}
            records.ensure(partial(run, data[name], **key), **key)
        if name == "texas" and split < SPLITS_AT_THE_AUTHORS_DECAY:
            key = {"split": split, "edge_decay": 5e-4}
            decays.ensure(partial(run, data[name], "given", name, "LAG", **key), **key)
    report(records)


if __name__ == "__main__":
    main()
