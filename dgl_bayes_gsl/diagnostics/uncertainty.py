"""Each node's predictive entropy, and the part of it that more labels would remove."""

import math

import torch

from dgl_bayes_gsl.ensemble.ensemble import Predictions
from dgl_bayes_gsl.likelihoods import WarpedValues
from dgl_bayes_gsl.likelihoods.base import Uncertainty, joined

_DRAWN_AT_ONCE = 2**22


def uncertainty(predictions: Predictions) -> Uncertainty:
    """That part is the members' disagreement and the process's doubt about its function."""
    likelihood, outputs, variance = (
        predictions.likelihood,
        predictions.outputs,
        predictions.variance,
    )
    latent, slope = predictions.ensemble.reference.doubt(variance, likelihood)
    if isinstance(likelihood, WarpedValues):
        _, deviations = predictions.calibrated.conformal.moments(
            outputs, predictions.scale, likelihood
        )
        entropy = (deviations * math.sqrt(2 * math.pi * math.e)).log().sum(dim=1)
        ratio = (variance + predictions.disagreement) / (variance - latent)
        return Uncertainty(entropy, ratio.log().sum(dim=1) / 2)
    spread = (slope**2 * latent + predictions.disagreement).sqrt()
    # The same draws serve every node, so that equal nodes get equal figures.
    shape = predictions.ensemble.n_draws // 2, 1, likelihood.n_outputs
    noise = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    noise, size = torch.cat([noise, -noise]), max(1, _DRAWN_AT_ONCE // noise.numel())
    parts = zip(outputs.split(size), spread.split(size), strict=True)
    return joined([likelihood.uncertainty(centre + noise * own, centre) for centre, own in parts])
