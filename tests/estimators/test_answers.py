"""The report, sets and intervals, doubtful labels and edges, what to label, and uncertainty."""

import dataclasses

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy
from matplotlib.figure import Figure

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
    as_it_ships,
    estimator,
    few_epochs,
    planted,
    shuffled,
)

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.mark.parametrize("kind", TARGETS)
def test_the_report_foresees_the_score_and_credits_the_graph(kind, fitted):
    model = fitted(kind)
    report, score = model.report(), model.score(EDGES, FEAT, TARGETS[kind], ~TRAIN)
    value, low, high = report.expected_score
    assert 0 <= low < value <= high <= 1
    assert low <= score <= high
    assert report.graph_gain.low > 0
    assert (report.labels_unlike_rest, report.n_held_out) == (False, TRAIN.sum())
    assert report.scope >= 1
    assert [sum(part.values()) for part in (report.members, report.views)] == pytest.approx([1, 1])
    assert "The graph helps" in str(report)
    assert (f"{value:.2f}" if kind == "values" else f"{100 * value:.0f} %") in str(report)


def test_random_edges_get_no_credit_and_unbalanced_classes_a_ranking():
    model = estimator().fit(planted(1).edges, FEAT, (CLASSES == 0) & (FEAT[:, 0] > 1.5))
    report = model.report()
    assert report.graph_gain.low <= 0
    assert "The graph helps" not in str(report)
    assert 0.8 < report.roc_auc <= 1
    assert f"average precision of {report.average_precision:.2f}" in str(report)
    assert report.by_class[True] < report.by_class[False]


def test_labels_unlike_the_rest_are_pointed_out():
    model = estimator().fit(EDGES, FEAT, CLASSES, FEAT[:, 4] > 0)
    assert model.report().labels_unlike_rest is True
    assert "are unlike the rest" in str(model.report())


def test_the_users_names_are_shown_as_they_are(plain):
    names = ["<script>alert(1)</script>", "$\\broken{$", "R&D"]
    everywhere = {
        "by_class": dict.fromkeys(names, 0.5),
        "column_losses": dict.fromkeys(names, 0.1),
        "confusion": [(name, name, 3) for name in names],
        "labels_to_check": [tuple(names)],
        "edges_to_check": [(*names[:2], 0.1)],
    }
    report = dataclasses.replace(plain.report(), **everywhere)
    for page in (report._repr_html_(), report.to_html()):
        assert "<script" not in page
        assert '<th scope="row">R&amp;D</th>' in page
    figure = Figure(dpi=20)
    scores, columns, _ = report.plot(figure.subplots(1, 3))
    figure.draw_without_rendering()
    assert [label.get_text() for label in scores.get_yticklabels()][2:] == names
    widths = [report.expected_score.value, report.graph_gain.value, 0.5, 0.5, 0.5]
    assert [bar.get_width() for bar in scores.patches] == widths
    assert [bar.get_width() for bar in columns.patches] == [0.1] * 3
    with pytest.raises(ValueError, match="axes must hold 3 axes, not 1"):
        report.plot(scores)


def test_a_long_name_leaves_room_for_the_bars(plain):
    report = dataclasses.replace(plain.report(), by_class={"x" * 200 + "end": 0.5})
    label = report.plot(Figure().subplots(1, 3))[0].get_yticklabels()[-1].get_text()
    assert (len(label), label[-3:]) == (40, "end")


def test_a_class_without_mistakes_is_not_called_hard(plain):
    report = dataclasses.replace(plain.report(), by_class={"ant": 1.0, "bee": 0.5})
    assert "The hardest to predict is bee, which is found 50 % of the time" in str(report)
    assert "hardest" not in str(dataclasses.replace(report, by_class={"ant": 1.0, "bee": 1.0}))


@pytest.mark.parametrize(("kind", "truth"), [("classes", np.eye(3)[CLASSES]), ("labels", FLAGS)])
def test_sets_are_never_empty_and_grow_with_the_coverage(kind, truth, fitted):
    low, high = (fitted(kind).predict_set(EDGES, FEAT, coverage) for coverage in (0.2, 0.95))
    assert (low.dtype, low.shape) == (bool, truth.shape)
    assert low.any(axis=1).all()
    assert (low <= high).all()
    assert (truth <= high).all(axis=1)[~TRAIN].mean() >= 0.9


def test_coverage_within_each_class_names_the_class_that_lacks_labels(tabular):
    assert tabular.predict_set(LINKS, TABLE, 0.8, per_class=True).columns[0] == "ant"
    with pytest.raises(ValueError, match="needs 24 held-out labels of 'ant'"):
        tabular.predict_set(LINKS, TABLE, 0.96, per_class=True)


def test_intervals_and_deviations_are_in_the_targets_units(fitted):
    model = fitted("values")
    values, deviations = model.predict(EDGES, FEAT, return_std=True)
    low, high = model.predict_interval(EDGES, FEAT, 0.8).T
    np.testing.assert_allclose((low + high) / 2, values, atol=1e-4)
    assert 0.7 < ((VALUES - values) / deviations)[~TRAIN].std() < 1.4
    with pytest.raises(TypeError, match="edge_weight"):
        model.predict(EDGES, FEAT, np.ones(EDGES.shape[1]))


def test_intervals_cover_what_is_asked_and_the_report_foresees_the_r_squared():
    edges, feat, classes = planted(n=600)  # Among 45 nodes, coverage would be 8 points off.
    values = 1000 + 10 * (classes + 0.3 * np.random.default_rng(1).normal(size=600))
    model = as_it_ships("values").fit(edges, feat, values, range(200))
    low, high = model.predict_interval(edges, feat, 0.8).T
    assert 0.72 < ((low <= values) & (high >= values))[200:].mean() < 0.88
    _, low, high = model.report().expected_score
    assert high - 0.2 < low <= model.score(edges, feat, values, range(200, 600)) <= high


@pytest.mark.parametrize("kind", TARGETS)
def test_wrong_labels_are_the_most_doubtful(kind):
    labels, wrong = TARGETS[kind].copy(), np.flatnonzero(CLASSES == 0)[::15]
    assert not np.isin(EDGES, wrong).all(axis=0).any()  # Neighbours would vouch for each other.
    labels[wrong] = labels[CLASSES == 2][0] + 20 * (kind == "values")
    model = estimator(kind).fit(EDGES, FEAT, labels)
    ids, given, suggested, doubt = model.doubtful_labels()
    assert sorted(ids) == list(range(N))
    assert (np.diff(doubt) <= 0).all()
    assert set(wrong) <= set(model.doubtful_labels(4).ids)
    np.testing.assert_array_equal(given, labels[ids])
    is_wrong = np.isin(ids, wrong)
    np.testing.assert_allclose(suggested[is_wrong], TARGETS[kind][ids[is_wrong]], rtol=0.01)
    assert len(model.doubtful_labels(0).ids) == 0


@pytest.mark.parametrize("kind", TARGETS)
def test_next_to_label_names_distinct_unlabelled_nodes(kind, fitted):
    assert sorted(fitted(kind).next_to_label(EDGES, FEAT, 45)) == [*np.flatnonzero(~TRAIN)]
    with pytest.raises(ValueError, match="only 45 nodes have no label"):
        fitted(kind).next_to_label(EDGES, FEAT, 46)


def test_a_batch_spreads_over_the_regions_without_labels():
    regions = np.arange(60) // 10
    feat = np.eye(6)[regions]
    model = estimator().fit(None, feat, regions % 2, regions < 2)
    assert sorted(regions[model.next_to_label(None, feat, 4)]) == [2, 3, 4, 5]


@pytest.mark.parametrize("kind", TARGETS)
def test_uncertainty_is_that_of_the_predictions(kind, fitted):
    model = fitted(kind)
    entropy, removable = model.uncertainty(EDGES, FEAT)
    if kind == "values":
        expected = scipy.stats.norm(*model.predict(EDGES, FEAT, return_std=True)).entropy()
    elif kind == "labels":
        expected = scipy.stats.bernoulli(model.predict_proba(EDGES, FEAT)).entropy().sum(axis=1)
    else:
        expected = scipy.stats.entropy(model.predict_proba(EDGES, FEAT), axis=1)
    np.testing.assert_allclose(entropy, expected, atol=1e-5)
    assert (removable >= 0).all()
    # What labels cannot remove is the noise, whose deviation in the values is well above 1.
    noise = scipy.stats.norm(scale=1).entropy() if kind == "values" else 0
    assert (removable <= entropy - noise).all()


def test_more_labels_remove_their_part_of_the_uncertainty(plain):
    few = estimator().fit(EDGES, FEAT, CLASSES, np.flatnonzero(TRAIN)[:9])
    less, more = (m.uncertainty(EDGES, FEAT).mutual_information[~TRAIN] for m in (plain, few))
    assert less.mean() < more.mean()


def test_edges_come_back_under_the_tables_names(fitted):
    model, links = fitted("classes"), shuffled(LINKS).rename(index="row {}".format)
    by_row, found = model.suspicious_edges(EDGES, FEAT), model.suspicious_edges(links, TABLE)
    assert links.loc[found.ids].to_numpy().T.tolist() == [[*found.src], [*found.dst]]
    assert model.suspicious_edges(links, TABLE, 3).ids.equals(found.ids[:3])
    expected = pd.Series(by_row.trust, by_row.ids).rename("row {}".format)
    np.testing.assert_allclose(found.trust, expected[found.ids], atol=1e-6)

    learned, table = model.learned_graph(EDGES, FEAT), model.learned_graph(links, TABLE)
    assert table.columns.tolist() == ["from", "to", "weight", "observed"]
    assert table["to"].tolist() == KEYS[learned[1].numpy()].tolist()
    np.testing.assert_allclose(table["weight"], learned.edge_weight, atol=1e-6)

    graph = nx.from_pandas_edgelist(links, "from", "to")
    nx.set_node_attributes(graph, NAMES.to_dict(), "name")
    graph = model.learned_graph(graph, TABLE)
    assert dict(graph.nodes(data="name")) == NAMES.to_dict()
    weights = [graph.edges[u, v]["weight"] for u, v in zip(table["from"], table["to"], strict=True)]
    np.testing.assert_allclose(weights, table["weight"], atol=1e-6)


def test_edges_cannot_be_judged_without_lag(plain):
    with pytest.raises(ValueError, match='member "lag"'):
        plain.suspicious_edges(EDGES, FEAT)


def test_a_graph_learned_from_a_table_alone_names_its_nodes():
    with few_epochs():
        model = estimator(members=["lag"]).fit(None, TABLE, NAMES[TRAIN])
    learned = model.learned_graph(None, TABLE).query("source != target")
    assert not learned.observed.any()
    is_alike = NAMES[learned.source].to_numpy() == NAMES[learned.target].to_numpy()
    assert np.average(is_alike, weights=learned.weight) > 0.5
