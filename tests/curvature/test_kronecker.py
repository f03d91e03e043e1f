"""The Kronecker factors, where the approximation is exact and against its stated formula."""

import dgl
import pytest
import torch
from laplace import Laplace
from torch import nn

from dgl_bayes_gsl import GraphEF, GraphGGN, NodeModel
from tests import models, reference
from tests.models import IN, OUT, WIDE, fitted, gc, problem
from tests.reference import relative_error


def with_model(p, gnn):
    p.gnn, p.parameters = gnn.double(), list(gnn.parameters())
    p.nodes = NodeModel(gnn, p.graph, p.feat, p.weight)
    p.outputs = lambda: gnn(p.graph, p.feat, edge_weight=p.weight)[p.ids]
    return p


def blocks(H, parameters):
    sizes = [parameter.numel() for parameter in parameters]
    return [rows.split(sizes, dim=1)[i] for i, rows in enumerate(H.split(sizes))]


@pytest.mark.parametrize("act", [lambda h: h, lambda h: h.flip(1)], ids=["fast", "general"])
def test_exact_for_a_linear_network_under_regression(act):
    p = problem("appnp", "regression")
    p = with_model(p, models.two_layers(gc(IN, WIDE, bias=False), gc(WIDE, OUT), act))
    expected = torch.block_diag(*blocks(reference.curvature_of(p), p.parameters))
    assert relative_error(fitted(p, "kron", batch_size=2).H_facs.to_matrix(), expected) < 1e-8


@pytest.mark.parametrize(("backend", "kind"), [(GraphGGN, "ggn"), (GraphEF, "ef")])
@pytest.mark.parametrize("name", ["norm-both", "four-layers", "widening"])
def test_exact_for_biases_and_for_the_last_layer_of_one_node(name, backend, kind):
    p = problem(name, n_edges=60)
    p.ids, p.targets = p.ids[:1], p.targets[:1]
    H = p.gnn(p.graph, p.feat, edge_weight=p.weight)[p.ids]
    expected = blocks(
        reference.curvature(H, p.parameters, p.targets, p.likelihood, kind), p.parameters
    )
    actual = blocks(fitted(p, "kron", backend).H_facs.to_matrix(), p.parameters)
    for index in [*range(1, len(actual), 2), -2]:
        assert relative_error(actual[index], expected[index]) < 1e-8


def test_a_hidden_layer_follows_the_documented_formula():
    p = problem("norm-none", n_edges=50)
    src, dst = p.graph.edges()
    A = torch.zeros(14, 14).double().index_put((dst, src), p.weight.detach(), accumulate=True)
    first, first_bias, second, _ = p.parameters
    is_active = (A @ p.feat @ first + first_bias > 0).double()
    reach, hessians = A[p.ids], reference.output_curvature(p.outputs(), None, p.likelihood, "ggn")
    inputs = reach @ A @ p.feat
    gate = reach.square() @ is_active / reach.square().sum(1, keepdim=True).clamp(min=1e-300)
    jacobians = gate[:, None, :] * second.T
    outputs = (jacobians.mT @ hessians @ jacobians).mean(0)
    actual = blocks(fitted(p, "kron").H_facs.to_matrix(), p.parameters)[0]
    assert relative_error(actual, torch.kron(inputs.T @ inputs, outputs)) < 1e-8


def test_without_a_graph_it_is_ordinary_kfac():
    torch.manual_seed(0)
    mlp = nn.Sequential(nn.Linear(IN, WIDE), nn.Tanh(), nn.Linear(WIDE, OUT)).double()
    feat, labels = torch.randn(9, IN).double(), torch.randint(OUT, (9,))
    gnn = models.Net(lambda m, conv, x: m.mlp(x), mlp=mlp)
    nodes = NodeModel(gnn, dgl.graph(([], []), num_nodes=9), feat)
    ours = Laplace(nodes, "classification", "all", "kron", backend=GraphGGN)
    stock = Laplace(mlp, "classification", "all", "kron")
    for la, inputs in ((ours, torch.arange(9)), (stock, feat)):
        la.fit(torch.utils.data.DataLoader(torch.utils.data.TensorDataset(inputs, labels), 4))
    assert relative_error(ours.H_facs.to_matrix(), stock.H_facs.to_matrix()) < 1e-8


@pytest.mark.parametrize("name", models.ALL)
def test_batches_and_chunks_change_nothing(name):
    p = problem(name)
    whole = fitted(p, "kron").H_facs.to_matrix()
    pieces = fitted(p, "kron", batch_size=3, backend_kwargs={"memory_budget": 1})
    assert relative_error(pieces.H_facs.to_matrix(), whole) < 1e-10
