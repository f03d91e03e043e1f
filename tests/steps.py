"""Steps that keep a node's four columns, written as users write them, to compose models from."""

import dgl
import dgl.function as fn
import dgl.nn as dn
import torch
import torch.nn.functional as F
import torch_geometric.nn as pn
from torch import nn
from torch.utils.checkpoint import checkpoint

from tests.models import WIDE as W


class Step(nn.Module):
    """``run(self, graph, h, edge_weight)``, with layers and parameters as attributes."""

    def __init__(self, run, **parts):
        super().__init__()
        self.run = run
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, graph, h, edge_weight=None):
        return self.run(self, graph, h, edge_weight)


def parameter(*shape):
    return nn.Parameter(torch.empty(shape))


def linear(n_in=W, n_out=W):
    return nn.Linear(n_in, n_out)


def local(function, **shapes):
    """``function(m, h)``, with a parameter of each shape, and linear layers ``m.a`` and ``m.b``."""
    return lambda: Step(
        lambda m, graph, h, weight: function(m, h),
        a=linear(),
        b=linear(),
        **{name: parameter(*shape) for name, shape in shapes.items()},
    )


def of_dgl(layer, weighted=True, then=lambda h: h.flatten(1)):
    def run(m, graph, h, weight):
        return then(m.layer(graph, h, **{"edge_weight": weight} if weighted else {}))

    return lambda: Step(run, layer=layer())


def of_pyg(layer, weight_as=None):
    def run(m, graph, h, weight):
        weights = {"edge_weight": weight, "edge_attr": weight[:, None]}
        named = {weight_as: weights[weight_as]} if weight_as else {}
        return m.layer(h, torch.stack(graph.edges()).long(), **named)

    return lambda: Step(run, layer=layer())


def built_in(message, reduce, edge_message=None):
    """DGL's functions, on two heads of node states "u" and "v" and of edge states "e"."""

    def run(m, graph, h, weight):
        graph = graph.local_var()
        graph.ndata.update({"u": m.a(h).view(-1, 2, 2), "v": m.b(h).view(-1, 2, 2)})
        graph.edata["e"] = (weight[:, None] * m.scale).view(-1, 2, 1).exp()
        if edge_message:
            graph.apply_edges(edge_message)
        graph.update_all(message, reduce("m", "out"))
        return graph.ndata["out"].expand(-1, 2, 2).flatten(1)

    return lambda: Step(run, a=linear(), b=linear(), scale=parameter(2))


def pooled(pool):
    """Each half of the nodes is a graph, whose readout its nodes add to their state."""

    def run(m, graph, h, weight):
        sizes = torch.tensor([len(h) // 2, len(h) - len(h) // 2])
        batch = torch.repeat_interleave(sizes)
        return h + m.a(pool(h, sizes, batch))[batch]

    return lambda: Step(run, a=linear())


def _adjacency(graph, weight):
    ends = torch.stack(graph.edges()).flip(0).long()
    return torch.sparse_coo_tensor(
        ends, weight.detach(), (graph.num_nodes(),) * 2, check_invariants=True
    )


def _dense_attention(m, graph, h, weight):
    scores = (m.a(h) @ m.b(h).T).masked_fill(_adjacency(graph, weight).to_dense() == 0, -1e9)
    return scores.softmax(1) @ h


def _hetero(m, graph, h, weight):
    src, dst = graph.edges()
    edges = {("a", "within", "a"): (src, dst), ("b", "across", "a"): (dst % 3, src)}
    typed = dgl.heterograph(edges, {"a": len(h), "b": 3})
    return m.layer(typed, {"a": h, "b": h[:3].tanh()})["a"]


def hetero(aggregate):
    def layers():
        return {name: dn.SAGEConv(W, W, "mean") for name in ("within", "across")}

    return lambda: Step(_hetero, layer=dn.HeteroGraphConv(layers(), aggregate))


def mlp():
    return nn.Sequential(linear(), nn.Tanh(), linear())


DGL = {
    "gcn": of_dgl(lambda: dn.GraphConv(W, W)),
    "gat": of_dgl(lambda: dn.GATConv(W, 2, 2, residual=True, activation=F.elu)),
    "gat of one head": of_dgl(lambda: dn.GATConv(W, W, 1), then=lambda h: h.squeeze(1)),
    "gat of one column": of_dgl(lambda: dn.GATConv(W, 1, W)),
    "gat, heads averaged": of_dgl(lambda: dn.GATConv(W, W, 3), then=lambda h: h.mean(1)),
    "gatv2": of_dgl(lambda: dn.GATv2Conv(W, 2, 2), False),
    "gatv2, shared": of_dgl(lambda: dn.GATv2Conv(W, 2, 2, share_weights=True), False),
    "dot gat": of_dgl(lambda: dn.DotGatConv(W, 2, 2), False),
    "agnn": of_dgl(dn.AGNNConv, False),
    "sage": of_dgl(lambda: dn.SAGEConv(W, W, "mean")),
    "sage pool": of_dgl(lambda: dn.SAGEConv(W, W, "pool")),
    "gin max": of_dgl(lambda: dn.GINConv(mlp(), "max", learn_eps=True), False),
    "edge conv": of_dgl(lambda: dn.EdgeConv(W, W), False),
    "tag": of_dgl(lambda: dn.TAGConv(W, W)),
    "hetero sum": hetero("sum"),
    "hetero max": hetero("max"),
    "u_mul_e, min": built_in(fn.u_mul_e("u", "e", "m"), fn.min),
    "u_add_e, max": built_in(fn.u_add_e("u", "e", "m"), fn.max),
    "u_div_e, mean": built_in(fn.u_div_e("u", "e", "m"), fn.mean),
    "u_sub_v, sum": built_in(fn.u_sub_v("u", "v", "m"), fn.sum),
    "e_mul_v, max": built_in(fn.e_mul_v("e", "v", "m"), fn.max),
    "u_dot_v": built_in(fn.copy_e("s", "m"), fn.sum, fn.u_dot_v("u", "v", "s")),
    "u_mul_v": built_in(fn.u_mul_e("u", "s", "m"), fn.mean, fn.u_mul_v("u", "v", "s")),
    "mean readout": pooled(lambda h, sizes, _: dgl.ops.segment_reduce(sizes, h, "mean")),
    "max readout": pooled(lambda h, sizes, _: dgl.ops.segment_reduce(sizes, h, "max")),
}

PYG = {
    "pyg gcn": of_pyg(lambda: pn.GCNConv(W, W), "edge_weight"),
    "pyg sage": of_pyg(lambda: pn.SAGEConv(W, W, normalize=True)),
    "pyg sage max": of_pyg(lambda: pn.SAGEConv(W, W, "max", project=True)),
    "pyg gin": of_pyg(lambda: pn.GINConv(mlp(), train_eps=True)),
    "pyg gat": of_pyg(lambda: pn.GATConv(W, 2, 2)),
    "pyg gat, edges": of_pyg(lambda: pn.GATConv(W, W, 2, False, edge_dim=1), "edge_attr"),
    "pyg gatv2": of_pyg(lambda: pn.GATv2Conv(W, 2, 2, edge_dim=1), "edge_attr"),
    "pyg gatv2, shared": of_pyg(lambda: pn.GATv2Conv(W, W, share_weights=True)),
    "pyg transformer": of_pyg(lambda: pn.TransformerConv(W, 2, 2)),
    "pyg transformer, beta": of_pyg(
        lambda: pn.TransformerConv(W, W, 2, False, beta=True, edge_dim=1), "edge_attr"
    ),
    "pyg appnp": of_pyg(lambda: pn.APPNP(3, 0.2), "edge_weight"),
    "pyg graph conv": of_pyg(lambda: pn.GraphConv(W, W, "mean"), "edge_weight"),
    "pyg cheb": of_pyg(lambda: pn.ChebConv(W, W, 3)),
    "pyg softmax": of_pyg(lambda: pn.SAGEConv(W, W, pn.SoftmaxAggregation(learn=True))),
    "pyg mean pool": pooled(lambda h, _, batch: pn.global_mean_pool(h, batch)),
    "pyg max pool": pooled(lambda h, _, batch: pn.global_max_pool(h, batch)),
}

TORCH = {
    "tanh": local(lambda m, h: m.a(h).tanh()),
    "relu": local(lambda m, h: h + m.a(h).relu()),
    "x @ w.T": local(lambda m, h: h @ m.w.T + h @ m.v.mT.contiguous(), w=(W, W), v=(W, W)),
    "w @ x.T": local(lambda m, h: (m.w @ h.t() + m.v).T, w=(W, W), v=(W, 1)),
    "computed weight": local(lambda m, h: h @ (m.w.tanh() * m.v).T, w=(W, W), v=(W,)),
    "x @ vector": local(lambda m, h: h * (h @ m.v).sigmoid()[:, None], v=(W,)),
    "scalar": local(lambda m, h: h * m.s.exp() + m.a(h) * (1 - m.s.sigmoid()), s=()),
    "constants": local(lambda m, h: torch.sub(h / 3**0.5, 0.7 / (2 + h**2), alpha=0.3) * 1.1),
    "normalize": local(lambda m, h: F.normalize(m.a(h))),
    "normalize heads": local(lambda m, h: F.normalize(h.reshape(-1, 2, 2), 1, 1).flatten(1)),
    "stack, sum": local(lambda m, h: torch.stack([h, m.a(h)]).sum(0)),
    "stack, mean": local(lambda m, h: torch.stack([h, m.a(h).tanh(), m.b(h)], 1).mean(1)),
    "stack, max": local(lambda m, h: torch.stack([m.a(h), m.b(h)], -1).max(-1).values),
    "stack, weighted": local(
        lambda m, h: (m.v.softmax(0)[:, None, None] * torch.stack([h, m.a(h)])).sum(0), v=(2,)
    ),
    "stack, linear": local(lambda m, h: m.b(torch.stack([h, m.a(h)])).tanh().amax(0)),
    "stack, attention": local(
        lambda m, h: ((z := torch.stack([h, m.a(h)], 1)) * m.b(z).softmax(1)).sum(1)
    ),
    "chunk": local(lambda m, h: torch.cat([(c := m.a(h).chunk(2, 1))[1], c[0] * c[1]], 1)),
    "split rows": local(lambda m, h: torch.cat([(c := h.split(5))[0].tanh(), *c[1:]])),
    "unbind": local(lambda m, h: torch.stack(m.a(h).unbind(1)[::-1], 1) + h[:, [0, 0, 3, 1]]),
    "pad and roll": local(lambda m, h: F.pad(h[:, ::2], (1, 1)) + h.roll(1, 0).flip(1)),
    "pairs": local(lambda m, h: h[torch.arange(2 * len(h)).view(-1, 2) % 5].prod(1)),
    "row sums": local(lambda m, h: h - h.sum(1, keepdim=True) / (1 + h.var(1)[:, None])),
    "sums over nodes": local(lambda m, h: h - m.a(h.mean(0)) + h.amax(0) * h.sum() / 40),
    "softmax over nodes": local(lambda m, h: h + (m.a(h).softmax(0) * h).sum(0, keepdim=True)),
    "where": local(lambda m, h: torch.where(h > 0, m.a(h), h.maximum(m.v)), v=(W,)),
    "einsum": local(
        lambda m, h: torch.einsum(
            "nab,nbc->nac", h.reshape(-1, 2, 2), m.a(h).view(-1, 2, 2).tanh()
        ).flatten(1)
    ),
    "einsum of a weight": local(lambda m, h: torch.einsum("ni,oi->no", h, m.w), w=(W, W)),
    "einsum by head": local(
        lambda m, h: torch.einsum("nhi,hio->nho", h.reshape(-1, 2, 2), m.w).flatten(1), w=(2, 2, 2)
    ),
    "einsum over a stack": local(
        lambda m, h: torch.einsum("l,lnh->nh", m.v, torch.stack([h, m.a(h)])), v=(2,)
    ),
    "in place in a view": local(lambda m, h: m.a(h).view(-1, 2, 2).tanh_().flatten(1)),
    "assigned rows": local(lambda m, h: h.index_put((torch.tensor([4, 1]),), m.a(h[:2]))),
    "layer norm of heads": local(
        lambda m, h: F.layer_norm(h.reshape(-1, 2, 2), (2,), m.v, m.u, 0.5).flatten(1),
        v=(2,),
        u=(2,),
    ),
    "node table": local(lambda m, h: h + m.table[: len(h)], table=(20, W)),
    "embedding": local(
        lambda m, h: h * F.embedding(torch.arange(len(h)) % 3, m.table, 1), table=(3, W)
    ),
    "checkpoint": local(lambda m, h: checkpoint(lambda x: m.a(x).tanh(), h, use_reentrant=False)),
    "sparse adjacency": lambda: Step(
        lambda m, graph, h, w: torch.sparse.mm(a := _adjacency(graph, w), h) - torch.mm(a, h.tanh())
    ),
    "dense attention": lambda: Step(_dense_attention, a=linear(), b=linear()),
}

STEPS = DGL | PYG | TORCH
