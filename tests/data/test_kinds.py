"""Every kind of graph, in every public call, against the DGL graph of the same edges."""

import copy

import dgl
import networkx as nx
import numpy as np
import pytest
import scipy.sparse
import torch
from dgl.nn import GraphConv
from matplotlib.figure import Figure
from pyro import poutine
from torch.testing import assert_close
from torch_geometric.data import Batch, Data, HeteroData
from torch_geometric.nn import GCNConv, Sequential

from dgl_bayes_gsl import LAG, DepthGNN, NodeModel, log_evidence, metrics, reweight_for_norm
from dgl_bayes_gsl.curvature import count_pairs
from dgl_bayes_gsl.depth import MaskedConv
from dgl_bayes_gsl.plots import plot_graph_change
from tests.data import kinds
from tests.data.kinds import FEAT, IN, KINDS, LABELS, OUT, TRAIN, Kind, N, contents, learned_parts
from tests.portable.networks import PYG, OnDataAndFeatures, OnEdgeIndex

pytestmark = pytest.mark.filterwarnings("error:Unable to accurately infer")
FAMILIES = ["dgl csc", "pyg", "array", "csr_matrix", "MultiGraph"]
# ``test_lag`` and ``test_layers_and_measures`` read every kind. These differ in how they are read.
DISTINCT = [*FAMILIES, "dgl int32", "pyg EdgeIndex", "adj_t", "coo with repeats"]


class DglNetwork(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = GraphConv(IN, OUT, allow_zero_in_degree=True)

    def forward(self, graph, feat, edge_weight=None):
        graph = graph[0] if isinstance(graph, list) else graph
        edge_weight = edge_weight[0] if isinstance(edge_weight, list) else edge_weight
        graph.srcdata["scratch"] = feat
        return self.conv(graph, feat, edge_weight=edge_weight)


def assert_as_dgl(name, calls):
    """``calls(graph, edge_weight)`` gives tensors or numbers, and leaves its inputs unchanged."""
    kind, results = KINDS[name](), []
    before = contents(kind.graph), repr(kind.edge_weight), FEAT.clone()
    for graph, edge_weight, _ in (kind, kind.as_dgl()):
        torch.manual_seed(0)
        results.append(calls(graph, edge_weight))
    assert_close(*results, check_dtype=False, atol=1e-5, rtol=1e-5)
    assert (contents(kind.graph), repr(kind.edge_weight)) == before[:2]
    assert FEAT.equal(before[2])


def fitted(model, graph, edge_weight=None, **settings):
    model.fit(
        graph, FEAT, LABELS, TRAIN, edge_weight=edge_weight, epochs=2, progress=False, **settings
    )
    return model


def drawn(graph, learned):
    axes = plot_graph_change(graph, learned, LABELS, Figure().subplots(1, 2))
    lines = [ax.collections[0] for ax in axes]
    return [*(np.array(part.get_segments()) for part in lines), lines[1].get_colors()]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {}) for name in KINDS),
        *((name, {"edges": "binary", "symmetric": False}) for name in FAMILIES),
        ("Graph", {"symmetric": False}),
    ],
)
def test_lag(name, options):
    def calls(graph, edge_weight):
        model = fitted(LAG(IN, OUT, candidates=2, **options), graph, edge_weight, steps=1)
        given = graph, FEAT, edge_weight
        learned = model.learned_graph(*given, min_weight=0.02)
        if isinstance(graph, np.ndarray | torch.Tensor):
            assert isinstance(learned, torch.Tensor)
        elif options == {"symmetric": False} and isinstance(graph, nx.Graph):
            assert type(learned) is nx.DiGraph
        else:
            assert type(learned) is type(graph)
        is_matrix = name == "adj_t" or scipy.sparse.issparse(KINDS[name]().graph)
        parts = learned_parts(learned)[: 1 if is_matrix else 2]
        answers = model(*given), model.predict(*given), model.uncertainty(*given, n_samples=2)
        suspicious = model.suspicious_edges(graph, FEAT, edge_weight=edge_weight)
        return answers, suspicious, parts, drawn(graph, learned)

    assert_as_dgl(name, calls)


@pytest.mark.parametrize("name", DISTINCT)
def test_depth(name):
    def calls(graph, edge_weight):
        model = fitted(DepthGNN(IN, OUT, 2, hidden=4, n_samples=2), graph, edge_weight)
        methods = "forward predict predict_samples uncertainty scope edge_probabilities active_hops"
        given = graph, FEAT, LABELS, TRAIN, edge_weight
        return (
            [getattr(model, method)(graph, FEAT, edge_weight) for method in methods.split()],
            model.hop_states(graph, FEAT, edge_weight),
            model.predict(graph, FEAT, edge_weight, sampler=[2, 2]),
            [poutine.trace(f).get_trace(*given).log_prob_sum() for f in (model.model, model.guide)],
        )

    assert_as_dgl(name, calls)


@pytest.mark.parametrize("name", KINDS)
def test_layers_and_measures(name):
    def calls(graph, edge_weight):
        mask = torch.rand(len(KINDS[name]().edges))
        return (
            [reweight_for_norm(graph, edge_weight, norm) for norm in ("both", "right")],
            [count_pairs(graph, ids, 1) for ids in (TRAIN, [0, 3, N - 1], (~TRAIN).long())],
            MaskedConv(IN, "left")(graph, FEAT, edge_weight, mask),
            metrics.total_variation(graph, FEAT, edge_weight),
            metrics.dirichlet_energy(graph, FEAT, edge_weight),
        )

    assert_as_dgl(name, calls)


@pytest.mark.parametrize("name", [*DISTINCT, "dgl csr", "pyg of edges alone"])
def test_node_model(name):
    def calls(graph, edge_weight):
        networks = [(PYG[kind](), None) for kind in ("edge_index", "data")]
        networks.append((DglNetwork(), [-1]))
        if not name.startswith(("pyg", "dgl cs")) or "EdgeIndex" in name:
            networks.append((DglNetwork(), None))
        models = [NodeModel(gnn, graph, FEAT, edge_weight, sampler=s) for gnn, s in networks]
        return [(nodes(~TRAIN), log_evidence(nodes, TRAIN, LABELS)) for nodes in models]

    assert_as_dgl(name, calls)


@pytest.mark.parametrize(
    ("name", "as_function"),
    [(name, False) for name in [*FAMILIES[:-1], "numbered", "pyg EdgeIndex", "adj_t"]]
    + [("pyg", True), ("csr_matrix", True)],
)
def test_candidates(name, as_function, tmp_path):
    def calls(candidates, _):
        own = {"candidates": lambda graph, feat: candidates} if as_function else {}
        ring = dgl.graph((torch.arange(N), torch.arange(N).roll(1)))
        model = LAG(IN, OUT, symmetric=False, **{"candidates": candidates} | own)
        fitted(model, ring, checkpoint=tmp_path / f"{id(candidates)}").save(tmp_path / "model")
        weight, observed = learned_parts(
            LAG.load(tmp_path / "model", **own).learned_graph(ring, FEAT)
        )
        assert weight[kinds.SRC, kinds.DST].all()
        return weight, observed

    assert_as_dgl(name, calls)


@pytest.mark.parametrize("network", ["edge_index", "data"])
@pytest.mark.parametrize("name", FAMILIES)
def test_lag_with_a_pyg_network(name, network):
    def calls(graph, edge_weight):
        model = fitted(LAG(IN, OUT, PYG[network](), candidates=2), graph, edge_weight)
        return model.predict(graph, FEAT, edge_weight)

    assert_as_dgl(name, calls)


@pytest.mark.parametrize("name", ["array", "csr_matrix", "MultiGraph"])
def test_lag_with_a_dgl_network(name):
    def calls(graph, edge_weight):
        model = fitted(LAG(IN, OUT, DglNetwork(), candidates=2), graph, edge_weight)
        return model.predict(graph, FEAT, edge_weight)

    assert_as_dgl(name, calls)


def test_a_network_is_called_as_its_user_would_call_it():
    graph, weight, _ = KINDS["pyg"]()
    layers = Sequential(
        "x, edge_index, edge_weight", [(GCNConv(IN, OUT), "x, edge_index, edge_weight -> x")]
    )
    for network, expected in [
        (gnn := OnEdgeIndex(), gnn(FEAT, graph.edge_index, weight)),
        (gnn := OnDataAndFeatures(), gnn(graph, FEAT, weight)),
        (gnn := PYG["data"](), gnn(Data(FEAT, graph.edge_index, edge_weight=weight))),
        (layers, layers(FEAT, graph.edge_index, weight)),
    ]:
        assert_close(NodeModel(network, graph, FEAT, weight)(torch.arange(N)), expected)


def test_a_network_of_data_and_features_needs_no_weights():
    class Unweighted(OnEdgeIndex):
        def forward(self, data, feat):
            return super().forward(feat + data.y[:, None], data.edge_index)

    graph, gnn = KINDS["pyg"]().graph, Unweighted()
    assert_close(NodeModel(gnn, graph, FEAT)(TRAIN), gnn(graph, FEAT)[TRAIN])
    assert fitted(LAG(IN, OUT, gnn), graph).predict(graph, FEAT).isfinite().all()


def test_a_learned_graph_keeps_the_nodes_and_their_attributes():
    model = fitted(LAG(IN, OUT), kinds.dgl_graph())
    data, graph = KINDS["pyg"]().graph, KINDS["Graph"]().graph
    learned = model.learned_graph(data, FEAT)
    assert learned.validate()
    assert_close((learned.x, learned.y), (data.x, data.y))
    learned = model.learned_graph(graph, FEAT, "strength")
    assert list(learned.nodes(data=True)) == list(graph.nodes(data=True))


def test_no_edge_joins_the_parts_of_a_pyg_batch():
    parts = [(torch.randint(n, (2, 12)), n) for n in (6, N - 6)]
    results = []
    for graph in (
        Batch.from_data_list([Data(edge_index=ends, num_nodes=n) for ends, n in parts]),
        dgl.batch([dgl.graph(tuple(ends), num_nodes=n) for ends, n in parts]),
    ):
        torch.manual_seed(0)
        model = fitted(LAG(IN, OUT), graph)
        learned = model.learned_graph(graph, FEAT)
        results.append(learned_parts(learned) + learned_parts(model.learned_graph(learned, FEAT)))
    assert_close(*results)
    assert not any(weight[:6, 6:].any() for weight in results[0])


@pytest.mark.parametrize(
    "empty",
    [None, Data(), np.zeros((2, 0), int), scipy.sparse.csr_array((N, N)), nx.empty_graph(N)],
    ids=lambda graph: type(graph).__name__,
)
def test_none_is_a_graph_without_edges(empty):
    def calls(graph):
        torch.manual_seed(0)
        lag, depth = fitted(LAG(IN, OUT), graph), fitted(DepthGNN(IN, OUT, 2), graph)
        learned = lag.learned_graph(graph, FEAT)
        assert len(lag.suspicious_edges(graph, FEAT).ids) == 0
        return (
            [lag.predict(graph, FEAT), learned_parts(learned)[0], drawn(graph, learned)],
            [depth.predict(graph, FEAT), depth.edge_probabilities(graph, FEAT)],
            [
                NodeModel(OnEdgeIndex(), graph, FEAT)(TRAIN),
                NodeModel(PYG["data"](), None, FEAT)(TRAIN),
            ],
            [count_pairs(graph, TRAIN, 2), metrics.dirichlet_energy(graph, FEAT)],
            [MaskedConv(IN)(graph, FEAT), reweight_for_norm(graph, None)],
        )

    assert_close(calls(empty), calls(dgl.graph(([], []), num_nodes=N)))


CALLS = {
    "LAG": lambda graph: fitted(LAG(IN, OUT), graph),
    "candidates": lambda graph: fitted(LAG(IN, OUT, candidates=lambda *_: graph), None),
    "DepthGNN": lambda graph: DepthGNN(IN, OUT).predict(graph, FEAT),
    "DepthGNN.model": lambda graph: DepthGNN(IN, OUT).model(graph, FEAT),
    "NodeModel": lambda graph: NodeModel(OnEdgeIndex(), graph, FEAT),
    "count_pairs": lambda graph: count_pairs(graph, TRAIN, 1),
    "reweight_for_norm": lambda graph: reweight_for_norm(graph, torch.ones(2)),
    "MaskedConv": lambda graph: MaskedConv(IN)(graph, FEAT),
    "total_variation": lambda graph: metrics.total_variation(graph, FEAT),
    "plot_graph_change": lambda graph: plot_graph_change(None, graph),
}


@pytest.mark.parametrize("graph", [[(0, 1), (1, 2)], {0: [1]}, "cora", HeteroData()], ids=repr)
@pytest.mark.parametrize("call", CALLS)
def test_the_error_for_another_kind_lists_the_right_ones(call, graph):
    with pytest.raises(TypeError, match=r"DGLGraph.*PyG Data.*edge_index.*SciPy.*NetworkX.*None"):
        CALLS[call](graph)


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        (Kind(kinds.edge_index().T, None, []), "Transpose"),
        (Kind(np.eye(N), None, []), "SciPy"),
        (Kind(kinds.edge_index() + 2, None, []), f"node {N}"),
        (Kind(kinds.edge_index() - 1, None, []), "node -1"),
        (Kind(scipy.sparse.eye(N, N + 1), None, []), "square"),
        (Kind(-scipy.sparse.eye(N), None, []), "negative"),
        (Kind(nx.path_graph(N - 1), None, []), f"{N - 1} nodes, but feat has {N}"),
        (Kind(nx.path_graph(N), "cost", []), r"'cost', which edge \(0, 1\) lacks"),
        (Kind(nx.path_graph(N), [1, 2], []), "edge_weight"),
        (Kind(Data(adj=torch.eye(N).to_sparse()), None, []), "edge_index or a sparse adj_t"),
    ],
)
def test_a_malformed_graph_is_refused(kind, message):
    with pytest.raises(ValueError, match=message):
        fitted(LAG(IN, OUT), kind.graph, kind.edge_weight)


@pytest.mark.parametrize("name", ["pyg", "tensor", "array", "csr_matrix", "DiGraph"])
def test_a_graph_that_is_changed_in_place_is_read_again(name):
    (graph, edge_weight, _), model = (
        KINDS[name](),
        DepthGNN(IN, OUT, 2, dropout=0, feature_noise=False),
    )
    before = model(graph, FEAT, edge_weight)
    if isinstance(graph, nx.Graph):
        graph.add_edge(*[*graph][-2:][::-1], strength=5)
    elif scipy.sparse.issparse(graph):
        graph.data[:5] = 0
    else:
        getattr(graph, "edge_index", graph)[0, :5] = N - 1
    after = model(graph, FEAT, edge_weight)
    assert not after.allclose(before)
    assert_close(after, model(copy.deepcopy(graph), FEAT, edge_weight))
