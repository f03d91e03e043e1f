"""A learner's fit, repeated from new weights without each fold of its labels."""

import math
import warnings
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from dgl_bayes_gsl.data import Inputs, Labelled, Targets
from dgl_bayes_gsl.randomness import lent
from dgl_bayes_gsl.training.copies import untrained
from dgl_bayes_gsl.training.cross_validation import (
    ErrorEstimate,
    Fold,
    fitted_and_memorised,
    folds,
)
from dgl_bayes_gsl.training.options import Settings

# A quick fit has this share of the epochs, at this many times the learning rate.
_QUICK_SHARE, _QUICK_PACE = 0.2, 2.0


@dataclass(frozen=True)
class LearnerRefit:
    """Trains copies of ``model``. What is not ``trained``, such as ``LAG``'s scorer, stays fixed.

    Each of several processes does all the work, so that none can wait for another in vain.
    """

    model: Any
    trained: list[Tensor]
    inputs: Inputs
    settings: Settings

    def folds(self, train: Labelled, ids: Tensor, fitted: ErrorEstimate) -> list[Fold]:
        """Train quickly, unless that stays too far from the model's own training error."""
        whole, likelihood = replace(self.settings, distributed=False), self.model.likelihood
        epochs, lr = math.ceil(_QUICK_SHARE * whole.epochs), _QUICK_PACE * whole.lr
        quick = replace(whole, epochs=epochs, lr=lr)
        found = list(folds(partial(self._outputs, quick), train, ids, likelihood))
        if found:
            seen, memorised = fitted_and_memorised(found, likelihood)
            # Longer training adds little to copies that are mostly memorising already.
            if seen.sum() <= (fitted.error + fitted.doubt + memorised / 2).sum():
                return found
        return list(folds(partial(self._outputs, whole), train, ids, likelihood))

    def _outputs(self, settings: Settings, train: Labelled, ids: Tensor) -> Tensor:
        with lent(self.model.options.has_own_code):
            return self._trained(settings, train, ids)

    def _trained(self, settings: Settings, train: Labelled, ids: Tensor) -> Tensor:
        twin = untrained(self.model, self.trained)
        train = train._replace(weight=train.weight / train.weight.mean())
        with torch.enable_grad(), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # The fit itself has given any that concern the user.
            fit = twin._begin(self.inputs, Targets(train, None, len(self.inputs.feat)), settings)
            for epoch in range(1, settings.epochs + 1):
                twin.train()
                fit.epoch(epoch)
        twin.eval()
        return fit._outputs(ids)
