"""LAG around two-layer networks as users write them, on Cora with a quarter of its edges attacked.

python -m benchmarks.own_networks DATA_DIR
"""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import dgl
import torch
import torch.nn.functional as F
from dgl.nn import GATConv, GraphConv, SAGEConv
from torch import Tensor, nn

from benchmarks import datasets, networks, script
from benchmarks.records import Records, mean_and_error, print_table
from dgl_bayes_gsl import LAG

WIDTH, N_SEEDS = 64, 3


class TwoLayers(nn.Module):
    """It has no parameter for edge weights."""

    def __init__(self, layer: Callable[[int, int], nn.Module], *sizes: int) -> None:
        super().__init__()
        self.first, self.second = layer(*sizes[:2]), layer(*sizes[1:])

    def forward(self, graph: dgl.DGLGraph, feat: Tensor) -> Tensor:
        hidden = F.dropout(self.first(graph, feat).flatten(1).relu(), training=self.training)
        return self.second(graph, hidden).flatten(1)


NETWORKS = {
    "`GraphConv`": partial(TwoLayers, GraphConv),
    "`SAGEConv`": partial(TwoLayers, partial(SAGEConv, aggregator_type="mean")),
    "`GATConv`": partial(TwoLayers, partial(GATConv, num_heads=1)),
}


def run(folder: Path, network: str, seed: int) -> dict[str, float]:
    data = datasets.load(folder / "cora_meta_25.npz")
    split, sizes = data.standard_splits[0], (data.feat.shape[1], WIDTH, data.n_classes)
    torch.manual_seed(seed)
    graph = networks.undirected_with_loops(data.graph)
    alone = networks.train(NETWORKS[network](*sizes), graph, data.feat, data.labels, split)
    lag, start = LAG(sizes[0], sizes[2], gnn=NETWORKS[network](*sizes)), time.process_time()
    lag.fit(data.graph, data.feat, data.labels, split.train, calibrate=False, progress=False)
    scores = {"alone": alone, "LAG": lag.predict(data.graph, data.feat)}
    figures = {k: networks.accuracy(v, data.labels, split.test) for k, v in scores.items()}
    return {k: round(v, 2) for k, v in (figures | {"seconds": time.process_time() - start}).items()}


def report(records: Records) -> None:
    def cells(network: str) -> list[str]:
        runs = records.select(network=network)
        return [mean_and_error([run[key] for run in runs]) for key in ("alone", "LAG", "seconds")]

    header = ["Layers", "Accuracy alone", "Accuracy in `LAG`", "CPU seconds in `LAG`"]
    print_table(header, [[network, *cells(network)] for network in NETWORKS])


def main() -> None:
    arguments = script.start(__doc__).parse_args()
    records = Records(arguments.results / "own_networks.jsonl")
    for network in NETWORKS:
        for seed in range(N_SEEDS):
            records.ensure(partial(run, arguments.data, network, seed), network=network, seed=seed)
    report(records)


if __name__ == "__main__":
    main()
