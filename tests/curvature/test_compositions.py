"""Each step alone and seeded random models of them, on the fast route, against whole Jacobians."""

import random

import pytest
import torch
from torch import nn
from torch_geometric.nn import TransformerConv

from dgl_bayes_gsl import GraphEF, log_evidence
from dgl_bayes_gsl.curvature.shares import Covariance
from dgl_bayes_gsl.ops import compiled
from tests import reference
from tests.models import IN, OUT, WIDE, fitted, problem
from tests.reference import relative_error
from tests.steps import STEPS, Step, of_pyg

pytestmark = pytest.mark.filterwarnings("error:The curvature has no fast rule")


def chain(names, joins=()):
    """The steps between two linear layers. A join mixes each one's result with an earlier state."""

    def run(m, graph, feat, weight):
        states = [m.first(feat)]
        for step, join in zip(m.steps, joins or [None] * len(names), strict=True):
            h = step(graph, states[-1], weight)
            states.append(join(h, states) if join else h)
        return m.last(states[-1])

    steps = nn.ModuleList(STEPS[name]() for name in names)
    return Step(run, first=nn.Linear(IN, WIDE), steps=steps, last=nn.Linear(WIDE, OUT))


JOINS = [
    None,
    lambda h, states: h.tanh(),
    lambda h, states: nn.functional.elu(h) + states[-1],
    lambda h, states: h.sigmoid() * states[0],
]


def random_problem(seed):
    draw = random.Random(seed)
    names = draw.choices(list(STEPS), k=draw.randint(2, 4))
    gnn = chain(names, draw.choices(JOINS, k=len(names)))
    likelihood = draw.choice(["classification", "regression"])
    p = problem(gnn, likelihood, seed, draw.randint(7, 16), draw.randint(8, 40), n_labelled=3)
    for parameter in p.parameters[2:]:
        parameter.requires_grad_(draw.random() > 0.15)
    p.parameters = [parameter for parameter in p.parameters if parameter.requires_grad]
    return p, draw.choice([2**30, 1])


def assert_exact(p, memory_budget=2**30):
    """The diagonal, the Jacobian, the outputs' covariance, and the evidence's gradient."""
    outputs, options = p.outputs(), {"memory_budget": memory_budget}
    J = reference.jacobian(outputs, p.parameters, create_graph=True)
    loss_hessian = reference.output_curvature(outputs, p.targets, p.likelihood, "ggn")
    H = torch.einsum("icp,ick,ikp->p", J, loss_hessian, J)
    la = fitted(p, backend_kwargs=options)
    assert relative_error(la.H, H) < 1e-8
    with torch.no_grad():
        engine, variance = la.backend.jacobian_engine(p.ids)[0], 1 / (1 + H)
        blocks = map(Covariance, variance.split([q.numel() for q in p.parameters]))
        assert relative_error(engine.gradients(), J) < 1e-8
        assert relative_error(engine.covariances(list(blocks)), (J * variance) @ J.mT) < 1e-8

    evidences = [
        log_evidence(p.nodes, p.ids, p.targets, likelihood=p.likelihood, backend_kwargs=options),
        reference.log_evidence(outputs, p.parameters, p.targets, p.likelihood, H.diag()),
    ]
    sources = [p.weight, *p.parameters]
    gradients = [torch.autograd.grad(e, sources, materialize_grads=True) for e in evidences]
    assert relative_error(*evidences) < 1e-8
    assert relative_error(*map(nn.utils.parameters_to_vector, gradients)) < 1e-8


@pytest.mark.parametrize("name", STEPS)
def test_each_step(name):
    assert_exact(problem(chain([name]), n_nodes=9, n_edges=20, n_labelled=3))


@pytest.mark.parametrize("seed", range(16))
def test_random_models(seed):
    assert_exact(*random_problem(seed))


@pytest.mark.parametrize("names", [("gat", "pyg gatv2"), ("sage pool", "pyg transformer")])
def test_plain_forms(names, monkeypatch):
    monkeypatch.setattr(compiled, "COMPILED_DTYPES", ())
    assert_exact(problem(chain(names), n_labelled=3))


def test_kronecker_factors_are_exact_where_attention_scores_give_a_gradient_of_rank_one():
    gnn = of_pyg(lambda: TransformerConv(IN, OUT))()
    p = problem(gnn, n_edges=60)
    p.ids, p.targets = p.ids[:1], p.targets[:1]
    H = reference.curvature(p.nodes(p.ids), p.parameters, p.targets, p.likelihood, "ef")
    actual, keys = fitted(p, "kron", GraphEF).H_facs.to_matrix(), slice(IN * OUT)
    assert p.parameters[0] is gnn.layer.lin_key.weight
    assert relative_error(actual[keys, keys], H[keys, keys]) < 1e-8
