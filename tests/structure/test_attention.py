"""LAG on networks of attention layers, whose softmax it weighs."""

import dgl
import dgl.nn as dn
import pytest
import torch
import torch_geometric.nn as pn
from torch import nn

from dgl_bayes_gsl import LAG, log_evidence
from dgl_bayes_gsl.data import Batching, Inputs, list_edges
from dgl_bayes_gsl.nn.hop import DEGREE_POWERS
from dgl_bayes_gsl.structure.find_route import find_route
from dgl_bayes_gsl.structure.network import Network
from tests.reference import relative_error
from tests.structure.data import C, D, inputs, planted

pytestmark = pytest.mark.filterwarnings("error:The curvature has no fast rule")


class OnGraph(nn.Module):
    def __init__(self, layer, **options):
        super().__init__()
        self.first, self.second = layer(D, 4, 2, **options), layer(8, C, 1, **options)

    def forward(self, graph, feat):
        first, second = graph if isinstance(graph, list) else (graph, graph)
        return self.second(second, self.first(first, feat).flatten(1).tanh()).mean(1)


class PassesWeights(OnGraph):
    def forward(self, graph, feat, edge_weight=None):
        hidden = self.first(graph, feat, edge_weight).flatten(1).tanh()
        return self.second(graph, hidden, edge_weight=edge_weight).mean(1)


class OnEdgeIndex(OnGraph):
    def forward(self, x, edge_index):
        return self.second(self.first(x, edge_index).tanh(), edge_index)


class WeightsAsAttributes(OnGraph):
    def forward(self, x, edge_index, edge_weight):
        hidden = self.first(x, edge_index, edge_weight[:, None]).tanh()
        return self.second(hidden, edge_index, edge_weight[:, None])


NETWORKS = {
    "gat": lambda: PassesWeights(dn.GATConv, feat_drop=0.1, attn_drop=0.1),
    "gatv2": lambda: OnGraph(dn.GATv2Conv),
    "pyg gat": lambda: OnEdgeIndex(pn.GATConv, dropout=0.1),
    "pyg gatv2": lambda: WeightsAsAttributes(pn.GATv2Conv, edge_dim=1),
    "pyg transformer": lambda: OnEdgeIndex(pn.TransformerConv),
}


def handed(gnn, graph, feat, weight):
    """As ``LAG`` runs a network that takes its weights."""
    return Network(gnn, feat, "none", Batching()).on(list_edges(graph, None, weight))


def small(name):
    torch.manual_seed(0)
    dgl.seed(0)
    graph = dgl.to_simple(dgl.rand_graph(12, 40)).remove_self_loop().add_self_loop()
    return NETWORKS[name]().double().eval(), graph, torch.randn(12, D).double()


@pytest.mark.parametrize("name", NETWORKS)
def test_weights_of_0_and_1_give_the_networks_own_outputs_without_those_edges(name):
    gnn, graph, feat = small(name)
    src, dst = graph.edges()
    is_on = (torch.rand(len(src)) < 0.5) | (src == dst)
    ends = torch.stack([src, dst])[:, is_on]
    arguments = (feat, ends) if "pyg" in name else (dgl.graph(tuple(ends)), feat)
    ones = [torch.ones(ends.shape[1]).double()] * isinstance(gnn, WeightsAsAttributes)
    actual = handed(gnn, graph, feat, is_on.double())(graph.nodes())
    assert relative_error(actual, gnn(*arguments, *ones)) < 1e-12


@pytest.mark.parametrize("name", NETWORKS)
def test_the_edge_gradient_matches_finite_differences(name):
    gnn, graph, feat = small(name)
    weight, direction = torch.rand(2, graph.num_edges()).double() + 0.1
    weight[:20:3] = 0

    def evidence(step):
        nodes = handed(gnn, graph, feat, weight + step * direction)
        return log_evidence(nodes, torch.arange(4), torch.arange(4) % C)

    step = weight.new_zeros((), requires_grad=True)
    (slope,) = torch.autograd.grad(evidence(step), step)
    assert relative_error(slope, (evidence(2e-6) - evidence(1e-12)) / 2e-6) < 1e-4


@pytest.mark.parametrize(
    ("name", "edges", "options"),
    [
        ("gat", "scored", {}),
        ("pyg gat", "binary", {}),
        ("gatv2", "scored", {"sampler": [-1, -1], "batch_size": 32}),
    ],
)
def test_lag_learns_with_them_and_leaves_no_hook(name, edges, options):
    data = planted()
    model = LAG(D, C, gnn=NETWORKS[name](), edges=edges)
    history = model.fit(**data, epochs=25, progress=False, **options)
    assert history[-1]["loss"] < history[0]["loss"]
    assert torch.tensor(history[-1]["evidence"]).isfinite()
    assert (model.predict(*inputs(data)).argmax(1) == data["labels"]).float().mean() > 0.6
    assert not any(layer._forward_pre_hooks for layer in model.gnn.modules())


def test_a_network_that_passes_its_weights_to_some_layers_has_them_in_its_attention_too():
    class Mixed(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = pn.GCNConv(D, 4), pn.GATConv(4, C)

        def forward(self, x, edge_index, edge_weight):
            return self.second(self.first(x, edge_index, edge_weight), edge_index)

    _, graph, feat = small("gat")
    given = Inputs(list_edges(graph, None).with_weight(feat.new_ones(graph.num_edges())), feat)
    assert find_route(Mixed().double(), given, C, n_blocks=0) in DEGREE_POWERS
