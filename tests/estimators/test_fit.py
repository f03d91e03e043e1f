"""Each kind of target and of graph, few labels, weights, and graphs that have changed."""

from collections import ChainMap
from unittest import mock

import dgl
import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from sklearn.metrics import accuracy_score, r2_score
from torch_geometric.data import Data

from dgl_bayes_gsl.ensemble.members.learners import LagModel
from tests.estimators import data
from tests.estimators.data import (
    CLASSES,
    EDGES,
    FEAT,
    FLAGS,
    KEYS,
    LINKS,
    NAMES,
    TABLE,
    TARGETS,
    TRAIN,
    VALUES,
    N,
    estimator,
    planted,
    shuffled,
)

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

FIRST_OF_EACH = np.unique(CLASSES, return_index=True)[1]


@pytest.mark.parametrize("kind", TARGETS)
def test_each_kind_of_target_is_learned_and_scored_as_in_scikit_learn(kind, fitted):
    model, targets, weights = fitted(kind), TARGETS[kind], 1 + np.arange(N) % 5
    predicted = model.predict(EDGES, FEAT)
    assert (predicted.shape, predicted.dtype) == (targets.shape, targets.dtype)
    metric = r2_score if kind == "values" else accuracy_score
    expected = metric(targets[~TRAIN], predicted[~TRAIN], sample_weight=weights[~TRAIN])
    found = model.score(EDGES, FEAT, targets, ~TRAIN, sample_weight=weights)
    assert found == pytest.approx(expected, abs=1e-6)
    assert found > (0.6 if kind == "values" else 0.85)


def test_labels_outside_the_mask_are_never_read(plain):
    model = estimator().fit(EDGES, FEAT, np.where(TRAIN, CLASSES, 7), np.flatnonzero(TRAIN))
    data.assert_same(data.answers(model, EDGES, FEAT), data.answers(plain, EDGES, FEAT))


def test_held_out_predictions_of_random_labels_are_no_better_than_chance():
    labels = np.random.default_rng(0).integers(3, size=N)
    with data.few_epochs():
        found = (
            estimator(members=["process", "trees", "boosting", "lag"])
            ._fit(EDGES, FEAT, labels)
            .out_of_fold
        )
    assert len(found.outputs) == 5
    for name, outputs in found.outputs.items():
        assert (outputs.argmax(dim=1).numpy() == labels[found.ids]).mean() < 0.5, name


def test_several_targets_keep_their_names_and_units():
    targets = pd.DataFrame({"price": VALUES, "age": -VALUES / 1000}, KEYS)
    model = estimator("values").fit(LINKS, TABLE, shuffled(targets[TRAIN]))
    values, deviations = model.predict(LINKS, TABLE, return_std=True)
    np.testing.assert_allclose(values["age"], -values["price"] / 1000, rtol=1e-6)
    np.testing.assert_allclose(deviations["age"], deviations["price"] / 1000, rtol=1e-4)
    assert (model.predict_interval(LINKS, TABLE)["age", "low"] < values["age"]).all()
    assert model.score(LINKS, TABLE, targets[["age", "price"]]) > 0.6
    with pytest.raises(ValueError, match="lacks the column 'age'"):
        model.score(LINKS, TABLE, targets.rename(columns={"age": "years"}))


def test_one_label_a_class():
    with data.few_epochs():
        model = estimator(members=None).fit(EDGES, FEAT, CLASSES, FIRST_OF_EACH)
    assert model.score(EDGES, FEAT, CLASSES) > 0.5
    assert "too few labels" in str(model.report())
    assert np.isfinite(model.uncertainty(EDGES, FEAT)).all()
    assert sorted(model.doubtful_labels().ids) == sorted(FIRST_OF_EACH)
    with pytest.raises(ValueError, match="needs 9 held-out labels"):
        model.predict_set(EDGES, FEAT)


@pytest.mark.parametrize("kind", TARGETS)
def test_five_labels_in_all(kind):
    ids = [*FIRST_OF_EACH, N - 2, N - 1]
    model = estimator(kind, ["process", "trees"]).fit(EDGES, FEAT, TARGETS[kind], ids)
    assert model.score(EDGES, FEAT, TARGETS[kind]) > (0 if kind == "values" else 0.4)
    _, low, high = model.report().expected_score
    assert high - low > 0.4


def test_two_nodes_with_several_labels_promise_nothing():
    model = estimator("labels").fit(EDGES, FEAT, TARGETS["labels"], FIRST_OF_EACH[::2])
    assert model.report().expected_score[1:] == (0, 1)


@pytest.mark.filterwarnings("error::UserWarning:dgl_bayes_gsl")
@pytest.mark.parametrize(
    ("count", "member"), [(1, "process"), (1, "lag"), (20, "process"), (20, "lag")]
)
def test_targets_that_do_not_vary_are_predicted(count, member):
    with data.few_epochs():
        model = estimator("values", [member]).fit(EDGES, FEAT, np.full(N, 0.1), range(count))
    np.testing.assert_array_equal(model.predict(EDGES, FEAT), 0.1)
    assert model.score(EDGES, FEAT, np.full(N, 0.1)) == 1


def test_a_label_that_no_node_has_is_not_predicted():
    model = estimator().fit(EDGES, FEAT, np.c_[FLAGS, np.zeros(N)], TRAIN)
    assert model.predict_proba(EDGES, FEAT)[:, 2].max() < 0.1


def test_a_weight_of_zero_removes_a_label_and_only_ratios_matter(plain):
    labels = np.where(TRAIN, CLASSES, (CLASSES + 1) % 3)
    model = estimator().fit(EDGES, FEAT, labels, sample_weight=1e-9 * TRAIN)
    data.assert_same(data.answers(model, EDGES, FEAT), data.answers(plain, EDGES, FEAT))


def test_an_outlier_of_weight_zero_changes_nothing():
    targets, weights = np.where(TRAIN, VALUES, 1e12), pd.DataFrame(1, KEYS[TRAIN], ["w"])
    first = estimator("values").fit(EDGES, FEAT, targets, sample_weight=TRAIN)
    second = estimator("values").fit(LINKS, TABLE, targets, TRAIN, sample_weight=weights)
    np.testing.assert_array_equal(first.predict(EDGES, FEAT), second.predict(LINKS, TABLE))
    ids, given, _, _ = first.doubtful_labels()
    np.testing.assert_array_equal(given, VALUES[ids])


def test_class_weights_are_sample_weights_by_label():
    by_class = estimator(class_weight=ChainMap({"cat": 9})).fit(None, TABLE, NAMES[TRAIN])
    weights = 1 + 8 * (NAMES == "cat")
    by_node = estimator().fit(None, TABLE, NAMES[TRAIN], sample_weight=weights)
    alike = estimator().fit(None, TABLE, NAMES[TRAIN])
    first, second, unweighted = (m.predict_proba(None, TABLE) for m in (by_class, by_node, alike))
    pd.testing.assert_frame_equal(first, second)
    assert first["cat"].mean() > unweighted["cat"].mean() + 0.02


@pytest.mark.parametrize("feat", [FEAT, None], ids=["features", "none"])
def test_validation_labels_score_the_members_and_train_none(feat):
    honest, wrong = (
        estimator().fit(EDGES, feat, labels, TRAIN, ~TRAIN)
        for labels in (CLASSES, np.where(TRAIN, CLASSES, (CLASSES + 1) % 3))
    )
    first, second = (model.ensemble_.reference.process.posterior for model in (honest, wrong))
    assert first.coefficients.equal(second.coefficients)
    assert honest.report().n_held_out == N
    assert wrong.report().expected_score.high < honest.report().expected_score.low


def test_validation_labels_stand_in_for_training_labels_that_are_unlike_the_rest():
    edges, feat, classes = planted(n=180)
    validation = np.arange(180) % 3 == 0
    model = estimator().fit(edges, feat, classes, ~validation & (feat[:, 4] > 0.8), validation)
    assert (model.report().labels_unlike_rest, model.report().n_held_out) == (
        False,
        np.isfinite(model.held_out_predictions()[:, 0]).sum(),
    )
    importance = model.ensemble_.transductive.conformal.importance
    assert (importance[-60:] == 1).all()
    assert importance[:-60].sum() < len(importance[:-60])


ADJACENCY = scipy.sparse.coo_array((np.ones(EDGES.shape[1], bool), EDGES), (N, N))
GRAPHS = {
    "DGL": dgl.graph(tuple(EDGES), num_nodes=N),
    "PyG": Data(edge_index=torch.tensor(EDGES), num_nodes=N),
    "tensor": torch.tensor(EDGES).flip(1),
    "SciPy": ADJACENCY.tocsr(),
    "NetworkX": nx.from_scipy_sparse_array(ADJACENCY, create_using=nx.DiGraph),
    "table": pd.DataFrame(EDGES.T, columns=["u", "v"]),
}


@pytest.mark.parametrize("graph", GRAPHS.values(), ids=GRAPHS)
def test_every_kind_of_graph_gives_the_same_and_comes_back_as_it_is(graph, fitted):
    model = fitted("classes")
    expected = model.predict_proba(EDGES, FEAT)
    np.testing.assert_allclose(model.predict_proba(graph, FEAT), expected, atol=1e-5)
    assert isinstance(model.learned_graph(graph, FEAT), type(graph))
    assert all(
        isinstance(part, np.ndarray | pd.Index) for part in model.suspicious_edges(graph, FEAT)
    )


@pytest.mark.parametrize("convert", [torch.tensor, scipy.sparse.csr_array, np.ndarray.tolist])
def test_every_kind_of_features_gives_the_same(convert, fitted):
    model = fitted("classes")
    expected = model.predict_proba(EDGES, FEAT)
    np.testing.assert_allclose(model.predict_proba(EDGES, convert(FEAT)), expected, atol=1e-5)


def test_wide_sparse_features():
    words = np.random.default_rng(0).random((N, 300)) < 0.02 + 0.1 * np.eye(3)[CLASSES].repeat(
        100, 1
    )
    model = estimator().fit(None, scipy.sparse.csr_array(words), CLASSES, TRAIN)
    assert model.score(None, words, CLASSES, ~TRAIN) > 0.9


def test_edge_weights_count_in_any_unit():
    noise = np.random.default_rng(0).integers(N, size=(2, 900))
    edges, weights = np.c_[EDGES, noise], np.r_[np.full(EDGES.shape[1], 100.0), np.ones(900)]
    model = estimator().fit(edges, None, CLASSES, TRAIN, edge_weight=weights)
    assert model.score(edges, None, CLASSES, ~TRAIN, edge_weight=weights) > 0.85
    first, second = (model.predict_proba(edges, None, unit * weights) for unit in (1, 1e-6))
    np.testing.assert_allclose(first, second, atol=1e-4)


def test_without_a_graph():
    with data.few_epochs():
        model = estimator(members=None).fit(None, FEAT, CLASSES, TRAIN)
    assert model.score(None, FEAT, CLASSES, ~TRAIN) > 0.55
    assert (model.report().graph_gain, model.report().scope) == ((0, 0, 0), 0)
    assert model.predict(None, FEAT[:1]).shape == (1,)
    with pytest.raises(ValueError, match="graph=None"):
        model.predict(EDGES, FEAT)


@pytest.mark.parametrize("n_edges", [0, 1])
def test_a_graph_with_hardly_an_edge(n_edges, fitted):
    edges = EDGES.T[:n_edges].copy().T
    assert estimator().fit(edges, FEAT, CLASSES, TRAIN).score(edges, FEAT, CLASSES, ~TRAIN) > 0.55
    assert np.isfinite(fitted("classes").predict_proba(edges, FEAT)).all()


def test_without_features_nodes_are_known_by_their_keys():
    ids = 10**12 + 7 * np.arange(N + 1)  # The last has a label and no edge.
    links, labels = pd.DataFrame(ids[EDGES.T]), pd.Series([*CLASSES, 0], ids)
    with data.few_epochs():
        model = estimator(members=["process", "lag"]).fit(links, None, labels[[*TRAIN, True]])
    assert model.predict(links, None).index.tolist() == ids.tolist()
    assert model.score(shuffled(links), None, labels[:N][~TRAIN]) > 0.8
    grown = pd.concat([links, pd.DataFrame([(5, friend) for friend in ids[:N][CLASSES == 2][:5]])])
    assert model.predict(grown, None)[5] == 2
    assert model.suspicious_edges(grown, None, k=3).src.isin([*ids, 5]).all()

    other = pd.DataFrame(ids[planted(1).edges.T] + 1)
    assert model.predict_proba(other, None).to_numpy().max(axis=1).mean() < 0.6
    with pytest.raises(ValueError, match="not the fitted one"):
        model.learned_graph(other, None)


def is_recognised(model, graph, feat):
    with model._answer(graph, feat, None) as answer:
        return answer.predictions.features.origins is not None


def test_a_grown_graph_keeps_what_was_known(fitted):
    model, twins = fitted("classes"), np.arange(5)
    added = EDGES[:, np.isin(EDGES[0], twins)] + [[N], [0]]
    edges, feat = np.c_[EDGES, added], np.r_[FEAT, FEAT[twins] + 0.1]
    before, after = model.predict(EDGES, FEAT), model.predict(edges, feat)
    assert is_recognised(model, edges, feat)
    assert (after[:N] == before).mean() > 0.97
    assert (after[N:] == before[twins]).mean() >= 0.8


def test_with_keys_nodes_may_leave_and_features_change(tabular):
    kept = shuffled(TABLE)[:80] + 0.01
    links = LINKS[LINKS.isin(kept.index.tolist()).all(axis=1)]
    assert is_recognised(tabular, links, kept)
    assert tabular.score(links, kept, NAMES[kept.index]) > 0.85
    unlabelled = kept.index.difference(KEYS[TRAIN])
    assert sorted(tabular.next_to_label(links, kept, len(unlabelled))) == sorted(unlabelled)


def test_blocks_of_labels_follow_their_nodes():
    model = estimator().fit(LINKS, TABLE[[]], NAMES[TRAIN])
    assert any(name.startswith("labels") for name in model.report().views)
    kept = shuffled(TABLE[[]])[:80]
    links = LINKS[LINKS.isin(kept.index.tolist()).all(axis=1)]
    assert model.score(links, kept, NAMES[kept.index]) > 0.8


def test_an_unrelated_graph_is_answered_from_what_carries_over(fitted):
    model, (edges, feat, classes) = fitted("classes"), planted(1)
    assert not is_recognised(model, edges, feat)
    assert not is_recognised(model, edges, FEAT)
    assert model.score(edges, feat, classes) > 0.8
    # No position or label of the fit is tied to a row here.
    order = np.random.default_rng(0).permutation(N)
    moved = model.predict_proba(order.argsort()[edges], feat[order])
    np.testing.assert_allclose(moved, model.predict_proba(edges, feat)[order], atol=1e-4)
    assert model.predict(np.zeros((2, 0), int), FEAT[:1]).shape == (1,)


def test_many_wrong_labels_are_down_weighted_and_sound_ones_left_alone():
    edges, feat, classes = planted(n=240)
    shifts = np.resize([1, 0, 0, 0, 2, 0, 0, 0], 240)
    is_wrong = shifts > 0

    def weights(labels):
        """Those of the labels that a network gets, by node."""
        no_race = mock.patch("dgl_bayes_gsl.ensemble.out_of_fold.OutOfFold.losers", return_value=[])
        with data.few_epochs(2), no_race, data.watched(LagModel, "fit_together") as fit:
            estimator(members=["trees", "lag"]).fit(edges, feat, labels)
        weights = torch.ones(240)
        for task in (task for call in fit.call_args_list for task in call.args[0]):
            weights[task.train.ids] = task.train.weight
        return weights

    with_lone_classes = np.where(np.arange(240) < 30, 3 + np.arange(240), classes % 2)
    assert (weights(classes) == 1).all()
    assert (weights(with_lone_classes) == 1).all()
    lightened = weights(noisy := (classes + shifts) % 3)
    assert lightened[is_wrong].mean() < 0.5 * lightened[~is_wrong].mean()
    np.testing.assert_allclose(np.bincount(noisy, lightened), np.bincount(noisy), rtol=1e-5)
