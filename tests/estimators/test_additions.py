"""Nodes and edges that are added to a model's graph, and scored from their neighbourhoods."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from sklearn.base import clone
from torch_geometric.data import Data

from dgl_bayes_gsl.features.excerpt import Excerpt
from tests.estimators import data
from tests.estimators.data import KEYS, LINKS, NAMES, TABLE, TRAIN, estimator, planted

N, N_NEW = 1500, 10
EDGES, FEAT, CLASSES = planted(n=N + N_NEW)
IS_OLD, NEW = (EDGES < N).all(axis=0), np.arange(N, N + N_NEW)
OLD = EDGES[:, IS_OLD], FEAT[:N]


@pytest.fixture(scope="module")
def model():
    return estimator(members=["process", "trees"]).fit(*OLD, CLASSES[:N], range(150))


def grown(model):
    return model.on(*OLD).add(EDGES[:, ~IS_OLD], FEAT[N:])


def test_new_nodes_and_their_neighbours_get_the_whole_graphs_predictions(model):
    nodes, whole = grown(model), model.predict_proba(EDGES, FEAT)
    asked = [*NEW, *np.unique(EDGES[:, ~IS_OLD])[:10]]
    one_by_one = np.concatenate([nodes.predict_proba([node]) for node in asked])
    for found in (one_by_one, nodes.predict_proba([*asked, N])[:-1]):
        np.testing.assert_allclose(found[:N_NEW], whole[NEW], atol=0.02)
        stale = np.abs(model.predict_proba(*OLD)[asked[N_NEW:]] - whole[asked[N_NEW:]])
        assert np.median(np.abs(found - whole[asked])[N_NEW:]) < np.median(stale) / 2
    assert (nodes.predict_set(NEW) == model.predict_set(EDGES, FEAT)[NEW]).mean() > 0.9


def test_only_a_part_of_the_graph_is_computed(model):
    with grown(model)._at([N]) as (predictions, _):
        assert isinstance(predictions.features, Excerpt)
        assert predictions.features.graph.n_nodes < N / 2


@pytest.mark.parametrize("kind", ["classes", "values"])
def test_every_default_member_scores_a_new_node(kind, fitted):
    edges, row = np.array([[data.N] * 2, [0, 3]]), data.FEAT[:1]
    nodes = fitted(kind).on(data.EDGES, data.FEAT).add(edges, row)
    inputs = np.hstack([data.EDGES, edges]), np.vstack([data.FEAT, row])
    if kind == "values":
        whole = fitted(kind).predict_interval(*inputs)[-1:]
        np.testing.assert_allclose(nodes.predict_interval([data.N]), whole, atol=1)
    else:
        whole = fitted(kind).predict_proba(*inputs)[-1:]
        np.testing.assert_allclose(nodes.predict_proba([data.N]), whole, atol=0.03)


def test_much_growth_is_predicted_exactly_whatever_the_order_of_the_rows(tabular):
    rows = TABLE[:8].set_axis([f"new {i}" for i in range(8)])
    edges = pd.DataFrame({"from": rows.index.repeat(3), "to": KEYS[:24]})
    nodes = tabular.on(LINKS, data.shuffled(TABLE))
    for part in (slice(4), slice(4, None)):
        is_own = edges["from"].isin(rows.index[part])
        assert nodes.add(edges[is_own][["to", "from"]], rows[part][list("edcba")]) is nodes
    whole = tabular.predict_proba(pd.concat([LINKS, edges]), pd.concat([TABLE, rows]))
    np.testing.assert_allclose(nodes.predict_proba(list(whole.index)), whole, atol=1e-5)


def test_linked_and_dated_tables_grow_by_rows_foreign_keys_and_edges():
    random = np.random.default_rng(0)
    shops = pd.DataFrame({"name": [f"s{i}" for i in range(40)], "size": random.normal(size=40)})
    goods = pd.DataFrame({"id": [f"g{i}" for i in range(400)], "day": np.arange(400) // 4})
    goods["shop"] = [*random.choice(shops.name[:-1], 399), "s39"]
    reviews = pd.DataFrame({"user": random.integers(90, size=1200).astype(str)})
    reviews = reviews.assign(good=goods.id.repeat(3).array, stars=random.normal(size=1200))
    reviews.loc[1199, "user"] = "a newcomer"
    values = (
        reviews.groupby("good", sort=False).stars.mean()
        + shops.set_index("name")["size"][goods.shop].array
    )

    def inputs(n_goods, n_shops):
        graph = {("good", "in", "shop"): "shop", ("user", "rated", "good"): reviews[: 3 * n_goods]}
        return graph, {"good": goods[:n_goods], "shop": shops[:n_shops]}

    model = estimator("values").fit(*inputs(398, 39), {"good": values[:250]}, time="day")
    new_rows = {"good": pl.from_pandas(goods[398:]), "shop": shops[39:]}
    nodes = model.on(*inputs(398, 39)).add({"rated": reviews[1194:]}, new_rows)
    with nodes._at(["g398", "g399"]) as (predictions, _):
        assert isinstance(predictions.features, Excerpt)
    expected = model.predict(*inputs(400, 40))[398:]
    np.testing.assert_allclose(nodes.predict(["g398", "g399"]), expected, atol=0.05)


def test_rows_and_edges_may_come_in_calls_of_their_own(model):
    nodes = model.on(*OLD).add(None, FEAT[N:]).add(None).add(EDGES[:, ~IS_OLD])
    np.testing.assert_allclose(nodes.predict_proba(NEW), grown(model).predict_proba(NEW), atol=1e-5)
    assert nodes.predict_proba([]).shape == (0, 3)


ROW = TABLE[:1].set_axis(["new"])
NEW_LINKS = pd.DataFrame({"from": "new", "to": KEYS[[5, 9, 14]]})


@pytest.mark.parametrize("unknown_nodes", ["refuse", "drop", "add"])
def test_new_edges_may_spell_their_keys_otherwise_or_come_from_networkx(unknown_nodes):
    model = estimator(unknown_nodes=unknown_nodes).fit(LINKS, TABLE, NAMES[TRAIN])
    whole = model.predict_proba(pd.concat([LINKS, NEW_LINKS]), pd.concat([TABLE, ROW]))[-1:]
    for edges in NEW_LINKS.map(str.upper), nx.DiGraph(NEW_LINKS.to_numpy().tolist()):
        found = model.on(LINKS, TABLE).add(edges, ROW).predict_proba("new")
        np.testing.assert_allclose(found, whole, atol=0.01)


def test_a_new_graph_brings_its_own_weights_and_columns():
    ends = torch.tensor(np.hstack([data.EDGES, [[data.N] * 3, [5, 9, 14]]]))
    weight, columns = torch.rand(ends.shape[1]) + 0.1, torch.randn(ends.shape[1], 2)

    def graph(part, count):
        return Data(
            edge_index=ends[:, part],
            edge_weight=weight[part],
            edge_attr=columns[part],
            num_nodes=count,
        )

    model = estimator().fit(old := graph(slice(-3), data.N), data.FEAT, data.CLASSES, TRAIN)
    nodes = model.on(old, data.FEAT).add(graph(slice(-3, None), data.N + 1), data.FEAT[:1])
    whole = model.predict_proba(graph(slice(None), data.N + 1), data.FEAT[[*range(data.N), 0]])
    np.testing.assert_allclose(nodes.predict_proba([data.N]), whole[-1:], atol=0.01)


def test_without_a_table_the_edges_bring_the_new_nodes():
    model = estimator().fit(LINKS, None, NAMES[TRAIN])
    edges = pd.DataFrame({"from": "new", "to": NAMES.index[NAMES == "bee"][:4]})
    assert model.on(LINKS, None).add(edges).predict(["new"]).tolist() == ["bee"]


def test_threads_add_and_predict_side_by_side(model):
    nodes = model.on(*OLD)

    def score(node):
        nodes.add(None, FEAT[node][None])
        return nodes.predict_proba([0, 1])

    with ThreadPoolExecutor(4) as pool:
        found = [*pool.map(score, NEW)]
    np.testing.assert_allclose(found, [model.predict_proba(*OLD)[:2]] * N_NEW, atol=1e-4)
    nodes = grown(model)
    with ThreadPoolExecutor(4) as pool:
        together = [*pool.map(nodes.predict_proba, NEW[:, None])]
    np.testing.assert_array_equal(together, [nodes.predict_proba([node]) for node in NEW])


def test_additions_survive_a_pickle_and_are_never_dropped_by_a_fit(model):
    nodes = grown(model)
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(nodes)).predict_proba(NEW), nodes.predict_proba(NEW)
    )
    for call in (lambda: clone(nodes), lambda: nodes.fit(range(9), CLASSES[:9])):
        with pytest.raises(ValueError, match="append them to your tables"):
            call()


@pytest.mark.parametrize(
    ("edges", "rows", "message"),
    [
        (None, TABLE[:1], f"new_rows has the key '{KEYS[0]}', which is a node already"),
        (pd.DataFrame({"from": ["new"], "to": ["nobody"]}), ROW, "names 'nobody'"),
        (None, ROW.drop(columns="c"), "lacks the column 'c'"),
        (None, ROW.to_numpy(), "new_rows must be a table"),
    ],
)
def test_a_bad_addition_is_refused_and_changes_nothing(edges, rows, message, tabular):
    nodes = tabular.on(LINKS, TABLE)
    with pytest.raises((ValueError, TypeError), match=message):
        nodes.add(edges, rows)
    assert nodes.add(None, ROW).predict_proba(["new"]).shape == (1, 3)
