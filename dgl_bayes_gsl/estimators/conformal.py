"""Sets and intervals that are just wide enough for the held-out labels."""

import math
import numbers
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from dgl_bayes_gsl.estimators.fitted import Verdict
from dgl_bayes_gsl.estimators.kinds import Kind

_ROUNDING = 1e-9


def sets(
    kind: Kind, verdict: Verdict, outputs: Tensor, coverage: float, classes: Sequence[Any] | None
) -> Tensor:
    """``(N, C)`` flags that hold all of a node's labels. Given their names, ``classes`` each do."""
    is_true = kind.numbers(verdict.labels) > 0
    held, surprises = (
        -kind.likelihood.predict(part.double()) for part in (verdict.outputs, outputs)
    )
    if classes is None:
        limit = quantile(held.where(is_true, -1).amax(dim=1), coverage)
    else:
        columns = zip(held.T, is_true.T, classes, strict=True)
        limit = torch.stack(
            [quantile(s[own], coverage, f" of {name!r}") for s, own, name in columns]
        )
    return (surprises <= limit).scatter(1, surprises.argmin(dim=1, keepdim=True), True)


def half_widths(verdict: Verdict, variance: Tensor, coverage: float) -> Tensor:
    """``(N, C)``, for nodes at which the process expects this ``(N, 1)`` variance."""
    return quantile(_errors(verdict), coverage) * variance.sqrt()


def deviations(verdict: Verdict, variance: Tensor) -> Tensor:
    """The process's, at the size of the held-out errors. Its own counts as one more of those."""
    errors = _errors(verdict)
    return (variance * (errors.square().sum(dim=0) + 1) / (len(errors) + 1)).sqrt()


def quantile(scores: Tensor, coverage: float, whose: str = "") -> Tensor:
    """What a new score, exchangeable with these, stays within with probability ``coverage``."""
    if isinstance(coverage, numbers.Real):
        coverage = round(float(coverage), 7)  # In float32, 0.8 is a little more than that.
    if not (isinstance(coverage, float) and 0 < coverage < 1):
        raise ValueError(f"coverage must lie between 0 and 1, such as 0.9, not {coverage!r}.")
    rank = max(1, math.ceil((len(scores) + 1) * coverage - _ROUNDING))
    if rank > len(scores):
        needed = math.ceil(coverage / (1 - coverage) - _ROUNDING)
        raise ValueError(
            f"coverage={coverage} needs {needed} held-out labels{whose}, and the fit has "
            f"{len(scores)}. Label more nodes, or ask for less."
        )
    return scores.kthvalue(rank, dim=0).values


def _errors(verdict: Verdict) -> Tensor:
    return (verdict.outputs - verdict.labels).abs() / verdict.variance.sqrt()
