"""Scores from out-of-fold predictions, with 90 % intervals."""

import math
from typing import Any

import scipy
import torch
from sklearn.metrics import average_precision_score, roc_auc_score
from torch import Tensor

from dgl_bayes_gsl.diagnostics.report import Estimate
from dgl_bayes_gsl.ensemble.conformal import Conformal
from dgl_bayes_gsl.likelihoods import Checkable, Classes, Values

LEVEL = 0.9
# Classes are unbalanced if one has under this share of an even split.
_UNBALANCED = 0.5
_N_RESAMPLES = 200
# A bias is only roughly known, so its errors have Student's tails with these degrees of freedom.
_BIAS_DEGREES = 5
# A reliability curve has up to so many points, each from about so many labels or more.
_N_GROUPS, _GROUP_SIZE = 10, 25


def estimate(merits: Tensor, lowest: float, inflation: float = 1, bias: float = 0) -> Estimate:
    """The mean of ``merits``, which lies from ``lowest`` to 1 and may be off by about ``bias``."""
    if (count := len(merits)) < 2:
        return Estimate(math.nan, lowest, 1.0)
    # As if one more label had gone the other way: a few labels that all agree prove little.
    error = math.hypot((inflation * (float(merits.var()) + 1 / count) / count) ** 0.5, bias)
    reach = (
        scipy.stats.t.ppf((1 + LEVEL) / 2, min(count - 1, _BIAS_DEGREES) if bias else count - 1)
        * error
    )
    value = float(merits.mean().clamp(lowest, 1))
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


def ranking(held: Conformal, likelihood: Checkable) -> dict[str, Any]:
    """How well unbalanced classes are ranked, and how often sets hold them."""
    if (rare := rare_outputs(held.labels, likelihood)) is None:
        return {}
    flags = likelihood.as_numbers(held.labels)[:, rare]
    probs = likelihood.predict(held.outputs)[:, rare]
    rarest = int(flags.sum(dim=0).argmin())
    is_rarest, rare_class = flags[:, rarest] > 0, int(rare.nonzero()[rarest])
    top = probs[:, rarest].topk(int(is_rarest.sum())).indices
    figures = {
        "roc_auc": float(roc_auc_score(flags.numpy(), probs.numpy())),
        "average_precision": float(average_precision_score(flags.numpy(), probs.numpy())),
        "rare_class": rare_class,
        "rare_share": float(is_rarest.double().mean()),
        "top_precision": float(is_rarest[top].double().mean()),
    }
    if len(flags) * (1 - LEVEL) > 1:
        sets = held.sets(held.outputs, likelihood, LEVEL, None)
        figures["rare_coverage"] = float(sets[is_rarest, rare_class].double().mean())
    return figures


def reliability(
    held: Conformal, decisions: Tensor, likelihood: Checkable
) -> list[tuple[float, float]]:
    """The means of what was claimed and of what came true, in groups of similar claims."""
    claimed, true = decisions, held.labels
    if isinstance(likelihood, Values):
        claimed, true = claimed[:, 0], true[:, 0]
    else:
        claimed = likelihood.certainty(held.outputs)
        true = likelihood.merits(decisions, held.labels, torch.ones(len(decisions)))
    groups = claimed.argsort().tensor_split(min(_N_GROUPS, 1 + len(claimed) // _GROUP_SIZE))
    return [(float(claimed[rows].mean()), float(true[rows].mean())) for rows in groups]


def gain_in_average_precision(first: Tensor, second: Tensor, flags: Tensor) -> Estimate:
    """Between two ``(n, C)`` scores for these ``flags``, with a paired Bayesian bootstrap."""
    weights = torch.empty(_N_RESAMPLES + 1, len(flags)).exponential_(
        generator=torch.Generator().manual_seed(0)
    )
    weights[0] = 1

    def precisions(scores: Tensor, is_true: Tensor) -> Tensor:
        """scikit-learn's takes one weighting at a time. Tied scores share a threshold, as there."""
        levels, places = (-scores).unique(return_inverse=True)
        found, ranked = (
            part.new_zeros(len(part), len(levels)).index_add(1, places, part)
            for part in (weights * is_true, weights)
        )
        return (found * found.cumsum(dim=1) / ranked.cumsum(dim=1)).sum(dim=1) / found.sum(dim=1)

    columns = zip(first.T, second.T, flags.T, strict=True)
    gains = (
        sum(precisions(a, true) - precisions(b, true) for a, b, true in columns) / flags.shape[1]
    )
    assert isinstance(gains, Tensor)
    reach = scipy.stats.norm.ppf((1 + LEVEL) / 2) * float(gains[1:].std())
    return Estimate(*(float((gains[0] + side * reach).clamp(-1, 1)) for side in (0, -1, 1)))
