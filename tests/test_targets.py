"""Regression, several labels a node, weights and ``feat=None``, in each learner."""

import math
import pickle
from functools import partial

import numpy as np
import pytest
import torch
from scipy import optimize, special

from dgl_bayes_gsl import LAG, DepthGNN
from dgl_bayes_gsl.likelihoods import Classes, Values
from tests.structure.data import C, D, inputs, planted

LEARNERS = {
    "scored": partial(LAG, hidden=16),
    "binary": partial(LAG, edges="binary", hidden=16),
    "depth": partial(DepthGNN, truncation=2, hidden=16, n_samples=4),
}
each_learner = pytest.mark.parametrize("learner", LEARNERS)
pytestmark = pytest.mark.filterwarnings("ignore:The fit is degenerate")


def fitted(learner, data, n_outputs=C, likelihood=None, epochs=40, **settings):
    torch.manual_seed(0)
    in_feats = 0 if data["feat"] is None else data["feat"].shape[1]
    model = LEARNERS[learner](in_feats, n_outputs, likelihood=likelihood)
    settings |= {"steps": 1} if learner == "binary" else {}
    model.fit(**data, epochs=epochs, lr=0.03, progress=False, **settings)
    return model


def answers(model, data):
    return model.predict(*inputs(data)), model.uncertainty(*inputs(data))


def saved_answers(model, data, folder):
    """Those of the model, which a saved copy must share."""
    model.save(folder / "model")
    own, again = answers(model, data), answers(type(model).load(folder / "model"), data)
    torch.testing.assert_close(again, own, rtol=0, atol=0)
    return own


def with_values(n_nodes=300):
    """Two targets in units far apart, with a fifth of their variance in noise."""
    data = planted(n_nodes, false_share=0)
    signal = data["feat"][:, :2] / data["feat"][:, :2].std(dim=0)
    values = signal + 0.5 * torch.randn(n_nodes, 2)
    return data | {"labels": values * torch.tensor([1e3, 1e-2]) + torch.tensor([5e3, -1])}


@pytest.mark.parametrize(
    ("learner", "val_mask"),
    # Binary edges memorise labels, and need held-out ones to learn their error.
    [("scored", None), ("depth", None), *((name, torch.arange(100, 150)) for name in LEARNERS)],
)
def test_regression_predicts_and_doubts_in_the_targets_units(learner, val_mask, tmp_path):
    data = with_values()
    model = fitted(learner, data, 2, "regression", val_mask=val_mask)
    means, doubt = saved_answers(model, data, tmp_path)
    errors = (means - data["labels"])[150:]
    assert (errors.square().mean(dim=0) < 0.55 * data["labels"].var(dim=0)).all()
    assert (errors / doubt.std[150:]).square().mean(dim=0).sqrt().tolist() == pytest.approx(
        [1, 1], abs=0.3
    )
    entropy = torch.distributions.Normal(0, doubt.std).entropy().sum(dim=1)
    torch.testing.assert_close(doubt.entropy, entropy, rtol=0, atol=1e-4)
    assert doubt.mutual_information.min() >= 0
    assert torch.equal(pickle.loads(pickle.dumps(doubt)).std, doubt.std)
    assert ((model(*inputs(data)) - means).abs() < doubt.std).all()


@each_learner
def test_regression_does_not_depend_on_the_unit_or_on_unmasked_targets(learner):
    data = with_values(30)
    values = data["labels"][:, 0]
    plain, moved = (
        fitted(learner, data | {"labels": labels}, 1, "regression", 3).predict(*inputs(data))
        for labels in (values, (values / 1024).where(data["train_mask"], math.nan))
    )
    assert plain.shape == (30, 1)
    torch.testing.assert_close(moved * 1024, plain)


def test_uncertainty_in_parts_is_that_of_the_whole(monkeypatch):
    data = with_values(30)
    for learner in ("scored", "depth"):
        model = fitted(learner, data, 2, "regression", 2)
        whole = model.uncertainty(*inputs(data))
        with monkeypatch.context() as patch:
            patch.setattr("dgl_bayes_gsl.training.learner._DRAWN_AT_ONCE", 128)
            parts = model.uncertainty(*inputs(data))
        torch.testing.assert_close([*parts, parts.std], [*whole, whole.std])


@each_learner
def test_several_labels_a_node_with_weights(learner, tmp_path):
    data = planted(150, false_share=0, noise=0.2)
    labels = data["labels"] = torch.tensor([[1, 1, 0], [0, 1, 1], [0, 0, 0]])[data["labels"]]
    model = fitted(learner, data, class_weight="balanced", sample_weight=1 + torch.rand(150))
    probs, doubt = saved_answers(model, data, tmp_path)
    assert ((probs > 0.5) == labels).float().mean() > 0.95
    entropy = (special.entr(probs.numpy()) + special.entr(1 - probs.numpy())).sum(axis=1)
    np.testing.assert_allclose(doubt.entropy, entropy, atol=1e-4)


@each_learner
def test_weights_that_mean_the_same_give_the_same(learner):
    data = planted() | {"train_mask": torch.arange(30) < 11}

    def predict(**changes):
        return fitted(learner, data | changes, epochs=3).predict(*inputs(data))

    by_class = torch.tensor([3.0, 3, 4])  # The training nodes' classes number 4, 4 and 3.
    expected = predict(class_weight="balanced")
    assert not torch.allclose(expected, predict(), atol=1e-4)
    torch.testing.assert_close(predict(class_weight={2: 4 / 3}), expected)
    torch.testing.assert_close(predict(sample_weight=1e6 * by_class[data["labels"]]), expected)
    without = predict(train_mask=torch.arange(9))
    torch.testing.assert_close(predict(sample_weight=torch.arange(30) < 9), without)


@each_learner
def test_heavy_labels_overrule_light_ones(learner, tmp_path):
    data = planted(150, false_share=0, noise=0.2) | {"train_mask": torch.arange(150) < 90}
    truth, is_heavy = data["labels"], torch.arange(150) < 30
    data["labels"] = truth.where(is_heavy, (truth + 1) % C)
    model = fitted(learner, data, sample_weight=0.02 + is_heavy)
    probs, _ = saved_answers(model, data, tmp_path)
    assert (probs.argmax(dim=1) == truth)[90:].float().mean() > 0.9


def test_calibration_counts_a_weight_as_repeats():
    rng = np.random.default_rng(0)
    draws, labels, weight = rng.normal(size=(4, 9, 3)), np.arange(9) % 3, rng.integers(1, 4, 9)
    draws[:, np.arange(7), labels[:7]] += 1
    repeats = np.arange(9).repeat(weight)

    def loss(log_scale):
        probs = special.softmax(np.exp(log_scale) * draws, axis=2).mean(axis=0)
        return log_scale**2 / 2 - np.log(probs[repeats, labels[repeats]]).sum()

    classes, values = Classes(3), Values(3)
    classes.calibrate(*map(torch.tensor, (draws, labels, weight)))
    assert classes.scale.log().item() == pytest.approx(optimize.minimize_scalar(loss).x, abs=1e-4)
    values.calibrate(*map(torch.tensor, (draws, np.zeros((9, 3)), weight)))
    expected = (draws.mean(axis=0)[repeats] ** 2).mean(axis=0)
    np.testing.assert_allclose(values.distribution(torch.zeros(3)).variance, expected, rtol=1e-5)


@pytest.mark.parametrize("learner", ["scored", "depth"])
@pytest.mark.parametrize(
    ("likelihood", "changes", "message"),
    [
        (None, {"sample_weight": -torch.ones(30)}, "sample_weight must be finite and not neg"),
        (None, {"sample_weight": torch.ones(10)}, "sample_weight must hold 30"),
        (None, {"sample_weight": torch.zeros(30)}, "every node under a mask weight 0"),
        (None, {"class_weight": {3: 2.0}}, "class_weight names 3"),
        (None, {"class_weight": "even"}, 'class_weight must be "balanced"'),
        (None, {"labels": torch.full((30,), 0.5)}, 'likelihood="regression"'),
        ("regression", {"labels": torch.eye(30, C), "class_weight": "balanced"}, "needs classes"),
        ("regression", {"labels": torch.full((30, C), math.nan)}, "not finite at node 0"),
        ("regression", {"labels": 1.7e9 + torch.eye(30, C).double()}, "varies too little"),
        (None, {"feat": None, "graph": None}, "feat=None needs a graph"),
    ],
)
def test_refusals(learner, likelihood, changes, message):
    with pytest.raises(ValueError, match=message):
        LEARNERS[learner](D, C, likelihood=likelihood).fit(**planted() | changes)


@each_learner
def test_a_graph_needs_no_features(learner, tmp_path):
    data = planted(150, false_share=0.05) | {"feat": None}
    model = fitted(learner, data)
    probs, _ = saved_answers(model, data, tmp_path)
    assert (probs.argmax(dim=1) == data["labels"])[50:].float().mean() > 0.75
    small = fitted(learner, planted() | {"feat": None}, epochs=1)
    assert [p.shape for p in small.parameters()] == [p.shape for p in model.parameters()]


@pytest.mark.parametrize("learner", ["scored", "depth"])
def test_without_features_degrees_inform_and_a_graph_may_grow(learner):
    graph = planted(150)["graph"]
    degree = (graph.in_degrees() + graph.out_degrees()).log1p()
    data = {"graph": graph, "feat": None, "labels": degree, "train_mask": torch.arange(100)}
    model = fitted(learner, data, 1, "regression")
    grown = torch.cat([torch.stack(graph.edges()), torch.tensor([[150], [0]])], dim=1)
    predicted = model.predict(grown, None)[:, 0]
    assert (predicted[100:150] - degree[100:]).square().mean() < 0.5 * degree.var()
    assert predicted[150] < degree.mean()
