"""The network that LAG uses when it is given none."""

import dgl
import torch.nn.functional as F
from dgl.nn import GraphConv
from torch import Tensor, nn


class GCN(nn.Module):
    """The paper's two-layer GCN. It takes dense or CSR features.

    The residual is a linear map of the input, added to the first layer before its LayerNorm.
    """

    def __init__(
        self,
        in_feats: int,
        hidden: int,
        n_classes: int,
        dropout: float = 0.5,
        residual: bool = False,
        layer_norm: bool = False,
    ) -> None:
        super().__init__()
        # GraphConv scales the features before its own weight, which a CSR tensor does not allow.
        self.project = nn.Linear(in_feats, hidden, bias=False)
        nn.init.xavier_uniform_(self.project.weight)
        self.first = GraphConv(hidden, hidden, weight=False)
        self.residual = nn.Linear(in_feats, hidden) if residual else None
        self.norm = nn.LayerNorm(hidden) if layer_norm else nn.Identity()
        self.dropout = nn.Dropout(dropout)
        self.second = GraphConv(hidden, n_classes)

    def forward(
        self, graph: dgl.DGLGraph, feat: Tensor, edge_weight: Tensor | None = None
    ) -> Tensor:
        hidden = self.first(graph, self.project(feat), edge_weight=edge_weight)
        if self.residual is not None:
            hidden = hidden + self.residual(feat)
        hidden = self.dropout(F.relu(self.norm(hidden)))
        return self.second(graph, hidden, edge_weight=edge_weight)
