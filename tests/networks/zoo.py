"""Networks as the examples of DGL and PyG write them. None has a parameter for edge weights."""

import dgl
import dgl.function as fn
import dgl.nn as dn
import torch
import torch_geometric.nn as pn
from dgl.nn.functional import edge_softmax
from torch import nn
from torch_geometric.utils import add_self_loops, degree, softmax

D, H, C = 5, 4, 3


class OnGraph(nn.Module):
    def __init__(self, *layers):
        super().__init__()
        self.layers = nn.ModuleList(layers)

    def forward(self, g, features):
        h = features
        for number, layer in enumerate(self.layers):
            h = h.tanh() if number else h
            h = layer(h) if type(layer) is nn.Linear else layer(g, h).flatten(1)
        return h


class OnEdgeIndex(OnGraph):
    def forward(self, x, edge_index):
        for number, layer in enumerate(self.layers):
            x = x.tanh() if number else x
            x = layer(x) if type(layer) is nn.Linear else layer(x, edge_index)
        return x


class Initial(OnGraph):
    """GCNII, whose layers see the first state again."""

    def forward(self, g, features):
        first, *hops, last = self.layers
        h = start = first(features).tanh()
        for hop in hops:
            h = hop(g, h, start).tanh()
        return last(h)


class InitialOnEdgeIndex(OnGraph):
    def forward(self, x, edge_index):
        first, *hops, last = self.layers
        x = start = first(x).tanh()
        for hop in hops:
            x = hop(x, start, edge_index).tanh()
        return last(x)


class Jumping(OnGraph):
    def forward(self, g, features):
        first, second, jump, last = self.layers
        near = first(g, features).tanh()
        g.ndata["h"] = jump([near, second(g, near).tanh()])
        g.update_all(fn.copy_u("h", "m"), fn.sum("m", "h"))
        return last(g.ndata["h"])


class Looping(OnGraph):
    def forward(self, g, features):
        return super().forward(dgl.add_self_loop(dgl.remove_self_loop(g)), features)


class Messages(nn.Module):
    def __init__(self, n_in, n_out, message, reducer):
        super().__init__()
        self.linear, self.message, self.reducer = nn.Linear(n_in, n_out), message, reducer

    def forward(self, g, h):
        with g.local_scope():
            g.ndata["h"] = self.linear(h)
            g.update_all(self.message, self.reducer)
            return g.ndata["h"]


class Arma(nn.Module):
    def __init__(self, n_in, n_out):
        super().__init__()
        self.spread, self.own = nn.Linear(n_in, n_out), nn.Linear(n_in, n_out)

    def forward(self, g, feats):
        with g.local_scope():
            norm = torch.pow(g.in_degrees().float().clamp(min=1), -0.5).unsqueeze(1)
            g.ndata["h"] = feats * norm
            g.update_all(fn.copy_u("h", "m"), fn.sum("m", "h"))
            return self.spread(g.ndata.pop("h") * norm) + self.own(feats)


class Attention(nn.Linear):
    def scores(self, g):
        return edge_softmax(g, g.edata["e"])

    def forward(self, g, h):
        with g.local_scope():
            g.ndata["h"] = super().forward(h)
            g.apply_edges(fn.u_dot_v("h", "h", "e"))
            g.edata["a"] = self.scores(g)
            g.update_all(fn.u_mul_e("h", "a", "m"), fn.sum("m", "h"))
            return g.ndata["h"]


class AttentionByModule(Attention):
    def scores(self, g):
        return dgl.ops.edge_softmax(g, g.edata["e"])


class BothWays(dn.GraphConv):
    def forward(self, graph, feat):
        return super().forward(graph, feat) - super().forward(dgl.reverse(graph), feat) / 2


class Doubled(dn.GATConv):
    def forward(self, graph, feat):
        return 2 * super().forward(graph, feat)


class Scattering(nn.Linear):
    def forward(self, g, h):
        (src, dst), h = g.edges(), super().forward(h)
        return torch.zeros_like(h).index_add_(0, dst, h[src])


class TutorialConv(pn.MessagePassing):
    def __init__(self, n_in, n_out):
        super().__init__(aggr="add")
        self.linear = nn.Linear(n_in, n_out)

    def forward(self, x, edge_index):
        edge_index, _ = add_self_loops(edge_index, num_nodes=x.size(0))
        row, col = edge_index
        scale = degree(col, x.size(0), dtype=x.dtype).pow(-0.5)
        scale[scale == float("inf")] = 0
        return self.propagate(edge_index, x=self.linear(x), norm=scale[row] * scale[col])

    def message(self, x_j, norm):
        return norm.view(-1, 1) * x_j


class Passing(pn.MessagePassing):
    def __init__(self, n_in, n_out, aggr):
        super().__init__(aggr=aggr)
        self.linear = nn.Linear(2 * n_in, n_out)

    def forward(self, x, edge_index):
        return self.propagate(edge_index, x=x)

    def message(self, x_i, x_j):
        return self.linear(torch.cat([x_i, x_j - x_i], dim=1))


class AttentivePassing(Passing):
    def message(self, x_i, x_j, index, size_i):
        scores = (x_i * x_j).sum(dim=1, keepdim=True)
        return softmax(scores, index, num_nodes=size_i) * super().message(x_i, x_j)


class PlainTorch(nn.Module):
    def __init__(self, n_in, n_out):
        super().__init__()
        self.linear = nn.Linear(n_in, n_out)

    def forward(self, x, edge_index):
        src, dst = edge_index[0], edge_index[1]
        sums = torch.zeros_like(x).index_add(0, dst, x[src])
        return self.linear(sums / torch.bincount(dst, minlength=len(x)).clamp(min=1)[:, None])


def with_scores(edges):
    return {"m": edges.src["h"], "e": (edges.src["h"] * edges.dst["h"]).sum(1, keepdim=True)}


def attend(nodes):
    return {"h": torch.sum(nodes.mailbox["e"].softmax(dim=1) * nodes.mailbox["m"], dim=1)}


def two(form, layer, *args, **options):
    return lambda: form(layer(D, H, *args, **options), layer(H, C, *args, **options))


def between(form, *hops):
    return form(nn.Linear(D, H), *hops, nn.Linear(H, C))


def gin(layer, *args):
    return lambda n_in, n_out: layer(nn.Linear(n_in, n_out), *args)


COPY = fn.copy_u("h", "m")
DGL = {
    "gcn": two(OnGraph, dn.GraphConv),
    "sage": two(OnGraph, dn.SAGEConv, "mean"),
    "sage gcn": two(OnGraph, dn.SAGEConv, "gcn"),
    "sage pool": two(OnGraph, dn.SAGEConv, "pool"),
    "mixed": lambda: OnGraph(dn.GraphConv(D, H), dn.SAGEConv(H, C, "mean")),
    "gat": lambda: OnGraph(dn.GATConv(D, 2, 2, attn_drop=0.2), dn.GATConv(H, C, 1)),
    "gatv2": two(OnGraph, dn.GATv2Conv, 1),
    "gat subclass": two(OnGraph, Doubled, 1),
    "agnn": lambda: between(OnGraph, dn.AGNNConv()),
    "gin": two(OnGraph, gin(dn.GINConv, "sum")),
    "appnp": lambda: between(OnGraph, dn.APPNPConv(3, 0.1)),
    "sgc": lambda: OnGraph(dn.SGConv(D, C, k=2, cached=True)),
    "tagcn": two(OnGraph, dn.TAGConv),
    "cheb": two(OnGraph, dn.ChebConv, 3, activation=None),
    "arma": two(OnGraph, Arma),
    "gcnii": lambda: between(Initial, dn.GCN2Conv(H, 1), dn.GCN2Conv(H, 2)),
    "jumping": lambda: Jumping(
        dn.GraphConv(D, H), dn.GraphConv(H, H), dn.JumpingKnowledge("max"), nn.Linear(H, C)
    ),
    "edge conv": two(OnGraph, dn.EdgeConv),
    "both ways": two(OnGraph, BothWays),
    "looping": two(Looping, dn.GraphConv),
    "update_all": two(OnGraph, Messages, COPY, fn.mean("m", "h")),
    "differences": two(OnGraph, Messages, fn.u_sub_v("h", "h", "m"), fn.sum("m", "h")),
    "python mean": two(OnGraph, Messages, COPY, lambda nodes: {"h": nodes.mailbox["m"].mean(1)}),
    "python max": two(OnGraph, Messages, COPY, lambda nodes: {"h": nodes.mailbox["m"].max(1)[0]}),
    "python attention": two(OnGraph, Messages, with_scores, attend),
    "edge_softmax": two(OnGraph, Attention),
    "ops.edge_softmax": two(OnGraph, AttentionByModule),
    "edges()": two(OnGraph, Scattering),
}
PYG = {
    "gcn": two(OnEdgeIndex, pn.GCNConv, cached=True),
    "sage": two(OnEdgeIndex, pn.SAGEConv),
    "sage max": two(OnEdgeIndex, pn.SAGEConv, "max"),
    "gat": lambda: OnEdgeIndex(pn.GATConv(D, 2, 2, dropout=0.2), pn.GATConv(H, C)),
    "gatv2": two(OnEdgeIndex, pn.GATv2Conv),
    "transformer": two(OnEdgeIndex, pn.TransformerConv),
    "gin": two(OnEdgeIndex, gin(pn.GINConv)),
    "appnp": lambda: between(OnEdgeIndex, pn.APPNP(3, 0.1)),
    "sgc": lambda: OnEdgeIndex(pn.SGConv(D, C, K=2, cached=True)),
    "tagcn": two(OnEdgeIndex, pn.TAGConv),
    "cheb": two(OnEdgeIndex, pn.ChebConv, 3),
    "arma": two(OnEdgeIndex, pn.ARMAConv, 2, 2, act=nn.Tanh()),
    "gcnii": lambda: between(InitialOnEdgeIndex, pn.GCN2Conv(H, 0.1), pn.GCN2Conv(H, 0.1, 0.5, 2)),
    "jumping": lambda: pn.GraphSAGE(D, H, 2, C, jk="cat", act="tanh"),
    "ready-made gat": lambda: pn.GAT(D, H, 2, C, act="tanh"),
    "sequential": lambda: pn.Sequential(
        "x, edge_index", [(pn.SAGEConv(D, H), "x, edge_index -> x"), nn.Linear(H, C)]
    ),
    "tutorial": two(OnEdgeIndex, TutorialConv),
    "passing": two(OnEdgeIndex, Passing, "mean"),
    "passing attention": two(OnEdgeIndex, AttentivePassing, "sum"),
    "plain torch": two(OnEdgeIndex, PlainTorch),
}
NETWORKS = {f"dgl {k}": v for k, v in DGL.items()} | {f"pyg {k}": v for k, v in PYG.items()}
#: A maximum of parallel copies is that of one, so these scale their messages instead.
EXTREMES = {"dgl sage pool", "dgl edge conv", "dgl python max", "pyg sage max"}
N = 12


def small(name, seed=0):
    """A network in float64, a directed graph with self-loops as ``(2, E)`` ends, and features."""
    torch.manual_seed(seed)
    is_edge = (torch.rand(N, N) < 0.3) | torch.eye(N, dtype=torch.bool)
    return NETWORKS[name]().double().eval(), is_edge.nonzero().T, torch.randn(N, D).double()


def run_plain(name, gnn, ends, feat):
    """The network by itself, as its author calls it."""
    if name.startswith("pyg"):
        return gnn(feat, ends)
    return gnn(dgl.graph(tuple(ends), num_nodes=len(feat)), feat)
