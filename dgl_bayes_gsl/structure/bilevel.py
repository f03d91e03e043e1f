"""Algorithm 1: train the network, and now and then move the graph up the evidence."""

import math
from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from dgl_bayes_gsl.consistency import Consistency
from dgl_bayes_gsl.distributed import mean_over_processes
from dgl_bayes_gsl.graph.inputs import Labelled
from dgl_bayes_gsl.noise import seeded
from dgl_bayes_gsl.structure.base import EdgeLearner
from dgl_bayes_gsl.structure.network import layer_norms_frozen
from dgl_bayes_gsl.structure.objective import Objective
from dgl_bayes_gsl.structure.settings import Settings
from dgl_bayes_gsl.targets import Classes
from dgl_bayes_gsl.training import Record, Run, descend
from dgl_bayes_gsl.visits import Visits


class Bilevel(Run):
    """One fit of LAG."""

    def __init__(
        self,
        edges: EdgeLearner,
        objective: Objective,
        validation: Labelled | None,
        settings: Settings,
    ) -> None:
        self._edges, self._objective, self._validation = edges, objective, validation
        self._network, self._settings, self._best_merit = objective.network, settings, -math.inf
        self._name, n_labels = objective.options.objective, len(objective.train.ids)
        weight_decay = settings.weight_decay
        if weight_decay is None:  # Beside the mean loss, this is the evidence's own prior.
            weight_decay = objective.options.prior_precision / n_labels
        self._optimiser = torch.optim.Adam(
            self._network.gnn.parameters(), settings.lr, weight_decay=weight_decay
        )
        self._visits = None
        if size := self._network.nodes_a_batch:
            sharing = settings.consistency > 0, settings.distributed
            self._visits = Visits(objective.train, len(objective.feat), size, *sharing)
        n_steps = settings.epochs * (1 if self._visits is None else self._visits.n_steps)
        self._consistency = Consistency(n_labels, settings.consistency, max(1, n_steps // 2))
        self._adopt_edges()

    def epoch(self, epoch: int) -> Record:
        self._optimiser.param_groups[0]["lr"] = self._settings.lr_at(epoch)
        losses = [descend(self._optimiser, x, self._settings.distributed) for x in self._losses()]
        record = {"loss": sum(losses) / len(losses), self._name: math.nan, **self._changes}
        record["probes"] = self._objective.options.n_probes
        self._nodes.eval()
        with torch.no_grad(), layer_norms_frozen(self._network.gnn):
            if self._settings.measures(epoch):
                with seeded(0):  # The same probes each time make the epochs comparable.
                    record[self._name] = float(self._objective(*self._learned[:2]))
            if self._validation is not None:
                record["val_loss"], record["val_accuracy"] = self._validate(self._validation)
        return record

    def keeps(self, record: Record) -> bool:
        # During burn-in the latest state is kept, whatever its merit.
        if self._settings.keep == "last" or record["epoch"] <= self._settings.burn_in:
            return True
        merit = record[self._name] if self._settings.keep == "objective" else -record["val_loss"]
        is_best = merit > self._best_merit
        self._best_merit = merit if is_best else self._best_merit
        return is_best

    def after_epoch(self, epoch: int) -> None:
        if self._settings.updates(epoch):
            with layer_norms_frozen(self._network.gnn):
                for _ in range(self._settings.steps):
                    self._edges.step(self._objective.to_climb, epoch)
            self._adopt_edges()

    def shown(self, record: Record) -> Record:
        keys = "loss", self._name, "edges_added", "edges_removed"
        return {key: record[key] for key in keys if not math.isnan(record[key])}

    def state_dict(self) -> dict[str, Any]:
        return {
            "optimiser": self._optimiser.state_dict(),
            "edges": self._edges.state_dict(),
            "consistency": self._consistency.state_dict(),
            "best_merit": self._best_merit,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._optimiser.load_state_dict(state["optimiser"])
        self._edges.load_state_dict(state["edges"])
        self._consistency.load_state_dict(state["consistency"])
        self._best_merit = state["best_merit"]
        self._adopt_edges()

    def _adopt_edges(self) -> None:
        self._learned = self._edges.current()
        self._changes = self._edges.changes(self._learned)
        self._nodes = self._network.on(self._learned)

    def _losses(self) -> Iterator[Tensor]:
        """For each step, the mean cross-entropy less the consistency reward, or an estimate."""
        (ids, labels), term = self._objective.train, self._consistency
        if self._visits is not None:
            for visit in self._visits:
                logits = self._nodes(visit.ids)
                loss = F.cross_entropy(logits[visit.is_labelled], visit.labels, reduction="sum")
                sizes = self._visits.n_sampled, len(self._objective.feat)
                reward = term.of_part(logits[visit.is_sampled], visit.sample_places, *sizes)
                yield (loss - reward) * self._visits.weight / len(ids)
        elif self._settings.consistency > 0:
            logits = self._network.logits(self._nodes)
            yield F.cross_entropy(logits[ids], labels) - term(logits) / len(ids)
        else:
            yield F.cross_entropy(self._nodes(ids), labels)

    def _validate(self, validation: Labelled) -> list[float]:
        logits, labels = self._network.logits(self._nodes, validation.ids), validation.labels
        loss, accuracy = F.cross_entropy(logits, labels), Classes().accuracy(logits, labels)
        figures = logits.new_tensor([float(loss), accuracy], dtype=torch.float64)
        # Every process must keep the same epoch, whatever neighbours it sampled.
        return (mean_over_processes(figures) if self._settings.distributed else figures).tolist()
