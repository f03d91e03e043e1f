"""What DepthGNN reports, against brute force."""

import dgl
import numpy as np
import pytest
import torch
from scipy import special, stats

from dgl_bayes_gsl.depth.masks import MaskLogits
from tests.depth import reference
from tests.depth.reference import scrambled, tiny

HOPS = ["diffusion", "convolution"]


def draw_pi(model, n_draws=200_000):
    a, b = reference.concentrations(model)
    return np.random.default_rng(0).beta(a, b, (n_draws, len(a))).cumprod(axis=1)


def mask_draws(model, graph, feat):
    prepared = model._prepared(graph, feat, None)
    draws = model.process.posterior_masks(prepared, seed=0)
    return [torch.stack(list(masks)).detach().numpy() for masks in draws]


def test_hop_probabilities_and_intervals():
    model = scrambled()
    a, b = reference.concentrations(model)
    np.testing.assert_allclose(model.hop_probabilities(), np.cumprod(a / (a + b)), 1e-12)
    expected = np.quantile(draw_pi(model), [0.1, 0.9], axis=0)
    np.testing.assert_allclose(torch.stack(model.hop_intervals(0.8)), expected, atol=0.01)


@pytest.mark.parametrize("hop", HOPS)
def test_forward_puts_each_mask_at_its_keep_probability(hop):
    model, (graph, feat, *_) = scrambled(hop=hop), tiny()
    dense = reference.adjacency(graph)
    importance = reference.importance(model, dense, feat)
    importance = np.append(importance, np.ones(12 if hop == "convolution" else 0))
    masks = np.outer(model.hop_probabilities(), importance).clip(max=1)
    expected = reference.logits(model, dense, feat, masks)
    np.testing.assert_allclose(model(graph, feat).detach(), expected, 1e-9)
    states = model.hop_states(graph, feat)
    assert len(states) == 4
    np.testing.assert_allclose(model.network.decode(states[-1]).detach(), expected, 1e-9)


@pytest.mark.parametrize("hop", HOPS)
def test_predictions_scope_and_equation_10(hop):
    model, (graph, feat, *_) = scrambled(hop=hop, truncation=6, n_samples=8, beta=3), tiny()
    dense, masks = reference.adjacency(graph), mask_draws(model, graph, feat)

    def samples(depth):
        logits = [reference.logits(model, dense, feat, mask[:depth]) for mask in masks]
        return special.softmax(logits, axis=-1)

    full = samples(6)
    np.testing.assert_allclose(model.predict_samples(graph, feat), full, 1e-9)
    np.testing.assert_allclose(model.predict(graph, feat), full.mean(axis=0), 1e-9)
    entropy = stats.entropy(full.mean(axis=0), axis=-1)
    information = entropy - stats.entropy(full, axis=-1).mean(axis=0)
    np.testing.assert_allclose(model.uncertainty(graph, feat), [entropy, information], atol=1e-10)

    moves = [abs((samples(d) - full).mean(axis=0)).sum(axis=1).mean() / 2 for d in range(7)]
    for tolerance in np.outer(moves[:4], [0.999, 1.001]).flatten():
        expected = next(depth for depth, move in enumerate(moves) if move <= tolerance)
        assert model.scope(graph, feat, tolerance=tolerance) == expected

    n_edges = np.count_nonzero(dense) // 2
    kept = [(mask[:, :n_edges] > 0.5).sum(axis=1) for mask in masks]
    counts = [max((i + 1 for i, n in enumerate(hops) if n > 1), default=0) for hops in kept]
    assert len(set(counts)) > 1
    assert model.active_hops(graph, feat).tolist() == counts


@pytest.mark.parametrize("kernel", ["rbf", "linear", "polynomial", None])
@pytest.mark.parametrize("hop", HOPS)
def test_edge_probabilities_follow_the_users_edge_order(hop, kernel):
    model, (graph, feat, *_) = scrambled(hop=hop, kernel=kernel), tiny()
    weight = torch.ones(graph.num_edges()).index_fill(0, torch.tensor([4, 5]), 0)
    dense = reference.adjacency(graph, weight)
    importance = np.zeros_like(dense)
    importance[np.triu(dense).nonzero()] = reference.importance(model, dense, feat)
    importance += importance.T + np.eye(12) * (1 if hop == "convolution" else np.float64(1e300))
    of_edges = importance[tuple(ends.numpy() for ends in graph.edges())]
    assert (of_edges == 0).any()
    expected = (draw_pi(model, 50_000)[..., None] * of_edges).clip(max=1).mean(axis=0)
    np.testing.assert_allclose(model.edge_probabilities(graph, feat, weight), expected, atol=0.01)


def test_edge_probabilities_are_how_often_samples_keep_an_edge():
    model, (graph, feat, *_) = scrambled(kernel="linear", n_samples=2000), tiny()
    once = dgl.graph(np.triu(reference.adjacency(graph)).nonzero(), num_nodes=12)
    kept = (np.array(mask_draws(model, graph, feat)) > 0.5).mean(axis=0)
    np.testing.assert_allclose(model.edge_probabilities(once, feat), kept, atol=0.04)


@pytest.mark.parametrize(
    ("kernel", "weight"),
    [("edge_weight", torch.tensor([1e-9, 2e-9, 3e-9])), (lambda a, b: a[:, 0] + b[:, 0], None)],
)
def test_given_importances_are_divided_by_their_mean(kernel, weight):
    graph, feat = dgl.graph(([0, 0, 0], [1, 2, 3])), torch.arange(4.0)[:, None].repeat(1, 5)
    model = scrambled(kernel=kernel, beta_process=False)
    expected = torch.tensor([0.5, 1, 1]).double().expand(3, 3)
    torch.testing.assert_close(model.edge_probabilities(graph, feat, weight), expected)
    masks = expected.numpy()
    logits = reference.logits(model, reference.adjacency(graph), feat.double(), masks)
    np.testing.assert_allclose(model(graph, feat, weight).detach(), logits, 1e-6)


def test_kernel_without_a_positive_value_keeps_all_edges_alike():
    model, (graph, feat, *_) = scrambled(kernel=lambda a, b: -torch.ones(len(a))), tiny()
    probabilities = model.edge_probabilities(graph.remove_self_loop(), feat)
    torch.testing.assert_close(
        probabilities, model.hop_probabilities()[:, None].expand_as(probabilities)
    )


def test_predictions_depend_on_the_seed_alone():
    model, (graph, feat, *_) = scrambled().train(), tiny()
    state = torch.get_rng_state()
    first = model.predict(graph, feat)
    assert torch.equal(state, torch.get_rng_state())
    assert model.training
    torch.manual_seed(5)
    assert torch.equal(first, model.predict(graph, feat))
    assert not torch.equal(first, model.predict(graph, feat, seed=1))


def test_mask_logits_are_logistic():
    torch.manual_seed(0)
    draws = MaskLogits(torch.tensor(0.2), temperature=0.5).sample((5000,))
    assert stats.kstest(draws, stats.logistic(special.logit(0.2) / 0.5, 2).cdf).pvalue > 0.01
