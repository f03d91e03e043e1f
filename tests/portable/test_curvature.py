"""Exact curvature and the evidence's edge gradient on the plain forms, against whole Jacobians."""

import copy
import logging

import pytest
import torch
from laplace import Laplace
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from torch_geometric.data import Data

from dgl_bayes_gsl import GraphEF, GraphGGN, NodeModel, log_evidence, node_predictive
from dgl_bayes_gsl.nn.hop import hop
from dgl_bayes_gsl.ops.sparse import multiply
from tests import reference
from tests.portable.networks import IN, OUT, PYG, OnEdgeIndex
from tests.reference import relative_error

pytestmark = pytest.mark.usefixtures("plain")


class OnEdges(nn.Module):
    """Two layers of the package's own operations, which keep to the fast route."""

    takes_edges = True

    def __init__(self):
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.randn(IN, 4)), nn.Parameter(torch.randn(4))
        self.head = nn.Linear(4, OUT)

    def forward(self, graph, feat):
        return hop(graph, self.head((hop(graph, multiply(feat, self.weight)) + self.bias).tanh()))

    def brute_force(self, feat, edge_index, weight):
        links = feat.new_zeros(len(feat), len(feat))
        links = links.index_put(tuple(edge_index.flip(0)), weight, accumulate=True)
        return links @ self.head((links @ feat @ self.weight + self.bias).tanh())


def assert_exact(gnn, brute_force, device, n_nodes, n_edges, kind="ggn", sparse=False):
    """``brute_force(gnn, feat, edge_index, weight)`` runs on the CPU, and the package on a copy."""
    edge_index, gnn = torch.randint(n_nodes, (2, n_edges)), gnn.double().eval()
    weight = ((torch.rand(n_edges).double() + 0.1) * n_nodes / n_edges).requires_grad_()
    feat = torch.randn(n_nodes, IN).double() * (torch.rand(n_nodes, IN) < 0.5)
    ids, targets = torch.randperm(n_nodes)[:8], torch.randint(OUT, (8,))
    outputs, parameters = brute_force(gnn, feat, edge_index, weight)[ids], list(gnn.parameters())
    problem = outputs, parameters, targets, "classification"
    H = reference.curvature(*problem, kind, create_graph=True)

    graph = Data(edge_index=edge_index.to(device), num_nodes=n_nodes)
    feat = (feat.to_sparse_csr() if sparse else feat).to(device)
    nodes = NodeModel(copy.deepcopy(gnn).to(device), graph, feat, weight.to(device))
    backend, labelled = {"ggn": GraphGGN, "ef": GraphEF}[kind], (ids.to(device), targets.to(device))
    for structure, kept in ("full", H), ("diag", H.diag().diag()):
        expected = reference.log_evidence(*problem, kept, 0.7)
        actual = log_evidence(nodes, *labelled, 0.7, structure, backend)
        assert actual.device == device
        assert relative_error(actual.cpu(), expected) < 1e-8
        gradients = [
            torch.autograd.grad(e, weight, retain_graph=True)[0] for e in (actual, expected)
        ]
        assert relative_error(*gradients) < 1e-8

    la = Laplace(nodes, "classification", "all", "diag", backend=backend)
    la.fit(DataLoader(TensorDataset(*labelled), batch_size=5))
    assert la.H.device == device
    assert relative_error(la.H.cpu(), H.diag()) < 1e-8
    probabilities = node_predictive(la, labelled[0])
    assert probabilities.device == device
    assert relative_error(probabilities, la(labelled[0])) < 1e-8


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("kind", ["ggn", "ef"])
@pytest.mark.parametrize(("n_nodes", "n_edges"), [(60, 110), (12, 300)])
def test_fast_route(n_nodes, n_edges, kind, sparse, device, caplog):
    with caplog.at_level(logging.INFO, "dgl_bayes_gsl.curvature"):
        assert_exact(OnEdges(), OnEdges.brute_force, device, n_nodes, n_edges, kind, sparse)
    assert "general route" not in caplog.text


@pytest.mark.parametrize("name", PYG)
def test_pyg_networks(name, device, caplog):
    gnn = PYG[name]()
    caplog.set_level(logging.INFO, "dgl_bayes_gsl.curvature")
    assert_exact(gnn, (type(gnn) if name == "stock" else OnEdgeIndex).forward, device, 14, 40)
    assert "general route" not in caplog.text
