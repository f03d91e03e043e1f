"""The forest, the stack, the conformal quantiles and the choice of nodes, against references."""

import numpy as np
import pytest
import torch
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.metrics import r2_score

from dgl_bayes_gsl.diagnostics import acquisition
from dgl_bayes_gsl.ensemble import conformal
from dgl_bayes_gsl.ensemble.conformal import Conformal
from dgl_bayes_gsl.ensemble.label_noise import noise_rate
from dgl_bayes_gsl.ensemble.stack import HeldOut, Stack, cross_fitted
from dgl_bayes_gsl.ensemble.trees import Trees
from dgl_bayes_gsl.likelihoods import Classes, WarpedValues

CLASSES, BASE = Classes(3), torch.zeros(3)


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.mark.parametrize("n_outputs", [1, 3])
def test_a_forest_predicts_as_scikit_learn_does(n_outputs, random):
    table, values = random.normal(size=(70, 4)).astype("f"), random.normal(size=(40, n_outputs))
    forest = ExtraTreesRegressor(30, random_state=0).fit(table[:40], values.squeeze())
    found = Trees.of_forest(forest).means(torch.tensor(table)).squeeze()
    np.testing.assert_allclose(found, forest.predict(table), atol=1e-6)
    with pytest.raises(ValueError, match="damaged"):
        Trees.of_forest(forest).means(torch.tensor(table[:, :2]))


def draw(random, n, shares=(1, 1, 1)):
    """Logits, and classes that follow them."""
    logits = 2 * random.normal(size=(n, 3)) + np.log(shares)
    labels = (logits + random.gumbel(size=(n, 3))).argmax(axis=1)
    return torch.tensor(logits).float(), torch.tensor(labels)


def held_out(labels, weight=1.0):
    count = len(labels)
    folds = torch.arange(count) % 4
    return HeldOut(labels, torch.full((count,), weight), folds, BASE.expand(count, -1))


def test_the_stack_ignores_noise_and_undoes_overconfidence(random):
    (logits, labels), (noise, _) = draw(random, 2000), draw(random, 2000)
    outputs = {"too sure": 3 * logits, "noise": noise}
    found = Stack.fit(outputs, held_out(labels), BASE, CLASSES)(outputs)
    assert (found - logits).std() < 0.1 * logits.std()


def test_labels_of_little_importance_hardly_sway_the_stack(random):
    logits, labels = draw(random, 200)
    outputs = {"sharp": logits, "blurred": logits + 2 * draw(random, 200)[0]}
    light, full = (
        Stack.fit(outputs, held_out(labels, w), BASE, CLASSES).weights for w in (0.01, 1.0)
    )
    assert 0.5 < light["sharp"] < 0.6 < full["sharp"]


def test_no_label_moves_its_own_stacked_prediction(random):
    logits, labels = draw(random, 40)
    outputs = {"process": logits, "trees": draw(random, 40)[0]}
    changed = labels.index_fill(0, torch.tensor(0), (labels[0] + 1) % 3)
    before, after = (cross_fitted(outputs, held_out(part), CLASSES) for part in (labels, changed))
    moves = (after - before).abs().amax(dim=1)
    assert moves[0] == 0 < moves.median()


def quantile(scores, coverage):
    return conformal.quantile(scores, torch.ones(len(scores)), coverage)


def test_an_importance_counts_as_so_many_repeats(random):
    scores, repeats = (
        torch.tensor(random.normal(size=30)),
        torch.tensor(random.integers(4, size=30)),
    )
    assert conformal.quantile(scores, repeats, 0.8) == quantile(
        scores.repeat_interleave(repeats), 0.8
    )


def test_caution_divides_the_share_that_may_be_missed():
    scores = torch.arange(99)
    assert conformal.quantile(scores, torch.ones(99), 0.8, caution=2) == quantile(scores, 0.9)


@pytest.mark.parametrize(("count", "percent"), [(9, 90), (19, 90), (20, 90), (24, 80), (1, 50)])
def test_a_quantile_is_the_least_that_covers(count, percent, random):
    scores = torch.tensor(random.permutation(count) + 1)
    # A new score falls in each of the count + 1 gaps equally often.
    least = min(rank for rank in range(1, count + 1) if 100 * rank >= percent * (count + 1))
    assert quantile(scores, percent / 100) == least
    assert quantile(scores, np.float32(percent / 100)) == least


@pytest.mark.parametrize(("coverage", "needed"), [(0.8, 4), (0.9, 9), (0.95, 19), (0.99, 99)])
def test_too_few_scores_are_refused_with_the_number_needed(coverage, needed):
    assert quantile(torch.arange(needed), coverage) == needed - 1
    with pytest.raises(ValueError, match=f"needs {needed} held-out labels.* has {needed - 1}"):
        quantile(torch.arange(needed - 1), coverage)


@pytest.mark.parametrize("coverage", [0, 1, 1 - 1e-9, 90, float("nan"), "0.9", None])
def test_a_coverage_that_is_no_probability_is_refused(coverage):
    with pytest.raises(ValueError, match="coverage must lie between"):
        quantile(torch.arange(100), coverage)


def test_sets_cover_overall_or_within_each_class(random):
    shares = 30, 10, 1
    (held, labels), (outputs, truth) = draw(random, 8000, shares), draw(random, 8000, shares)
    scores = Conformal(labels, held, None, torch.ones(8000))
    overall, by_class = (
        scores.sets(outputs, CLASSES, 0.9, names)[range(8000), truth].double()
        for names in (None, "abc")
    )
    assert overall.mean() == pytest.approx(0.9, abs=0.015)
    assert overall[truth == 2].mean() < 0.8
    assert [by_class[truth == c].mean() for c in range(3)] == pytest.approx([0.9] * 3, abs=0.035)


def test_intervals_cover_and_follow_the_variance(random):
    variance = torch.tensor(random.uniform(0.1, 9, (8000, 1)))
    errors = 3 * variance.sqrt() * torch.tensor(random.normal(size=(8000, 2)))
    scale, zeros, values = variance.sqrt(), torch.zeros(4000, 2), WarpedValues(2)
    values.spread.fill_(1)
    scores = Conformal(errors[:4000], zeros, scale[:4000], torch.ones(4000))
    low, high = scores.intervals(zeros, scale[4000:], values, 0.9)
    is_covered = (low <= errors[4000:]) & (errors[4000:] <= high)
    for nodes in (variance[4000:, 0] < 3, variance[4000:, 0] > 3):
        assert is_covered[nodes].double().mean() == pytest.approx(0.9, abs=0.02)
    assert np.allclose(scores.moments(zeros, scale[4000:], values)[1], 3 * scale[4000:], rtol=0.05)


def test_merits_of_values_average_to_r2(random):
    labels = torch.tensor(random.normal(size=(30, 2)) * [1, 5])
    outputs = labels + torch.tensor(random.normal(size=(30, 2)))
    merits = WarpedValues(2).merits(outputs, labels, weight := torch.tensor(random.random(30)))
    expected = r2_score(labels.numpy(), outputs.numpy(), sample_weight=weight.numpy())
    assert float(merits @ weight / weight.sum()) == pytest.approx(expected)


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
    found, soundness = noise_rate(logits, torch.zeros(3), labels, torch.ones(3000))
    assert found == pytest.approx(rate, abs=0.025)
    channel = np.where(np.eye(3), 1 - rate, rate / 2)
    joint = logits.double().softmax(dim=1).numpy() * channel[labels]
    expected = joint[range(3000), labels] / joint.sum(axis=1)
    assert np.abs(soundness.numpy() - expected).mean() < 0.02
