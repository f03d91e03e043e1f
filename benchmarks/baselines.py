"""Plain networks, trained with Adam and stopped on the validation labels."""

import copy
import math
from collections.abc import Callable

import dgl
import torch
import torch.nn.functional as F
from dgl.nn import GraphConv
from torch import Tensor, nn

from benchmarks.datasets import Split


class MLP(nn.Module):
    """Two layers that ignore the graph."""

    def __init__(self, in_feats: int, hidden: int, n_classes: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(in_feats, hidden), nn.ReLU(), nn.Dropout(), nn.Linear(hidden, n_classes)
        )

    def forward(self, graph: dgl.DGLGraph, feat: Tensor) -> Tensor:
        return self.layers(feat)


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


def undirected_with_loops(graph: dgl.DGLGraph) -> dgl.DGLGraph:
    return dgl.to_bidirected(graph).remove_self_loop().add_self_loop()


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
