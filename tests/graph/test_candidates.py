import dgl
import pytest
import torch

from dgl_bayes_gsl.graph.candidates import candidate_edges, resolved
from dgl_bayes_gsl.graph.edges import read_edges
from dgl_bayes_gsl.graph.neighbours import nearest_neighbours


def as_dict(edges):
    return dict(
        zip(
            zip(edges.src.tolist(), edges.dst.tolist(), strict=True),
            edges.weight.tolist(),
            strict=True,
        )
    )


def test_edges_are_cleaned():
    graph = dgl.graph(([2, 0, 0, 1, 1], [0, 1, 1, 1, 2]))
    weight = torch.tensor([3.0, 1.0, 2.0, 9.0, 0.0])
    feat = torch.ones(3, 1)
    assert as_dict(read_edges(graph, feat, weight, False)) == {(0, 1): 2, (2, 0): 3}
    both_ways = {(0, 1): 2, (1, 0): 2, (2, 0): 3, (0, 2): 3}
    assert as_dict(read_edges(graph, feat, weight, True)) == both_ways


@pytest.mark.parametrize("k", [0, 2, 50])
def test_nearest_neighbours_send_into_each_node(k):
    torch.manual_seed(0)
    feat = torch.randn(9, 3).double()
    nearest = torch.cdist(feat, feat).argsort(dim=1)[:, 1 : k + 1]
    expected = {(int(src), dst) for dst, row in enumerate(nearest) for src in row}
    assert set(as_dict(nearest_neighbours(feat, k, False, "euclidean"))) == expected


def test_candidates_add_to_the_start_with_weight_zero():
    feat = torch.eye(3)
    start = read_edges(dgl.graph(([0], [1]), num_nodes=3), feat, None, False)
    every_pair = {(i, j): float((i, j) == (0, 1)) for i in range(3) for j in range(3) if i != j}
    assert as_dict(candidate_edges(start, feat, "all", False, "cosine")) == every_pair
    own = dgl.graph(([2, 0], [1, 1]))
    assert as_dict(candidate_edges(start, feat, own, False, "cosine")) == {(0, 1): 1, (2, 1): 0}


def test_every_pair_of_a_large_graph_is_refused():
    with pytest.raises(ValueError, match="16,004,000 edges"):
        resolved("all", None, torch.ones(4001, 1))
