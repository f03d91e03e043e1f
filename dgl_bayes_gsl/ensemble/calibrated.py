"""A stack together with what turns its outputs into sets and intervals."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from dgl_bayes_gsl.ensemble.conformal import Conformal
from dgl_bayes_gsl.ensemble.noise import LocalNoise
from dgl_bayes_gsl.ensemble.out_of_fold import OutOfFold
from dgl_bayes_gsl.ensemble.stack import Stack
from dgl_bayes_gsl.likelihoods import WarpedValues


@dataclass(frozen=True)
class CalibratedStack:
    """``noise`` is None unless the targets are values."""

    stack: Stack
    conformal: Conformal
    noise: LocalNoise | None

    @classmethod
    def fit(cls, found: OutOfFold, names: Sequence[str], is_inductive: bool = False) -> Self:
        """Of these members, for the fitted graph or for any other."""
        outputs, (labels, _, folds, _) = found.stacked(names, is_inductive), found.held_out
        task, scale, noise = found.task, found.variance.sqrt(), None
        if isinstance(task.likelihood, WarpedValues) and len(folds.unique()) > 1:
            residuals = (task.likelihood.as_numbers(labels).float() - outputs) / scale

            def fitted_on(rows: Tensor) -> LocalNoise:
                return LocalNoise.fit(
                    task.features, found.ids[rows], outputs[rows], residuals[rows], task.seed
                )

            noise, factors = fitted_on(folds >= 0), torch.empty_like(outputs)
            for fold in folds.unique():
                rows = folds == fold
                factors[rows] = fitted_on(~rows)(task.features, found.ids[rows], outputs[rows])
            scale = scale * factors
        conformal = Conformal(labels, outputs, scale, found.worth)
        return cls(found.stack(names, is_inductive), conformal, noise)

    def with_caution(self, caution: float) -> Self:
        return replace(self, conformal=replace(self.conformal, caution=caution))
