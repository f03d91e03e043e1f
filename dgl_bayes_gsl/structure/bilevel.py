"""Algorithm 1: train the network, and now and then move the graph up the evidence."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from tqdm.auto import tqdm

from dgl_bayes_gsl.curvature.node_model import eval_mode
from dgl_bayes_gsl.graph.inputs import Labelled, check_count
from dgl_bayes_gsl.structure.binary import BinaryEdges
from dgl_bayes_gsl.structure.learned import LearnedGraph
from dgl_bayes_gsl.structure.objective import Objective, layer_norms_frozen

Record = dict[str, float]


@dataclass(frozen=True)
class Schedule:
    """When things happen, with epochs counted from 1."""

    epochs: int
    burn_in: int
    cut_off: int
    update_every: int
    steps: int

    def __post_init__(self) -> None:
        for name in ("epochs", "update_every", "steps"):
            check_count(name, getattr(self, name))
        check_count("burn_in", self.burn_in, low=0)
        check_count("cut_off", self.cut_off, low=0)

    def evaluates(self, epoch: int) -> bool:
        return epoch % self.update_every == 0 or epoch == self.epochs

    def updates(self, epoch: int) -> bool:
        # After the last epoch, no training would adapt the network to the new graph.
        in_window = self.burn_in <= epoch <= min(self.cut_off, self.epochs - 1)
        return in_window and epoch % self.update_every == 0


@dataclass
class Bilevel:
    """One fit. ``maximise`` names the method of ``objective`` that learns the graph."""

    learned: LearnedGraph
    edges: BinaryEdges
    objective: Objective
    maximise: str
    optimiser: torch.optim.Optimizer
    schedule: Schedule
    validation: Labelled | None

    def run(
        self, keep: str, progress: bool, callback: Callable[[Record], None] | None
    ) -> list[Record]:
        """Train, and leave the network and the graph at the best checkpoint, even on an error."""
        state = nn.ModuleList([self.objective.gnn, self.learned])
        best, best_merit = copy.deepcopy(state.state_dict()), -math.inf
        history: list[Record] = []
        self._adopt_edges()
        try:
            with tqdm(range(1, self.schedule.epochs + 1), "LAG", disable=not progress) as bar:
                for epoch in bar:
                    record = {"epoch": epoch, "loss": self._train(epoch), **self._measure(epoch)}
                    history.append(record)
                    merit = record[self.maximise] if keep == "objective" else -record["val_loss"]
                    # During burn-in the latest state is kept, whatever its merit.
                    if epoch <= self.schedule.burn_in or merit > best_merit:
                        best = copy.deepcopy(state.state_dict())
                        best_merit = merit if epoch > self.schedule.burn_in else -math.inf
                    if callback is not None:
                        callback(record)
                    if self.schedule.evaluates(epoch):
                        shown = ("loss", self.maximise, "edges_added", "edges_removed")
                        bar.set_postfix({key: record[key] for key in shown})
                    if self.schedule.updates(epoch):
                        self._update_graph()
        finally:
            state.load_state_dict(best)
        return history

    def _update_graph(self) -> None:
        with layer_norms_frozen(self.objective.gnn):
            for _ in range(self.schedule.steps):
                self.edges.step(getattr(self.objective, self.maximise))
        self._adopt_edges()

    def _adopt_edges(self) -> None:
        self.learned.update(self.edges.current())
        self._graph, self._weights = self.learned.for_network()
        self._changes = self.edges.changes()

    def _logits(self) -> Tensor:
        return self.objective.gnn(self._graph.local_var(), self.objective.feat, **self._weights)

    def _train(self, epoch: int) -> float:
        ids, labels = self.objective.train
        self.objective.gnn.train()
        loss = F.cross_entropy(self._logits()[ids], labels)
        if not loss.isfinite():
            raise FloatingPointError(
                f"The loss is not finite at epoch {epoch}. Lower lr, or rescale feat."
            )
        self.optimiser.zero_grad()
        loss.backward()
        self.optimiser.step()
        return loss.item()

    @torch.no_grad()
    def _measure(self, epoch: int) -> Record:
        record: Record = {self.maximise: math.nan, **self._changes}
        if self.schedule.evaluates(epoch):
            score = getattr(self.objective, self.maximise)
            record[self.maximise] = float(score(*self.learned.with_self_loops()))
        if self.validation is not None:
            with eval_mode(self.objective.gnn):
                logits = self._logits()[self.validation.ids]
            labels = self.validation.labels
            record["val_loss"] = float(F.cross_entropy(logits, labels))
            record["val_accuracy"] = float((logits.argmax(dim=1) == labels).double().mean())
        return record
