"""Targets and likelihoods in the form that laplace-torch takes."""

from typing import Any

import laplace.likelihoods
import torch
from torch import Tensor

from dgl_bayes_gsl.checks import as_tensor, check_finite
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


def read_targets(likelihood: Any, targets: Any) -> Tensor:
    """``targets`` in the shape that one of laplace-torch's likelihoods takes."""
    targets = as_targets(targets, isinstance(likelihood, laplace.likelihoods.CategoricalLikelihood))
    is_binary = isinstance(likelihood, laplace.likelihoods.BernoulliLikelihood)
    if is_binary and ((targets < 0) | (targets > 1)).any():
        raise ValueError("Under the Bernoulli likelihood, targets must lie between 0 and 1.")
    if is_binary or likelihood.predictive_likelihood.is_gaussian:
        rows = targets.reshape(len(targets), targets.shape[1:].numel())
        return rows if rows.is_floating_point() else rows.double()
    return targets


def read_weights(weights: Any, count: int, name: str, of: str) -> Tensor:
    """``count`` weights, which must be finite and not negative."""
    weights = as_tensor(weights, name)
    if weights.shape not in ((count,), (count, 1)):
        raise ValueError(
            f"{name} must hold one weight for each of {count} {of}, "
            f"not have shape {tuple(weights.shape)}."
        )
    if not (weights.isfinite() & (weights >= 0)).all():
        raise ValueError(f"{name} must be finite and not negative.")
    return weights.flatten()


def sample_losses(likelihood: Any, outputs: Tensor, targets: Tensor) -> Tensor:
    """``(S,)`` terms of ``likelihood.loss``. Only laplace-torch's own give them all at once."""
    if type(likelihood).__module__ != laplace.likelihoods.__name__:
        return torch.stack(list(map(likelihood.loss, outputs.split(1), targets.split(1))))
    likelihood.check_targets(outputs, targets)
    return likelihood.loss_fn("none").to(outputs)(outputs, targets).view(len(outputs), -1).sum(1)
