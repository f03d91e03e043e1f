"""Keys, edge tables and labels as people have them must join as clean ones do, or be refused."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric.data import HeteroData

from dgl_bayes_gsl import LAG
from dgl_bayes_gsl.data.labelled_nodes import Labelling, read_scored, read_targets
from dgl_bayes_gsl.data.labels import label_table
from dgl_bayes_gsl.data.nodes import Nodes
from dgl_bayes_gsl.data.schema import Schema
from dgl_bayes_gsl.data.sentinels import check_no_sentinel
from tests.estimators.data import (
    CLASSES,
    EDGES,
    FEAT,
    KEYS,
    LINKS,
    NAMES,
    TABLE,
    TRAIN,
    VALUES,
    N,
    estimator,
    shuffled,
)

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

E = len(LINKS)
NUMBERED = pd.DataFrame({"src": EDGES[0], "dst": EDGES[1]})
COUNTS = 1 + np.arange(E) % 8
ROWS = TABLE.reset_index(drop=True)
PAIRED = NUMBERED.set_axis(["node1", "node2"], axis=1)
DAYS, ORDER = np.arange(E) % 75, np.random.default_rng(0).permutation(N)
LONG = 2**60 + np.arange(N)


def read(graph=LINKS, feat=TABLE, labels=NAMES, **options):
    return Schema.infer(graph, feat, labels, None, **options)


def targets(labels, mask=None, are_values=False):
    return read_targets(Nodes(N), Labelling(labels, mask, are_values=are_values))


def inserted(table, place, name, values):
    table = table.copy()
    table.insert(place, name, values)
    return table


JOINED = {
    "a space": (LINKS.assign(to=" " + LINKS["to"]), TABLE),
    "capitals": (LINKS.map(str.upper), TABLE),
    "bytes": (LINKS.map(str.encode), TABLE),
    "padded keys": (LINKS, TABLE.set_axis(KEYS + "  ")),
    "numbers as text": (NUMBERED.astype(str), ROWS),
    "floats as text": (NUMBERED.astype(float).astype(str), ROWS),
    "lost zeros": (NUMBERED, ROWS.set_axis([f"{row:04}" for row in range(N)])),
    "floats": (NUMBERED.astype(float), ROWS.set_axis([*map(str, range(N))])),
    "untidy keys in a column": (LINKS, shuffled(ROWS.assign(id=KEYS.str.upper()))),
    "keys in a sorted table": (NUMBERED + 1000, ROWS.assign(id=1000 + ROWS.index).sort_values("b")),
    "keys from one": (NUMBERED + 1, ROWS.assign(id=1 + ROWS.index)),
    "counts between": (inserted(NUMBERED, 1, "calls", COUNTS), ROWS),
    "counts between texts": (inserted(LINKS, 1, "calls", COUNTS).set_axis([*"xyz"], axis=1), TABLE),
    "an edge's id": (inserted(NUMBERED, 0, "id", range(E)).set_axis([*"xyz"], axis=1), ROWS),
    "a date first": (inserted(LINKS, 0, "on", "2020-01-01").set_axis([*"xyz"], axis=1), TABLE),
    "fractions first": (inserted(NUMBERED, 0, "w", COUNTS / 3).set_axis([*"xyz"], axis=1), ROWS),
    "counts behind": (NUMBERED.assign(calls=COUNTS).set_axis([*"xyz"], axis=1), ROWS),
    "hours behind": (PAIRED.assign(start=COUNTS, end=COUNTS + 9), ROWS),
    "days behind": (NUMBERED.set_axis([*"xy"], axis=1).assign(start=DAYS, end=DAYS[::-1]), ROWS),
    "an amount between": (
        inserted(NUMBERED, 1, "", DAYS).set_axis(["payer", "x", "payee"], axis=1),
        ROWS,
    ),
    "a day first": (inserted(PAIRED, 0, "day", DAYS), ROWS),
    "a source as the index": (NUMBERED.assign(calls=COUNTS).set_index("src"), ROWS),
    "any end as the index": (
        LINKS.assign(z=COUNTS).set_axis([*"xyz"], axis=1).set_index("x"),
        TABLE,
    ),
    "both as the index": (PAIRED.assign(y=COUNTS, z=DAYS).set_index(["node1", "node2"]), ROWS),
    "nothing but an index": (LINKS.set_index(["from", "to"]).rename_axis([None, None]), TABLE),
    "a numbered index": (NUMBERED.set_axis([*"xy"], axis=1).rename_axis("call"), ROWS),
    "days as the index": (
        NUMBERED.set_axis([*"xy"], axis=1).set_axis(pd.Index(DAYS, name="d")),
        ROWS,
    ),
    "a rank": (NUMBERED, ROWS.assign(rank=ORDER)),
    "any other shuffle": (NUMBERED, ROWS.assign(z=ORDER)),
    "a rank beside the keys": (NUMBERED, ROWS.assign(rank=ORDER, id=ROWS.index)),
    "NetworkX and a column": (nx.DiGraph(LINKS.to_numpy().tolist()), TABLE.reset_index()),
}


@pytest.mark.parametrize(("graph", "feat"), JOINED.values(), ids=JOINED)
def test_edges_find_their_rows(graph, feat):
    schema, data = read(graph, feat, CLASSES)
    for found in (data, schema.read(graph, feat, None)):
        values, edges = found.target.columns["a"].to_numpy(), found.edges
        pairs = sorted(zip(values[edges.src], values[edges.dst], strict=True))
        assert pairs == sorted(zip(*FEAT[EDGES, 0], strict=True))
        assert "id" not in found.target.columns


@pytest.mark.parametrize("case", ["a space", "capitals", "counts between texts", "a date first"])
def test_without_a_table_the_spellings_of_a_key_are_one_node(case):
    data = read(JOINED[case][0], None, NAMES[TRAIN])[1]
    assert data.n_nodes == N
    assert data.target.nodes.at(data.edges.dst).str.strip().str.lower().tolist() == [*LINKS["to"]]


def test_keys_that_match_as_they_are_stay_apart():
    keys, links = ["a", "A", "a "], pd.DataFrame({"u": ["a", "A"], "v": ["A", "a "]})
    for feat in (TABLE[:3].set_axis(keys), None):
        data = read(links, feat, pd.Series([0, 1, 0], keys))[1]
        assert data.target.nodes.at(data.edges.dst).tolist() == ["A", "a "]


def test_the_ends_are_remembered_by_name():
    schema, data = read(LINKS.assign(calls=COUNTS))
    later = schema.read(LINKS.assign(calls=COUNTS)[["to", "calls", "from"]], TABLE, None)
    assert later.edges.src.equal(data.edges.src)


def test_the_ends_of_linked_tables_may_come_in_either_order():
    shops = pd.DataFrame({"size": [1, 2]}, ["east", "west"])
    visits = pd.DataFrame({"x": shops.index[CLASSES % 2], "y": KEYS})
    graph = {("user", "visits", "shop"): visits}
    edges = read(graph, {"user": TABLE, "shop": shops}, {"user": NAMES})[1].edges
    assert (edges.src.tolist(), edges.dst.tolist()) == ([*range(N)], [*N + CLASSES % 2])


def test_without_a_graph_the_labels_find_their_column_of_keys():
    feat = shuffled(ROWS.assign(id=ROWS.index)).reset_index(drop=True)
    labels = pd.Series(CLASSES, pd.Index(ROWS.index, name="id"))
    assert read(None, feat, labels)[0].key_columns == {"nodes": "id"}


def test_shuffled_keys_of_any_name_are_found_by_the_edges():
    feat = ROWS.assign(z=ROWS.index).iloc[ORDER].reset_index(drop=True)
    assert read(NUMBERED, feat, CLASSES[ORDER])[0].key_columns == {"nodes": "z"}
    with pytest.raises(ValueError, match="row numbers and its column 'z'"):
        read(NUMBERED[:3], feat, CLASSES[ORDER])


SOME = pd.Series(CLASSES)[1:-1]
FROM_ONE = ROWS.assign(id=ROWS.index + 1)
INDEXED = {
    "keys": (NUMBERED + 1, SOME.set_axis(SOME.index + 1)),
    "named labels by key": (NUMBERED + 1, SOME.set_axis(SOME.index + 1).rename("y")),
    "rows": (NUMBERED + 1, SOME),
    "named keys": (NUMBERED[:3] + 1, SOME.set_axis(SOME.index + 1).rename_axis("customer")),
    "a popped column": (NUMBERED[:3] + 1, SOME.rename("y")),
}


@pytest.mark.parametrize(("graph", "labels"), INDEXED.values(), ids=INDEXED)
def test_labels_whose_index_fits_both_rows_and_keys_find_their_rows(graph, labels):
    schema, data = read(graph, FROM_ONE[["id"]], labels)
    for found in (data, schema.read(graph, FROM_ONE[["id"]], None)):
        known = label_table(labels, found.target.nodes, "labels").iloc[:, 0].dropna()
        assert known.to_dict() == SOME.to_dict()


def test_such_labels_are_refused_if_nothing_decides():
    nodes = read(NUMBERED[:3] + 1, FROM_ONE[["id"]], SOME)[1].target.nodes
    with pytest.raises(ValueError, match="labels's index could name its 88 rows"):
        label_table(SOME, nodes, "labels")


def test_labels_may_share_an_index_that_repeats():
    index = np.arange(N) % 50
    labels = pd.Series(CLASSES, index)
    nodes = read(LINKS, TABLE.reset_index().set_axis(index), labels)[1].target.nodes
    assert label_table(labels, nodes, "labels")[0].tolist() == [*CLASSES]


@pytest.mark.parametrize("names", [["index", "uid", "item"], ["review_id", "user", "item"]])
def test_an_edges_own_number_is_no_node_without_a_table(names):
    reviews = pd.DataFrame(dict(zip(names, [range(E), COUNTS, LINKS["to"]], strict=True)))
    key = "user", "rated", "film"
    for table in (reviews, reviews.iloc[:, [0, 2, 1]]):
        assert read({key: table}, {"film": TABLE}, {"film": NAMES})[0].ends == {key: (*names[1:],)}


def test_a_foreign_key_may_list_several():
    feat = {"film": TABLE[:3].assign(by=[[7, 8], None, [8]]), "who": TABLE[:2].set_axis([7, 8])}
    edges = read({("film", "by", "who"): "by"}, feat, {"film": NAMES[:3]})[1].edges
    assert (edges.src.tolist(), edges.dst.tolist()) == ([0, 0, 2], [3, 4, 4])


def test_a_missing_weight_counts_as_the_median():
    links = LINKS[:4].assign(weight=[1, np.nan, 2, 9])
    for name in (None, "weight"):
        assert Schema.infer(links, TABLE, NAMES, name)[1].edges.weight.tolist() == [1, 2, 2, 9]


DATES = pd.date_range("2020", periods=N, name="date")
DATED = {
    "a shuffle of the rows": ROWS.assign(date=ORDER),
    "the row numbers": ROWS.assign(date=ROWS.index),
    "categories": ROWS.assign(date=pd.Categorical(DATES.strftime("%Y-%m-%d"))),
    "an index that repeats": ROWS.set_axis(DATES[np.arange(N) // 2]),
}


@pytest.mark.parametrize("feat", DATED.values(), ids=DATED)
def test_the_time_is_found_and_is_never_the_keys(feat):
    dates = feat.reset_index()["date"]
    schema, data = read(
        NUMBERED.assign(Date=dates[EDGES[0]].to_numpy()), feat, CLASSES, time="date"
    )
    assert schema.key_columns == {"nodes": None}
    assert pd.Series(data.target.time).rank().equals(dates.astype(object).rank())
    assert next(iter(data.relations.values())).time.equal(data.target.time[EDGES[0]])


def test_a_heterogeneous_graph_holds_its_own_time():
    graph, key = HeteroData(), ("a", "to", "b")
    graph["a"].x, graph["a"].time, graph["b"].num_nodes = torch.eye(3), torch.tensor([5, 3, 4]), 2
    graph[key].edge_index, graph[key].time = torch.tensor([[0, 1], [1, 0]]), torch.tensor([7, 8])
    data = read(graph, None, {"a": [0, 1, 0]}, time="time")[1]
    assert (data.target.time.tolist(), data.relations[key].time.tolist()) == ([5, 3, 4], [7, 8])


GHOSTS = pd.concat([LINKS, pd.DataFrame({"from": ["n00", "x", None], "to": ["x", "y", "n00"]})])
REFUSED = {
    r"2 of its \d+ rows name none.*unknown_nodes": (GHOSTS, TABLE),
    "'src' holds keys as floats": (NUMBERED.map(LONG.item).astype(float), ROWS.set_axis(LONG)),
    "'dst' holds keys as floats": (NUMBERED.assign(dst=LONG[EDGES[1]].astype(float)), None),
    "'calls'.*not clear which two": (
        inserted(NUMBERED.set_axis([*"ab"], axis=1), 1, "calls", COUNTS),
        ROWS,
    ),
    "'y'.*not clear which two": (inserted(NUMBERED, 1, "", DAYS).set_axis([*"xyz"], axis=1), ROWS),
    "index and its column 'id'": (NUMBERED, shuffled(ROWS.assign(id=ROWS.index[::-1]))),
    "column 'id' is a shuffle": (EDGES, ROWS.assign(id=ROWS.index[::-1])),
    "column 'id' repeats the key 1": (NUMBERED, ROWS.assign(id=[1, *range(N)[:0:-1]])),
    "up to 1,000,000,000": (np.array([[0, 1], [1, 10**9]]), None),
    "up to 1,000,000,001": (pd.DataFrame([[0, 1], [1, 10**9 + 1]]), None),
    "out of order": (nx.Graph(EDGES.T.tolist()), None),
}


@pytest.mark.parametrize(("message", "given"), REFUSED.items(), ids=REFUSED)
def test_a_doubtful_join_is_refused(message, given):
    with pytest.raises(ValueError, match=message):
        read(*given, CLASSES)


def test_edges_to_unknown_nodes_may_be_dropped():
    ghosts = GHOSTS.assign(weight=1 + np.arange(E + 3), kind="call")[::-1]
    schema, data = read(ghosts, unknown_nodes="drop")
    (relation,) = schema.read(ghosts, TABLE, None).relations.values()
    assert relation.edges.weight.tolist() == data.edges.weight.tolist() == [*range(E, 0, -1)]
    assert len(relation.columns) == len(relation.index) == E
    assert (
        read(nx.DiGraph(GHOSTS[:-1].to_numpy().tolist()), unknown_nodes="drop")[1].edges.n_edges
        == E
    )


@pytest.mark.parametrize("feat", [TABLE, TABLE.reset_index()], ids=["index", "column"])
def test_unknown_nodes_may_be_added(feat):
    model = estimator(cv=2, unknown_nodes="add").fit(GHOSTS, feat, CLASSES, TRAIN)
    predicted = model.predict(GHOSTS, feat)
    assert predicted.index[N:].tolist() == ([N, N + 1] if "id" in feat else ["x", "y"])
    assert model.score(GHOSTS, feat, CLASSES, ~TRAIN) > 0.8


@pytest.mark.parametrize("kind", [nx.Graph, nx.DiGraph, nx.MultiGraph, nx.MultiDiGraph])
def test_networkx_views_are_read_as_their_copies_are(kind):
    graph = kind([(u, v, {"weight": int(u[1:]) + int(v[1:])}) for u, v in LINKS.to_numpy()])
    views = [graph.subgraph(KEYS[:30]), graph.to_undirected(as_view=True)]
    views += [graph.to_directed(as_view=True), nx.restricted_view(graph, KEYS[:2], [])]
    for view in [*views, *([graph.reverse(copy=False)] if graph.is_directed() else [])]:
        feat, weight = TABLE.loc[list(view)], 1.0 + np.arange(view.number_of_edges())
        for given in (None, weight):
            found = Schema().read(view, feat, given).edges
            expected = Schema().read(view.copy(), feat, given).edges
            assert found.merged().keys.equal(expected.merged().keys)
            assert found.weight.unique().equal(expected.weight.unique())


def test_networkx_views_of_nodes_are_labels_and_masks():
    graph = nx.Graph(LINKS.to_numpy().tolist())
    nx.set_node_attributes(graph, dict(NAMES), "kind")
    labels, mask = graph.nodes(data="kind"), graph.subgraph(KEYS[TRAIN]).nodes
    for feat in (TABLE, None):
        nodes = read(graph, feat, labels)[1].target.nodes
        encoder, (train, *_) = read_targets(nodes, Labelling(labels, mask, are_values=False))
        assert sorted(encoder.decode(train.labels)) == sorted(NAMES[TRAIN])


UNTIDY = [[name, name, name.upper(), f"{name} "][row % 4] for row, name in enumerate(NAMES)]


def test_a_class_may_be_spelled_in_several_ways_unless_it_is_declared():
    encoder, (train, *_) = targets(UNTIDY)
    assert (encoder.names.tolist(), train.labels.tolist()) == (["ant", "bee", "cat"], [*CLASSES])
    assert read_scored(Nodes(N), encoder, UNTIDY, None, None).labels.tolist() == [*CLASSES]
    assert len(targets(pd.Categorical(UNTIDY))[0].names) == 9


def test_arrows_nan_is_no_class():
    pyarrow = pytest.importorskip("pyarrow")
    cells = pd.arrays.ArrowExtensionArray(pyarrow.array(np.where(TRAIN, CLASSES, np.nan)))
    assert targets(pd.Series(cells))[0].names.tolist() == [0, 1, 2]


def test_targets_may_be_text():
    texts = ["n/a", *(f"${value:,.6f}" for value in VALUES[1:])]
    np.testing.assert_allclose(targets(texts, None, True)[1].train.labels[:, 0], VALUES[1:])


NORMAL = np.random.default_rng(0).normal(size=N)
DOUBTFUL = {
    "-1 in 15 rows": (np.where(TRAIN, np.where(np.arange(N) < 30, -1, CLASSES + 1), np.nan), False),
    "'unknown' in 45 rows": (np.where(TRAIN, NAMES, "unknown"), False),
    "'Aa' in 30 rows": (np.array(["AA", "Aa", "bb"])[CLASSES], False),
    "90 classes among 90 labels": (np.arange(N), False),
    "-999 in 1 rows": ([-999, *VALUES[1:] - 1010], True),
    "99999 in 2 rows": ([99999, 99999, *VALUES[2:]], True),
    "-9998 in 2 rows": ([-9998, -9998, *NORMAL[2:]], True),
    "-888 in 2 rows": ([-888, -888, *NORMAL[2:]], True),
    "-100 in 2 rows": ([-100, -100, *NORMAL[2:]], True),
    "99 in 1 rows": ([99, *1 + np.arange(N - 1) % 5], True),
    "-1 in 45 rows": (np.where(TRAIN, VALUES, -1), True),
}


@pytest.mark.parametrize(("message", "given"), DOUBTFUL.items(), ids=DOUBTFUL)
def test_doubtful_labels_are_refused(message, given):
    with pytest.raises(ValueError, match=f"(labels|targets) holds {message}"):
        targets(given[0], None, given[1])


@pytest.mark.parametrize(
    "values", [[999, *range(N * 5)[5::5]], np.arange(N) % 9 - 1, VALUES - 1010]
)
def test_real_targets_are_no_sentinels(values):
    assert len(targets(values, None, True)[1].train.ids) == N


def test_long_tails_hold_no_sentinels():
    random = np.random.default_rng(0)
    counts, prices = random.poisson(np.exp(0.8 * NORMAL)), np.exp(3 + 0.8 * NORMAL).round()
    samples = [np.append(99, counts), np.append(999, prices)]
    for _ in range(30):
        samples += [100 * random.pareto(0.7, N), 100 * random.standard_cauchy(N)]
        samples += [random.lognormal(5, 3, N) * (random.random(N) < 0.2)]
    for values in samples:
        check_no_sentinel(values.round(), has_mask=False)


def test_a_learner_refuses_a_sentinel_and_the_target_among_the_features():
    with pytest.raises(ValueError, match="holds -999 in 1 rows"):
        LAG(5, 1, likelihood="regression").fit(EDGES, FEAT, np.append(-999, VALUES[1:]), TRAIN)
    feat = ROWS.assign(y=CLASSES)
    with pytest.raises(ValueError, match="feat's column 'y' gives"):
        LAG(6, 3).fit(EDGES, feat, feat["y"], TRAIN)


LEAKS = {
    "hidden": (NAMES.where(TRAIN), True),
    "recoded": (pd.Series(CLASSES, KEYS).where(TRAIN), True),
    "filled": (NAMES.where(TRAIN, "?"), True),
    "whole": (NAMES.rename("y"), True),
    "nullable": (NAMES.where(TRAIN).astype("string"), True),
    "nullable with gaps elsewhere": (NAMES.astype("string").where(np.arange(N) % 3 != 1), False),
    "another column that agrees": (NAMES, False),
    "gaps elsewhere": (NAMES.where(np.arange(N) % 3 > 0), False),
}


@pytest.mark.parametrize(("column", "is_leak"), LEAKS.values(), ids=LEAKS)
def test_the_target_is_left_out_of_the_features(column, is_leak):
    name, labels = column.name or "x", NAMES.where(TRAIN).rename("y")
    schema, data = read(feat=TABLE.assign(**{name: column}), labels=labels)
    schema, data = schema.without_leaks(data, labels, targets(labels.to_numpy())[1].train.ids)
    assert schema.left_out == [name] * is_leak
    assert (name in data.target.columns) != is_leak


PRICE, EVERY = pd.Series(np.exp(NORMAL), KEYS, name="x"), np.ones(N, bool)
CODED = {
    "unnamed, in a fold": (
        NAMES.where(np.arange(N) < 60),
        NAMES.to_numpy(),
        np.arange(N) < 30,
        True,
    ),
    "unnamed and whole": (NAMES, NAMES.to_numpy(), TRAIN, True),
    "flags": (NAMES.where(CLASSES == 0, "no"), (NAMES == "ant").rename("x"), EVERY, True),
    "a logarithm": (PRICE, np.log(PRICE), TRAIN, True),
    "zeros elsewhere": (PRICE.where(TRAIN, 0), np.log(PRICE).to_numpy(), TRAIN, True),
    "bands": (PRICE.where(TRAIN, 0), (PRICE > 1).to_numpy(), TRAIN, True),
    "words elsewhere": (
        PRICE.astype(object).where(TRAIN, "unknown"),
        -PRICE.to_numpy(),
        TRAIN,
        True,
    ),
    "recoded, with a word": (NAMES.where(TRAIN, "unknown"), CLASSES, TRAIN, True),
    "a threshold": (PRICE, PRICE > 1, TRAIN, False),
    "a threshold on all rows": (PRICE, PRICE > 1, EVERY, False),
    "a formula": (PRICE, 2 * PRICE.to_numpy() + 1, EVERY, False),
    "a rule": (NAMES, CLASSES, TRAIN, False),
}


@pytest.mark.parametrize(("column", "labels", "mask", "is_leak"), CODED.values(), ids=CODED)
def test_a_recoded_target_is_left_out_and_an_honest_rule_stays(column, labels, mask, is_leak):
    schema, data = read(feat=TABLE.assign(x=column), labels=labels)
    ids = torch.tensor(np.flatnonzero(mask))
    assert schema.without_leaks(data, labels, ids)[0].left_out == ["x"] * is_leak


def test_the_target_is_left_out_of_the_edges_and_of_other_tables():
    hidden, ids = NAMES.where(TRAIN), torch.tensor(np.flatnonzero(TRAIN))
    schema, data = read(LINKS.assign(x=hidden.to_numpy()[EDGES[0]], calls=COUNTS), labels=hidden)
    assert schema.without_leaks(data, hidden, ids)[0].left_out == [("edges", "x")]
    feat = {"user": TABLE, "form": ROWS.assign(user=KEYS, x=hidden.to_numpy())}
    schema, data = read({("form", "of", "user"): "user"}, feat, {"user": hidden})
    assert schema.without_leaks(data, hidden, ids)[0].left_out == [("form", "x")]
