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


VALUES, TARGETS = torch.zeros(4, 1), torch.tensor([0.1, -0.5, 1.0, 3.0])


def test_reliability_of_values_shows_the_coverage_of_intervals():
    ax = plots.plot_reliability(VALUES, TARGETS, n_bins=2, std=torch.ones(4, 1))
    # Central normal intervals of 25 and 75 % reach 0.32 and 1.15 deviations.
    np.testing.assert_allclose(points(ax, 1), [[0.25, 0.75], [0.25, 0.75]])
    ax = plots.plot_reliability(VALUES, TARGETS, n_bins=2, std=torch.full((4,), 0.5))
    assert ax.get_legend().texts[0].get_text() == "ECE 12.5 %"
    with pytest.raises(ValueError, match="also pass std"):
        plots.plot_reliability(VALUES, TARGETS)
    with pytest.raises(ValueError, match="std must have the predictions' shape"):
        plots.plot_reliability(VALUES, TARGETS, std=torch.ones(3))


def test_pavpu_counts_a_value_as_right_within_a_tolerance():
    uncertainty = torch.tensor([0.0, 1, 3, 4])
    ax = plots.plot_pavpu(VALUES, TARGETS, uncertainty, tolerance=0.6)
    np.testing.assert_allclose(points(ax, 0)[1, [0, 25, 50]], [0.75, 1, 0.5])
    with pytest.raises(ValueError, match="also pass tolerance"):
        plots.plot_pavpu(VALUES, TARGETS, uncertainty)


@pytest.mark.parametrize("labels", [[0.5, 0.5, 2.5, np.nan], [[1, 0], [1, 0], [0, 1], [np.nan, 0]]])
def test_graph_change_colours_nodes_by_any_kind_of_target(labels):
    graph = dgl.graph(([0, 1], [1, 2]), num_nodes=4)
    graph.edata["weight"] = torch.ones(2)
    ax, _ = plots.plot_graph_change(graph, graph, np.array(labels))
    ax.figure.canvas.draw()
    first, second, third, unknown = map(tuple, ax.collections[1].get_facecolors())
    assert first == second != third
    assert len(set(unknown[:3])) == 1
