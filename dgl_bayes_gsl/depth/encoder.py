"""The first layer, with the noise that keeps it from memorising a few labels."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dgl_bayes_gsl.depth.sticks import PACE
from dgl_bayes_gsl.graph.features import multiply, with_values
from dgl_bayes_gsl.noise import flip_signs, zero_some

# Even one feature can memorise labels through the hidden layer, so it counts as this many more.
_EXTRA_FEATURES = 16
# Dense rows are encoded this many at a time, so that the temporaries stay in the cache.
_CHUNK_ROWS = 4096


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

    def forward(self, feat: Tensor, head: Tensor | None = None) -> Tensor:
        """The hidden units of dense or CSR ``feat``, times the matrix ``head`` if there is one."""
        dropout = self.dropout if self.training else 0
        # ReLU commutes with dropout's factor, which costs less on the weights.
        weight, bias = self.weight / (1 - dropout), self.bias / (1 - dropout)
        deviation = None
        if self.training and self.raw_noise is not None:
            deviation = (PACE * self.raw_noise / 2).exp()
        parts = []
        for rows in [feat] if feat.is_sparse_csr else feat.split(_CHUNK_ROWS):
            hidden = _noisy_product(rows, deviation, weight).add_(bias)
            if dropout > 0:
                # ReLU passes no gradient at 0, so autograd needs no mask.
                zero_some(hidden, dropout)
            parts.append(hidden.relu_() if head is None else hidden.relu_() @ head)
        return torch.cat(parts)

    def noise_log_prior(self) -> Tensor:
        """The reward for noise: an unnormalised log prior on its rate."""
        if self.raw_noise is None:
            return self.bias.new_zeros(())
        logit = PACE * self.raw_noise
        entropy = F.softplus(logit) - logit * logit.sigmoid()
        return (len(self.weight) + _EXTRA_FEATURES) * entropy


def _noisy_product(feat: Tensor, deviation: Tensor | None, weight: Tensor) -> Tensor:
    if deviation is None:
        return multiply(feat, weight)
    if not feat.is_sparse_csr:
        return (deviation * flip_signs(feat)).add_(feat) @ weight
    flipped = with_values(feat, flip_signs(feat.values()))
    return multiply(feat, weight) + multiply(flipped, deviation * weight)
