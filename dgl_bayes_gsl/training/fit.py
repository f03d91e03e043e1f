"""What happens in an epoch of any learner: its steps, their loss, and the validation."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from dgl_bayes_gsl.data import Inputs, Targets
from dgl_bayes_gsl.distributed import average_gradients, mean_over_processes
from dgl_bayes_gsl.likelihoods.base import Checkable, Guide
from dgl_bayes_gsl.training.baseline import RidgeBaseline
from dgl_bayes_gsl.training.consistency import Consistency
from dgl_bayes_gsl.training.cross_validation import (
    LEAST_LABELS,
    ErrorEstimate,
    cross_validated,
    guessing_error,
)
from dgl_bayes_gsl.training.degenerate import warn_if_degenerate
from dgl_bayes_gsl.training.options import Settings
from dgl_bayes_gsl.training.refit import LearnerRefit
from dgl_bayes_gsl.training.steps import Step, Steps

Record = dict[str, float]

#: The nodes on which a finished fit is looked at.
SURVEYED_NODES = 4096
# Calibration holds every draw of the validation outputs.
_MAX_VALIDATION_ENTRIES = 2**20
# A network can fit about this many labels for each input, and counts as having this many more.
_LABELS_PER_INPUT, _HIDDEN_INPUTS = 4, 8


class Fit(ABC):
    """One fit, which climbs the likelihood, a model's prior and the consistency term.

    It works on a network's outputs before calibration. Epochs count from 1.

    Args:
        model: The learner.
        targets: The labels.
        settings: The fit's.
        n_draws: The draws that a step averages.
    """

    #: The figures on the progress bar.
    shown: Sequence[str] = ("loss",)
    # Over the network's parameters, and what its loss is multiplied by.
    _optimiser: torch.optim.Optimizer
    _unit = 1.0
    # As the user gave them.
    _feat: Tensor
    # What calibrated a fit without validation labels, and the nodes and outputs that it surveyed.
    _guided: tuple[Guide, Tensor, Tensor] | None = None

    def __init__(self, model: Any, targets: Targets, settings: Settings, n_draws: int = 1) -> None:
        self._model, self._likelihood = model, copy.deepcopy(model.likelihood)
        self._likelihood.scale.fill_(1)
        self._targets, self._settings, self._steps = targets, settings, Steps(targets, settings)
        warm_up = max(1, settings.epochs * len(self._steps) * n_draws // 2)
        terms = len(targets.train.ids), settings.consistency, warm_up
        self._consistency = Consistency(*terms, likelihood=self._likelihood)
        # What the rule for keeping an epoch remembers.
        self._best = -math.inf

    @abstractmethod
    def _draws(self, ids: Tensor | None) -> Iterator[tuple[Tensor, Tensor | float]]:
        """Draws of the training outputs of these nodes, or of all, each with a log prior."""

    @abstractmethod
    def _outputs(self, ids: Tensor) -> Tensor:
        """The outputs of these nodes, without noise."""

    @abstractmethod
    def _figures(self, epoch: int) -> Record:
        """What the model adds to this epoch's record."""

    @abstractmethod
    def keeps(self, record: Record) -> bool:
        """Whether to end in this epoch's state, unless a later one is kept. Asked once an epoch."""

    @abstractmethod
    def _make_baseline(self) -> RidgeBaseline:
        """On the features as they are scaled, and the given graph."""

    def _posterior_outputs(self, ids: Tensor) -> Tensor:
        """``(S, n, C)`` draws, whose predictions the model averages."""
        return self._outputs(ids)[None]

    def _match_posterior(self) -> None:
        """Calibrate without any label, if the model can."""
        return

    def epoch(self, epoch: int) -> Record:
        self._optimiser.param_groups[0]["lr"] = self._settings.lr_at(epoch)
        losses = [self._step(step) for step in self._steps]
        with torch.no_grad():
            return {"loss": sum(losses) / len(losses)} | self._figures(epoch)

    @torch.no_grad()
    def finish(self) -> None:
        """Calibrate the state that the fit ended with, and warn if it is of no use."""
        likelihood, (train, validation, _) = self._likelihood, self._targets
        with self._model.options.seeded():  # Sampling must not move the user's generator.
            ids = self._targets.some_unlabelled(SURVEYED_NODES)
            outputs, train = self._outputs(ids), train.some(SURVEYED_NODES)
            warn_if_degenerate(self._feat, train, self._outputs(train.ids), outputs, likelihood)
        if self._settings.calibrate and validation is not None:
            ids, labels, weight = validation.some(_MAX_VALIDATION_ENTRIES // likelihood.n_outputs)
            likelihood.calibrate(self._posterior_outputs(ids), labels, weight)
        elif self._settings.calibrate:
            self._match_posterior()
            if self._model.options.is_guided:
                self._guided = self._guide(), ids, outputs
                likelihood.learn_from(outputs, self._guided[0])
        self._adopt_calibration(outputs)

    @torch.no_grad()
    def cross_validate(self, inputs: Inputs) -> None:
        """After ``finish`` without validation labels, check the error that calibration claims."""
        likelihood, train = self._likelihood, self._targets.train
        is_due = self._model.options.is_cross_validated and len(train.ids) >= LEAST_LABELS
        if not (is_due and self._guided and isinstance(likelihood, Checkable)):
            return
        (guide, ids, outputs), guessing = self._guided, guessing_error(train, likelihood)
        linear, fitted = (
            ErrorEstimate.of(likelihood.errors(guesses, guide.numbers), guide.weight)
            for guesses in (guide.left_out, likelihood.guesses(guide.fitted))
        )
        if not guessing.any() or linear.supports(likelihood.claimed(outputs[None]), guessing):
            return
        estimate, ids = fitted, ids[: _MAX_VALIDATION_ENTRIES // likelihood.n_outputs]
        if (fitted.error < guessing - fitted.doubt).any():  # Otherwise it has memorised nothing.
            trained = [p for group in self._optimiser.param_groups for p in group["params"]]
            refit = LearnerRefit(self._model, trained, inputs, self._settings)
            if not (found := refit.folds(train, ids, fitted)):
                return
            estimate = cross_validated(found, outputs[: len(ids)], likelihood)
        with self._model.options.seeded():
            draws = self._posterior_outputs(ids)
        claim = likelihood.claimed(draws)
        if not (error := estimate.at_least(fitted.error).correct(claim)).equal(claim):
            likelihood.claim(draws, error)
            self._adopt_calibration(outputs)

    def after_epoch(self, epoch: int) -> None:
        """Work that follows the callback, and is no part of this epoch's kept state."""
        return

    def state_dict(self) -> dict[str, Any]:
        """What a resumed fit needs beside the model's own state."""
        return {
            "optimiser": self._optimiser.state_dict(),
            "consistency": self._consistency.state_dict(),
            "best": self._best,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Take up a ``state_dict``, whose tensors are on the CPU. The model is restored first."""
        self._optimiser.load_state_dict(state["optimiser"])
        self._consistency.load_state_dict(state["consistency"])
        self._best = state["best"]

    def _adopt_calibration(self, outputs: Tensor) -> None:
        self._likelihood.survey(outputs)
        self._model.likelihood.load_state_dict(self._likelihood.state_dict())

    def _guide(self) -> Guide:
        baseline, n_inputs = self._make_baseline(), self._model.options.n_inputs + _HIDDEN_INPUTS
        freedom = min(1, _LABELS_PER_INPUT * n_inputs / len(self._targets.train.ids))
        fitted = self._outputs(baseline.train.ids)
        return Guide(fitted, baseline.best, baseline.targets, baseline.train.weight, freedom)

    def _step(self, step: Step) -> float:
        return descend(self._optimiser, self._loss(step), self._settings.distributed)

    def _loss(self, step: Step) -> Tensor:
        gains = []
        for outputs, log_prior in self._draws(step.ids):
            gain = step.labelled.log_likelihood(self._likelihood, outputs[step.labelled.ids])
            if step.sampled is not None:
                (rows, places), sizes = step.sampled, (self._steps.n_sampled, self._targets.n_nodes)
                gain = gain + self._consistency.of_part(outputs[rows], places, *sizes)
            elif self._settings.consistency > 0:
                gain = gain + self._consistency(outputs)
            gains.append(self._steps.weight * gain + log_prior)
        return -self._unit * torch.stack(gains).mean()

    def _validate(self, is_due: bool = True) -> Record:
        if self._targets.validation is None:
            return {}
        validation, likelihood = self._targets.validation, self._likelihood
        ids, labels, _ = validation
        figures = torch.full((2,), math.nan, dtype=torch.float64, device=ids.device)
        if is_due:
            outputs = self._outputs(ids)
            figures[0] = -validation.log_likelihood(likelihood, outputs) / len(ids)
            figures[1] = likelihood.score(outputs, labels)
        if self._settings.distributed:  # Every process must keep the same epoch.
            figures = mean_over_processes(figures)
        return dict(
            zip(("val_loss", f"val_{likelihood.score_name}"), figures.tolist(), strict=True)
        )


def fused_adam(parameters: Sequence[Tensor], **options: Any) -> torch.optim.Adam:
    """Adam in one pass over each parameter, if this torch can do that on the CPU."""
    return torch.optim.Adam(parameters, fused=torch.__version__ >= "2.4", **options)


def descend(
    optimiser: torch.optim.Optimizer,
    loss: Tensor,
    distributed: bool = False,
    *,
    prune: bool = False,
) -> float:
    """Take one step down ``loss`` and return its value, unless it or its gradient is not finite.

    If ``distributed``, both are the means over the processes, which so step or stop together.
    ``prune`` skips the gradients of other leaves, which reentrant checkpointing does not allow.
    """
    optimiser.zero_grad()
    parameters = [p for group in optimiser.param_groups for p in group["params"] if p.requires_grad]
    loss.backward(inputs=parameters if prune else None)
    if distributed:
        average_gradients(parameters)
        loss = mean_over_processes(loss)
    grads = (parameter.grad for parameter in parameters if parameter.grad is not None)
    if not sum((grad.sum() for grad in grads), loss.detach()).isfinite():
        raise FloatingPointError("The loss or its gradient is not finite. Lower lr.")
    optimiser.step()
    return loss.item()
