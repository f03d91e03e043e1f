"""Input as users have it must read as clean input does, or be refused by name."""

import datetime
import decimal
import enum

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch

from dgl_bayes_gsl.data.labelled_nodes import Labelling, read_targets
from dgl_bayes_gsl.data.nodes import Nodes
from dgl_bayes_gsl.data.schema import Schema
from dgl_bayes_gsl.features.tables import TableEncoder
from tests.estimators.data import (
    CLASSES,
    EDGES,
    FEAT,
    FLAGS,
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

ROWS = np.flatnonzero(TRAIN)
Colour = enum.Enum("Colour", "BLUE GREEN RED")


def read(graph=LINKS, feat=TABLE, labels=NAMES, mask=None, edge_weight=None, sample_weight=None):
    """What a fit would be given: its edges, its features and its labels."""
    _, data = Schema.infer(graph, feat, labels, edge_weight)
    given = Labelling(labels, mask, sample_weight=sample_weight)
    encoder, targets = read_targets(data.target.nodes, given)
    return data.edges, encoder, targets.train


def pairs(graph):
    edges = graph.cleaned(symmetric=True)
    return torch.stack([edges.src, edges.dst]).T.tolist()


def networkx_graph(keys, order=None):
    graph = nx.Graph()
    graph.add_nodes_from(keys if order is None else [keys[row] for row in order])
    graph.add_edges_from((keys[i], keys[j]) for i, j in EDGES.T)
    return graph


def test_tables_give_what_arrays_give_under_their_own_names(plain, tabular):
    found = tabular.predict_proba(LINKS, TABLE)
    assert found.index.equals(KEYS)
    assert found.columns.tolist() == tabular.classes_.tolist() == ["ant", "bee", "cat"]
    np.testing.assert_array_equal(found, plain.predict_proba(EDGES, FEAT))
    assert tabular.predict(LINKS, TABLE).tolist() == found.idxmax(axis=1).tolist()
    assert tabular.doubtful_labels().ids.equals(KEYS[plain.doubtful_labels().ids])
    columns = [*tabular.doubtful_labels()[1:], *tabular.uncertainty(LINKS, TABLE)]
    names = ["given", "suggested", "doubt", "entropy", "mutual_information"]
    assert pd.concat(columns, axis=1).columns.tolist() == names
    assert tabular.next_to_label(LINKS, TABLE, 3).equals(KEYS[plain.next_to_label(EDGES, FEAT, 3)])
    assert tabular.score(LINKS, TABLE, shuffled(NAMES)) == plain.score(EDGES, FEAT, CLASSES)


def test_rows_and_columns_are_matched_by_name(tabular):
    moved = shuffled(TABLE)[list("ecabd")].assign(extra="unused")
    expected = tabular.predict_proba(LINKS, TABLE).loc[moved.index]
    pd.testing.assert_frame_equal(tabular.predict_proba(shuffled(LINKS), moved), expected)


def test_moved_rows_under_an_unmoved_edge_index_are_refused(tabular):
    for change in (0, 0.01):
        with pytest.raises(ValueError, match="rows have moved"):
            tabular.predict(EDGES, shuffled(TABLE) + change)
    with pytest.raises(ValueError, match="sort_index"):
        read(EDGES, shuffled(pd.DataFrame(FEAT)), CLASSES)


KINDS_OF_KEYS = {
    "large numbers": pd.Index(10**15 + 3 * np.arange(N)[::-1]),
    "from one": pd.RangeIndex(1, N + 1),
    "categories": pd.CategoricalIndex(KEYS),
    "nullable": pd.Index(5 + np.arange(N), dtype="Int64"),
    "dates": pd.date_range("2020-01-01", periods=N, tz="Europe/Paris"),
    "pairs": pd.MultiIndex.from_product([["x", "y"], range(N // 2)]),
    "mixed": pd.Index([key if row % 2 else row for row, key in enumerate(KEYS)]),
}


@pytest.mark.parametrize("has_features", [True, False])
@pytest.mark.parametrize("keys", KINDS_OF_KEYS.values(), ids=KINDS_OF_KEYS)
def test_any_keys_name_the_nodes(keys, has_features):
    flat = keys.to_flat_index()
    links = pd.DataFrame({"u": flat[EDGES[0]], "v": flat[EDGES[1]]})
    feat = TABLE.set_axis(keys) if has_features else None
    labels = shuffled(pd.Series(CLASSES, keys))
    nodes = Schema.infer(links, feat, labels, None)[1].target.nodes
    graph, _, train = read(links, feat, labels, list(keys[ROWS]))
    assert nodes.at(graph.src).tolist() == keys[EDGES[0]].tolist()
    found = dict(zip(nodes.at(train.ids), train.labels.tolist(), strict=True))
    assert found == dict(zip(keys[ROWS], CLASSES[ROWS], strict=True))


def hidden(labels, missing):
    return [label if is_known else missing for label, is_known in zip(labels, TRAIN, strict=True)]


PARTLY_KNOWN = {
    "only the labelled": shuffled(NAMES[TRAIN]),
    "a dict": NAMES[TRAIN].to_dict(),
    "one column": shuffled(NAMES[TRAIN]).to_frame(),
    "NaN": shuffled(NAMES.where(TRAIN)),
    "None": hidden(NAMES, None),
    "NaN in a list": hidden(NAMES, np.nan),
    "blank": np.array(hidden(NAMES, " ")),
    "empty": np.array(hidden(NAMES, "")),
    "bytes": np.array(hidden(NAMES, "")).astype("S"),
    "nullable text": NAMES.where(TRAIN).astype("string"),
    "categorical": pd.Categorical(hidden(NAMES, None), ["unused", "cat", "bee", "ant"]),
    "nullable integers": pd.array(hidden(CLASSES, None), "Int64"),
    "floats": np.where(TRAIN, CLASSES, np.nan),
    "float16": np.where(TRAIN, CLASSES, np.nan).astype(np.float16),
    "half stars": np.where(TRAIN, CLASSES / 2, np.nan),
    "bfloat16": torch.tensor(np.where(TRAIN, CLASSES, np.nan)).bfloat16(),
    "-1": np.where(TRAIN, CLASSES, -1),
    "-1 in a column": torch.tensor(np.where(TRAIN, CLASSES, -1))[:, None],
    "-1 beside text": hidden(NAMES, -1),
    "a list of tensors": list(torch.tensor(np.where(TRAIN, CLASSES, -1))),
    "masked": np.ma.masked_array(CLASSES, ~TRAIN),
    "tuples": hidden([("kind", int(number)) for number in CLASSES], None),
    "unordered": hidden([list(Colour)[number] for number in CLASSES], None),
    "dates": pd.Series(pd.to_datetime(CLASSES, unit="D"), KEYS).where(TRAIN),
}


@pytest.mark.parametrize("labels", PARTLY_KNOWN.values(), ids=PARTLY_KNOWN)
def test_a_label_is_known_unless_it_is_missing(labels):
    _, _, train = read(labels=labels)
    assert train.ids.tolist() == ROWS.tolist()
    assert train.labels.tolist() == CLASSES[ROWS].tolist()


@pytest.mark.parametrize(
    "classes",
    [[False, True], [2**60 + 1, 2**60 + 2], [-1, 1], [-2, -1, 0], [1, "a"], [(1, 2), (1, 3)]],
    ids=str,
)
def test_labels_come_back_as_they_were_given(classes):
    labels = pd.Series([classes[row % len(classes)] for row in range(20)], KEYS[:20])
    _, coding, train = read(labels=labels)
    found = coding.decode(train.labels).tolist()
    assert [(type(label), label) for label in found] == [(type(x), x) for x in labels.tolist()]


@pytest.mark.parametrize("values", [VALUES, np.full(N, 3.0)], ids=["varied", "constant"])
@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_targets_may_be_in_any_unit(values, unit):
    (coding, targets), (scaled, others) = (
        read_targets(Nodes(N), Labelling(factor * values, None, are_values=True))
        for factor in (1, unit)
    )
    found, expected = (
        e.likelihood.as_numbers(t.train.labels) for e, t in [(scaled, others), (coding, targets)]
    )
    np.testing.assert_allclose(found, expected, atol=1e-6)
    np.testing.assert_allclose(scaled.likelihood.spread, unit * coding.likelihood.spread)


def test_minus_one_under_a_mask_is_a_class():
    assert read(labels=CLASSES - 1, mask=TRAIN)[1].names.tolist() == [-1, 0, 1]


SEVERAL = {
    "NaN": np.where(TRAIN[:, None], FLAGS, np.nan),
    "-1": np.where(TRAIN[:, None], FLAGS, -1),
    "booleans": shuffled(pd.DataFrame(FLAGS.astype(bool), KEYS)[TRAIN]),
    "lists": hidden(FLAGS.tolist(), [None, None]),
    "a list of arrays": list(np.where(TRAIN[:, None], FLAGS, np.nan)),
    "sparse": scipy.sparse.csr_array(np.where(TRAIN[:, None], FLAGS, -1)),
}


@pytest.mark.parametrize("labels", SEVERAL.values(), ids=SEVERAL)
def test_several_labels_a_node(labels):
    _, _, train = read(labels=labels)
    assert (train.ids.tolist(), train.labels.tolist()) == (ROWS.tolist(), FLAGS[ROWS].tolist())


FLAG_SERIES = pd.Series(TRAIN, KEYS)
MASKS = {
    "flags": TRAIN,
    "a list of flags": TRAIN.tolist(),
    "a tensor": torch.tensor(TRAIN),
    "zeros and ones": TRAIN.astype(float),
    "a shuffled Series": shuffled(FLAG_SERIES),
    "a Series of ones": shuffled(FLAG_SERIES).astype(int),
    "a partial Series": FLAG_SERIES[TRAIN],
    "nullable": shuffled(FLAG_SERIES.astype("boolean").where(TRAIN)),
    "a nullable array": pd.array(hidden(TRAIN, None), "boolean"),
    "one column": shuffled(FLAG_SERIES).to_frame(),
    "a dict": FLAG_SERIES.to_dict(),
    "keys": KEYS[ROWS][::-1],
    "a set of keys": set(KEYS[ROWS]),
    "a Series of keys": pd.Series(KEYS[ROWS]),
}


@pytest.mark.parametrize("mask", MASKS.values(), ids=MASKS)
def test_masks(mask):
    assert read(mask=mask)[2].ids.tolist() == ROWS.tolist()


def test_sample_weights_are_matched_by_key():
    weights = pd.Series(1 + np.arange(N), KEYS, dtype="Int64")[TRAIN]
    train = read(mask=TRAIN, sample_weight=shuffled(weights))[2]
    np.testing.assert_allclose(train.weight, (1 + ROWS) / (1 + ROWS).mean(), rtol=1e-6)


def test_edge_weights_by_name_and_by_index():
    links = LINKS.assign(strength=pd.array(1 + np.arange(len(LINKS)), "Int64"))
    kept = shuffled(links)[:100]
    for weight in ("strength", links["strength"], kept["strength"].to_numpy()):
        assert read(kept, edge_weight=weight)[0].weight.tolist() == kept["strength"].tolist()
    assert read(links.assign(weight=2 + links.index))[0].weight.tolist() == [*2 + links.index]


def test_the_name_of_the_edge_weights_is_remembered_and_other_weights_are_asked_for():
    links = LINKS.assign(strength=1 + np.arange(len(LINKS)))
    schema, data = Schema.infer(links, TABLE, NAMES, "strength")
    assert schema.read(links, TABLE, None).edges.weight.equal(data.edges.weight)
    with pytest.raises(ValueError, match="Pass edge_weight again"):
        schema.read(LINKS, TABLE, None)


def test_a_networkx_graph_is_matched_to_a_table_by_its_nodes():
    graph = networkx_graph(KEYS, order=range(N)[::-1])
    assert pairs(read(graph)[0]) == pairs(read()[0])


@pytest.mark.parametrize("feat", [FEAT, pd.DataFrame(FEAT), None], ids=["array", "table", "none"])
def test_labels_are_matched_to_a_networkx_graph_by_its_nodes(feat):
    for labels, mask in [
        (shuffled(NAMES), list(KEYS[ROWS])),
        (NAMES[TRAIN].to_dict(), None),
        (NAMES.reset_index(drop=True), ROWS),
    ]:
        train = read(networkx_graph(KEYS), feat, labels, mask)[2]
        assert (train.ids.tolist(), train.labels.tolist()) == (ROWS.tolist(), [*CLASSES[ROWS]])


def test_without_features_numbers_in_an_edge_table_are_rows():
    links = pd.DataFrame(EDGES.T.astype(float))
    graph, _, train = read(links, None, np.append(CLASSES, 0))
    assert (graph.n_nodes, len(train.ids), graph.dst.tolist()) == (N + 1, N + 1, [*EDGES[1]])


def encoded(fitted_on, later=None):
    encoder = TableEncoder.fit(pd.DataFrame({"x": fitted_on}), "feat")
    table = pd.DataFrame({"x": fitted_on if later is None else later})
    return encoder.encode(table, len(table), "feat").to_dense().tolist()


@pytest.mark.parametrize(
    "column",
    [
        [1.5, np.nan, 2.5, 9],
        pd.array([1.5, None, 2.5, 9], "Float64"),
        pd.array([1.5, np.nan, 2.5, 9], "Sparse[float]"),
        pd.Series([1.5, pd.NA, 2.5, 9], dtype=object),
        [decimal.Decimal("1.5"), None, decimal.Decimal("2.5"), decimal.Decimal(9)],
        ["1.5", "", "2.5", "9"],
        [1.5, " ", 2.5, 9],
    ],
)
def test_a_missing_number_is_the_median_and_is_marked(column):
    assert encoded(column) == [[1.5, 0], [2.5, 1], [2.5, 0], [9, 0]]


def test_flags_and_gaps_that_the_fit_did_not_have():
    for flags in (pd.array([True, None, False, True], "boolean"), [True, None, False, True]):
        assert encoded(flags) == [[1, 0], [1, 1], [0, 0], [1, 0]]
    assert encoded([1, 2, 6], pd.array([None, 4], "Int8")) == [[2], [4]]
    assert encoded([1, 2, 6], [None, None]) == [[2], [2]]
    assert encoded([None, None], ["text", "now"]) == [[], []]


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_categories_are_matched_by_value_and_a_new_one_is_none_of_them(dtype):
    fitted_on = pd.Series(["b", "a", None, "a", "b", ""], dtype=dtype)
    later = pd.Categorical(["new", "b", None, "a"], ["new", "b", "a"])
    assert encoded(fitted_on, later) == [[0, 0, 0], [0, 0, 1], [1, 0, 0], [0, 1, 0]]


def test_codes_survive_a_change_of_dtype():
    assert encoded(pd.Categorical([7, 7, 8, 8]), [8.0, np.nan, 7.0]) == [[0, 1], [0, 0], [1, 0]]


def test_codes_that_lost_their_zeros_are_found():
    codes = ["07", "07", "08", "08"]
    assert encoded(codes, [7, 7, 8, 8]) == encoded(pd.Categorical(codes), [7, 7, 8, 8.0])
    assert encoded(codes, [7, 7, 8, 8]) == encoded(codes) == [[1, 0], [1, 0], [0, 1], [0, 1]]
    assert encoded(["07", "07"], ["new", "new", "rare"]) == [[0]] * 3


def test_a_column_of_unique_texts_is_left_out():
    assert encoded(["Ann", "Bo", None, None]) == [[]] * 4


DAYS = pd.Series(pd.to_datetime(["1970-01-02", None, "1970-01-04", "1970-01-09"]))


@pytest.mark.parametrize(
    "later",
    [
        DAYS,
        DAYS.dt.as_unit("ms"),
        DAYS.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
        DAYS.dt.date,
        DAYS.dt.to_period("D"),
        ["1970-01-02", "", "1970-01-04T00:00", "1970-01-09 01:00+01:00"],
    ],
)
def test_dates_count_in_seconds_whatever_their_form(later):
    expected = [[86400 * day, day_is_missing] for day, day_is_missing in [(1, 0), (3, 1), (3, 0)]]
    assert encoded(DAYS, later)[:3] == encoded(later)[:3] == expected


def test_durations_and_far_dates():
    assert encoded(pd.to_timedelta([1, 2], "min")) == [[60], [120]]
    far = datetime.datetime(9999, 12, 31, tzinfo=datetime.UTC)
    assert encoded([far.date()]) == [[far.timestamp()]]


def test_a_fit_on_columns_of_every_kind():
    table = pd.DataFrame(
        {
            "town": np.array(["Oslo", "Rome", "Lima"])[CLASSES],
            "joined": pd.date_range("2020-01-01", periods=N).where(np.arange(N) % 5 > 0),
            "visits": pd.array(np.arange(N) % 7, "Int64"),
        },
        KEYS,
    )
    model = estimator(members=["process", "trees"]).fit(None, table, NAMES[TRAIN])
    assert model.score(None, table, NAMES[~TRAIN]) == 1
    newcomer = table[:1].assign(town="Bern", visits=None).set_axis(["newcomer"])
    assert model.predict_proba(None, newcomer).loc["newcomer"].max() < 0.8


def replaced(table, row, column, value):
    table = table.astype({column: object})
    table.iat[row, table.columns.get_loc(column)] = value
    return table


REVERSED = range(N)[::-1]
REFUSED = {
    "repeats the key 'n00'": {"feat": TABLE.rename({"n07": "n00"})},
    "feat's index has a missing key": {"feat": TABLE.rename({"n07": None})},
    "repeats the column 'a'": {"feat": TABLE.rename(columns={"b": "a"})},
    "infinite in column 'c'": {"feat": replaced(TABLE, 0, "c", np.inf)},
    "in column 'c'. A cell": {"feat": TABLE.assign(c=[{"a": 1}] * N)},
    "feat has no rows": {"feat": TABLE[:0]},
    r"feat must have a row.*\(90,\)": {"feat": TABLE["a"]},
    "column 'to' names 'ghost'": {"graph": replaced(LINKS, 3, "to", "ghost")},
    "column 'from' names (nan|None)": {"graph": replaced(LINKS, 3, "from", None)},
    r"graph has shape \(\d+, 1\)": {"graph": LINKS[["from"]]},
    r"graph has shape \(2, \d+\)": {"graph": pd.DataFrame(EDGES), "feat": FEAT},
    "Pass an adjacency as": {"graph": pd.DataFrame(np.eye(N, dtype=int)), "feat": FEAT},
    "graph names 'ghost'": {"graph": networkx_graph(["ghost", *KEYS[1:]])},
    "graph lists its nodes in another order": {
        "graph": networkx_graph([*map(str, range(N))], REVERSED),
        "feat": pd.DataFrame(FEAT),
    },
    "another order than feat": {
        "graph": networkx_graph(range(N), REVERSED),
        "feat": pd.DataFrame(FEAT),
    },
    "graph is None and feat": {"graph": None, "feat": None},
    "edge_weight is 'cost'": {"edge_weight": "cost"},
    "edge_weight must hold numbers": {"edge_weight": "to"},
    "edge_weight's index lacks 200": {"edge_weight": pd.Series(np.ones(200))},
    "labels's index names 'ghost'": {"labels": NAMES.rename({"n07": "ghost"})},
    "labels's index names 0": {"labels": NAMES.reset_index(drop=True)},
    "labels's index repeats": {"labels": pd.concat([NAMES, NAMES[:1]])},
    "labels's index is in another order": {
        "graph": EDGES,
        "feat": FEAT,
        "labels": shuffled(pd.Series(CLASSES)),
    },
    "90 of them are listed out of order": {
        "graph": networkx_graph(range(N), REVERSED),
        "feat": FEAT,
        "labels": pd.Series(CLASSES),
    },
    "must be a Series whose index": {"feat": None, "labels": CLASSES},
    "whose index names nodes of graph": {"feat": None, "labels": pd.Series(CLASSES)},
    r"each of 90 nodes, not shape \(45,\)": {"labels": CLASSES[TRAIN]},
    "labels must.*not a str": {"labels": "species"},
    "labels must.*not a NoneType": {"labels": None},
    "labels must.*not a generator": {"labels": (label for label in CLASSES)},
    "labels has no known entry": {"labels": [None] * N},
    r"two classes.*\['ant'\]": {"labels": NAMES[NAMES == "ant"]},
    "Use NodeRegressor": {"labels": VALUES},
    "labels holds -1.*train_mask": {"labels": CLASSES - 1},
    "labels holds -100.*train_mask": {"labels": np.where(TRAIN, CLASSES, -100)},
    "labels holds 'nan'.*train_mask": {"labels": np.array(hidden(NAMES, np.nan))},
    "labels holds '-1'.*train_mask": {"labels": np.array(hidden(NAMES, -1))},
    "labels is one-hot.*idxmax": {"labels": pd.get_dummies(NAMES)},
    "rows of zeros.*train_mask": {"labels": pd.get_dummies(NAMES.where(TRAIN))},
    "must be 0 or 1": {"labels": 2 * FLAGS},
    "labels holds lists": {"labels": [["x"] * number for number in CLASSES]},
    "labels repeats the column 'x'": {"labels": pd.DataFrame(FLAGS, KEYS, ["x", "x"])},
    "missing entry at node 'n07'": {"labels": NAMES[TRAIN], "train_mask": KEYS[:9]},
    "train_mask names 'ghost'": {"train_mask": ["n00", "ghost"]},
    "train_mask has 89 entries": {"train_mask": TRAIN[1:]},
    "train_mask selects no node": {"train_mask": []},
    "train_mask and val_mask share 45": {"train_mask": TRAIN, "val_mask": TRAIN},
    "val_mask holds all the known": {"labels": NAMES[TRAIN], "val_mask": TRAIN},
    "sample_weight is missing at node 'n00'": {"sample_weight": pd.Series(1, KEYS[1:])},
    "sample_weight must be finite": {"sample_weight": -np.ones(N)},
}


@pytest.mark.parametrize(("message", "changes"), REFUSED.items(), ids=REFUSED)
def test_a_fit_refuses(message, changes):
    with pytest.raises((TypeError, ValueError), match=message):
        estimator().fit(**{"graph": LINKS, "feat": TABLE, "labels": NAMES} | changes)


@pytest.mark.parametrize("targets", [NAMES, np.full(N, np.inf), DAYS.sample(N, replace=True).array])
def test_a_regressor_refuses_what_is_no_real_number(targets):
    with pytest.raises((TypeError, ValueError), match=r"targets (must hold real|holds an inf)"):
        estimator("values").fit(LINKS, TABLE, targets)


REFUSED_LATER = {
    "lacks the column 'c'": {"feat": TABLE.drop(columns="c")},
    "number in column 'c'": {"feat": TABLE.assign(c="text")},
    "column 'c'.*datetime": {"feat": TABLE.assign(c=pd.Timestamp(0))},
    "feat has 4 columns, but the fit had 5": {"graph": EDGES, "feat": FEAT[:, :4]},
    "feat is None": {"feat": None},
    "The fit had a graph": {"graph": None},
    "names 'n00'": {"feat": TABLE[1:]},
    "none of the fit's classes": {"labels": CLASSES},
    "labels has 2 columns": {"labels": FLAGS},
    "missing entry at node 'n07'": {"labels": hidden(NAMES, -1), "mask": KEYS},
    "sample_weight must hold 90": {"sample_weight": [1, 2]},
}


@pytest.mark.parametrize(("message", "changes"), REFUSED_LATER.items(), ids=REFUSED_LATER)
def test_a_fitted_estimator_refuses(tabular, message, changes):
    with pytest.raises((TypeError, ValueError), match=message):
        tabular.score(**{"graph": LINKS, "feat": TABLE, "labels": NAMES} | changes)


def test_an_array_cannot_stand_in_for_encoded_columns():
    encoder = TableEncoder.fit(TABLE.assign(e=NAMES), "feat")
    with pytest.raises(TypeError, match="feat must be a DataFrame"):
        encoder.encode(np.zeros((N, encoder.width)), N, "feat")
