"""A linear surrogate, by whose probabilities a network is scored without held-out labels.

The network has seen its labels, so they cannot score it. A linear model can predict each label
without it, and so be calibrated on them. Its probabilities then stand in for the missing labels.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from dgl_bayes_gsl.data import FeatureScaler, Graph, Labelled, Positions
from dgl_bayes_gsl.likelihoods.base import best_scale
from dgl_bayes_gsl.training.baseline import smoothed
from dgl_bayes_gsl.training.ridge import left_out_errors, standardised

_HOPS, _POSITIONS = (0, 1, 2, 4), 32
_MAX_LABELS = 2048
# A row of this weight is predicted, and teaches nothing.
_UNSEEN = 1e-9


class Surrogate(NamedTuple):
    """Class probabilities at unlabelled nodes, and logits for each of ``train`` from the others."""

    probs: Tensor
    left_out: Tensor
    train: Labelled


def linear_surrogate(
    graph: Graph, feat: Tensor, train: Labelled, ids: Tensor, n_classes: int
) -> Surrogate:
    """Predict the nodes ``ids`` from the view that best predicts the labels."""
    train = train.some(_MAX_LABELS)
    views = _views(graph, feat, torch.cat([train.ids, ids]))
    fits = (_fit(rows, train, n_classes) for rows in views)
    return min(fits, key=lambda fit: float(F.cross_entropy(fit.left_out, train.labels)))


def _views(graph: Graph, feat: Tensor, ids: Tensor) -> list[Tensor]:
    """The features after some hops and the place in the graph: each alone, and side by side."""
    views = []
    if feat.shape[1]:
        scaled = FeatureScaler(feat.shape[1]).to(graph.weight)(feat)
        states = enumerate(smoothed(graph, scaled, max(_HOPS)))
        views = [standardised(state[ids]) for n_hops, state in states if n_hops in _HOPS]
        views.append(torch.cat(views, dim=1))
    place = standardised(Positions(_POSITIONS).to(graph.weight)(graph)[ids])
    return [*views, place, *(torch.cat([joint, place], dim=1) for joint in views[-1:])]


def _fit(rows: Tensor, train: Labelled, n_classes: int) -> Surrogate:
    """The first rows are those of ``train``."""
    labels = train.labels
    n_others = len(rows) - len(labels)
    targets = F.pad(F.one_hot(labels, n_classes).double(), (0, 0, 0, n_others))
    weight = F.pad(targets.new_ones(len(labels)), (0, n_others), value=_UNSEEN)
    predicted = targets - left_out_errors(rows, targets, weight)
    left_out, others = predicted.split([len(labels), n_others])
    unit = left_out.std().clamp(min=1e-30)

    def loss(scale: float) -> float:
        return float(F.cross_entropy(left_out * scale / unit, labels))

    scale = best_scale(loss)
    return Surrogate((others * scale / unit).softmax(dim=1), left_out * scale / unit, train)
