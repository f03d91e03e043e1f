"""Temperature scaling of a mixture of predictions."""

import math
from collections.abc import Callable

import scipy.optimize
from torch import Tensor

from dgl_bayes_gsl.targets import Target

_MAX_LOG_SCALE = 3.0


def best_scale(loss: Callable[[float], float]) -> float:
    """The factor on logits, from about 1/20 to 20, that has the least ``loss``."""
    bounds = -_MAX_LOG_SCALE, _MAX_LOG_SCALE
    return math.exp(scipy.optimize.minimize_scalar(lambda x: loss(math.exp(x)), bounds=bounds).x)


def fit_logit_scale(logits: Tensor, labels: Tensor, target: Target) -> float:
    """The factor on ``(S, n, C)`` sampled logits whose averaged prediction best fits ``labels``.

    A standard normal prior on its logarithm keeps it moderate when the labels are few or all right.
    """
    logits, labels = logits.double(), labels.double()

    def loss(scale: float) -> float:
        log_likelihoods = target.likelihood(logits * scale).log_prob(labels)
        return math.log(scale) ** 2 / 2 - float(log_likelihoods.logsumexp(dim=0).sum())

    return best_scale(loss)


def match_confidence(logits: Tensor, confidence: float) -> float:
    """The factor on ``(n, C)`` logits that brings their mean confidence nearest this one."""

    def loss(scale: float) -> float:
        reached = (logits.double() * scale).softmax(dim=1).amax(dim=1).mean()
        # The second term decides when every factor does equally well.
        return (float(reached) - confidence) ** 2 + 1e-8 * math.log(scale) ** 2

    return best_scale(loss)
