"""Sets and intervals that are just wide enough for the held-out labels."""

import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from dgl_bayes_gsl.likelihoods import Checkable, WarpedValues

_ROUNDING = 1e-9


@dataclass(frozen=True)
class Conformal:
    """Held-out labels, with what a stack that had not seen them predicted.

    Attributes:
        scale: ``(n, 1)`` or ``(n, C)``, the size that each error was expected to have.
        importance: Under 1 for training labels that are less like the nodes to predict than the
            validation labels are, or the other way round.
        caution: How many times as large as on these labels the error may be at those nodes, if
            the labels are no random sample of them.
        n_residuals: How many quantiles of the errors stand for them all in a mean.
    """

    labels: Tensor
    outputs: Tensor
    scale: Tensor
    importance: Tensor
    caution: float = 1.0
    n_residuals: int = 128

    def decide(self, outputs: Tensor, scale: Tensor, likelihood: Checkable) -> Tensor:
        """The likeliest labels, or the values' means."""
        if isinstance(likelihood, WarpedValues):
            return self.moments(outputs, scale, likelihood)[0]
        return likelihood.decide(outputs)

    def sets(
        self, outputs: Tensor, likelihood: Checkable, coverage: float, classes: Sequence[Any] | None
    ) -> Tensor:
        """``(N, C)`` flags that hold a node's labels. Given the ``classes``, they do in each."""
        is_true = likelihood.as_numbers(self.labels) > 0
        held, scores = (-likelihood.predict(part.double()) for part in (self.outputs, outputs))
        if classes is None:
            worst = held.where(is_true, -1).amax(dim=1)
            limit = quantile(worst, self.importance, coverage, self.caution)
        else:
            columns = zip(held.T, is_true.T, classes, strict=True)
            limit = torch.stack(
                [
                    quantile(s[own], self.importance[own], coverage, self.caution, f" of {name!r}")
                    for s, own, name in columns
                ]
            )
        return (scores <= limit).scatter(1, scores.argmin(dim=1, keepdim=True), True)

    def intervals(
        self, outputs: Tensor, scale: Tensor, likelihood: WarpedValues, coverage: float
    ) -> tuple[Tensor, Tensor]:
        """The low and the high ends, in the targets' units."""
        columns = self._residuals(likelihood).abs().T
        limits = torch.stack([quantile(part, self.importance, coverage) for part in columns])
        half = scale * limits * self.caution**0.5
        low, high = (likelihood.in_target_units(outputs + side * half) for side in (-1, 1))
        return low, high

    def moments(
        self, outputs: Tensor, scale: Tensor, likelihood: WarpedValues
    ) -> tuple[Tensor, Tensor]:
        """The means and the standard deviations, in the targets' units."""
        errors = self._residuals(likelihood), self.n_residuals, self.labels
        means, deviations = likelihood.moments(outputs, scale, *errors)
        deviations = deviations * self.caution**0.5
        if likelihood.origin.isnan().all() or len(self.labels) < 2:
            return means, deviations
        # The errors' shape varies with the prediction, so smearing has a bias to remove.
        least, shares = self.labels.amin(dim=0), self.importance.double()
        held_out = likelihood.moments(self.outputs, self.scale, *errors)[0]
        factor = (shares @ (self.labels - least)) / (shares @ (held_out - least).clamp(min=0))
        corrected = means + (means - least).clamp(min=0) * (factor.nan_to_num(1, 1) - 1)
        return means.where(
            likelihood.origin.isnan(), corrected.minimum(likelihood.high)
        ), deviations

    def _residuals(self, likelihood: Checkable) -> Tensor:
        return (likelihood.as_numbers(self.labels).to(self.outputs) - self.outputs) / self.scale


def likeliest(probs: Tensor, coverage: float) -> Tensor:
    """Flags for all but the least likely outputs, which add up to at most ``1 - coverage``."""
    ascending, order = probs.sort(dim=1)
    return torch.empty_like(probs, dtype=torch.bool).scatter(
        1, order, ascending.cumsum(dim=1) > 1 - coverage
    )


def quantile(
    scores: Tensor, importance: Tensor, coverage: float, caution: float = 1, whose: str = ""
) -> Tensor:
    """What a new score of importance 1 stays within, with probability ``coverage``.

    It does so even if it exceeds any limit ``caution`` times as often as these scores do.
    """
    if isinstance(coverage, numbers.Real):
        coverage = round(float(coverage), 7)  # In float32, 0.8 is a little more than that.
    if not (isinstance(coverage, float) and 0 < coverage < 1):
        raise ValueError(f"coverage must lie between 0 and 1, such as 0.9, not {coverage!r}.")
    needed = max(1, math.ceil(coverage / (1 - coverage) - _ROUNDING))
    if len(scores) < needed:
        raise ValueError(
            f"coverage={coverage} needs {needed} held-out labels{whose}, and the fit has "
            f"{len(scores)}. Label more nodes, or ask for less."
        )
    ascending, order = scores.sort()
    reached = importance[order].double().cumsum(dim=0)
    rank = torch.searchsorted(
        reached, (reached[-1] + 1) * (1 - (1 - coverage) / caution) - _ROUNDING
    )
    if caution > 1 and rank == len(scores):  # Too few scores to say how large the rest may be.
        return ascending.new_tensor(math.inf)
    return ascending[rank.clamp(max=len(scores) - 1)]
