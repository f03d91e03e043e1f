import dgl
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


def test_edge_history_skips_epochs_without_evidence():
    history = [
        {"epoch": epoch, "evidence": evidence, "edges_added": epoch, "edges_removed": 0}
        for epoch, evidence in enumerate([np.nan, -9.0, np.nan, -4.0], start=1)
    ]
    ax = plots.plot_edge_history(history)
    np.testing.assert_allclose(points(ax, 0), [[2, 4], [-9, -4]])
    np.testing.assert_allclose(points(ax.figure.axes[1], 0), [[1, 2, 3, 4]] * 2)
    with pytest.raises(ValueError, match="no edge counts"):
        plots.plot_edge_history([])


def test_graph_change_shades_edges_by_weight_and_kind():
    graph, learned = dgl.graph(([0], [1]), num_nodes=3), dgl.graph(([0, 1, 2], [1, 2, 2]))
    with pytest.raises(ValueError, match="learned_graph returned"):
        plots.plot_graph_change(graph, learned)
    learned.edata["weight"] = torch.tensor([0.1, 0.4, 1.0])
    learned.edata["observed"] = torch.tensor([True, False, False])
    before, after = (ax.collections[0] for ax in plots.plot_graph_change(graph, learned, LABELS))
    np.testing.assert_allclose(before.get_segments(), after.get_segments()[:1])
    observed, added = after.get_colors()
    assert added[3] == pytest.approx(4 * observed[3])
    assert added[1] > added[0]
    assert observed[1] == observed[0]
