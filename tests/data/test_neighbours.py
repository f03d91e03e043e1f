import numpy as np
import pytest
import torch
import torch.nn.functional as F

from benchmarks.planted import planted
from dgl_bayes_gsl.data import list_edges, neighbours, search

METRICS = ["cosine", "euclidean"]


def nearest_neighbours(feat, *arguments):
    ends = torch.stack(neighbours.nearest_neighbours(feat, *arguments))
    return list_edges(ends, len(feat)).merged()


def distances(feat, metric):
    feat = F.normalize(feat.double(), eps=1e-300) if metric == "cosine" else feat.double()
    table = torch.cdist(feat, feat, compute_mode="donot_use_mm_for_euclid_dist")
    return table.fill_diagonal_(torch.inf)


def recall(feat, edges, k, metric):
    """The share of edges that are no longer than the k-th shortest; each node must have k."""
    assert edges.dst.bincount(minlength=len(feat)).eq(k).all()
    table = distances(feat, metric)
    longest = table.kthvalue(k, dim=1).values
    return float((table[edges.dst, edges.src] <= longest[edges.dst] * 1.00001).double().mean())


@pytest.fixture(params=["exact", "cells"])
def route(request, monkeypatch):
    if request.param == "cells":
        sizes = {"MAX_ROWS_FOR_EXACT": 20, "_CELL_SIZE": 50, "_SCORES_AT_ONCE": 2000}
        for name, size in sizes.items():
            monkeypatch.setattr(search, name, size)
        monkeypatch.setattr(neighbours, "_MAX_DENSE_COPY", 0)
    torch.manual_seed(0)


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize("layout", [torch.Tensor.to_dense, torch.Tensor.to_sparse_csr])
@pytest.mark.parametrize("scale", [1e-9, 1.0, 1e6])
@pytest.mark.parametrize("metric", METRICS)
def test_the_nearest_are_found(metric, scale, layout):
    feat = torch.randn(300, 5) * scale
    assert recall(feat, nearest_neighbours(layout(feat), 4, metric), 4, metric) > 0.995


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize("layout", [torch.Tensor.to_dense, torch.Tensor.to_sparse_csr])
@pytest.mark.parametrize("metric", METRICS)
def test_equal_rows_make_no_hubs(metric, layout):
    crowds = torch.eye(7).repeat(100, 1)
    feat = torch.cat([crowds, crowds[:7] + 0.01 * torch.rand(7, 7), torch.rand(100, 7)])
    edges = nearest_neighbours(layout(feat), 5, metric)
    assert recall(feat, edges, 5, metric) == 1
    assert edges.src.bincount()[:700].max() <= 15


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize("layout", [torch.Tensor.to_dense, torch.Tensor.to_sparse_csr])
@pytest.mark.parametrize(("n_live", "k"), [(0, 3), (1, 3), (4, 3), (4, 100), (60, 3), (60, 50)])
def test_zero_rows_have_no_cosine_neighbours(n_live, k, layout):
    feat = torch.cat([torch.zeros(30, 3), torch.randn(n_live, 3)])
    edges = nearest_neighbours(layout(feat), k, "cosine")
    k = max(min(k, n_live - 1), 0)
    assert len(edges.src) == n_live * k
    if k:
        live = edges.with_edges(edges.src - 30, edges.dst - 30, edges.weight)
        assert live.src.min() >= 0
        assert recall(feat[30:], live, k, "cosine") == 1


def test_no_edge_joins_two_parts():
    feat, parts = torch.randn(30, 4), torch.tensor([20, 0, 1, 3, 6])
    edges = nearest_neighbours(feat, 4, "cosine", parts)
    part = torch.repeat_interleave(parts)
    assert torch.equal(part[edges.src], part[edges.dst])
    assert edges.dst.bincount().tolist() == [4] * 20 + [0] + [2] * 3 + [4] * 6
    assert recall(feat[:20], edges.where(edges.dst < 20), 4, "cosine") == 1
    with pytest.raises(ValueError, match="add up to 30"):
        nearest_neighbours(feat, 4, "cosine", parts[:2])


@pytest.mark.parametrize("layout", [torch.Tensor.to_dense, torch.Tensor.to_sparse_csr])
@pytest.mark.parametrize("width", [6, 300])
def test_approximate_search_is_good_repeatable_and_draws_nothing(width, layout, monkeypatch):
    sizes = {"MAX_ROWS_FOR_EXACT": 0, "MAX_WIDE_ROWS_FOR_EXACT": 0, "_CELL_SIZE": 50}
    for name, size in (sizes | {"_CELLS_VISITED": 5}).items():
        monkeypatch.setattr(search, name, size)
    monkeypatch.setattr(neighbours, "_MAX_DENSE_COPY", 0)
    feat = torch.randn(800, 4) @ torch.randn(4, width)
    states = torch.get_rng_state(), np.random.get_state()
    first, second = (nearest_neighbours(layout(feat), 3, "cosine") for _ in range(2))
    assert torch.equal(first.keys, second.keys)
    assert recall(feat, first, 3, "cosine") > 0.9
    assert torch.equal(states[0], torch.get_rng_state())
    np.testing.assert_equal(states[1], np.random.get_state())


def test_planted_graphs_are_as_described():
    data = planted(5003, 0.4, seed=1)
    src, dst = data.graph.edges()
    assert len(src) / 5003 == pytest.approx(10, abs=0.1)
    assert torch.equal(data.is_false, data.labels[src] != data.labels[dst])
    assert data.is_false.float().mean() == pytest.approx(0.4, abs=0.01)
    assert [int(mask.sum()) for mask in data.standard_splits[0]] == [100, 100, 500]
    assert sum(mask.int() for mask in data.standard_splits[0]).max() == 1
    assert torch.equal(planted(5003, 0.4, seed=1).graph.edges()[0], src)
