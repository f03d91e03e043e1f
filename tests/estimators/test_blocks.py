"""Blocks of features against loops over the edges, in float64."""

import numpy as np
import pandas as pd
import pytest
import torch

from dgl_bayes_gsl.data.schema import Schema
from dgl_bayes_gsl.features.blocks import KnownLabels
from dgl_bayes_gsl.features.dense import DenseEncoder
from dgl_bayes_gsl.features.encoder import FeatureEncoder

N, N_EDGES = 40, 120
_random = np.random.default_rng(0)
EDGES = pd.DataFrame(_random.integers(N - 1, size=(N_EDGES, 2)), columns=["src", "dst"]).assign(
    weight=_random.uniform(0.5, 2, N_EDGES),
    stars=_random.normal(size=N_EDGES),
    day=_random.integers(12, size=N_EDGES),
)
TABLE = pd.DataFrame({"size": _random.normal(size=N), "day": _random.integers(12, size=N) + 0.0})
IDS = torch.tensor(_random.permutation(N)[:25])
TARGETS = torch.tensor(_random.normal(size=(25, 2))).float()


def features_of(edges=EDGES, table=TABLE, time=None):
    schema, data = Schema.infer(edges, table, np.zeros(len(table)), None, time)
    encoder, data = FeatureEncoder.fit(data, IDS, 0)
    return encoder.features(data), lambda *later: encoder.features(
        encoder.encode(schema.read(*later, None))
    )


def values_of(features, labels=None):
    return {name: block.values for name, block in features.blocks(labels).items()}


@pytest.mark.parametrize("time", [None, "day"])
def test_no_block_of_a_node_depends_on_its_own_label(time):
    features, _ = features_of(time=time)

    def seen(targets):
        return torch.cat([*values_of(features, KnownLabels(IDS, targets)).values()], dim=1)

    before, n_reached = seen(TARGETS), 0
    for place, node in enumerate(IDS):
        after = seen(TARGETS.index_fill(0, torch.tensor(place), 100))
        torch.testing.assert_close(after[node], before[node], rtol=0, atol=1e-12 if time else 0)
        n_reached += (after != before).any()
    assert n_reached > (10 if time else 23)


def test_means_over_weighted_neighbours():
    found, adjacency = values_of(features_of()[0]), np.zeros((N, N))
    np.maximum.at(adjacency, (EDGES.src, EDGES.dst), EDGES.weight)
    adjacency = np.maximum(adjacency, adjacency.T) * (1 - np.eye(N))
    walk, own = (
        adjacency / adjacency.sum(axis=1, keepdims=True).clip(1e-9),
        found["own features"].numpy(),
    )
    np.testing.assert_allclose(found["mean features at 1"], walk @ own, atol=1e-5)
    np.testing.assert_allclose(found["mean features at 2"], walk @ walk @ own, atol=1e-5)


def mean_by_loops(values, steps, node, date):
    """Along each of ``steps``, which says whether to follow the direction, as of ``date``."""
    if not steps:
        return values[node].astype(float)
    source, target = ("src", "dst") if steps[-1] else ("dst", "src")
    edges = EDGES[(EDGES[target] == node) & (EDGES.day <= date)]
    edges = edges[TABLE.day[edges[source]].to_numpy() <= date]
    parts = [mean_by_loops(values, steps[:-1], other, date) for other in edges[source]]
    return np.average(parts, axis=0, weights=edges.weight) if parts else 0 * values[0]


@pytest.mark.parametrize("time", [None, "day"])
@pytest.mark.parametrize(
    "steps", [(True,), (False,), (True, True), (False, True), (True, False)], ids=str
)
def test_means_along_paths(steps, time):
    found = values_of(features_of(time=time)[0])
    own, dates = found["own features"].numpy(), TABLE.day if time else [np.inf] * N
    name = ", then ".join("along edges" if step else "against edges" for step in steps)
    expected = [mean_by_loops(own, steps, node, dates[node]) for node in range(N)]
    np.testing.assert_allclose(found[f"mean features {name}"], expected, atol=1e-5)


def test_counts_and_extremes_of_a_nodes_own_edges():
    found, incoming = values_of(features_of()[0]), EDGES.groupby("dst")
    counts = np.c_[
        incoming.size(),
        incoming.src.nunique(),
        incoming.weight.sum() / EDGES.weight.quantile(0.5, "lower"),
    ]
    rows = incoming.size().index.to_numpy().copy()
    np.testing.assert_allclose(found["edge counts along edges"][rows].expm1(), counts, rtol=1e-5)
    ranks = (EDGES.stars.rank(pct=True) - 0.5) * 12**0.5
    expected = ranks.groupby(EDGES.dst).agg(["mean", "min", "max"])
    expected["mean"] = (ranks * EDGES.weight).groupby(EDGES.dst).sum() / incoming.weight.sum()
    np.testing.assert_allclose(found["edge columns along edges"][rows][:, ::2], expected, atol=0.05)


def test_nothing_dated_after_a_node_reaches_its_blocks():
    table = TABLE.assign(day=TABLE.day.mask(TABLE.index < 3)).reindex(range(N + 1), fill_value=0)
    table = table.set_axis([*range(N), 99])  # With keys, a node stays itself when its row changes.
    features, later = features_of(table=table, time="day")
    is_late, is_early = (table.day > 6).to_numpy(), torch.tensor((table.day <= 6).to_numpy().copy())
    edges = pd.concat([EDGES[EDGES.day <= 6], EDGES[EDGES.day > 6].assign(stars=9.0, dst=1)])
    changed = later(edges, table.assign(size=table["size"] + 5 * is_late))
    before = values_of(features, KnownLabels(IDS, TARGETS))
    after = values_of(changed, KnownLabels(IDS, TARGETS + 9 * torch.tensor(is_late)[IDS, None]))
    assert before.keys() == after.keys() > {"labels far along edges", "own features"}
    for name, values in before.items():
        torch.testing.assert_close(after[name][is_early], values[is_early], msg=name)
    assert (
        sum(not after[name].allclose(values) for name, values in before.items()) > len(before) / 2
    )


def test_ages_count_from_a_nodes_own_date():
    table = pd.DataFrame(
        {"joined": pd.to_datetime(["2010", "2013", "2020"]), "born": [1990, 2003, 1980]}
    )
    _, data = Schema.infer(pd.DataFrame([(0, 2), (1, 2)]), table, np.zeros(3), None)
    encoder, data = FeatureEncoder.fit(data, torch.arange(3), 0)
    found = values_of(encoder.features(data))
    np.testing.assert_allclose(found["own ages"].sinh()[:, 1], [20, 10, 40], atol=0.01)
    np.testing.assert_allclose(
        found["age of 'joined' along edges"].sinh()[:, 0], [0, 0, 8.5], atol=0.01
    )


def test_many_types_of_edge_share_a_bounded_number_of_columns():
    edges = pd.DataFrame(_random.integers(N, size=(3000, 2))).assign(
        type=[f"t{i % 30}" for i in range(3000)]
    )
    features, _ = features_of(edges, pd.DataFrame(_random.normal(size=(N, 100))))
    assert len(features.steps) == 62
    assert len(features.encoder.options.paths) == 62 + 16
    assert sum(b.values.shape[1] for b in features.blocks().values() if b.path) < 8000


def dense(feat):
    return DenseEncoder.fit(feat, torch.Generator(), len(feat))


def test_ranks_ignore_units_and_outliers():
    feat = torch.tensor(_random.normal(size=(N, 3)))
    changed = 1e9 + 60 * feat
    changed[feat[:, 0].argmax(), 0] = 1e15
    first, second = (dense(table).encode(table).ranks for table in (feat, changed))
    torch.testing.assert_close(first, second)
    assert first.argsort(dim=0).equal(feat.argsort(dim=0))


@pytest.mark.parametrize("width", [5, 300])
def test_dense_features_are_the_same_for_a_sparse_matrix_and_for_any_few_rows(width):
    feat = torch.tensor(np.random.default_rng(1).random((N, width)) < 0.1).float()
    encoder = dense(feat)
    whole = encoder.encode(feat)
    torch.testing.assert_close(encoder.encode(feat.to_sparse_csr()), whole)
    torch.testing.assert_close(encoder.encode(feat[:3]), [part[:3] for part in whole])
    assert whole.plain.any() == (width > 256)
