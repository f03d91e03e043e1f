"""Plain networks, trained with Adam and stopped on the validation labels."""

import copy
import math
from collections.abc import Callable

import dgl
import torch
import torch.nn.functional as F
from dgl.nn import GraphConv, SAGEConv
from torch import Tensor, nn

from benchmarks.datasets import Split
from dgl_bayes_gsl.data import Graph, list_edges
from dgl_bayes_gsl.nn.encoder import initial_weight
from dgl_bayes_gsl.nn.hop import degree_scale, hop
from dgl_bayes_gsl.ops.noise import scale_some
from dgl_bayes_gsl.ops.sparse import compress, multiply, with_values


class StockGCN(nn.Module):
    """Two of DGL's ``GraphConv`` layers on dense features, as its tutorials have it."""

    def __init__(self, in_feats: int, hidden: int, n_classes: int) -> None:
        super().__init__()
        self.first, self.second = GraphConv(in_feats, hidden), GraphConv(hidden, n_classes)

    def forward(
        self, graph: dgl.DGLGraph, feat: Tensor, edge_weight: Tensor | None = None
    ) -> Tensor:
        hidden = F.relu(self.first(graph, feat, edge_weight=edge_weight))
        hidden = F.dropout(hidden, training=self.training)
        return self.second(graph, hidden, edge_weight=edge_weight)


class BlockGCN(StockGCN):
    """The same network on a sampler's two blocks."""

    def forward(self, blocks: list[dgl.DGLGraph], feat: Tensor) -> Tensor:
        hidden = F.dropout(F.relu(self.first(blocks[0], feat)), training=self.training)
        return self.second(blocks[1], hidden)


class TwoLayers(nn.Module):
    """The same GCN on the package's fast kernels and sparse features; with no graph, an MLP.

    As in binary LAG, the residual is a linear map of the input, added before the LayerNorm.
    """

    def __init__(
        self,
        graph: dgl.DGLGraph | None,
        sizes: tuple[int, int, int],
        drops_features: bool = False,
        residual: bool = False,
        layer_norm: bool = False,
    ) -> None:
        super().__init__()
        in_feats, hidden, n_classes = sizes
        self.weight = initial_weight(in_feats, hidden)
        self.last_weight = initial_weight(hidden, n_classes)
        self.bias, self.last_bias = (nn.Parameter(torch.zeros(n)) for n in (hidden, n_classes))
        self.residual_weight = initial_weight(in_feats, hidden) if residual else None
        self.norm = nn.LayerNorm(hidden) if layer_norm else nn.Identity()
        self.drops_features = drops_features
        self.edges = None if graph is None else normalised(graph)

    def forward(self, graph: dgl.DGLGraph | None, feat: Tensor) -> Tensor:
        def spread(state: Tensor) -> Tensor:
            return state if self.edges is None else hop(self.edges, state)

        if self.training and self.drops_features:
            values = 2 * (feat.values() if feat.is_sparse_csr else feat)
            scale_some(values, 0.5, 0.0)
            feat = with_values(feat, values) if feat.is_sparse_csr else values
        hidden = spread(multiply(feat, self.weight)) + self.bias
        if self.residual_weight is not None:
            hidden = hidden + multiply(feat, self.residual_weight)
        hidden = self.norm(hidden)
        if self.training:
            scale_some(hidden, 0.5, 0.0)
        return spread(hidden.relu_() @ self.last_weight * (1 + self.training)) + self.last_bias


class Input(nn.Module):
    """A linear map of fixed features, by DepthGNN's own sparse product, so that times compare."""

    def __init__(self, feat: Tensor, hidden: int, dropout: float) -> None:
        super().__init__()
        self.feat, self.dropout = compress(feat), dropout
        self.weight = initial_weight(feat.shape[1], hidden)

    def forward(self) -> Tensor:
        feat = self.feat
        if feat.is_sparse_csr:
            feat = with_values(feat, F.dropout(feat.values(), self.dropout, self.training))
        return multiply(feat, self.weight)


class DeepGCN(nn.Module):
    """Kipf and Welling's network, with ``depth`` convolutions."""

    def __init__(self, feat: Tensor, n_classes: int, depth: int = 2, hidden: int = 64) -> None:
        super().__init__()
        self.input = Input(feat, hidden, dropout=0.5)
        self.first = GraphConv(hidden, hidden, weight=False)
        widths = [hidden] * (depth - 2) + [n_classes]
        self.convs = nn.ModuleList(GraphConv(hidden, width) for width in widths)

    def forward(self, graph: dgl.DGLGraph, feat: Tensor) -> Tensor:
        state = self.first(graph, self.input())
        for conv in self.convs:
            state = conv(graph, F.dropout(state.relu(), 0.5, self.training))
        return state


class ResidualGCN(nn.Module):
    """Equation 1 without masks, between a linear map and a linear head."""

    def __init__(
        self, feat: Tensor, n_classes: int, depth: int, dropout: float, hidden: int = 64
    ) -> None:
        super().__init__()
        self.input = Input(feat, hidden, dropout=0.0)
        self.convs = nn.ModuleList(GraphConv(hidden, hidden) for _ in range(depth))
        self.dropout = nn.Dropout(dropout)
        self.head = nn.Linear(hidden, n_classes)

    def forward(self, graph: dgl.DGLGraph, feat: Tensor) -> Tensor:
        state = self.input().relu()
        for conv in self.convs:
            state = state + conv(graph, self.dropout(state)).relu()
        return self.head(state)


class ResidualLayers(nn.Module):
    """``h + relu(layer(graph, h))`` for ``depth`` layers, between a linear map and a head."""

    def __init__(
        self,
        feat: Tensor,
        n_classes: int,
        make_layer: Callable[[int], nn.Module],
        depth: int,
        hidden: int,
    ) -> None:
        super().__init__()
        self.input, self.head = Input(feat, hidden, dropout=0.5), nn.Linear(hidden, n_classes)
        self.layers = nn.ModuleList(make_layer(hidden) for _ in range(depth))
        self.dropout = nn.Dropout(0.5)

    def forward(self, graph: dgl.DGLGraph, feat: Tensor) -> Tensor:
        state = self.input().relu()
        for layer in self.layers:
            state = state + layer(graph, self.dropout(state)).relu()
        return self.head(self.dropout(state))


def sage_layer(width: int) -> SAGEConv:
    return SAGEConv(width, width, "mean")


def undirected_with_loops(graph: dgl.DGLGraph) -> dgl.DGLGraph:
    return dgl.to_bidirected(graph).remove_self_loop().add_self_loop()


def normalised(graph: dgl.DGLGraph) -> Graph:
    edges = list_edges(graph, None)
    return edges.with_weight(degree_scale(edges, torch.ones(edges.n_edges)))


def accuracy(scores: Tensor, labels: Tensor, mask: Tensor) -> float:
    """In percent."""
    return 100 * float((scores[mask].argmax(dim=1) == labels[mask]).double().mean())


def train(
    model: nn.Module,
    graph: dgl.DGLGraph,
    feat: Tensor,
    labels: Tensor,
    split: Split,
    epochs: int = 200,
    lr: float = 0.01,
    weight_decay: float = 5e-4,
    patience: int = 50,
    every: int = 1,
    loss: Callable[[Tensor, Tensor], Tensor] = F.cross_entropy,
    score: Callable[[Tensor, Tensor, Tensor], float] = accuracy,
) -> Tensor:
    """Leave ``model`` in eval mode at its best validation ``score``, and return its logits.

    That score is measured after ``every`` so many epochs.
    """
    optimiser = torch.optim.Adam(model.parameters(), lr, weight_decay=weight_decay)
    best, best_epoch, best_state = (-math.inf, 0.0), 0, model.state_dict()
    for epoch in range(epochs):
        optimiser.zero_grad()
        loss(model.train()(graph, feat)[split.train], labels[split.train]).backward()
        optimiser.step()
        if (epoch + 1) % every:
            continue
        with torch.no_grad():
            logits = model.eval()(graph, feat)
        val_loss = float(loss(logits[split.val], labels[split.val]))
        merit = score(logits, labels, split.val), -val_loss
        if merit > best:
            best, best_epoch, best_state = merit, epoch, copy.deepcopy(model.state_dict())
        elif epoch - best_epoch >= patience:
            break
    model.load_state_dict(best_state)
    with torch.no_grad():
        return model(graph, feat)
