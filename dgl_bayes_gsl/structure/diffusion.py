"""The network of scored LAG, when it is given none."""

from typing import Any

import torch
from torch import Tensor, nn

from dgl_bayes_gsl.graph.features import multiply, with_values
from dgl_bayes_gsl.graph.memory import zeros
from dgl_bayes_gsl.graph.propagation import weighted_sum
from dgl_bayes_gsl.noise import zero_some

# The share of a node's own scores that each hop brings back.
_RESTART = 0.1
# The own path is scaled down, which is a tighter prior: it takes many labels to overrule the graph.
_OWN_SCALE = 0.6
# Features are dropped at this share of the hidden units' rate. More hurts where few words matter.
_FEATURE_RATE = 0.5


class DiffusionNet(nn.Module):
    """A perceptron whose class scores spread by personalised PageRank, plus a path that stays put.

    The spreading is APPNP's (Gasteiger, Bojchevski and Günnemann, 2019). The second path lets the
    network ignore the graph, or use neighbours differently from the node itself.
    """

    def __init__(
        self, in_feats: int, hidden: int, n_classes: int, dropout: float, hops: int
    ) -> None:
        super().__init__()

        def weight(*shape: int) -> nn.Parameter:
            return nn.Parameter(nn.init.xavier_uniform_(torch.empty(shape)))

        self.dropout, self.hops = dropout, hops
        self.first_weight = weight(in_feats, hidden)
        self.first_bias = nn.Parameter(torch.zeros(hidden))
        self.spread_weight, self.own_weight = weight(hidden, n_classes), weight(hidden, n_classes)
        self.last_bias = nn.Parameter(torch.zeros(n_classes))

    def forward(self, graph: Any, feat: Tensor, edge_weight: Any) -> Tensor:
        """Logits on a graph with normalised weights, or on lists of blocks and of their weights."""
        if not isinstance(graph, list):
            graph, edge_weight = [graph] * self.hops, [edge_weight] * self.hops
        hidden, gain = self._hidden(feat)
        scores = (hidden @ self.spread_weight) * gain
        restart = scores * _RESTART
        for block, weight in zip(graph, edge_weight, strict=True):
            # A block's destinations are the first of its sources.
            spread = weighted_sum(block, weight, scores)
            scores = _first(restart, len(spread)).add(spread, alpha=1 - _RESTART)
        own = _first(hidden, len(scores)) @ self.own_weight
        return scores.add(own, alpha=_OWN_SCALE * gain) + self.last_bias

    def _hidden(self, feat: Tensor) -> tuple[Tensor, float]:
        """The hidden units, and the factor that makes up for those dropped."""
        if not (self.training and self.dropout > 0):
            return multiply(feat, self.first_weight).add_(self.first_bias).relu_(), 1.0
        rate = _FEATURE_RATE * self.dropout
        values = feat.values() if feat.is_sparse_csr else feat
        values = zeros(values.shape, values).copy_(values)
        zero_some(values, rate)
        feat = with_values(feat, values) if feat.is_sparse_csr else values
        hidden = multiply(feat, self.first_weight / (1 - rate)).add_(self.first_bias)
        # ReLU passes no gradient to a zero, so dropping before it needs no stored mask.
        zero_some(hidden, self.dropout)
        return hidden.relu_(), 1 / (1 - self.dropout)


def _first(rows: Tensor, count: int) -> Tensor:
    """A slice of all rows would still be copied in the backward pass."""
    return rows if count == len(rows) else rows[:count]
