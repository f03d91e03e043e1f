"""Targets that are skewed, counts, bounded or mostly zero."""

import numpy as np
import pytest
import scipy
import torch

from dgl_bayes_gsl.likelihoods import WarpedValues
from tests.estimators.data import estimator

N, N_LABELS = 3000, 600
_random = np.random.default_rng(0)
FEAT = _random.normal(size=(N, 3))
SIGNAL, NOISE = FEAT[:, 0], _random.normal(size=N)
_chance = scipy.special.expit(2 * SIGNAL - 2)
# The values, their true means, and their range.
TARGETS = {
    "lognormal": (np.exp(SIGNAL + 0.6 * NOISE), np.exp(SIGNAL + 0.18), (0, np.inf)),
    "counts": (_random.poisson(np.exp(SIGNAL)) + 0.0, np.exp(SIGNAL), (0, np.inf)),
    "mostly zero": (
        (_random.random(N) < _chance) * np.exp(3 + 0.4 * NOISE),
        _chance * np.exp(3.08),
        (0, np.inf),
    ),
    "shares": (
        _random.binomial(20, scipy.special.expit(3 * SIGNAL)) / 20,
        scipy.special.expit(3 * SIGNAL),
        (0, 1),
    ),
    "uneven noise": (SIGNAL + np.where(FEAT[:, 1] > 0, 1, 0.1) * NOISE, SIGNAL, (-np.inf, np.inf)),
}


@pytest.mark.parametrize("name", TARGETS)
def test_means_stay_in_range_and_intervals_follow_the_noise(name):
    (values, means, (least, most)), rest = TARGETS[name], slice(N_LABELS, None)
    model = estimator("values", ["process", "trees"]).fit(None, FEAT, values, range(N_LABELS))
    predicted, (low, high) = (
        model.predict(None, FEAT)[rest],
        model.predict_interval(None, FEAT)[rest].T,
    )
    assert least <= min(low.min(), predicted.min()) <= max(high.max(), predicted.max()) <= most
    assert abs(predicted.mean() - means[rest].mean()) < 0.1 * values.std()
    assert np.mean((predicted - means[rest]) ** 2) < 0.2 * means.var()
    is_covered = (low <= values[rest]) & (values[rest] <= high)
    assert 0.86 < is_covered.mean() < 0.96
    for order in (predicted.argsort(), FEAT[rest, 1].argsort()):
        assert min(part.mean() for part in np.split(is_covered[order], 5)) > 0.78


def adapted(values):
    likelihood = WarpedValues(1)
    likelihood.adapt(torch.tensor(values)[:, None])
    return likelihood


def test_only_a_clear_skew_is_warped_and_the_warp_can_be_undone():
    assert adapted(NOISE).origin.isnan()
    assert adapted(np.append(NOISE, 999)).origin.isnan()
    values = 50 + np.exp(0.5 * NOISE)
    likelihood, column = adapted(values), torch.tensor(values)[:, None]
    assert float(likelihood.origin) == pytest.approx(50, abs=0.2)
    torch.testing.assert_close(likelihood.in_target_units(likelihood.as_numbers(column)), column)
    assert abs(scipy.stats.skew(likelihood.as_numbers(column))) < 0.2


@pytest.mark.parametrize(
    ("values", "bounds"),
    [(-np.exp(NOISE), (-np.inf, 0)), (np.tanh(NOISE), (-1, 1)), (NOISE, (-np.inf, np.inf))],
)
def test_negative_values_have_bounds_too(values, bounds):
    assert (adapted(values).low, adapted(values).high) == bounds


def test_smearing_gives_a_lognormals_moments():
    likelihood = WarpedValues(1)
    likelihood.origin.fill_(2), likelihood.spread.fill_(1)
    residuals = torch.tensor(scipy.stats.norm.ppf((np.arange(9999) + 0.5) / 9999))[:, None]
    labels = torch.tensor([[3.0], [20.0]])
    found = likelihood.moments(torch.ones(1, 1), torch.tensor(0.4), residuals, 2000, labels)
    expected = scipy.stats.lognorm(0.4, loc=2, scale=np.e)
    assert [*map(float, found)] == pytest.approx([expected.mean(), expected.std()], rel=5e-3)
    # Doubt alone must not carry a mean beyond every label.
    assert likelihood.moments(torch.ones(1, 1), torch.tensor(4.0), residuals, 2000, labels)[0] < 20
