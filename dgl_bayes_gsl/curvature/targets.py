"""Targets and likelihoods in the form that laplace-torch takes."""

from typing import Any

import laplace.likelihoods
import torch
from torch import Tensor

from dgl_bayes_gsl.checks import check_finite
from dgl_bayes_gsl.data import Labelled, as_data
from dgl_bayes_gsl.likelihoods import Classes, Likelihood


class Adapted(laplace.likelihoods.Likelihood):
    """One of the learners' likelihoods. A target is a row that ends with its weight."""

    name = "adapted"

    def __init__(self, likelihood: Likelihood, like: Tensor) -> None:
        self._likelihood, self._like = likelihood, like

    def distribution(self, f: Tensor) -> Any:
        return self._likelihood.distribution(f)

    def loss(self, f: Tensor, y: Tensor) -> Tensor:
        labels = y[:, :-1].to(self._like).reshape(-1, *self._like.shape[1:])
        return -(self._likelihood.log_prob(f, labels) * y[:, -1]).sum()

    def times_root(self, outputs: Tensor, targets: Tensor, vectors: Tensor) -> Tensor:
        return self._likelihood.times_root(outputs, vectors) * targets[:, -1, None, None].sqrt()


def for_laplace(likelihood: Likelihood, labelled: Labelled) -> tuple[Any, Tensor]:
    """laplace-torch's likelihood and targets. Its own, where that will do, suits any backend."""
    _, labels, weight = labelled
    if type(likelihood) is Classes and (weight == 1).all():
        return "classification", labels
    rows = labels.reshape(len(labels), labels.shape[1:].numel()).to(weight)
    return Adapted(likelihood, labels), torch.cat([rows, weight[:, None]], dim=1)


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
