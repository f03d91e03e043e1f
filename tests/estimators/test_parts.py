"""The forest, the pool, the conformal quantiles and the choice of nodes, against references."""

import functools

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.metrics import r2_score

from dgl_bayes_gsl.data import Labelled
from dgl_bayes_gsl.estimators import acquisition, conformal
from dgl_bayes_gsl.estimators.fitted import Verdict
from dgl_bayes_gsl.estimators.kinds import KINDS, OneClass
from dgl_bayes_gsl.estimators.members import forest
from dgl_bayes_gsl.estimators.mistakes import mistakes
from dgl_bayes_gsl.estimators.trial import Trial
from dgl_bayes_gsl.training.pooling import Pool


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.mark.parametrize("n_outputs", [1, 3])
def test_the_forest_predicts_as_scikit_learn_does(n_outputs, random, monkeypatch):
    monkeypatch.setattr(forest, "_NODES_AT_ONCE", 16)
    table, values = random.normal(size=(70, 4)).astype("f"), random.normal(size=(40, n_outputs))
    trees = ExtraTreesRegressor(30, bootstrap=True, oob_score=True, random_state=0)
    trees.fit(table[:40], values.squeeze())
    own, table = forest.Forest.of(trees, torch.zeros(n_outputs)), torch.tensor(table)
    np.testing.assert_allclose(own.means(table).squeeze(), trees.predict(table.numpy()), atol=1e-6)
    unseen = np.stack([~np.isin(range(40), sample) for sample in trees.estimators_samples_], axis=1)
    out_of_bag = own.means(table[:40], torch.tensor(unseen)).squeeze()
    np.testing.assert_allclose(out_of_bag, trees.oob_prediction_, atol=1e-6)


def draw(random, n, shares=(1, 1, 1)):
    """Logits, and classes that follow them."""
    logits = 2 * random.normal(size=(n, 3)) + np.log(shares)
    labels = (logits + random.gumbel(size=(n, 3))).argmax(axis=1)
    return torch.tensor(logits).float(), torch.tensor(labels)


def test_the_pool_drops_noise_and_undoes_overconfidence(random):
    (logits, labels), (noise, _) = draw(random, 1000), draw(random, 1000)
    outputs = {"too sure": 3 * logits, "noise": noise}
    pool = Pool.fit(outputs, torch.zeros(3), lambda x: F.cross_entropy(x, labels, reduction="none"))
    assert pool.weights == {"too sure": 1}
    assert pool.temperatures["too sure"] == pytest.approx(1 / 3, rel=0.15)


def test_labels_that_are_unlike_the_rest_hardly_sway_the_pool(random):
    logits, labels = draw(random, 100)
    outputs = {"sharp": logits, "blurred": logits + 2 * draw(random, 100)[0]}

    def weight(is_unlike):
        losses = functools.partial(F.cross_entropy, target=labels, reduction="none")
        return Pool.fit(outputs, torch.zeros(3), losses, (), is_unlike).weights["sharp"]

    assert 0.5 < weight(True) < 0.7 < 0.8 < weight(False)


def test_a_tempered_pool_is_as_sure_of_its_choices_as_they_are_right(random):
    logits, labels = draw(random, 2000)
    outputs, kind = {"too sure": 1.5 * logits.float()}, OneClass("classification", 3)
    sure, choices = outputs["too sure"].double().softmax(dim=1).max(dim=1)
    losses = functools.partial(kind.decision_losses, labels=labels)
    expected = -sure.where(choices == labels, 1 - sure).log()
    torch.testing.assert_close(losses(outputs["too sure"].double()), expected)
    pool = Pool({"too sure": 1}, {"too sure": 1}, torch.tensor([0.3, 0, -0.3]), torch.zeros(3))
    torch.testing.assert_close(
        pool.tempered(outputs, losses)(outputs), logits.float(), rtol=0.1, atol=1e-5
    )


def test_no_label_moves_its_own_pooled_prediction(random):
    logits, labels = draw(random, 40)
    outputs = {"process": logits.float(), "trees": draw(random, 40)[0].float()}

    def pooled(labels):
        torch.manual_seed(0)
        known, ones = Labelled(torch.arange(40), labels, torch.ones(40)), torch.ones(40, 1)
        trial = Trial(known, outputs, outputs, ones, ones[:, 0].bool(), torch.zeros(3))
        return trial.blind_verdict(outputs, [*outputs], OneClass("classification", 3)).outputs

    changed = labels.index_fill(0, torch.tensor(0), (labels[0] + 1) % 3)
    moves = (pooled(changed) - pooled(labels)).abs().amax(dim=1)
    assert moves[0] == 0 < moves.median()


@pytest.mark.parametrize(("count", "percent"), [(9, 90), (19, 90), (20, 90), (24, 80), (1, 50)])
def test_a_quantile_is_the_least_that_covers(count, percent, random):
    scores = torch.tensor(random.permutation(count) + 1)
    # A new score falls in each of the count + 1 gaps equally often.
    least = min(rank for rank in range(1, count + 1) if 100 * rank >= percent * (count + 1))
    assert conformal.quantile(scores, percent / 100) == least
    assert conformal.quantile(scores, np.float32(percent / 100)) == least


@pytest.mark.parametrize(("coverage", "needed"), [(0.8, 4), (0.9, 9), (0.95, 19), (0.99, 99)])
def test_too_few_scores_are_refused_with_the_number_needed(coverage, needed):
    assert conformal.quantile(torch.arange(needed), coverage) == needed - 1
    with pytest.raises(ValueError, match=f"needs {needed} held-out labels.* has {needed - 1}"):
        conformal.quantile(torch.arange(needed - 1), coverage)


@pytest.mark.parametrize("coverage", [0, 1, 1 - 1e-9, 90, float("nan"), "0.9", None])
def test_a_coverage_that_is_no_probability_is_refused(coverage):
    with pytest.raises(ValueError, match="coverage must lie between"):
        conformal.quantile(torch.arange(100), coverage)


def test_sets_cover_overall_or_within_each_class(random):
    kind, shares = KINDS["classification"]("classification", 3), (30, 10, 1)
    (held, labels), (outputs, truth) = draw(random, 8000, shares), draw(random, 8000, shares)
    verdict = Verdict(None, None, labels, held, None)
    overall, by_class = (
        conformal.sets(kind, verdict, outputs, 0.9, names)[range(8000), truth].double()
        for names in (None, "abc")
    )
    assert overall.mean() == pytest.approx(0.9, abs=0.015)
    assert overall[truth == 2].mean() < 0.8
    assert [by_class[truth == c].mean() for c in range(3)] == pytest.approx([0.9] * 3, abs=0.035)


def test_intervals_cover_and_follow_the_variance(random):
    variance = torch.tensor(random.uniform(0.1, 9, (8000, 1)))
    errors = 3 * variance.sqrt() * torch.tensor(random.normal(size=(8000, 2)))
    verdict = Verdict(None, None, errors[:4000], torch.zeros(4000, 2), variance[:4000])
    is_covered = errors[4000:].abs() <= conformal.half_widths(verdict, variance[4000:], 0.9)
    for nodes in (variance[4000:, 0] < 3, variance[4000:, 0] > 3):
        assert is_covered[nodes].double().mean() == pytest.approx(0.9, abs=0.02)
    assert np.allclose(conformal.deviations(verdict, variance), 3 * variance.sqrt(), rtol=0.05)


def test_merits_of_values_average_to_r2(random):
    labels = torch.tensor(random.normal(size=(30, 2)) * [1, 5])
    outputs = labels + torch.tensor(random.normal(size=(30, 2)))
    merits = KINDS["regression"]("regression", 2).merits(outputs, labels)
    assert merits.mean().item() == pytest.approx(r2_score(labels.numpy(), outputs.numpy()))


def test_each_pick_most_lowers_the_variance_that_the_earlier_ones_leave(random):
    root, need, picks = random.normal(size=(12, 6)), random.random(12), []
    prior = root @ root.T

    def left(seen):
        solved = np.linalg.solve(prior[seen][:, seen] + 0.3 * np.eye(len(seen)), prior[seen])
        return need @ np.diag(prior - prior[:, seen] @ solved)

    for _ in range(6):
        picks.append(min(set(range(12)) - set(picks), key=lambda node: left([*picks, node])))
    assert acquisition._greedy(torch.tensor(prior), torch.tensor(need), 0.3, 6).tolist() == picks


@pytest.mark.parametrize("rate", [0, 0.2])
def test_the_rate_of_mistakes_is_found_and_bayes_rule_gives_each_labels_chance(rate, random):
    logits = 4 * torch.tensor(random.normal(size=(3000, 3))).float()
    labels = torch.multinomial(logits.softmax(dim=1), 1, generator=torch.Generator())[:, 0]
    moves = random.choice(3, 3000, p=[1 - rate, rate / 2, rate / 2])
    labels = (labels + torch.tensor(moves)) % 3
    found, soundness = mistakes(logits, torch.zeros(3), labels, torch.ones(3000))
    assert found == pytest.approx(rate, abs=0.025)
    channel = np.where(np.eye(3), 1 - rate, rate / 2)
    joint = logits.double().softmax(dim=1).numpy() * channel[labels]
    expected = joint[range(3000), labels] / joint.sum(axis=1)
    assert np.abs(soundness.numpy() - expected).mean() < 0.02
