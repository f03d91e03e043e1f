"""Diagnostics of a node classifier: its uncertainty, its calibration and its over-smoothing."""

from typing import Any, NamedTuple

import scipy
import torch
from torch import Tensor

from dgl_bayes_gsl.checks import check_count
from dgl_bayes_gsl.data import Graph, given_or_own, read_graph
from dgl_bayes_gsl.likelihoods.base import Uncertainty
from dgl_bayes_gsl.likelihoods.discrete import Classes, entropies

__all__ = [
    "Reliability",
    "Uncertainty",
    "calibration_error",
    "dirichlet_energy",
    "pavpu",
    "reliability",
    "total_variation",
    "uncertainty",
]


class Reliability(NamedTuple):
    """Each confidence bin's mean confidence, accuracy and size. Empty bins are left out."""

    confidence: Tensor
    accuracy: Tensor
    size: Tensor


def uncertainty(samples: Tensor, multilabel: bool = False) -> Uncertainty:
    """The uncertainty of ``(S, N, C)`` sampled probabilities; summed over labels if multi-label."""
    if samples.ndim != 3:
        raise ValueError(
            f"samples must have shape (samples, nodes, classes), not {tuple(samples.shape)}."
        )
    _check_probabilities("samples", samples, multilabel)
    answers = torch.stack([1 - samples, samples], dim=-1) if multilabel else samples.unsqueeze(-2)
    return entropies(answers)


def reliability(probs: Tensor, labels: Tensor, n_bins: int = 20) -> Reliability:
    """Accuracy against confidence, in ``n_bins`` equal bins that include their lower end.

    Args:
        probs: ``(n, C)`` probabilities.
        labels: ``(n,)`` classes, or ``(n, C)`` zeros and ones: then each label is a prediction.
        n_bins: The number of bins between 0 and 1.
    """
    check_count("n_bins", n_bins)
    confidence, correct = _judge(probs, labels)
    bins = (confidence * n_bins).long().clamp(max=n_bins - 1)
    _, bins, size = bins.unique(return_inverse=True, return_counts=True)
    return Reliability(bins.bincount(confidence) / size, bins.bincount(correct) / size, size)


def calibration_error(probs: Tensor, labels: Tensor, n_bins: int = 20) -> float:
    """The expected calibration error, from 0 to 1. The arguments are those of ``reliability``."""
    confidence, accuracy, size = reliability(probs, labels, n_bins)
    return float((size * (confidence - accuracy).abs()).sum() / size.sum())


def pavpu(probs: Tensor, labels: Tensor, uncertainty: Tensor, thresholds: Tensor | float) -> Tensor:
    """PAvsPU: the share of predictions that are right and certain, or wrong and uncertain.

    Args:
        probs: ``(n, C)`` probabilities.
        labels: ``(n,)`` classes, or ``(n, C)`` zeros and ones: then each label is a prediction.
        uncertainty: ``(n,)`` values, such as entropies.
        thresholds: A node is certain if its uncertainty is at most the threshold.

    Returns:
        One share a threshold, in the shape of ``thresholds``.
    """
    _, correct = _judge(probs, labels)
    uncertainty = torch.as_tensor(uncertainty).detach()
    if uncertainty.shape != (len(probs),) or not uncertainty.isfinite().all():
        raise ValueError(f"uncertainty must hold one finite value for each of {len(probs)} nodes.")
    correct = correct.view(len(probs), -1).mean(dim=1)
    dtype = uncertainty.dtype if uncertainty.is_floating_point() else torch.float64
    thresholds = torch.as_tensor(thresholds, dtype=dtype, device=uncertainty.device)
    if thresholds.isnan().any():
        raise ValueError("thresholds must not be NaN.")
    return torch.where(uncertainty <= thresholds[..., None], correct, 1 - correct).mean(dim=-1)


def total_variation(graph: Any, feat: Tensor, edge_weight: Tensor | None = None) -> float:
    """``‖H - AH / |λ_max|‖²`` for ``(N, D)`` node states H. Low values mean over-smoothing.

    A is the graph read as undirected, without repeats or self-loops.
    """
    edges, feat = _read(graph, feat, edge_weight)
    if len(edges.src) == 0:
        raise ValueError("graph has no edge between two nodes, so λ_max is 0.")
    ends = edges.src.numpy(), edges.dst.numpy()
    adjacency = scipy.sparse.csr_array((edges.weight.numpy(), ends), (len(feat), len(feat)))
    # A has no negative entry, so its largest eigenvalue is also the largest in magnitude.
    start = feat.new_ones(len(feat)).numpy()
    (largest,), _ = scipy.sparse.linalg.eigsh(adjacency, k=1, which="LA", v0=start)
    return float((feat - torch.from_numpy(adjacency @ feat.numpy()) / largest).square().sum())


def dirichlet_energy(graph: Any, feat: Tensor, edge_weight: Tensor | None = None) -> float:
    """``tr(Hᵀ(I - Â)H)`` for ``(N, D)`` node states H. Repeated hops drive it to 0.

    ``Â = D^-1/2 (A + I) D^-1/2``, where A is the graph read as undirected, without repeats or
    self-loops.
    """
    edges, feat = _read(graph, feat, edge_weight)
    src, dst, weight = edges.src, edges.dst, edges.weight
    degree = weight.new_ones(len(feat)).index_add(0, src, weight)
    # Summed edge by edge: the trace itself cancels to noise on smooth states.
    columns = (feat / degree.sqrt()[:, None]).T
    return float(sum(weight @ (column[src] - column[dst]).square() for column in columns)) / 2


def _read(graph: Any, feat: Tensor, edge_weight: Tensor | None) -> tuple[Graph, Tensor]:
    feat = torch.as_tensor(feat).detach().to("cpu", torch.float64).to_dense()
    if feat.ndim not in (1, 2) or not feat.isfinite().all():
        raise ValueError("feat must hold finite values, in shape (nodes,) or (nodes, width).")
    feat = feat[:, None] if feat.ndim == 1 else feat
    edges = read_graph(graph, len(feat), given_or_own(graph, edge_weight), feat)
    return edges.cleaned(symmetric=True), feat


def _judge(probs: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """The confidence of each prediction, and 1 or 0 for whether it is right, in float64."""
    probs = torch.as_tensor(probs).detach().double()
    labels = torch.as_tensor(labels, device=probs.device)
    if probs.ndim != 2 or probs.numel() == 0:
        raise ValueError(f"probs must have shape (nodes, classes), not {tuple(probs.shape)}.")
    multilabel = labels.shape == probs.shape
    is_one_hot = multilabel and probs.shape[1] > 1 and bool((labels == 1).sum(dim=1).eq(1).all())
    if is_one_hot and (labels != 0).sum() == len(labels) and _sums_to_one(probs):
        labels, multilabel = labels.long().argmax(dim=1), False
    _check_probabilities("probs", probs, multilabel)
    if multilabel:
        if not ((labels == 0) | (labels == 1)).all():
            raise ValueError("labels with a column for each class must be 0 or 1.")
        return probs.maximum(1 - probs).flatten(), ((probs > 0.5) == labels).double().flatten()
    classes = Classes(probs.shape[1]).read(
        labels, torch.arange(len(probs)).to(labels.device), len(probs)
    )
    confidence, predicted = probs.max(dim=1)
    return confidence, (predicted == classes).double()


def _sums_to_one(probs: Tensor) -> bool:
    return bool(((probs.sum(dim=-1) - 1).abs() < 1e-2).all())


def _check_probabilities(name: str, probs: Tensor, multilabel: bool) -> None:
    in_range = ((probs >= 0) & (probs <= 1)).all()
    if not (in_range and (multilabel or _sums_to_one(probs))):
        raise ValueError(f"{name} must be probabilities. Apply a softmax or a sigmoid to logits.")
