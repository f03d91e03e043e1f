"""What ``DepthGNN.fit`` does each epoch, which epoch it keeps, and how it finishes."""

import math
from dataclasses import dataclass
from typing import Any

import torch

from dgl_bayes_gsl.calibration import fit_logit_scale
from dgl_bayes_gsl.checkpoint import Checkpoint, check_same_epoch
from dgl_bayes_gsl.consistency import Consistency
from dgl_bayes_gsl.depth.batches import Batches, Source
from dgl_bayes_gsl.depth.prepared import PreparedGraph
from dgl_bayes_gsl.depth.program import Program
from dgl_bayes_gsl.depth.steps import BatchSteps, WholeGraphSteps
from dgl_bayes_gsl.distributed import check_same, mean_over_processes
from dgl_bayes_gsl.graph.inputs import Labelled, check_count, check_positive, check_range
from dgl_bayes_gsl.training import Record, Run, cool_down, descend

# How many standard errors of validation accuracy an epoch may lie below the best and still be kept.
_TOLERANCE = 0.5


@dataclass(frozen=True)
class Schedule:
    """The settings of one fit, checked. ``DepthGNN.fit`` explains them."""

    epochs: int
    lr: float
    n_particles: int
    consistency: float
    val_every: int
    distributed: bool

    def __post_init__(self) -> None:
        for name in ("epochs", "n_particles", "val_every"):
            check_count(name, getattr(self, name))
        check_positive("lr", self.lr)
        check_range("consistency", self.consistency, 0)


class Fit(Run):
    """Adam on the ELBO and the consistency term.

    The kept epoch is the last, or with validation labels the last that is about as accurate as the
    best. The very best is often an early fluke, from before the sticks have settled.
    """

    def __init__(
        self,
        program: Program,
        source: Source,
        train: Labelled,
        validation: Labelled | None,
        schedule: Schedule,
    ) -> None:
        self._program, self._source, self._validation = program, source, validation
        self._schedule, self._threshold = schedule, -math.inf
        self._optimiser = torch.optim.Adam(program.parameters(), schedule.lr)
        self._steps = (
            BatchSteps(source, train, schedule.consistency > 0, schedule.distributed)
            if isinstance(source, Batches)
            else WholeGraphSteps(source, train)
        )
        warm_up = max(1, schedule.epochs * self._steps.n_steps * schedule.n_particles // 2)
        self._consistency = Consistency(
            len(train.ids), schedule.consistency, warm_up, program.target.multilabel
        )

    def epoch(self, epoch: int) -> Record:
        schedule, program = self._schedule, self._program
        self._optimiser.param_groups[0]["lr"] = schedule.lr * cool_down(epoch, schedule.epochs)
        losses = [
            descend(self._optimiser, step.loss(program, schedule.n_particles), schedule.distributed)
            for step in self._steps.epoch(self._consistency)
        ]
        record = {"loss": sum(losses) / len(losses)}
        if self._validation is not None:
            is_due = epoch % schedule.val_every == 0 or epoch == schedule.epochs
            figures = self._validate(self._validation) if is_due else [math.nan] * 2
            record["val_loss"], record["val_accuracy"] = figures
        hops = program.process.mean_hop_probabilities().flatten().tolist()
        return record | {f"pi_{hop}": pi for hop, pi in enumerate(hops, start=1)}

    def keeps(self, record: Record) -> bool:
        if self._validation is None:
            return True
        accuracy = record["val_accuracy"]
        if math.isnan(accuracy):
            return self._threshold == -math.inf
        error = math.sqrt(accuracy * (1 - accuracy) / len(self._validation.ids))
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

    @torch.no_grad()
    def calibrate(self) -> None:
        """Rescale the logits so that the predictive fits the validation labels, if any."""
        if self._validation is not None:
            (ids, labels), program = self._validation, self._program
            logits = program.sample_logits(self._source, ids, seed=0)
            program.logit_scale *= fit_logit_scale(logits, labels, program.target)

    @torch.no_grad()
    def _validate(self, validation: Labelled) -> list[float]:
        program, (ids, labels) = self._program.eval(), validation
        logits = torch.cat([program(graph)[rows] for graph, rows in self._source.views(ids, 0)])
        loss = -program.target.likelihood(logits).log_prob(labels.to(logits)).mean()
        figures = torch.tensor(
            [float(loss), program.target.accuracy(logits, labels)],
            dtype=torch.float64,
            device=logits.device,
        )
        if self._schedule.distributed:
            # Every process must keep the same epoch, whatever its rounding.
            figures = mean_over_processes(figures)
        return figures.tolist()


def describe(
    source: Source, train: Labelled, validation: Labelled | None, schedule: Schedule
) -> dict[str, Any]:
    """What a checkpoint of this fit depends on, beside the model's options."""
    graph = source.whole if isinstance(source, Batches) else source
    return vars(schedule) | {
        "graph or edge_weight": graph.edges,
        "feat": (graph.feat, graph.scaling),
        "kernel values": graph.measured,
        "labels or masks": (train, validation),
        "sampler or batch_size": source.settings if isinstance(source, Batches) else None,
    }


def check_agreement(graph: PreparedGraph, train: Labelled, checkpoint: Checkpoint | None) -> None:
    """Refuse processes whose steps would not match up."""
    check_same("the graph or the labels", [graph.degree, graph.measured, *train], train.ids.device)
    check_same_epoch(checkpoint, train.ids.device)
