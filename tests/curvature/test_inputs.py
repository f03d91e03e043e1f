"""Input as users have it, and the costs that are known beforehand."""

import dgl
import pytest
import scipy.sparse
import torch
from torch import nn

from dgl_bayes_gsl import GraphGGN, NodeModel, log_evidence, node_predictive
from dgl_bayes_gsl.curvature import count_pairs
from dgl_bayes_gsl.curvature.budget import in_chunks
from tests import models
from tests.models import fitted, problem
from tests.reference import relative_error


def test_ids_and_labels_in_any_form():
    p = problem("norm-both")
    expected = log_evidence(p.nodes, p.ids, p.targets)
    mask = torch.zeros(14, dtype=torch.bool).index_fill(0, p.ids, True)
    labels = torch.full((14,), torch.nan).index_put((p.ids,), p.targets.float())
    for ids, targets in [
        (p.ids.int(), p.targets.int()),
        (p.ids[:, None], p.targets[:, None]),
        (p.ids.numpy(), p.targets.tolist()),
        (mask, labels),
        (mask.long(), labels[:, None]),
        (mask.to(torch.uint8), labels[mask]),
    ]:
        assert relative_error(log_evidence(p.nodes, ids, targets), expected) < 1e-12
    p.ids, p.targets = p.ids.int(), p.targets.int()
    la = fitted(p)
    assert relative_error(la.log_marginal_likelihood(), expected) < 1e-12
    assert relative_error(node_predictive(la, mask, batch_size=2), la(mask.nonzero()[:, 0])) < 1e-10


@pytest.mark.filterwarnings("ignore:gnn cannot take sparse")
@pytest.mark.parametrize(
    "convert", [torch.Tensor.float, torch.Tensor.int, torch.Tensor.numpy, scipy.sparse.csc_array]
)
def test_features_follow_the_model(convert):
    p = problem("norm-both")
    feat, weight = p.feat.round(), p.weight.detach().float()
    expected = log_evidence(NodeModel(p.gnn, p.graph, feat, weight.double()), p.ids, p.targets)
    nodes = NodeModel(p.gnn, p.graph, convert(feat), weight.numpy())
    assert relative_error(log_evidence(nodes, p.ids, p.targets), expected) < 1e-12


def test_an_embedding_keeps_its_integer_input():
    gnn = models.Net(lambda m, conv, x: m.table(x), table=nn.Embedding(3, 2))
    nodes = NodeModel(gnn, dgl.graph(([0], [1])), torch.tensor([2, 0]))
    assert torch.equal(nodes([0]), gnn.table.weight[2:])


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_non_finite_data_is_refused(value):
    p = problem("one-layer")
    feat, weight = p.feat.clone(), p.weight.detach().clone()
    feat[4, 1] = weight[7] = value
    for layout in (feat, feat.to_sparse(), feat.to_sparse_csr()):
        with pytest.raises(ValueError, match="feat is NaN or infinite in row 4"):
            NodeModel(p.gnn, p.graph, layout)
    with pytest.raises(ValueError, match="edge_weight is NaN or infinite in row 7"):
        NodeModel(p.gnn, p.graph, p.feat, weight)


@pytest.mark.parametrize(
    ("ids", "targets", "message"),
    [
        ([-1], [0], "ids holds -1"),
        ([14], [0], "ids holds 14"),
        ([1.0], [0], "integer node ids"),
        ([], [], "no node"),
        ([True, False], [0], "2 entries"),
        ([1], [-1], "class -1"),
        ([1], [3], "class 3"),
        ([1], [0.5], "whole numbers"),
        ([1], [torch.nan], "NaN"),
    ],
)
def test_bad_ids_and_labels(ids, targets, message):
    with pytest.raises(ValueError, match=message):
        log_evidence(problem("one-layer").nodes, ids, targets)


def test_the_backend_refuses_a_huge_full_hessian():
    p = problem("norm-both")
    p.gnn.extra = nn.Linear(200, 200).double()
    with pytest.raises(ValueError, match=r"12\.1 GiB.*kron"):
        GraphGGN(p.nodes, p.likelihood).full(p.ids, p.targets)


def test_count_pairs_bounds_the_receptive_fields():
    graph = dgl.to_simple(dgl.rand_graph(30, 60))
    step = torch.eye(30).index_put(graph.edges()[::-1], torch.ones(())).double()
    ids = torch.arange(0, 30, 3)
    counts = [int(step.matrix_power(hops)[ids].count_nonzero()) for hops in range(9)]
    bounds = [count_pairs(graph, ids, hops) for hops in range(9)]
    assert bounds[:2] == counts[:2]
    assert all(count <= bound <= 300 for count, bound in zip(counts, bounds, strict=True))


@pytest.mark.parametrize("shared", [0, 600, 5000])
def test_a_cost_that_samples_share_is_not_paid_for_each(shared):
    attempts = []

    def work(chunk, budget):
        attempts.append(chunk)
        budget.claim(shared + chunk.stop - chunk.start)
        return [torch.arange(chunk.start, chunk.stop)]

    with torch.no_grad():
        done = torch.cat([part for (part,) in in_chunks(work, 5000, 4000, 1)])
    assert torch.equal(done, torch.arange(5000))
    assert len(attempts) < 60
