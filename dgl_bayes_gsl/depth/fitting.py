"""What ``DepthGNN.fit`` optimises and how it finishes."""

import math
from collections.abc import Callable
from typing import Any

import torch
from pyro.infer import TraceMeanField_ELBO
from torch import Tensor

from dgl_bayes_gsl.calibration import fit_logit_scale
from dgl_bayes_gsl.consistency import Consistency
from dgl_bayes_gsl.depth.prepared import PreparedGraph
from dgl_bayes_gsl.depth.program import Program
from dgl_bayes_gsl.depth.sites import factor
from dgl_bayes_gsl.graph.inputs import Labelled
from dgl_bayes_gsl.training import Record, Run, descend

# The last share of the epochs, over which the learning rate falls to 0.
_COOL_DOWN = 0.3
# How many standard errors of validation accuracy an epoch may lie below the best and still be kept.
_TOLERANCE = 0.5


class FullGraphRun(Run):
    """One Adam step an epoch."""

    def __init__(
        self,
        program: Program,
        graph: PreparedGraph,
        train: Labelled,
        val: Labelled | None,
        consistency: Consistency,
        epochs: int,
        lr: float,
        n_particles: int,
    ) -> None:
        self._program, self._graph, self._val, self._consistency = program, graph, val, consistency
        self._epochs, self._lr, self._threshold = epochs, lr, -math.inf
        self._loss = objective(program, graph, train, consistency, n_particles)
        self._optimiser = torch.optim.Adam(program.parameters(), lr)

    def epoch(self, epoch: int) -> Record:
        remaining = (self._epochs + 1 - epoch) / self._epochs
        self._optimiser.param_groups[0]["lr"] = self._lr * min(1, remaining / _COOL_DOWN)
        loss = descend(self._optimiser, self._loss())
        with torch.no_grad():
            return {"loss": loss, **self._program.eval().measure(self._graph, self._val)}

    def keeps(self, record: Record) -> bool:
        if self._val is None:
            return True
        accuracy = record["val_accuracy"]
        error = math.sqrt(accuracy * (1 - accuracy) / len(self._val.ids))
        self._threshold = max(self._threshold, accuracy - _TOLERANCE * error)
        return accuracy >= self._threshold

    def state_dict(self) -> dict[str, Any]:
        return {
            "optimiser": self._optimiser.state_dict(),
            "consistency": self._consistency.state_dict(),
            "threshold": self._threshold,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._optimiser.load_state_dict(state["optimiser"])
        self._consistency.load_state_dict(state["consistency"])
        self._threshold = state["threshold"]


def objective(
    program: Program,
    graph: PreparedGraph,
    train: Labelled,
    consistency: Consistency,
    n_particles: int,
) -> Callable[[], Tensor]:
    """A fresh estimate, at each call, of the negative ELBO less the consistency reward."""

    def model() -> None:
        logits = program.model(graph, *train, score_masks=False)
        factor("consistency", consistency(logits))

    def guide() -> None:
        program.guide(graph, score_masks=False)

    # The same bound as Trace_ELBO's, with the sticks' KL in closed form.
    elbo = TraceMeanField_ELBO(n_particles)
    return lambda: elbo.differentiable_loss(model, guide)


@torch.no_grad()
def calibrate_on(program: Program, graph: PreparedGraph, validation: Labelled) -> None:
    """Rescale the logits so that the predictive fits the validation labels."""
    draws = program.draw_logits(graph, program.process.options.n_samples, seed=0)
    logits = torch.stack([logits[validation.ids] for logits in draws])
    program.logit_scale *= fit_logit_scale(logits, validation.labels, program.target)
