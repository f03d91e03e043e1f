"""Small DGL models, written as users write them, and the data to run them on."""

import sys
from types import SimpleNamespace
from unittest import mock

import dgl
import dgl.function as fn
import torch
import torch.nn.functional as F
from dgl.nn import APPNPConv, GATConv, GCN2Conv, GINConv, GraphConv, SAGEConv, SGConv
from laplace import Laplace
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from dgl_bayes_gsl import GraphGGN, NodeModel

IN, WIDE, OUT = 6, 4, 3


class Net(nn.Module):
    """``run(self, conv, x)``, where ``conv(layer, h)`` calls a layer on the graph."""

    def __init__(self, run, **layers):
        super().__init__()
        self.run = run
        for name, layer in layers.items():
            setattr(self, name, layer)

    def forward(self, graph, feat, edge_weight=None):
        def conv(layer, *inputs):
            return layer(graph, *inputs, edge_weight=edge_weight)

        return self.run(self, conv, feat)


def gc(n_in, n_out, **options):
    return GraphConv(n_in, n_out, allow_zero_in_degree=True, **options)


def two_layers(first, second, act=F.relu):
    return Net(lambda m, conv, x: conv(m.b, act(conv(m.a, x))), a=first, b=second)


class MeanOfNeighbours(nn.Module):
    def __init__(self, n_in, n_out, message=None, reduce=None):
        super().__init__()
        self.linear, self.message, self.reduce = nn.Linear(n_in, n_out), message, reduce

    def forward(self, graph, feat, edge_weight=None):
        with graph.local_scope():
            graph.ndata["h"] = self.linear(feat)
            ones = feat.new_ones(graph.num_edges())
            graph.edata["w"] = (ones if edge_weight is None else edge_weight)[:, None]
            graph.update_all(
                self.message or fn.u_mul_e("h", "w", "m"), self.reduce or fn.mean("m", "out")
            )
            return graph.ndata["out"]


class DenseConv(nn.Linear):
    def forward(self, graph, feat, edge_weight):
        src, dst = graph.edges()
        zeros = feat.new_zeros(len(feat), len(feat))
        return zeros.index_put((dst, src), edge_weight, accumulate=True) @ super().forward(feat)


def _residual(m, conv, x):
    h = m.embed(x)
    for layer in m.layers:
        h = h + F.dropout(F.gelu(conv(layer, m.norm(h))), 0.5, m.training)
    return m.head(h)


def _jumping(m, conv, x):
    first = F.elu(conv(m.a, x))
    return m.head(torch.cat([first, x, torch.tanh(conv(m.b, first))], dim=-1))


def _gcn2(m, conv, x):
    start = F.relu(m.embed(x))
    return m.head(conv(m.b, torch.tanh(conv(m.a, start, start)), start))


def _in_place(m, conv, x):
    h = conv(m.a, x)
    h += m.skip(x)
    return conv(m.b, F.leaky_relu(h, inplace=True)) / 2 - 1


def _gated(m, conv, x):
    h = conv(m.a, x)
    return conv(m.b, h * torch.sigmoid(m.gate(h)) - 0.3 * F.silu(h) / (2 + h**2))


FAST = {
    **{
        f"norm-{norm}": lambda norm=norm: two_layers(
            gc(IN, WIDE, norm=norm), gc(WIDE, OUT, norm=norm)
        )
        for norm in ("both", "left", "right", "none")
    },
    "one-layer": lambda: Net(lambda m, conv, x: conv(m.a, x), a=gc(IN, OUT)),
    "widening": lambda: two_layers(gc(IN, 8, bias=False), gc(8, OUT), torch.tanh),
    "own-activation": lambda: Net(
        lambda m, conv, x: conv(m.b, m.drop(conv(m.a, x))),
        a=gc(IN, WIDE, activation=F.softplus),
        drop=nn.Dropout(),
        b=gc(WIDE, OUT),
    ),
    "weightless": lambda: Net(
        lambda m, conv, x: conv(m.hop, conv(m.hop, m.b(F.relu(conv(m.hop, m.a(x)))))),
        a=nn.Linear(IN, WIDE),
        b=nn.Linear(WIDE, OUT),
        hop=gc(1, 1, weight=False, bias=False),
    ),
    "four-layers": lambda: Net(
        lambda m, conv, x: conv(m.d, F.relu(conv(m.c, conv(m.b, F.mish(conv(m.a, x))).tanh()))),
        a=gc(IN, WIDE),
        b=gc(WIDE, 5),
        c=gc(5, WIDE),
        d=gc(WIDE, OUT),
    ),
    "paper": lambda: Net(
        lambda m, conv, x: conv(m.b, F.relu(m.norm(conv(m.a, x) + m.skip(x)))),
        a=gc(IN, WIDE),
        skip=nn.Linear(IN, WIDE),
        norm=nn.LayerNorm(WIDE, eps=0.1),
        b=gc(WIDE, OUT),
    ),
    "residual": lambda: Net(
        _residual,
        embed=nn.Linear(IN, WIDE),
        layers=nn.ModuleList(gc(WIDE, WIDE) for _ in range(3)),
        norm=nn.LayerNorm(WIDE),
        head=nn.Linear(WIDE, OUT),
    ),
    "in-place": lambda: Net(_in_place, a=gc(IN, WIDE), skip=nn.Linear(IN, WIDE), b=gc(WIDE, OUT)),
    "gated": lambda: Net(_gated, a=gc(IN, WIDE), gate=nn.Linear(WIDE, 1), b=gc(WIDE, OUT)),
    "prelu": lambda: Net(
        lambda m, conv, x: m.last(conv(m.b, m.act(conv(m.a, x)))),
        a=gc(IN, WIDE),
        act=nn.PReLU(WIDE),
        b=gc(WIDE, OUT),
        last=nn.PReLU(),
    ),
    "log-softmax": lambda: Net(
        lambda m, conv, x: F.log_softmax(conv(m.b, F.selu(conv(m.a, x))[:, -3:]), dim=-1),
        a=gc(IN, WIDE),
        b=gc(3, OUT),
    ),
    "called-twice": lambda: Net(
        lambda m, conv, x: m.head(conv(m.a, torch.tanh(conv(m.a, x)))),
        a=gc(IN, IN),
        head=nn.Linear(IN, OUT),
        unused=nn.Linear(2, 2),
    ),
    "concatenated": lambda: Net(
        _jumping, a=gc(IN, WIDE), b=gc(WIDE, 2), head=nn.Linear(WIDE + IN + 2, OUT)
    ),
    "cat-of-one": lambda: two_layers(gc(IN, WIDE), gc(WIDE, OUT), lambda h: torch.cat([h], 1)),
    "batch-norm": lambda: Net(
        lambda m, conv, x: conv(m.b, F.relu(m.norm(conv(m.a, x)))),
        a=gc(IN, WIDE),
        norm=nn.BatchNorm1d(WIDE),
        b=gc(WIDE, OUT),
    ),
    "sage-mean": lambda: two_layers(SAGEConv(IN, WIDE, "mean"), SAGEConv(WIDE, OUT, "mean")),
    "sage-gcn": lambda: two_layers(SAGEConv(IN, WIDE, "gcn"), SAGEConv(WIDE, OUT, "gcn")),
    "gin": lambda: two_layers(
        GINConv(nn.Linear(IN, WIDE), learn_eps=True),
        GINConv(nn.Linear(WIDE, OUT), "mean", learn_eps=True),
        torch.tanh,
    ),
    "dense-adjacency": lambda: two_layers(DenseConv(IN, WIDE), DenseConv(WIDE, OUT)),
    "update-all": lambda: two_layers(MeanOfNeighbours(IN, WIDE), MeanOfNeighbours(WIDE, OUT)),
}

# These layers need self-loops and positive weights. A maximum has no derivative where zeros tie.
FAST_ON_LOOPS = {
    "sage-pool": lambda: two_layers(SAGEConv(IN, WIDE, "pool"), SAGEConv(WIDE, OUT, "pool")),
    "gat": lambda: Net(
        lambda m, conv, x: conv(m.b, F.elu(conv(m.a, x)).flatten(1)).mean(1),
        a=GATConv(IN, 2, 2),
        b=GATConv(4, OUT, 2),
    ),
    "appnp": lambda: Net(
        lambda m, conv, x: conv(m.hops, m.mlp(x)),
        mlp=nn.Sequential(nn.Linear(IN, WIDE), nn.ReLU(), nn.Linear(WIDE, OUT)),
        hops=APPNPConv(3, 0.2),
    ),
    "sgc": lambda: two_layers(SGConv(IN, WIDE, k=2), SGConv(WIDE, OUT, k=2)),
    "gcn2": lambda: Net(
        _gcn2,
        embed=nn.Linear(IN, WIDE),
        a=GCN2Conv(WIDE, 1),
        b=GCN2Conv(WIDE, 2, project_initial_features=False),
        head=nn.Linear(WIDE, OUT),
    ),
}

GENERAL = {
    "python-messages": lambda: two_layers(
        MeanOfNeighbours(
            IN,
            WIDE,
            lambda edges: {"m": (edges.src["h"] - edges.dst["h"]).sin() * edges.data["w"]},
            lambda nodes: {"out": nodes.mailbox["m"].sum(1)},
        ),
        gc(WIDE, OUT),
    ),
    "running-sum": lambda: two_layers(gc(IN, WIDE), gc(WIDE, OUT), lambda h: h.cumsum(0)),
}

ALL = FAST | FAST_ON_LOOPS | GENERAL


def _plain_edge_softmax(graph, scores, **_):
    _, dst, _ = graph.edges(0, "eid")
    weights = (scores - scores.detach().max()).exp()
    return (
        weights
        / weights.new_zeros(dst.max() + 1, *scores.shape[1:]).index_add(0, dst, weights)[dst]
    )


def _plain_readout(reduction, rows, offsets):
    reduce = {"sum": torch.sum, "max": torch.amax}[reduction]
    return torch.stack([reduce(part, 0) for part in rows.tensor_split(offsets[1:-1])])


def reference_outputs(gnn, graph, feat, weight):
    """With a softmax and readouts that, unlike DGL's, have a second derivative."""
    softmax = sys.modules["dgl.ops.edge_softmax"], "edge_softmax_internal", _plain_edge_softmax
    with mock.patch.object(*softmax), mock.patch("dgl.backend.segment_reduce", _plain_readout):
        return gnn(graph, feat, edge_weight=weight)


def problem(name, likelihood="classification", seed=0, n_nodes=14, n_edges=30, n_labelled=5):
    """A model with random parameters, on a directed graph with repeats and zero weights.

    ``name`` may be the network itself, which then gets self-loops and positive weights.
    """
    torch.manual_seed(seed)
    src, dst = torch.randint(n_nodes - 1, (2, n_edges))  # The last node is isolated.
    graph = dgl.graph((torch.cat([src, src[:2]]), torch.cat([dst, dst[:2]])), num_nodes=n_nodes)
    needs_loops = name not in FAST | GENERAL
    if needs_loops:
        graph = dgl.add_self_loop(graph)
    weight = torch.rand(graph.num_edges(), dtype=torch.float64) + 0.2
    if not needs_loops:
        weight[::4] = 0
    gnn = (ALL[name]() if name in ALL else name).double().eval()
    with torch.no_grad():
        for parameter in gnn.parameters():
            parameter.normal_(0.1, 0.5)
        for buffer in gnn.buffers():
            buffer.copy_(torch.rand(buffer.shape) + 0.5)
    feat = torch.randn(n_nodes, IN).double() * (torch.rand(n_nodes, IN) < 0.6)
    ids = torch.cat([torch.randperm(n_nodes - 1)[: n_labelled - 1], torch.tensor([n_nodes - 1])])
    if likelihood == "classification":
        targets = torch.randint(OUT, (len(ids),))
    else:
        targets = torch.randn(len(ids), OUT).double()
    return SimpleNamespace(
        nodes=NodeModel(gnn, graph, feat, weight.requires_grad_()),
        gnn=gnn,
        graph=graph,
        feat=feat,
        weight=weight,
        ids=ids,
        targets=targets,
        likelihood=likelihood,
        parameters=list(gnn.parameters()),
        outputs=lambda: reference_outputs(gnn, graph, feat, weight)[ids],
    )


def loader(p, batch_size=512):
    return DataLoader(TensorDataset(p.ids, p.targets), batch_size=batch_size)


def fitted(p, structure="diag", backend=GraphGGN, batch_size=512, subset="all", **options):
    la = Laplace(p.nodes, p.likelihood, subset, structure, backend=backend, **options)
    la.fit(loader(p, batch_size))
    return la
