"""Lighten the labels that are likely wrong, if many are: the networks would learn them by heart."""

import torch
from torch import Tensor

from dgl_bayes_gsl.data import Labelled
from dgl_bayes_gsl.estimators.members import process
from dgl_bayes_gsl.estimators.problem import Problem
from dgl_bayes_gsl.training.pooling import TEMPERATURE_WIDTH

# Fewer labels cannot show a rate of mistakes, and among more the mistakes average out.
_LEAST_LABELS, _MOST_LABELS = 30, 500
# Lower rates are also found among sound labels, some of which are just hard.
_LEAST_RATE = 0.095
_LEAST_WEIGHT = 0.05


def with_mistakes_lightened(problem: Problem) -> Labelled:
    """The training labels. Each class keeps its total weight, so that a rare one is not starved."""
    train, kind = problem.train, problem.kind
    if kind.name != "classification" or not _LEAST_LABELS <= len(train.ids) <= _MOST_LABELS:
        return train
    # The only label of its class cannot be predicted, and would pass for a mistake.
    is_judged = kind.can_spare(train.labels)
    _, labels, weight = train.where(is_judged)
    if len(labels.unique()) < 3:  # Between two classes, a mistake looks like a hard node.
        return train
    left_out, base = process.fit(problem, None).held_out, kind.outputs_for(problem.average)
    rate, soundness = mistakes(left_out[is_judged], base, labels, weight)
    if rate < _LEAST_RATE:
        return train
    weight = train.weight.index_put((is_judged,), weight * soundness.clamp(min=_LEAST_WEIGHT))
    before, after = (train.labels.bincount(part)[train.labels] for part in (train.weight, weight))
    return train._replace(weight=weight * before / after)


def mistakes(logits: Tensor, base: Tensor, labels: Tensor, weight: Tensor) -> tuple[float, Tensor]:
    """The likeliest share of labels with a random other class, and each one's chance to be sound.

    The ``logits`` have not seen their labels. Their temperature around ``base`` is fitted too.
    """
    rates, logs = torch.linspace(0, 0.4, 21)[:, None, None], torch.linspace(-1, 1.4, 25)
    probs = (base + logs.exp()[:, None, None] * (logits - base)).softmax(dim=2)
    right = probs[:, torch.arange(len(labels)), labels]
    sound = (1 - rates) * right
    either = sound + rates * (1 - right) / (logits.shape[1] - 1)
    merits = (weight * either.log()).sum(dim=2) - (logs / TEMPERATURE_WIDTH).square() / 2
    rate, temperature = divmod(int(merits.argmax()), len(logs))
    return float(rates[rate]), (sound / either)[rate, temperature]
