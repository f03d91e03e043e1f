"""What happens in an epoch of any learner: its steps, their loss, and the validation."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from dgl_bayes_gsl.data import Targets
from dgl_bayes_gsl.distributed import average_gradients, mean_over_processes
from dgl_bayes_gsl.inference.consistency import Consistency
from dgl_bayes_gsl.inference.options import Settings
from dgl_bayes_gsl.inference.steps import Step, Steps

Record = dict[str, float]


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

    def __init__(self, model: Any, targets: Targets, settings: Settings, n_draws: int = 1) -> None:
        self._model, self._likelihood = model, model.likelihood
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
    def finish(self) -> None:
        """Calibrate the state that the fit ended with."""

    def epoch(self, epoch: int) -> Record:
        self._optimiser.param_groups[0]["lr"] = self._settings.lr_at(epoch)
        distributed = self._settings.distributed
        losses = [descend(self._optimiser, self._loss(step), distributed) for step in self._steps]
        with torch.no_grad():
            return {"loss": sum(losses) / len(losses)} | self._figures(epoch)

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
        (ids, labels), likelihood = self._targets.validation, self._likelihood
        figures = torch.full((2,), math.nan, dtype=torch.float64, device=ids.device)
        if is_due:
            outputs = self._outputs(ids)
            figures[0] = -likelihood.log_prob(outputs, labels).mean()
            figures[1] = likelihood.score(outputs, labels)
        if self._settings.distributed:  # Every process must keep the same epoch.
            figures = mean_over_processes(figures)
        return dict(
            zip(("val_loss", f"val_{likelihood.score_name}"), figures.tolist(), strict=True)
        )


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
