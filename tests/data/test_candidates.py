import dgl
import pytest
import torch

from dgl_bayes_gsl import LAG
from dgl_bayes_gsl.data import Inputs, list_edges
from dgl_bayes_gsl.data.neighbours import nearest_neighbours
from dgl_bayes_gsl.structure.candidates import resolved, with_candidates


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
    edges = list_edges(graph, 3, weight)
    assert as_dict(edges.cleaned(False)) == {(0, 1): 2, (2, 0): 3}
    both_ways = {(0, 1): 2, (1, 0): 2, (2, 0): 3, (0, 2): 3}
    assert as_dict(edges.cleaned(True)) == both_ways


@pytest.mark.parametrize("k", [0, 2, 50])
def test_nearest_neighbours_send_into_each_node(k):
    torch.manual_seed(0)
    feat = torch.randn(9, 3).double()
    nearest = torch.cdist(feat, feat).argsort(dim=1)[:, 1 : k + 1]
    expected = {(int(src), dst) for dst, row in enumerate(nearest) for src in row}
    assert (
        set(as_dict(list_edges(torch.stack(nearest_neighbours(feat, k, "euclidean")), 9)))
        == expected
    )


def test_candidates_add_to_the_start_with_weight_zero():
    feat, options = torch.eye(3), LAG(3, 2, symmetric=False).options
    start = list_edges(dgl.graph(([0], [1]), num_nodes=3), 3)
    every_pair = {(i, j): float((i, j) == (0, 1)) for i in range(3) for j in range(3) if i != j}
    assert as_dict(with_candidates(start, feat, "all", options)) == every_pair
    own = resolved(dgl.graph(([2, 0], [1, 1])), Inputs(start, feat))
    assert as_dict(with_candidates(start, feat, own, options)) == {(0, 1): 1, (2, 1): 0}


def test_every_pair_of_a_large_graph_is_refused():
    with pytest.raises(ValueError, match="16,004,000 edges"):
        resolved("all", Inputs(list_edges(None, 4001), torch.ones(4001, 1)))
