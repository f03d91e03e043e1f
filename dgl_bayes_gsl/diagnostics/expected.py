"""The score to expect at the unlabelled nodes, also when the labels are no random sample."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from dgl_bayes_gsl.diagnostics import scores
from dgl_bayes_gsl.diagnostics.report import Estimate
from dgl_bayes_gsl.ensemble.ensemble import Ensemble, Predictions
from dgl_bayes_gsl.ensemble.fitting import Fitted

# Held-out errors share their training labels, so their mean varies more than if they did not.
_DEPENDENCE = 1.6
# At nodes that are like no label, the score is taken to fall by this share, give or take this much.
_UNCOVERED_LOSS, _UNCOVERED_ERROR = 0.2, 0.15
# These shares of the move in confidence, and of the spread between regions or periods, are errors.
_MOVE_ERROR, _FOLD_ERROR = 1 / 2, 1 / 3
# The future is judged by this latest share of the held-out labels, or else by so many.
_LATEST_SHARE, _LEAST_LATEST = 0.6, 100


def expected_score(fitted: Fitted, predictions: Predictions, decisions: Tensor) -> Estimate:
    """The held-out score, moved by how much surer the stack is at the unlabelled nodes.

    Labels are often chosen by class, and the last fit has more of them than a fold.
    """
    held, likelihood = predictions.calibrated.conformal, predictions.likelihood
    lowest, (rows, others) = likelihood.lowest_score, _compared(fitted)
    if (count := len(held.labels)) < 2:
        return Estimate(math.nan, lowest, 1.0)
    merits = likelihood.merits(decisions, held.labels, torch.ones(count))
    move = torch.zeros(count, dtype=torch.float64)
    if len(others):
        certainty = likelihood.certainty(predictions.outputs[others]).mean()
        move = certainty - likelihood.certainty(held.outputs)
    moved = merits + move
    # The nodes that will be scored are a sample too.
    inflation = _DEPENDENCE + len(rows) / max(len(others), len(rows) / 4)
    if fitted.is_representative:
        return scores.estimate(moved[held.importance == 1], lowest, inflation)

    # Each way in which the labels may mislead adds to the error.
    uncovered, value = fitted.shift.uncovered, float(moved[rows].mean())
    errors = [_MOVE_ERROR * float(move[rows].mean()), _UNCOVERED_ERROR * uncovered]
    if fitted.plan.kind != "random":
        folds = fitted.out_of_fold.held_out.fold
        by_fold = torch.stack([moved[folds == fold].mean() for fold in folds.unique()])
        errors.append(_FOLD_ERROR * float(by_fold.std().nan_to_num()))
    loss = _UNCOVERED_LOSS * uncovered * max(value, 0)
    return scores.estimate(moved[rows] - loss, lowest, inflation, math.hypot(*errors))


def _compared(fitted: Fitted) -> tuple[Tensor, Tensor]:
    """The held-out labels that speak for the unlabelled nodes, and those nodes.

    Over time, the latest labels speak for the nodes that come after all of them.
    """
    found, others = fitted.out_of_fold, fitted.unlabelled
    rows, time = torch.arange(len(found.ids)), found.task.features.data.target.time
    if fitted.plan.kind != "period":
        return rows, others
    # The folds begin with the latest period.
    is_late = rows < max(_LATEST_SHARE * len(rows), _LEAST_LATEST)
    rows = rows[is_late | (found.places >= len(found.task.train.ids))]
    if (
        time is not None
        and (is_after := time[others] > time[found.ids].nan_to_num(-math.inf).max()).any()
    ):
        others = others[is_after]
    return rows, others


def made_cautious(fitted: Fitted, expected: Estimate) -> Ensemble:
    """The ensemble, whose sets and intervals cover even at the low end of the expected score."""
    ensemble, likelihood = fitted.ensemble, fitted.out_of_fold.task.likelihood
    held = ensemble.transductive.conformal
    if fitted.is_representative or len(held.labels) < 2:
        return ensemble
    decisions = held.decide(held.outputs, held.scale, likelihood)
    score = float(likelihood.merits(decisions, held.labels, torch.ones(len(decisions))).mean())
    caution = max(1.0, (1 - expected.low) / max(1 - score, 1 / len(decisions)))
    return replace(
        ensemble,
        transductive=ensemble.transductive.with_caution(caution),
        inductive=ensemble.inductive.with_caution(caution),
    )
