"""The network of binary LAG, when it is given none."""

from collections.abc import Callable
from typing import Any

import dgl
import torch
import torch.nn.functional as F
from dgl.nn import GraphConv
from torch import Tensor, nn

from dgl_bayes_gsl.graph.features import multiply
from dgl_bayes_gsl.graph.normalisation import degree_scale

# From this share of all pairs on, a dense product beats DGL's weighted kernel.
_DENSE_SHARE = 0.5


def _aggregation(graph: dgl.DGLGraph, edge_weight: Tensor | None) -> Callable[[Tensor], Tensor]:
    """What ``GraphConv`` does between its weight and its bias."""
    n_nodes = graph.num_nodes()
    if edge_weight is None or graph.is_block or graph.num_edges() < _DENSE_SHARE * n_nodes**2:
        convolve = GraphConv(1, 1, weight=False, bias=False)
        return lambda hidden: convolve(graph, hidden, edge_weight=edge_weight)
    src, dst = graph.edges()
    weight = edge_weight * degree_scale(graph, torch.ones_like(edge_weight))
    adjacency = weight.new_zeros(n_nodes**2).index_add(0, dst * n_nodes + src, weight)
    return adjacency.view(n_nodes, n_nodes).matmul


class GCN(nn.Module):
    """The paper's two ``GraphConv`` layers, arranged for CSR features and every-pair graphs.

    The residual is a linear map of the input, added to the first layer before its LayerNorm.
    """

    hops = 2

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

        def weight(*shape: int) -> nn.Parameter:
            return nn.Parameter(nn.init.xavier_uniform_(torch.empty(shape)))

        self.first_weight = weight(in_feats, hidden)
        self.first_bias = nn.Parameter(torch.zeros(hidden))
        self.residual_weight = weight(in_feats, hidden) if residual else None
        self.norm = nn.LayerNorm(hidden) if layer_norm else nn.Identity()
        self.dropout = nn.Dropout(dropout)
        self.second_weight = weight(hidden, n_classes)
        self.second_bias = nn.Parameter(torch.zeros(n_classes))

    def forward(self, graph: Any, feat: Tensor, edge_weight: Any = None) -> Tensor:
        """Logits on a graph, or on a list of two blocks with a list of their weights."""
        if isinstance(graph, list):
            first, second = map(_aggregation, graph, edge_weight or [None] * 2)
        else:
            first = second = _aggregation(graph, edge_weight)
        hidden = first(multiply(feat, self.first_weight)) + self.first_bias
        if self.residual_weight is not None:
            hidden = hidden + multiply(feat, self.residual_weight)[: len(hidden)]
        hidden = self.dropout(F.relu(self.norm(hidden)))
        return second(hidden @ self.second_weight) + self.second_bias
