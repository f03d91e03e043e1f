"""What autograd records is not always the model's function. The result is exact, or refused."""

import warnings

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch_geometric.nn import GCNConv

from dgl_bayes_gsl import GraphGGN, NodeModel, log_evidence
from dgl_bayes_gsl.curvature import GraphProbes
from tests import models, reference
from tests.curvature.test_compositions import assert_exact, chain
from tests.models import IN, OUT, WIDE, fitted, gc, problem
from tests.reference import relative_error
from tests.steps import Step

ROUTES = {"fast": torch.tanh, "general": torch.atan}


def two_layers(first=lambda run, x: run(x), act=torch.tanh):
    """``first(run, x)`` runs the first layer."""

    def run(m, conv, x):
        return conv(m.b, act(first(lambda h: conv(m.a, h), x)))

    return problem(models.Net(run, a=gc(IN, WIDE), b=gc(WIDE, OUT)))


def test_the_general_route_warns_once_a_model_and_names_the_operation():
    for _ in range(2):
        p = two_layers(act=torch.atan)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            fitted(p, batch_size=2)
            log_evidence(p.nodes, p.ids, p.targets)
        assert ["AtanBackward0" in str(warning.message) for warning in caught] == [True]


@pytest.mark.parametrize("name", ["gat", "max readout", "mean readout"])
def test_the_general_route_mends_dgls_second_derivatives(name):
    gnn = chain(["gcn", name], [lambda h, _: h.atan(), None])
    with pytest.warns(UserWarning, match="general route"):
        assert_exact(problem(gnn, n_labelled=3))


@pytest.mark.filterwarnings("ignore:The curvature has no fast rule")
@pytest.mark.parametrize(("dim", "frozen"), [(0, None), (1, None), (0, "original0")])
def test_the_general_route_mends_weight_norms_second_derivative(dim, frozen):
    gnn = chain(["gcn"])
    nn.utils.parametrizations.weight_norm(gnn.first, dim=dim)
    p = problem(gnn, n_labelled=3)
    if frozen:
        getattr(gnn.first.parametrizations.weight, frozen).requires_grad_(False)
    direction = gnn.first.parametrizations.weight.original1
    evidence = lambda *_: log_evidence(p.nodes, p.ids, p.targets)  # noqa: E731
    assert torch.autograd.gradcheck(evidence, [direction], atol=1e-8, rtol=1e-6, fast_mode=True)


def test_a_layers_cache_is_neither_read_nor_written():
    p, results = problem("one-layer"), []
    for cached in (False, True):
        torch.manual_seed(0)
        gnn, edges = GCNConv(IN, OUT, cached=cached, add_self_loops=False), p.graph.edges()
        gnn.double()(p.feat, torch.stack(edges))
        kept = gnn._cached_edge_index
        evidence = log_evidence(NodeModel(gnn, p.graph, p.feat, p.weight + 1), p.ids, p.targets)
        results.append(torch.autograd.grad(evidence, p.weight)[0])
        assert gnn.cached is cached
        assert gnn._cached_edge_index is kept
    assert relative_error(*results) < 1e-8


@pytest.mark.parametrize(
    "act",
    [
        lambda h: h.clone().view(-1, 2, 2).cumsum_(1).flatten(1),
        lambda h: h.as_strided(h.shape, (2, 1)),
        lambda h: h.index_put((torch.tensor([4, 1]),), h[0]),
        lambda h: h.gather(0, torch.arange(h.numel()).view_as(h) % len(h)),
        lambda h: h.scatter_add(0, torch.arange(h.numel()).view_as(h) % len(h), h),
    ],
)
def test_a_use_that_its_rule_does_not_cover_takes_the_general_route(act):
    p = two_layers(act=act)
    with pytest.warns(UserWarning, match="general route"):
        assert relative_error(fitted(p).H, reference.curvature_of(p).diag()) < 1e-8


def clip(gradient):
    return gradient.clamp(-0.01, 0.01)


def clipped(run, x):
    hidden = run(x)
    if hidden.requires_grad:
        hidden.register_hook(clip)
    return hidden


@pytest.mark.parametrize("route", ROUTES)
def test_hooks_on_tensors_modules_and_parameters_change_no_curvature(route):
    plain, hooked = two_layers(act=ROUTES[route]), two_layers(clipped, ROUTES[route])
    hooked.gnn.a.weight.register_hook(clip)
    hooked.gnn.b.register_full_backward_hook(lambda _, gradients, __: (None, -gradients[1]))
    expected = reference.jacobian(plain.outputs(), plain.parameters)
    assert relative_error(reference.jacobian(hooked.outputs(), hooked.parameters), expected) > 0.1
    actual, _ = GraphGGN(hooked.nodes, "classification").jacobians(hooked.ids)
    assert relative_error(actual, expected) < 1e-8


@pytest.mark.parametrize("route", ROUTES)
def test_a_hook_that_forward_sets_changes_no_edge_gradient(route):
    plain, hooked = two_layers(act=ROUTES[route]), two_layers(clipped, ROUTES[route])
    unhooked = models.Net(plain.gnn.run, a=hooked.gnn.a, b=hooked.gnn.b)
    hooked.outputs = lambda: unhooked(hooked.graph, hooked.feat, hooked.weight)[hooked.ids]
    assert_exact(hooked)


def under_no_grad(run, x):
    with torch.no_grad():
        return run(x)


HIDING = {
    "no_grad": under_no_grad,
    "in one of two uses": lambda run, x: run(x) + under_no_grad(run, x),
    "checkpoint of constants": lambda run, x: checkpoint(run, x, use_reentrant=True),
}


@pytest.mark.filterwarnings("ignore:None of the inputs")
@pytest.mark.parametrize("name", HIDING)
def test_parameters_that_autograd_does_not_see_are_refused_until_frozen(name):
    p = two_layers(HIDING[name])
    for backend in {"backend": GraphProbes}, {}:
        with pytest.raises(ValueError, match=r"uses gnn\.a\.weight, gnn\.a\.bias where"):
            fitted(p, **backend)
    p.gnn.a.requires_grad_(False)
    p.parameters = p.parameters[2:]
    assert relative_error(fitted(p).H, reference.curvature_of(p).diag()) < 1e-8


@pytest.mark.parametrize(
    "read", [torch.Tensor.detach, lambda w: w.data, lambda w: w[0].new_tensor(w.tolist())]
)
def test_a_detached_parameter_is_refused(read):
    p = two_layers(lambda run, x: run(x) + read(p.gnn.a.bias))
    with pytest.raises(ValueError, match=r"uses gnn\.a\.bias where"):
        fitted(p)


def test_a_parameter_that_is_only_looked_at_is_no_obstacle():
    def logged(run, x):
        p.largest = p.gnn.a.weight.detach().max()
        return run(x) + torch.zeros_like(p.gnn.a.bias)

    p = two_layers(logged)
    H = fitted(p).H
    assert p.largest == p.gnn.a.weight.max()
    assert relative_error(H, reference.curvature_of(p).diag()) < 1e-8


@pytest.mark.parametrize("name", ["WeightedSum", "GSpMM", "EdgeSoftmax"])
def test_a_function_is_not_known_by_its_name(name):
    def forward(ctx, x):
        ctx.slope = x.detach().cos()
        return x.sin()

    steps = {"forward": forward, "backward": lambda ctx, gradient: gradient * ctx.slope}
    sine = type(name, (torch.autograd.Function,), {k: staticmethod(v) for k, v in steps.items()})
    p = two_layers(act=sine.apply)
    assert relative_error(fitted(p).H, reference.curvature_of(p).diag()) < 1e-8
    for backend in {"backend": GraphProbes}, {}:
        with pytest.raises(NotImplementedError, match=f"runs {name}Backward"):
            log_evidence(p.nodes, p.ids, p.targets, **backend)


def test_dgl_sparse_has_a_value_but_refuses_a_gradient():
    try:
        from dgl import sparse
    except (ImportError, FileNotFoundError):
        pytest.skip("This DGL has no sparse library for this torch.")

    def run(m, graph, feat, weight):
        matrix = sparse.spmatrix(torch.stack(graph.edges()).flip(0), weight)
        return matrix @ m.b((matrix @ m.a(feat)).tanh())

    p = problem(Step(run, a=nn.Linear(IN, WIDE), b=nn.Linear(WIDE, OUT)))
    assert relative_error(fitted(p).H, reference.curvature_of(p).diag()) < 1e-8
    for backend in GraphGGN, GraphProbes:
        with pytest.raises(NotImplementedError, match="dgl::sparse"):
            log_evidence(p.nodes, p.ids, p.targets, backend=backend)
