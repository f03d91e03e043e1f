"""The network of scored LAG, when it is given none."""

import torch
from torch import Tensor, nn

from dgl_bayes_gsl.data import Graph
from dgl_bayes_gsl.nn.encoder import Encoder
from dgl_bayes_gsl.nn.hop import first_rows, hop
from dgl_bayes_gsl.nn.layers import initial_weight
from dgl_bayes_gsl.structure.options import Options

# Features are dropped at this share of the hidden units' rate. More hurts where few words matter.
_FEATURE_RATE = 0.5


class DiffusionNet(nn.Module):
    """A perceptron whose class scores spread by personalised PageRank, plus a path that stays put.

    The spreading is APPNP's (Gasteiger, Bojchevski and Günnemann, 2019). The second path lets the
    network ignore the graph, or use neighbours differently from the node itself.
    """

    takes_edges = True

    def __init__(self, options: Options) -> None:
        super().__init__()
        self.hops, self._restart, self._own_scale = options.hops, options.restart, options.own_scale
        hidden, dropout = options.hidden, options.dropout
        self.encoder = Encoder(options.n_inputs, hidden, dropout, _FEATURE_RATE * dropout)
        self.heads = nn.ParameterDict()
        for name in ("spread", "own"):
            self.heads[name] = initial_weight(hidden, options.n_classes)
        self.heads["bias"] = nn.Parameter(torch.zeros(options.n_classes))

    def forward(self, graph: Graph | list[Graph], feat: Tensor) -> Tensor:
        """The outputs on a graph with normalised weights, or on its blocks."""
        spread, own = self.heads["spread"], self.heads["own"]
        if spread.shape[1] <= len(spread):
            start, staying = self.encoder(feat, spread, own)
            scores, factor = self._diffuse(graph, start)
            staying = first_rows(staying, len(scores))
        else:  # Hops are linear, and the hidden units are the narrower thing to spread.
            (hidden,) = self.encoder(feat)
            scores, factor = self._diffuse(graph, hidden)
            scores, staying = scores @ spread, first_rows(hidden, len(scores)) @ own
        return (staying * self._own_scale).add(scores, alpha=factor) + self.heads["bias"]

    def _diffuse(self, graph: Graph | list[Graph], start: Tensor) -> tuple[Tensor, float]:
        """The result is still to be multiplied by the factor, which spares each hop a pass."""
        state, kept = start, 1.0
        for edges in graph if isinstance(graph, list) else [graph] * self.hops:
            state, kept = hop(edges, state), kept * (1 - self._restart)
            state = state.add_(first_rows(start, len(state)), alpha=self._restart / kept)
        return state, kept
