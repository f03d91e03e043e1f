import pytest
import torch
import torch.nn.functional as F

from dgl_bayes_gsl import LAG, NodeModel, log_evidence
from dgl_bayes_gsl.data import list_edges
from dgl_bayes_gsl.nn.hop import degree_scale
from dgl_bayes_gsl.ops.sparse import compress
from tests import reference
from tests.reference import relative_error


@pytest.mark.parametrize("sparse", [True, False])
@pytest.mark.parametrize("share_of_pairs", [0.2, 1.0])
def test_is_the_papers_network_with_exact_evidence(share_of_pairs, sparse):
    torch.manual_seed(0)
    n, ids, labels = 10, torch.arange(6), torch.arange(6) % 3
    dst, src = ((torch.rand(n, n) < share_of_pairs) | torch.eye(n).bool()).nonzero().T
    weight = ((torch.rand(len(src)) < 0.5) | (src == dst)).double().requires_grad_()
    feat = F.one_hot(torch.randint(12, (n,)), 12).double()
    gcn = LAG(12, 3, edges="binary", hidden=4, residual=True, layer_norm=True).gnn.double().eval()
    parameters = list(gcn.parameters())
    with torch.no_grad():
        for parameter in parameters:
            parameter.normal_()

    A = torch.zeros(n, n).double().index_put((dst, src), weight)
    A = A / (A.sum(1, keepdim=True) * A.sum(0)).sqrt()
    hidden = A @ feat @ gcn.first_weight + gcn.first_bias + feat @ gcn.residual_weight
    outputs = (A @ gcn.norm(hidden).relu() @ gcn.second_weight + gcn.second_bias)[ids]
    H = reference.curvature(outputs, parameters, labels, "classification", create_graph=True)
    expected = reference.log_evidence(
        outputs, parameters, labels, "classification", H.diag().diag()
    )

    graph, stored = list_edges(torch.stack([src, dst]), n), compress(feat) if sparse else feat
    assert stored.is_sparse_csr == sparse
    actual = log_evidence(
        NodeModel(gcn, graph, stored, weight * degree_scale(graph, weight)), ids, labels
    )
    assert relative_error(actual, expected) < 1e-8
    gradients = (torch.autograd.grad(e, [weight, *parameters]) for e in (actual, expected))
    for gradient, true_gradient in zip(*gradients, strict=True):
        assert relative_error(gradient, true_gradient) < 1e-8
