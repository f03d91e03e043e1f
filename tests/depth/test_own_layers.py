"""A user's layers under the depth prior, in ``AdaptiveDepth`` and in ``DepthGNN``."""

import copy

import numpy as np
import pyro
import pytest
import torch
from dgl.nn import GATConv, GraphConv, SAGEConv
from pyro.infer import SVI, Trace_ELBO
from scipy import special, stats
from torch_geometric import nn as pyg

from dgl_bayes_gsl import DepthGNN
from dgl_bayes_gsl.depth import AdaptiveDepth
from tests.depth import reference
from tests.depth.reference import planted, scrambled, tiny

LAYERS = {
    "SAGEConv": lambda width: SAGEConv(width, width, "mean"),
    "GraphConv": lambda width: GraphConv(width, width),
    "GATConv": lambda width: GATConv(width, width // 2, 2),
    "PyG's SAGEConv": lambda width: pyg.SAGEConv(width, width),
    "PyG's GCNConv": lambda width: pyg.GCNConv(width, width),
}
SAGE = LAYERS["SAGEConv"]
GRAPH = tiny().graph
EDGES = torch.stack(GRAPH.edges())


def adaptive(make=SAGE, n_layers=2, **options):
    torch.manual_seed(0)
    hops = AdaptiveDepth([make(4) for _ in range(n_layers)], **options).double()
    return hops, torch.randn(12, 4).double()


def dense_sage(layer, weights, h):
    """``weights[i, j]`` is that of the messages from j to i."""
    mean = weights @ h / weights.sum(dim=1, keepdim=True).clamp(min=1)
    return (layer.fc_self(h) + layer.fc_neigh(mean)).relu()


def under_masks(hops, h, masks):
    for layer, mask in zip(hops.layers, masks, strict=True):
        mask = mask.where(EDGES[0] != EDGES[1], 1)
        weights = h.new_zeros(12, 12).index_put((EDGES[1], EDGES[0]), mask, accumulate=True)
        h = h + dense_sage(layer, weights, h)
    return h


@pytest.mark.parametrize("graph", [GRAPH, EDGES], ids=["DGL", "edge_index"])
def test_eval_mode_applies_the_layers_under_the_mean_masks(graph):
    hops, h = adaptive(alpha=3, beta=1)
    np.testing.assert_allclose(hops.hop_probabilities(), [3 / 4, 9 / 16], rtol=1e-6)
    masks = hops.hop_probabilities()[:, None].expand(-1, EDGES.shape[1])
    torch.testing.assert_close(hops.eval()(graph, h), under_masks(hops, h, masks))


def test_the_pyro_model_applies_them_under_its_sampled_masks():
    hops, h = adaptive(temperature=0.7)
    trace = pyro.poutine.trace(hops.model).get_trace(GRAPH, h)
    masks = trace.nodes["hops/mask_logits"]["value"].sigmoid()
    torch.testing.assert_close(trace.nodes["_RETURN"]["value"], under_masks(hops, h, masks))


def test_kl_is_that_of_the_sticks():
    hops, _ = adaptive(alpha=3, beta=2)
    with torch.no_grad():
        hops.process.sticks.raw_a.add_(0.05)
    nu, weights = special.roots_sh_legendre(500)
    posterior = stats.beta(*(c[:, None] for c in reference.concentrations(hops)))
    expected = (special.rel_entr(posterior.pdf(nu), stats.beta.pdf(nu, 3, 2)) @ weights).sum()
    assert hops.kl().item() == pytest.approx(expected)


@pytest.mark.parametrize("kind", LAYERS)
def test_gradients_reach_the_states_the_layers_and_the_sticks(kind):
    hops, h = adaptive(LAYERS[kind], temperature=0.7)
    hops(GRAPH, h.requires_grad_()).square().sum().backward()
    assert all(part.grad.isfinite().all() and part.grad.any() for part in (h, *hops.parameters()))


@pytest.mark.parametrize("vectorised", [False, True])
def test_two_train_one_after_the_other_in_a_pyro_program(vectorised):
    (first, h), (second, _) = adaptive(), adaptive(n_layers=3, name="more")
    both = torch.nn.ModuleList([first, second])
    before = copy.deepcopy(both.state_dict())

    def model():
        states = second.model(GRAPH, first.model(GRAPH, h))
        with pyro.plate("nodes", 12, dim=-1):
            pyro.sample("y", pyro.distributions.Normal(states.sum(dim=-1), 1), obs=h[:, 0])

    def guide():
        first.guide(GRAPH, h)
        second.guide(GRAPH, h)

    elbo = Trace_ELBO(2, vectorize_particles=vectorised)
    SVI(model, guide, pyro.optim.Adam({"lr": 0.01}), elbo).step()
    assert not any(torch.equal(p, before[name]) for name, p in both.named_parameters())


@pytest.mark.parametrize("depth", [0, 1, 2])
def test_infer_depth_finds_a_planted_depth_and_keeps_it(depth):
    problem, (hops, h) = planted(depth), adaptive(n_layers=4)
    found = hops.infer_depth(*problem)
    assert ((found > 0.9) | (found < 0.15)).all()
    assert (found > 0.9).sum() == depth
    (hops(GRAPH, h).sum() + hops.kl()).backward()
    assert all(p.grad is None for p in hops.process.parameters())


def test_infer_depth_sees_a_hop_that_no_linear_model_can_use():
    graph, feat, neighbours_sign, train = planted(1, n_feats=2)
    labels = neighbours_sign ^ (feat[:, 1] > 0)
    first, second = adaptive()[0].infer_depth(graph, feat, labels, train)
    assert first > 0.8 > 0.3 > second


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: AdaptiveDepth([]), ValueError, "at least one layer"),
        (lambda: AdaptiveDepth(SAGE(4)), TypeError, "list of layers"),
        (lambda: AdaptiveDepth([SAGE(4)], name=""), ValueError, "name"),
        (lambda: AdaptiveDepth([SAGE(4)])(GRAPH, np.ones((12, 4))), TypeError, "h must be"),
        (lambda: AdaptiveDepth([pyg.GCNConv(4, 3)])(GRAPH, torch.ones(12, 4)), ValueError, "hop 1"),
        (lambda: DepthGNN(5, 3, hop=SAGE(4)), TypeError, "a new layer for each hop"),
        (lambda: DepthGNN(5, 3, hop=lambda width: width), TypeError, "must return a layer"),
        (lambda: scrambled(hop=SAGE).fit(*tiny(), sampler=[2] * 3), ValueError, "no sampler"),
    ],
)
def test_bad_input_is_refused(make, error, message):
    with pytest.raises(error, match=message):
        make()


def test_depth_gnn_applies_the_layers_to_the_undirected_graph_with_loops():
    model, (graph, feat, *_) = scrambled(hop=SAGE, kernel=None), tiny()
    states, dense = model.hop_states(graph, feat), torch.tensor(reference.adjacency(graph))
    for layer, pi, h, after in zip(
        model.network.layers, model.hop_probabilities(), states[:-1], states[1:], strict=True
    ):
        update = dense_sage(layer, pi * dense + torch.eye(12), h)
        torch.testing.assert_close(after, h + update / 3**0.5)


@pytest.mark.parametrize("depth", [0, 1, 2])
def test_scope_is_the_planted_depth(depth):
    torch.manual_seed(0)
    problem = planted(depth, n_nodes=600)
    model = DepthGNN(4, 2, 3, hop=SAGE, hidden=16, dropout=0.2, n_samples=8)
    model.fit(*problem, epochs=50, lr=0.03, calibrate=False, progress=False)
    assert model.scope(*problem[:2]) == depth
    right = model.predict(*problem[:2]).argmax(dim=1) == problem.labels
    assert right[~problem.train].float().mean() > 0.88


@pytest.mark.parametrize("kind", ["GATConv", "PyG's GCNConv"])
def test_an_interrupted_fit_resumes_and_the_model_is_saved(kind, tmp_path):
    def fitted(**settings):
        model = scrambled(hop=LAYERS[kind], truncation=2, n_samples=2, name="depth")
        model.fit(*tiny(), epochs=4, checkpoint_every=2, progress=False, **settings)
        return model

    with pytest.raises(ZeroDivisionError):
        fitted(checkpoint=tmp_path / "fit", callback=lambda record: 1 / (record["epoch"] - 3))
    fitted(checkpoint=tmp_path / "fit").save(tmp_path / "model")
    loaded, inputs = DepthGNN.load(tmp_path / "model", hop=LAYERS[kind]), tiny()[:2]
    torch.testing.assert_close(loaded.predict(*inputs), fitted().predict(*inputs))
    assert loaded.options.name == "depth"
    with pytest.raises(ValueError, match="Pass it as hop"):
        DepthGNN.load(tmp_path / "model")


def without_need_of_hops(degree):
    torch.manual_seed(0)
    feat = torch.randn(300, 4)
    return torch.randint(300, (2, 150 * degree)), feat, (feat[:, 0] > 0).long(), torch.arange(150)


@pytest.mark.parametrize("kind", ["GraphConv", "GATConv"])
def test_a_useless_hop_is_off_in_a_dense_graph_too(kind):
    graph, feat, *known = without_need_of_hops(degree=30)
    model = DepthGNN(4, 2, 3, hop=LAYERS[kind], hidden=16, n_samples=8)
    model.fit(graph, feat, *known, epochs=60, calibrate=False, progress=False)
    assert model.scope(graph, feat) == 0


def test_inferred_sticks_stay_frozen_in_a_loaded_or_thawed_module():
    (graph, feat, *known), (hops, _), (loaded, _) = without_need_of_hops(4), adaptive(), adaptive()
    inferred = hops.infer_depth(graph, feat, *known)
    loaded.load_state_dict(hops.state_dict())
    for module in loaded, hops.requires_grad_():
        optimiser = torch.optim.Adam(module.parameters(), 0.1)
        (module(graph, feat.double()).sum() + module.kl()).backward()
        optimiser.step()
        assert torch.equal(module.hop_probabilities(), inferred)


def test_the_unit_of_the_weights_does_not_switch_hops_on_or_off():
    (hops, h), weight = adaptive(), torch.rand(EDGES.shape[1]).double()
    torch.testing.assert_close(*(hops.eval()(EDGES, h, unit * weight) for unit in (0.01, 100)))


def test_lazy_layers_train():
    def lazy(width):
        return pyg.SAGEConv(-1, width)

    graph, feat, *known = without_need_of_hops(4)
    history = DepthGNN(4, 2, 2, hop=lazy).fit(graph, feat, *known, epochs=3, calibrate=False)
    assert history[-1]["loss"] < history[0]["loss"]
    trace = pyro.poutine.trace(AdaptiveDepth([lazy(4)]).model).get_trace(graph, feat)
    assert any("lin_l.weight" in name for name in trace.param_nodes)


def test_a_checkpoint_refuses_another_kind_of_layer(tmp_path):
    def fit(aggregator):
        model = DepthGNN(4, 2, 2, hop=lambda width: pyg.SAGEConv(width, width, aggregator))
        model.fit(*without_need_of_hops(4), epochs=2, calibrate=False, checkpoint=tmp_path / "fit")

    fit("mean")
    fit("mean")
    with pytest.raises(ValueError, match="hop"):
        fit("sum")
