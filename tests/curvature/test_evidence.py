import dgl
import pytest
import torch
import torch.nn.functional as F
from dgl.nn import GraphConv

from dgl_bayes_gsl import GraphEF, GraphGGN, NodeModel, log_evidence, reweight_for_norm
from tests import models, reference
from tests.models import fitted, problem
from tests.reference import relative_error


@pytest.mark.parametrize("backend", [GraphGGN, GraphEF])
@pytest.mark.parametrize("structure", ["diag", "kron", "full"])
@pytest.mark.parametrize(("likelihood", "noise"), [("classification", 1.0), ("regression", 0.4)])
def test_equals_laplace_torch(likelihood, noise, structure, backend):
    p = problem("paper", likelihood)
    prior = torch.linspace(0.5, 2, len(p.parameters)).double()
    la = fitted(p, structure, backend, batch_size=2, prior_precision=prior, sigma_noise=noise)
    evidence = log_evidence(
        p.nodes,
        p.ids,
        p.targets,
        prior,
        structure,
        backend,
        likelihood=likelihood,
        sigma_noise=noise,
    )
    assert relative_error(evidence, la.log_marginal_likelihood()) < 1e-10


def test_gradient_through_the_normalisation_matches_a_dense_gcn():
    torch.manual_seed(0)
    n = 8
    src, dst = torch.cartesian_prod(torch.arange(n), torch.arange(n)).T
    weight = ((torch.rand(n * n) < 0.3) | (src == dst)).double().requires_grad_()
    graph, feat = dgl.graph((src, dst)), torch.randn(n, 5).double()
    gnn = models.two_layers(GraphConv(5, 4), GraphConv(4, 3)).double()
    ids, labels, parameters = torch.arange(4), torch.tensor([0, 1, 2, 0]), list(gnn.parameters())

    outputs = reference.dense_gcn(weight.view(n, n).T, feat, parameters)[ids]
    H = reference.curvature(outputs, parameters, labels, "classification", create_graph=True)
    expected = reference.log_evidence(
        outputs, parameters, labels, "classification", H.diag().diag()
    )
    actual = log_evidence(
        NodeModel(gnn, graph, feat, reweight_for_norm(graph, weight)), ids, labels
    )

    assert relative_error(actual, expected) < 1e-8
    (gradient,), (true_gradient,) = (torch.autograd.grad(e, weight) for e in (actual, expected))
    assert relative_error(gradient[weight == 0], true_gradient[weight == 0]) < 1e-8
    assert relative_error(gradient, true_gradient) < 1e-8


@pytest.mark.parametrize("backend", [GraphGGN, GraphEF])
@pytest.mark.parametrize("name", ["widening", "paper", "called-twice", "python-messages"])
def test_kronecker_gradient_matches_finite_differences(name, backend):
    p = problem(name)
    direction = torch.rand_like(p.weight)

    def evidence(step):
        p.nodes.edge_weight = p.weight + 0.1 + step * direction
        return log_evidence(p.nodes, p.ids, p.targets, 1.0, "kron", backend)

    slope = torch.autograd.grad(evidence(0), p.weight)[0] @ direction
    assert relative_error(slope, (evidence(1e-6) - evidence(-1e-6)) / 2e-6) < 1e-6


def test_gradient_for_features_includes_their_zeros():
    p = problem("norm-both")
    p.feat.requires_grad_()
    outputs = p.outputs()
    H = reference.curvature(outputs, p.parameters, p.targets, p.likelihood, create_graph=True)
    expected = reference.log_evidence(
        outputs, p.parameters, p.targets, p.likelihood, H.diag().diag()
    )
    gradients = [
        torch.autograd.grad(e, p.feat)[0]
        for e in (log_evidence(p.nodes, p.ids, p.targets), expected)
    ]
    assert relative_error(*gradients) < 1e-8


def test_saturated_softmax_has_a_finite_gradient():
    p = problem("norm-both")
    p.nodes.float()
    p.nodes.feat = p.nodes.feat * 1e4
    assert (
        torch.autograd.grad(log_evidence(p.nodes, p.ids, p.targets), p.weight)[0].isfinite().all()
    )


def test_leaves_mode_and_gradients_alone_and_ignores_dropout():
    p = problem("residual")
    expected = log_evidence(p.nodes, p.ids, p.targets)
    p.nodes.train()
    p.gnn.norm.eval()
    F.cross_entropy(p.nodes(p.ids), p.targets).backward()
    before = [parameter.grad.clone() for parameter in p.parameters]
    assert log_evidence(p.nodes, p.ids, p.targets) == expected
    assert p.gnn.training
    assert not p.gnn.norm.training
    assert all(map(torch.equal, before, (parameter.grad for parameter in p.parameters)))


def test_an_edge_weight_parameter_stays_out_of_the_posterior():
    p = problem("norm-both")
    nodes = NodeModel(p.gnn, p.graph, p.feat, torch.nn.Parameter(p.weight.detach()))
    assert list(nodes.parameters()) == p.parameters


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"ids": torch.ones(14, dtype=torch.bool)}, "one target for each"),
        ({"prior_precision": 0.0}, "prior_precision"),
        ({"hessian_structure": "lowrank"}, "hessian_structure"),
        ({"likelihood": "regression"}, "targets have shape"),
        ({"backend_kwargs": {"memory_budget": 0}}, "memory_budget"),
    ],
)
def test_bad_input(change, message):
    p = problem("norm-both")
    with pytest.raises(ValueError, match=message):
        log_evidence(**{"nodes": p.nodes, "ids": p.ids, "targets": p.targets} | change)


def test_nan_features_raise():
    p = problem("one-layer")
    p.feat[:] = torch.nan
    with pytest.raises(FloatingPointError, match="NaN"):
        log_evidence(p.nodes, p.ids, p.targets)


def test_a_huge_full_hessian_is_refused():
    p = problem("norm-both")
    p.gnn.extra = torch.nn.Linear(200, 200).double()
    with pytest.raises(ValueError, match="20,000 parameters"):
        log_evidence(p.nodes, p.ids, p.targets, hessian_structure="full")
