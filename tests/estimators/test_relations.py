"""Direction, types and columns of edges, linked tables, text, and other libraries' tables."""

import dgl
import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
import torch
from torch_geometric.data import Data, HeteroData

from dgl_bayes_gsl import LAG, NodeClassifier
from dgl_bayes_gsl.data.schema import Schema
from dgl_bayes_gsl.features.columns import Categories, Lists, Text
from dgl_bayes_gsl.features.encoder import FeatureEncoder
from dgl_bayes_gsl.features.steps import Rows
from dgl_bayes_gsl.features.tables import TableEncoder
from tests.estimators import data
from tests.estimators.data import as_it_ships, estimator, few_epochs, shuffled

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

N = 200
_random = np.random.default_rng(0)
TRUTH, IS_KNOWN = pd.Series(_random.integers(2, size=N)), np.arange(N) < 90
NOISE = pd.DataFrame({"noise": _random.normal(size=N)})
PAIRS = np.unique(_random.integers(N, size=(900, 2)), axis=0)
EDGES = pd.DataFrame(PAIRS, columns=["src", "dst"])
AT_SRC, AT_DST = TRUTH.to_numpy()[PAIRS.T]


def accuracy(graph, feat=NOISE, members=("process",)):
    model = estimator(members=members).fit(graph, feat, TRUTH[IS_KNOWN])
    return model.score(graph, feat, TRUTH[~IS_KNOWN])


def test_a_graph_that_says_nothing_teaches_nothing():
    assert accuracy(EDGES) < 0.65


@pytest.mark.parametrize("member", ["process", "trees", "boosting", "residual"])
def test_direction_is_read(member):
    """Between classes, edges lead from the first to the second. Undirected, all are alike."""
    ordered = np.where((AT_SRC > AT_DST)[:, None], PAIRS[:, ::-1], PAIRS)
    assert accuracy(pd.DataFrame(ordered), members=[member]) > 0.8


RATINGS = np.where(AT_DST == 1, 3.0, -3.0) + _random.normal(size=len(PAIRS))


def with_ratings(kind):
    ends, ratings = torch.tensor(PAIRS.T.copy()), torch.tensor(RATINGS)
    if kind == "DGL":
        graph = dgl.graph(tuple(ends), num_nodes=N)
        graph.edata["rating"] = ratings
        return graph
    if kind == "NetworkX":
        graph = nx.empty_graph(N, nx.DiGraph)
        graph.add_weighted_edges_from(zip(*PAIRS.T.tolist(), RATINGS, strict=True), "rating")
        return graph
    return {
        "a column": EDGES.assign(rating=RATINGS),
        "signed weights": EDGES.assign(weight=RATINGS),
        "a signed matrix": scipy.sparse.coo_array((RATINGS, PAIRS.T), (N, N)),
        "PyG": Data(edge_index=ends, edge_attr=ratings[:, None], num_nodes=N),
        "a category": EDGES.assign(verdict=np.where(RATINGS > 0, "good", "bad")),
        "a date": EDGES.assign(when=pd.Timestamp("2020") + pd.to_timedelta(RATINGS, "D")),
        "repeats": EDGES.loc[EDGES.index.repeat(np.where(RATINGS > 0, 3, 1))],
    }[kind]


@pytest.mark.parametrize(
    "kind",
    [
        "a column",
        "signed weights",
        "a signed matrix",
        "DGL",
        "PyG",
        "NetworkX",
        "a category",
        "a date",
        "repeats",
    ],
)
def test_what_is_known_of_an_edge_is_read(kind):
    assert accuracy(with_ratings(kind)) > 0.9


SIGNS = np.where(AT_SRC == AT_DST, 1, -1)
KINDS, CHANNELS = np.where(SIGNS > 0, "friend", "foe"), np.where(RATINGS % 1 > 0.5, "web", "app")
TYPED = {
    "a sign": {"sign": SIGNS},
    "a numbered type": {"type": 7 + SIGNS},
    "any few numbers": {"x": 7 + SIGNS},
    "signed weights": {"weight": SIGNS * (1 + RATINGS % 1)},
    "a second category": {"channel": CHANNELS, "attitude": KINDS},
    "a type after many categories": {
        "town": PAIRS[:, 0].astype("U1").astype(object) + "th street",
        "type": KINDS,
    },
}


@pytest.mark.parametrize("columns", TYPED.values(), ids=TYPED)
def test_friends_and_foes_are_followed_apart(columns):
    _, given = Schema.infer(EDGES.assign(**columns), NOISE, TRUTH, None)
    encoder, given = FeatureEncoder.fit(given, torch.arange(N), 0)
    ((key, relation),) = encoder.relations.items()
    steps = relation.steps(
        given.relations[key], [Rows("", N, None)] * 2, [0, 0], 1, is_dated=False, is_linked=False
    )
    followed = [step.src.tolist() for step in steps]
    assert all(PAIRS[sign == SIGNS, 0].tolist() in followed for sign in (1, -1))


def test_the_report_gives_the_scope_of_each_type_of_edge():
    kinds = np.where(AT_SRC == AT_DST, "friend", "rival")
    decoys = pd.DataFrame(_random.integers(N, size=(600, 2)), columns=["src", "dst"])
    edges = pd.concat([EDGES.assign(kind=kinds), decoys.assign(kind="decoy")], ignore_index=True)
    feat = NOISE + 1.5 * TRUTH.to_numpy()[:, None]
    report = estimator().fit(edges, feat, TRUTH).report()
    assert report.scope_by_relation["edges (decoy)"] == 0
    assert (
        report.scope_by_relation["edges (friend)"] + report.scope_by_relation["edges (rival)"] > 0
    )
    assert report.scope_by_relation.keys() == {"edges (decoy)", "edges (friend)", "edges (rival)"}


def test_a_later_graph_needs_the_columns_of_the_fit():
    model = estimator().fit(edges := with_ratings("a column"), NOISE, TRUTH[IS_KNOWN])
    pd.testing.assert_series_equal(
        model.predict(shuffled(edges).assign(new=1), NOISE), model.predict(edges, NOISE)
    )
    for lacking in (EDGES, EDGES.assign(other=1)):
        with pytest.raises(ValueError, match=r"graph .*column 'rating'"):
            model.predict(lacking, NOISE)


def test_a_graph_that_was_symmetric_may_later_be_listed_once():
    once = with_ratings("a column").query("src < dst")
    both = pd.concat([once, once.rename(columns={"src": "dst", "dst": "src"})], ignore_index=True)
    with few_epochs():
        model = estimator(members=["process", "lag"]).fit(both, NOISE, TRUTH[IS_KNOWN])
    pd.testing.assert_frame_equal(
        model.predict_proba(once, NOISE), model.predict_proba(both, NOISE), atol=1e-4
    )
    found = model.suspicious_edges(once, NOISE)
    assert sorted(found.ids) == once.index.tolist()
    assert once.src[found.ids].tolist() == found.src.tolist()


def test_lag_learns_from_a_column_which_edges_to_trust():
    edges, feat, classes = data.planted(n=300)
    false = _random.integers(300, size=(2, 900))
    is_false = np.arange(edges.shape[1] + 900) >= edges.shape[1]
    table = pd.DataFrame(np.c_[edges, false].T).assign(days=_random.normal(3 * is_false))
    model = as_it_ships(members=["lag"], cv=2).fit(table, feat, classes, range(120))
    assert is_false[model.suspicious_edges(table, feat, 600).ids].mean() > 0.9


# A film's genre shows in its director's school, and in how the fans rate it.
FILMS = pd.DataFrame(
    {"length": NOISE.noise.to_numpy()}, pd.Index([f"f{i}" for i in range(N)], name="film")
)
GENRES = pd.Series(np.array(["comedy", "drama"])[TRUTH], FILMS.index)
DIRECTORS = pd.DataFrame({"school": ["stage", "screen"] * 50}, 1000 + np.arange(100))
FILMS["director"] = 1000 + 2 * _random.integers(50, size=N) + TRUTH.to_numpy()
RATED = pd.DataFrame(
    {
        "user": PAIRS[:, 0] % 30,
        "film": FILMS.index[PAIRS[:, 1]],
        "stars": _random.normal(size=len(PAIRS)),
    }
)
BY, RATING = ("film", "by", "director"), ("user", "rated", "film")
GRAPH, TABLES = {RATING: RATED, BY: "director"}, {"director": DIRECTORS, "film": FILMS}
LABELS = {"film": GENRES[IS_KNOWN]}


@pytest.fixture(scope="module")
def linked():
    return as_it_ships().fit(GRAPH, TABLES, LABELS)


def test_linked_tables_are_predicted_for_the_rows_of_the_labelled_one(linked):
    assert linked.predict(GRAPH, TABLES).index.equals(FILMS.index)
    assert linked.score(GRAPH, TABLES, {"film": GENRES[~IS_KNOWN]}) > 0.97
    assert linked.feature_names_in_.tolist() == ["length"]
    assert linked.report().scope_by_relation == {"rated": 0, "by": 1}
    assert linked.report().graph_gain.low > 0.2
    assert 'The relation that matters most is "by":' in str(linked.report())


def test_the_order_of_linked_tables_and_of_their_rows_does_not_matter(linked, tmp_path):
    linked.save(tmp_path / "model")
    graph = {BY: FILMS["director"].reset_index(), RATING: shuffled(RATED)}
    tables = {"film": shuffled(FILMS), "director": shuffled(DIRECTORS), "user": None}
    found = NodeClassifier.load(tmp_path / "model").predict_proba(graph, tables)
    pd.testing.assert_frame_equal(
        found.loc[FILMS.index], linked.predict_proba(GRAPH, TABLES), atol=1e-4
    )


def test_new_rows_of_any_table_are_predicted(linked):
    films = pd.concat(
        [FILMS, pd.DataFrame({"length": 0, "director": [7, 1000, None]}, ["a", "b", "c"])]
    )
    directors = pd.concat([pd.DataFrame({"school": "screen"}, [7]), DIRECTORS])
    found = linked.predict_proba(GRAPH, {"film": films, "director": directors})["drama"]
    assert found["b"] < 0.2 < found["c"] < 0.8 < found["a"]


def test_only_rows_that_can_have_a_label_are_offered(linked):
    assert sorted(linked.next_to_label(GRAPH, TABLES, 110)) == sorted(FILMS.index[~IS_KNOWN])
    assert sorted(linked.next_to_label(GRAPH, TABLES, 2, among=["f0", "f150", "f151"])) == [
        "f150",
        "f151",
    ]
    with pytest.raises(ValueError, match="only 2 nodes"):
        linked.next_to_label(GRAPH, TABLES, 3, among=["f0", "f150", "f151"])


def test_the_edges_of_linked_tables_come_back_by_relation(linked):
    found, learned = linked.suspicious_edges(GRAPH, TABLES), linked.learned_graph(GRAPH, TABLES)
    assert len(found.ids) == len(RATED) + N
    for (relation, row), src, dst, trust in zip(*found, strict=True):
        assert [src, dst] == (
            RATED.loc[row].tolist()[:2] if relation == RATING else [row, FILMS.director[row]]
        )
        assert learned[relation].loc[row].tolist() == [src, dst, pytest.approx(trust), True]


def test_model_selection_works_on_linked_tables(linked):
    assert linked.on(GRAPH, TABLES).predict(["f1", "f0"]).tolist() == GENRES[["f1", "f0"]].tolist()
    nodes = estimator().on(GRAPH, TABLES, target="film").fit(FILMS.index[:60], GENRES[:60])
    assert nodes.score(FILMS.index[60:], GENRES[60:]) > 0.95


def test_heterogeneous_graphs_are_the_same_input_as_dicts():
    by = torch.stack([torch.arange(N), torch.tensor(FILMS.director.to_numpy() - 1000)])
    rated, stars = (
        torch.tensor(np.stack([RATED.user, PAIRS[:, 1]])),
        torch.tensor(RATED.stars.to_numpy()),
    )
    feat = {"film": torch.tensor(NOISE.to_numpy()), "director": torch.arange(100.0)[:, None] % 2}
    ours = {
        RATING: pd.DataFrame(rated.T.numpy()).assign(stars=stars.numpy()),
        BY: pd.DataFrame(by.T.numpy()),
    }
    in_pyg, in_dgl = (
        HeteroData(),
        dgl.heterograph(
            {RATING: tuple(rated), BY: tuple(by)}, {"film": N, "user": 30, "director": 100}
        ),
    )
    in_pyg[RATING].edge_index, in_pyg[RATING].edge_attr, in_pyg[BY].edge_index = rated, stars, by
    in_pyg["film"].x, in_pyg["director"].x, in_pyg["user"].num_nodes = *feat.values(), 30
    in_dgl.edges[RATING].data["stars"] = stars
    labels = {"film": TRUTH.where(IS_KNOWN).to_numpy()}
    inputs = (ours, feat), (in_pyg, None), (in_dgl, feat)
    first, *others = (estimator().fit(*given, labels).predict_proba(*given) for given in inputs)
    assert (first.argmax(axis=1) == TRUTH).mean() > 0.95
    for found in others:
        np.testing.assert_allclose(found, first, atol=0.05)


REFUSED = {
    "labels must be a dict from one type": {"labels": GENRES},
    "labels is for the type 'movie'": {"labels": {"movie": GENRES}},
    "feat must be a dict": {"feat": FILMS},
    "graph must be a dict": {"graph": RATED},
    r"keys must be \(source, relation, target\), not 'rated'": {"graph": {"rated": RATED}},
    "the table 'studio'": {"feat": TABLES | {"studio": DIRECTORS}},
    "'maker', which is no column": {"graph": GRAPH | {BY: "maker"}},
    r"'by'.*column 'director' names 1000.* rows name none": {
        "feat": TABLES | {"director": DIRECTORS[1:]}
    },
    r"feat\['director'\]'s index repeats": {
        "feat": TABLES | {"director": DIRECTORS.rename({1001: 1000})}
    },
    "edge_weight has the key 'seen'": {"edge_weight": {"seen": "stars"}},
    "limit is 256": {"graph": {("film", f"r{i}", "director"): "director" for i in range(257)}},
    "time names the column 'year' of 'film'": {"time": {"film": "year"}},
    "names no column of the table to predict": {"time": "stars"},
}


@pytest.mark.parametrize(("message", "changes"), REFUSED.items(), ids=REFUSED)
def test_linked_tables_are_refused_by_name(message, changes):
    with pytest.raises((TypeError, ValueError), match=message):
        estimator().fit(**{"graph": GRAPH, "feat": TABLES, "labels": LABELS} | changes)


def test_a_later_call_needs_every_relation(linked):
    with pytest.raises(ValueError, match=r"lacks the relation .*'rated'"):
        linked.predict({BY: "director"}, TABLES)


@pytest.mark.parametrize(
    "table", [pd.DataFrame, pl.DataFrame, pa.table], ids=["pandas", "Polars", "Arrow"]
)
def test_a_table_without_an_index_has_its_keys_in_a_column(table, tabular):
    feat, links = table(data.TABLE.reset_index().to_dict("list")), table(data.LINKS.to_dict("list"))
    labels = table(
        {"kind": [n if known else None for n, known in zip(data.NAMES, data.TRAIN, strict=True)]}
    )["kind"]
    model = estimator().fit(links, feat, labels)
    found, expected = (
        model.predict_proba(links, feat),
        tabular.predict_proba(data.LINKS, data.TABLE),
    )
    assert type(found) is type(feat)
    assert type(model.predict(links, feat)) is type(labels)
    np.testing.assert_array_equal(found["bee"], expected["bee"])
    assert model.next_to_label(links, feat, 3).equals(
        tabular.next_to_label(data.LINKS, data.TABLE, 3)
    )


def test_labels_that_share_the_tables_index_align_by_row_and_others_by_key(plain):
    order = np.random.default_rng(0).permutation(data.N)
    feat = pd.DataFrame(data.FEAT[order]).assign(id=order)
    by_row = pd.Series(data.CLASSES[order])[data.TRAIN[order]]
    edges = pd.DataFrame(data.EDGES.T)
    for labels in (
        by_row,
        by_row.set_axis(feat["id"][by_row.index]),
        dict(zip(order[by_row.index], by_row, strict=True)),
    ):
        assert (
            estimator().fit(edges, feat, labels).predict(edges, feat) == data.CLASSES[order]
        ).mean() > 0.9


def test_the_learners_read_the_same_tables_and_labels():
    def fitted(*inputs):
        torch.manual_seed(0)
        model = LAG(5, 3)
        model.fit(*inputs, epochs=5, progress=False)
        return model

    labels = shuffled(pd.Series(data.CLASSES, data.KEYS)[data.TRAIN])
    by_row = fitted(data.EDGES, data.FEAT, data.CLASSES, data.TRAIN)
    by_key = fitted(data.LINKS, data.TABLE, labels, labels.index)
    assert by_key.predict(data.LINKS, data.TABLE).equal(by_row.predict(data.EDGES, data.FEAT))
    assert by_key.learned_graph(data.LINKS, data.TABLE)["from"].isin(data.KEYS).all()
    with pytest.raises(ValueError, match="labels's index is in another order"):
        fitted(data.EDGES, data.FEAT, shuffled(pd.Series(data.CLASSES)), data.TRAIN)


def sentences(vocabulary, space=" "):
    """Ten random words, of which three come from the class's half of the ``vocabulary``."""
    halves = np.array(vocabulary).reshape(2, -1)
    common = ["".join(chr(ord(letter) + 1) for letter in word) for word in vocabulary]
    return [space.join([*_random.choice(common, 7), *_random.choice(halves[c], 3)]) for c in TRUTH]


GENRE_LISTS = [[["Comedy", "Drama"][c], *_random.choice(list("ABCDEFGH"), 2)] for c in TRUTH]
COLUMNS = {
    "English": (Text, sentences(["cat", "dog", "fox", "hen", "oak", "elm", "ash", "fir"])),
    "Hindi": (Text, sentences(["किताब", "पानी", "घर", "दिन", "रात", "हाथ", "आँख", "नदी"])),
    "Chinese": (
        Text,
        sentences(["苹果", "香蕉", "葡萄", "西瓜", "汽车", "火箭", "飞机", "轮船"], ""),
    ),
    "names": (
        Text,
        [f"{''.join(_random.choice(list('aeklmr'), 4))}{['sson', 'ovich'][c]}" for c in TRUTH],
    ),
    "lists": (Lists, GENRE_LISTS),
    "sets": (Lists, [*map(set, GENRE_LISTS)]),
    "bars": (Lists, [*map("|".join, GENRE_LISTS)]),
    "commas": (Lists, [*map(", ".join, GENRE_LISTS)]),
    "written lists": (Lists, [str([*map(str, items)]) for items in GENRE_LISTS]),
    "vectors": (Lists, [*(_random.normal(size=(N, 3)) + 4 * TRUTH.to_numpy()[:, None])]),
    "places": (Categories, [["Paris, France", "Rome, Italy"][c] for c in TRUTH]),
}


@pytest.mark.parametrize(("kind", "cells"), COLUMNS.values(), ids=COLUMNS)
def test_text_and_lists_are_read(kind, cells, tmp_path):
    feat = NOISE.assign(x=[*cells[:-1], None])
    assert type(TableEncoder.fit(feat, "feat").columns[1]) is kind
    estimator(cv=2).fit(None, feat, TRUTH[IS_KNOWN]).save(tmp_path / "model")
    model = NodeClassifier.load(tmp_path / "model")
    assert model.score(None, feat, TRUTH[~IS_KNOWN]) > 0.9
    assert model.predict(None, feat[-1:]).shape == (1,)


def test_a_list_may_later_be_typed_with_bars():
    encoder = TableEncoder.fit(pd.DataFrame({"x": GENRE_LISTS}), "feat")
    first, second = (
        encoder.encode(pd.DataFrame({"x": COLUMNS[k][1]}), N, "feat") for k in ("lists", "bars")
    )
    assert first.to_dense().equal(second.to_dense())
