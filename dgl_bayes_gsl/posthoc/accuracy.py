"""How often a user's classifier is right at unlabelled nodes, as far as its training labels tell.

A linear surrogate gives the better estimate for a network that is no better than it is, since it is
calibrated on every label and predicts thousands of nodes. A better network needs retrained copies.
"""

import warnings
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from dgl_bayes_gsl.data import Labelled
from dgl_bayes_gsl.likelihoods import Classes
from dgl_bayes_gsl.posthoc.retraining import TOLERANCE
from dgl_bayes_gsl.posthoc.surrogate import Surrogate
from dgl_bayes_gsl.training.cross_validation import (
    LEAST_LABELS,
    STANDARD_ERRORS,
    ErrorEstimate,
    Fold,
    Refit,
    cross_validated,
    error_of,
    fitted_and_memorised,
    folds,
    guessing_error,
    out_of_fold,
)

# Beside the surrogate, the network's own confidence is worth this many labels.
_OWN_WORTH = 30
# A network that keeps this share of its doubt at its training nodes is not just overtrained.
_KEPT_DOUBT = 0.25


@dataclass(frozen=True)
class AccuracyEstimator:
    """The accuracy of every node's ``logits`` at the unlabelled ``ids`` of the ``surrogate``."""

    logits: Tensor
    train: Labelled
    ids: Tensor
    surrogate: Surrogate

    def estimate(self, refit: Refit, n_weights: int) -> float:
        error = self._by_surrogate()
        needs_copies = len(self.train.ids) >= LEAST_LABELS and not self._surrogate_suffices()
        if needs_copies and (found := self._folds(refit)):
            error = error.lerp(error.minimum(self._by_copies(found)), self._trust(found))
        # A network with fewer weights than labels cannot have learnt them by heart.
        freedom = min(1, n_weights / len(self.train.ids))
        return 1 - float(self.fitted.lerp(error.maximum(self.fitted), freedom))

    @cached_property
    def fitted(self) -> Tensor:
        """The network's error on its training labels."""
        return error_of(self.logits[self.train.ids], self.train, self._classes).error

    @cached_property
    def _classes(self) -> Classes:
        return Classes(self.logits.shape[1]).to(self.logits)

    @cached_property
    def _claim(self) -> Tensor:
        return self._classes.claimed(self.logits[None, self.ids])

    def _by_surrogate(self) -> Tensor:
        """The surrogate's mean probability of another class, drawn towards the network's claim."""
        claim, n_labels = self._claim, len(self.train.ids)
        predicted = self.logits[self.ids].argmax(dim=1, keepdim=True)
        error = 1 - self.surrogate.probs.gather(1, predicted).mean(dim=0)
        doubt = (error * (1 - error) / n_labels).clamp(min=0).sqrt()
        error += ((claim - error) * _OWN_WORTH / (n_labels + _OWN_WORTH)).clamp(-doubt, doubt)
        if error <= claim:
            return error
        kept = (self._classes.claimed(self.logits[None, self.train.ids]) / claim).nan_to_num()
        return ErrorEstimate(error, doubt * (kept / _KEPT_DOUBT).clamp(max=1)).correct(claim)

    def _surrogate_suffices(self) -> bool:
        """Whether it halves the error of guessing, and is as good as the network claims to be."""
        error, doubt = error_of(self.surrogate.left_out, self.surrogate.train, self._classes)
        is_strong = error <= guessing_error(self.train, self._classes) / 2
        return bool(is_strong and error - doubt <= self._claim)

    def _folds(self, refit: Refit) -> list[Fold]:
        """Train copies for as long as they may yet beat the surrogate."""
        found: list[Fold] = []
        try:
            for fold in folds(refit, self.train, self.ids, self._classes):
                found.append(fold)
                if self._lead(found) < (-STANDARD_ERRORS if len(found) == 1 else 0):
                    break
        except (RuntimeError, TypeError, ValueError) as error:
            warnings.warn(
                "A copy of gnn could not be trained, so a linear model judges it alone, and may "
                f"leave it too unsure. Pass a val_mask instead. {error}",
                stacklevel=1,
            )
        return found

    def _lead(self, found: list[Fold]) -> float:
        """By how many standard errors the copies beat the surrogate, on labels that both lacked."""
        outputs, held_out = out_of_fold(found)
        predicted = self.surrogate.train.ids
        shared = torch.isin(held_out.ids, predicted)
        linear = self.surrogate.left_out[torch.searchsorted(predicted, held_out.ids[shared])]
        numbers = self._classes.as_numbers(held_out.labels[shared])
        theirs, ours = (self._classes.errors(part, numbers) for part in (linear, outputs[shared]))
        gain, doubt = ErrorEstimate.of(theirs - ours, held_out.weight[shared])
        return float((gain / doubt).nan_to_num())

    def _shortfall(self, found: list[Fold]) -> Tensor:
        """What the copies have failed to learn of the network's fit, if they are not memorising."""
        seen, memorised = fitted_and_memorised(found, self._classes)
        shortfall = seen - self.fitted
        return shortfall * (shortfall > TOLERANCE + memorised)

    def _by_copies(self, found: list[Fold]) -> Tensor:
        error, doubt = cross_validated(found, self.logits[self.ids], self._classes)
        # The copies had another recipe, so what was added for their fewer labels is in doubt too.
        doubt = doubt.hypot(error - error_of(*out_of_fold(found), self._classes).error)
        return ErrorEstimate(error - self._shortfall(found), doubt).correct(self._claim)

    def _trust(self, found: list[Fold]) -> float:
        """The probability that the network is better than the surrogate."""
        lead = torch.tensor(self._lead(found))
        return 1.0 if self._shortfall(found) else float(torch.special.ndtr(lead))
