import numpy as np
import pytest
import torch

pyplot = pytest.importorskip("matplotlib.pyplot")

from dgl_bayes_gsl import plots  # noqa: E402

PROBS = torch.tensor([[0.9, 0.1], [0.2, 0.8], [0.6, 0.4]])
LABELS = torch.tensor([0, 0, 0])


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


def points(ax, line):
    ax.figure.canvas.draw()
    return np.array(ax.lines[line].get_data(), dtype=float)


def test_hop_history_has_a_line_a_hop():
    history = [{"epoch": 1, "pi_1": 0.7, "pi_2": 0.5}, {"epoch": 2, "pi_1": 0.9, "pi_2": 0.1}]
    ax = plots.plot_hop_history(history)
    assert len(ax.lines) == 2
    np.testing.assert_allclose(points(ax, 1), [[1, 2], [0.5, 0.1]])
    with pytest.raises(ValueError, match="no hop probabilities"):
        plots.plot_hop_history([{"epoch": 1}])


def test_truncation_shows_means_and_standard_errors():
    ax = plots.plot_truncation({"model": {16: [70.0, 74.0], 8: 80.0}})
    np.testing.assert_allclose(points(ax, 0), [[8, 16], [80, 72]])
    np.testing.assert_allclose(ax.collections[0].get_segments()[1], [[16, 70], [16, 74]])


def test_reliability_draws_on_the_given_axes():
    _, ax = pyplot.subplots()
    assert plots.plot_reliability(PROBS, LABELS, n_bins=4, ax=ax, label="model") is ax
    np.testing.assert_allclose(points(ax, 1), [[0.6, 0.85], [1, 0.5]], 1e-6)
    assert ax.get_legend().texts[0].get_text() == "model, ECE 36.7 %"


def test_pavpu_sweeps_the_range_of_the_uncertainty():
    ax = plots.plot_pavpu(PROBS, LABELS, torch.tensor([1.0, 5.0, 2.0]))
    np.testing.assert_allclose(points(ax, 0)[1, [0, 25, 50]], [2 / 3, 1, 2 / 3])
