"""Every likelihood, weight and entry point of laplace-torch, against autograd's own Hessians."""

import math

import dgl
import pytest
import torch
import torch.nn.functional as F
from laplace import Laplace
from laplace.likelihoods import CategoricalLikelihood, GaussianLikelihood, Likelihood
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset
from torch_geometric.nn import GCNConv

from dgl_bayes_gsl import GraphEF, GraphGGN, LinkModel, NodeModel, log_evidence, node_predictive
from dgl_bayes_gsl.curvature import DiagGGNExact, GraphProbes
from tests import models, reference
from tests.curvature.test_extensions import gathered, run
from tests.models import fitted, loader, problem
from tests.reference import relative_error

WEIGHT = torch.tensor([0.5, 2.0, 3.0]).double()
CLASSES, SHARES = torch.tensor([0, 2, 7, 1, 2]), torch.linspace(0, 1, 15).view(5, 3).double()


class Poisson(Likelihood):
    name = "poisson"

    def distribution(self, f):
        return torch.distributions.Poisson(f.exp())

    def output_hessian(self, f, y=None):
        return torch.diag_embed(f.exp())


class OwnCategorical(CategoricalLikelihood):
    """Its Hessian is singular."""


LIKELIHOODS = {
    "options": (nn.CrossEntropyLoss(WEIGHT, ignore_index=7, label_smoothing=0.2), CLASSES),
    "soft": (CategoricalLikelihood(WEIGHT), SHARES.softmax(1)),
    "bernoulli": ("bernoulli", SHARES.round()),
    "weighted-bernoulli": (nn.BCEWithLogitsLoss(WEIGHT, pos_weight=1 / WEIGHT), SHARES),
    "noise": (GaussianLikelihood(sigma_noise=WEIGHT), SHARES),
    "poisson": (Poisson(), (3 * SHARES).round()),
    "subclass": (OwnCategorical(), CLASSES % 3),
}


@pytest.mark.parametrize("name", LIKELIHOODS)
def test_likelihoods(name):
    p, counts = problem("widening"), torch.tensor([2, 0, 1, 3, 0.5]).double()
    p.likelihood, p.targets = LIKELIHOODS[name]
    la, outputs = fitted(p, "full", batch_size=2), p.outputs()
    J = reference.jacobian(outputs, p.parameters, create_graph=True)
    theta = torch.cat([parameter.flatten() for parameter in p.parameters])

    def loss(f, i):
        return la.likelihood.loss_factor * la.likelihood.loss(f[None], p.targets[i, None])

    hessians = torch.stack(
        [
            torch.autograd.functional.hessian(lambda f, i=i: loss(f, i), f, create_graph=True)
            for i, f in enumerate(outputs)
        ]
    )
    assert relative_error(la.H, torch.einsum("icp,ick,ikq->pq", J, hessians, J)) < 1e-8

    H = torch.einsum("i,icp,ick,ikp->p", counts, J, hessians, J)
    losses = torch.stack([loss(f, i) for i, f in enumerate(outputs)])
    expected = -counts @ losses - (H.log1p().sum() + theta @ theta) / 2
    if name == "noise":
        expected = expected - counts.sum() * (WEIGHT * math.sqrt(2 * math.pi)).log().sum()
    actual = log_evidence(p.nodes, p.ids, p.targets, likelihood=p.likelihood, sample_weight=counts)
    assert relative_error(actual, expected) < 1e-8
    assert relative_error(*(torch.autograd.grad(e, p.weight)[0] for e in (actual, expected))) < 1e-8


def test_a_hessian_that_is_detached_or_indefinite_is_refused(monkeypatch):
    p, counts = problem("widening"), (3 * SHARES).round()
    for message, diagonal in [("detached", lambda f: f.detach().exp()), ("semidef", torch.sin)]:
        hessian = lambda _, f, y, diagonal=diagonal: torch.diag_embed(diagonal(f))  # noqa: E731
        monkeypatch.setattr(Poisson, "output_hessian", hessian)
        with pytest.raises(ValueError, match=message):
            log_evidence(p.nodes, p.ids, counts, likelihood=Poisson())


@pytest.mark.parametrize("as_pair", [False, True])
@pytest.mark.parametrize("backend", [GraphGGN, GraphEF])
def test_heteroscedastic(backend, as_pair):
    p = problem("widening")
    plain = p.gnn.run

    def mean_and_variance(m, conv, x):
        mean, log_variance = plain(m, conv, x).split([2, 1], dim=1)
        pair = mean, log_variance.exp()
        return pair if as_pair else torch.cat([*pair, pair[1]], dim=1)

    outputs, p.gnn.run = p.outputs(), mean_and_variance
    p.likelihood, p.targets = "heteroscedastic_gaussian", SHARES[:, :2]
    mean, variance = outputs[:, :2], outputs[:, 2:].exp()
    J = reference.jacobian(mean, p.parameters)
    if backend is GraphGGN:
        H = torch.einsum("i,icp->p", 1 / variance[:, 0], J.square())
    else:
        H = torch.einsum("ic,icp->ip", (mean - p.targets) / variance, J).square().sum(0)
    la, theta = fitted(p, backend=backend), torch.cat([q.flatten() for q in p.parameters])
    fit = torch.distributions.Normal(mean, variance.sqrt()).log_prob(p.targets).sum()
    evidence = log_evidence(p.nodes, p.ids, p.targets, backend=backend, likelihood=p.likelihood)
    for value in (evidence, la.log_marginal_likelihood()):
        assert relative_error(value, fit - (H.log1p().sum() + theta @ theta) / 2) < 1e-8
    expected = mean, variance.expand(-1, 2), J / (H + 1) @ J.mT
    for predicted in (la(p.ids), node_predictive(la, p.ids, batch_size=2)):
        assert all(relative_error(*pair) < 1e-8 for pair in zip(predicted, expected, strict=True))


def test_reward_modelling_compares_two_nodes():
    p, pairs, choices = problem("widening"), torch.tensor([[0, 1], [5, 2]]), torch.tensor([1, 0])
    both = lambda u, v: torch.stack([u[:, 0], v[:, 0]], dim=1)  # noqa: E731
    outputs = both(*p.gnn(p.graph, p.feat)[pairs.T])
    H = reference.curvature(outputs, p.parameters, choices, "classification")
    expected = reference.log_evidence(outputs, p.parameters, choices, "classification", H)
    model = LinkModel(p.gnn, p.graph, p.feat, both)
    actual = log_evidence(model, pairs, choices, 1.0, "full", likelihood="reward_modeling")
    assert relative_error(actual, expected) < 1e-8


@pytest.mark.parametrize("backend", [GraphGGN, GraphEF])
def test_whole_weights_repeat_a_sample(backend):
    p, counts = problem("widening"), torch.tensor([2, 0, 1, 3, 1])
    by_class = torch.tensor([1, 2, 3])
    times = counts * by_class[p.targets]
    ids, targets = p.ids.repeat_interleave(times), p.targets.repeat_interleave(times)
    expected = log_evidence(p.nodes, ids, targets, backend=backend)
    weights = {"sample_weight": counts, "class_weight": by_class.tolist(), "batch_size": 2}
    actual = log_evidence(p.nodes, p.ids, p.targets, backend=backend, **weights)
    assert relative_error(actual, expected) < 1e-10
    rows = zip(p.ids, p.targets, times, strict=True)
    data = [dict(zip(("input_ids", "labels", "sample_weight"), row, strict=True)) for row in rows]
    la = Laplace(p.nodes, p.likelihood, "all", "diag", backend=backend)
    la.fit(DataLoader(data, batch_size=2))
    assert relative_error(la.log_marginal_likelihood(), expected) < 1e-10


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sample_weight": [1.0] * 4}, "each of 5"),
        ({"sample_weight": [-1.0] * 5}, "negative"),
        ({"sample_weight": [0.0] * 5}, "No target counts"),
        ({"class_weight": [1.0]}, "classes"),
        ({"class_weight": [1.0] * 3, "likelihood": "regression"}, "one class a sample"),
        ({"likelihood": "bernoulli"}, "between 0 and 1"),
    ],
)
def test_bad_weights_and_targets(options, message):
    p = problem("one-layer")
    with pytest.raises(ValueError, match=message):
        log_evidence(p.nodes, p.ids, CLASSES % 3, **options)


def test_kronecker_skips_a_batch_without_labels():
    p = problem("widening")
    padded = p.targets.index_fill(0, torch.arange(2), -100)
    actual = log_evidence(p.nodes, p.ids, padded, 1.0, "kron", batch_size=2)
    expected = log_evidence(p.nodes, p.ids[2:], p.targets[2:], 1.0, "kron")
    assert relative_error(actual, expected) < 1e-10
    assert relative_error(*(torch.autograd.grad(e, p.weight)[0] for e in (actual, expected))) < 1e-8


def test_a_full_hessian_in_float32_is_right_or_refused():
    p = problem("norm-both", "regression")
    p.feat *= 30_000
    expected = log_evidence(
        p.nodes, p.ids, p.outputs().detach(), 1.0, "full", likelihood="regression"
    )
    p.nodes.float()
    p.targets = p.nodes(p.ids).detach()
    for size in (None, 2):
        options = {"likelihood": "regression", "batch_size": size}
        actual = log_evidence(p.nodes, p.ids, p.targets, 1.0, "full", **options)
        assert actual.dtype == torch.float32
        assert abs(actual - expected) < 0.01
    with pytest.raises(ValueError, match=r"\.double\(\)"):
        fitted(p, "full")


@pytest.mark.parametrize(
    "options", [{"sigma_noise": 1e-4}, {"temperature": 1e-8}, {"prior_precision": 1e-8}]
)
def test_float32_is_judged_by_the_noise_and_the_prior(options):
    p = problem("norm-both", "regression")
    p.nodes.float()
    with pytest.raises(ValueError, match=r"\.double\(\)"):
        fitted(p, "full", **options)


def test_float32_under_a_strong_prior_is_right_and_warns_of_weaker_ones():
    p = problem("norm-both", "regression")
    p.feat *= 30_000
    H = reference.curvature_of(p)
    p.nodes.float()
    with pytest.warns(UserWarning, match="any prior precision below"):
        la = fitted(p, "full", prior_precision=1e7)
    expected = (H + 1e7 * torch.eye(len(H))).logdet()
    assert abs(la.log_det_posterior_precision - expected) < 0.01


@pytest.mark.parametrize("structure", ["diag", "kron", "gp"])
def test_a_loader_of_two_inputs_names_the_remedy(structure):
    p = problem("one-layer")
    options = {"n_subset": 2} if structure == "gp" else {}
    la = fitted(p, structure, **options)
    sampler = dgl.dataloading.NeighborSampler([2])
    for batches in (
        DataLoader(TensorDataset(p.ids, p.ids, p.targets), batch_size=2),
        DataLoader([((i, i), y) for i, y in zip(p.ids, p.targets, strict=True)], batch_size=2),
        dgl.dataloading.DataLoader(p.graph, p.ids, sampler),
    ):
        with pytest.raises(ValueError, match=r"val_loader must yield \(ids, targets\)"):
            la.optimize_prior_precision(
                "gp" if options else "glm", "gridsearch", val_loader=batches
            )
        with pytest.raises(ValueError, match=r"train_loader must yield \(ids, targets\)"):
            Laplace(p.nodes, p.likelihood, "all", structure, backend=GraphGGN, **options).fit(
                batches
            )


def test_the_edge_gradient_warns_where_pyg_overwrites_a_repeated_self_loop():
    edges, weight = torch.tensor([[0, 1, 1], [1, 1, 1]]), torch.ones(3, requires_grad=True)
    nodes = NodeModel(GCNConv(2, 2), edges, torch.eye(2), weight)
    with pytest.warns(UserWarning, match="repeated self-loops"):
        log_evidence(nodes, [1], [0])


def test_the_gaussian_process_is_the_full_laplace_under_regression():
    p = problem("widening", "regression")
    J = reference.jacobian(p.gnn(p.graph, p.feat, p.weight), p.parameters)
    H = reference.curvature_of(p)
    _, covariance = fitted(p, "gp", n_subset=len(p.ids))(torch.arange(14))
    assert relative_error(covariance, J @ (H + torch.eye(len(H))).inverse() @ J.mT) < 1e-8


@pytest.mark.parametrize("options", [(), ("all",)])
@pytest.mark.parametrize("name", ["sage-mean", "norm-both"])
def test_a_stock_backend_that_goes_by_layer_names_the_remedy(name, options):
    p = problem(name)
    with pytest.raises(ValueError, match="backend=GraphGGN"):
        Laplace(p.nodes, p.likelihood, *options).fit(loader(p))


@pytest.mark.parametrize("where", ["tensor", "parameter", "layer"])
def test_gradient_hooks_act_on_training_alone(where):
    p = problem("widening")

    def network(m, conv, x):
        hidden = conv(m.a, x).atan()
        if where == "tensor" and hidden.requires_grad and hasattr(m, "is_hooked"):
            hidden.register_hook(torch.zeros_like)
        return conv(m.b, m.same(hidden))

    p.gnn.run, p.gnn.same = network, nn.Tanh()
    expected, p.gnn.is_hooked = reference.curvature_of(p).diag(), True
    if where == "parameter":
        p.gnn.a.weight.register_hook(torch.zeros_like)
    if where == "layer":
        p.gnn.same.register_full_backward_hook(lambda _, inputs, __: (inputs[0] * 0,))
    assert relative_error(fitted(p).H, expected) < 1e-8
    assert GraphProbes(p.nodes, p.likelihood).diag(p.ids, p.targets)[1][0] > 0
    if where == "layer":
        with pytest.raises(ValueError, match="backward hook"):
            run(p, DiagGGNExact())
    else:
        run(p, DiagGGNExact())
        assert relative_error(gathered(p.parameters, "diag_ggn_exact"), expected) < 1e-8
        assert not p.gnn.a.weight.grad.any()


def test_only_a_reentrant_checkpoint_is_refused():
    p = problem("widening")
    expected = reference.curvature_of(p).diag()
    p.gnn.run = lambda m, conv, x: checkpoint(
        lambda h: conv(m.b, h.tanh()), conv(m.a, x), use_reentrant=reentrant
    )
    reentrant = False
    assert relative_error(fitted(p).H, expected) < 1e-8
    reentrant = True
    for backend in (GraphGGN, GraphProbes):
        with pytest.raises(ValueError, match="use_reentrant"):
            fitted(p, backend=backend)


@pytest.mark.parametrize("name", ["WeightedSum", "GSpMM"])
def test_a_function_is_not_trusted_for_its_name(name):
    methods = {
        "forward": staticmethod(lambda _, x: 2 * x),
        "backward": staticmethod(lambda _, g: 2 * g),
    }
    double = type(name, (torch.autograd.Function,), methods).apply
    p = problem("widening")
    p.gnn.run = lambda m, conv, x: conv(m.b, double(conv(m.a, x)))
    assert relative_error(fitted(p).H, reference.curvature_of(p).diag()) < 1e-8
    with pytest.raises(NotImplementedError, match=name):
        log_evidence(p.nodes, p.ids, p.targets)


def test_a_pair_that_is_no_mean_and_variance_is_refused():
    p = problem("one-layer")
    gnn = models.Net(lambda m, conv, x: (conv(m.a, x), F.relu(x)), a=p.gnn.a)
    with pytest.raises(ValueError, match="outputs alone"):
        NodeModel(gnn, p.graph, p.feat)(p.ids)
