"""Scored LAG's parts against dense float64 formulas."""

import copy
import itertools

import pytest
import scipy.optimize
import torch
import torch.nn.functional as F
from dgl.dataloading import MultiLayerFullNeighborSampler
from sklearn.feature_extraction.text import TfidfTransformer

from dgl_bayes_gsl import LAG, GraphGGN
from dgl_bayes_gsl.curvature.evidence import fitted_laplace
from dgl_bayes_gsl.data import Graph
from dgl_bayes_gsl.data.embedding import Embedding
from dgl_bayes_gsl.likelihoods import discrete
from dgl_bayes_gsl.nn import encoder
from dgl_bayes_gsl.ops.signals import pair_signals
from dgl_bayes_gsl.ops.sparse import compress
from dgl_bayes_gsl.structure import posterior
from dgl_bayes_gsl.structure.tempering import tempered_evidence
from tests import reference
from tests.structure.data import C, D, dense, dense_logits, inputs, planted


def test_signals_follow_their_definitions():
    torch.manual_seed(0)
    z = F.normalize(torch.randn(9, 5).double()) * (torch.arange(9) > 0)[:, None]
    edges = Graph(*torch.randint(8, (2, 9)), torch.rand(9).double(), 9).merged(symmetric=True)
    A = torch.zeros(9, 9).double().index_put((edges.src, edges.dst), edges.weight)
    smooth = F.normalize(A @ z + z)
    smooth, expected = F.normalize(A @ smooth + smooth), []
    pairs = list(itertools.permutations(range(9), 2))
    for i, j in pairs:
        rest = A.clone()
        rest[i, j] = rest[j, i] = 0
        sums = F.normalize(rest @ z)
        across = (sums[i] @ z[j] + sums[j] @ z[i]) / 2
        cosines = z[i] @ z[j], sums[i] @ sums[j], across, smooth[i] @ smooth[j]
        expected.append([*cosines, A[i] @ A[j] > 0])
    actual = pair_signals(*torch.tensor(pairs).T, z, edges.adjacency(), residue=1e-5)
    torch.testing.assert_close(actual, torch.tensor(expected, dtype=torch.float64))


@pytest.mark.parametrize(("width", "layout"), [(50, compress), (300, compress), (300, torch.clone)])
def test_embedding_of_few_rows_keeps_centred_tf_idf_cosines(width, layout):
    torch.manual_seed(0)
    words = torch.randint(1, 4, (20, width)).double() * (torch.rand(20, width) < 0.08)
    words[0] = 0
    rows = torch.tensor(TfidfTransformer().fit_transform(words.numpy()).toarray())
    expected = F.normalize(rows - rows.mean(0)) * words.any(1, keepdim=True)
    embedding = Embedding(width, 128).double()
    embedding.adapt(layout(words))
    actual = embedding(layout(words))
    torch.testing.assert_close(actual @ actual.T, expected @ expected.T)


def fitted(**options):
    data = planted(12)
    data["edge_weight"] = torch.rand(24).double() + 0.5
    model = LAG(D, C, hidden=3, candidates=2, **options).double()
    model.fit(**data, epochs=3, progress=False)
    return model, data, model.structure.scaler(data["feat"].double())


@pytest.mark.parametrize("symmetric", [True, False])
def test_predictions_are_the_documented_network_on_the_learned_graph(symmetric):
    model, data, feat = fitted(symmetric=symmetric)
    learned = model.learned_graph(*inputs(data))
    adjacency = dense(learned, learned.edata["weight"])
    assert torch.equal(adjacency, adjacency.T) == symmetric
    expected = dense_logits(adjacency, feat, model.gnn.parameters()) * model.likelihood.scale
    assert reference.relative_error(model(*inputs(data)), expected) < 1e-8


def test_training_in_chunks_of_rows_gives_the_same_logits(monkeypatch):
    monkeypatch.setattr(encoder, "_CHUNK_ROWS", 5)
    model, data, feat = fitted(dropout=0.0)
    learned = model.learned_graph(*inputs(data))
    expected = dense_logits(dense(learned, learned.edata["weight"]), feat, model.gnn.parameters())
    assert (
        reference.relative_error(model.train()(*inputs(data)), expected * model.likelihood.scale)
        < 1e-8
    )


def tempered(outputs, theta, labels, precision, objective, structure):
    """The scorer's objective as docs/structure.md states it, from a dense Jacobian."""
    penalty = precision * sum(p.square().sum().item() for p in theta) / 2

    def slope(scale):
        residuals = F.one_hot(labels, C) - (scale * outputs).softmax(1)
        return (residuals * outputs).sum().item() - penalty

    scale = scipy.optimize.brentq(slope, 0.05, 20)
    likelihood = -F.cross_entropy(scale * outputs, labels, reduction="sum")
    if objective == "likelihood":
        return likelihood
    J = reference.jacobian(scale * outputs, theta, create_graph=True)
    probs = (scale * outputs).softmax(1).detach()
    hessians = probs.diag_embed() - probs[:, :, None] * probs[:, None]
    H = torch.einsum("ncp,ncd,ndq->pq", J, hessians, J)
    H = H.diag().diag() if structure == "diag" else H
    posterior_precision = H + precision * torch.eye(len(H), dtype=H.dtype)
    n_effective = torch.linalg.solve(posterior_precision, H).trace().item()
    return n_effective / (scale * penalty) * likelihood - posterior_precision.logdet() / 2


@pytest.mark.parametrize(
    ("objective", "structure"), [("evidence", "diag"), ("evidence", "full"), ("likelihood", "diag")]
)
def test_the_scorer_climbs_the_tempered_objective_and_its_prior(objective, structure):
    options = {"objective": objective, "hessian_structure": structure, "prior_precision": 0.07}
    model, data, feat = fitted(backend=GraphGGN, **options)
    model.fit(**data, epochs=20, cut_off=0, progress=False)
    with torch.no_grad():
        for parameter in model.structure.parameters():
            parameter.add_(torch.randn_like(parameter))
    twins, gradients = [], []

    def watch(record):
        twins.append(copy.deepcopy(model))
        gradients.append([parameter.grad for parameter in model.structure.parameters()])

    schedule = {"epochs": 2, "burn_in": 1, "update_every": 1, "progress": False}
    history = model.fit(**data, **schedule, callback=watch)
    labels = data["labels"][data["train_mask"]]

    def outputs_of(twin):
        graph = twin.structure(twin._fitted(twin._read(*inputs(data)))).graph
        adjacency = graph.weight.new_zeros(12, 12).index_put((graph.dst, graph.src), graph.weight)
        theta = list(twin.gnn.parameters())
        return dense_logits(adjacency, feat, theta)[data["train_mask"]], theta

    loop, steepness, bias = parameters = list(twins[0].structure.parameters())
    penalty = 5 * steepness.square().sum() + bias[0] ** 2 + (bias[1] + 3) ** 2
    penalty += loop[0] ** 2 + 10 * loop[1] ** 2
    value = tempered(*outputs_of(twins[0]), labels, 0.07, objective, structure)
    for pair in zip(
        gradients[1], torch.autograd.grad(penalty / 2 - value, parameters), strict=True
    ):
        assert reference.relative_error(*pair) < 1e-4  # The scale is searched to about 1e-5.

    # The history has the plain value.
    outputs, theta = outputs_of(twins[1])
    plain = -F.cross_entropy(outputs, labels, reduction="sum")
    if objective == "evidence":
        H = reference.curvature(outputs, theta, labels, "classification")
        H = H.diag().diag() if structure == "diag" else H
        plain = reference.log_evidence(outputs, theta, labels, "classification", H, 0.07)
    assert history[1][objective] == pytest.approx(plain.item(), rel=1e-8)


@pytest.mark.parametrize("structure", ["diag", "kron", "full"])
@pytest.mark.parametrize("precision", [0.1, 1e5])
def test_the_likelihoods_power_is_accurate_in_float32(structure, precision):
    model, data, _ = fitted()
    network, graph, _ = model.float()._network(*inputs(data), None, None)
    nodes = network.on(graph.with_weight(graph.weight.detach()))
    mask, options = data["train_mask"], {"batch_size": None, "distributed": False}
    options |= {"prior_precision": precision, "hessian_structure": structure, "backend": GraphGGN}
    la = fitted_laplace(nodes, mask, data["labels"], likelihood="classification", **options)
    H = la.H_facs.to_matrix() if structure == "kron" else la.H.diag() if la.H.ndim == 1 else la.H
    H, norm = H.double(), sum(p.square().sum().item() for p in nodes.parameters())
    n_effective = torch.linalg.solve(H + precision * torch.eye(len(H)), H).trace().item()
    la.loss.requires_grad_()
    (slope,) = torch.autograd.grad(tempered_evidence(la, 2.0), la.loss)
    assert -slope.item() == pytest.approx(n_effective / (precision * norm), rel=1e-3, abs=0)


def test_probes_and_batches_give_the_exact_backends_tempered_gradient():
    def gradient(options, **settings):
        data, gradients = planted(12), []
        torch.manual_seed(0)
        model = LAG(D, C, hidden=3, hops=2, dropout=0.0, **options).double()
        schedule = {"epochs": 21, "burn_in": 20, "cut_off": 20, "update_every": 1, "consistency": 0}

        def watch(record):
            gradients.append(model.structure.scorer.bias.grad)

        model.fit(**data, **schedule, **settings, callback=watch, progress=False)
        return gradients[-1]

    exact = gradient({"backend": GraphGGN})
    for sampler in (MultiLayerFullNeighborSampler(2), [-1, -1]):
        blocks = gradient({"backend": GraphGGN}, sampler=sampler)
        assert reference.relative_error(blocks, exact) < 1e-6
    assert reference.relative_error(gradient({"backend_kwargs": {"n_probes": 300}}), exact) < 0.03


def test_posterior_draws_have_the_cooled_linearised_variance(monkeypatch):
    monkeypatch.setattr("dgl_bayes_gsl.structure.objective._POSTERIOR_PROBES", 400)
    model, data, feat = fitted()
    learned, theta = model.learned_graph(*inputs(data)), list(model.gnn.parameters())
    outputs, mask = (
        dense_logits(dense(learned, learned.edata["weight"]), feat, theta),
        data["train_mask"],
    )
    H = reference.curvature(outputs[mask], theta, data["labels"][mask], "classification")
    variance = 1 / (H.diag() + 0.1)
    torch.testing.assert_close(model.deviations**2, variance, rtol=0.3, atol=0)

    model.deviations.copy_(variance.sqrt())
    network, graph, _ = model._network(*inputs(data), None, None)
    _, draws = posterior.draw_outputs(model, network, graph, None, 500, None)
    expected = 0.18**2 * reference.jacobian(outputs, theta).square() @ variance
    torch.testing.assert_close(draws.var(0), expected, rtol=0.3, atol=0)


def test_centred_samples_average_to_the_prediction():
    torch.manual_seed(0)
    mean = 3 * torch.randn(40, 4).double()
    goal = (0.7 * mean).softmax(1)
    samples = (mean + 2 * torch.randn(32, 40, 4)).softmax(2)
    discrete._move_mean(samples, goal, discrete._CENTRING_ROUNDS)
    torch.testing.assert_close(samples.mean(0), goal, atol=1e-4, rtol=0)
    torch.testing.assert_close(samples.sum(2), torch.ones(32, 40).double())
