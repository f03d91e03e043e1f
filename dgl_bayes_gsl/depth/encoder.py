"""The first layer, with the noise that keeps it from memorising a few labels."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dgl_bayes_gsl.depth.prepared import PreparedGraph
from dgl_bayes_gsl.depth.sticks import PACE
from dgl_bayes_gsl.graph.features import multiply, with_values

# Even one feature can memorise labels through the hidden layer, so it counts as this many more.
_EXTRA_FEATURES = 16


class Encoder(nn.Module):
    """``dropout(ReLU((X ⊙ noise) W + b))``.

    In training, the noise multiplies each feature by ``1 ± sqrt(p / (1 - p))``: it has the mean and
    variance of dropout at rate p, and a gradient in p. As in Gal, Hron and Kendall's "Concrete
    Dropout", p is learned against a reward of its entropy for each feature. It settles near 0.5
    where features outnumber labels, and near 0 where labels outnumber features.
    """

    def __init__(self, in_feats: int, hidden: int, dropout: float, feature_noise: bool) -> None:
        super().__init__()
        self.dropout = dropout
        self.weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(in_feats, hidden)))
        self.bias = nn.Parameter(torch.full((hidden,), 0.01))
        self.raw_noise = nn.Parameter(torch.tensor(-1 / PACE)) if feature_noise else None

    def forward(self, graph: PreparedGraph) -> Tensor:
        feat = graph.feat
        values = feat.values() if feat.is_sparse_csr else feat
        hidden = multiply(feat, self.weight) + self.bias
        if self.training and self.raw_noise is not None:
            deviation = (PACE * self.raw_noise / 2).exp()
            flipped = values.copysign(torch.rand_like(values).sub_(0.5))
            flipped = with_values(feat, flipped) if feat.is_sparse_csr else flipped
            hidden = hidden + multiply(flipped, deviation * self.weight)
        if self.training and self.dropout > 0:
            # F.dropout draws such a mask several times more slowly on the CPU.
            hidden = hidden * torch.rand_like(hidden).ge_(self.dropout).div_(1 - self.dropout)
        return hidden.relu_()

    def noise_log_prior(self) -> Tensor:
        """The reward for noise: an unnormalised log prior on its rate."""
        if self.raw_noise is None:
            return self.bias.new_zeros(())
        logit = PACE * self.raw_noise
        entropy = F.softplus(logit) - logit * logit.sigmoid()
        return (len(self.weight) + _EXTRA_FEATURES) * entropy
