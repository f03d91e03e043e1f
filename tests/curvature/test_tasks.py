"""Graphs, links and typed nodes, in DGL and PyG, against whole Jacobians."""

import copy
import re
import runpy
from pathlib import Path
from types import SimpleNamespace

import dgl
import dgl.nn as dglnn
import pytest
import torch
import torch_geometric.nn as pygnn
from torch import nn
from torch_geometric.data import Batch, Data, HeteroData

from dgl_bayes_gsl import GraphModel, LinkModel, NodeModel, log_evidence, node_predictive
from dgl_bayes_gsl.curvature import DiagGGNExact
from tests import models, reference
from tests.curvature.test_batches import OnBlocks
from tests.curvature.test_extensions import gathered, run
from tests.models import fitted, gc, problem
from tests.reference import relative_error

CITES, WRITES, HAS = (
    ("paper", "cites", "paper"),
    ("author", "writes", "paper"),
    ("paper", "has", "author"),
)
COUNTS, PAIRS = {"paper": 7, "author": 4}, torch.tensor([[0, 1], [3, 3], [1, 0], [6, 2], [0, 1]])


class PooledDGL(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.head = gc(2, 3), nn.Linear(3, 2)

    def forward(self, graph):
        graph.ndata["h"] = self.conv(graph, graph.ndata["x"]).tanh()
        return self.head(dgl.mean_nodes(graph, "h")).squeeze()


class PooledPyG(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.head = pygnn.GCNConv(2, 3), nn.Linear(3, 2)

    def forward(self, x, edge_index, batch):
        return self.head(pygnn.global_add_pool(self.conv(x, edge_index).tanh(), batch))


class PooledData(PooledPyG):
    def forward(self, data):
        return super().forward(data.x, data.edge_index, data.batch)


class TypedDGL(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(
            dglnn.HeteroGraphConv({key[1]: gc(2, 2) for key in (CITES, WRITES, HAS)})
            for _ in range(2)
        )

    def forward(self, graph, feat, edge_weight=None):
        named = {key: {"edge_weight": w} for key, w in (edge_weight or {}).items()}
        for layer in self.layers:
            feat = {key: h.tanh() for key, h in layer(graph, feat, mod_kwargs=named).items()}
        return feat


class TypedPyG(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = pygnn.HeteroConv({key: pygnn.SAGEConv(2, 2) for key in (CITES, WRITES, HAS)})

    def forward(self, x_dict, edge_index_dict):
        hidden = {key: h.tanh() for key, h in self.conv(x_dict, edge_index_dict).items()}
        return self.conv(hidden, edge_index_dict)


class TypedData(TypedPyG):
    def forward(self, data):
        return super().forward(data.x_dict, data.edge_index_dict)


class Bilinear(nn.Linear):
    def forward(self, first, second):
        return super().forward(first * second.sin())


def small_graphs(kind):
    graphs = []
    for n in (3, 5, 1, 4, 2):
        ends, x = torch.randint(n, (2, 2 * n)), torch.randn(n, 2).double()
        graphs.append(dgl.graph(tuple(ends), num_nodes=n) if kind is PooledDGL else Data(x, ends))
        if kind is PooledDGL:
            graphs[-1].ndata["x"] = x
    return graphs


def graph_task(kind):
    gnn, graphs, ids = kind().double(), small_graphs(kind), torch.tensor([3, 0, 2, 3])
    chosen = [graphs[i] for i in ids]
    if kind is PooledDGL:
        outputs = torch.stack([gnn(graph.local_var()) for graph in chosen])
    else:
        outputs = torch.cat([PooledPyG.forward(gnn, g.x, g.edge_index, None) for g in chosen])
    return GraphModel(gnn, graphs), ids, outputs


def typed_data():
    edges = {
        key: torch.stack([torch.randint(COUNTS[ntype], (9,)) for ntype in key[::2]])
        for key in (CITES, WRITES, HAS)
    }
    graph = dgl.heterograph({key: tuple(ends) for key, ends in edges.items()}, COUNTS)
    data = HeteroData({key: {"edge_index": ends} for key, ends in edges.items()})
    feat = {ntype: torch.randn(count, 2).double() for ntype, count in COUNTS.items()}
    return SimpleNamespace(edges=edges, dgl=graph, pyg=data, feat=feat)


def typed_task(kind, form, links=False):
    t = typed_data()
    if kind is pygnn.to_hetero:
        gnn = kind(pygnn.GraphSAGE(2, 2, 2), (list(COUNTS), list(t.edges))).double()
        states = gnn(t.feat, t.edges)
    else:
        gnn = kind().double()
        states = gnn(t.dgl, t.feat) if kind is TypedDGL else TypedPyG.forward(gnn, t.feat, t.edges)
    if not links:
        ids = torch.tensor([3, 0, 2])
        return NodeModel(gnn, getattr(t, form), t.feat, ntype="author"), ids, states["author"][ids]
    head = Bilinear(2, 2).double()
    model = LinkModel(gnn, getattr(t, form), t.feat, head, ntype=("paper", "author"))
    return model, PAIRS, head(states["paper"][PAIRS[:, 0]], states["author"][PAIRS[:, 1]])


def link_task(library):
    p, head = problem("widening"), Bilinear(models.OUT, 2).double()
    if library == "pyg":
        gnn = pygnn.GAT(models.IN, 2, 2, models.OUT).double()
        states = gnn(p.feat, torch.stack(p.graph.edges()))
    else:
        gnn, states = p.gnn, p.gnn(p.graph, p.feat)
    sampler = [-1, -1] if library == "blocks" else None
    model = LinkModel(OnBlocks(gnn) if sampler else gnn, p.graph, p.feat, head, sampler=sampler)
    return model, PAIRS, head(*states[PAIRS.T])


TASKS = {
    **{f"graphs-{k.__name__}": (graph_task, k) for k in (PooledDGL, PooledPyG, PooledData)},
    **{f"links-{library}": (link_task, library) for library in ("dgl", "pyg", "blocks")},
    "typed-dgl": (typed_task, TypedDGL, "dgl"),
    "typed-pyg": (typed_task, TypedPyG, "pyg"),
    "typed-pyg-on-dgl": (typed_task, TypedPyG, "dgl"),
    "typed-data": (typed_task, TypedData, "pyg"),
    "typed-to-hetero": (typed_task, pygnn.to_hetero, "edges"),
    "typed-links-dgl": (typed_task, TypedDGL, "dgl", True),
    "typed-links-pyg": (typed_task, TypedPyG, "pyg", True),
}


@pytest.mark.parametrize("name", TASKS)
def test_every_front_agrees_with_whole_jacobians(name):
    torch.manual_seed(0)
    make, *arguments = TASKS[name]
    model, ids, outputs = make(*arguments)
    parameters, targets = list(model.parameters()), torch.arange(len(ids)) % 2
    p = SimpleNamespace(nodes=model, ids=ids, targets=targets, likelihood="classification")
    H = reference.curvature(outputs, parameters, targets, p.likelihood).detach()
    assert relative_error(copy.deepcopy(model)(ids), outputs) < 1e-12
    assert relative_error(fitted(p, "full", batch_size=2).H, H) < 1e-8

    expected = reference.log_evidence(outputs, parameters, targets, p.likelihood, H.diag().diag())
    assert relative_error(log_evidence(model, ids, targets, batch_size=3), expected) < 1e-8
    variance = reference.jacobian(outputs, parameters).square() @ (1 / (H.diag() + 1))
    probit = (outputs / (1 + torch.pi / 8 * variance).sqrt()).softmax(1)
    assert relative_error(node_predictive(fitted(p), ids), probit) < 1e-8
    kron = fitted(p, "kron")
    assert relative_error(node_predictive(kron, ids, batch_size=2), kron(ids)) < 1e-8

    run(p, DiagGGNExact())
    assert relative_error(gathered(parameters, "diag_ggn_exact"), H.diag()) < 1e-8


@pytest.mark.parametrize("batch_size", [None, 2])
def test_the_edge_gradient_of_typed_links_under_a_dot_product(batch_size):
    torch.manual_seed(0)
    t, gnn, weight = typed_data(), TypedDGL().double(), torch.rand(9).double().requires_grad_()
    weights, targets = {"writes": weight}, torch.randn(5, 1).double()
    dot = lambda u, v: (u * v).sum(1)  # noqa: E731
    outputs = dot(*gnn(t.dgl, t.feat, weights)["paper"][PAIRS.T])[:, None]
    parameters = list(gnn.parameters())
    H = reference.curvature(outputs, parameters, targets, "regression", create_graph=True)
    expected = reference.log_evidence(outputs, parameters, targets, "regression", H)
    model = LinkModel(gnn, t.dgl, t.feat, dot, weights, ntype="paper")
    options = {"likelihood": "regression", "batch_size": batch_size}
    actual = log_evidence(model, PAIRS, targets, 1.0, "full", **options)
    assert relative_error(*(torch.autograd.grad(e, weight)[0] for e in (actual, expected))) < 1e-8


@pytest.mark.parametrize(
    ("kind", "join"), [(PooledDGL, dgl.batch), (PooledPyG, Batch.from_data_list)]
)
def test_graphs_in_any_form_follow_the_model_and_are_left_alone(kind, join):
    graphs, gnn = small_graphs(kind), kind()
    expected = GraphModel(gnn, graphs)([4, 1])
    for form in (join(graphs), [(graph, 0) for graph in graphs]):
        assert torch.equal(GraphModel(gnn, form)([4, 1]), expected)
    data = graphs[1].ndata if kind is PooledDGL else graphs[1].to_dict()
    assert "h" not in data
    assert (expected.dtype, data["x"].dtype) == (torch.float32, torch.float64)


def test_refusals():
    t, gnn, p = typed_data(), TypedDGL().double(), problem("one-layer")
    links = LinkModel(p.gnn, p.graph, p.feat, torch.mul)
    for call, message in [
        (lambda: NodeModel(gnn, t.dgl, t.feat), "ntype must be one of"),
        (lambda: NodeModel(gnn, t.dgl, {"paper": p.feat}, ntype="paper"), "14 rows"),
        (lambda: NodeModel(gnn, t.dgl, {"book": p.feat}, ntype="paper"), "'book'"),
        (lambda: NodeModel(gnn, t.dgl, t.feat, ntype="paper", sampler=[2]), "homogeneous"),
        (lambda: NodeModel(gnn, t.dgl, t.feat, ntype="author")([4]), "holds 4"),
        (lambda: NodeModel(gnn, t.edges, t.feat, ntype="author"), "edge_index_dict"),
        (lambda: NodeModel(p.gnn, p.graph, p.feat, ntype="paper"), "heterogeneous"),
        (lambda: links(PAIRS.T), r"\(B, 2\)"),
        (lambda: links(-PAIRS), "holds -3"),
        (lambda: GraphModel(gnn, [PAIRS]), "DGL graphs or PyG Data"),
        (lambda: GraphModel(p.gnn, [p.graph])([0]), "takes feat"),
        (lambda: GraphModel(PooledDGL(), small_graphs(PooledDGL))([5]), "5 graphs"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            call()


@pytest.mark.parametrize("name", ["graph_classification", "link_prediction", "typed_nodes"])
def test_the_examples_learn_in_both_libraries(name, capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / f"{name}.py"))
    first, second = map(int, re.findall(r"(\d+)%", capsys.readouterr().out))
    assert min(first, second) > 85
