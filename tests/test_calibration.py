"""Without validation labels, confidence is about as high as accuracy, and noise as the errors."""

from functools import partial

import pytest
import torch
from torch import nn
from torch_geometric.nn import GraphConv, SAGEConv

from dgl_bayes_gsl import LAG, DepthGNN
from dgl_bayes_gsl.data import Labelled
from dgl_bayes_gsl.likelihoods import Classes
from dgl_bayes_gsl.training.copies import untrained
from dgl_bayes_gsl.training.cross_validation import ErrorEstimate, folds
from dgl_bayes_gsl.training.refit import LearnerRefit
from tests.processes import on_two_processes

N = 900


class Sums(nn.Module):
    """A user's network with no dropout, which can count neighbours and memorise anything."""

    def __init__(self, in_feats, n_classes):
        super().__init__()
        self.first, self.second = GraphConv(in_feats, 32), nn.Linear(32, n_classes)

    def forward(self, x, edge_index, edge_weight=None):
        return self.second(self.first(x, edge_index, edge_weight).relu())


LEARNERS = {
    "LAG": partial(LAG, hops=1),
    "DepthGNN": partial(DepthGNN, truncation=2, n_samples=8),
    "own hops": partial(DepthGNN, truncation=1, n_samples=8, hop=lambda n: SAGEConv(n, n)),
    "own": lambda *sizes, **options: LAG(*sizes, gnn=Sums(*sizes), **options),
}


def noise(width):
    """Random edges and features."""
    torch.manual_seed(0)
    edges = torch.randint(N, (2, N))
    return torch.cat([edges, edges.flip(0)], dim=1), torch.randn(N, width)


def fitted(model, edges, feat, labels, n_labels, **settings):
    settings = {"epochs": 60, "lr": 0.04, "progress": False} | settings
    model.fit(edges, feat, labels, torch.arange(n_labels), **settings)
    return model


def confidence_and_accuracy(probs, labels):
    if labels.ndim == 2:
        return float(probs.maximum(1 - probs).mean()), float(
            probs.gt(0.5).eq(labels).float().mean()
        )
    return float(probs.amax(dim=1).mean()), float(probs.argmax(dim=1).eq(labels).float().mean())


def on_random_labels(learner, **settings):
    """The mean confidence, where a quarter is right."""
    edges, feat = noise(40)
    labels = torch.arange(N) % 4  # Neither the features nor the edges know a node's row.
    model = fitted(LEARNERS[learner](40, 4), edges, feat, labels, 160, **settings)
    return float(model.predict(edges, feat)[160:].amax(dim=1).mean())


@pytest.mark.parametrize("learner", ["DepthGNN", "own hops", "own"])
def test_a_learner_is_unsure_of_random_labels(learner):
    assert on_random_labels(learner, epochs=25) == pytest.approx(1 / 4, abs=0.07)


def in_batches_together(_):
    return on_random_labels("LAG", sampler=[2], distributed=True, epochs=20, cut_off=0)


def test_two_processes_that_sample_end_equally_unsure_of_random_labels(tmp_path):
    first, second = on_two_processes(in_batches_together, tmp_path)
    assert first == second == pytest.approx(1 / 4, abs=0.07)


def test_a_learner_that_memorised_flipped_labels_is_as_sure_as_it_is_right():
    edges, feat = noise(30)
    labels = (feat[:, 0] > 0).long() ^ (torch.rand(N) < 0.2)
    probs = fitted(LEARNERS["own"](30, 2), edges, feat, labels, 300).predict(edges, feat)
    confidence, accuracy = confidence_and_accuracy(probs[300:], labels[300:])
    assert 0.55 < accuracy < 0.8
    assert confidence == pytest.approx(accuracy, abs=0.06)


@pytest.mark.parametrize(("learner", "n_columns"), [("DepthGNN", 0), ("LAG", 3)])
def test_a_learner_that_beats_any_linear_model_is_as_sure_as_it_is_right(learner, n_columns):
    edges, feat = noise(3)
    flags = (feat * feat.roll(1, dims=1) > 0).long()
    labels = flags if n_columns else flags[:, 0]
    model = fitted(LEARNERS[learner](3, n_columns or 2), edges, feat, labels, 300)
    confidence, accuracy = confidence_and_accuracy(model.predict(edges, feat)[300:], labels[300:])
    assert accuracy > 0.85
    assert confidence == pytest.approx(accuracy, abs=0.04)


def test_a_learner_is_unsure_of_several_random_labels_a_node():
    edges, feat = noise(40)
    model = fitted(LEARNERS["own"](40, 3), edges, feat, torch.randint(2, (N, 3)), 150)
    probs = model.predict(edges, feat)[150:]
    assert float(probs.maximum(1 - probs).mean()) == pytest.approx(1 / 2, abs=0.06)


@pytest.mark.parametrize(("learner", "width", "signal"), [("own", 4, 5), ("LAG", 40, 0)])
def test_a_regressions_deviation_is_that_of_its_errors(learner, width, signal):
    edges, feat = noise(width)
    values = signal * feat[:, :1].tanh() * feat[:, 1:2].tanh() + 0.3 * torch.randn(N, 1)
    model = fitted(LEARNERS[learner](width, 1, likelihood="regression"), edges, feat, values, 200)
    errors = (model.predict(edges, feat) - values) / model.uncertainty(edges, feat).std
    assert float(errors[200:].square().mean().sqrt()) == pytest.approx(1, abs=0.15)


def test_no_copy_is_trained_where_a_linear_model_bears_the_confidence_out(monkeypatch):
    monkeypatch.setattr(LearnerRefit, "folds", lambda *_: pytest.fail("A copy was trained."))
    edges, feat = noise(6)
    labels = torch.arange(N) % 3
    feat += 2.5 * torch.eye(3, 6)[labels]
    probs = fitted(LAG(6, 3), edges, feat, labels, 120).predict(edges, feat)
    confidence, accuracy = confidence_and_accuracy(probs[120:], labels[120:])
    assert confidence == pytest.approx(accuracy, abs=0.06)


def test_copies_change_only_the_scale_and_a_finished_checkpoint_repeats_it(tmp_path):
    def run(**settings):
        edges, feat = noise(60)
        model, labels = LEARNERS["own"](60, 3), torch.randint(3, (N,))
        fitted(model, edges, feat, labels, 60, epochs=15, **settings)
        return dict(model.named_parameters()), torch.get_rng_state(), float(model.likelihood.scale)

    plain, checked = run(calibrate=False), run(checkpoint=tmp_path / "fit")
    torch.testing.assert_close(checked[:2], plain[:2], rtol=0, atol=0)
    assert checked[2] < plain[2] == 1
    assert run(checkpoint=tmp_path / "fit")[2] == checked[2]


def test_an_untrained_copy_keeps_only_what_was_frozen_or_not_trained():
    torch.manual_seed(0)
    network = nn.Sequential(*(nn.Linear(3, 3) for _ in range(3)))
    network.bare = nn.Parameter(torch.ones(3, 3))
    network[0].weight.requires_grad_(False)
    twin = untrained(network, [network.bare, *network[0].parameters(), *network[1].parameters()])
    kept = {name for name, p in twin.named_parameters() if p.equal(network.get_parameter(name))}
    assert kept == {"0.weight", "2.weight", "2.bias"}


@pytest.mark.parametrize(("n_labels", "n_copies"), [(30, 5), (1500, 2)])
def test_each_copy_lacks_its_own_fifth_of_every_class(n_labels, n_copies):
    def which_were_seen(train, ids):
        return torch.isin(ids, train.ids)[:, None].float()

    ids = torch.arange(n_labels)
    train = Labelled(ids, ids % 3, torch.ones(n_labels))
    found = list(folds(which_were_seen, train, torch.arange(n_labels, n_labels + 9), Classes(3)))
    assert [f.held_out.labels.bincount().tolist() for f in found] == [
        [n_labels // 15] * 3
    ] * n_copies
    assert not any(fold.outputs.any() for fold in found)
    assert torch.cat([fold.held_out.ids for fold in found]).bincount().max() == 1


@pytest.mark.parametrize(("claim", "expected"), [(0.5, 0.5), (0.45, 0.45), (0.2, 0.488)])
def test_a_claim_is_corrected_only_beyond_the_noise(claim, expected):
    estimate = ErrorEstimate(torch.tensor([0.5]), torch.tensor([0.04]))
    assert float(estimate.correct(torch.tensor([claim]))) == pytest.approx(expected)
