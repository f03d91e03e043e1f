"""Models × structures × backends × likelihoods, against whole Jacobians."""

import logging

import dgl
import pytest
import torch
from torch.profiler import ProfilerActivity, profile

from dgl_bayes_gsl import GraphEF, GraphGGN, NodeModel, log_evidence
from dgl_bayes_gsl.ops.sparse import multiply
from tests import models, reference
from tests.models import fitted, problem
from tests.reference import relative_error

BACKENDS = {"ggn": GraphGGN, "ef": GraphEF}
LIKELIHOODS = ["classification", "regression"]


def evidence_errors(p, structure="diag", kind="ggn", batch_size=None, **backend_kwargs):
    """The relative errors of the evidence and of its gradient for the edges and the parameters."""
    outputs = p.outputs()
    H = reference.curvature(outputs, p.parameters, p.targets, p.likelihood, kind, create_graph=True)
    H = H.diag().diag() if structure == "diag" else H
    expected = reference.log_evidence(outputs, p.parameters, p.targets, p.likelihood, H, 0.7)
    actual = log_evidence(
        *(p.nodes, p.ids, p.targets, 0.7, structure, BACKENDS[kind]),
        likelihood=p.likelihood,
        backend_kwargs=backend_kwargs,
        batch_size=batch_size,
    )
    sources = [p.weight, *p.parameters]
    (edges, *rest), (true_edges, *true_rest) = (
        [gradient.flatten() for gradient in torch.autograd.grad(value, sources)]
        for value in (actual, expected)
    )
    return [
        relative_error(actual, expected),
        relative_error(edges, true_edges),
        relative_error(torch.cat(rest), torch.cat(true_rest)),
    ]


def assert_exact(errors):
    assert all(error < 1e-8 for error in errors), errors


# A likelihood only sets the root at the outputs, so a few models are enough for the second.
@pytest.mark.parametrize(
    ("name", "likelihood"),
    [(name, "classification") for name in models.ALL]
    + [(name, "regression") for name in ("paper", "concatenated", "python-messages", "gat")],
)
def test_curvature(name, likelihood):
    p = problem(name, likelihood)
    for kind, backend in BACKENDS.items():
        expected = reference.curvature_of(p, kind)
        assert relative_error(fitted(p, "diag", backend, batch_size=3).H, expected.diag()) < 1e-8
        assert relative_error(fitted(p, "full", backend, batch_size=3).H, expected) < 1e-8


@pytest.mark.parametrize("name", models.ALL)
def test_evidence_and_gradient(name):
    assert_exact(evidence_errors(problem(name)))


@pytest.mark.parametrize("likelihood", LIKELIHOODS)
@pytest.mark.parametrize("kind", BACKENDS)
@pytest.mark.parametrize("structure", ["diag", "full"])
@pytest.mark.parametrize("name", ["paper", "concatenated", "python-messages"])
def test_gradient_under_every_option(name, structure, kind, likelihood):
    assert_exact(evidence_errors(problem(name, likelihood), structure, kind))


@pytest.mark.parametrize("name", ["norm-both", "paper", "residual", "called-twice", "sage-pool"])
@pytest.mark.parametrize("memory_budget", [1, 30_000])
def test_chunking_changes_nothing(name, memory_budget):
    assert_exact(evidence_errors(problem(name, n_labelled=7), memory_budget=memory_budget))


@pytest.mark.parametrize("share_on", [0.02, 0.6])
@pytest.mark.parametrize("name", ["norm-both", "paper", "four-layers"])
def test_nearly_every_pair(name, share_on):
    p = problem(name, n_nodes=24, n_edges=700, n_labelled=14)
    with torch.no_grad():
        p.weight *= torch.rand(len(p.weight)) < share_on
    assert_exact(evidence_errors(p))


@pytest.mark.parametrize("seed", range(1, 13))
def test_random_problems(seed):
    name = list(models.FAST)[seed * 7 % len(models.FAST)]
    sizes = {
        "n_nodes": 4 + 2 * seed,
        "n_edges": 12 + seed**2 + 6 * seed,
        "n_labelled": 2 + seed % 4,
    }
    assert_exact(evidence_errors(problem(name, LIKELIHOODS[seed % 2], seed, **sizes)))


@pytest.mark.parametrize("name", ["norm-both", "paper"])
def test_without_edge_weights_on_an_int32_graph(name):
    p = problem(name)
    p.nodes = p.nodes.with_edges(p.graph.int(), None)
    expected = reference.curvature(
        p.gnn(p.graph, p.feat)[p.ids], p.parameters, p.targets, p.likelihood
    )
    assert relative_error(fitted(p).H, expected.diag()) < 1e-8


@pytest.mark.parametrize("general", [False, True])
def test_sparse_features_beside_a_hub(general, caplog):
    p = problem("norm-none", n_nodes=40, n_labelled=6)
    leaves, hub = torch.arange(1, 40), torch.zeros(39).long()
    p.graph = dgl.graph((torch.cat([leaves, hub]), torch.cat([hub, leaves])))
    p.weight = (torch.rand(78).double() / 4).requires_grad_()
    p.gnn.hop = models.gc(1, 1, weight=False, bias=False)

    def run(m, conv, x):
        hidden = (conv(m.hop, multiply(x, m.a.weight)) + m.a.bias).tanh()
        return conv(m.b, hidden.atan() if general else hidden)

    p.gnn.run, p.outputs = run, lambda: p.gnn(p.graph, p.feat, p.weight)[p.ids]
    p.nodes = NodeModel(p.gnn, p.graph, p.feat.to_sparse_csr(), p.weight)
    with caplog.at_level(logging.INFO, "dgl_bayes_gsl.curvature"):
        assert_exact(evidence_errors(p))
    assert ("general route" in caplog.text) == general


@pytest.mark.parametrize("name", models.ALL)
def test_route(name, caplog):
    with caplog.at_level(logging.INFO, "dgl_bayes_gsl.curvature"):
        fitted(problem(name))
    assert ("general route" in caplog.text) == (name in models.GENERAL)


def test_no_array_grows_with_the_graph_squared_or_past_the_budget():
    n_nodes, budget = 1500, 2**23
    p = problem("norm-both", n_nodes=n_nodes, n_edges=20 * n_nodes, n_labelled=1000)
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as recorded:
        evidence = log_evidence(p.nodes, p.ids, p.targets, backend_kwargs={"memory_budget": budget})
        evidence.backward()
    assert 0 < max(event.self_cpu_memory_usage for event in recorded.events()) < budget / 4
    assert relative_error(evidence, log_evidence(p.nodes, p.ids, p.targets)) < 1e-10
