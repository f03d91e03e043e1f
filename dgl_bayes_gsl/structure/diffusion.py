"""The network of scored LAG, when it is given none."""

import torch
from torch import Tensor, nn

from dgl_bayes_gsl.data import Graph
from dgl_bayes_gsl.nn.encoder import Encoder, initial_weight
from dgl_bayes_gsl.nn.hop import first_rows, hop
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
        self.encoder = Encoder(options.in_feats, hidden, dropout, _FEATURE_RATE * dropout)
        self.heads = nn.ParameterDict()
        for name in ("spread", "own"):
            self.heads[name] = initial_weight(hidden, options.n_classes)
        self.heads["bias"] = nn.Parameter(torch.zeros(options.n_classes))

    def forward(self, graph: Graph | list[Graph], feat: Tensor) -> Tensor:
        """The outputs on a graph with normalised weights, or on its blocks."""
        start, own = self.encoder(feat, self.heads["spread"], self.heads["own"])
        # The scores are carried divided by ``kept``, which spares each hop a pass over them.
        scores, kept = start, 1.0
        for edges in graph if isinstance(graph, list) else [graph] * self.hops:
            scores, kept = hop(edges, scores), kept * (1 - self._restart)
            scores = scores.add_(first_rows(start, len(scores)), alpha=self._restart / kept)
        own = first_rows(own, len(scores)) * self._own_scale
        return own.add(scores, alpha=kept) + self.heads["bias"]
