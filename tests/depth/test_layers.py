"""The pieces of the networks, against dense formulas."""

import dgl
import numpy as np
import pytest
import torch

from dgl_bayes_gsl import DepthGNN
from dgl_bayes_gsl.data import FeatureScaler
from dgl_bayes_gsl.depth import MaskedConv
from dgl_bayes_gsl.ops.exchange import exchange, inflow
from tests.depth import reference
from tests.depth.reference import tiny


def random(*shape):
    return torch.rand(*shape, dtype=torch.float64, requires_grad=True)


def assert_same_values_and_gradients(actual, expected, inputs):
    torch.testing.assert_close(actual, expected)
    probe = torch.randn_like(expected)
    grads = (torch.autograd.grad(output, inputs, probe) for output in (actual, expected))
    torch.testing.assert_close(*grads)


def sparse_features(n_nodes=12, n_feats=60):
    """Mostly zeros, with an empty last column and one full column."""
    torch.manual_seed(0)
    feat = torch.randn(n_nodes, n_feats).double() * (torch.rand(n_nodes, n_feats) < 0.05)
    feat[:, 0], feat[:, -1] = torch.randn(n_nodes) + 5, 0
    return feat


@pytest.mark.parametrize("skip", [True, False])
@pytest.mark.parametrize("seed", range(3))
def test_masked_conv_is_equation_1(seed, skip):
    torch.manual_seed(seed)
    graph, layer = tiny(seed).graph.add_self_loop(), MaskedConv(4, skip=skip).double()
    feat, weight, mask = random(12, 4), random(graph.num_edges()), random(graph.num_edges(), 1)
    graph.ndata["h"] = mine = torch.zeros(12)

    def dense(values):
        return torch.zeros(12, 12).double().index_put(graph.edges()[::-1], values, accumulate=True)

    degrees = dense(weight).sum(dim=1, keepdim=True) * dense(weight).sum(dim=0)
    expected = (dense(weight * mask[:, 0]) / degrees.sqrt() @ feat @ layer.weight).relu()
    inputs = feat, weight, mask, layer.weight
    assert_same_values_and_gradients(
        layer(graph, feat, weight, mask), expected + skip * feat, inputs
    )
    assert graph.ndata["h"] is mine
    assert not graph.edata


def test_masked_conv_that_keeps_nothing_is_the_identity():
    graph, feat = tiny().graph, torch.randn(12, 4)
    nothing = torch.zeros(graph.num_edges(), dtype=torch.bool)
    assert torch.equal(MaskedConv(4)(graph, feat, mask=nothing), feat)


def test_masked_conv_refuses_bad_edge_values():
    graph, feat = tiny().graph, torch.randn(12, 4)
    with pytest.raises(ValueError, match="mask has shape"):
        MaskedConv(4)(graph, feat, mask=torch.ones(3))
    with pytest.raises(ValueError, match="not negative"):
        MaskedConv(4)(graph, feat, -torch.ones(graph.num_edges()))


def inflow_both_ways(src, dst, scale, conductance, state):
    ends = torch.cat([src, dst]), torch.cat([dst, src])
    return inflow(*ends, scale, conductance.repeat(2), state, len(state))


@pytest.mark.parametrize("function", [exchange, inflow_both_ways])
@pytest.mark.parametrize("seed", range(3))
def test_exchange_subtracts_the_scaled_laplacian(function, seed):
    torch.manual_seed(seed)
    src, dst = torch.as_tensor(np.array(np.triu(reference.adjacency(tiny(seed).graph)).nonzero()))
    conductance, state = random(len(src)), random(12, seed + 1)
    upper = torch.zeros(12, 12).double().index_put((src, dst), conductance)
    laplacian = (upper + upper.T).sum(dim=1).diag() - upper - upper.T
    scale = random(12).detach()
    actual = function(src, dst, scale, conductance, state)
    expected = state - scale.diag() @ laplacian @ scale.diag() @ state
    assert_same_values_and_gradients(actual, expected, (conductance, state))


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_sparse_features_take_the_sparse_path_to_the_same_result(kernel):
    graph, feat = tiny().graph, sparse_features()
    model = DepthGNN(60, 3, truncation=2, kernel=kernel).double().eval()
    assert model._prepared(graph, feat, None).feat.is_sparse_csr
    dense = reference.adjacency(graph)
    masks = np.outer(model.hop_probabilities(), reference.importance(model, dense, feat))
    expected = reference.logits(model, dense, feat, masks.clip(max=1))
    np.testing.assert_allclose(model(graph, feat).detach(), expected, 1e-9)


def test_scaler_undoes_offsets_and_units_and_remembers_them():
    feat, scaler = tiny().feat, FeatureScaler(5).double()
    distorted = feat * torch.tensor([1e6, 1e-6, 1, 3, 0]) + torch.tensor([0, 0, 1e4, -2, 0.1])
    expected = reference.scaled(feat * torch.tensor([1, 1, 1, 1, 0]))
    scaler.adopt(scaler.scaling_for(distorted))
    np.testing.assert_allclose(scaler(distorted[:4]), expected[:4], atol=1e-9)


def test_feature_noise_has_the_mean_and_variance_of_dropout():
    torch.manual_seed(0)
    model = DepthGNN(1, 2, hidden=1, dropout=0)
    model.scaler.is_set.fill_(True)
    encoder = model.network.encoder
    encoder.load_state_dict(
        {
            "weight": torch.ones(1, 1),
            "bias": torch.zeros(1),
            "raw_noise": torch.tensor(0.2).logit() / 10,
        }
    )
    graph = model._prepared(dgl.graph(([], []), num_nodes=20_000), torch.ones(20_000, 1), None)
    variance, mean = torch.var_mean(encoder(graph.feat)[0].detach())
    assert (float(mean), float(variance)) == pytest.approx((1, 0.2 / 0.8), abs=0.01)
