"""Time and memory of the curvature on Cora, as ratios to stock laplace-torch and to training.

python -m benchmarks.curvature_speed DATA_DIR
python -m benchmarks.curvature_speed DATA_DIR --layers [NAME ...]
"""

import argparse
import resource
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import dgl
import dgl.nn as dn
import torch
import torch.nn.functional as F
import torch_geometric.nn as pn
from laplace import Laplace
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

from benchmarks import datasets, networks, script
from benchmarks import paper_settings as paper
from benchmarks.records import print_table
from dgl_bayes_gsl import LAG, GraphGGN, NodeModel, log_evidence, node_predictive, reweight_for_norm


class DenseCopy(nn.Module):
    """The same GCN on a dense adjacency. Its first aggregation is done once, to favour it."""

    def __init__(self, gnn: networks.StockGCN, adjacency: Tensor, feat: Tensor) -> None:
        super().__init__()
        self.gnn = gnn
        self.adjacency = adjacency / (adjacency.sum(0) * adjacency.sum(1)[:, None]).sqrt()
        self.aggregated = self.adjacency @ feat

    def forward(self, ids: Tensor) -> Tensor:
        first, second = self.gnn.first, self.gnn.second
        hidden = F.relu(self.aggregated @ first.weight + first.bias)
        return self.adjacency[ids] @ (hidden @ second.weight) + second.bias


class TwoLayers(nn.Module):
    """Of DGL, with any heads side by side."""

    def __init__(self, first: nn.Module, second: nn.Module, act: Callable = F.relu) -> None:
        super().__init__()
        self.first, self.second, self.act = first, second, act

    def forward(self, graph: dgl.DGLGraph, feat: Tensor) -> Tensor:
        return self.second(graph, self.act(self.first(graph, feat).flatten(1))).flatten(1)


class TwoPygLayers(TwoLayers):
    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        return self.second(self.act(self.first(x, edge_index)), edge_index)


class Appnp(TwoLayers):
    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        return self.second(self.first(x), edge_index)


def mlp(n_in: int, n_out: int) -> nn.Module:
    return nn.Sequential(nn.Linear(n_in, 64), nn.ReLU(), nn.Linear(64, n_out))


def attention(network: type, layer: type) -> Callable[[int, int], nn.Module]:
    return lambda d, c: network(layer(d, 8, 8), layer(64, c, 1), F.elu)


# From the numbers of features and classes.
NETWORKS: dict[str, Callable[[int, int], nn.Module]] = {
    "DGL GCN": lambda d, c: TwoLayers(dn.GraphConv(d, 64), dn.GraphConv(64, c)),
    "PyG GCN": lambda d, c: TwoPygLayers(pn.GCNConv(d, 64), pn.GCNConv(64, c)),
    "DGL GAT": attention(TwoLayers, dn.GATConv),
    "PyG GAT": attention(TwoPygLayers, pn.GATConv),
    "DGL GATv2": attention(TwoLayers, dn.GATv2Conv),
    "PyG GATv2": attention(TwoPygLayers, pn.GATv2Conv),
    "PyG Transformer": attention(TwoPygLayers, pn.TransformerConv),
    "PyG GraphSAGE": lambda d, c: TwoPygLayers(pn.SAGEConv(d, 64), pn.SAGEConv(64, c)),
    "PyG GraphSAGE, max": lambda d, c: TwoPygLayers(
        pn.SAGEConv(d, 64, "max"), pn.SAGEConv(64, c, "max")
    ),
    "PyG GIN": lambda d, c: TwoPygLayers(pn.GINConv(mlp(d, 64)), pn.GINConv(mlp(64, c))),
    "PyG APPNP": lambda d, c: Appnp(mlp(d, c), pn.APPNP(10, 0.1)),
}
FEW_LABELS = 140


def seconds(work: Callable[[], object], repeats: int = 5) -> float:
    """The median CPU time. Of several repeats, the first compiles and is left out."""
    times = []
    for _ in range(repeats):
        began = time.process_time()
        work()
        times.append(time.process_time() - began)
    return statistics.median(times[1:] or times)


def peak_gib() -> str:
    return f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f}"


class Workload:
    """A network, by default of two ``GraphConv``, with 60 % of the labels; the calls to time."""

    def __init__(self, data: datasets.Dataset, seed: int = 0, name: str | None = None) -> None:
        torch.manual_seed(seed)
        self.graph, self.feat = networks.undirected_with_loops(data.graph), data.feat
        self.ids = datasets.random_split(len(data.feat), seed).train.nonzero()[:, 0]
        self.labels = data.labels[self.ids]
        sizes = data.feat.shape[1], data.n_classes
        self.gnn = NETWORKS[name](*sizes) if name else networks.StockGCN(sizes[0], 64, sizes[1])
        self.nodes = NodeModel(self.gnn, self.graph, self.feat)
        self.optimiser = torch.optim.Adam(self.gnn.parameters(), 0.01, weight_decay=5e-4)

    def train_epoch(self) -> None:
        self.optimiser.zero_grad()
        F.cross_entropy(self.nodes(self.ids), self.labels).backward()
        self.optimiser.step()

    def laplace(self, structure: str) -> Laplace:
        return Laplace(self.nodes, "classification", "all", structure, backend=GraphGGN)

    def fit(self, la: Laplace, batch_size: int | None = None) -> None:
        la.fit(DataLoader(TensorDataset(self.ids, self.labels), batch_size or len(self.ids)))

    def predict(self, la: Laplace) -> Tensor:
        return node_predictive(la, self.graph.nodes())

    def edge_gradient(self) -> Tensor:
        weight = torch.ones(self.graph.num_edges(), requires_grad=True)
        weighted = NodeModel(self.gnn, self.graph, self.feat, reweight_for_norm(self.graph, weight))
        return torch.autograd.grad(log_evidence(weighted, self.ids, self.labels), weight)[0]


def layer_row(data: datasets.Dataset, name: str) -> list[str]:
    """The diagonal against a backward pass for each output, whose time is that of a sample."""
    work = Workload(data, name=name)
    epoch, la = seconds(work.train_epoch, 20), work.laplace("diag")
    entries, parameters = iter(work.nodes(work.ids[:5]).flatten()), list(work.gnn.parameters())
    one_pass = seconds(
        lambda: torch.autograd.grad(next(entries), parameters, retain_graph=True), 30
    )

    def diagonal() -> list[str]:
        taken = seconds(lambda: work.fit(la), 4)
        return [f"{taken:.2f}", f"{one_pass * len(work.ids) * data.n_classes / taken:,.0f}"]

    many = diagonal()
    predict_all = seconds(lambda: work.predict(la), 2)
    work.ids, work.labels = work.ids[:FEW_LABELS], work.labels[:FEW_LABELS]
    return [name, *many, *diagonal(), f"{predict_all / epoch / data.n_classes:.1f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder that holds cora.npz")
    parser.add_argument("--skip-stock", action="store_true", help="it takes minutes")
    parser.add_argument("--layers", nargs="*", choices=NETWORKS, help="compare kinds of layer")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    script.flush_denormals()
    data = datasets.load(arguments.data / "cora.npz")
    if arguments.layers is not None:
        labels = [f"{n} labels: {unit}" for n in ("60 %", FEW_LABELS) for unit in ("s", "speed-up")]
        header = ["Network", *labels, "`node_predictive`, epochs a class"]
        print_table(header, [layer_row(data, name) for name in arguments.layers or NETWORKS])
        return
    work = Workload(data)
    graph, feat, gnn, fit = work.graph, work.feat, work.gnn, work.fit

    def fit_lag() -> None:
        model = LAG(feat.shape[1], data.n_classes, **paper.model_options("given", "cora"))
        model.fit(data.graph, feat, data.labels, work.ids, **paper.fit_options("given", "cora"))

    rows = []

    def note(task: str, taken: float, unit: float, unit_name: str) -> None:
        rows.append([task, f"{taken:.3f}", f"{taken / unit:,.1f} {unit_name}", peak_gib()])

    epoch = seconds(work.train_epoch, 200)
    note("Training epoch", epoch, epoch, "epoch")
    diag, kron = work.laplace("diag"), work.laplace("kron")
    ours = seconds(lambda: fit(diag), 10)
    note("`GraphGGN` diagonal", ours, epoch, "epochs")
    note("Evidence and edge gradient", seconds(work.edge_gradient), epoch, "epochs")
    with torch.no_grad():
        forward = seconds(lambda: gnn(graph, feat), 20)
    predict_all = seconds(lambda: work.predict(diag))
    note("`node_predictive`, diagonal", predict_all, forward, "forward passes")
    note("`GraphGGN` Kronecker factors", seconds(lambda: fit(kron), 1), epoch, "epochs")
    predict_all = seconds(lambda: work.predict(kron), 1)
    note("`node_predictive`, Kronecker", predict_all, forward, "forward passes")
    note("LAG fit, the paper's settings", seconds(fit_lag, 1), 200 * epoch, "GCN fits")
    if not arguments.skip_stock:
        adjacency = torch.zeros(len(feat), len(feat)).index_put(graph.edges(), torch.ones(()))
        stock = Laplace(DenseCopy(gnn, adjacency, feat), "classification", "all", "diag")
        note("Stock laplace-torch diagonal", seconds(lambda: fit(stock, 16), 1), ours, "times ours")
        print(f"Relative difference: {(stock.H - diag.H).norm() / stock.H.norm():.1e}\n")
    print_table(["Task", "CPU seconds", "Ratio", "Peak GiB so far"], rows)


if __name__ == "__main__":
    main()
