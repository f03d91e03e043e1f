import copy
import math
import pickle

import dgl
import pytest
import torch
import torch.nn.functional as F
from dgl.nn import GINConv, GraphConv, SAGEConv
from laplace.curvature import CurvlinopsGGN, GGNInterface
from torch import nn

from dgl_bayes_gsl import LAG, GraphEF, GraphGGN
from tests import models, reference
from tests.real_inputs import RealInputs

N, D, C = 30, 6, 3
QUICK = {"epochs": 9, "burn_in": 2, "update_every": 3, "steps": 2, "edge_lr": 2, "progress": False}
QUICK |= {"weight_decay": 5e-4, "edge_decay": 5e-4, "calibrate": False}


def planted(n_nodes=N, n_edges=45):
    """Informative features on a graph of random edges."""
    torch.manual_seed(0)
    labels = torch.arange(n_nodes) % C
    feat = F.one_hot(labels, D) + 0.3 * torch.randn(n_nodes, D)
    graph = dgl.graph(tuple(torch.randint(n_nodes, (2, n_edges))), num_nodes=n_nodes)
    mask = torch.arange(n_nodes) < 0.6 * n_nodes
    return {"graph": graph, "feat": feat, "labels": labels, "train_mask": mask}


def fit(data, options=(), **fit_options):
    torch.manual_seed(1)
    model = LAG(D, C, edges="binary", **{"hidden": 8} | dict(options))
    return model, model.fit(**data, **QUICK | fit_options)


def adjacency(graph):
    matrix = torch.zeros(graph.num_nodes(), graph.num_nodes()).double()
    matrix[graph.edges()[1], graph.edges()[0]] = 1
    return matrix


@pytest.mark.parametrize("symmetric", [True, False])
def test_follows_algorithm_1_on_dense_matrices(symmetric):
    data, n = planted(9, 12), 9
    feat, ids = data["feat"].double(), data["train_mask"].nonzero()[:, 0]
    labels, identity = data["labels"][ids], torch.eye(n).double()
    gnn = models.two_layers(GraphConv(D, 4), GraphConv(4, C)).double()
    theta = [parameter.detach().clone().requires_grad_() for parameter in gnn.parameters()]
    model, seen = (
        LAG(D, C, gnn, "binary", candidates="all", symmetric=symmetric, prior_precision=2.0),
        [],
    )
    history = model.fit(
        **data,
        **QUICK | {"epochs": 13, "burn_in": 4, "cut_off": 9, "edge_lr": 1.3, "edge_decay": 0.05},
        callback=lambda _: seen.append(adjacency(model.learned_graph(data["graph"], feat))),
    )

    def evidence(A):
        outputs = reference.dense_gcn(A, feat, theta)[ids]
        H = reference.curvature(outputs, theta, labels, "classification", create_graph=True)
        return reference.log_evidence(
            outputs, theta, labels, "classification", H.diag().diag(), 2.0
        )

    scores = adjacency(data["graph"])
    scores = (scores + scores.T).clamp(max=1) if symmetric else scores
    A = start = torch.maximum(scores, identity)
    velocity, adam = 0, torch.optim.Adam(theta, 0.01, weight_decay=5e-4)
    for epoch, record in enumerate(history, start=1):
        adam.zero_grad()
        F.cross_entropy(reference.dense_gcn(A, feat, theta)[ids], labels).backward()
        adam.step()
        assert torch.equal(seen[epoch - 1], A)
        assert record["edges_added"] == (start < A).sum()
        assert record["edges_removed"] == (start > A).sum()
        if epoch in (3, 6, 9, 12, 13):
            assert record["evidence"] == pytest.approx(evidence(A).item(), rel=1e-8)
        for _ in range(2 if epoch in (6, 9) else 0):
            A = A.clone().requires_grad_()
            g = -torch.autograd.grad(evidence(A), A)[0] * (1 - identity)
            g = g + g.T if symmetric else g
            velocity = 0.9 * velocity + g / g.norm() + 0.05 * scores
            scores = scores - 1.3 * velocity
            A = torch.maximum((scores > 0.5).double(), identity)
    assert history[-1]["edges_added"] > 0
    assert history[-1]["edges_removed"] > 0


def test_repairs_a_random_graph():
    data = planted(90, 200)
    held_out = ~data["train_mask"]

    def accuracy(**schedule):
        options = {"epochs": 100, "update_every": 10, "steps": 10, "edge_lr": 1, "lr": 0.03}
        model, _ = fit(data, **options | schedule)
        predicted = model.predict(data["graph"], data["feat"]).argmax(1)
        return (predicted == data["labels"])[held_out].float().mean()

    assert accuracy() > accuracy(cut_off=0) + 0.15


@pytest.mark.parametrize(
    ("keep", "key", "sign"), [("objective", "evidence", 1), ("val_loss", "val_loss", -1)]
)
def test_ends_at_the_best_checkpoint_after_burn_in(keep, key, sign):
    data, states = planted(), []
    # Wrong validation labels put the least validation loss well before the end.
    data["labels"] = data["labels"].where(data["train_mask"], (data["labels"] + 1) % C)
    torch.manual_seed(0)
    model = LAG(D, C, edges="binary", hidden=8, residual=False)
    arguments = data["graph"], data["feat"]
    history = model.fit(
        **data,
        **QUICK | {"epochs": 18, "lr": 0.3, "burn_in": 3},
        val_mask=~data["train_mask"],
        keep=keep,
        callback=lambda _: states.append(model.predict(*arguments)),
    )
    best = max((r for r in history[3:] if not math.isnan(r[key])), key=lambda r: sign * r[key])
    assert best["epoch"] < 18
    assert torch.equal(model.predict(*arguments), states[best["epoch"] - 1])
    assert torch.equal(model(*arguments).softmax(1), model.predict(*arguments))
    assert [record["epoch"] for record in history if record["kept"]] == [best["epoch"]]
    assert {record["probes"] for record in history} == {0}


@pytest.mark.parametrize(
    "options",
    [
        {"residual": True, "layer_norm": True, "candidates": "all"},
        {"objective": "likelihood"},
        *(
            {"hessian_structure": structure, "backend": backend}
            for structure in ("diag", "kron", "full")
            for backend in (GraphGGN, GraphEF)
        ),
        {"backend_kwargs": {"stochastic": True}},
    ],
    ids=str,
)
def test_every_objective_adds_and_removes_edges(options):
    model, history = fit(planted(), options, edge_lr=5)
    assert history[-1]["edges_added"] > 0
    assert history[-1]["edges_removed"] > 0
    assert all(parameter.requires_grad for parameter in model.parameters())


@pytest.mark.parametrize(
    "layer",
    [
        GraphConv,
        lambda i, o: GraphConv(i, o, norm="left"),
        lambda i, o: SAGEConv(i, o, "mean"),
        lambda i, o: GINConv(nn.Linear(i, o)),
    ],
)
def test_own_gnn_predicts_on_the_learned_graph(layer):
    data = planted()
    gnn = models.two_layers(layer(D, 5), layer(5, C))
    model, history = fit(data, {"gnn": gnn}, edge_lr=10)
    learned = model.learned_graph(data["graph"], data["feat"])
    assert history[-1]["edges_added"] + history[-1]["edges_removed"] > 0
    assert torch.equal(learned.edata["weight"], torch.ones(learned.num_edges()))
    assert torch.allclose(model(data["graph"], data["feat"]), gnn(learned, data["feat"]), atol=1e-5)


class Detached(GraphGGN):
    def diag(self, x, y, **kwargs):
        loss, diagonal = super().diag(x, y, **kwargs)
        return loss, diagonal.detach()


class HalfDetached(GGNInterface):
    def diag(self, x, y, **kwargs):
        outputs = self.model(x)
        J = reference.jacobian(outputs, self.params)
        hessians = reference.output_curvature(outputs, y, "classification", "ggn")
        return self.lossfunc(outputs, y), torch.einsum("icp,ick,ikp->p", J, hessians, J)


class NoWeights(nn.Linear):
    def forward(self, graph, feat):
        return super().forward(feat)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (lambda: {"backend": Detached}, "Detached returns its curvature detached"),
        (lambda: {"backend": HalfDetached}, "create_graph=True"),
        (lambda: {"gnn": NoWeights(D, C)}, "not depend"),
        (lambda: {"backend": CurvlinopsGGN, "hessian_structure": "kron"}, "rows for samples"),
        (lambda: {"gnn": models.Net(lambda m, _, x: m.a(x), a=nn.Linear(D, C))}, "not depend"),
        (lambda: {"gnn": models.two_layers(GraphConv(D, 4), GraphConv(4, 2))}, "logits of shape"),
    ],
)
def test_unfit_parts_are_refused_before_any_training(options, message):
    model = LAG(D, C, edges="binary", **options())
    before = copy.deepcopy(model.state_dict())
    with pytest.raises((ValueError, TypeError), match=message):
        model.fit(**planted(), **QUICK)
    assert all(map(torch.equal, before.values(), model.state_dict().values()))


def test_chunked_evidence_learns_the_same_graph_with_layer_norm():
    options = {"layer_norm": True, "residual": True}
    _, whole = fit(planted(), options, epochs=6)
    _, chunked = fit(planted(), options | {"backend_kwargs": {"memory_budget": 100_000}}, epochs=6)
    assert whole[-1]["edges_added"] > 0
    assert chunked[-1] == pytest.approx(whole[-1], rel=1e-4)


def test_starts_from_nearest_neighbours_without_a_graph():
    data = planted() | {"graph": None}
    model, _ = fit(data, {"k": 2, "symmetric": False}, cut_off=0)
    unit = F.normalize(data["feat"])
    expected = torch.zeros(N, N).double().scatter(1, (unit @ unit.T).topk(3).indices, 1)
    assert torch.equal(adjacency(model.learned_graph(None, data["feat"])), expected)


def test_given_weights_are_used_by_their_ratios():
    data = planted()
    weight = torch.rand(45) + 0.1

    def logits(edge_weight):
        model, _ = fit(data, edge_weight=edge_weight)
        return model(data["graph"], data["feat"], edge_weight)

    torch.testing.assert_close(logits(weight), logits(8 * weight))
    torch.testing.assert_close(logits(torch.full((45,), 0.3)), logits(None))
    assert not torch.allclose(logits(weight), logits(None), atol=1e-3)


class TestRealInputs(RealInputs):
    def make(self, in_feats, n_classes):
        return LAG(in_feats, n_classes, edges="binary", hidden=4)

    def fit(self, inputs, model=None, **options):
        return super().fit(inputs, model, **{"burn_in": 1, "update_every": 1, "steps": 1} | options)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"graph": None, "edge_weight": torch.ones(3)}, "needs a graph"),
        ({"keep": "val_loss"}, "val_mask"),
        ({"epochs": 0}, "epochs"),
        ({"edge_lr": -1}, "edge_lr"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises(ValueError, match=message):
        LAG(D, C, edges="binary").fit(**planted() | QUICK | change)


def test_predicts_only_on_the_fitted_graph():
    data = planted()
    with pytest.raises(RuntimeError, match="fit first"):
        LAG(D, C).predict(data["graph"], data["feat"])
    model, _ = fit(data)
    with pytest.raises(ValueError, match="differs"):
        model.predict(dgl.rand_graph(N, 40), data["feat"])
    with pytest.raises(ValueError, match="pass that graph"):
        model.predict(None, data["feat"])


def test_a_graph_without_edges_gains_some():
    data = planted(n_edges=0)
    model, history = fit(data)
    assert history[-1]["edges_added"] > 0
    assert model.predict(data["graph"], data["feat"]).isfinite().all()


def test_copies_predict_alike():
    data = planted()
    model, _ = fit(data)
    loaded = LAG(D, C, edges="binary", hidden=8)
    loaded.load_state_dict(model.state_dict())
    expected = model.predict(data["graph"], data["feat"])
    for other in (loaded, pickle.loads(pickle.dumps(model)), copy.deepcopy(model).double()):
        torch.testing.assert_close(other.predict(data["graph"], data["feat"]).float(), expected)


def test_an_interrupted_fit_keeps_its_best_state():
    data, states = planted(), []
    model = LAG(D, C, edges="binary", hidden=8)

    def interrupt(record):
        states.append(model.predict(data["graph"], data["feat"]))
        if record["epoch"] == 5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        model.fit(**data, **QUICK, callback=interrupt)
    assert torch.equal(model.predict(data["graph"], data["feat"]), states[2])


@pytest.mark.parametrize("progress", [True, False])
def test_progress_bar(progress, capsys):
    fit(planted(), progress=progress)
    assert ("evidence=" in capsys.readouterr().err) == progress
