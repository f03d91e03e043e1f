"""Targets and likelihoods in the form that laplace-torch takes."""

from typing import Any

import laplace.likelihoods
from torch import Tensor

from dgl_bayes_gsl.checks import check_finite
from dgl_bayes_gsl.data import Labelled, as_data
from dgl_bayes_gsl.likelihoods import Classes, Likelihood


class Adapted(laplace.likelihoods.Likelihood):
    """One of the learners' likelihoods."""

    name = "adapted"

    def __init__(self, likelihood: Likelihood) -> None:
        self._likelihood = likelihood

    def distribution(self, f: Tensor) -> Any:
        return self._likelihood.distribution(f)

    def times_root(self, outputs: Tensor, targets: Tensor, vectors: Tensor) -> Tensor:
        return self._likelihood.times_root(outputs, vectors)


def for_laplace(likelihood: Likelihood, labelled: Labelled) -> tuple[Any, Tensor]:
    """laplace-torch's likelihood and targets. Its own, if it has one, suits any backend."""
    return "classification" if type(likelihood) is Classes else Adapted(likelihood), labelled.labels


def as_targets(targets: Any, are_classes: bool) -> Tensor:
    """Finite targets. Class indices become ``(S,)`` int64; class probabilities stay as they are."""
    targets = as_data(targets, "targets")
    check_finite("targets", targets)
    if not are_classes or targets.shape[1:] not in ((), (1,)):
        return targets
    classes = targets.flatten().long()
    if (classes != targets.flatten()).any():
        raise ValueError("targets must be whole numbers to be classes. Is this a regression?")
    return classes
