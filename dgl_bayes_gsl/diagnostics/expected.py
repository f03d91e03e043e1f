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


def expected_score(fitted: Fitted, predictions: Predictions, decisions: Tensor) -> Estimate:
    """The held-out score, moved by how much surer the stack is at the unlabelled nodes.

    Labels are often chosen by class, and the last fit has more of them than a fold.
    """
    held, likelihood = predictions.calibrated.conformal, predictions.likelihood
    count, others, lowest = len(held.labels), fitted.unlabelled, likelihood.lowest_score
    if count < 2:
        return Estimate(math.nan, lowest, 1.0)
    merits = likelihood.merits(decisions, held.labels, torch.ones(count))
    move = torch.zeros(count, dtype=torch.float64)
    if len(others):
        move = likelihood.certainty(predictions.outputs[others]).mean() - likelihood.certainty(
            held.outputs
        )
    # The nodes that will be scored are a sample too.
    inflation = _DEPENDENCE + count / max(len(others), count / 4)
    if fitted.is_representative:
        return scores.estimate((merits + move)[held.importance == 1], lowest, inflation)

    # Each way in which the labels may mislead adds to the error.
    uncovered, value = fitted.shift.uncovered, float((merits + move).mean())
    errors = [_MOVE_ERROR * float(move.mean()), _UNCOVERED_ERROR * uncovered]
    if fitted.plan.kind != "random":
        folds = fitted.out_of_fold.held_out.fold
        by_fold = torch.stack([(merits + move)[folds == fold].mean() for fold in folds.unique()])
        errors.append(_FOLD_ERROR * float(by_fold.std().nan_to_num()))
    loss = _UNCOVERED_LOSS * uncovered * max(value, 0)
    return scores.estimate(merits + move - loss, lowest, inflation, math.hypot(*errors))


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
