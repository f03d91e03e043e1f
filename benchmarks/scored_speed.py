"""A default LAG fit on Cora's public split, against 200 epochs of two GCNs.

python -m benchmarks.scored_speed DATA_DIR
"""

import argparse
import statistics
import time
from pathlib import Path

import torch

from benchmarks import baselines, datasets
from benchmarks.records import print_table
from benchmarks.scored_baselines import TwoLayers
from dgl_bayes_gsl import LAG
from dgl_bayes_gsl.ops.sparse import compress

ROUNDS = 3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder of npz graphs")
    data = datasets.load(parser.parse_args().data / "cora.npz")
    torch.set_flush_denormal(True)
    graph, split = baselines.undirected_with_loops(data.graph), data.standard_splits[0]
    sizes = data.feat.shape[1], 64, data.n_classes

    def gcn(model: torch.nn.Module, feat: torch.Tensor, epochs: int) -> None:
        baselines.train(model, graph, feat, data.labels, split, epochs, every=epochs)

    def lag(epochs: int | None) -> None:
        model = LAG(sizes[0], data.n_classes)
        model.fit(data.graph, data.feat, data.labels, split.train, epochs=epochs, progress=False)

    fits = {
        "LAG": lag,
        "GCN of `GraphConv` layers": lambda n: gcn(baselines.StockGCN(*sizes), data.feat, n or 200),
        "GCN on LAG's sparse kernels": lambda n: gcn(
            TwoLayers(graph, sizes, False), compress(data.feat), n or 200
        ),
    }
    seconds: dict[str, list[float]] = {name: [] for name in fits}
    # A short first round loads the compiled loops, and is not counted.
    for epochs in (15, *[None] * ROUNDS):
        for name, fit in fits.items():
            start = time.process_time()
            fit(epochs)
            seconds[name].append(time.process_time() - start)
    medians = {name: statistics.median(times[1:]) for name, times in seconds.items()}
    rows = [[name, f"{t:.2f}", f"{medians['LAG'] / t:.2f}"] for name, t in medians.items()]
    print_table(["Fit", "CPU seconds", "LAG takes this many"], rows)


if __name__ == "__main__":
    main()
