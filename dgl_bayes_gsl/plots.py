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

from dgl_bayes_gsl.checks import as_tensor, check_count, check_finite, check_positive, check_range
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

    Heavier edges are darker and added ones green. ``labels`` colour the nodes: classes, values,
    or several of either a node, by their leading principal component. NaN leaves a node grey.
    """
    weight = adapter_for(learned, "learned").own_weight(learned)
    edges = read_graph(learned, None, weight, torch.zeros(()))
    # A matrix whose values are all 1 has not lost them.
    holder = getattr(learned, "adj_t", learned)
    is_matrix = (
        scipy.sparse.issparse(holder) or getattr(holder, "layout", torch.strided) != torch.strided
    )
    if not (edges.is_weighted or is_matrix):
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
    shades = None if labels is None else _shades(labels, edges.n_nodes)
    colours = [_OBSERVED if observed else _ADDED for observed in is_observed]
    panels = [
        ("Given", given, to_rgba_array(_OBSERVED, 0.5)),
        ("Learned", edges, to_rgba_array(colours, 0.5 * weight / weight.max(initial=1e-30))),
    ]
    for ax, (title, shown, edge_colours) in zip(axes, panels, strict=True):
        ends = torch.stack([shown.src, shown.dst], dim=1).numpy()
        ax.add_collection(LineCollection(list(places[ends]), colors=edge_colours, linewidths=0.8))
        nodes = ax.scatter(places[:, 0], places[:, 1], s=25, c=shades, plotnonfinite=True, zorder=2)
        nodes.set(edgecolor="white", linewidth=0.5, cmap=nodes.cmap.with_extremes(bad="lightgrey"))
        ax.set(title=title, aspect="equal")
        ax.set_axis_off()
    return axes


def _shades(labels: Any, n_nodes: int) -> np.ndarray:
    rows = as_tensor(labels, "labels").cpu().double()
    if rows.shape[:1] != (n_nodes,):
        raise ValueError(f"labels must have {n_nodes} rows, not shape {tuple(rows.shape)}.")
    rows = rows.reshape(n_nodes, -1)
    if rows.shape[1] > 1:
        centred = (rows - rows.nanmean(dim=0)).nan_to_num()
        rows = rows @ torch.linalg.svd(centred, full_matrices=False).Vh.T
    return rows[:, 0].numpy()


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
    accuracies: Mapping[str, Mapping[int, Sequence[float] | float]],
    ax: Axes | None = None,
    *,
    score: str = "Accuracy",
) -> Axes:
    """Accuracy against truncation or depth, with standard errors.

    Args:
        accuracies: For each model's name and each depth, one accuracy or those of several runs.
        ax: Where to draw.
        score: What the figures are, such as "R²".
    """
    ax = _axes(ax)
    for name, by_depth in accuracies.items():
        depths = sorted(by_depth)
        runs = [torch.as_tensor(by_depth[depth], dtype=torch.float64).flatten() for depth in depths]
        errors = [float(run.std()) / len(run) ** 0.5 if len(run) > 1 else 0.0 for run in runs]
        means = [float(run.mean()) for run in runs]
        ax.errorbar(depths, means, errors, marker="o", capsize=3, label=name)
    ax.set_xticks(sorted({depth for by_depth in accuracies.values() for depth in by_depth}))
    ax.set(xlabel="Truncation or depth", ylabel=score)
    ax.legend()
    return ax


def plot_reliability(
    probs: Tensor,
    labels: Tensor,
    n_bins: int = 20,
    ax: Axes | None = None,
    label: str | None = None,
    *,
    std: Tensor | None = None,
) -> Axes:
    """Accuracy against confidence. A marker's area grows with the predictions in its bin.

    For regression, pass the predicted values and the ``std`` of the learner's ``uncertainty``. It
    then shows how many of the targets the central intervals cover, at ``n_bins`` levels.
    """
    if std is None:
        _check_not_values(labels, "std")
        confidence, accuracy, size = (part.cpu() for part in reliability(probs, labels, n_bins))
        gap, names = calibration_error(probs, labels, n_bins), ("Confidence", "Accuracy")
    else:
        confidence, accuracy = _coverage(_errors(probs, labels), std, n_bins)
        gap, names = float((confidence - accuracy).abs().mean()), ("Interval's level", "Coverage")
        size = torch.ones(n_bins)
    error, ax = f"ECE {100 * gap:.1f} %", _axes(ax)
    ax.plot([0, 1], [0, 1], color="grey", linestyle="--", linewidth=1)
    (line,) = ax.plot(confidence, accuracy, label=f"{label}, {error}" if label else error)
    ax.scatter(confidence, accuracy, s=6 + 300 * size / size.sum(), color=line.get_color())
    ax.set(xlabel=names[0], ylabel=names[1])
    ax.legend(loc="lower right")
    return ax


def plot_pavpu(
    probs: Tensor,
    labels: Tensor,
    uncertainty: Tensor,
    ax: Axes | None = None,
    label: str | None = None,
    *,
    tolerance: float | None = None,
) -> Axes:
    """PAvsPU as the threshold moves from the least uncertainty (0) to the greatest (1).

    For regression, pass the predicted values and the ``tolerance`` within which one is right.
    """
    if tolerance is None:
        _check_not_values(labels, "tolerance")
    else:
        check_range("tolerance", tolerance, 0)
        is_right = (_errors(probs, labels) <= tolerance).double()
        probs, labels = is_right, torch.ones_like(is_right)
    uncertainty = torch.as_tensor(uncertainty).detach().to(torch.as_tensor(probs).device).double()
    shares = torch.linspace(0, 1, 51).to(uncertainty)
    values = pavpu(probs, labels, uncertainty, torch.lerp(*uncertainty.aminmax(), shares))
    ax = _axes(ax)
    ax.plot(shares.cpu(), values.cpu(), label=label)
    ax.set(xlabel="Uncertainty threshold, as a share of its range", ylabel="PAvsPU")
    if label:
        ax.legend()
    return ax


def _check_not_values(labels: Any, remedy: str) -> None:
    if (as_tensor(labels, "labels").double().frac().abs() > 0).any():
        raise ValueError(f"labels holds fractions. For regression, also pass {remedy}.")


def _errors(predicted: Any, targets: Any) -> Tensor:
    """``(n, C)`` absolute errors."""
    return (_columns(predicted, "probs") - _columns(targets, "labels", predicted)).abs()


def _columns(values: Any, name: str, like: Any = None) -> Tensor:
    values = torch.atleast_1d(as_tensor(values, name)).cpu().double()
    values = values.reshape(len(values), -1)
    check_finite(name, values)
    if like is not None and values.shape != _columns(like, "probs").shape:
        raise ValueError(f"{name} must have the predictions' shape, not {tuple(values.shape)}.")
    return values


def _coverage(errors: Tensor, std: Any, n_levels: int) -> tuple[Tensor, Tensor]:
    """Levels of central normal intervals, and the share of the errors within each."""
    check_count("n_bins", n_levels)
    std = _columns(std, "std", errors)
    check_positive("std", float(std.min()))
    levels = (torch.arange(n_levels).double() + 0.5) / n_levels
    needed = torch.erf(errors / std / 2**0.5).flatten().sort().values
    return levels, torch.searchsorted(needed, levels, right=True) / len(needed)


def _axes(ax: Axes | None) -> Axes:
    return pyplot.subplots(layout="constrained")[1] if ax is None else ax
