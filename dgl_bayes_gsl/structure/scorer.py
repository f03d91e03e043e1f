"""From what is known of a pair of nodes to the logit of its edge's weight."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from dgl_bayes_gsl.structure.signals import N_COSINES, SIGNALS

# Gaussian priors, as (mean, precision). Before any label, alike ends speak mildly for an edge, an
# observed edge has weight 0.5 and an added one 0.05. With few labels they stop the scorer drifting.
_COSINE_MEAN, _SLOPE_PRECISION = 0.2, 10.0
_BIAS_MEANS, _BIAS_PRECISION = (0.0, -3.0), 1.0


class Pairs(NamedTuple):
    """The candidate edges, as a scorer gets them. An undirected edge is listed once.

    Attributes:
        src: ``(P,)`` nodes.
        dst: ``(P,)`` nodes.
        observed: ``(P,)``, whether the given graph has the edge.
        signals: ``(P, 6)`` similarities and counts, standardised apart for observed and other
            pairs. docs/structure.md lists them.
        feat: ``(N, in_feats)`` features as the network gets them, dense or CSR.
    """

    src: Tensor
    dst: Tensor
    observed: Tensor
    signals: Tensor
    feat: Tensor


class LinearScorer(nn.Module):
    """One linear function of the signals for observed edges, and one for added edges."""

    def __init__(self) -> None:
        super().__init__()
        self.slope = nn.Parameter(torch.zeros(2, len(SIGNALS)))
        self.bias = nn.Parameter(torch.tensor(_BIAS_MEANS))
        self.slope.data[:, :N_COSINES] = _COSINE_MEAN

    def forward(self, pairs: Pairs) -> Tensor:
        observed, added = torch.addmm(self.bias[:, None], self.slope, pairs.signals.T)
        return observed.where(pairs.observed, added)

    def log_prior(self) -> Tensor:
        cosines, others = self.slope.tensor_split([N_COSINES], dim=1)
        slopes = (cosines - _COSINE_MEAN).square().sum() + others.square().sum()
        biases = (self.bias - self.bias.new_tensor(_BIAS_MEANS)).square().sum()
        return -(_SLOPE_PRECISION * slopes + _BIAS_PRECISION * biases) / 2
