"""Edge lists against a dense matrix filled entry by entry."""

import dgl
import pytest
import torch

from dgl_bayes_gsl.data import list_edges, read_graph


@pytest.mark.parametrize("n_edges", [0, 1, 60])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("symmetric", [False, True])
def test_merging_keeps_the_largest_weight(symmetric, weighted, n_edges):
    torch.manual_seed(0)
    src, dst = torch.randint(7, (2, n_edges), dtype=torch.int32)
    weight = torch.randint(4, (n_edges,)).double() if weighted else torch.full((n_edges,), 2.0)
    dense = torch.full((8, 8), -1.0).to(weight)
    for i, j, value in zip(src, dst, weight, strict=True):
        dense[i, j] = max(dense[i, j], value)
    dense = (dense.maximum(dense.T) if symmetric else dense).fill_diagonal_(-1)

    def check(edges, present):
        assert torch.equal(torch.stack([edges.src, edges.dst]), present.nonzero().T)
        assert torch.equal(edges.weight, dense[present])

    graph = read_graph(dgl.graph((src, dst), num_nodes=8), 8, weight, dense)
    check(graph.merged(symmetric), dense >= 0)
    check(graph.cleaned(symmetric), dense > 0)
    if symmetric:
        check(graph.undirected(), dense.triu() > 0)


def test_int32_ids_do_not_overflow():
    ends = torch.tensor([[99_999], [99_998]], dtype=torch.int32)
    edges = list_edges(ends, 100_000).merged(symmetric=True)
    assert (edges.src.tolist(), edges.dst.tolist()) == ([99_998, 99_999], [99_999, 99_998])
