"""Scores from held-out predictions, with 90 % intervals."""

import math
from typing import Any

import scipy
import torch
from sklearn.metrics import average_precision_score, roc_auc_score
from torch import Tensor

from dgl_bayes_gsl.estimators.fitted import Verdict
from dgl_bayes_gsl.estimators.kinds import Kind
from dgl_bayes_gsl.estimators.report import Estimate

_LEVEL = 0.9
# Held-out errors share their training labels, so their mean varies more than if they did not.
_DEPENDENCE = 1.6
# Classes are unbalanced if one has under this share of an even split.
_UNBALANCED = 0.5


def expected(kind: Kind, verdict: Verdict, unlabelled: Tensor) -> Estimate:
    """The score at the nodes with these outputs.

    It is the held-out score, moved by how much surer the pool is there: labels are often chosen
    by class, and the last fit has more of them than a fold.
    """
    if len(verdict.ids) < 2:
        return Estimate(math.nan, 0.0, 1.0)
    merits = kind.merits(verdict.outputs, verdict.labels)
    if len(unlabelled):
        merits = merits - kind.confidence(verdict.outputs) + kind.confidence(unlabelled).mean()
    # The nodes that will be scored are a sample too.
    inflation = _DEPENDENCE + len(merits) / max(len(unlabelled), len(merits) / 4)
    return _estimate(merits, 0, inflation)


def gain(kind: Kind, with_graph: Verdict, without: Verdict) -> Estimate:
    if without is with_graph:
        return Estimate(0.0, 0.0, 0.0)
    if len(without.ids) < 2:
        return Estimate(math.nan, -1.0, 1.0)
    first, second = (kind.merits(side.outputs, side.labels) for side in (with_graph, without))
    return _estimate(first - second, -1)


def by_class(kind: Kind, verdict: Verdict, names: list[Any]) -> dict[str, Any]:
    """Each class's recall or each column's R², and for unbalanced classes how well they rank."""
    figures: dict[str, Any] = {"by_class": {}, "roc_auc": None, "average_precision": None}
    if len(verdict.labels) < 2:
        return figures
    numbers, outputs = kind.numbers(verdict.labels), verdict.outputs
    if kind.name == "regression":
        columns = zip(outputs.split(1, dim=1), numbers.split(1, dim=1), strict=True)
        merits = [float(kind.merits(*column).mean()) for column in columns]
        return figures | {"by_class": dict(zip(names, merits, strict=True))}
    counts = numbers.sum(dim=0)
    recalls = (kind.numbers(kind.decide(outputs)) * numbers).sum(dim=0) / counts
    figures["by_class"] = dict(zip(names, recalls.tolist(), strict=True))
    is_mixed = (counts > 0) & (counts < len(numbers))
    even = len(numbers) / (2 if kind.name == "multilabel" else len(names))
    if is_mixed.any() and counts[is_mixed].min() < _UNBALANCED * even:
        if kind.name == "classification" and len(names) == 2:
            is_mixed &= torch.arange(2) == counts.argmin()
        ranked = numbers[:, is_mixed].numpy(), kind.likelihood.predict(outputs)[:, is_mixed].numpy()
        figures["roc_auc"] = float(roc_auc_score(*ranked))
        figures["average_precision"] = float(average_precision_score(*ranked))
    return figures


def _estimate(merits: Tensor, lowest: float, inflation: float = 1) -> Estimate:
    count = len(merits)
    # As if one more label had gone the other way: a few labels that all agree prove little.
    error = (inflation * (float(merits.var()) + 1 / count) / count) ** 0.5
    reach = scipy.stats.t.ppf((1 + _LEVEL) / 2, count - 1) * error
    value = float(merits.mean().clamp(lowest, 1))
    return Estimate(*(float(min(max(value + side * reach, lowest), 1)) for side in (0, -1, 1)))
