"""The network of binary LAG, when it is given none."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from dgl_bayes_gsl.data import Graph
from dgl_bayes_gsl.nn.hop import first_rows, hop
from dgl_bayes_gsl.nn.layers import Dropout, initial_weight
from dgl_bayes_gsl.ops.sparse import multiply
from dgl_bayes_gsl.structure.options import Options

# From this share of all pairs on, a dense product beats the sum over edges.
_DENSE_SHARE = 0.5


def _aggregation(graph: Graph) -> Callable[[Tensor], Tensor]:
    n_dst, n_src = graph.n_dst, graph.n_nodes
    if graph.n_edges < _DENSE_SHARE * n_dst * n_src:
        return partial(hop, graph)
    adjacency = graph.weight.new_zeros(n_dst * n_src)
    adjacency = adjacency.index_add(0, graph.dst * n_src + graph.src, graph.weight)
    return lambda state: adjacency.view(n_dst, n_src).to(state) @ state


class GCN(nn.Module):
    """The paper's two graph convolutions, arranged for CSR features and every-pair graphs.

    The residual is a linear map of the input, added to the first layer before its LayerNorm.
    """

    hops, takes_edges = 2, True

    def __init__(self, options: Options) -> None:
        super().__init__()
        in_feats, hidden, n_classes = options.n_inputs, options.hidden, options.n_classes
        self.first_weight = initial_weight(in_feats, hidden)
        self.first_bias = nn.Parameter(torch.zeros(hidden))
        self.residual_weight = initial_weight(in_feats, hidden) if options.residual else None
        self.norm = nn.LayerNorm(hidden) if options.layer_norm else nn.Identity()
        self.dropout = Dropout(options.dropout)
        self.second_weight = initial_weight(hidden, n_classes)
        self.second_bias = nn.Parameter(torch.zeros(n_classes))

    def forward(self, graph: Graph | list[Graph], feat: Tensor) -> Tensor:
        """The outputs on a graph with normalised weights, or on its two blocks."""
        if isinstance(graph, list):
            first, second = map(_aggregation, graph)
        else:
            first = second = _aggregation(graph)
        hidden = first(multiply(feat, self.first_weight)) + self.first_bias
        if self.residual_weight is not None:
            hidden = hidden + first_rows(multiply(feat, self.residual_weight), len(hidden))
        hidden = self.dropout(self.norm(hidden).relu())
        return second(hidden @ self.second_weight) + self.second_bias
