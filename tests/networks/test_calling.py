"""Networks are called as people write them."""

import dgl
import dgl.nn as dn
import networkx as nx
import pytest
import scipy.sparse
import torch
import torch_geometric.nn as pn
from torch import nn
from torch_geometric.data import Data, HeteroData
from torch_geometric.transforms import ToSparseTensor

from dgl_bayes_gsl import LAG, LaplaceGNN, NodeModel, log_evidence
from dgl_bayes_gsl.io import recipe
from tests.networks.zoo import C, D, H, N, OnEdgeIndex, OnGraph, small
from tests.reference import relative_error

pytestmark = pytest.mark.usefixtures("in_float64")
ALL, IDS = torch.arange(N), torch.arange(9)
QUICK = {"epochs": 3, "calibrate": False, "progress": False}


class GraphAlone(OnGraph):
    def forward(self, g):
        return super().forward(g, g.ndata["feat"])


class FeaturesFirst(OnGraph):
    def forward(self, features, g):
        return super().forward(g, features)


class StoresGraph(OnGraph):
    def forward(self, features):
        return super().forward(self.g, features)


class Blocks(OnGraph):
    def forward(self, blocks, x):
        for number, (layer, block) in enumerate(zip(self.layers, blocks, strict=False)):
            x = x.tanh() if number else x
            x = layer(block, (x, x[: block.num_dst_nodes()]))
        return x


class BlocksAlone(Blocks):
    def forward(self, mfgs):
        return super().forward(mfgs, mfgs[0].srcdata["feat"])


class WithOption(OnGraph):
    def forward(self, g, return_hidden=False):
        return None if return_hidden else super().forward(g, g.ndata["x"])


class AdjT(OnEdgeIndex):
    def forward(self, x, adj_t):
        return super().forward(x, adj_t)


class Edges(OnEdgeIndex):
    def forward(self, h, edges):
        return super().forward(h, edges)


class DataAlone(OnEdgeIndex):
    def forward(self, batch):
        return super().forward(batch.x, batch.edge_index)


class StoresEdges(OnEdgeIndex):
    def forward(self, x):
        return super().forward(x, self.edge_index)


FORMS = [GraphAlone, FeaturesFirst, StoresGraph, Blocks, BlocksAlone, WithOption]
FORMS += [AdjT, Edges, DataAlone, StoresEdges]


def written_as(form):
    """A network in this form, the same layers in the usual one, and their input."""
    usual, ends, feat = small("pyg sage" if issubclass(form, OnEdgeIndex) else "dgl mixed")
    gnn = form(*usual.layers).eval()
    if form is StoresGraph:
        gnn.g = dgl.graph(tuple(ends))
    if form is StoresEdges:
        gnn.register_buffer("edge_index", ends.clone())
    return gnn, usual, ends, feat


KINDS = {
    "edge_index": lambda ends: ends,
    "dgl": lambda ends: dgl.graph(tuple(ends)),
    "pyg": lambda ends: Data(edge_index=ends, num_nodes=N),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_usual_outputs(form, kind):
    gnn, usual, ends, feat = written_as(form)
    if kind == "pyg" and form is FeaturesFirst:
        kind = "dgl"  # Beside the features, a graph of either library is passed as it is.
    other = torch.cat([ends, torch.tensor([[0, 1], [7, 9]])], dim=1)
    for edges, weight in [(ends, None), (other, None), (other, torch.rand(other.shape[1]))]:
        actual = NodeModel(gnn, KINDS[kind](edges), feat, weight)(ALL)
        assert relative_error(actual, NodeModel(usual, edges, feat, weight)(ALL)) < 1e-12


@pytest.mark.parametrize("form", FORMS)
def test_each_form_in_lag_and_laplace_gnn(form, monkeypatch):
    monkeypatch.setattr("dgl_bayes_gsl.posthoc.laplace_gnn._DRAWS", 2)
    monkeypatch.setattr("dgl_bayes_gsl.posthoc.laplace_gnn._PROBES", 2)
    results = []
    for place in range(2):
        *networks, ends, feat = written_as(form)
        calibrated = LaplaceGNN(networks[place]).fit(ends, feat, ALL % C, IDS, ALL[9:])
        lag = LAG(D, C, gnn=networks[place])
        lag.fit(ends, feat, ALL % C, IDS, **QUICK)
        results.append(torch.cat([model.predict(ends, feat) for model in (calibrated, lag)]))
    assert relative_error(*results) < 1e-8


def test_a_stored_graph_serves_for_none_and_for_itself_without_its_loops():
    gnn, _, ends, feat = written_as(StoresGraph)
    stored = gnn.g
    for graph in (None, ends[:, ends[0] != ends[1]]):
        assert torch.equal(NodeModel(gnn, graph, feat)(ALL), gnn(feat))
    NodeModel(gnn, None, feat, torch.rand(ends.shape[1]))(ALL)
    assert gnn.g is stored
    with pytest.raises(ValueError, match="stores the edges of graph as g"):
        NodeModel(gnn, graph, feat, torch.ones(graph.shape[1]))


def test_another_graph_replaces_the_stored_one_with_its_data():
    class Normalising(OnGraph):
        def forward(self, features):
            return super().forward(self.g, features) * self.g.ndata["norm"]

    usual, ends, feat = small("dgl gcn")
    gnn, other = Normalising(*usual.layers), dgl.graph(tuple(ends.flip(0)))
    gnn.g = dgl.graph(tuple(ends))
    gnn.g.ndata["norm"] = torch.full((N, 1), 2.0)
    assert torch.equal(NodeModel(gnn, other, feat)(ALL), 2 * usual(other, feat))
    other.ndata["norm"] = torch.full((N, 1), 4.0)
    assert torch.equal(NodeModel(gnn, other, feat)(ALL), 4 * usual(other, feat))


def test_of_two_stored_graphs_only_the_given_one_is_replaced():
    class Both(OnGraph):
        def forward(self, features):
            return super().forward(self.near, features) + super().forward(self.g, features)

    usual, ends, feat = small("dgl gcn")
    gnn, is_on = Both(*usual.layers), ends[0] <= ends[1]
    gnn.near, gnn.g = dgl.graph((ALL, ALL.roll(1))), dgl.graph(tuple(ends))
    assert torch.equal(NodeModel(gnn, None, feat)(ALL), gnn(feat))
    expected = usual(gnn.near, feat) + usual(dgl.graph(tuple(ends[:, is_on])), feat)
    assert relative_error(NodeModel(gnn, ends, feat, is_on.double())(ALL), expected) < 1e-12
    with pytest.raises(ValueError, match="stores the graphs near and g"):
        NodeModel(gnn, ends[:, is_on], feat)


def test_a_stored_data_gets_the_features():
    class Alone(OnEdgeIndex):
        def forward(self):
            return super().forward(self.data.x, self.data.edge_index)

    usual, ends, feat = small("pyg sage")
    gnn = Alone(*usual.layers)
    gnn.data = Data(feat, ends)
    assert torch.equal(NodeModel(gnn, None, -feat)(ALL), usual(-feat, ends))


def test_other_node_data_of_the_features_shape_is_left_alone():
    class Adding(OnGraph):
        def forward(self, g):
            return super().forward(g, g.ndata[name] + g.ndata["h" if name == "feat" else "pe"])

    usual, ends, feat = small("dgl gcn")
    for name, other in [("feat", "h"), ("words", "pe")]:
        graph = dgl.graph(tuple(ends))
        graph.ndata.update({name: feat, other: 2 * feat})
        assert torch.equal(
            NodeModel(Adding(*usual.layers), graph, feat)(ALL), usual(graph, 3 * feat)
        )
    with pytest.raises(ValueError, match="could replace any of"):
        NodeModel(Adding(*usual.layers), graph, -feat)(ALL)


def test_an_option_is_not_taken_for_edge_data():
    class Optional(OnGraph):
        def forward(self, adj, x, norm=False, e=None):
            assert (norm, e) == (False, None)
            return super().forward(adj, x)

    usual, ends, feat = small("dgl gcn")
    graph = dgl.graph(tuple(ends))
    graph.edata.update(dict.fromkeys(["norm", "feat", "weight"], torch.rand(ends.shape[1])))
    assert torch.equal(NodeModel(Optional(*usual.layers), graph, feat)(ALL), usual(graph, feat))


def test_a_model_that_was_saved_without_edge_data_goes_on_without_it():
    _, ends, feat = small("dgl gcn")
    data = Data(feat, ends, torch.rand(ends.shape[1], 2))
    lag = LAG(D, C, gnn=pn.GAT(D, H, 2, C, edge_dim=2))
    lag.fit(data, feat, ALL % C, IDS, **QUICK)
    assert not torch.allclose(lag.predict(data, feat), lag.predict(ends, feat))
    state = lag.state_dict()
    saved = recipe.from_tensor(state["recipe"])
    del saved["reads_edge_data"]
    lag.load_state_dict(state | {"recipe": recipe.to_tensor(saved)})
    assert torch.equal(lag.predict(data, feat), lag.predict(ends, feat))
    assert "edge_attr" in data


def test_features_replace_those_that_the_graph_holds_under_any_name():
    class Own(OnGraph):
        def forward(self, g):
            return super().forward(g, g.ndata["words"]) * g.ndata["scale"]

    usual, ends, feat = small("dgl gcn")
    graph = dgl.graph(tuple(ends))
    graph.ndata.update(words=torch.zeros(N, D), scale=torch.full((N, 1), 2.0))
    for weight in (None, torch.ones(ends.shape[1])):
        actual = NodeModel(Own(*usual.layers), graph, feat, weight)(ALL)
        assert relative_error(actual, 2 * usual(graph, feat)) < 1e-12
    assert not graph.ndata["words"].any()
    LAG(D, C, gnn=Own(*usual.layers)).fit(graph, feat, ALL % C, IDS, **QUICK)


class Relations(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = dn.RelGraphConv(D, C, 3)

    def forward(self, g, feat, etypes):
        return self.layer(g, feat, etypes)


class RelationsOfPyG(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = pn.RGCNConv(D, C, 3)

    def forward(self, x, edge_index, edge_type):
        return self.layer(x, edge_index, edge_type)


def typed_edges(ends, types, as_data):
    if as_data:
        return Data(edge_index=ends, edge_type=types, num_nodes=N)
    graph = dgl.graph(tuple(ends), num_nodes=N)
    graph.edata[dgl.ETYPE] = types
    return graph


@pytest.mark.filterwarnings("ignore:The curvature has no fast rule")
@pytest.mark.parametrize("as_data", [False, True])
@pytest.mark.parametrize("form", [Relations, RelationsOfPyG])
def test_edge_types_come_from_the_graph(form, as_data):
    _, ends, feat = small("dgl gcn")
    gnn, types, is_on = form(), torch.randint(3, ends[0].shape), torch.rand(ends.shape[1]) < 0.6
    graph = typed_edges(ends, types, as_data and form is RelationsOfPyG)
    kept = ends[:, is_on]
    arguments = (
        (feat, kept) if form is RelationsOfPyG else (dgl.graph(tuple(kept), num_nodes=N), feat)
    )
    actual = NodeModel(gnn, graph, feat, is_on.double())(ALL)
    assert relative_error(actual, gnn(*arguments, types[is_on])) < 1e-12
    LAG(D, C, gnn=gnn).fit(graph, feat, ALL % C, IDS, **QUICK)
    with pytest.raises(TypeError, match=r"takes e\w+, which graph does not hold"):
        NodeModel(gnn, ends, feat)


def test_a_learned_edge_has_the_data_of_the_given_one_and_an_added_edge_zeros():
    class Watching(RelationsOfPyG):
        def forward(self, x, edge_index, edge_type):
            seen.update(zip(map(tuple, edge_index.T.tolist()), edge_type.tolist(), strict=True))
            return super().forward(x, edge_index, edge_type)

    seen, feat = {}, small("dgl gcn")[2]
    graph = typed_edges(torch.tensor([[0, 3, 2], [1, 2, 3]]), torch.tensor([1, 2, 1]), True)
    lag = LAG(D, C, gnn=Watching(), candidates=2)
    lag.fit(graph, feat, ALL % C, IDS, **QUICK)
    lag.predict(graph, feat)
    typed = {pair: kind for pair, kind in seen.items() if kind}
    assert typed == {
        (0, 1): 1,
        (1, 0): 1,
        (3, 2): 2,
        (2, 3): 1,
    }


@pytest.mark.parametrize("width", [2, None])
def test_optional_edge_attributes_reach_a_network_that_has_room_for_them(width):
    _, ends, feat = small("dgl gcn")
    gnn, attributes = pn.GAT(D, H, 2, C, v2=True, edge_dim=width).eval(), torch.rand(len(ends.T), 2)
    actual = NodeModel(gnn, Data(feat, ends, attributes), feat)(ALL)
    assert torch.equal(actual, gnn(feat, ends, edge_attr=attributes if width else None))


def with_own_weights(kind, ends, weight):
    if kind == "dgl":
        graph = dgl.graph(tuple(ends))
        graph.edata["weight"] = weight
        return graph
    if kind == "pyg":
        return Data(edge_index=ends, edge_weight=weight, num_nodes=N)
    matrix = scipy.sparse.csr_array((weight.numpy(), tuple(ends.numpy())), (N, N))
    return matrix if kind == "scipy" else nx.DiGraph(matrix)


@pytest.mark.parametrize("kind", ["dgl", "pyg", "scipy", "networkx"])
def test_a_graphs_own_weights_go_only_to_a_forward_that_takes_them(kind):
    plain, ends, feat = small("pyg gcn")
    weight, other = torch.rand(2, ends.shape[1])
    graph, taking = with_own_weights(kind, ends, weight), pn.GCN(D, H, 2, C).eval()
    assert relative_error(NodeModel(taking, graph, feat)(ALL), taking(feat, ends, weight)) < 1e-12
    assert torch.equal(NodeModel(taking, graph, feat, other)(ALL), taking(feat, ends, other))
    assert torch.equal(NodeModel(plain, graph, feat)(ALL), plain(feat, ends))
    probs = LaplaceGNN(taking).fit(graph, feat, ALL % C, IDS, ALL[9:]).predict(graph, feat)
    assert torch.equal(probs.argmax(1), taking(feat, ends, weight).argmax(1))


def test_a_network_that_reads_weights_from_its_graph_gets_the_explicit_ones_once():
    class Reading(OnGraph):
        def forward(self, g, features):
            return self.layers[0](g, features, edge_weight=g.edata["weight"])

    _, ends, feat = small("dgl gcn")
    gnn, (own, explicit) = Reading(dn.GraphConv(D, C)), torch.rand(2, ends.shape[1])
    actual = NodeModel(gnn, with_own_weights("dgl", ends, own), feat, explicit)(ALL)
    assert torch.equal(actual, gnn(with_own_weights("dgl", ends, explicit), feat))


def test_a_network_that_multiplies_by_its_adjacency_gets_the_matrix():
    class Product(nn.Module):
        def __init__(self):
            super().__init__()
            self.linear = nn.Linear(D, C)

        def forward(self, x, adj):
            return torch.sparse.mm(adj, self.linear(x))

    gnn, (_, ends, feat) = Product(), small("dgl gcn")
    matrix = with_own_weights("scipy", ends, torch.rand(ends.shape[1]))
    expected = torch.from_numpy(matrix.toarray()) @ gnn.linear(feat)
    assert relative_error(NodeModel(gnn, matrix, feat)(ALL), expected) < 1e-12


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("takes_data", [False, True])
def test_a_data_whose_edges_are_a_sparse_adj_t(takes_data):
    class OnData(AdjT):
        def forward(self, data):
            return super().forward(data.x, data.adj_t)

    usual, ends, feat = small("pyg sage")
    gnn = (OnData if takes_data else AdjT)(*usual.layers)
    ends, weight = ends[:, ends[1].argsort(stable=True)], torch.rand(ends.shape[1])
    data = ToSparseTensor()(Data(feat, ends))
    for given in (None, weight):
        actual = NodeModel(gnn, data, feat, given)(ALL)
        assert relative_error(actual, NodeModel(usual, ends, feat, given)(ALL)) < 1e-12
    LAG(D, C, gnn=gnn).fit(data, feat, ALL % C, IDS, **QUICK)


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("form", [AdjT, OnEdgeIndex])
def test_an_adj_t_keeps_its_own_values_and_self_loops(form):
    _, ends, feat = small("pyg gcn")
    gnn = form(pn.GCNConv(D, C))
    for weight in (None, torch.rand(ends.shape[1])):
        data = ToSparseTensor()(Data(feat, ends, edge_weight=weight))
        expected = gnn(feat, data.adj_t.double())
        assert relative_error(NodeModel(gnn, data, feat)(ALL), expected) < 1e-12


@pytest.mark.parametrize("library", ["dgl", "edge_index_dict", "hetero data"])
def test_weights_by_type_reach_a_network_that_takes_none(library):
    class OfDGL(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = dn.HeteroGraphConv({key[1]: dn.GraphConv(D, C) for key in edges})

        def forward(self, g):
            return self.layer(g, g.ndata["feat"])

    class OfPyG(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = pn.HeteroConv({key: pn.SAGEConv(D, C) for key in edges})

        def forward(self, x_dict, edge_index_dict):
            return self.layer(x_dict, edge_index_dict)

    class OnData(OfPyG):
        def forward(self, data):
            return super().forward(data.x_dict, data.edge_index_dict)

    def graph_of(edges):
        if library == "dgl":
            return dgl.heterograph({key: tuple(ends) for key, ends in edges.items()})
        data = HeteroData({key: {"edge_index": ends} for key, ends in edges.items()})
        return data if library == "hetero data" else edges

    _, ends, feat = small("dgl gcn")
    edges, feat = (
        {("a", "cites", "b"): ends, ("b", "fro", "b"): ends.flip(0)},
        {"a": feat, "b": -feat},
    )
    gnn = {"dgl": OfDGL, "edge_index_dict": OfPyG, "hetero data": OnData}[library]()
    copies = torch.randint(3, ends[0].shape) + (ends[0] == ends[1])
    repeated = edges | {("a", "cites", "b"): ends.repeat_interleave(copies, dim=1)}
    actual = NodeModel(gnn, graph_of(edges), feat, {"cites": copies.double()}, ntype="b")(ALL)
    assert relative_error(actual, NodeModel(gnn, graph_of(repeated), feat, ntype="b")(ALL)) < 1e-12


def test_too_few_fan_outs_are_refused():
    _, ends, feat = small("dgl gcn")
    gnn = Blocks(*(dn.SAGEConv(*sizes, "mean") for sizes in [(D, H), (H, H), (H, C)]))
    assert NodeModel(gnn, ends, feat, sampler=[-1] * 3)(IDS).shape == (len(IDS), C)
    with pytest.raises(ValueError, match=r"layers\.2 of gnn never ran"):
        NodeModel(gnn, ends, feat, sampler=[-1] * 2)(IDS)


def test_the_evidence_has_a_gradient_for_the_parameters_alone():
    gnn, ends, feat = small("dgl gcn")
    weight, direction = gnn.layers[0].weight, torch.randn(D, H)

    def evidence(step):
        weight.data += step * direction
        return log_evidence(NodeModel(gnn, ends, feat), IDS, IDS % C)

    slope = (torch.autograd.grad(evidence(0), weight)[0] * direction).sum()
    assert relative_error(slope, (evidence(1e-6) - evidence(-2e-6)) / 2e-6) < 1e-6


def test_a_lazy_network_is_tried_too():
    _, ends, feat = small("dgl gcn")
    gnn = OnEdgeIndex(pn.SAGEConv(-1, C))
    actual = NodeModel(gnn, ends, feat, torch.ones(ends.shape[1]))(ALL)
    assert relative_error(actual, gnn(feat, ends)) < 1e-12
