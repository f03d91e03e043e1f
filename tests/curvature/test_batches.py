"""Blocks and batches against whole Jacobians on the whole graph."""

import copy
import logging

import dgl
import dgl.function as fn
import pytest
import scipy.sparse
import torch
from dgl.dataloading import DataLoader, LaborSampler, MultiLayerFullNeighborSampler, NeighborSampler
from dgl.nn import AGNNConv, EdgeWeightNorm, GATConv, GINConv, SAGEConv
from laplace import Laplace, marglik_training
from torch import nn

from dgl_bayes_gsl import GraphGGN, NodeModel, log_evidence, node_predictive, reweight_for_norm
from dgl_bayes_gsl.curvature import LabelledLoader
from tests import models, reference
from tests.curvature.test_exactness import assert_exact, evidence_errors
from tests.models import fitted, problem
from tests.reference import relative_error

NAMES = ["norm-both", "norm-left", "widening", "sage-mean", "sage-gcn", "gin", "sage-pool"]


class OnBlocks(nn.Module):
    """A model of tests.models, with its n-th graph layer on the n-th block."""

    def __init__(self, net):
        super().__init__()
        self.net = net

    def forward(self, blocks, x, edge_weight=None):
        steps = zip(blocks, edge_weight or [None] * len(blocks), strict=True)

        def conv(layer, h):
            block, weight = next(steps)
            return layer(block, h, **({} if weight is None else {"edge_weight": weight}))

        return self.net.run(self.net, conv, x)


def on_blocks(name, sampler=None, **options):
    p = problem(name, **options)
    sampler = sampler or MultiLayerFullNeighborSampler(4 if name == "four-layers" else 2)
    p.nodes = NodeModel(OnBlocks(p.gnn), p.graph, p.feat, p.weight, sampler=sampler)
    return p


@pytest.mark.parametrize("name", [*NAMES, "four-layers"])
def test_full_neighbourhoods_give_the_whole_graph_evidence(name):
    assert_exact(evidence_errors(on_blocks(name), batch_size=2))


@pytest.mark.parametrize("name", ["concatenated", "residual", "python-messages"])
def test_batches_without_a_sampler(name):
    assert_exact(evidence_errors(problem(name), batch_size=3, memory_budget=1))


@pytest.mark.parametrize("idtype", [torch.int32, torch.int64])
@pytest.mark.parametrize("name", NAMES)
def test_a_model_without_weights_normalises_by_whole_degrees(name, idtype):
    p = problem(name)
    p.ids = torch.tensor([9, 2, 13, 2, 0], dtype=idtype)
    sampler = MultiLayerFullNeighborSampler(2)
    p.nodes = NodeModel(OnBlocks(p.gnn), p.graph.astype(idtype), p.feat, sampler=sampler)
    outputs = p.gnn(p.graph, p.feat)[p.ids]
    assert relative_error(p.nodes(p.ids), outputs) < 1e-12
    expected = reference.curvature(outputs, p.parameters, p.targets, p.likelihood)
    assert relative_error(fitted(p, batch_size=2).H, expected.diag()) < 1e-8
    assert p.nodes(p.ids[:0]).shape == (0, models.OUT)


def test_a_batch_of_one_stays_on_the_fast_route(caplog):
    p = on_blocks("norm-both")
    with caplog.at_level(logging.INFO, "dgl_bayes_gsl.curvature"):
        assert_exact(evidence_errors(p, batch_size=1))
    assert "general route" not in caplog.text


@pytest.mark.parametrize("shape", [(-1,), (-1, 1)])
def test_reweighted_edges_stay_right_on_blocks(shape):
    p = on_blocks("norm-both")
    graph = p.graph.add_self_loop()
    weight = torch.cat([p.weight, torch.ones(14)])
    src, dst = graph.edges()
    adjacency = torch.zeros(14, 14).double().index_put((dst, src), weight, accumulate=True)
    outputs = reference.dense_gcn(adjacency, p.feat, p.parameters)[p.ids]
    H = reference.curvature(outputs, p.parameters, p.targets, p.likelihood, create_graph=True)
    expected = reference.log_evidence(
        outputs, p.parameters, p.targets, p.likelihood, H.diag().diag()
    )
    reweighted = reweight_for_norm(graph, weight.view(shape))
    nodes = NodeModel(p.nodes.gnn, graph, p.feat, reweighted, sampler=p.nodes.sampler)
    actual = log_evidence(nodes, p.ids, p.targets, batch_size=2)
    assert relative_error(*(torch.autograd.grad(e, weight)[0] for e in (actual, expected))) < 1e-8
    with pytest.raises(ValueError, match="whole graph"):
        reweight_for_norm(dgl.to_block(graph), weight)


@pytest.mark.parametrize("likelihood", ["classification", "regression"])
@pytest.mark.parametrize("structure", ["diag", "kron", "full"])
def test_every_structure_in_batches(structure, likelihood):
    whole, p = problem("widening", likelihood), on_blocks("widening", likelihood=likelihood)
    results = []
    for q, size in ((whole, None), (p, 2)):
        q.feat.requires_grad_()
        options = {"likelihood": likelihood, "batch_size": size}
        evidence = log_evidence(q.nodes, q.ids, q.targets, 1.0, structure, **options)
        results.append([evidence, *torch.autograd.grad(evidence, [q.weight, q.feat])])
        moments = node_predictive(fitted(q, structure), torch.arange(14), batch_size=size)
        results[-1] += list(moments) if likelihood == "regression" else [moments]
    assert_exact(list(map(relative_error, *results)))


def test_the_gradient_belongs_to_the_neighbours_and_probes_that_were_drawn():
    p = on_blocks("widening", NeighborSampler([2, 2]), n_edges=90)
    direction = torch.rand_like(p.weight)

    def evidence(step, seed=0):
        torch.manual_seed(seed)
        p.nodes.edge_weight = p.weight + step * direction
        options = {"batch_size": 2, "backend_kwargs": {"stochastic": True}}
        return log_evidence(p.nodes, p.ids, p.targets, **options)

    value, other = evidence(0), evidence(0, seed=1)
    state = torch.get_rng_state()
    slope = torch.autograd.grad(value, p.weight)[0] @ direction
    assert torch.equal(state, torch.get_rng_state())
    assert value != other
    assert relative_error(slope, (evidence(1e-6) - evidence(-1e-6)) / 2e-6) < 1e-6


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("fanout", [1, 3])
@pytest.mark.parametrize(
    "layer",
    [
        lambda: models.gc(2, 3),
        lambda: models.gc(2, 3, norm="right"),
        lambda: SAGEConv(2, 3, "mean"),
        lambda: SAGEConv(2, 3, "gcn"),
        lambda: GINConv(nn.Linear(2, 3)),
        lambda: nn.Sequential(GATConv(2, 3, 1, allow_zero_in_degree=True)),
        lambda: nn.Sequential(AGNNConv(allow_zero_in_degree=True)),
    ],
)
def test_a_sample_of_identical_neighbours_loses_nothing(layer, fanout, weighted):
    layer = layer().double()
    graph = dgl.graph((torch.arange(1, 9), torch.zeros(8).long()))
    feat = torch.tensor([[1.0, -2.0]] + [[0.5, 3.0]] * 8).double()
    weight = torch.full((8,), 0.7).double() if weighted else None
    if isinstance(layer, nn.Sequential):
        layer, weight = layer[0], None
    expected = layer(graph, feat, **({} if weight is None else {"edge_weight": weight}))
    net = models.Net(lambda m, conv, x: conv(m.a, x).flatten(1), a=layer)
    nodes = NodeModel(OnBlocks(net), graph, feat, weight, sampler=NeighborSampler([fanout]))
    assert relative_error(nodes([0]), expected[:1].flatten(1)) < 1e-12


@pytest.mark.parametrize("convert", [torch.Tensor.to_sparse, scipy.sparse.coo_matrix])
@pytest.mark.parametrize("name", ["norm-both", "linear-first"])
def test_sparse_features(name, convert):
    p = on_blocks("norm-both")
    layouts = []
    if name == "linear-first":
        embed = nn.Linear(models.IN, models.IN).double()
        embed.register_forward_pre_hook(lambda _, inputs: layouts.append(inputs[0].layout))
        p.gnn.embed, p.gnn.run = embed, lambda m, conv, x: conv(m.b, conv(m.a, m.embed(x)).relu())
        p.parameters = list(p.gnn.parameters())
    p.nodes = NodeModel(p.nodes.gnn, p.graph, convert(p.feat), p.weight, sampler=p.nodes.sampler)
    assert_exact(evidence_errors(p, batch_size=2))
    assert p.nodes.feat.layout == torch.sparse_csr
    assert set(layouts[1:]) <= {torch.sparse_csr}


@pytest.mark.filterwarnings("ignore:Dataloader CPU affinity")
@pytest.mark.parametrize("structure", ["diag", "kron"])
def test_fit_on_a_dgl_loader(structure):
    p = on_blocks("norm-both")
    labels = torch.full((14, 1), -1).index_put((p.ids,), p.targets[:, None]).int()
    loader = DataLoader(p.graph, p.ids, p.nodes.sampler, batch_size=2, shuffle=True)
    la = Laplace(p.nodes, p.likelihood, "all", structure, backend=GraphGGN)
    la.fit(LabelledLoader(loader, labels))
    expected = fitted(problem("norm-both"), structure)
    assert relative_error(la.log_marginal_likelihood(), expected.log_marginal_likelihood()) < 1e-10
    assert relative_error(la(p.ids), expected(p.ids)) < 1e-10


@pytest.mark.filterwarnings("ignore:Dataloader CPU affinity")
def test_loaders_that_would_give_wrong_curvature_are_refused():
    p, labels = on_blocks("norm-both"), torch.zeros(14).long()
    sampler = p.nodes.sampler
    for loader, message in [
        (DataLoader(p.graph, p.ids, sampler, batch_size=2, drop_last=True), "drop_last"),
        (DataLoader(p.graph, p.ids.repeat(2), sampler), "repeat"),
        (DataLoader(p.graph.int(), p.ids.int(), sampler), "fused=False"),
        (DataLoader(dgl.reverse(p.graph), p.ids, sampler), "another graph"),
    ]:
        with pytest.raises(ValueError, match=message):
            Laplace(p.nodes, p.likelihood, "all", "diag", backend=GraphGGN).fit(
                LabelledLoader(loader, labels)
            )
    with pytest.raises(TypeError, match="block samplers"):
        NodeModel(p.gnn, p.graph, p.feat, sampler=dgl.dataloading.ShaDowKHopSampler([2]))


@pytest.mark.parametrize("make", [problem, on_blocks])
def test_the_graph_is_left_alone_and_the_model_copies(make):
    p = make("norm-both")
    p.nodes.edge_weight = p.weight.detach()
    before = {"h": torch.rand(14), dgl.NID: torch.arange(14).flip(0)}
    p.graph.ndata.update(before)
    p.graph.edata[dgl.EID] = torch.zeros(32).long()
    assert relative_error(p.nodes(p.ids), p.outputs()) < 1e-12
    assert set(p.graph.edata) == {dgl.EID}
    assert not p.graph.edata[dgl.EID].any()
    assert set(p.graph.ndata) == set(before)
    assert all(p.graph.ndata[name] is value for name, value in before.items())
    assert relative_error(copy.deepcopy(p.nodes)(p.ids), p.outputs()) < 1e-12


def test_weights_that_add_up_to_one_are_still_scaled():
    graph = dgl.graph((torch.arange(1, 9), torch.zeros(8).long()))
    layer = models.gc(1, 1, norm="none", weight=False)
    net = OnBlocks(models.Net(lambda m, conv, x: conv(m.a, x), a=layer))
    nodes = NodeModel(net, graph, torch.ones(9, 1), [0.5] * 8, sampler=NeighborSampler([2]))
    assert nodes([0]).item() == 4


def test_what_blocks_would_get_wrong_is_refused():
    p = problem("norm-both")
    with pytest.raises(ValueError, match="uniformly"):
        NodeModel(p.gnn, p.graph, p.feat, sampler=NeighborSampler([-1], mask="keep"))
    gnn = nn.ModuleList([p.gnn, EdgeWeightNorm()])
    with pytest.raises(ValueError, match="whole graph"):
        NodeModel(gnn, p.graph, p.feat, sampler=NeighborSampler([-1]))


def test_the_users_dgl_stream_goes_on_after_seeded_samples():
    p, draws = problem("norm-both"), []
    nodes = NodeModel(OnBlocks(p.gnn), p.graph, p.feat, sampler=NeighborSampler([1, 1]))
    for _ in range(2):
        torch.manual_seed(0)
        nodes(p.ids)
        draws.append(dgl.random.choice(10**6, 4))
    assert not torch.equal(*draws)


def test_a_model_on_scipy_features_copies():
    p = problem("norm-both")
    nodes = NodeModel(p.gnn, p.graph, scipy.sparse.csr_matrix(p.feat.numpy()))
    twin = copy.deepcopy(nodes)
    assert torch.equal(twin.feat.to_dense(), p.feat)
    assert twin.gnn is not nodes.gnn


class Weighted(nn.Module):
    """Sums the sources by ``weigh(block, given weights)``, or plainly without that."""

    def __init__(self, weigh=None, reduce=fn.sum):
        super().__init__()
        self.weigh, self.reduce = weigh, reduce

    def forward(self, blocks, x, edge_weight=None):
        block, message = blocks[0], fn.copy_u("x", "m")
        block.srcdata["x"] = x
        if self.weigh:
            block.edata["w"], message = self.weigh(block, edge_weight[0]), fn.u_mul_e("x", "w", "m")
        block.update_all(message, self.reduce("m", "h"))
        return block.dstdata["h"]


@pytest.mark.parametrize(
    ("weigh", "expected"),
    [
        (lambda block, w: w * 1.0, 8),
        (lambda block, w: w / 4, 2),
        (lambda block, w: (w + 1).square()[:, None], 32),
        (lambda block, w: EdgeWeightNorm("right")(block, w), 1),
        (lambda block, w: dgl.ops.edge_softmax(block.local_var(), w) * 3, 3),
        (lambda block, w: (w * torch.arange(2)).softmax(0), 1),
    ],
)
def test_computed_weights_are_scaled_unless_normalised_on_the_sample(weigh, expected):
    graph = dgl.graph((torch.arange(1, 9), torch.zeros(8).long()))
    nodes = NodeModel(Weighted(weigh), graph, torch.ones(9, 1), torch.ones(8), sampler=[2])
    assert nodes([0]).item() == pytest.approx(expected)


def test_weights_that_may_or_may_not_be_normalised_are_refused():
    graph, gnn = dgl.graph(([1, 2, 3], [0, 0, 0])), Weighted(lambda block, w: w / 2)
    with pytest.raises(NotImplementedError, match="final weights"):
        NodeModel(gnn, graph, torch.ones(4, 1), torch.ones(3), sampler=[2])([0])


def test_labor_sums_are_unbiased_and_repeat():
    nodes = torch.arange(400)  # 100 stars, each with 3 leaves.
    graph, sampler = dgl.graph((nodes[100:], nodes[100:] % 100)), LaborSampler([1])
    model, draws = NodeModel(Weighted(), graph, torch.ones(400, 1), sampler=sampler), []
    for seed in (0, *range(50)):
        torch.manual_seed(seed)
        draws.append(model(nodes[:100]))
    assert torch.equal(*draws[:2])
    assert torch.stack(draws).mean() == pytest.approx(3, abs=0.15)  # Unscaled, it would be 2.1.


@pytest.mark.parametrize("weigh", [None, lambda b, w: w, lambda b, w: b.edata["edge_weights"]])
def test_labor_s_own_weights_count_once(weigh):
    torch.manual_seed(0)
    graph, feat, drawn = dgl.rand_graph(30, 300), torch.randn(30, 2), []
    gnn, sampler = Weighted(weigh, fn.mean), LaborSampler([3], importance_sampling=1)
    gnn.register_forward_pre_hook(lambda _, inputs: drawn.append(inputs[0][0]))
    actual = NodeModel(gnn, graph, feat, torch.ones(300), sampler=sampler)(torch.arange(9))
    (src, dst), weight = drawn[0].edges(), drawn[0].edata["edge_weights"][:, None]
    sums = torch.zeros(9, 2).index_add(0, dst, weight * feat[drawn[0].srcdata[dgl.NID][src]])
    assert weight.std() > 0.05
    assert relative_error(actual, sums / dst.bincount(minlength=9).clamp(min=1)[:, None]) < 1e-6


@pytest.mark.filterwarnings("ignore:Dataloader CPU affinity")
def test_a_graph_of_one_format_and_marglik_training_take_a_dgl_loader():
    p = on_blocks("norm-both")
    graph, labels = p.graph.formats("csc"), torch.zeros(14).long().index_put((p.ids,), p.targets)
    p.nodes = NodeModel(p.nodes.gnn, graph, p.feat, p.weight.detach(), sampler=p.nodes.sampler)
    loader = LabelledLoader(DataLoader(graph, p.ids, p.nodes.sampler, batch_size=3), labels)
    la, *_ = marglik_training(p.nodes, loader, p.likelihood, "diag", GraphGGN, n_epochs=2)
    expected = reference.curvature_of(p).diag()
    assert relative_error(la.H, expected) < 1e-8
    assert relative_error(fitted(p).H, expected) < 1e-8
