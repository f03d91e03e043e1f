"""A trained network's error at unlabelled nodes, from copies that each lack a fold of its labels.

The network has seen its labels, so they cannot judge it, and another kind of model may be far
better or far worse. Only a copy that is trained without a label can say how it does on that label.
"""

import copy
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from dgl_bayes_gsl.data import Labelled
from dgl_bayes_gsl.likelihoods.base import Checkable
from dgl_bayes_gsl.training.copies import own_randomness

_FOLDS = 5
#: Fewer labels than this cannot be cross-validated.
LEAST_LABELS = 20
# No further copy is trained once so many labels have been held out, and none is scored on more.
_ENOUGH_LABELS, _MOST_LABELS = 500, 4096
_SHUFFLES = 16
#: A claim stands unless it is this many standard errors from the estimate.
STANDARD_ERRORS = 1.5
# A simpler model supports a claim within so many standard errors or this share of guessing's error,
# but only within this share of what it gains on guessing.
_NEAR_ERRORS, _NEAR_SHARE, _SHARE_OF_SKILL = 3.0, 0.07, 1 / 3

#: Trains a copy on these labels, and returns its outputs at these nodes.
Refit = Callable[[Labelled, Tensor], Tensor]


class ErrorEstimate(NamedTuple):
    """An error rate, or each output's mean squared error, and its standard error."""

    error: Tensor
    doubt: Tensor

    @classmethod
    def of(cls, errors: Tensor, weight: Tensor) -> "ErrorEstimate":
        """Average the nodes' ``(n, K)`` errors."""
        shares = weight.double() / weight.double().sum()
        mean = shares @ errors.double()
        return cls(mean, (shares.square() @ (errors - mean).square()).sqrt())

    def at_least(self, error: Tensor) -> "ErrorEstimate":
        return self._replace(error=self.error.maximum(error))

    def supports(self, claim: Tensor, guessing: Tensor) -> bool:
        """Whether this error, a simpler model's, is so near ``claim`` that no copy need be trained.

        The less that model beats ``guessing``, the less it can say about a network.
        """
        tolerance = (_NEAR_ERRORS * self.doubt).maximum(_NEAR_SHARE * guessing)
        tolerance = tolerance.minimum(_SHARE_OF_SKILL * (guessing - self.error))
        return bool(((claim - self.error).abs() <= tolerance).all())

    def correct(self, claim: Tensor) -> Tensor:
        """Move ``claim`` to this error: not at all within the noise, and fully far beyond it.

        This is Breiman's non-negative garrote, which has no jump where the noise ends.
        """
        gap = self.error - claim
        share = 1 - (STANDARD_ERRORS * self.doubt / gap).square().nan_to_num(1)
        return claim + gap * share.clamp(min=0)


def error_of(outputs: Tensor, labelled: Labelled, likelihood: Checkable) -> ErrorEstimate:
    """Measure the error of the ``labelled`` nodes' outputs."""
    errors = likelihood.errors(likelihood.guesses(outputs), likelihood.as_numbers(labelled.labels))
    return ErrorEstimate.of(errors, labelled.weight)


def guessing_error(labelled: Labelled, likelihood: Checkable) -> Tensor:
    """Measure the error of the best prediction that is the same for every node."""
    numbers, weight = likelihood.as_numbers(labelled.labels).double(), labelled.weight.double()
    mean = weight @ numbers / weight.sum()
    return ErrorEstimate.of(likelihood.errors(mean.expand_as(numbers), numbers), weight).error


class Fold(NamedTuple):
    """What one copy predicts.

    Attributes:
        held_out: The labels that it lacked.
        outputs: Its outputs at their nodes.
        unlabelled: Those at the unlabelled nodes.
        fitted: Its error on the labels that it had.
    """

    held_out: Labelled
    outputs: Tensor
    unlabelled: Tensor
    fitted: Tensor


def folds(refit: Refit, train: Labelled, ids: Tensor, likelihood: Checkable) -> Iterator[Fold]:
    """Train one copy after another, each without a fold that has its share of every class."""
    n_labels = len(train.ids)
    order = torch.randperm(n_labels, generator=torch.Generator().manual_seed(0)).to(train.ids)
    order = order[likelihood.as_numbers(train.labels).argmax(dim=1)[order].argsort(stable=True)]
    fold_of = order.argsort() % _FOLDS
    for fold in range(min(_FOLDS, math.ceil(_FOLDS * _ENOUGH_LABELS / n_labels))):
        rest = train.where(fold_of != fold)
        held_out, seen = train.where(fold_of == fold).some(_MOST_LABELS), rest.some(_MOST_LABELS)
        parts = held_out.ids, ids, seen.ids
        try:
            with own_randomness(fold, ids.device):
                outputs = refit(rest, torch.cat(parts)).split([len(part) for part in parts])
        except FloatingPointError:  # A copy that diverges says nothing about the network.
            continue
        yield Fold(held_out, outputs[0], outputs[1], error_of(outputs[2], seen, likelihood).error)


def out_of_fold(found: list[Fold]) -> tuple[Tensor, Labelled]:
    """Join the copies' outputs for the labels that they lacked, and those labels."""
    parts = zip(*(fold.held_out for fold in found), strict=True)
    return torch.cat([fold.outputs for fold in found]), Labelled(*map(torch.cat, parts))


def fitted_and_memorised(found: list[Fold], likelihood: Checkable) -> tuple[Tensor, Tensor]:
    """Measure the copies' training error, and how much more they err on the labels they lacked."""
    fitted = torch.stack([fold.fitted for fold in found]).mean(dim=0)
    return fitted, (error_of(*out_of_fold(found), likelihood).error - fitted).clamp(min=0)


def cross_validated(found: list[Fold], outputs: Tensor, likelihood: Checkable) -> ErrorEstimate:
    """Estimate the error of the network whose ``outputs`` at the unlabelled nodes are given."""
    unseen, held_out = out_of_fold(found)
    measured = error_of(unseen, held_out, likelihood)
    # What the copies gain on chance may be luck.
    error = measured.correct(_chance_error(unseen, held_out, likelihood))
    # Unlabelled nodes may be easier or harder, which the calibrated copies' confidence tells.
    calibrated = copy.deepcopy(likelihood)
    calibrated.claim(unseen[None], error)
    unlabelled = torch.cat([fold.unlabelled for fold in found])
    error = error + calibrated.claimed(unlabelled[None]) - calibrated.claimed(unseen[None])
    # The network had more labels. Where it differs from a copy, that counts as far as they teach.
    guesses = likelihood.guesses(outputs).repeat(len(found), 1)
    differences = likelihood.errors(likelihood.guesses(unlabelled), guesses).mean(dim=0)
    guessing = guessing_error(held_out, likelihood)
    skill = (1 - error / guessing).nan_to_num().clamp(min=0)
    error = (error - skill * differences / 2).maximum(error / 2)
    # No mistake among these labels does not rule one out.
    return ErrorEstimate(error, measured.doubt).at_least(guessing / len(held_out.ids))


def _chance_error(outputs: Tensor, labelled: Labelled, likelihood: Checkable) -> Tensor:
    """Measure the error of these outputs once they are shuffled among the nodes."""
    generator = torch.Generator().manual_seed(0)
    orders = (torch.randperm(len(outputs), generator=generator) for _ in range(_SHUFFLES))
    return torch.stack([error_of(outputs[o], labelled, likelihood).error for o in orders]).mean(0)
