"""GCNs of any depth. They get the same sparse feature product as DepthGNN, so times compare."""

import dgl
import torch
import torch.nn.functional as F
from dgl.nn import GraphConv
from torch import Tensor, nn

from dgl_bayes_gsl.ops.sparse import compress, multiply, with_values


class Input(nn.Module):
    """A linear map of fixed features, with dropout if they are sparse."""

    def __init__(self, feat: Tensor, hidden: int, dropout: float) -> None:
        super().__init__()
        self.feat, self.dropout = compress(feat), dropout
        self.weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(feat.shape[1], hidden)))

    def forward(self) -> Tensor:
        feat = self.feat
        if feat.is_sparse_csr:
            feat = with_values(feat, F.dropout(feat.values(), self.dropout, self.training))
        return multiply(feat, self.weight)


class GCN(nn.Module):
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
