"""The weights that a graph holds are read as if they were passed as ``edge_weight``."""

import functools
import math

import dgl
import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from torch.testing import assert_close
from torch_geometric.data import Data

from dgl_bayes_gsl import LAG, DepthGNN, NodeClassifier, NodeRegressor, metrics
from dgl_bayes_gsl.data import given_or_own, list_edges, own_weight
from dgl_bayes_gsl.depth import MaskedConv
from tests.data import kinds
from tests.data.kinds import FEAT, IN, LABELS, OUT, TRAIN, N
from tests.estimators.data import few_epochs
from tests.portable.networks import OnEdgeIndex

pytestmark = pytest.mark.filterwarnings("ignore:The fit is degenerate", "error:The member")

# In this order, every kind lists the edges as they are given.
SRC, DST, WEIGHT = map(torch.tensor, zip(*sorted(kinds.EDGES), strict=True))
ENDS, ONES = torch.stack([SRC, DST]), torch.ones(len(SRC))


def dgl_graph(weight):
    graph = dgl.graph((SRC, DST), num_nodes=N)
    graph.edata["weight"] = weight
    return graph


def networkx_graph(weight, kind=nx.DiGraph):
    graph = nx.empty_graph(N, kind)
    graph.add_weighted_edges_from(zip(*ENDS.tolist(), weight.tolist(), strict=True))
    return graph


def table(weight):
    values = weight.tolist() if weight.ndim > 1 else np.asarray(weight)
    return pd.DataFrame({"from": SRC.numpy(), "to": DST.numpy(), "cost": -1, "weight": values})


HOLDERS = {
    "dgl": dgl_graph,
    "dgl column": lambda weight: dgl_graph(weight[:, None]),
    "pyg": lambda weight: Data(edge_index=ENDS, edge_weight=weight, num_nodes=N),
    "scipy": lambda weight: scipy.sparse.csr_array((weight.numpy(), ENDS.numpy()), (N, N)),
    "DiGraph": networkx_graph,
    "Graph": lambda weight: networkx_graph(weight, nx.Graph),
    "table": table,
}
FOR_LEARNERS = [name for name in HOLDERS if name != "table"]
MODELS = {
    "LAG": lambda: LAG(IN, OUT, candidates=2),
    "LAG around a network": lambda: LAG(IN, OUT, OnEdgeIndex(), candidates=2),
    "DepthGNN": lambda: DepthGNN(IN, OUT, 2, hidden=4, n_samples=2),
    "NodeClassifier": lambda: NodeClassifier(["process"], cv=2, random_state=0, progress=False),
    "NodeRegressor": lambda: NodeRegressor(["process"], cv=2, random_state=0, progress=False),
}


@pytest.fixture(scope="module", autouse=True)
def _quick_estimators():
    with pytest.MonkeyPatch.context() as patch, few_epochs(2):
        patch.setattr("dgl_bayes_gsl.gp.evidence._STEPS", 2)
        yield


def fitted(name, graph, edge_weight=None, **settings):
    torch.manual_seed(0)
    model = MODELS[name]()
    settings |= {"progress": False} if isinstance(model, torch.nn.Module) else {}
    model.fit(graph, FEAT, LABELS, TRAIN, edge_weight=edge_weight, **settings)
    return model


def predicted(model, graph, edge_weight=None):
    predict = getattr(model, "predict_proba", model.predict)
    return torch.as_tensor(predict(graph, FEAT, edge_weight=edge_weight))


@functools.cache
def by_hand(name):
    """A model that was passed the weights, and its predictions, for which they matter."""
    model = fitted(name, ENDS, WEIGHT)
    expected = predicted(model, ENDS, WEIGHT)
    assert (expected - predicted(model, ENDS, ONES)).abs().max() > 1e-3
    return model, expected


@pytest.mark.parametrize(
    ("name", "holder"),
    [
        *((name, holder) for name in ("LAG", "DepthGNN") for holder in FOR_LEARNERS),
        *(("NodeClassifier", holder) for holder in HOLDERS if holder != "Graph"),
        ("LAG around a network", "pyg"),
        ("NodeRegressor", "table"),
    ],
)
def test_own_weights_are_read_in_a_fit_and_after_loading(name, holder, tmp_path):
    graph = HOLDERS[holder](WEIGHT)
    (model := fitted(name, graph)).save(tmp_path / "model")
    own_parts = [OnEdgeIndex()] if "network" in name else []
    assert_close(
        predicted(type(model).load(tmp_path / "model", *own_parts), graph), by_hand(name)[1]
    )


def test_an_estimator_reads_the_weights_of_an_undirected_graph_in_both_directions():
    graph = HOLDERS["Graph"](WEIGHT)
    both = graph.to_directed()
    assert_close(
        predicted(fitted("NodeClassifier", graph), graph),
        predicted(fitted("NodeClassifier", both), both),
    )


@pytest.mark.parametrize("holder", [name for name in HOLDERS if name != "Graph"])
def test_a_given_edge_weight_wins(holder):
    graph = HOLDERS[holder](-WEIGHT)
    for name in ["NodeClassifier", *["LAG", "DepthGNN"] * (holder != "table")]:
        model, expected = by_hand(name)
        assert_close(predicted(model, graph, WEIGHT), expected)


@pytest.mark.parametrize("holder", FOR_LEARNERS)
def test_a_learned_graph_brings_its_weights_to_the_next_model(holder):
    lag = by_hand("LAG")[0]
    learned, listed = (lag.learned_graph(HOLDERS[name](WEIGHT), FEAT) for name in (holder, "pyg"))
    for name in ("LAG", "DepthGNN", "NodeClassifier"):
        model = by_hand(name)[0]
        expected = predicted(model, listed.edge_index, listed.edge_weight)
        assert_close(predicted(model, learned), expected)


def test_an_estimator_judges_and_returns_edges_by_the_weights_that_it_read():
    def learned(graph, edge_weight=None):
        return model.learned_graph(graph, FEAT, edge_weight)

    model = NodeClassifier(["lag"], cv=2, random_state=0, progress=False)
    model.fit(table(WEIGHT), FEAT, LABELS, TRAIN)
    expected, edges = learned(ENDS, WEIGHT), learned(table(WEIGHT))
    assert_close(learned(dgl_graph(WEIGHT)).edata["weight"], expected.edge_weight)
    assert_close(torch.tensor(edges["weight"].tolist()), expected.edge_weight)
    assert_close(predicted(model, edges), predicted(model, expected, expected.edge_weight))


@pytest.mark.parametrize("holder", ["table", "dgl"])
def test_an_estimator_that_was_given_other_weights_goes_on_ignoring_the_graphs(holder):
    graph = HOLDERS[holder](-WEIGHT)
    model = fitted("NodeClassifier", graph, ONES)
    assert_close(predicted(model, graph), predicted(model, ENDS))
    graph = HOLDERS[holder](WEIGHT)
    with pytest.raises(ValueError, match="Pass edge_weight again"):
        predicted(fitted("NodeClassifier", graph, WEIGHT.flip(0)), graph)
    model = fitted("NodeClassifier", graph, WEIGHT.double())
    assert_close(predicted(model, graph), by_hand("NodeClassifier")[1])


def test_networkx_edges_without_a_weight_weigh_one_beside_keyed_features():
    graph = networkx_graph(WEIGHT)
    del graph.edges[int(SRC[0]), int(DST[0])]["weight"]
    weight, keys = torch.cat([ONES[:1], WEIGHT[1:]]), [f"node {n}" for n in range(N)]
    assert_close(list_edges(graph, N, own_weight(graph)).weight.float(), weight)
    model, feat = by_hand("NodeClassifier")[0], pd.DataFrame(FEAT.numpy(), keys)
    # Its nodes are in another order than the rows.
    keyed = nx.empty_graph(keys[::-1], nx.DiGraph)
    keyed.add_edges_from((keys[u], keys[v], data) for u, v, data in graph.edges(data=True))
    found = torch.tensor(model.predict_proba(keyed, feat).to_numpy())
    assert_close(found, predicted(model, ENDS, weight))


@pytest.mark.parametrize("graph", [None, ENDS, nx.path_graph(3), list_edges(ENDS, N, WEIGHT)])
def test_other_graphs_have_no_own_weights(graph):
    assert own_weight(graph) is None


@pytest.mark.parametrize("holder", ["dgl", "pyg", "DiGraph"])
def test_list_edges_reads_them_only_if_asked(holder):
    graph = HOLDERS[holder](WEIGHT)
    assert not list_edges(graph, N).is_weighted
    assert_close(list_edges(graph, N, given_or_own(graph, None)).weight.float(), WEIGHT)


@pytest.mark.parametrize("holder", ["dgl", "pyg", "DiGraph"])
def test_the_layer_and_the_measures_read_them(holder):
    graph = HOLDERS[holder](WEIGHT)
    for call in MaskedConv(IN), metrics.total_variation, metrics.dirichlet_energy:
        assert_close(call(graph, FEAT), call(ENDS, FEAT, WEIGHT))


@pytest.mark.parametrize("holder", ["dgl", "pyg"])
def test_own_weights_that_are_changed_in_place_are_read_again(holder):
    weight, model = WEIGHT.clone(), DepthGNN(IN, OUT, 2, dropout=0, feature_noise=False)
    before = model(graph := HOLDERS[holder](weight), FEAT)
    weight[:9] *= 5
    after = model(graph, FEAT)
    assert not after.allclose(before)
    assert_close(after, model(ENDS, FEAT, weight))


SOURCES = {
    "dgl": r'graph\.edata\["weight"\]',
    "pyg": r"graph\.edge_weight",
    "scipy": r"graph\.data",
    "DiGraph": "graph's edge attribute 'weight'",
    "table": "graph's column 'weight'",
}
WORDS, NAN = np.array(["heavy"] * len(SRC)), WEIGHT.where(WEIGHT > 1, math.nan)
FAULTS = [
    *((holder, -WEIGHT, r"not negative, but is -.* \(31 of 31 edges\)") for holder in SOURCES),
    *((holder, NAN, r"is nan .*\(1 of 31 edges\)") for holder in SOURCES if holder != "table"),
    ("table", math.nan * WEIGHT, r"is nan .*\(31 of 31 edges\)"),
    *((holder, WORDS, "one real number") for holder in ("pyg", "DiGraph", "table")),
    *((holder, torch.ones(31, 2), "must hold one") for holder in SOURCES if holder != "scipy"),
    ("pyg", WEIGHT[1:], r"each of 31 edges, not have shape \(30,\)"),
    ("dgl", 1e300 * WEIGHT.double(), "beyond the range"),
]


@pytest.mark.parametrize(("holder", "weight", "fault"), FAULTS, ids=range(len(FAULTS)))
def test_bad_own_weights_are_refused_with_their_source_and_a_way_out(holder, weight, fault):
    message = rf"^{SOURCES[holder]} .*{fault}.*pass edge_weight=torch\.ones\(31\)"
    # An estimator reads negative values as a column of the edges.
    for name in ["LAG", "DepthGNN", *["NodeClassifier"] * ("negative" not in fault)]:
        with pytest.raises((TypeError, ValueError), match=message):
            fitted(name, HOLDERS[holder](weight))


def test_a_checkpoint_is_refused_if_the_own_weights_have_changed(tmp_path):
    fitted("LAG", dgl_graph(WEIGHT), checkpoint=tmp_path / "fit")
    again = fitted("LAG", dgl_graph(WEIGHT), checkpoint=tmp_path / "fit", callback=pytest.fail)
    assert_close(predicted(again, dgl_graph(WEIGHT)), by_hand("LAG")[1])
    with pytest.raises(ValueError, match="other graph or edge_weight"):
        fitted("LAG", dgl_graph(WEIGHT.flip(0)), checkpoint=tmp_path / "fit")
