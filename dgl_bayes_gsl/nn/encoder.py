"""The first layer, with the noise that keeps it from memorising a few labels."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dgl_bayes_gsl.nn.layers import initial_weight
from dgl_bayes_gsl.ops.noise import scale_some
from dgl_bayes_gsl.ops.sparse import multiply, stored_values, with_values

# Adam moves every parameter at about one speed, and the few that describe distributions have much
# further to go than a weight. Storing them divided by this lets one learning rate serve both.
PACE = 10.0
# Even one feature can memorise labels through the hidden layer, so it counts as this many more.
_EXTRA_FEATURES = 16
# Dense rows are encoded this many at a time, so that the temporaries stay in the cache.
_CHUNK_ROWS = 4096


class Encoder(nn.Module):
    """``dropout(ReLU((X ⊙ noise) W + b))``.

    In training, the noise drops features at ``feature_dropout``. With ``learns_noise`` it
    multiplies each by ``1 ± sqrt(p / (1 - p))``, which has the mean and variance of dropout at rate
    p, and a gradient in p. As in Gal, Hron and Kendall's "Concrete Dropout", p is learned against a
    reward of its entropy for each feature. It settles near 0.5 where features outnumber labels, and
    near 0 where labels outnumber features.
    """

    def __init__(
        self,
        in_feats: int,
        hidden: int,
        dropout: float,
        feature_dropout: float = 0.0,
        learns_noise: bool = False,
        bias: float = 0.0,
    ) -> None:
        super().__init__()
        self.dropout, self.feature_dropout = dropout, feature_dropout
        self.weight = initial_weight(in_feats, hidden)
        self.bias = nn.Parameter(torch.full((hidden,), bias))
        self.raw_noise = nn.Parameter(torch.tensor(-1 / PACE)) if learns_noise else None

    def forward(self, feat: Tensor, *heads: Tensor) -> list[Tensor]:
        """The hidden units of dense or CSR ``feat``, or their product with each of ``heads``."""
        # Curvature, taken in eval mode, is slow through a concatenation of rows.
        is_measured = torch.is_grad_enabled() and not self.training
        if len(feat) > _CHUNK_ROWS and not (feat.is_sparse_csr or is_measured):
            chunks = [self(rows, *heads) for rows in feat.split(_CHUNK_ROWS)]
            return [torch.cat(parts) for parts in zip(*chunks, strict=True)]
        if self.training:
            hidden = self._noisy_hidden(feat)
        else:
            hidden = multiply(feat, self.weight).add_(self.bias).relu_()
        return [hidden @ head for head in heads] or [hidden]

    def noise_log_prior(self) -> Tensor:
        """The reward for noise: an unnormalised log prior on its rate."""
        if self.raw_noise is None:
            return self.bias.new_zeros(())
        logit = PACE * self.raw_noise
        entropy = F.softplus(logit) - logit * logit.sigmoid()
        return (len(self.weight) + _EXTRA_FEATURES) * entropy

    def _noisy_hidden(self, feat: Tensor) -> Tensor:
        # ReLU commutes with dropout's factors, which cost less on the weights.
        weight = self.weight / ((1 - self.dropout) * (1 - self.feature_dropout))
        if self.feature_dropout > 0:
            feat = _with_some_scaled(feat, self.feature_dropout, 0.0)
        hidden = self._noisy_product(feat, weight).add_(self.bias / (1 - self.dropout))
        if self.dropout > 0:
            scale_some(hidden, self.dropout, 0.0)  # ReLU has no gradient at 0, so needs no mask.
        return hidden.relu_()

    def _noisy_product(self, feat: Tensor, weight: Tensor) -> Tensor:
        if self.raw_noise is None:
            return multiply(feat, weight)
        deviation = (PACE * self.raw_noise / 2).exp()
        flipped = _with_some_scaled(feat, 0.5, -1.0)
        if feat.is_sparse_csr:
            return multiply(feat, weight) + multiply(flipped, deviation * weight)
        return (deviation * flipped).add_(feat) @ weight


def _with_some_scaled(feat: Tensor, rate: float, factor: float) -> Tensor:
    if feat.requires_grad:  # Autograd does not see ``scale_some``.
        return feat * scale_some(feat.new_ones(feat.shape), rate, factor)
    return with_values(feat, scale_some(stored_values(feat).clone(), rate, factor))
