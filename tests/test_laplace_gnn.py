import copy
import pickle

import dgl
import pytest
import scipy.sparse
import torch
import torch.nn.functional as F
from dgl.nn import GraphConv, SGConv
from torch import nn
from torch_geometric.nn import GAT, GCN, GraphSAGE

from dgl_bayes_gsl import LaplaceGNN
from dgl_bayes_gsl.metrics import calibration_error
from tests import reference
from tests.reference import relative_error

N = 450


class Then(nn.Module):
    def __init__(self, gnn, last):
        super().__init__()
        self.gnn, self.last = gnn, last

    def forward(self, x, edge_index):
        return self.last(self.gnn(x, edge_index))


class Again(Then):
    def forward(self, x, edge_index):
        return self.last(super().forward(x, edge_index))


@pytest.fixture(scope="module")
def task():
    """A trained GAT, and a noisy graph of three classes."""
    torch.manual_seed(0)
    labels, (u, v) = torch.arange(N) % 3, torch.randint(N, (2, 2 * N))
    v = torch.where(torch.rand(2 * N) < 0.4, v, v - v % 3 + labels[u])
    edges = torch.stack([torch.cat([u, v]), torch.cat([v, u])])
    feat, train = torch.eye(3, 12)[labels] + torch.randn(N, 12), torch.arange(N) < 90
    gnn = GAT(12, 16, 2, 3)
    optimiser = torch.optim.Adam(gnn.parameters(), 0.03)
    for _ in range(60):
        optimiser.zero_grad()
        F.cross_entropy(gnn(feat, edges)[train], labels[train]).backward()
        optimiser.step()
    return gnn, edges, feat, labels, train


@pytest.mark.parametrize("factor", [1e-2, 1, 1e3])
def test_halves_the_calibration_error_and_keeps_the_classes(task, factor):
    gnn, edges, feat, labels, train = task
    gnn = Then(gnn, lambda logits: logits * factor)
    plain = gnn(feat, edges).detach().softmax(1)
    probs = LaplaceGNN(gnn).fit(edges, feat, labels.where(train, -1), train).predict(edges, feat)
    before, after = (calibration_error(p[~train], labels[~train], 5) for p in (plain, probs))
    assert after < before / 2
    assert torch.equal(probs.argmax(1), plain.argmax(1))


def test_validation_labels_leave_no_better_temperature(task):
    gnn, edges, feat, labels, train = task
    logits = LaplaceGNN(gnn).fit(edges, feat, labels, train, ~train).predict(edges, feat).log()
    grid = torch.logspace(-1, 1, 301)
    best = min(grid, key=lambda t: F.cross_entropy(logits[~train] / t, labels[~train]))
    assert float(best) == pytest.approx(1, rel=0.02)


def test_the_network_and_the_generator_are_left_alone(task):
    gnn, edges, feat, labels, train = task
    gnn = copy.deepcopy(gnn).train().requires_grad_(False)
    gnn.kept = [torch.ones(1, requires_grad=True) * 2, torch.eye(2).to_sparse_csr()]
    before, state = copy.deepcopy(gnn.state_dict()), torch.get_rng_state()
    with torch.inference_mode():
        model = LaplaceGNN(gnn).fit(edges, feat, labels, train)
        probs, doubt = model.predict(edges, feat), model.uncertainty(edges, feat, n_samples=4)
    assert torch.equal(state, torch.get_rng_state())
    assert gnn.training
    assert not any(p.requires_grad for p in gnn.parameters())
    assert all(torch.equal(value, before[key]) for key, value in gnn.state_dict().items())
    del gnn.kept
    gnn.reset_parameters()
    loaded = pickle.loads(pickle.dumps(model))
    with torch.autocast("cpu"):
        assert torch.equal(loaded.predict(edges, feat), probs)
    assert torch.equal(loaded.uncertainty(edges, feat, n_samples=4)[1], doubt[1])


def test_every_form_of_output_and_input_gives_the_same(task):
    gnn, edges, feat, labels, train = task
    labels, pair = labels.clamp(max=1), Then(gnn, lambda logits: logits[:, :2] / 8)
    expected = LaplaceGNN(pair).fit(edges, feat, labels, train).predict(edges, feat)
    for last in (
        lambda z: z.softmax(1),
        lambda z: z.log_softmax(1),
        lambda z: z[:, 1] - z[:, 0],
        lambda z: (z[:, 1:] - z[:, :1]).sigmoid(),
    ):
        model = LaplaceGNN(Then(pair, last)).fit(edges, feat, labels, train)
        assert relative_error(model.predict(edges, feat), expected) < 1e-3
    graph, sparse = dgl.graph(tuple(edges), num_nodes=N), scipy.sparse.csr_array(feat.numpy())
    model = LaplaceGNN(pair).fit(graph, sparse, labels.numpy(), range(90))
    assert relative_error(model.predict(graph, feat.numpy()), expected) < 1e-3


def test_the_posterior_is_the_diagonal_laplace_with_the_most_evidence(monkeypatch):
    monkeypatch.setattr("dgl_bayes_gsl.posthoc.laplace_gnn._PROBES", 1000)
    monkeypatch.setattr("dgl_bayes_gsl.posthoc.laplace_gnn._DRAWS", 300)
    torch.manual_seed(0)
    graph, feat = dgl.rand_graph(20, 40).add_self_loop(), torch.randn(20, 3).double()
    gnn, ids = GraphConv(3, 2).double(), torch.arange(12)
    labels = gnn(graph, feat).argmax(1)
    model = LaplaceGNN(gnn).fit(graph, feat, labels, ids)
    outputs, parameters = gnn(graph, feat) * model._state.scale, list(gnn.parameters())
    H = reference.curvature(outputs[ids], parameters, labels[ids], "classification").diag().detach()
    prior = max(
        torch.logspace(-3, 3, 400).double(),
        key=lambda p: reference.log_evidence(
            outputs[ids], parameters, labels[ids], "classification", H.diag(), p
        ),
    )
    deviations = torch.cat([part.flatten() for part in model._state.deviations.values()])
    assert relative_error(deviations, (H + prior).rsqrt()) < 0.1

    margins = outputs[:, 1:] - outputs[:, :1]
    variances = reference.jacobian(margins, parameters).square() @ deviations.square()
    scale = model._state.scale
    floor = 10 if scale**2 > 10 / 11 else max(scale**2 / (1 - scale**2), 0.1)
    expected = margins / (variances + floor * variances[12:].median()).sqrt()
    actual = model.predict(graph, feat)[:, 1:].logit()
    assert relative_error(actual / actual.norm(), expected / expected.norm()) < 0.1


def test_uncertainty_rises_on_strange_nodes(task):
    gnn, edges, feat, labels, train = task
    model = LaplaceGNN(gnn).fit(edges, feat, labels, train)
    grown = torch.cat([feat, 5 * torch.randn(50, 12, generator=torch.Generator().manual_seed(0))])
    entropy, information = model.uncertainty(edges, grown)
    assert relative_error(entropy, torch.special.entr(model.predict(edges, grown)).sum(1)) < 1e-5
    assert ((information >= 0) & (information <= entropy)).all()
    assert information[N:].mean() > 1.5 * information[:N].mean()


@pytest.mark.parametrize("feat", [None, torch.arange(12)])
def test_a_network_that_embeds_its_nodes(feat):
    class Embedded(nn.Embedding):
        def forward(self, graph, feat):
            return self.weight

    graph, labels = dgl.rand_graph(12, 30), torch.arange(12) % 2
    model = LaplaceGNN(Embedded(12, 2)).fit(graph, feat, labels, torch.arange(12))
    torch.testing.assert_close(model.predict(graph, feat).sum(1), torch.ones(12))


def small_task():
    torch.manual_seed(0)
    edges = torch.cat([torch.randint(15, (2, 30)), torch.arange(15).repeat(2, 1)], dim=1)
    return edges, torch.randn(15, 3).double(), torch.arange(15) % 3, torch.arange(9)


@pytest.mark.parametrize("library", ["dgl", "pyg"])
def test_a_network_with_a_cache_answers_for_the_graph_given(library):
    edges, feat, *known = small_task()
    make = {"dgl": lambda **k: SGConv(3, 3, **k), "pyg": lambda **k: GCN(3, 4, 1, 3, **k)}[library]
    plain, cached = make().double(), make(cached=True).double()
    cached.load_state_dict(plain.state_dict())
    cached(*((dgl.graph(tuple(edges)), feat) if library == "dgl" else (feat, edges)))
    models = (LaplaceGNN(gnn).fit(edges, feat, *known) for gnn in (cached, plain))
    assert relative_error(*(model.predict(edges[:, 20:], feat) for model in models)) < 1e-8


@pytest.mark.parametrize("shared", ["layer", "parameters"])
def test_weights_with_two_names_move_together(shared):
    edges, feat, *known = small_task()
    first, layer, twin = GCN(3, 4, 1, 3).double(), nn.Linear(3, 3).double(), nn.Linear(3, 3)
    twin.weight, twin.bias = layer.weight, layer.bias
    once, twice = (
        Again(first, layer),
        Then(Then(first, layer), layer if shared == "layer" else twin),
    )
    models = (LaplaceGNN(gnn).fit(edges, feat, *known) for gnn in (twice, once))
    assert relative_error(*(model.predict(edges, feat) for model in models)) < 1e-8


def test_refusals(task):
    gnn, edges, feat, labels, train = task
    with pytest.raises(RuntimeError, match="fit"):
        LaplaceGNN(gnn).predict(edges, feat)
    with pytest.raises(TypeError, match="gnn"):
        LaplaceGNN(len)
    for network, targets, val_mask, message in [
        (gnn, labels + 1, None, "from 0 to 2"),
        (gnn, F.one_hot(labels), None, "one class for each"),
        (gnn, labels / 3, None, "real values, use Laplace"),
        (gnn, labels.where(train, 0.5), ~train, "real values, use Laplace"),
        (Then(gnn, lambda z: z[:, 0]), torch.arange(N), None, "counts or real values"),
        (gnn, feat[:, :3] > 0, None, "several labels a node"),
        (gnn, labels, train, "share"),
        (Then(gnn, torch.log), labels, None, "NaN"),
    ]:
        with pytest.raises(ValueError, match=message):
            LaplaceGNN(network).fit(edges, feat, targets, train, val_mask)


def trained_sage(labels_of, width, n_labels):
    torch.manual_seed(0)
    edges, feat = torch.randint(1000, (2, 2000)), torch.randn(1000, width)
    labels, gnn = labels_of(edges, feat).long(), GraphSAGE(width, 24, 2, 2)
    optimiser = torch.optim.Adam(gnn.parameters(), 0.03, weight_decay=1e-3)
    for _ in range(100):
        optimiser.zero_grad()
        F.cross_entropy(gnn(feat, edges)[:n_labels], labels[:n_labels]).backward()
        optimiser.step()
    return gnn, edges, feat, labels


def times_neighbours(edges, feat):
    return feat[:, 0] * torch.zeros(len(feat)).index_add(0, edges[1], feat[edges[0], 1]) > 0


@pytest.mark.parametrize(
    ("labels_of", "width", "factor", "accuracy"),
    [
        (times_neighbours, 2, 1, 0.94),
        (lambda _, feat: feat[:, :2].norm(dim=1) > 1.2, 3, 0.2, 0.93),
        (lambda _, feat: torch.arange(len(feat)) % 2, 40, 1, 0.5),
    ],
    ids=["XOR with neighbours", "a ring, too unsure", "random labels"],
)
def test_confidence_meets_accuracy_where_no_linear_model_helps(labels_of, width, factor, accuracy):
    gnn, edges, feat, labels = trained_sage(labels_of, width, 300)
    model = LaplaceGNN(Then(gnn, lambda logits: logits * factor))
    probs = model.fit(edges, feat, labels, range(300)).predict(edges, feat)[300:]
    reached = float(probs.argmax(1).eq(labels[300:]).float().mean())
    assert reached == pytest.approx(accuracy, abs=0.04)
    assert float(probs.amax(1).mean()) == pytest.approx(reached, abs=0.04)


def test_a_network_that_cannot_be_trained_is_judged_by_the_linear_model(task):
    class ForPrediction(Then):
        def forward(self, x, edge_index):
            if self.training:
                raise RuntimeError("It was exported for prediction.")
            return super().forward(x, edge_index)

    gnn, edges, feat, labels, train = task
    with pytest.warns(UserWarning, match="could not be trained.*exported"):
        model = LaplaceGNN(ForPrediction(gnn, lambda z: 9 * z)).fit(edges, feat, labels, train)
    assert calibration_error(model.predict(edges, feat)[~train], labels[~train], 5) < 0.1
