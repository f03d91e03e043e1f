"""Scores from out-of-fold predictions, with 90 % intervals."""

import math
from typing import Any

import scipy
import torch
from sklearn.metrics import average_precision_score, roc_auc_score
from torch import Tensor

from dgl_bayes_gsl.diagnostics.report import Estimate
from dgl_bayes_gsl.likelihoods import Checkable, Classes, Values

_LEVEL = 0.9
# Held-out errors share their training labels, so their mean varies more than if they did not.
_DEPENDENCE = 1.6
# Classes are unbalanced if one has under this share of an even split.
_UNBALANCED = 0.5


def expected(merits: Tensor, importance: Tensor, n_unlabelled: int, lowest: float) -> Estimate:
    """The score at so many other nodes, from the held-out labels' ``merits``."""
    # The nodes that will be scored are a sample too.
    count = float(importance.sum())
    inflation = _DEPENDENCE + count / max(n_unlabelled, count / 4, 1)
    return estimate(merits, importance, lowest, inflation)


def estimate(merits: Tensor, importance: Tensor, lowest: float, inflation: float = 1) -> Estimate:
    """The weighted mean of ``merits``, which lies between ``lowest`` and 1."""
    if len(merits) < 2:
        return Estimate(math.nan, lowest, 1.0)
    count, shares = max(float(importance.sum()), 2), importance.double() / importance.sum()
    mean = shares @ merits
    variance = float(shares @ (merits - mean).square()) * count / (count - 1)
    # As if one more label had gone the other way: a few labels that all agree prove little.
    error = (inflation * (variance + 1 / count) / count) ** 0.5
    reach = scipy.stats.t.ppf((1 + _LEVEL) / 2, count - 1) * error
    value = float(mean.clamp(lowest, 1))
    return Estimate(*(float(min(max(value + side * reach, lowest), 1)) for side in (0, -1, 1)))


def rare_outputs(labels: Tensor, likelihood: Checkable) -> Tensor | None:
    """Flags for the classes whose ranking is scored, or None unless they are unbalanced."""
    if isinstance(likelihood, Values) or len(labels) < 2:
        return None
    counts, is_exclusive = likelihood.as_numbers(labels).sum(dim=0), isinstance(likelihood, Classes)
    is_mixed = (counts > 0) & (counts < len(labels))
    even = len(labels) / (len(counts) if is_exclusive else 2)
    if not is_mixed.any() or counts[is_mixed].min() >= _UNBALANCED * even:
        return None
    return torch.arange(2) == counts.argmin() if is_exclusive and len(counts) == 2 else is_mixed


def ranking(outputs: Tensor, labels: Tensor, likelihood: Checkable) -> dict[str, Any]:
    """How well unbalanced classes are ranked."""
    if (rare := rare_outputs(labels, likelihood)) is None:
        return {"roc_auc": None, "average_precision": None}
    ranked = (
        likelihood.as_numbers(labels)[:, rare].numpy(),
        likelihood.predict(outputs)[:, rare].numpy(),
    )
    return {
        "roc_auc": float(roc_auc_score(*ranked)),
        "average_precision": float(average_precision_score(*ranked)),
    }
