"""Ridge regression against refits without each label, and the sticks that are inferred from it."""

import numpy as np
import pytest
import torch

from dgl_bayes_gsl.data import Inputs, Labelled, read_graph
from dgl_bayes_gsl.depth import Consistency
from dgl_bayes_gsl.depth.gains import sticks_for_layers
from dgl_bayes_gsl.depth.linear import hop_shares, sticks_for_diffusion
from dgl_bayes_gsl.depth.options import ProcessOptions
from dgl_bayes_gsl.likelihoods import Classes, Values
from dgl_bayes_gsl.training.baseline import RidgeBaseline
from dgl_bayes_gsl.training.ridge import PENALTIES, kernel_left_out_errors, left_out_errors, ridge


def refitted_errors(rows, targets, weight, penalties=PENALTIES, intercept=10):
    rows = rows - rows.mean(axis=0)
    rows = np.c_[rows / np.sqrt((rows**2).sum(axis=1).mean()), np.full(len(rows), intercept)]

    def error(left, penalty):
        weighted = rows.T * np.where(np.arange(len(rows)) == left, 0, weight)
        gram = weighted @ rows + penalty * np.eye(rows.shape[1])
        return targets[left] - rows[left] @ np.linalg.solve(gram, weighted @ targets)

    tried = (np.array([error(left, p) for left in range(len(rows))]) for p in penalties)
    return min(tried, key=lambda errors: (weight @ errors**2).sum())


@pytest.mark.parametrize("width", [3, 40])
def test_left_out_errors_equal_those_of_refits(width):
    rng = np.random.default_rng(0)
    rows, weight = rng.normal(5, 2, (15, width)), rng.uniform(0.2, 3, 15)
    targets = rows[:, :2] + rng.normal(size=(15, 2))
    actual = left_out_errors(*map(torch.tensor, (rows, targets, weight)))
    np.testing.assert_allclose(actual, refitted_errors(rows, targets, weight), atol=1e-8)

    centred = (rows - rows.mean(axis=0)) / np.sqrt(rows.var(axis=0).sum())
    by_kernel = kernel_left_out_errors(*map(torch.tensor, (centred @ centred.T, targets, weight)))
    np.testing.assert_allclose(by_kernel, actual, atol=1e-8)

    model = ridge(*map(torch.tensor, (rows, targets, weight, 0.4)))
    expected = targets - refitted_errors(rows, targets, weight, [0.4], intercept=3)
    np.testing.assert_allclose(model.left_out, expected, atol=1e-6)
    # At the optimum, the weighted residuals balance the penalty on the slopes.
    residuals = weight[:, None] * (targets - rows @ model.slopes.numpy() - model.offset.numpy())
    pull = 0.4 * rows.var(axis=0).sum() * model.slopes.numpy()
    np.testing.assert_allclose((rows - rows.mean(axis=0)).T @ residuals, pull, atol=1e-6)


def test_slopes_fitted_before_the_hops_leave_each_label_out():
    rng = np.random.default_rng(0)
    (rows, later), targets = rng.normal(size=(2, 9, 4)), rng.normal(size=(9, 2))
    length = np.sqrt(rows.var(axis=0).sum())
    design, asked = (np.c_[(r - r.mean(axis=0)) / length, np.full(9, 3)] for r in (rows, later))
    expected = []
    for left in range(9):
        x, y = np.delete(design, left, axis=0), np.delete(targets, left, axis=0)
        expected.append(asked[left] @ np.linalg.solve(x.T @ x + np.eye(5), x.T @ y))
    actual = ridge(*map(torch.tensor, (rows, targets, np.ones(9), 1.0, later))).left_out
    np.testing.assert_allclose(actual, expected, atol=1e-9)


def test_hops_at_their_mean_masks_are_a_mixture_of_powers():
    rng = np.random.default_rng(0)
    matrix, hops = rng.normal(size=(4, 4)), rng.uniform(size=3)
    expected = np.linalg.multi_dot([(1 - pi) * np.eye(4) + pi * matrix for pi in hops])
    shares = hop_shares(torch.tensor(hops)).numpy()
    actual = sum(share * np.linalg.matrix_power(matrix, k) for k, share in enumerate(shares))
    np.testing.assert_allclose(actual, expected, atol=1e-12)


@pytest.mark.parametrize("depth", [0, 1, 2])
def test_the_baseline_finds_a_planted_depth(depth):
    rng = np.random.default_rng(0)
    edges, feat, adjacency = (
        rng.integers(200, size=(2, 300)),
        rng.normal(size=(200, 3)),
        np.eye(200),
    )
    adjacency[edges[0], edges[1]] = adjacency[edges[1], edges[0]] = 1
    adjacency /= np.sqrt(np.outer(adjacency.sum(0), adjacency.sum(0)))
    state = np.linalg.matrix_power(adjacency, depth) @ feat
    values = state[:, :1] / state[:, 0].std() + 0.05 * rng.normal(size=(200, 1))

    feat = torch.tensor(feat)
    train = Labelled(torch.arange(60), torch.tensor(values[:60]), torch.ones(60).double())
    inputs = Inputs(read_graph(edges, 200, None, feat), feat)
    likelihood = Values(1).double()
    baseline = RidgeBaseline(inputs, train, likelihood, n_hops=4)
    options = ProcessOptions(truncation=4, temperature=0.1)
    sticks = sticks_for_layers(baseline, likelihood, options)
    assert (sticks.posterior().mean.cumprod(dim=0) > 0.5).sum() == depth
    # Weight-free hops add up, so only the sum of their probabilities is identified.
    sticks = sticks_for_diffusion(baseline, likelihood, options, 60).sticks
    assert abs(sticks.posterior().mean.cumprod(dim=0).sum() - depth) < 1
    expected = values[:60] - refitted_errors(state[:60], values[:60], np.ones(60))
    np.testing.assert_allclose(baseline.best, expected, atol=1e-8)


def crowded(n_nodes=240):
    """Weak features, and forty neighbours a node of whom a few more than by chance are alike."""
    torch.manual_seed(0)
    labels, (src, dst) = torch.arange(n_nodes) % 3, torch.randint(n_nodes, (2, 20 * n_nodes))
    dst = dst.where(torch.rand(len(dst)) > 0.17, dst - labels[dst] + labels[src])
    feat = torch.randn(n_nodes, 8) + 1.5 * torch.eye(3, 8)[labels]
    return torch.stack([src, dst]), feat, labels


def test_among_many_neighbours_the_baseline_takes_part_of_a_hop():
    edges, feat, labels = crowded()
    train = Labelled(torch.arange(120), labels[:120], torch.ones(120))
    baseline = RidgeBaseline(
        Inputs(read_graph(edges, 240, None, feat), feat), train, Classes(3), n_hops=3
    )
    options = ProcessOptions(truncation=3, temperature=0.1)
    sticks, outputs_for = sticks_for_diffusion(baseline, Classes(3), options, 60)
    assert 0.2 < sticks.posterior().mean[0] < 0.9
    by_own_features = (feat[120:, :3].argmax(dim=1) == labels[120:]).float().mean()
    predicted = outputs_for(train)[120:].argmax(dim=1)
    assert (predicted == labels[120:]).float().mean() > by_own_features


def test_the_baseline_counts_once_the_class_shares_have_differed():
    torch.manual_seed(0)
    other = torch.randn(600, 3).double()
    sound, collapsed = other.roll(1, dims=0), other + 2 * torch.eye(3)[0]

    def rewards(followed, *calls):
        term = Consistency(10, warm_up=1)
        if followed is not None:
            term.follow(followed)
        return torch.stack([term(logits) for logits in calls])

    torch.testing.assert_close(rewards(other, sound, sound), rewards(None, sound, sound))
    torch.testing.assert_close(
        rewards(0 * other, collapsed, collapsed), rewards(None, collapsed, collapsed)
    )
    # Long after the collapse, the beliefs are still the product of the two models'.
    expected = 10 * Classes(3).agreement((sound + other).softmax(dim=1)[:, None], sound).mean()
    torch.testing.assert_close(rewards(other, collapsed, *[sound] * 200)[-1], expected)


def test_sharpening_adds_nothing_to_a_class_that_is_large_already():
    torch.manual_seed(0)
    logits = torch.randn(500, 6).double() + torch.tensor([2.0, 0, 0, 0, 0, 0])
    beliefs, outputs = logits.softmax(dim=1), torch.zeros_like(logits, requires_grad=True)
    Classes(6).agreement(beliefs[:, None], outputs).sum().backward()
    # At uniform outputs the slope is the target less 1 / 6.
    share, before = outputs.grad[:, 0].mean() + 1 / 6, beliefs[:, 0].mean()
    unchecked = (2 * logits).softmax(dim=1)[:, 0].mean()
    assert share - before < (unchecked - before) / 5
