import numpy as np
import pytest
import torch

from dgl_bayes_gsl.data import read_graph
from dgl_bayes_gsl.gp.profile import Profile
from dgl_bayes_gsl.gp.views import ViewOptions, label_views, mean_views

N = 40
_random = np.random.default_rng(0)
EDGES, WEIGHT = _random.integers(N - 1, size=(2, 90)), _random.uniform(0.5, 2, 90)
GRAPH = read_graph(EDGES, N, WEIGHT, torch.zeros(0)).cleaned(symmetric=True)
IDS = torch.tensor(_random.permutation(N)[:25])
TARGETS = torch.tensor(_random.normal(size=(25, 2))).float()


def test_no_label_view_of_a_node_depends_on_its_own_label():
    def seen(targets):
        views = label_views(GRAPH, IDS, targets, torch.arange(len(IDS)), ViewOptions())
        return torch.cat([view for _, view in views], dim=1)

    before = seen(TARGETS)
    for place, node in enumerate(IDS):
        after = seen(TARGETS.index_fill(0, torch.tensor(place), 100))
        assert after[node].equal(before[node])
        neighbours = GRAPH.dst[GRAPH.src == node]
        assert (after != before).any(dim=1)[neighbours[~torch.isin(neighbours, IDS)]].all()


def test_mean_views_average_over_weighted_neighbours():
    adjacency, state = np.zeros((N, N)), _random.normal(size=(N, 3))
    np.maximum.at(adjacency, tuple(EDGES), WEIGHT)
    adjacency = np.maximum(adjacency, adjacency.T) * (1 - np.eye(N))
    walk = adjacency / adjacency.sum(axis=1, keepdims=True).clip(1e-9)
    (_, once), (_, twice) = mean_views(GRAPH, torch.tensor(state).float())
    np.testing.assert_allclose(once, walk @ state, atol=1e-5)
    np.testing.assert_allclose(twice, walk @ walk @ state, atol=1e-5)


def test_ranks_ignore_units_and_outliers():
    feat = torch.tensor(_random.normal(size=(N, 3)))
    changed = 1e9 + 60 * feat
    changed[feat[:, 0].argmax(), 0] = 1e15
    first, second = (Profile.of(table).describe(table).ranks for table in (feat, changed))
    torch.testing.assert_close(first, second)
    assert first.argsort(dim=0).equal(feat.argsort(dim=0))


@pytest.mark.parametrize("width", [5, 300])
def test_a_profile_is_the_same_for_sparse_features_and_for_any_few_rows(width):
    feat = torch.tensor(_random.random((N, width)) < 0.1).float()
    profile = Profile.of(feat)
    whole = profile.describe(feat)
    torch.testing.assert_close(profile.describe(feat.to_sparse_csr()), whole)
    torch.testing.assert_close(profile.describe(feat[:3]), [part[:3] for part in whole])
    assert whole.plain.any() == (width > 256)
