"""What laplace-torch's tutorials do, on a DGL model."""

import copy

import pytest
import torch
from laplace import Laplace, marglik_training
from laplace.likelihoods import CategoricalLikelihood
from laplace.utils import LargestMagnitudeSubnetMask
from torch import nn

from dgl_bayes_gsl import GraphEF, GraphGGN, NodeModel, log_evidence, node_predictive
from tests import models, reference
from tests.models import fitted, loader, problem
from tests.reference import relative_error

STRUCTURES = ["diag", "kron", "full"]


def dense_precision(la):
    precision = la.posterior_precision
    if isinstance(precision, torch.Tensor):
        return precision if precision.ndim == 2 else precision.diag()
    return precision.to_matrix()


@pytest.mark.parametrize("structure", STRUCTURES)
@pytest.mark.parametrize(
    "name", ["norm-both", "paper", "residual", "called-twice", "appnp", "gin", "gat"]
)
def test_predictive_covariance(name, structure):
    p = problem(name, "regression")
    la = fitted(p, structure, prior_precision=0.5, backend_kwargs={"memory_budget": 100_000})
    ids = torch.tensor([13, 2, 7, 2, 0])
    outputs = p.gnn(p.graph, p.feat, edge_weight=p.weight)[ids]
    J = reference.jacobian(outputs, p.parameters)
    expected = J @ torch.linalg.inv(dense_precision(la)) @ J.mT
    for mean, covariance in (la(ids), node_predictive(la, ids)):
        assert relative_error(mean, outputs) < 1e-12
        assert relative_error(covariance, expected) < 1e-8


@pytest.mark.parametrize("link", ["probit", "mc", "bridge", "bridge_norm"])
@pytest.mark.parametrize(
    "options", [{"structure": "diag"}, {"structure": "kron", "damping": True}], ids=["diag", "kron"]
)
def test_node_predictive_equals_the_stock_one(options, link):
    la, ids = fitted(problem("paper"), **options), torch.arange(14)
    probs = [
        predict(ids, link_approx=link, generator=torch.Generator().manual_seed(0))
        for predict in (lambda *a, **k: node_predictive(la, *a, **k), la)
    ]
    assert relative_error(*probs) < 1e-8


def test_node_predictive_needs_a_fit():
    p = problem("one-layer")
    with pytest.raises(RuntimeError, match="fit"):
        node_predictive(Laplace(p.nodes, p.likelihood, "all", "diag", backend=GraphGGN), p.ids)


@pytest.mark.parametrize("structure", STRUCTURES)
def test_sampled_predictive_nears_the_model_under_a_tight_posterior(structure):
    p = problem("norm-both")
    la = fitted(p, structure, prior_precision=1e10)
    probs = la(p.ids, pred_type="nn", link_approx="mc", n_samples=3)
    assert relative_error(probs, p.outputs().softmax(1)) < 1e-3


@pytest.mark.parametrize("structure", ["diag", "full"])
@pytest.mark.parametrize(("backend", "kind"), [(GraphGGN, "ggn"), (GraphEF, "ef")])
def test_subnetwork(structure, backend, kind):
    p = problem("paper")
    subset = LargestMagnitudeSubnetMask(p.nodes, n_params_subnet=11).select()
    la = fitted(p, structure, backend, subset="subnetwork", subnetwork_indices=subset)
    expected = reference.curvature_of(p, kind)[subset][:, subset]
    assert relative_error(la.H, expected if structure == "full" else expected.diag()) < 1e-8
    assert relative_error(node_predictive(la, p.ids), la(p.ids)) < 1e-8


@pytest.mark.parametrize("frozen", ["a", "b", "norm"])
def test_frozen_parameters(frozen):
    p = problem("paper")
    getattr(p.gnn, frozen).requires_grad_(False)
    p.parameters = [parameter for parameter in p.parameters if parameter.requires_grad]
    expected = reference.curvature_of(p)
    assert relative_error(fitted(p, "full").H, expected) < 1e-8
    assert relative_error(fitted(p, "diag").H, expected.diag()) < 1e-8
    assert len(fitted(p, "kron").H) == len(p.parameters)


def test_last_layer_names_the_remedy():
    with pytest.raises(ValueError, match="Freeze the other layers"):
        fitted(problem("residual"), subset="last_layer")


@pytest.mark.parametrize("squeeze", [lambda h: h, torch.squeeze, lambda h: h[:, 0]])
def test_regression_with_one_output(squeeze):
    p = problem("one-layer", "regression")
    gnn = models.Net(lambda m, conv, x: squeeze(conv(m.a, x)), a=models.gc(models.IN, 1)).double()
    p.nodes, p.targets = NodeModel(gnn, p.graph, p.feat, p.weight), p.targets[:, :1]
    outputs, parameters = gnn(p.graph, p.feat, p.weight).view(-1, 1)[p.ids], list(gnn.parameters())
    H = reference.curvature(outputs, parameters, p.targets, "regression")
    expected = reference.log_evidence(outputs, parameters, p.targets, "regression", H)
    assert (
        relative_error(fitted(p, "full", batch_size=2).log_marginal_likelihood(), expected) < 1e-8
    )
    flat = log_evidence(p.nodes, p.ids, p.targets[:, 0], 1.0, "full", likelihood="regression")
    assert relative_error(flat, expected) < 1e-8


def test_class_weights_and_ignored_labels():
    p = problem("norm-both")
    weight = torch.tensor([0.5, 2.0, 3.0]).double()
    J, targets = reference.jacobian(p.outputs(), p.parameters), p.targets.clone()
    hessians = reference.output_curvature(p.outputs(), targets, p.likelihood, "ggn")
    expected = torch.einsum("i,icp,ick,ikp->p", weight[targets[1:]], J[1:], hessians[1:], J[1:])
    p.targets[0], p.likelihood = -100, CategoricalLikelihood(weight=weight)
    assert relative_error(fitted(p).H, expected) < 1e-8
    with_ignored = fitted(p, "kron").H_facs.to_matrix()
    evidence = log_evidence(p.nodes, p.ids, p.targets, 1.0, "kron", likelihood=p.likelihood)
    p.ids, p.targets = p.ids[1:], p.targets[1:]
    without = fitted(p, "kron")
    assert relative_error(with_ignored, without.H_facs.to_matrix()) < 1e-8
    assert relative_error(evidence, without.log_marginal_likelihood()) < 1e-8


@pytest.mark.parametrize("likelihood", ["classification", "regression"])
@pytest.mark.parametrize("structure", STRUCTURES)
def test_stochastic_ggn_is_unbiased(structure, likelihood):
    p = problem("widening", likelihood)

    def curvature(**options):
        la = fitted(p, structure, backend_kwargs=options)
        return la.H_facs.to_matrix() if structure == "kron" else la.H

    exact = curvature()
    draws = torch.stack([curvature(stochastic=True, num_samples=10) for _ in range(20)])
    assert relative_error(draws[0], exact) > 1e-3
    assert (draws.mean(0) - exact).norm() < 3 * draws.std(0).norm() / len(draws) ** 0.5


@pytest.mark.parametrize("structure", STRUCTURES)
@pytest.mark.parametrize("prior_structure", ["scalar", "layerwise"])
def test_prior_tuned_by_evidence(structure, prior_structure):
    la = fitted(problem("norm-both"), structure)
    before = la.log_marginal_likelihood()
    with pytest.warns(UserWarning, match="link_approx"):
        la.optimize_prior_precision(n_steps=10, prior_structure=prior_structure)
    assert la.log_marginal_likelihood() > before
    assert len(la.prior_precision) == (1 if prior_structure == "scalar" else 4)


def test_prior_tuned_by_grid_search():
    p = problem("norm-both")
    la = fitted(p)
    with pytest.warns(UserWarning, match="link_approx"):
        la.optimize_prior_precision(method="gridsearch", val_loader=loader(p), grid_size=5)
    chosen, losses = float(la.prior_precision), {}
    for prior in (1e-4, 1e-2, 1.0, 1e2, 1e4):
        la.prior_precision = prior
        losses[prior] = nn.functional.nll_loss(node_predictive(la, p.ids).log(), p.targets)
    assert chosen == pytest.approx(min(losses, key=losses.get))


@pytest.mark.parametrize("structure", STRUCTURES)
def test_marglik_training(structure):
    p = problem("norm-both")
    la, _, margliks, losses = marglik_training(
        p.nodes, loader(p), "classification", structure, GraphGGN, n_epochs=4, n_hypersteps=3
    )
    assert losses[-1] < losses[0]
    assert -la.log_marginal_likelihood() < margliks[0]


@pytest.mark.parametrize("structure", STRUCTURES)
def test_state_dict_and_deepcopy(structure):
    p = problem("paper")
    la = fitted(p, structure)
    loaded = Laplace(p.nodes, p.likelihood, "all", structure, backend=GraphGGN)
    loaded.load_state_dict(la.state_dict())
    for other in (loaded, copy.deepcopy(la)):
        assert torch.equal(node_predictive(other, p.ids), node_predictive(la, p.ids))


def test_predictive_is_differentiable_with_enable_backprop():
    p = problem("widening", "regression")
    la = fitted(p, enable_backprop=True)
    J = reference.jacobian(p.outputs(), p.parameters, create_graph=True)
    expected = (J.square() * la.posterior_variance).sum()
    actual = la(p.ids)[1].diagonal(dim1=1, dim2=2).sum()
    assert relative_error(*(torch.autograd.grad(v, p.weight)[0] for v in (actual, expected))) < 1e-8


def test_per_node_gradients():
    p = problem("paper", "regression")
    losses = (p.outputs() - p.targets).square().sum(1, keepdim=True)
    gradients, loss = GraphEF(p.nodes, "regression").gradients(p.ids, p.targets)
    assert relative_error(gradients, reference.jacobian(losses, p.parameters)[:, 0]) < 1e-8
    assert relative_error(loss, losses.sum()) < 1e-12


def test_variances_are_never_zero_for_want_of_autograd():
    p = problem("norm-both", "regression")
    la = fitted(p)
    with torch.inference_mode(), pytest.raises(RuntimeError, match="inference_mode"):
        node_predictive(la, p.ids)
    p.gnn.a.requires_grad_(False)
    with pytest.raises(RuntimeError, match="Freeze layers before"):
        la(p.ids)
