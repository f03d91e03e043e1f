import dgl
import numpy as np
import pytest
import torch
from scipy import stats

from dgl_bayes_gsl import metrics
from tests.depth.reference import adjacency, normalised, tiny


def predictions(seed, n_nodes=200):
    rng = np.random.default_rng(seed)
    probs = torch.as_tensor(rng.dirichlet([0.5] * 4, n_nodes))
    return probs, torch.as_tensor(rng.integers(4, size=n_nodes))


@pytest.mark.parametrize("seed", range(3))
def test_calibration_error_agrees_with_a_histogram(seed):
    probs, labels = predictions(seed)
    confidence, predicted = probs.numpy().max(axis=1), probs.numpy().argmax(axis=1)
    gaps, _ = np.histogram(
        confidence, 20, (0, 1), weights=confidence - (predicted == labels.numpy())
    )
    expected = abs(gaps).sum() / len(labels)
    assert metrics.calibration_error(probs, labels) == pytest.approx(expected, rel=1e-5)


def test_reliability_by_hand_with_full_confidence_in_the_last_bin():
    probs, labels = [[1, 0], [0.1, 0.9], [0.6, 0.4]], [1, 1, 0]
    bins = metrics.reliability(torch.tensor(probs), torch.tensor(labels), n_bins=4)
    np.testing.assert_allclose(np.array(bins), [[0.6, 0.95], [1, 0.5], [1, 2]], 1e-6)
    error = metrics.calibration_error(torch.tensor(probs), torch.tensor(labels), n_bins=4)
    assert error == pytest.approx((0.4 + 2 * 0.45) / 3)


def test_each_of_many_labels_is_a_prediction():
    probs, labels = torch.tensor([[0.9, 0.1], [0.9, 0.7]]), torch.tensor([[1, 0], [0, 1]])
    assert metrics.calibration_error(probs, labels, 4) == pytest.approx((0.7 + 0.3) / 4)
    assert metrics.pavpu(probs, labels, torch.tensor([0.0, 1.0]), 0.5) == 0.75


@pytest.mark.parametrize("seed", range(3))
def test_pavpu_counts_the_four_cases(seed):
    probs, labels = predictions(seed)
    entropy = stats.entropy(probs, axis=1)
    thresholds = [-1, entropy[0], 0.8, 2]
    nodes = list(zip((probs.argmax(dim=1) == labels).tolist(), entropy, strict=True))
    expected = [
        sum((right and u <= t) or (not right and u > t) for right, u in nodes) / 200
        for t in thresholds
    ]
    np.testing.assert_allclose(metrics.pavpu(probs, labels, entropy, thresholds), expected)


def test_uncertainty_separates_disagreement_from_noise():
    samples = torch.tensor([[[1, 0], [0.5, 0.5]], [[0, 1], [0.5, 0.5]]])
    expected = np.log(2) * np.array([[1, 1], [1, 0]])
    np.testing.assert_allclose(metrics.uncertainty(samples), expected, atol=1e-6)
    np.testing.assert_allclose(
        metrics.uncertainty(samples, multilabel=True), 2 * expected, atol=1e-6
    )


@pytest.mark.parametrize("seed", range(4))
def test_smoothness_measures(seed):
    graph, feat, *_ = tiny(seed)
    weight = np.random.default_rng(seed).random(graph.num_edges()) if seed else None
    dense, states = adjacency(graph, weight), feat.numpy()
    variation = ((states - dense @ states / abs(np.linalg.eigvalsh(dense)).max()) ** 2).sum()
    energy = np.trace(states.T @ (np.eye(12) - normalised(dense)) @ states)
    assert metrics.total_variation(graph, feat, weight) == pytest.approx(variation, rel=1e-10)
    assert metrics.dirichlet_energy(graph, feat, weight) == pytest.approx(energy, rel=1e-10)


@pytest.mark.parametrize("ends", [([0], [1]), ([0, 1, 2, 3], [1, 2, 3, 0])])
def test_a_constant_on_a_regular_graph_is_perfectly_smooth(ends):
    graph = dgl.graph(ends)
    assert metrics.total_variation(graph, torch.ones(graph.num_nodes())) < 1e-20
    assert metrics.dirichlet_energy(graph, torch.ones(graph.num_nodes())) == 0


def test_bad_input_is_refused():
    probs, labels = predictions(0)
    with pytest.raises(ValueError, match="softmax"):
        metrics.calibration_error(probs.log(), labels)
    with pytest.raises(ValueError, match="labels"):
        metrics.calibration_error(probs, labels[:5])
    with pytest.raises(ValueError, match="uncertainty"):
        metrics.pavpu(probs, labels, torch.ones(3), 0.5)
    with pytest.raises(ValueError, match="samples"):
        metrics.uncertainty(probs)
    with pytest.raises(ValueError, match="no edge"):
        metrics.total_variation(dgl.graph(([0], [0])), torch.ones(1, 1))


def test_one_hot_labels_count_as_classes():
    probs, labels = predictions(0)
    expected = metrics.calibration_error(probs, labels)
    assert metrics.calibration_error(probs, torch.eye(4)[labels]) == expected
