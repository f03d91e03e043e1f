"""The features of a graph that has none, against a dense eigendecomposition."""

import numpy as np
import pytest
import torch

from dgl_bayes_gsl.data import Positions, read_graph

N, WIDTH = 60, 4
_rng = np.random.default_rng(0)
_is_alike = np.arange(N)[:, None] % WIDTH == np.arange(N) % WIDTH
UPPER = np.triu(_rng.random((N, N)) < np.where(_is_alike, 0.6, 0.03), 1)
ADJACENCY, EDGES = 1.0 * (UPPER | UPPER.T), np.argwhere(UPPER).T


def graph_of(edges, n_nodes=N):
    return read_graph(edges, n_nodes, None, torch.zeros(()).double())


@pytest.fixture
def positions():
    positions = Positions(WIDTH).double()
    positions.adapt(graph_of(EDGES))
    return positions


def test_positions_are_the_leading_eigenvectors(positions):
    degree = ADJACENCY.sum(0) + ADJACENCY.sum(0).mean()
    values, vectors = np.linalg.eigh(ADJACENCY / np.sqrt(np.outer(degree, degree)))
    expected = (vectors * values)[:, -WIDTH:]
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    actual = positions(graph_of(EDGES))[:, :WIDTH]
    np.testing.assert_allclose(actual @ actual.T, expected @ expected.T, atol=1e-4)


def test_the_last_columns_describe_degrees(positions):
    degree = ADJACENCY.sum(0)
    walk, own = ADJACENCY / degree[:, None], np.log1p(degree)
    columns = np.c_[own, walk @ own, walk @ walk @ own]
    expected = 0.4 * (columns - columns.mean(0)) / columns.std(0).clip(0.1)
    np.testing.assert_allclose(positions(graph_of(EDGES))[:, WIDTH:], expected, atol=1e-10)


def test_an_added_node_takes_its_neighbour_s_position_or_none(positions):
    placed = positions(graph_of(np.c_[EDGES, [N, 7]], N + 2))[:, :WIDTH]
    torch.testing.assert_close(placed[:N], positions.coordinates)
    torch.testing.assert_close(placed[N], placed[7])
    assert not placed[N + 1].any()


def test_another_graph_is_refused(positions):
    with pytest.raises(ValueError, match="not the one that this model was fitted on"):
        positions(graph_of(np.random.default_rng(1).permutation(N)[EDGES]))
