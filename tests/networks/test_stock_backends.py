"""laplace-torch's own backends, on DGL's and PyG's networks and in LAG."""

import dgl
import dgl.nn as dn
import pytest
import torch
from laplace import Laplace
from laplace.curvature import (
    BackPackEF,
    BackPackGGN,
    CurvlinopsEF,
    CurvlinopsGGN,
    EFInterface,
    GGNInterface,
)
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from dgl_bayes_gsl import LAG, GraphEF, GraphGGN, NodeModel, log_evidence
from tests import reference
from tests.networks.zoo import DGL, C, D, N, run_plain, small
from tests.reference import relative_error

pytestmark = [
    pytest.mark.usefixtures("in_float64"),
    pytest.mark.filterwarnings("ignore:lambda_max"),
]
IDS, TARGETS = torch.arange(5), torch.arange(5) % C
KINDS = {GGNInterface: "ggn", CurvlinopsGGN: "ggn", EFInterface: "ef", CurvlinopsEF: "ef"}


def curvature(nodes, backend, structure):
    la = Laplace(nodes, "classification", "all", structure, backend=backend)
    la.fit(DataLoader(TensorDataset(IDS, TARGETS), batch_size=4))
    return la.H


def expected(outputs, gnn, kind="ggn"):
    return reference.curvature(outputs, list(gnn.parameters()), TARGETS, "classification", kind)


@pytest.mark.parametrize("name", sorted(DGL.keys() - {"looping", "both ways"}))
def test_jacobians_of_any_dgl_network(name):
    gnn, ends, feat = small(f"dgl {name}")
    actual = curvature(NodeModel(gnn, ends, feat), GGNInterface, "full")
    assert relative_error(actual, expected(run_plain(name, gnn, ends, feat)[IDS], gnn)) < 1e-10


def test_a_network_that_edits_its_graph_is_told_the_remedy():
    with pytest.raises(ValueError, match="backend=GraphGGN"):
        curvature(NodeModel(*small("dgl looping")), GGNInterface, "diag")


@pytest.mark.parametrize("structure", ["diag", "full"])
@pytest.mark.parametrize("backend", KINDS)
@pytest.mark.parametrize("name", ["dgl mixed", "dgl gat", "pyg gat"])
def test_each_backend_with_weights(name, backend, structure):
    gnn, ends, feat = small(name)
    nodes = NodeModel(gnn, ends, feat, torch.rand(ends.shape[1]))
    matrix = expected(nodes(IDS), gnn, KINDS[backend])
    wanted = matrix.diag() if structure == "diag" else matrix
    assert relative_error(curvature(nodes, backend, structure), wanted) < 1e-6


def test_jacobians_on_a_graph_with_types():
    class Typed(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = dn.HeteroGraphConv({name: dn.GraphConv(D, C) for name in ("cites", "fro")})

        def forward(self, graph, feat):
            return self.layer(graph, feat)

    gnn, (_, (src, dst), feat) = Typed(), small("dgl gcn")
    graph = dgl.heterograph({("a", "cites", "b"): (src, dst), ("b", "fro", "b"): (dst, src)})
    feat = {"a": feat, "b": -feat}
    actual = curvature(NodeModel(gnn, graph, feat, ntype="b"), GGNInterface, "full")
    assert relative_error(actual, expected(gnn(graph, feat)["b"][IDS], gnn)) < 1e-10


@pytest.mark.parametrize(
    ("backend", "structure"), [(BackPackGGN, "diag"), (BackPackEF, "diag"), (CurvlinopsGGN, "kron")]
)
@pytest.mark.parametrize("name", ["dgl sage", "pyg sage"])
def test_backends_that_take_rows_for_samples_are_refused(name, backend, structure):
    with pytest.raises(ValueError, match="rows for samples"):
        curvature(NodeModel(*small(name)), backend, structure)


def test_the_evidence_under_a_stock_backend_has_its_edge_gradient():
    gnn, ends, feat = small("dgl gcn")
    weight, direction = torch.rand(2, ends.shape[1])

    def evidence(step):
        nodes = NodeModel(gnn, ends, feat, weight + step * direction)
        return log_evidence(nodes, IDS, TARGETS, backend=GGNInterface)

    step = torch.zeros((), requires_grad=True)
    (slope,) = torch.autograd.grad(evidence(step), step)
    assert relative_error(slope, (evidence(1e-6) - evidence(-1e-6)) / 2e-6) < 1e-6


class FromJacobians(GGNInterface):
    def diag(self, x, y, **kwargs):
        jacobians, outputs = self.jacobians(x, enable_backprop=True)
        hessians = reference.output_curvature(outputs, y, "classification", "ggn")
        return self.lossfunc(outputs, y), torch.einsum(
            "icp,ick,ikp->p", jacobians, hessians, jacobians
        )


@pytest.mark.parametrize(
    ("network", "stock", "ours"),
    [
        ("dgl gat", CurvlinopsGGN, GraphGGN),
        ("scored", EFInterface, GraphEF),
        ("scored", FromJacobians, GraphGGN),
        ("binary", CurvlinopsGGN, GraphGGN),
    ],
)
def test_lag_learns_the_same_graph_with_them(network, stock, ours):
    results = []
    for backend in (stock, ours):
        gnn, ends, feat = small("dgl gat")
        options = {"gnn": gnn} if network == "dgl gat" else {"edges": network, "hidden": 4}
        lag = LAG(D, C, backend=backend, **options)
        quick = {"epochs": 3, "steps": 1, "calibrate": False, "progress": False}
        history = lag.fit(ends, feat, torch.arange(N) % C, IDS, **quick)
        evidence = torch.tensor([history[-1]["evidence"]])
        results.append(torch.cat([evidence, lag.predict(ends, feat).flatten()]))
    assert relative_error(*results) < 1e-6
