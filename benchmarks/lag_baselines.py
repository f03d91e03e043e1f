"""Binary LAG's network on a fixed graph."""

import dgl
import torch
from dgl.nn import GraphConv
from torch import Tensor, nn

from dgl_bayes_gsl.nn.encoder import initial_weight
from dgl_bayes_gsl.ops.sparse import multiply


class GCN(nn.Module):
    """Two ``GraphConv`` layers that take dense or CSR features.

    The residual is a linear map of the input, added to the first layer before its LayerNorm.
    """

    def __init__(
        self,
        in_feats: int,
        hidden: int,
        n_classes: int,
        residual: bool = False,
        layer_norm: bool = False,
    ) -> None:
        super().__init__()
        self.convolve = GraphConv(1, 1, weight=False, bias=False)
        self.first_weight = initial_weight(in_feats, hidden)
        self.first_bias = nn.Parameter(torch.zeros(hidden))
        self.residual_weight = initial_weight(in_feats, hidden) if residual else None
        self.norm = nn.LayerNorm(hidden) if layer_norm else nn.Identity()
        self.dropout = nn.Dropout()
        self.second_weight = initial_weight(hidden, n_classes)
        self.second_bias = nn.Parameter(torch.zeros(n_classes))

    def forward(self, graph: dgl.DGLGraph, feat: Tensor) -> Tensor:
        hidden = self.convolve(graph, multiply(feat, self.first_weight)) + self.first_bias
        if self.residual_weight is not None:
            hidden = hidden + multiply(feat, self.residual_weight)
        hidden = self.dropout(self.norm(hidden).relu())
        return self.convolve(graph, hidden @ self.second_weight) + self.second_bias
