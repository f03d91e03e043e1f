"""What a graph stands for does not depend on how it is stored, or where."""

from dataclasses import replace

import networkx
import numpy as np
import pytest
import scipy.sparse
import torch

from dgl_bayes_gsl import LAG, NodeModel
from dgl_bayes_gsl.data import list_edges
from dgl_bayes_gsl.structure.reports import as_given

N = 30
LABELS, TRAIN = torch.arange(N) % 3, torch.arange(15)
FEAT = torch.eye(3)[LABELS] + torch.arange(90.0).view(N, 3).sin()
GRAPH = torch.stack([torch.arange(N), (torch.arange(N) + 3) % N])
PAIRS = [(i, (i + 5) % N) for i in range(N)]


def fitted(model, graph=GRAPH):
    model.fit(graph, FEAT, LABELS, TRAIN, epochs=2, progress=False)
    return model


def keyed(nodes, edges):
    graph = networkx.empty_graph(nodes)
    graph.add_edges_from(edges)
    return graph


def with_and_without_zeros():
    stored = scipy.sparse.coo_array((np.arange(N) % 2.0, tuple(np.array(PAIRS).T)), (N, N))
    return stored, scipy.sparse.coo_array(stored.toarray())


@pytest.mark.parametrize("graph", [GRAPH, None, keyed(range(N), GRAPH.T.tolist())])
@pytest.mark.parametrize("candidates", [keyed([], PAIRS), lambda *_: keyed([], PAIRS)])
def test_candidates_in_another_order_are_refused(graph, candidates):
    with pytest.raises(ValueError, match="in the same order"):
        fitted(LAG(3, 3, candidates=candidates), graph)


def test_candidates_in_the_graphs_order_join_their_own_keys():
    pairs = np.add(PAIRS, 1).tolist()
    graph, candidates = (keyed(range(N, 0, -1), e) for e in ((GRAPH.T + 1).tolist(), pairs))
    learned = fitted(LAG(3, 3, candidates=candidates), graph).learned_graph(graph, FEAT)
    added = {frozenset((u, v)) for u, v, old in learned.edges(data="observed") if not old}
    assert added == set(map(frozenset, pairs)) | {frozenset([i + 1]) for i in range(N)}


def test_stored_zeros_are_no_candidates():
    stored, tidy = (
        fitted(LAG(3, 3, candidates=matrix)).learned_graph(GRAPH, FEAT)
        for matrix in with_and_without_zeros()
    )
    assert stored.equal(tidy)


def test_stored_zeros_are_no_edges_of_a_node_model():
    class Degrees(torch.nn.Module):
        def forward(self, feat, edge_index):
            return edge_index[1].bincount(minlength=N)

    stored, tidy = with_and_without_zeros()
    degrees = NodeModel(Degrees(), stored, FEAT)(torch.arange(N))
    assert degrees.flatten().tolist() == tidy.sum(axis=0).tolist()
    assert stored.nnz == N


@pytest.mark.parametrize("n_weights", [N, N // 2])
def test_weights_may_count_the_stored_zeros_or_not(n_weights):
    assert list_edges(with_and_without_zeros()[0], N, torch.ones(n_weights)).n_edges == n_weights


def test_the_learned_graph_moves_to_the_given_graphs_device():
    edges = list_edges(GRAPH, N).merged()
    result = as_given(edges, replace(edges, origin=GRAPH.to("meta")), 0)
    assert all(part.is_meta for part in (result, result.edge_weight, result.observed))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_model_builds_the_graph_for_none_on_the_cpu():
    learned = fitted(LAG(3, 3).cuda(), None).learned_graph(None, FEAT)
    assert str(getattr(learned, "device", "cpu")) == "cpu"
