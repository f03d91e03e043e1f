"""Does ``scope`` find a planted depth? Also BA-Shapes and Tree-Cycles.

Usage: python -m benchmarks.depth_scope
"""

import tempfile
from functools import partial
from typing import Any

import dgl
import numpy as np
import torch
from dgl.nn import GraphConv

from benchmarks import networks, script
from benchmarks.datasets import Dataset, random_split
from benchmarks.records import Records, mean_and_error, print_table
from dgl_bayes_gsl import DepthGNN

PLANTED_DEPTHS, PLANTED_SEEDS = [0, 1, 2, 4], 10
MOTIFS = {"BA-Shapes": dgl.data.BAShapeDataset, "Tree-Cycles": dgl.data.TreeCycleDataset}
MOTIF_SEEDS = 3
# The options and the epochs. DGL's own layers take ten times as long as the default hop.
MODELS: dict[str, tuple[dict[str, Any], int | None]] = {
    "diffusion": ({"truncation": 16}, None),
    "SAGEConv": ({"hop": networks.sage_layer, "truncation": 4, "hidden": 32}, 150),
}
# The graph, the model and the seeds.
CASES = [(depth, "diffusion", PLANTED_SEEDS) for depth in PLANTED_DEPTHS]
CASES += [(depth, "SAGEConv", PLANTED_SEEDS) for depth in PLANTED_DEPTHS[:3]]
CASES += [(name, hop, MOTIF_SEEDS) for name in MOTIFS for hop in MODELS]


def planted(depth: int, n_nodes: int = 2000, degree: int = 4, n_feats: int = 8) -> Dataset:
    """A random graph whose label is the sign of the first feature after ``depth`` hops of Â."""
    graph = dgl.rand_graph(n_nodes, n_nodes * degree // 2)
    feat = torch.randn(n_nodes, n_feats)
    hop, signal = GraphConv(1, 1, weight=False, bias=False), feat[:, :1]
    for _ in range(depth):
        signal = hop(networks.undirected_with_loops(graph), signal)
    return Dataset(graph, feat, (signal[:, 0] > 0).long(), [])


def motifs(name: str, seed: int) -> Dataset:
    """Without the features, which are constant, so that nodes are described by the graph."""
    # DGL's cache would return the graph of an earlier seed.
    with tempfile.TemporaryDirectory() as folder:
        graph = MOTIFS[name](seed=seed, raw_dir=folder, verbose=False)[0]
    return Dataset(graph, None, graph.ndata["label"], [])


def run(name: str | int, seed: int, hop: str) -> dict[str, Any]:
    torch.manual_seed(seed)
    np.random.seed(seed)
    dgl.seed(seed)
    data = planted(name) if isinstance(name, int) else motifs(name, seed)
    inputs, split = (data.graph, data.feat), random_split(len(data.labels), seed)
    options, epochs = MODELS[hop]
    model = DepthGNN(0 if data.feat is None else data.feat.shape[1], data.n_classes, **options)
    model.fit(*inputs, data.labels, split.train, epochs=epochs, calibrate=False, progress=False)
    test_labels = data.labels[split.test]
    return {
        "scope": model.scope(*inputs),
        "equation_10": int(model.active_hops(*inputs).median()),
        "accuracy": round(networks.accuracy(model.predict(*inputs), data.labels, split.test), 2),
        "majority": round(100 * int(test_labels.bincount().max()) / len(test_labels), 2),
        "pi": [round(pi, 3) for pi in model.hop_probabilities().tolist()],
    }


def report(records: Records) -> None:
    table = []
    for name, hop, _ in CASES:
        runs = records.select(graph=name, hop=hop)
        scopes = " ".join(str(run["scope"]) for run in runs)
        figures = ([run[f] for run in runs] for f in ("equation_10", "accuracy", "majority"))
        table.append([str(name), hop, scopes, *map(mean_and_error, figures)])
    header = "`hop`", "`scope` in each run", "Equation 10", "Accuracy", "Majority class"
    print_table(["Planted depth, or graph", *header], table)


def main() -> None:
    arguments = script.start(__doc__, reads_data=False).parse_args()
    records = Records(arguments.results / "depth_scope.jsonl")
    for name, hop, n_seeds in CASES:
        for seed in range(n_seeds):
            job = partial(run, name, seed, hop)
            records.ensure(job, graph=name, hop=hop, seed=seed)
    report(records)


if __name__ == "__main__":
    main()
