"""Networks that need no DGL, written as users write them, and a small graph to fit."""

from types import SimpleNamespace

import torch
from torch import nn
from torch_geometric.nn import GCN, GCNConv

IN, OUT, N_NODES = 6, 3, 45


class OnEdgeIndex(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = GCNConv(IN, 4), GCNConv(4, OUT)

    def forward(self, x, edge_index, edge_weight=None):
        return self.second(self.first(x, edge_index, edge_weight).tanh(), edge_index, edge_weight)


class OnData(OnEdgeIndex):
    def forward(self, data):
        return super().forward(data.x, data.edge_index, data.edge_weight)


class OnDataAndFeatures(OnEdgeIndex):
    def forward(self, data, feat, edge_weight=None):
        return super().forward(feat, data.edge_index, edge_weight)


PYG = {
    "edge_index": OnEdgeIndex,
    "stock": lambda: GCN(IN, 4, 2, OUT, act="tanh"),
    "data": OnData,
    "data and feat": OnDataAndFeatures,
}


def communities(device="cpu"):
    """Three classes, which both the features and most edges tell apart."""
    generator, labels = torch.Generator().manual_seed(0), torch.arange(N_NODES) % OUT
    feat = torch.randn(N_NODES, IN, generator=generator) + 3 * torch.eye(IN)[labels]
    chance = torch.where(labels[:, None] == labels, 0.25, 0.02)
    upper = (torch.rand(N_NODES, N_NODES, generator=generator) < chance).triu(1)
    edge_index = (upper | upper.T).nonzero().T.contiguous()
    parts = {
        "edge_index": edge_index,
        "weight": 1 + edge_index.sum(0) % 4 / 4,
        "feat": feat,
        "labels": labels,
        "train": torch.arange(N_NODES) < 18,
        "val": torch.arange(N_NODES) >= 36,
    }
    return SimpleNamespace(**{name: part.to(device) for name, part in parts.items()})
