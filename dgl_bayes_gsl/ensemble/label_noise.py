"""Down-weight the labels that are likely wrong, if many are: networks would learn them by heart."""

import torch
from torch import Tensor

from dgl_bayes_gsl.data import Labelled
from dgl_bayes_gsl.ensemble.stack import TEMPERATURE_WIDTH

# Lower rates are also found among sound labels, some of which are just hard.
_LEAST_RATE = 0.095
_LEAST_WEIGHT = 0.05


def reweighted(train: Labelled, logits: Tensor, base: Tensor) -> Labelled:
    """From out-of-fold ``logits``, with NaN where there are none. It is ``train`` if few are wrong.

    Each class keeps its total weight, so that a rare one is not starved.
    """
    is_judged = ~logits[:, 0].isnan()
    _, labels, weight = train.where(is_judged)
    if len(labels.unique()) < 3:  # Between two classes, a mistake looks like a hard node.
        return train
    rate, soundness = noise_rate(logits[is_judged], base, labels, weight)
    if rate < _LEAST_RATE:
        return train
    weight = train.weight.index_put((is_judged,), weight * soundness.clamp(min=_LEAST_WEIGHT))
    before, after = (train.labels.bincount(part)[train.labels] for part in (train.weight, weight))
    return train._replace(weight=weight * before / after)


def noise_rate(
    logits: Tensor, base: Tensor, labels: Tensor, weight: Tensor
) -> tuple[float, Tensor]:
    """The likeliest share of labels with a random other class, and each one's chance to be sound.

    The ``logits`` have not seen their labels. Their temperature around ``base`` is fitted too.
    """
    rates, logs = torch.linspace(0, 0.4, 21)[:, None, None], torch.linspace(-1, 1.4, 25)
    probs = ((base + log.exp() * (logits - base)).softmax(dim=1) for log in logs)
    right = torch.stack([part[torch.arange(len(labels)), labels] for part in probs])
    sound = (1 - rates) * right
    either = sound + rates * (1 - right) / (logits.shape[1] - 1)
    merits = (weight * either.log()).sum(dim=2) - (logs / TEMPERATURE_WIDTH).square() / 2
    rate, temperature = divmod(int(merits.argmax()), len(logs))
    return float(rates[rate]), (sound / either)[rate, temperature]
