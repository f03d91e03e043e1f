import backpack
import dgl
import pytest
import torch
from backpack.custom_module.branching import SumModule
from torch import nn

from dgl_bayes_gsl import NodeModel
from dgl_bayes_gsl.curvature import BatchGrad, DiagGGNExact, DiagGGNMC, extend
from tests import reference
from tests.models import IN, OUT, Net, fitted, problem
from tests.reference import relative_error

LOSSES = {"classification": nn.CrossEntropyLoss, "regression": nn.MSELoss}


def run(p, *extensions, reduction="sum"):
    loss = extend(LOSSES[p.likelihood](reduction=reduction))(extend(p.nodes)(p.ids), p.targets)
    with backpack.backpack(*extensions):
        loss.backward()


def gathered(parameters, field, start_dim=0):
    return torch.cat([getattr(p, field).flatten(start_dim) for p in parameters], dim=-1)


@pytest.mark.parametrize("reduction", ["sum", "mean"])
@pytest.mark.parametrize("likelihood", LOSSES)
@pytest.mark.parametrize("name", ["paper", "residual", "batch-norm", "called-twice", "gat"])
def test_exact_in_train_mode(name, likelihood, reduction):
    p = problem(name, likelihood)
    p.gnn.train()
    torch.manual_seed(1)
    run(p, DiagGGNExact(), BatchGrad(), reduction=reduction)

    torch.manual_seed(1)  # The same dropout masks.
    outputs = p.outputs()
    losses = LOSSES[likelihood](reduction="none")(outputs, p.targets)
    scale = 1 if reduction == "sum" else 1 / losses.numel()
    # MSELoss has no factor of a half.
    H = reference.curvature(outputs, p.parameters, p.targets, likelihood)
    diagonal = H.diag() * scale * (2 if likelihood == "regression" else 1)
    per_node = reference.jacobian(losses.view(len(p.ids), -1), p.parameters).sum(1) * scale
    assert relative_error(gathered(p.parameters, "diag_ggn_exact"), diagonal) < 1e-8
    assert relative_error(gathered(p.parameters, "grad_batch", 1), per_node) < 1e-8
    assert all(q.diag_ggn_exact.shape == q.grad_batch.shape[1:] == q.shape for q in p.parameters)
    used = [parameter for parameter in p.parameters if parameter.grad is not None]
    assert relative_error(gathered(used, "grad"), gathered(used, "grad_batch", 1).sum(0)) < 1e-8


@pytest.mark.parametrize("likelihood", LOSSES)
def test_monte_carlo_is_unbiased(likelihood):
    p = problem("norm-both", likelihood)
    exact = reference.curvature_of(p).diag() * (2 if likelihood == "regression" else 1)
    draws = []
    for _ in range(20):
        run(p, DiagGGNMC(mc_samples=15))
        draws.append(gathered(p.parameters, "diag_ggn_mc"))
    draws = torch.stack(draws)
    assert relative_error(draws[0], exact) > 1e-3
    assert (draws.mean(0) - exact).norm() < 3 * draws.std(0).norm() / len(draws) ** 0.5


def test_subsampling():
    p = problem("norm-both")
    losses = nn.functional.cross_entropy(p.outputs(), p.targets, reduction="none")
    run(p, BatchGrad(subsampling=[3, 0]))
    expected = reference.jacobian(losses[[3, 0], None], p.parameters)[:, 0]
    assert relative_error(gathered(p.parameters, "grad_batch", 1), expected) < 1e-8


def test_a_later_forward_pass_does_not_interfere():
    p = problem("norm-both")
    loss = extend(nn.CrossEntropyLoss(reduction="sum"))(extend(p.nodes)(p.ids), p.targets)
    p.nodes(p.ids.flip(0))
    with backpack.backpack(DiagGGNExact()):
        loss.backward()
    expected = reference.curvature_of(p).diag()
    assert relative_error(gathered(p.parameters, "diag_ggn_exact"), expected) < 1e-8
    assert relative_error(fitted(p).H, expected) < 1e-8


def test_a_head_behind_the_node_model():
    p = problem("norm-both")
    model = nn.Sequential(p.nodes, nn.Flatten(), nn.Tanh(), nn.Linear(3, 3).double())
    parameters = list(model.parameters())
    expected = reference.curvature(model(p.ids), parameters, p.targets, p.likelihood).diag()
    p.nodes = model
    run(p, DiagGGNExact())
    assert relative_error(gathered(parameters, "diag_ggn_exact"), expected) < 1e-8


@pytest.mark.parametrize("extension", [backpack.extensions.DiagGGNExact, DiagGGNExact])
def test_ordinary_models_are_unaffected(extension):
    run(problem("paper"), DiagGGNExact())
    mlp = nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 3)).double()
    x, y, parameters = torch.randn(6, 4).double(), torch.randint(3, (6,)), list(mlp.parameters())
    expected = reference.curvature(mlp(x), parameters, y, "classification").diag()
    loss = backpack.extend(nn.CrossEntropyLoss(reduction="sum"))(extend(mlp)(x), y)
    with backpack.backpack(extension()):
        loss.backward()
    assert relative_error(gathered(parameters, "diag_ggn_exact"), expected) < 1e-8


def test_layers_hooked_by_stock_backpack_are_refused():
    p = problem("paper")
    backpack.extend(p.gnn.skip)
    with pytest.raises(RuntimeError, match="fresh model"):
        run(p, BatchGrad())


@pytest.mark.parametrize("change", [lambda f: 2 * f, lambda f: f[:3], lambda f: f.div_(2)])
def test_outputs_changed_before_the_loss_are_refused(change):
    p = problem("norm-both")
    outputs = change(extend(p.nodes)(p.ids))
    loss = extend(nn.CrossEntropyLoss())(outputs, p.targets[: len(outputs)])
    with pytest.raises(RuntimeError, match="No loss Hessian"), backpack.backpack(DiagGGNExact()):
        loss.backward()


def test_two_calls_in_one_loss_are_refused_but_two_passes_are_not():
    p, extension = problem("norm-both"), BatchGrad()
    run(p, extension)
    run(p, extension)
    loss = p.nodes(p.ids[:2]).sum() + p.nodes(p.ids[2:]).sum()
    with pytest.raises(RuntimeError, match="two calls"), backpack.backpack(extension):
        loss.backward()


def diagonal_of(total, outputs, parameters):
    """The GGN's, for a ``total`` loss of all these outputs."""
    J = reference.jacobian(outputs, parameters)
    hessian = torch.autograd.functional.hessian(total, outputs.detach())
    return torch.einsum("icp,icjk,jkp->p", J, hessian, J)


WEIGHT, SHARES = torch.tensor([0.5, 2, 3]).double(), torch.linspace(0, 1, 15).view(5, 3).double()


@pytest.mark.parametrize("reduction", ["sum", "mean", "none"])
@pytest.mark.parametrize(
    ("kind", "options", "targets"),
    [
        (nn.CrossEntropyLoss, {}, torch.tensor([0, -100, 2, 1, -100])),
        (
            nn.CrossEntropyLoss,
            {"weight": WEIGHT, "ignore_index": 1, "label_smoothing": 0.3},
            torch.tensor([0, 1, 2, 2, 0]),
        ),
        (nn.CrossEntropyLoss, {"weight": WEIGHT}, SHARES),
        (nn.BCEWithLogitsLoss, {"weight": SHARES.flip(0), "pos_weight": WEIGHT}, SHARES),
        (nn.MSELoss, {}, SHARES),
    ],
)
def test_the_losses_options(kind, options, targets, reduction):
    p = problem("widening")

    def total(outputs, wrap=lambda loss: loss):
        losses = wrap(kind(**options, reduction=reduction))(outputs, targets).flatten()
        return losses @ torch.linspace(0.5, 2, len(losses)).double()

    with backpack.backpack(DiagGGNExact()):
        total(extend(p.nodes)(p.ids), extend).backward()
    expected = diagonal_of(total, p.outputs(), p.parameters)
    assert relative_error(gathered(p.parameters, "diag_ggn_exact"), expected) < 1e-8


@pytest.mark.parametrize("calls", ["one", "two", "two-models"])
def test_several_losses_add_up(calls):
    p, entropy, squares = problem("widening"), nn.CrossEntropyLoss(), nn.MSELoss()

    def total(first, second):
        both = entropy(first, p.targets) + 0.3 * entropy(second, p.targets.flip(0))
        return both + squares(first, SHARES)

    ids = p.ids if calls == "one" else torch.arange(5)
    outputs = p.gnn(p.graph, p.feat, p.weight)[torch.cat([p.ids, ids])]
    expected = diagonal_of(lambda f: total(*f.chunk(2)), outputs, p.parameters)
    other = NodeModel(p.gnn, p.graph, p.feat, p.weight) if calls == "two-models" else p.nodes
    for module in (p.nodes, other, entropy, squares):
        extend(module)
    first = p.nodes(p.ids)
    with backpack.backpack(DiagGGNExact()):
        total(first, first if calls == "one" else other(ids)).backward()
    assert relative_error(gathered(p.parameters, "diag_ggn_exact"), expected) < 1e-8


@pytest.mark.parametrize(
    "term", [lambda f: f.square().sum(), lambda f: extend(nn.MSELoss())(f[3:], SHARES[3:])]
)
def test_a_term_without_a_hessian_is_refused(term):
    p = problem("one-layer")
    outputs = extend(p.nodes)(p.ids)
    loss = extend(nn.CrossEntropyLoss())(outputs, p.targets) + term(outputs)
    with pytest.raises(RuntimeError, match="No loss Hessian"), backpack.backpack(DiagGGNExact()):
        loss.backward()


def test_two_calls_that_meet_in_one_loss_are_refused():
    p = problem("one-layer")
    summed = extend(SumModule())(extend(p.nodes)(p.ids), p.nodes(p.ids.flip(0)))
    loss = extend(nn.CrossEntropyLoss())(summed, p.targets)
    with pytest.raises(RuntimeError, match="two calls"), backpack.backpack(DiagGGNExact()):
        loss.backward()


def test_a_layer_under_no_grad_has_a_zero_gradient_but_no_curvature():
    p = problem("widening")
    p.gnn.run = lambda m, conv, x: conv(m.b, torch.no_grad()(conv)(m.a, x))
    with pytest.warns(UserWarning, match="no_grad"):
        run(p, BatchGrad())
    assert not p.gnn.a.weight.grad_batch.any()
    with pytest.raises(ValueError, match="no_grad"):
        run(p, DiagGGNExact())


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")
@pytest.mark.parametrize("where", ["kernel", "script"])
def test_a_hidden_use_in_compiled_code_is_refused(where):
    def network(m, conv, x):
        with torch.no_grad():
            hidden = m.a(x) if where == "script" else dgl.ops.copy_u_sum(p.graph, m.table.weight)
        return m.b(hidden + m.table.weight)

    first = torch.jit.script(nn.Linear(IN, IN))
    p = problem(Net(network, a=first, table=nn.Embedding(14, IN), b=nn.Linear(IN, OUT)))
    before, name = first.weight.clone(), "a" if where == "script" else "table"
    for compute in (fitted, lambda p: run(p, DiagGGNExact()), lambda p: run(p, DiagGGNMC())):
        with pytest.raises(ValueError, match=f"uses gnn.{name}.weight"):
            compute(p)
    assert first.weight.equal(before)


def test_the_search_for_hidden_uses_leaves_batch_norm_alone():
    network = lambda m, conv, x: m.b(torch.no_grad()(m.norm)(x))  # noqa: E731
    p = problem(Net(network, norm=nn.BatchNorm1d(IN), b=nn.Linear(IN, OUT)))
    expected = 0.9 * p.gnn.norm.running_mean + 0.1 * p.feat.mean(0)
    extend(p.nodes).train()(p.ids)
    assert relative_error(p.gnn.norm.running_mean, expected) < 1e-12
