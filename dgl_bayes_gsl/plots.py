"""Plots of learned graphs, depth and calibration. Each draws on the axes given, or new ones."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import networkx
import numpy as np
import scipy
import torch
from torch import Tensor

try:
    from matplotlib import colormaps, pyplot
    from matplotlib.axes import Axes
    from matplotlib.cm import ScalarMappable
    from matplotlib.collections import LineCollection
    from matplotlib.colors import Normalize, to_rgba_array
    from matplotlib.ticker import MaxNLocator
except ModuleNotFoundError as error:
    raise ModuleNotFoundError('Plots need matplotlib: pip install "dgl-bayes-gsl[plot]"') from error

from dgl_bayes_gsl.data import Graph, adapter_for, read_graph
from dgl_bayes_gsl.metrics import calibration_error, pavpu, reliability

__all__ = [
    "plot_edge_history",
    "plot_graph_change",
    "plot_hop_history",
    "plot_pavpu",
    "plot_reliability",
    "plot_truncation",
]

MAX_NODES_DRAWN = 500
_OBSERVED, _ADDED = "dimgrey", "tab:green"


def plot_edge_history(history: Sequence[Mapping[str, float]], ax: Axes | None = None) -> Axes:
    """The objective over the epochs of ``LAG.fit``, and on a second axis the edges changed."""
    if not history or "edges_added" not in history[0]:
        raise ValueError("history has no edge counts. Pass what LAG.fit returned.")
    name, ax = "evidence" if "evidence" in history[0] else "likelihood", _axes(ax)
    measured = [record for record in history if not math.isnan(record[name])]
    ax.plot(
        *zip(*((r["epoch"], r[name]) for r in measured), strict=True), "o-", label=f"Log {name}"
    )
    counts, epochs = ax.twinx(), [record["epoch"] for record in history]
    for kind, colour in (("added", _ADDED), ("removed", "tab:red")):
        edges = [record[f"edges_{kind}"] for record in history]
        counts.plot(epochs, edges, color=colour, label=f"Edges {kind}")
    ax.set(xlabel="Epoch", ylabel=f"Log {name}")
    counts.set(ylabel="Directed edges")
    counts.legend(handles=[*ax.lines, *counts.lines], loc="best")
    return ax


def plot_graph_change(
    graph: Any, learned: Any, labels: Tensor | None = None, axes: Sequence[Axes] | None = None
) -> Sequence[Axes]:
    """A small graph beside what ``learned_graph`` made of it, with nodes in the same places.

    Heavier edges are darker, added ones are green, and ``labels`` colour the nodes.
    """
    weight = adapter_for(learned, "learned").written_weight(learned)
    edges = read_graph(learned, None, weight, torch.zeros(()))
    if not edges.is_weighted and not scipy.sparse.issparse(learned):
        raise ValueError("learned lacks weights. Pass what learned_graph returned.")
    if edges.n_nodes > MAX_NODES_DRAWN:
        raise ValueError(
            f"graph has {edges.n_nodes:,} nodes, and up to {MAX_NODES_DRAWN} can be drawn. "
            "Pass the same subgraph of both graphs."
        )
    given, edges = read_graph(graph, edges.n_nodes, None, edges.weight), edges.merged()
    weight, places = edges.weight.numpy(), _layout(edges)
    is_observed = given.cleaned(symmetric=True).adjacency().at(edges.src, edges.dst) > 0
    axes = (
        pyplot.subplots(1, 2, figsize=(9, 4.5), layout="constrained")[1] if axes is None else axes
    )
    colours = [_OBSERVED if observed else _ADDED for observed in is_observed]
    panels = [
        ("Given", given, to_rgba_array(_OBSERVED, 0.5)),
        ("Learned", edges, to_rgba_array(colours, 0.5 * weight / weight.max(initial=1e-30))),
    ]
    for ax, (title, shown, edge_colours) in zip(axes, panels, strict=True):
        ends = torch.stack([shown.src, shown.dst], dim=1).numpy()
        ax.add_collection(LineCollection(list(places[ends]), colors=edge_colours, linewidths=0.8))
        classes = None if labels is None else torch.as_tensor(labels).flatten().cpu()
        x, y = places.T
        ax.scatter(x, y, s=25, c=classes, edgecolors="white", linewidths=0.5, zorder=2)
        ax.set(title=title, aspect="equal")
        ax.set_axis_off()
    return axes


def _layout(graph: Graph) -> np.ndarray:
    springs = networkx.Graph()
    springs.add_nodes_from(range(graph.n_nodes))
    parts = (part.tolist() for part in (graph.src, graph.dst, graph.weight))
    springs.add_weighted_edges_from(zip(*parts, strict=True))
    return np.array(list(networkx.spring_layout(springs, seed=0).values()))


def plot_hop_history(history: Sequence[Mapping[str, float]], ax: Axes | None = None) -> Axes:
    """Each hop's probability π over the epochs of ``DepthGNN.fit``."""
    n_hops = sum(key.startswith("pi_") for key in history[0]) if history else 0
    if n_hops == 0:
        raise ValueError("history has no hop probabilities. Pass what DepthGNN.fit returned.")
    ax = _axes(ax)
    colours = ScalarMappable(Normalize(0.5, n_hops + 0.5), colormaps["viridis"].resampled(n_hops))
    epochs = [record["epoch"] for record in history]
    for hop in range(1, n_hops + 1):
        pi = [record[f"pi_{hop}"] for record in history]
        ax.plot(epochs, pi, color=colours.cmap(hop - 1), label=f"hop {hop}")
    ax.figure.colorbar(colours, ax=ax, label="Hop", ticks=MaxNLocator(integer=True))
    ax.set(xlabel="Epoch", ylabel="Hop probability π", ylim=(-0.02, 1.02))
    return ax


def plot_truncation(
    accuracies: Mapping[str, Mapping[int, Sequence[float] | float]], ax: Axes | None = None
) -> Axes:
    """Accuracy against truncation or depth, with standard errors.

    Args:
        accuracies: For each model's name and each depth, one accuracy or those of several runs.
        ax: Where to draw.
    """
    ax = _axes(ax)
    for name, by_depth in accuracies.items():
        depths = sorted(by_depth)
        runs = [torch.as_tensor(by_depth[depth], dtype=torch.float64).flatten() for depth in depths]
        errors = [float(run.std()) / len(run) ** 0.5 if len(run) > 1 else 0.0 for run in runs]
        means = [float(run.mean()) for run in runs]
        ax.errorbar(depths, means, errors, marker="o", capsize=3, label=name)
    ax.set_xticks(sorted({depth for by_depth in accuracies.values() for depth in by_depth}))
    ax.set(xlabel="Truncation or depth", ylabel="Accuracy")
    ax.legend()
    return ax


def plot_reliability(
    probs: Tensor,
    labels: Tensor,
    n_bins: int = 20,
    ax: Axes | None = None,
    label: str | None = None,
) -> Axes:
    """Accuracy against confidence. A marker's area grows with the predictions in its bin."""
    confidence, accuracy, size = (part.cpu() for part in reliability(probs, labels, n_bins))
    error = f"ECE {100 * calibration_error(probs, labels, n_bins):.1f} %"
    ax = _axes(ax)
    ax.plot([0, 1], [0, 1], color="grey", linestyle="--", linewidth=1)
    (line,) = ax.plot(confidence, accuracy, label=f"{label}, {error}" if label else error)
    ax.scatter(confidence, accuracy, s=6 + 300 * size / size.sum(), color=line.get_color())
    ax.set(xlabel="Confidence", ylabel="Accuracy")
    ax.legend(loc="lower right")
    return ax


def plot_pavpu(
    probs: Tensor,
    labels: Tensor,
    uncertainty: Tensor,
    ax: Axes | None = None,
    label: str | None = None,
) -> Axes:
    """PAvsPU as the threshold moves from the least uncertainty (0) to the greatest (1)."""
    uncertainty = torch.as_tensor(uncertainty).detach().double()
    shares = torch.linspace(0, 1, 51).to(uncertainty)
    values = pavpu(probs, labels, uncertainty, torch.lerp(*uncertainty.aminmax(), shares))
    ax = _axes(ax)
    ax.plot(shares.cpu(), values.cpu(), label=label)
    ax.set(xlabel="Uncertainty threshold, as a share of its range", ylabel="PAvsPU")
    if label:
        ax.legend()
    return ax


def _axes(ax: Axes | None) -> Axes:
    return pyplot.subplots(layout="constrained")[1] if ax is None else ax
