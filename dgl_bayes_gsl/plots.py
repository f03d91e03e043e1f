"""Plots of depth and calibration. Each draws on ``ax``, or a new figure, and returns the axes."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

try:
    from matplotlib import colormaps, pyplot
    from matplotlib.axes import Axes
    from matplotlib.cm import ScalarMappable
    from matplotlib.colors import Normalize
    from matplotlib.ticker import MaxNLocator
except ModuleNotFoundError as error:
    raise ModuleNotFoundError('Plots need matplotlib: pip install "dgl-bayes-gsl[plot]"') from error

from dgl_bayes_gsl.metrics import calibration_error, pavpu, reliability

__all__ = ["plot_hop_history", "plot_pavpu", "plot_reliability", "plot_truncation"]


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
