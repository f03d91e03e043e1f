"""The plan of folds, out-of-fold predictions, scikit-learn's members and its model selection."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    PredefinedSplit,
    ShuffleSplit,
    TunedThresholdClassifierCV,
    cross_val_score,
)

from dgl_bayes_gsl.ensemble.members import boosting
from tests.estimators.data import (
    CLASSES,
    EDGES,
    FEAT,
    KEYS,
    LINKS,
    NAMES,
    TABLE,
    TARGETS,
    TRAIN,
    VALUES,
    N,
    estimator,
    few_epochs,
    shuffled,
)

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def folds_of(labels=CLASSES, cv=None, time=None):
    feat = pd.DataFrame({"day": np.arange(len(labels)) if time is None else time.numpy()})
    model = estimator(cv=cv)
    return model._fit(None, feat, labels, time=None if time is None else "day").plan.folds


def test_the_default_folds_share_each_class_evenly_and_keep_a_lone_label():
    labels = np.append(CLASSES, 3)
    folds = folds_of(labels)
    assert [np.bincount(labels[fold.test]).tolist() for fold in folds] == [[6, 6, 6]] * 5
    assert sorted(torch.cat([fold.test for fold in folds]).tolist()) == list(range(N))
    assert all(sorted([*fold.train, *fold.test]) == list(range(N + 1)) for fold in folds)


def test_dated_folds_only_look_back_and_begin_with_the_latest():
    time = torch.arange(N).double() // 4
    folds = folds_of(time=time)
    assert len(folds) == 5
    assert all(time[fold.train].max() < time[fold.test].min() for fold in folds)
    assert N - 1 in folds[0].test


def test_no_label_is_held_out_twice_and_none_may_predict_itself():
    held_out = torch.cat([fold.test for fold in folds_of(cv=ShuffleSplit(6, random_state=0))])
    assert len(held_out) == len(held_out.unique()) > 9
    with pytest.raises(ValueError, match="cv has a fold that trains on labels"):
        folds_of(cv=[(np.arange(50), np.arange(49, N))])


@pytest.mark.parametrize("cv", [None, GroupKFold(3)])
def test_groups_keep_twins_from_vouching_for_each_other(cv):
    random = np.random.default_rng(0)
    twin = np.arange(N) // 3
    feat, labels = random.normal(size=(30, 20))[twin], random.integers(2, size=30)[twin]
    alone, grouped = (
        estimator().fit(None, feat, labels),
        estimator(cv=cv).fit(None, feat, labels, groups=twin),
    )
    assert alone.report().expected_score.value > 0.85
    assert grouped.report().expected_score.value < 0.7


def test_groups_are_matched_by_key_and_must_be_complete():
    groups = pd.Series(np.arange(N) // 9, KEYS).map("team {}".format)
    first, second = (
        estimator().fit(LINKS, TABLE, NAMES, groups=g).held_out_predictions()
        for g in (groups, shuffled(groups))
    )
    pd.testing.assert_frame_equal(first, second)
    with pytest.raises(ValueError, match="groups has a missing entry at node 'n00'"):
        estimator().fit(LINKS, TABLE, NAMES, groups=groups[1:])


def test_no_member_sees_the_label_that_it_predicts():
    """But for the few numbers of ``LAG``'s scorer, and the epoch that the fold chooses."""
    members, cv = ["process", "trees", "boosting", Ridge()], KFold(3)
    before, after = (
        estimator("values", members, cv=cv)._fit(EDGES, FEAT, values).out_of_fold
        for values in (VALUES, np.r_[VALUES[[1, 0]], VALUES[2:]])
    )
    for name, outputs in before.outputs.items():
        moves = (after.outputs[name] - outputs).abs()[:, 0]
        assert moves[:30].max() < 1e-4 < moves[30:].max(), name


@pytest.mark.parametrize("kind", TARGETS)
def test_held_out_predictions_are_those_behind_the_report(kind, fitted):
    model, truth = fitted(kind), TARGETS[kind][TRAIN]
    found = model.held_out_predictions()
    if kind == "values":
        expected = 1 - ((found - truth) ** 2).mean() / truth.var()
        assert model.report().by_class[0] == pytest.approx(expected)
    else:
        flags = np.eye(3)[truth] if kind == "classes" else truth
        decided = np.eye(3)[found.argmax(axis=1)] if kind == "classes" else found > 0.5
        assert [*model.report().by_class.values()] == pytest.approx(
            (decided * flags).sum(0) / flags.sum(0)
        )


def test_a_label_that_was_never_held_out_has_no_prediction_and_no_doubt():
    is_held_out = np.arange(N) >= 60
    model = estimator(cv=PredefinedSplit(is_held_out - 1)).fit(LINKS, TABLE, shuffled(NAMES))
    found, doubtful = model.held_out_predictions(), model.doubtful_labels()
    assert (found.index.tolist(), found.columns.tolist()) == (KEYS.tolist(), ["ant", "bee", "cat"])
    assert found.notna().all(axis=1).tolist() == is_held_out.tolist()
    assert model.report().n_held_out == 30
    assert doubtful.doubt.isna().tolist() == [False] * 30 + [True] * 60
    assert doubtful.suggested[30:].equals(doubtful.given[30:])


@pytest.mark.parametrize(
    ("kind", "member"),
    [
        ("classes", LogisticRegression()),
        ("classes", RidgeClassifier()),
        ("labels", LogisticRegression()),
        ("values", Ridge()),
    ],
)
def test_an_estimator_of_scikit_learn_reads_the_blocks(kind, member):
    model = estimator(kind, [member]).fit(EDGES, FEAT, TARGETS[kind], TRAIN)
    assert model.report().members == {type(member).__name__: 1}
    assert model.score(EDGES, FEAT, TARGETS[kind], ~TRAIN) > (0.6 if kind == "values" else 0.85)
    assert not hasattr(member, "coef_")


def test_such_members_are_pickled_but_refused_by_save(tmp_path):
    members = ["process", LogisticRegression(), LogisticRegression(C=0.1), DummyClassifier()]
    model = estimator(members=members).fit(EDGES, FEAT, CLASSES, TRAIN)
    assert {"LogisticRegression", "LogisticRegression 2"} <= model.report().members.keys()
    found = pickle.loads(pickle.dumps(model)).predict_proba(EDGES, FEAT)
    np.testing.assert_array_equal(found, model.predict_proba(EDGES, FEAT))
    with pytest.raises(TypeError, match=r"member LogisticRegression .* pickle"):
        model.save(tmp_path / "model")
    assert not [*tmp_path.iterdir()]


@pytest.mark.parametrize("targets", [CLASSES, CLASSES == 1, VALUES], ids=["three", "two", "values"])
def test_boosting_predicts_as_scikit_learn_does(targets):
    are_values = targets is VALUES
    model = estimator("values" if are_values else "classes", ["process"])
    task = model._fit(None, FEAT, targets).out_of_fold.task
    own, nodes = boosting.Boosting.fit(task), torch.arange(N)
    kind = HistGradientBoostingRegressor if are_values else HistGradientBoostingClassifier
    rows, found = (
        own.table(task.features, nodes).numpy(),
        own.predict(task.features, nodes, task.likelihood),
    )
    theirs = kind(random_state=task.seed, **boosting._OPTIONS).fit(
        rows, task.numbers[:, 0] if are_values else targets
    )
    if are_values:
        np.testing.assert_allclose(found[:, 0], theirs.predict(rows), atol=1e-5)
    else:
        np.testing.assert_allclose(found.softmax(dim=1), theirs.predict_proba(rows), atol=1e-5)


def test_a_fitted_model_on_its_graph_answers_for_keys(tabular):
    nodes, keys = tabular.on(LINKS, TABLE), KEYS[[5, 2, 5]]
    np.testing.assert_array_equal(
        nodes.predict_proba(keys), tabular.predict_proba(LINKS, TABLE).loc[keys]
    )
    assert nodes.predict(keys.to_frame()).tolist() == tabular.predict(LINKS, TABLE)[keys].tolist()
    assert nodes.predict_set(list(keys)).shape == (3, 3)
    assert nodes.score(KEYS, NAMES) == tabular.score(LINKS, TABLE, NAMES)
    assert clone(nodes).feat is TABLE
    with pytest.raises(NotFittedError):
        clone(nodes).predict(keys)
    with pytest.raises(ValueError, match="X names 'ghost'"):
        nodes.predict(["ghost"])


def test_cross_val_score_hides_the_labels_that_it_holds_out():
    noise = np.random.default_rng(0).integers(3, size=N)
    nodes = estimator(cv=2).on(LINKS, TABLE)
    assert cross_val_score(nodes, KEYS.to_series(), NAMES, cv=2, error_score="raise").min() > 0.85
    assert cross_val_score(nodes, KEYS.to_series(), noise, cv=2, error_score="raise").max() < 0.55


def test_rows_name_the_nodes_of_arrays_in_any_order():
    order = np.random.default_rng(0).permutation(N)
    nodes = estimator("values", cv=2).on(EDGES, FEAT).fit(order, VALUES[order])
    expected = estimator("values", cv=2).fit(EDGES, FEAT, VALUES).predict(EDGES, FEAT)
    np.testing.assert_array_equal(nodes.predict(order[:, None]), expected[order])
    assert nodes.predict_interval([3, 1]).shape == (2, 2)


def test_a_grid_search_and_a_tuned_threshold():
    nodes, grid = (
        estimator(cv=2).on(LINKS, TABLE),
        {"model__members": [["process_no_graph"], ["process"]]},
    )
    search = GridSearchCV(nodes, grid, cv=2, error_score="raise").fit([*KEYS[:60]], NAMES[:60])
    assert search.best_params_ == {"model__members": ["process"]}
    assert search.score(KEYS[60:], NAMES[60:]) > 0.85
    is_cat = NAMES == "cat"
    tuned = TunedThresholdClassifierCV(nodes, cv=2).fit([*KEYS[:60]], is_cat[:60])
    assert (tuned.predict(KEYS[60:]) == is_cat[60:]).mean() > 0.85


@pytest.mark.parametrize("cv", [ShuffleSplit(1, test_size=0.3, random_state=0)])
def test_with_a_single_split_every_member_is_fitted_again_on_all_labels(cv, monkeypatch):
    monkeypatch.setattr("dgl_bayes_gsl.ensemble.members.residual._EPOCHS", 20)
    with few_epochs():
        model = estimator(members=["lag", "depth", "trees", "residual"], cv=cv).fit(
            EDGES, FEAT, CLASSES, TRAIN
        )
    assert model.report().n_held_out == 14
    assert len(model.ensemble_.members["trees"].model.table.labels.ids) == 45
    assert model.score(EDGES, FEAT, CLASSES, ~TRAIN) > 0.85
