"""Time, accuracy and memory on a GPU beside one CPU core, in one run. It needs Linux, but no DGL.

python -m benchmarks.devices [--nodes N ...] [--devices cuda cpu]
"""

import argparse
import itertools
import re
import time
from pathlib import Path
from typing import Any

import torch
from laplace import Laplace
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

from benchmarks import script
from benchmarks.planted import Planted, planted_edges
from benchmarks.records import print_table
from dgl_bayes_gsl import LAG, DepthGNN, GraphGGN, NodeModel
from dgl_bayes_gsl.data import Graph
from dgl_bayes_gsl.nn.hop import degree_scale, hop

LEARNERS = {"LAG": LAG, "DepthGNN": DepthGNN}
METHODS = (*LEARNERS, "diagonal GGN")
# Enough to load the compiled loops and the device's kernels.
WARM_UP_NODES, WARM_UP_EPOCHS = 500, 5


class GCN(nn.Module):
    """Two graph convolutions of width 64, on the package's own sums over edges."""

    takes_edges = True

    def __init__(self, in_feats: int, n_classes: int) -> None:
        super().__init__()
        self.first, self.second = nn.Linear(in_feats, 64), nn.Linear(64, n_classes)

    def forward(self, graph: Graph, feat: Tensor) -> Tensor:
        graph = graph.with_self_loops()
        graph = graph.with_weight(degree_scale(graph, graph.weight))
        return hop(graph, self.second(hop(graph, self.first(feat)).relu()))


def work(method: str, data: Planted, device: str, epochs: int) -> Tensor:
    """A learner's probabilities or the GGN's diagonal, back on the CPU. Transfers count."""
    torch.manual_seed(0)
    tensors = data.graph, data.feat, data.labels, data.standard_splits[0].train
    graph, feat, labels, train = (tensor.to(device) for tensor in tensors)
    if method in LEARNERS:
        model = LEARNERS[method](feat.shape[1], data.n_classes).to(device)
        model.fit(graph, feat, labels, train, epochs=epochs, progress=False)
        return model.predict(graph, feat).cpu()
    nodes = NodeModel(GCN(feat.shape[1], data.n_classes).to(device), graph, feat)
    ids = train.nonzero()[:, 0].cpu()
    la = Laplace(nodes, "classification", "all", "diag", backend=GraphGGN)
    la.fit(DataLoader(TensorDataset(ids, data.labels[ids]), len(ids)))
    return la.H.cpu()


def reset_peak(device: str) -> None:
    if device == "cpu":
        Path("/proc/self/clear_refs").write_text("5")
    else:
        torch.cuda.reset_peak_memory_stats(device)


def peak_gib(device: str) -> float:
    """The whole process's resident memory on the CPU, and that of the tensors on a GPU."""
    if device == "cpu":
        return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 2**20
    return torch.cuda.max_memory_allocated(device) / 2**30


def measure(method: str, data: Planted, device: str, epochs: int) -> dict[str, Any]:
    work(method, planted_edges(WARM_UP_NODES), device, WARM_UP_EPOCHS)
    reset_peak(device)
    times = []
    # A GGN takes under a second, where one run is mostly noise.
    for _ in range(1 if method in LEARNERS else 3):
        start = time.perf_counter()
        result = work(method, data, device, epochs)
        times.append(time.perf_counter() - start)
    return {"result": result, "seconds": sorted(times)[len(times) // 2], "peak": peak_gib(device)}


def quality(method: str, data: Planted, result: Tensor, reference: Tensor) -> str:
    if method in LEARNERS:
        is_right = (result.argmax(dim=1) == data.labels)[data.standard_splits[0].test]
        return f"{100 * is_right.double().mean():.1f} %"
    return f"{(result - reference).norm() / reference.norm():.0e}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--devices", nargs="+", default=["cpu", "cuda"], help="the reference first")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--epochs", type=int, default=100)
    arguments = parser.parse_args()
    for device in (device for device in arguments.devices if device != "cpu"):
        if not (device.startswith("cuda") and torch.cuda.is_available()):
            parser.error(f"{device} is not a CUDA device of this machine")
        print(f"{device}: {torch.cuda.get_device_name(device)}, torch {torch.__version__}\n")
    torch.set_num_threads(1)
    script.flush_denormals()
    rows = []
    for n_nodes, method in itertools.product(arguments.nodes, arguments.methods):
        data = planted_edges(n_nodes)
        runs = {d: measure(method, data, d, arguments.epochs) for d in arguments.devices}
        first = runs[arguments.devices[0]]
        for device, run in runs.items():
            times = f"{run['seconds']:.2f}", f"{first['seconds'] / run['seconds']:.1f}"
            score = quality(method, data, run["result"], first["result"])
            rows.append([f"{n_nodes:,}", method, device, *times, score, f"{run['peak']:.2f}"])
    header = "Seconds", "Times as fast", "Accuracy, or relative difference", "Peak GiB"
    print_table(["Nodes", "", "Device", *header], rows)


if __name__ == "__main__":
    main()
