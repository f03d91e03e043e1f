"""From what is known of a pair of nodes to the logit of its edge's weight."""

from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from dgl_bayes_gsl.ops.signals import SIGNALS
from dgl_bayes_gsl.structure.edge_columns import N_DERIVED

# The priors are Gaussian, for a slope in its logarithm. Before any label, an observed edge has
# weight 0.5 and an added one 0.05.
_SLOPE_PRECISION = 5.0
_BIAS_MEANS, _BIAS_PRECISION = (0.0, -3.0), 1.0
# Slopes on an edge's columns are centred on 0. Those that part its two messages are held far more
# firmly, since a lopsided graph helps a network to memorise its labels.
_COLUMN_PRECISIONS = 10.0, 200.0


class _Items(NamedTuple):
    src: Tensor
    dst: Tensor
    observed: Tensor
    signals: Tensor
    feat: Tensor


class Pairs(_Items):
    """The candidate edges, as a scorer gets them. It unpacks into its first five attributes.

    An undirected edge is listed once, unless its ``edge_direction`` is not 0. Then there is a pair
    for each of its messages, which goes from ``src`` to ``dst``.

    Attributes:
        src: ``(P,)`` nodes.
        dst: ``(P,)`` nodes.
        observed: ``(P,)``, whether the given graph has the edge.
        signals: ``(P, 5)`` measures of likeness, standardised apart for observed and other
            pairs. The first four are cosines: of the two nodes' embeddings; of the sums over their
            neighbours, each without the other node; of each node and the other's sum, averaged;
            and of their embeddings smoothed over two hops. The last is whether they have a
            common neighbour.
        feat: ``(N, in_feats)`` features as the network gets them, dense or CSR.
        edge_feat: ``(P, edge_feats + 2)``, or None without edge columns. It holds the edge's
            columns, the log of its number of repeats, and whether it is listed both ways. All are
            standardised and averaged over the listed directions, and are 0 if there is none.
        edge_direction: The same, but the direction from ``dst`` to ``src`` counts negatively. The
            last column is 1 if only the one from ``src`` to ``dst`` is listed, -1 if only the other
            is, and otherwise 0.
    """

    # These are no items, so that scorers which unpack five go on working.
    edge_feat: Tensor | None = None
    edge_direction: Tensor | None = None

    def _replace(self, **changes: Any) -> Self:
        items = {name: changes.pop(name) for name in self._fields if name in changes}
        if unknown := changes.keys() - Pairs.__annotations__.keys():
            raise ValueError(f"Pairs has no {', '.join(sorted(unknown))}.")
        pairs = super()._replace(**items)
        vars(pairs).update(vars(self) | changes)
        return pairs


class LinearScorer(nn.Module):
    """One rising linear function of the signals for observed edges, and one for added edges.

    Free slopes classify no better. They can favour unlike neighbours, whose features are less
    redundant, and the weights then no longer tell false edges from true ones. An edge's
    own columns may speak for it or against it, so their slopes are free.
    """

    def __init__(self, median_slope: float, edge_feats: int = 0) -> None:
        super().__init__()
        self._median_slope = median_slope
        self.log_steepness = nn.Parameter(torch.zeros(2, len(SIGNALS)))
        self.bias = nn.Parameter(torch.tensor(_BIAS_MEANS))
        self.column_slopes = (
            nn.Parameter(torch.zeros(2, edge_feats + N_DERIVED)) if edge_feats else None
        )

    def forward(self, pairs: Pairs) -> Tensor:
        slope = self._median_slope * self.log_steepness.exp()
        observed, added = torch.addmm(self.bias[:, None], slope, pairs.signals.T)
        if self.column_slopes is not None:
            shared, directed = self.column_slopes
            observed = observed + pairs.edge_feat @ shared + pairs.edge_direction @ directed
        return observed.where(pairs.observed, added)

    def log_prior(self) -> Tensor:
        slopes = self.log_steepness.square().sum()
        biases = (self.bias - self.bias.new_tensor(_BIAS_MEANS)).square().sum()
        penalty = _SLOPE_PRECISION * slopes + _BIAS_PRECISION * biases
        if self.column_slopes is not None:
            squares = self.column_slopes.square().sum(dim=1)
            penalty = penalty + squares @ squares.new_tensor(_COLUMN_PRECISIONS)
        return -penalty / 2
