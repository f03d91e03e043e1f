"""Edge weights in networks that take none, against the networks themselves on other graphs."""

import copy
from concurrent.futures import ThreadPoolExecutor

import dgl
import dgl.nn as dn
import pytest
import torch
import torch_geometric.nn as pn
from torch import nn

from dgl_bayes_gsl import LAG, NodeModel, log_evidence
from dgl_bayes_gsl.curvature.masked import call_masked, check_masked
from dgl_bayes_gsl.data import list_edges
from tests import reference
from tests.networks.zoo import (
    EXTREMES,
    NETWORKS,
    C,
    D,
    H,
    N,
    OnEdgeIndex,
    OnGraph,
    run_plain,
    small,
)
from tests.reference import relative_error

pytestmark = [
    pytest.mark.usefixtures("in_float64"),
    pytest.mark.filterwarnings("ignore:lambda_max"),
]
ALL, IDS, TARGETS = torch.arange(N), torch.arange(5), torch.arange(5) % C


@pytest.mark.parametrize("name", NETWORKS)
def test_a_whole_weight_is_so_many_parallel_edges(name):
    gnn, ends, feat = small(name)
    copies = torch.randint(2 if name in EXTREMES else 4, ends[0].shape)
    copies[ends[0] == ends[1]] = 1
    for count in (copies, torch.ones_like(copies)):
        expected = run_plain(name, copy.deepcopy(gnn), ends.repeat_interleave(count, 1), feat)
        assert relative_error(NodeModel(gnn, ends, feat, count.double())(ALL), expected) < 1e-7


@pytest.mark.parametrize("name", ["dgl sage", "dgl sage pool", "dgl python max", "pyg transformer"])
def test_a_node_may_lose_all_its_edges(name):
    gnn, ends, feat = small(name)
    is_on = ends[1] % 3 > 0
    weight = is_on.double().requires_grad_()
    actual = NodeModel(gnn, ends, feat, weight)(ALL)
    assert relative_error(actual, run_plain(name, gnn, ends[:, is_on], feat)) < 1e-12
    assert torch.autograd.grad(actual.sum(), weight)[0].abs().max() < 1e3


@pytest.mark.filterwarnings("error:The curvature has no fast rule")
@pytest.mark.parametrize("name", NETWORKS)
def test_the_evidence_and_its_edge_gradient(name):
    gnn, ends, feat = small(name)
    weight, direction = torch.rand(2, ends.shape[1]) + 0.05
    weight /= 2  # Some weighted degrees are under 1.
    step = torch.zeros((), requires_grad=True)
    nodes = NodeModel(gnn, ends, feat, weight + step * direction)
    evidence, parameters = log_evidence(nodes, IDS, TARGETS), list(gnn.parameters())
    given = nodes(IDS), parameters, TARGETS, "classification"
    diagonal = reference.curvature(*given).diag().diag()
    assert relative_error(evidence, reference.log_evidence(*given, diagonal)) < 1e-10
    higher, lower = (
        log_evidence(nodes.with_edges(ends, weight + h * direction), IDS, TARGETS)
        for h in (1e-6, -1e-6)
    )
    assert relative_error(torch.autograd.grad(evidence, step)[0], (higher - lower) / 2e-6) < 1e-5


@pytest.mark.parametrize("name", ["dgl gcn", "dgl sage", "dgl gat", "pyg gcn", "pyg gat"])
def test_the_gradient_is_right_at_a_weight_of_zero(name):
    gnn, ends, feat = small(name)
    is_off = (ends[0] != ends[1]) & (torch.rand(ends.shape[1]) < 0.5)

    def evidence(step):
        return log_evidence(NodeModel(gnn, ends, feat, ~is_off + step * is_off), IDS, TARGETS)

    step = torch.zeros((), requires_grad=True)
    (slope,) = torch.autograd.grad(evidence(step), step)
    assert relative_error(slope, (evidence(step + 1e-7) - evidence(step)) / 1e-7) < 1e-4


@pytest.mark.parametrize("name", ["dgl gcn", "dgl sage", "dgl appnp", "dgl gat", "pyg sage"])
def test_where_layers_normalise_only_the_ratios_matter(name):
    gnn, ends, feat = small(name)
    weight = torch.rand(ends.shape[1])
    outputs = (NodeModel(gnn, ends, feat, unit * weight)(ALL) for unit in (1e-4, 50))
    assert relative_error(*outputs) < 1e-10


@pytest.mark.parametrize("name", ["dgl gat", "pyg gat", "pyg transformer"])
def test_an_edge_of_weight_zero_may_have_any_attention_score(name):
    gnn, ends, feat = small(name)
    is_on, feat = (ends[0] == ends[1]) | (ends[0] % 2 == 0), 1e4 * feat
    actual = NodeModel(gnn, ends, feat, is_on.double())(ALL)
    assert relative_error(actual, run_plain(name, gnn, ends[:, is_on], feat)) < 1e-9


class OnBlocks(OnGraph):
    def forward(self, blocks, x):
        for layer, block in zip(self.layers, blocks, strict=False):
            x = layer(block, x).flatten(1).tanh()
        return x


@pytest.mark.parametrize("name", ["dgl gcn", "dgl mixed", "dgl gat", "dgl gin"])
def test_blocks_of_all_neighbours_give_the_whole_graphs_evidence(name):
    gnn, ends, feat = small(name)
    gnn, results = OnBlocks(*gnn.layers), []
    for sampler, size in [(None, None), ([-1, -1], 2)]:
        weight = torch.linspace(0.1, 2, ends.shape[1], requires_grad=True)
        nodes = NodeModel(gnn, ends, feat, weight, sampler=sampler)
        evidence = log_evidence(nodes, IDS, TARGETS, batch_size=size)
        results.append(torch.cat([evidence[None], *torch.autograd.grad(evidence, weight)]))
    assert relative_error(*results) < 1e-10


def test_a_weighted_sum_over_sampled_neighbours_is_unbiased():
    torch.manual_seed(0)
    ends, gnn = torch.tensor([[1, 2, 3, 4], [0] * 4]), OnBlocks(dn.GraphConv(1, 1))
    feat, weight = 0.01 * torch.arange(5.0)[:, None], torch.tensor([1.0, 2, 0.5, 3])
    sampled = NodeModel(gnn, ends, feat, weight, sampler=[2])
    mean = torch.cat([sampled([0]) for _ in range(200)]).mean(0, keepdim=True)
    assert relative_error(mean, NodeModel(gnn, ends, feat, weight)([0])) < 0.08


class Direct(nn.Linear):
    def forward(self, g, h):
        return dgl.ops.copy_u_sum(g, super().forward(h))


class CountsEdges(OnGraph):
    def forward(self, g, features):
        return super().forward(g, features) * g.num_edges()


UNFIT = {
    r"layers\.1 .* a SAGEConv,": lambda: OnGraph(dn.GraphConv(D, H), dn.SAGEConv(H, C, "lstm")),
    r"layers\.0 .* a Direct,": lambda: OnGraph(Direct(D, H), dn.GraphConv(H, C)),
    r"layers\.0 .* a SAGEConv,": lambda: OnEdgeIndex(pn.SAGEConv(D, C, "median")),
    r"layers\.0 .* a MFConv,": lambda: OnEdgeIndex(pn.MFConv(D, C)),
    "forward of CountsEdges": lambda: CountsEdges(dn.GraphConv(D, C)),
    "does not depend on the edges": lambda: OnGraph(nn.Linear(D, C)),
}


@pytest.mark.parametrize("message", UNFIT)
def test_a_layer_that_weights_cannot_reach_is_refused_by_name(message):
    _, ends, feat = small("dgl gcn")
    gnn = UNFIT[message]()
    assert NodeModel(gnn, ends, feat)(ALL).shape == (N, C)
    with pytest.raises(ValueError, match=message):
        NodeModel(gnn, ends, feat, torch.ones(ends.shape[1]))
    with pytest.raises(ValueError, match=message):
        LAG(D, C, gnn=gnn).fit(ends, feat, ALL % C, IDS)


def test_the_trial_reaches_a_layer_that_only_some_types_of_edge_use():
    class ByType(OnGraph):
        def forward(self, g, features):
            g.ndata["h"] = self.layers[0](g, features)
            g.apply_edges(lambda edges: {"m": edges.src["h"] * edges.data["kind"][:, None]})
            return g.ndata["h"] + dgl.ops.copy_e_sum(g, g.edata["m"])

    torch.manual_seed(0)
    graph = dgl.graph(tuple(torch.randint(20_000, (2, 30_000))), num_nodes=20_000)
    graph.edata["kind"] = torch.randint(2, (30_000,))
    with pytest.raises(ValueError, match="forward of ByType"):
        NodeModel(ByType(dn.GraphConv(D, C)), graph, torch.randn(20_000, D), torch.ones(30_000))


@pytest.mark.parametrize("name", ["dgl gcn", "pyg jumping"])
def test_weights_in_inference_mode(name):
    gnn, ends, feat = small(name)
    weight = torch.rand(ends.shape[1])
    with torch.inference_mode():
        actual = NodeModel(gnn, ends.clone(), feat.clone(), weight.clone())(ALL)
    assert torch.equal(actual, NodeModel(gnn, ends, feat, weight)(ALL))


def test_negative_weights_count_no_edges():
    gnn, ends, feat = small("pyg sage")
    with pytest.raises(ValueError, match="not negative"):
        NodeModel(gnn, ends, feat, -torch.ones(ends.shape[1]))


@pytest.mark.parametrize("name", ["dgl gat subclass", "pyg gat"])
def test_the_network_and_the_random_state_are_left_as_they_were(name):
    gnn, ends, feat = small(name)
    weights = torch.rand(8, ends.shape[1])
    before, state = [(type(m), repr(vars(m))) for m in gnn.modules()], torch.get_rng_state()
    models = [NodeModel(gnn, ends, feat, weight) for weight in [*weights, None]]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda model: model(ALL), models * 3))
    assert all(map(torch.equal, together, [model(ALL) for model in models] * 3))
    assert [(type(m), repr(vars(m))) for m in gnn.modules()] == before
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("name", NETWORKS)
def test_masks_fade_to_no_edge(name):
    gnn, ends, feat = small(name)
    edges, is_loop = list_edges(ends, N), ends[0] == ends[1]
    is_on = is_loop | (ends[1] % 2 == 0)
    check_masked(gnn, edges, feat)
    expected = run_plain(name, copy.deepcopy(gnn), ends[:, is_on], feat)
    assert relative_error(call_masked(gnn, edges, feat, is_on.double()), expected) < 1e-7
    if name not in EXTREMES:
        faint, none = (call_masked(gnn, edges, feat, is_on * 0.0 + m) for m in (1e-12, 0))
        assert (faint - none).abs().max() < 1e-5


# LAG reaches a network through ``NodeModel``, which the tests above try on all of them. These stand
# for each way of passing messages, and for networks that keep a cache or edit their graph.
WAYS = ["gcn", "sage pool", "gat", "sgc", "looping", "python attention", "edges()"]
WAYS = [f"dgl {name}" for name in WAYS]
WAYS += ["pyg gcn", "pyg sage max", "pyg transformer", "pyg sequential", "pyg plain torch"]


@pytest.mark.parametrize("name", WAYS)
def test_lag_learns_the_edges_of_each_kind_of_network(name):
    gnn, ends, feat = small(name)
    model = LAG(D, C, gnn=gnn, candidates=2)
    quick = {"epochs": 3, "consistency": 0, "calibrate": False, "progress": False}
    history = model.fit(ends, feat, ALL % C, ALL < 9, **quick)
    assert history[-1]["loss"] < history[0]["loss"]
    untrained = LAG(D, C).structure.state_dict()
    learned = model.structure.state_dict()
    assert any(not learned[k].equal(untrained[k]) for k in learned if k.startswith("scorer"))
    graph = model.learned_graph(dgl.graph(tuple(ends)), feat)
    expected = NodeModel(gnn, graph, feat, graph.edata["weight"])(ALL).softmax(1)
    assert relative_error(model.predict(ends, feat), expected) < 1e-10
