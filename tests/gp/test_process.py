"""The Gaussian process against its textbook formulas, in float64 NumPy."""

import numpy as np
import pytest
import scipy
import torch

from dgl_bayes_gsl.features.blocks import FeatureBlock
from dgl_bayes_gsl.gp import model, posterior
from dgl_bayes_gsl.gp.evidence import Evidence, most_evident_kernel
from dgl_bayes_gsl.gp.kernel import Kernel
from dgl_bayes_gsl.gp.posterior import at, condition, leave_one_out_errors

N, LABELLED = 26, np.arange(18)
_random = np.random.default_rng(0)
VIEWS = {"own": _random.normal(size=(N, 3)), "mean at 1": _random.normal(size=(N, 2))}
TARGETS, WEIGHT = _random.normal(size=(18, 2)), _random.uniform(0.5, 2, 18)
# Two linear weights, two closenesses, the amplitude, the constant and the noise.
SETTINGS = np.array([0.3, 0.1, 0.2, 0.7, 0.9, 0.05, 0.25])
ROWS = {name: torch.tensor(view) for name, view in VIEWS.items()}


def kernel_of(settings):
    return Kernel(list(VIEWS), settings[:2], settings[2:4], *settings[4:])


KERNEL = kernel_of(torch.tensor(SETTINGS))


def prior(settings=SETTINGS, views=VIEWS):
    count, parts = len(views), list(views.values())
    linear, closeness, (amplitude, constant, _) = np.split(settings, [count, 2 * count])
    matrix = np.empty((len(parts[0]),) * 2)
    for i, j in np.ndindex(matrix.shape):
        distance = np.sqrt(3 * closeness @ [np.sum((x[i] - x[j]) ** 2) for x in parts])
        matern = (1 + distance) * np.exp(-distance)
        matrix[i, j] = linear @ [x[i] @ x[j] for x in parts] + amplitude * matern + constant
    return matrix


def evidence(settings, views=VIEWS, targets=TARGETS):
    covariance = prior(settings, views)[:18, :18] + np.diag(settings[-1] / WEIGHT)
    return scipy.stats.multivariate_normal(cov=covariance).logpdf(targets.T).sum()


def through(anchors, matrix):
    """FITC's prior: Nyström's off the diagonal, and the true one on it."""
    low_rank = matrix[:, anchors] @ np.linalg.solve(matrix[anchors][:, anchors], matrix[anchors])
    return low_rank + np.diag(np.diag(matrix - low_rank))


def conditioned(matrix, seen, noise=SETTINGS[-1], targets=TARGETS):
    gain = np.linalg.solve(matrix[seen][:, seen] + np.diag(noise / WEIGHT[seen]), matrix[seen]).T
    return gain @ targets[seen], matrix - gain @ matrix[seen]


def assert_close(found, expected, tolerance=1e-9):
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("wide", [1, 3, 100])
def test_the_kernel_in_each_of_its_forms(wide, monkeypatch):
    monkeypatch.setattr("dgl_bayes_gsl.gp.kernel._WIDE", wide)
    assert_close(KERNEL(at(ROWS, slice(5)), ROWS), prior()[:5])
    grams = torch.stack([x @ x.T for x in ROWS.values()])
    products = torch.tensordot(torch.stack([KERNEL.linear, KERNEL.closeness]), grams, 1)
    assert_close(KERNEL.of_products(*products), prior())
    assert_close(KERNEL.diagonal(ROWS), prior().diagonal())
    assert_close(KERNEL.on(["mean at 1"])(ROWS, ROWS), prior(SETTINGS * [0, 1, 0, 1, 1, 1, 1]))


def test_the_evidence_and_its_gradient():
    labelled = at(ROWS, slice(18)), torch.tensor(TARGETS), torch.tensor(WEIGHT)
    value, gradient = Evidence(*labelled)(SETTINGS)
    assert_close(value, evidence(SETTINGS))
    slopes = [(evidence(SETTINGS + h) - evidence(SETTINGS - h)) / 2e-6 for h in 1e-6 * np.eye(7)]
    assert_close(gradient, slopes, 1e-6)


def test_the_fitted_kernel_finds_the_view_that_matters():
    targets = VIEWS["mean at 1"][:18] + 0.1 * TARGETS
    kernel = most_evident_kernel(
        at(ROWS, slice(18)), list(ROWS), *map(torch.tensor, (targets, WEIGHT)), 1e-3
    )
    assert kernel.linear[1] > 5 * kernel.linear[0]
    assert evidence(settings_of(kernel), targets=targets) > evidence(SETTINGS, targets=targets) + 10


def settings_of(kernel):
    parts = kernel.linear, kernel.closeness, kernel.amplitude, kernel.constant, kernel.noise
    return np.hstack([part.double().numpy() for part in parts])


@pytest.mark.parametrize("n_anchors", [None, 18, 7], ids=["exact", "all anchors", "FITC"])
def test_the_posterior(n_anchors, monkeypatch):
    monkeypatch.setattr(posterior, "NODES_AT_ONCE", 5)
    labelled = at(ROWS, slice(18)), torch.tensor(TARGETS), torch.tensor(WEIGHT)
    monkeypatch.setattr(posterior, "_BAND", 4)
    found = posterior.exact(KERNEL, *labelled)
    if n_anchors:
        found = condition(KERNEL, *labelled, at(ROWS, slice(n_anchors)))
    matrix = prior() if n_anchors != 7 else through(np.arange(n_anchors), prior())

    (mean, covariance), moments = conditioned(matrix, LABELLED), found.predict(ROWS)
    assert_close(moments.mean[18:], mean[18:])
    assert_close(moments.variance[18:, 0], covariance.diagonal()[18:])
    # Among unlabelled nodes the prior is the true one.
    expected = (covariance - matrix + prior())[18:, 18:]
    assert_close(found.covariance(at(ROWS, slice(18, N))), expected)


def test_leave_one_out_errors():
    parts = prior()[:18, :18], SETTINGS[-1] / WEIGHT, TARGETS
    errors = leave_one_out_errors(*map(torch.tensor, parts))
    for node in LABELLED:
        mean, _ = conditioned(prior(), np.delete(LABELLED, node))
        assert_close(errors[node], TARGETS[node] - mean[node])


def test_the_mean_of_kernels_is_geometric_and_keeps_their_common_blocks():
    other = kernel_of(torch.tensor(4 * SETTINGS)).on(["own"])
    assert_close(
        settings_of(Kernel.mean_of([KERNEL, other], list(VIEWS))), 2 * SETTINGS[[0, 2, 4, 5, 6]]
    )


def test_equal_nodes_in_float32_leave_the_posterior_exact():
    views = {name: view[np.arange(N) % 4] for name, view in VIEWS.items()}
    rows = {name: torch.tensor(view).float() for name, view in views.items()}
    labelled = at(rows, slice(18))
    found = condition(KERNEL, labelled, *map(torch.tensor, (TARGETS, WEIGHT)), labelled)
    assert_close(found.predict(rows).mean, conditioned(prior(views=views), LABELLED)[0], 1e-4)


@pytest.mark.parametrize("max_anchors", [18, 7], ids=["exact", "FITC"])
def test_a_whole_fit_standardises_its_blocks_and_can_do_without_the_transductive(
    max_anchors, monkeypatch
):
    monkeypatch.setattr(model, "_MAX_ANCHORS", max_anchors)
    raw = {"own": 50 + 9 * VIEWS["own"], "position": VIEWS["mean at 1"], "flat": np.ones((N, 2))}
    blocks = {
        n: FeatureBlock(n, torch.tensor(x).float(), is_transductive=n == "position")
        for n, x in raw.items()
    }
    labelled = torch.arange(18), torch.tensor(TARGETS).float(), torch.tensor(WEIGHT).float()
    process = model.GaussianProcess.fit(blocks, *labelled, 1e-3)
    assert list(process.shares()) == ["own", "position"]
    assert sum(process.shares().values()) == pytest.approx(1)

    centred = {name: raw[name] - raw[name].mean(axis=0) for name in process.shares()}
    views = {name: x / np.sqrt((x**2).sum(axis=1).mean()) for name, x in centred.items()}
    for names in (list(views), ["own"]):
        settings = settings_of(process.posterior.kernel.on(names))
        matrix = through(np.arange(max_anchors), prior(settings, {n: views[n] for n in names}))
        found, rows = process.on({name: blocks[name] for name in names}, torch.arange(18, N))
        assert_close(
            found.predict(rows).mean, conditioned(matrix, LABELLED, settings[-1])[0][18:], 1e-3
        )
