"""From what is known of a pair of nodes to the logit of its edge's weight."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from dgl_bayes_gsl.ops.signals import SIGNALS

# The priors are Gaussian, for a slope in its logarithm. Before any label, an observed edge has
# weight 0.5 and an added one 0.05.
_SLOPE_PRECISION = 5.0
_BIAS_MEANS, _BIAS_PRECISION = (0.0, -3.0), 1.0


class Pairs(NamedTuple):
    """The candidate edges, as a scorer gets them. An undirected edge is listed once.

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
    """

    src: Tensor
    dst: Tensor
    observed: Tensor
    signals: Tensor
    feat: Tensor


class LinearScorer(nn.Module):
    """One rising linear function of the signals for observed edges, and one for added edges.

    Free slopes classify no better. They can favour unlike neighbours, whose features are less
    redundant, and the weights then no longer tell false edges from true ones.
    """

    def __init__(self, median_slope: float) -> None:
        super().__init__()
        self._median_slope = median_slope
        self.log_steepness = nn.Parameter(torch.zeros(2, len(SIGNALS)))
        self.bias = nn.Parameter(torch.tensor(_BIAS_MEANS))

    def forward(self, pairs: Pairs) -> Tensor:
        slope = self._median_slope * self.log_steepness.exp()
        observed, added = torch.addmm(self.bias[:, None], slope, pairs.signals.T)
        return observed.where(pairs.observed, added)

    def log_prior(self) -> Tensor:
        slopes = self.log_steepness.square().sum()
        biases = (self.bias - self.bias.new_tensor(_BIAS_MEANS)).square().sum()
        return -(_SLOPE_PRECISION * slopes + _BIAS_PRECISION * biases) / 2
