"""Labels that are no random sample, time, rare classes, and later input unlike the fit's."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import average_precision_score

from dgl_bayes_gsl.diagnostics.scores import gain_in_average_precision
from tests.estimators.data import as_it_ships, estimator

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture
def random():
    return np.random.default_rng(0)


def links(group, random, degree=4, within=0.95):
    """Nearly all edges stay inside a ``group``."""
    src = np.arange(len(group)).repeat(degree)
    inside = [random.choice(np.flatnonzero(group == group[node])) for node in src]
    dst = np.where(
        random.random(len(src)) < within, inside, random.integers(len(group), size=len(src))
    )
    return pd.DataFrame({"src": src, "dst": dst})


def coverage(sets, truth):
    return sets.loc[truth.index].to_numpy()[np.arange(len(truth)), truth].mean()


def assert_foreseen(model, inputs, truth):
    _, low, high = model.report().expected_score
    assert low <= model.score(*inputs, truth) <= high
    assert coverage(model.predict_set(*inputs), truth) > 0.85


def test_labels_from_some_communities_promise_nothing_about_the_others(random):
    group = np.arange(800) // 20
    truth = pd.Series(random.integers(3, size=40)[group])
    inputs = (
        links(group, random),
        pd.DataFrame(random.normal(size=(800, 3)) + 0.5 * np.eye(3)[truth]),
    )
    model = estimator(cv=None).fit(*inputs, truth[group < 12])
    assert model.report().labels_unlike_rest
    assert model.report().expected_score.high < 0.8
    assert_foreseen(model, inputs, truth[group >= 12])


@pytest.mark.parametrize("time", [None, "day"])
def test_labels_from_one_period_are_judged_forward_in_time(time, random):
    """The column that matters changes from one period to the next, so the past says little."""
    day, columns = np.arange(900) // 75, random.normal(size=(900, 12))
    truth = pd.Series((columns[range(900), day] > 0).astype(int))
    feat = pd.DataFrame(columns).assign(
        day=pd.Timestamp("2020") + pd.to_timedelta(np.arange(900), "D")
    )
    model = estimator(members=["process", "trees"], cv=None).fit(None, feat, truth[:600], time=time)
    assert model.held_out_predictions()[:290].isna().all(axis=None)
    assert_foreseen(model, (None, feat), truth[600:])


def test_with_time_later_edges_and_later_labels_give_nothing_away(random):
    """An order's label shows in a later complaint, and in the label of its follow-up order."""
    truth, day = random.integers(2, size=300), np.arange(300)
    feat = pd.DataFrame({"day": [*day, *day + 1000], "noise": random.normal(size=600)})
    follow_ups = pd.DataFrame({"src": day + 300, "dst": day, "day": day + 1000, "anger": truth})
    labels = pd.Series(np.tile(truth, 2))[np.arange(600) % 3 > 0].drop(
        range(450, 600), errors="ignore"
    )
    asked = pd.Series(truth)[day % 3 == 0]
    assert estimator().fit(follow_ups, feat, labels).score(follow_ups, feat, asked) > 0.9
    for known in (labels, pd.concat([labels, asked.set_axis(asked.index + 300)])[:400]):
        model = as_it_ships().fit(follow_ups, feat, known, time="day")
        assert model.score(follow_ups, feat, asked) < 0.65
    report = as_it_ships().fit(follow_ups, feat, labels[labels.index < 300], time="day").report()
    assert report.expected_score.value < 0.65
    assert report.graph_gain.low <= 0


def test_with_time_a_node_is_as_sure_before_its_later_edges_come(random):
    truth, day = pd.Series(random.integers(3, size=300)), np.arange(300) // 30
    feat = pd.DataFrame({"day": day, "noise": random.normal(size=300)})
    present = links(10 * day + truth.to_numpy(), random, 3, 1).assign(day=day.repeat(3))
    later = links(0 * day, random, 30).assign(day=99)
    edges = pd.concat([present, later], ignore_index=True)
    model = estimator().fit(edges, feat.assign(x=truth + feat.noise), truth[:200], time="day")
    with_later, without = (
        model.predict_proba(part, feat.assign(x=truth + feat.noise)) for part in (edges, present)
    )
    np.testing.assert_allclose(with_later, without, atol=1e-5)


def test_groups_leave_the_folds_going_forward_in_time(random):
    feat = pd.DataFrame({"day": np.arange(120), "noise": random.normal(size=120)})
    fit = partial(estimator()._fit, None, feat, feat.noise > 0, time="day")
    folds = fit(groups=feat.day // 7).plan.folds
    assert len(folds) == 3
    assert all(fold.train.max() // 7 < fold.test.min() // 7 for fold in folds)
    with pytest.raises(ValueError, match="pass groups or time, not both"):
        fit(groups=feat.day % 3)


@pytest.mark.parametrize("column", ["city", "day"])
def test_labels_from_some_categories_or_one_range_are_held_out_that_way(column, random):
    """Each city, or each stretch of days, has a class of its own."""
    group = np.arange(900) // 30
    truth = pd.Series(random.integers(3, size=30)[group])
    values = [f"city {number}" for number in group] if column == "city" else np.arange(900)
    feat = pd.DataFrame({column: values, "noise": random.normal(size=900)})
    model = estimator(members=["trees"], cv=None).fit(None, feat, truth[:300])
    assert_foreseen(model, (None, feat), truth[300:])


def test_a_splitter_of_all_nodes_is_refused():
    with pytest.raises(ValueError, match="cv must split the 10 training labels"):
        estimator(cv=[(np.arange(15), np.arange(15, 20))]).fit(
            None, np.eye(20), [0, 1] * 10, range(10)
        )


def test_a_member_that_reads_the_whole_graph_refuses_time():
    with pytest.raises(ValueError, match=r"'lag' .* cannot take time"):
        estimator(members=["lag"]).fit(
            None, pd.DataFrame({"day": range(20)}), [0, 1] * 10, time="day"
        )


def test_a_rare_class_is_reported_by_its_ranking(random):
    group = np.arange(1200) // 60
    truth = pd.Series(
        np.where(random.random(1200) < np.where(group < 2, 0.4, 0.005), "fraud", "fair")
    )
    inputs, is_known = (
        (links(group, random), pd.DataFrame(random.normal(size=(1200, 2)))),
        np.arange(1200) % 2 == 0,
    )
    model = estimator().fit(*inputs, truth[is_known])
    report, is_fraud = model.report(), truth[is_known] == "fraud"
    assert report.graph_gain.low > 0.1
    assert str(report).startswith("The classes are unbalanced")
    assert (report.rare_class, report.rare_share) == ("fraud", pytest.approx(is_fraud.mean()))
    top = model.held_out_predictions()["fraud"].nlargest(is_fraud.sum()).index
    assert report.top_precision == pytest.approx(is_fraud[top].mean())
    found = model.predict_set(*inputs)["fraud"][~is_known & (truth == "fraud")].mean()
    assert report.rare_coverage == pytest.approx(found, abs=0.25)


def test_balanced_weights_find_nothing_in_noise(random):
    inputs = random.integers(400, size=(2, 800)), random.normal(size=(400, 10))
    model = estimator(members=["process", "trees"], class_weight="balanced")
    assert model.fit(*inputs, np.arange(400) % 20 == 0, range(160)).report().roc_auc < 0.75


def test_the_gain_in_average_precision_is_scikit_learns(random):
    flags, first, second = random.random((200, 2)) < 0.2, *random.integers(9, size=(2, 200, 2))
    value, low, high = gain_in_average_precision(
        *map(torch.tensor, (first + 3 * flags, second, flags))
    )
    expected = average_precision_score(flags, first + 3 * flags) - average_precision_score(
        flags, second
    )
    assert value == pytest.approx(expected)
    assert low < value < high < low + 0.3


def test_an_r_squared_under_zero_is_reported(random):
    feat = pd.DataFrame({"day": np.arange(300), "noise": random.normal(size=300)})
    model = estimator("values", ["trees"], cv=None).fit(
        None, feat, (-1.0) ** (feat.day // 100)[:200], time="day"
    )
    assert model.report().expected_score.value < 0


@pytest.fixture(scope="module")
def linked_by_class():
    """The columns alone give about half of the classes, and the edges nearly all."""
    random = np.random.default_rng(1)
    truth = pd.Series(random.integers(3, size=500), 1000 + np.arange(500))
    feat = pd.DataFrame(random.normal(size=(500, 3)) + 0.7 * np.eye(3)[truth], truth.index)
    edges = 1000 + links(truth.to_numpy(), random, 3, 0.85)
    return as_it_ships().fit(edges, feat, truth[:170]), edges, feat, truth[170:]


@pytest.mark.parametrize("share", [0, 0.3])
@pytest.mark.parametrize("is_renamed", [False, True], ids=["fitted nodes", "other nodes"])
def test_with_fewer_edges_the_answers_are_as_unsure_as_they_should_be(
    share, is_renamed, linked_by_class
):
    model, edges, feat, truth = linked_by_class
    edges, offset = edges.sample(frac=share, random_state=0), 1000 * is_renamed
    inputs, truth = (
        (edges + offset, feat.set_axis(feat.index + offset)),
        truth.set_axis(truth.index + offset),
    )
    assert coverage(model.predict_set(*inputs), truth) > 0.85
    confidence = model.predict_proba(*inputs).loc[truth.index].max(axis=1).mean()
    assert confidence == pytest.approx(model.score(*inputs, truth), abs=0.12)


def test_a_node_far_outside_the_fitted_range_is_answered_with_doubt(linked_by_class):
    model, edges, feat, truth = linked_by_class
    wild, key = feat.copy(), truth.index[0]
    wild.loc[key, 0] = 1e4
    assert model.predict_proba(edges, feat).loc[key].max() > 0.8
    assert model.predict_proba(edges, wild).loc[key].max() < 0.45
    assert model.predict_set(edges, wild).loc[key].all()


CHANGES = {
    "rescaled": lambda x: x / 3,
    "mostly emptied": lambda x: x.mask(x.index % 7 > 0),
    "mostly zero": lambda x: x.mask(x.index % 7 > 0, 0),
    "filled with its mean": lambda x: 0 * x + x.mean(),
}


@pytest.fixture(scope="module", params=["classes", "values"])
def on_one_column(request):
    random = np.random.default_rng(2)
    feat = pd.DataFrame(random.lognormal(size=(600, 2)), columns=["x", "other"])
    truth = np.log(feat.x) + 0.1 * random.normal(size=600)
    truth = truth if request.param == "values" else (truth > 0).astype(int)
    return estimator(request.param).fit(None, feat, truth[:200]), feat, truth[200:]


def covered(model, feat, truth):
    if hasattr(model, "classes_"):
        return coverage(model.predict_set(None, feat), truth)
    ends = model.predict_interval(None, feat).loc[truth.index]
    return truth.between(ends["low"], ends["high"]).mean()


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_column_costs_width_as_far_as_it_matters(change, on_one_column):
    model, feat, truth = on_one_column
    assert covered(model, feat.assign(x=CHANGES[change](feat.x)), truth) > 0.85
    changed = (feat.assign(**{name: CHANGES[change](feat[name])}) for name in ("x", "other"))
    before, much, little = (model.uncertainty(None, f).entropy.mean() for f in (feat, *changed))
    assert little - before < (much - before) / 4


def test_intervals_widen_without_edges(random):
    group = np.arange(500) // 25
    truth = pd.Series(random.normal(size=20)[group] + 0.2 * random.normal(size=500))
    edges, feat = links(group, random), pd.DataFrame(random.normal(size=(500, 1)))
    model = estimator("values").fit(edges, feat, truth[::2])
    ends = model.predict_interval(edges[:0], feat)
    assert truth.between(ends["low"], ends["high"])[1::2].mean() > 0.85
