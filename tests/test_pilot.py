"""The pilot against refits without each label, and the bounds that it puts on the sticks."""

import numpy as np
import pytest
import torch

from dgl_bayes_gsl import DepthGNN
from dgl_bayes_gsl.data import Inputs, Labelled, read_graph
from dgl_bayes_gsl.inference.pilot import Pilot, left_out_errors
from dgl_bayes_gsl.likelihoods import Classes, Values


def refitted_errors(rows, targets, weight):
    rows = rows - rows.mean(axis=0)
    rows = np.c_[rows / np.sqrt((rows**2).sum(axis=1).mean()), np.full(len(rows), 10)]

    def error(left, penalty):
        weighted = rows.T * np.where(np.arange(len(rows)) == left, 0, weight)
        gram = weighted @ rows + penalty * np.eye(rows.shape[1])
        return targets[left] - rows[left] @ np.linalg.solve(gram, weighted @ targets)

    penalties = 0.01, 0.1, 0.3, 1, 3, 10, 100
    tried = (np.array([error(left, p) for left in range(len(rows))]) for p in penalties)
    return min(tried, key=lambda errors: (weight @ errors**2).sum())


@pytest.mark.parametrize("width", [3, 40])
def test_left_out_errors_equal_those_of_refits(width):
    rng = np.random.default_rng(0)
    rows, weight = rng.normal(5, 2, (15, width)), rng.uniform(0.2, 3, 15)
    targets = rows[:, :2] + rng.normal(size=(15, 2))
    actual = left_out_errors(*map(torch.tensor, (rows, targets, weight)))
    np.testing.assert_allclose(actual, refitted_errors(rows, targets, weight), atol=1e-8)


@pytest.mark.parametrize("depth", [0, 1, 2])
def test_the_pilot_finds_a_planted_depth(depth):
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
    pilot = Pilot(inputs, train, Values(1).double(), n_hops=4)
    assert (len(pilot.gains()), pilot.needs_no_hop()) == (depth, depth == 0)
    expected = values[:60] - refitted_errors(state[:60], values[:60], np.ones(60))
    np.testing.assert_allclose(pilot.best, expected, atol=1e-8)


@pytest.mark.parametrize(("bounds", "push"), [((0.9, 1), -1), ((0, 0.02), 1)])
def test_a_held_stick_stays_held_however_long_it_is_pushed(bounds, push):
    sticks = DepthGNN(2, 2, truncation=2).process.sticks
    for _ in range(100):
        sticks.raw_a.data[0] += 0.1 * push
        sticks.raw_b.data[0] -= 0.05 * push
        sticks.hold(torch.tensor(bounds)[:, None])
    expected = [bounds[push > 0], 2 / 3]
    assert sticks.posterior().mean.flatten().tolist() == pytest.approx(expected, rel=1e-4)


def crowded(n_nodes=240):
    """Weak features, and forty neighbours a node of whom a few more than by chance are alike."""
    torch.manual_seed(0)
    labels, (src, dst) = torch.arange(n_nodes) % 3, torch.randint(n_nodes, (2, 20 * n_nodes))
    dst = dst.where(torch.rand(len(dst)) > 0.17, dst - labels[dst] + labels[src])
    feat = torch.randn(n_nodes, 8) + 1.5 * torch.eye(3, 8)[labels]
    return torch.stack([src, dst]), feat, labels


def test_where_hops_help_only_beside_own_features_the_pilot_has_a_lesson():
    edges, feat, labels = crowded()
    train = Labelled(torch.arange(120), labels[:120], torch.ones(120))

    def lesson(edges):
        inputs = Inputs(read_graph(edges, 240, None, feat), feat)
        return Pilot(inputs, train, Classes(3), n_hops=3).blended_predictions()

    by_own_features = (feat[120:, :3].argmax(dim=1) == labels[120:]).float().mean()
    assert (lesson(edges)[120:].argmax(dim=1) == labels[120:]).float().mean() > by_own_features
    assert lesson(torch.randint(240, edges.shape)) is None


def test_sharpening_adds_nothing_to_a_class_that_is_large_already():
    torch.manual_seed(0)
    logits = torch.randn(500, 6).double() + torch.tensor([2.0, 0, 0, 0, 0, 0])
    beliefs, outputs = logits.softmax(dim=1), torch.zeros_like(logits, requires_grad=True)
    Classes(6).agreement(beliefs[:, None], outputs).sum().backward()
    # At uniform outputs the slope is the target less 1 / 6.
    share, before = outputs.grad[:, 0].mean() + 1 / 6, beliefs[:, 0].mean()
    unchecked = (2 * logits).softmax(dim=1)[:, 0].mean()
    assert share - before < (unchecked - before) / 5
