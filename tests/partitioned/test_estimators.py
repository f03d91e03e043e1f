"""The estimators on Dask tables, under the local scheduler."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import torch

from dgl_bayes_gsl import NodeClassifier
from dgl_bayes_gsl.data.schema import Schema
from dgl_bayes_gsl.estimators import on_dask
from dgl_bayes_gsl.partitioned import sampling
from dgl_bayes_gsl.partitioned.alignment import by_row, mask_by_row
from dgl_bayes_gsl.partitioned.parts import Parts
from dgl_bayes_gsl.partitioned.rows import taken
from dgl_bayes_gsl.partitioned.source import Source
from dgl_bayes_gsl.partitioned.tables import Table
from tests.estimators import data
from tests.estimators.data import FLAGS, KEYS, LINKS, NAMES, TABLE, TRAIN, VALUES, N, shuffled
from tests.partitioned.data import as_parquet, assert_same_table, quick, reordered, shop, split

KNOWN = NAMES[TRAIN]
_random = np.random.default_rng(0)
RICH_LINKS = pd.concat([LINKS, LINKS[:20]], ignore_index=True).assign(
    weight=lambda t: np.where(t.index % 9 == 0, np.nan, _random.exponential(size=len(t))),
    kind=lambda t: _random.choice(["calls", "pays"], len(t)),
    minutes=lambda t: _random.normal(size=len(t)),
)
RICH_TABLE = TABLE.assign(
    a=TABLE["a"].where(TABLE["b"] < 1),
    town=_random.choice(["x", "y", "z"], N),
    note=[f"likes {name} and topic{row % 40} very much indeed" for row, name in enumerate(KEYS)],
)
BOTH_WAYS = pd.concat([LINKS, LINKS.set_axis(["to", "from"], axis=1)]).drop_duplicates()
INPUTS = {
    "directed": (LINKS, TABLE),
    "undirected": (BOTH_WAYS, TABLE),
    "rich": (RICH_LINKS, RICH_TABLE),
    "signed": (LINKS.assign(weight=np.where(LINKS.index % 5, 2.0, -1.0)), TABLE),
    "no graph": (None, RICH_TABLE),
}


@pytest.fixture(scope="module")
def model():
    return quick().fit(split(LINKS), split(TABLE), KNOWN)


def assert_same_blocks(model, graph, feat):
    """In memory and by partition, where the fitted nodes need not come first."""
    labels = model.ensemble_.reference.labels
    found = on_dask.read_predictions(model, (split(graph), split(feat), None)).features
    with model._answer(graph, feat, None) as (_, predictions):
        expected = predictions.features.blocks(labels)
        blocks = found.blocks(labels)
        assert [*blocks] == [*expected]
        rows = taken([block.values for block in blocks.values()], torch.arange(found.count))
        for name, own in zip(blocks, rows, strict=True):
            wanted = predictions.in_users_order(expected[name].values)
            torch.testing.assert_close(own, wanted, rtol=1e-4, atol=1e-5, msg=name)


@pytest.mark.parametrize("name", INPUTS)
def test_a_model_from_memory_has_the_same_blocks_and_probabilities_on_dask(name):
    graph, feat = INPUTS[name]
    model = quick().fit(graph, feat, KNOWN)
    # Later, with the rows in another order, a new node, and each edge listed once.
    feat = shuffled(pd.concat([feat, feat[:1].set_axis(["new"])]))
    if graph is not None:
        graph = graph[graph["from"] < graph["to"]] if name == "undirected" else graph
        graph = shuffled(pd.concat([graph, graph[1:3].assign(to="new")], ignore_index=True))
    assert_same_blocks(model, graph, feat)
    assert_same_table(
        model.predict_proba(split(graph), split(feat)), model.predict_proba(graph, feat)
    )


@pytest.mark.parametrize("name", ["undirected", "rich", "signed", "no graph"])
def test_a_fit_on_dask_reads_the_tables_as_in_memory_and_predicts_there(name, tmp_path):
    graph, feat = INPUTS[name]
    model = quick().fit(split(graph), split(feat), split(KNOWN))
    rival = quick(members=["process"]).fit(graph, feat, KNOWN)
    assert model.report().read_as == rival.report().read_as
    assert model.report().views.keys() == {n for n in rival.report().views if "position" not in n}
    model.save(tmp_path / "model")
    expected = NodeClassifier.load(tmp_path / "model").predict_proba(graph, feat)
    assert_same_table(model.predict_proba(split(graph), split(feat)), expected)


@pytest.mark.parametrize("time", [None, "year"])
def test_linked_tables_with_and_without_time(time):
    graph, feat, values = shop()
    model = quick("values", ["process"])
    model.fit(split(graph), split(feat), {"product": values[::2]}, time=time)
    assert_same_blocks(model, graph, feat)
    assert model.score(graph, feat, values[1::2]) > 0.3
    assert model.report().relations.index[0] == "rated"


def test_the_default_fit_is_accurate_and_says_what_it_left_out(tmp_path):
    edges = as_parquet(LINKS, tmp_path / "edges")
    nodes = as_parquet(TABLE.assign(name=NAMES.where(TRAIN)).reset_index(), tmp_path / "nodes")
    feat = nodes.drop(columns="name")
    model = data.as_it_ships().fit(edges, feat, nodes["name"])
    assert model.report().left_out == ["lag", "depth", "trusted_process"]
    assert "'lag', 'depth' and 'trusted_process', which need the whole graph" in str(model.report())
    assert model.feature_names_in_.tolist() == [*TABLE]
    assert model.score(edges, feat, NAMES[~TRAIN]) > 0.9
    # Each file counts its rows from 0, and so do the results.
    expected = model.predict(LINKS, TABLE).set_axis(nodes.compute().index)
    assert_same_table(model.predict(edges, feat), expected)


@pytest.mark.parametrize("cuts", [(), (0.5,), np.linspace(0, 1, 12)], ids=len)
def test_no_answer_depends_on_the_partitions(model, cuts):
    graph, feat = split(LINKS, cuts), split(TABLE, cuts)
    for method in (model.predict, model.predict_proba, model.predict_set):
        assert method(graph, feat).npartitions == feat.npartitions
        assert_same_table(method(graph, feat), method(LINKS, TABLE))
    for pair in zip(model.uncertainty(graph, feat), model.uncertainty(LINKS, TABLE), strict=True):
        assert_same_table(*pair)


def test_the_fit_does_not_depend_on_the_partitions_either(model):
    other = quick().fit(split(LINKS, ()), TABLE, KNOWN)
    np.testing.assert_allclose(*(m.predict_proba(LINKS, TABLE) for m in (model, other)), atol=1e-4)


def test_values_and_several_labels():
    graph, feat = split(LINKS), split(TABLE)
    values, flags = pd.Series(VALUES, KEYS), pd.DataFrame(FLAGS, KEYS, ["p", "q"])
    model = quick("values").fit(graph, feat, split(values), split(pd.Series(TRAIN, KEYS)))
    both = (model.predict(*inputs, return_std=True) for inputs in ((graph, feat), (LINKS, TABLE)))
    for pair in zip(*both, strict=True):
        assert_same_table(*pair)
    assert_same_table(model.predict_interval(graph, feat), model.predict_interval(LINKS, TABLE))
    options = {"mask": KEYS[~TRAIN], "sample_weight": values}
    assert model.score(graph, feat, split(values), **options) == pytest.approx(
        model.score(LINKS, TABLE, values, **options), abs=1e-4
    )
    model = quick(members=["process"]).fit(graph, feat, split(flags[TRAIN]))
    assert_same_table(model.predict(graph, feat), model.predict(LINKS, TABLE))


def test_another_graph_and_drifted_columns_get_the_answers_that_they_get_in_memory(model):
    edges, feat, _ = data.planted(seed=5)
    other = pd.DataFrame(edges.T), pd.DataFrame(feat, columns=TABLE.columns)
    drifted = LINKS[::3], TABLE + np.array([1.0, 1.0, 0, 0, 0], np.float32)
    for inputs in (other, drifted):
        assert_same_table(model.predict_proba(*map(split, inputs)), model.predict_proba(*inputs))


def test_a_fit_on_a_sample_of_the_nodes_and_of_the_labels(monkeypatch):
    monkeypatch.setattr(sampling, "SAMPLED_ROWS", 60)
    monkeypatch.setattr(sampling, "MAX_LABELS", 50)
    monkeypatch.setattr(sampling, "_EDGES", 30)
    edges, feat, classes = data.planted(n=600)
    graph, feat = pd.DataFrame(edges.T), pd.DataFrame(feat)
    labels = np.where(np.arange(600) % 8 == 0, classes, -1)
    model = quick().fit(split(graph), split(feat), split(pd.Series(labels)))
    assert model.report().n_unused_labels == 25
    assert len(model.feature_encoder_.nodes.keys[0]) <= 110
    assert_same_table(
        model.predict_proba(split(graph), split(feat)), model.predict_proba(graph, feat)
    )
    assert model.score(split(graph), split(feat), classes, labels < 0) > 0.85


def test_labels_in_every_form_are_lined_up_alike(tmp_path):
    table = TABLE.reset_index().assign(name=NAMES.where(TRAIN).to_numpy(), known=TRAIN)
    nodes = as_parquet(table, tmp_path / "nodes")
    forms = [
        (nodes["name"],),
        (nodes[nodes["known"]]["name"],),
        (split(shuffled(KNOWN)),),
        (KNOWN.to_dict(),),
        (nodes["name"].compute(),),
        (NAMES.to_numpy(), nodes["known"]),
        (NAMES, KEYS[TRAIN].tolist()),
    ]
    feat = nodes.drop(columns=["name", "known"])
    target = Source.open(Schema(), split(LINKS), feat, None, None).target
    for labels, *masks in forms:
        found = by_row(target, labels, "labels").sort_index()
        for mask in masks:
            found = found[mask_by_row(target, mask, "mask").index]
        assert found.to_dict() == table["name"].dropna().to_dict()


def test_labels_stay_with_their_rows_however_a_shuffle_orders_them():
    table = reordered(split(TABLE.assign(name=NAMES).reset_index()))
    feat, graph = table.drop(columns="name"), split(LINKS)
    model = quick(members=["process"]).fit(graph, feat, table["name"])
    given = model.doubtful_labels().given
    assert given.to_dict() == NAMES.to_dict()
    assert model.score(graph, feat, table["name"]) == model.score(LINKS, TABLE, NAMES) > 0.9
    # The same where the tables are collected.
    model = quick(members=["process"]).fit(data.EDGES[:, :0], feat[[*TABLE]], table["name"])
    assert model.report().expected_score.value > 0.55


def test_labels_whose_index_counted_the_rows_of_each_file_are_refused(tmp_path):
    nodes = as_parquet(TABLE.assign(name=NAMES.where(KEYS > "n80")).reset_index(), tmp_path / "n")
    for labels in (nodes["name"].dropna().compute(), nodes.partitions[1]["name"]):
        with pytest.raises(ValueError, match="does not show which of feat's 90 rows"):
            quick().fit(split(LINKS), nodes.drop(columns="name"), labels)


def test_a_partition_that_comes_back_in_another_order_is_refused(monkeypatch):
    """Without being held, it is computed anew, as it is when its worker has died."""
    monkeypatch.setattr(Parts, "kept_together", list)
    assert len(Table.of(split(TABLE)).collected()) == N
    with pytest.raises(ValueError, match="came back with other rows or in another order"):
        Table.of(reordered(split(TABLE))).collected()


def test_fewer_rows_than_parts(model):
    assert_same_table(
        model.predict_proba(split(LINKS[:0]), split(TABLE[:2])),
        model.predict_proba(LINKS[:0], TABLE[:2]),
    )


def test_a_column_that_gives_the_labels_away_is_left_out():
    feat = split(TABLE.assign(name=NAMES.where(TRAIN)))
    assert quick(members=["process"]).fit(split(LINKS), feat, feat["name"]).schema_.left_out == [
        "name"
    ]


def test_nodes_that_only_the_edges_name():
    graph, feat = split(LINKS), split(TABLE.drop(KEYS[[1, 3]]))
    count = LINKS["from"].isin(KEYS[[1, 3]]).sum()
    with pytest.raises(
        ValueError, match=rf"column 'from' names .* \({count} of its {len(LINKS)} rows"
    ):
        quick().fit(graph, feat, KNOWN)
    for choice, given, n_rows in [("drop", feat, N - 2), ("add", feat, N), ("refuse", None, N)]:
        model = quick(members=["process"], unknown_nodes=choice).fit(graph, given, KNOWN)
        found = model.predict_proba(graph, given).compute()
        expected = model.predict_proba(LINKS, None if given is None else given.compute())
        assert len(found) == len(expected) == n_rows
        np.testing.assert_allclose(found.loc[expected.index], expected, atol=1e-4)


def test_a_model_with_networks_collects_the_tables_up_to_a_limit(monkeypatch):
    with data.few_epochs():
        model = quick(members=["lag"]).fit(LINKS, TABLE, KNOWN)
    graph, feat = split(LINKS), dd.from_pandas(TABLE.sort_index(), 4)
    found = model.predict_proba(graph, feat)
    assert found.divisions == feat.divisions
    assert_same_table(found, model.predict_proba(LINKS, TABLE.sort_index()))
    assert model.explain(graph, feat, KEYS[1]).columns.equals(
        model.explain(LINKS, TABLE.sort_index(), KEYS[1]).columns
    )
    monkeypatch.setattr(on_dask, "MAX_COLLECTED_ROWS", 100)
    with pytest.raises(ValueError, match=r"needs the whole graph.*limit for that is 100"):
        model.predict(graph, feat)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"feat": pd.concat([TABLE, TABLE[:2]])}, "repeats the key .*: 2 rows"),
        ({"labels": KNOWN.rename({KEYS[0]: "nobody"})}, "labels's index names 'nobody'"),
        ({"labels": KNOWN.to_numpy()}, f"a row for each of {N} nodes"),
        ({"edge_weight": np.ones(len(LINKS))}, "must be the name of a column"),
        ({"edge_weight": "minutes"}, "edge_weight is 'minutes', but graph has"),
        ({"members": ["lag"]}, "'lag' needs the whole graph"),
        ({"feat": TABLE[:0]}, "has no rows"),
    ],
)
def test_bad_input_is_refused(changes, message):
    given = {"graph": LINKS, "feat": TABLE, "labels": KNOWN, "members": ["process"]} | changes
    model = quick(members=given.pop("members"))
    with pytest.raises((ValueError, TypeError), match=message):
        model.fit(**split(given))


def test_later_input_is_checked_before_the_work(model):
    with pytest.raises(ValueError, match="lacks the column 'a'"):
        model.predict(split(LINKS), split(TABLE.drop(columns="a")))
    with pytest.raises(ValueError, match="another unit"):
        model.predict(split(LINKS), split(TABLE.assign(a=1000 * TABLE["a"])))
    with pytest.raises(ValueError, match="coverage must lie"):
        model.predict_set(split(LINKS), split(TABLE), 2)


def test_a_pickle_holds_none_of_the_tables(model):
    assert b"partitioned" not in pickle.dumps(model)
