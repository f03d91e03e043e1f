"""The network of scored LAG, when it is given none."""

from typing import Any

import torch
from torch import Tensor, nn

from dgl_bayes_gsl.graph.features import multiply, with_values
from dgl_bayes_gsl.graph.propagation import weighted_sum
from dgl_bayes_gsl.noise import zero_some

# The share of a node's own scores that each hop brings back.
_RESTART = 0.1
# The own path is scaled down, which is a tighter prior: it takes many labels to overrule the graph.
_OWN_SCALE = 0.6
# Features are dropped at this share of the hidden units' rate. More hurts where few words matter.
_FEATURE_RATE = 0.5
# The hidden units of this many nodes, and their gradients, stay in the cache.
_ROWS_AT_ONCE = 2**14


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
        start, own = self._scores(feat)
        # The scores are carried divided by ``kept``, which spares each hop a pass over them.
        scores, kept = start, 1.0
        for block, weight in zip(graph, edge_weight, strict=True):
            scores, kept = weighted_sum(block, weight, scores), kept * (1 - _RESTART)
            # A block's destinations are the first of its sources.
            scores = scores.add_(_first(start, len(scores)), alpha=_RESTART / kept)
        return _first(own, len(scores)).add(scores, alpha=kept) + self.last_bias

    def _scores(self, feat: Tensor) -> tuple[Tensor, Tensor]:
        """The class scores that spread, and those that stay."""
        # Curvature, taken in eval mode, is slow through a concatenation of rows.
        if self.training and len(feat) > _ROWS_AT_ONCE and not feat.is_sparse_csr:
            spreading, staying = zip(*map(self._scores, feat.split(_ROWS_AT_ONCE)), strict=True)
            return torch.cat(spreading), torch.cat(staying)
        hidden, gain = self._hidden(feat)
        return hidden @ self.spread_weight * gain, hidden @ self.own_weight * (gain * _OWN_SCALE)

    def _hidden(self, feat: Tensor) -> tuple[Tensor, float]:
        """The hidden units, and the factor that makes up for those dropped."""
        if not (self.training and self.dropout > 0):
            return multiply(feat, self.first_weight).add_(self.first_bias).relu_(), 1.0
        rate = _FEATURE_RATE * self.dropout
        values = (feat.values() if feat.is_sparse_csr else feat) / (1 - rate)
        zero_some(values, rate)
        feat = with_values(feat, values) if feat.is_sparse_csr else values
        hidden = multiply(feat, self.first_weight).add_(self.first_bias)
        # ReLU passes no gradient to a zero, so dropping before it needs no stored mask.
        zero_some(hidden, self.dropout)
        return hidden.relu_(), 1 / (1 - self.dropout)


def _first(rows: Tensor, count: int) -> Tensor:
    """A slice of all rows would still be copied in the backward pass."""
    return rows if count == len(rows) else rows[:count]
