"""What ``fit`` learns, keeps and adds to the ELBO."""

import numpy as np
import pytest
import torch
from scipy import special

from dgl_bayes_gsl import DepthGNN
from dgl_bayes_gsl.depth import Consistency
from dgl_bayes_gsl.likelihoods import Classes
from tests.depth.reference import planted, scrambled, tiny


def fitted(problem, n_classes=2, val_mask=None, epochs=120, **options):
    torch.manual_seed(0)
    model = DepthGNN(problem.feat.shape[1], n_classes, **{"truncation": 5} | options)
    model.fit(*problem, val_mask, epochs=epochs, progress=False)
    return model


@pytest.mark.parametrize("depth", [0, 1, 2])
def test_scope_is_the_planted_depth_and_carries_over_to_a_new_graph(depth):
    model = fitted(planted(depth, n_nodes=800), epochs=None)
    unseen = planted(depth, seed=1, n_nodes=300)
    assert model.scope(unseen.graph, unseen.feat) == depth
    assert int((model.hop_probabilities() > 0.5).sum()) == depth
    right = model.predict(unseen.graph, unseen.feat).argmax(dim=1) == unseen.labels
    assert right.float().mean() > 0.9


def test_the_first_hop_probability_follows_the_evidence():
    """More labels of the same kind make it surer, and its interval narrower."""
    problem, found = planted(1), []
    for n_labels in (12, 30, 280):
        model = fitted(problem._replace(train=torch.arange(n_labels)), epochs=60, truncation=2)
        found.append([model.hop_probabilities()[0], *(end[0] for end in model.hop_intervals())])
    means, lower, upper = torch.tensor(found).T
    assert (means.diff() > 0.01).all()
    assert ((upper - lower).diff() < 0).all()


def test_kernel_cannot_switch_the_graph_off_in_place_of_pi():
    problem = planted(0, n_feats=1)
    assert fitted(problem).hop_probabilities()[0] < 0.1


def test_many_labels_a_node():
    problem = planted(1)
    labels = torch.stack([problem.labels, 1 - problem.labels, problem.labels], dim=1)
    model = fitted(problem._replace(labels=labels), 3, ~problem.train)
    probs = model.predict(problem.graph, problem.feat)
    assert ((probs > 0.5) == labels)[~problem.train].float().mean() > 0.88
    assert model.scope(problem.graph, problem.feat) == 1
    entropy = (special.entr(probs.numpy()) + special.entr(1 - probs.numpy())).sum(axis=1)
    np.testing.assert_allclose(
        model.uncertainty(problem.graph, problem.feat)[0], entropy, atol=1e-4
    )


def test_history_is_flat_and_names_the_kept_epoch(capsys):
    model, problem, seen = scrambled(), tiny(), []
    history = model.fit(
        *problem, ~problem.train, epochs=8, calibrate=False, progress=False, callback=seen.append
    )
    assert seen == history
    assert [record["epoch"] for record in history] == list(range(1, 9))
    (kept,) = (record for record in history if record["kept"])
    assert [kept[f"pi_{hop}"] for hop in (1, 2, 3)] == model.hop_probabilities().tolist()
    logits, labels = model(problem.graph, problem.feat)[1::2], problem.labels[1::2]
    assert kept["val_loss"] == pytest.approx(
        torch.nn.functional.cross_entropy(logits, labels).item()
    )
    assert kept["val_accuracy"] == (logits.argmax(dim=1) == labels).double().mean()
    assert not model.training
    assert capsys.readouterr() == ("", "")


def test_last_epoch_within_half_a_standard_error_of_the_best_is_kept(monkeypatch):
    problem, accuracies = planted(1), iter([0.5, 0.8, 0.6, 0.785, 0.775, 0.7])
    monkeypatch.setattr(Classes, "score", lambda *_: next(accuracies))
    model = DepthGNN(4, 2)
    history = model.fit(*problem, torch.arange(300, 400), epochs=6, progress=False)
    assert [record["epoch"] for record in history if record["kept"]] == [4]
    assert model.hop_probabilities()[0].item() == pytest.approx(history[3]["pi_1"])


def test_validation_labels_do_not_steer_the_training():
    problem = tiny()
    losses = [
        [record["loss"] for record in scrambled().fit(*problem, val, epochs=5, progress=False)]
        for val in (None, ~problem.train)
    ]
    assert losses[0] == losses[1]


def test_refitting_goes_on_and_drops_the_old_calibration():
    model, problem = scrambled(), tiny()
    model.fit(*problem, ~problem.train, epochs=3, progress=False)
    assert model.likelihood.scale != 1
    before = model.hop_probabilities()
    model.fit(*tiny(1, n_nodes=20), epochs=3, n_particles=2, progress=False)
    assert model.likelihood.scale == 1
    assert not torch.equal(before, model.hop_probabilities())


def test_calibration_recovers_a_known_temperature():
    torch.manual_seed(0)
    logits = 2 * torch.randn(20_000, 3)
    labels = torch.distributions.Categorical(logits=0.4 * logits).sample()
    likelihood = Classes(3)
    likelihood.calibrate(logits[None], labels, torch.ones(len(labels)))
    assert likelihood.scale.item() == pytest.approx(0.4, rel=0.05)


@pytest.mark.parametrize("multilabel", [False, True])
@pytest.mark.parametrize(("n_labelled", "weight"), [(2, 2), (40, 3)])
def test_consistency_term(n_labelled, weight, multilabel):
    first, second = np.random.default_rng(0).normal(size=(2, 100, 3))

    def outcomes(logits):
        if multilabel:
            return special.expit(np.stack([-logits, logits], axis=-1))
        return special.softmax(logits, axis=-1)

    target = (0.9 * outcomes(first) + 0.1 * outcomes(second)) ** 2
    target /= target.sum(axis=-1, keepdims=True)
    expected = 1.5 * weight / 4 * (target * np.log(outcomes(second))).sum() / 100
    likelihood = "multilabel" if multilabel else "classification"
    term = Consistency(n_labelled, strength=1.5, warm_up=4, likelihood=likelihood)
    assert term(torch.tensor(first)) == 0
    assert term(torch.tensor(second)).item() == pytest.approx(expected, rel=1e-12)


def test_refitting_on_other_features_starts_from_the_same_function():
    problem = planted(1)
    model = fitted(problem, epochs=5)
    model.likelihood.scale.fill_(1)
    before, moved = model(problem.graph, problem.feat), problem._replace(feat=problem.feat + 3)
    model.fit(*moved, epochs=1, lr=1e-12, calibrate=False, progress=False)
    torch.testing.assert_close(model(problem.graph, problem.feat), before)


def test_the_first_backward_pass_fixes_the_feature_scale():
    problem, model = planted(1), DepthGNN(4, 2)
    model(problem.graph, problem.feat + 7)
    model.model(problem.graph, problem.feat + 7)
    for offset in (50, 90):
        model(problem.graph, problem.feat + offset).sum().backward()
    torch.testing.assert_close(model.scaler.shift, problem.feat.median(dim=0).values + 50)


def test_rounding_errors_in_a_constant_feature_are_no_signal():
    problem = planted(1)
    problem.feat[:, 3] = torch.rand(len(problem.feat), 7).softmax(dim=1).sum(dim=1)
    model = fitted(problem, epochs=3)
    nudged = problem.feat + torch.tensor([0, 0, 0, 1e-3])
    probs = [model.predict(problem.graph, feat) for feat in (problem.feat, nudged)]
    torch.testing.assert_close(*probs, atol=1e-2, rtol=0)


def test_forward_warns_that_edge_weights_get_no_gradient():
    problem = planted(1)
    weight = torch.ones(problem.graph.num_edges(), requires_grad=True)
    with pytest.warns(UserWarning, match="no gradient to edge_weight"):
        DepthGNN(4, 2)(problem.graph, problem.feat, weight)


@pytest.mark.parametrize("options", [{}, {"hop": "convolution"}, {"likelihood": "regression"}])
def test_the_features_gradient_matches_a_finite_difference(options):
    """With noise and dropout on, and an outlier. The kernel would pass no gradient."""
    model, (graph, feat, *_) = scrambled(kernel=None, **options).train(), tiny()
    model(graph, feat).sum().backward()  # This fixes the features' scale.
    feat[0, 0], direction = 500, torch.randn_like(feat)

    def loss(feat):
        torch.manual_seed(0)
        return model(graph, feat).sin().sum()

    difference = (loss(feat + 1e-6 * direction) - loss(feat - 1e-6 * direction)).item() / 2e-6
    for _ in range(2):  # Nothing of the first backward pass may be reused.
        (gradient,) = torch.autograd.grad(loss(feat.requires_grad_()), feat)
        assert (gradient * direction).sum().item() == pytest.approx(difference, rel=1e-5)


def test_a_multilabel_model_takes_a_batch_of_single_labels():
    problem, model = planted(1), DepthGNN(4, 2)
    logits = model.model(problem.graph, problem.feat, torch.ones(len(problem.feat), 2))
    assert model.options.likelihood == "classification"  # Only a backward pass changes the module.
    logits.sum().backward()
    model.model(problem.graph, problem.feat, torch.eye(2)[problem.labels]).sum().backward()
    assert model.options.likelihood == "multilabel"


def test_hops_that_gain_nothing_are_too_faint_to_blur_a_rare_class():
    torch.manual_seed(0)
    feat, graph = torch.randn(600, 4), torch.randint(600, (2, 2400))
    labels = torch.arange(600) % 2
    model = DepthGNN(4, 2, 4)
    model.fit(graph, feat + 4 * labels[:, None], labels, range(400), epochs=60, calibrate=False)
    assert model.hop_probabilities()[0] < 0.03
