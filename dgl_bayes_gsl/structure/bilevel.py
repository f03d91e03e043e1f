"""Algorithm 1: train the network, and now and then move the graph up the evidence."""

import math
import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from dgl_bayes_gsl.data import Inputs, Targets
from dgl_bayes_gsl.structure.network import Network, layer_norms_frozen
from dgl_bayes_gsl.structure.objective import Objective
from dgl_bayes_gsl.structure.options import Settings
from dgl_bayes_gsl.structure.posterior import draw_outputs
from dgl_bayes_gsl.structure.prior import scaled_precision
from dgl_bayes_gsl.training.baseline import RidgeBaseline
from dgl_bayes_gsl.training.fit import SURVEYED_NODES, Fit, Record

_CALIBRATION_SAMPLES, _BASELINE_HOPS = 16, 4


class Bilevel(Fit):
    """One fit of a ``LAG``, whose network takes weights by this ``route``."""

    _settings: Settings

    def __init__(
        self, model: Any, given: Inputs, targets: Targets, settings: Settings, route: str
    ) -> None:
        super().__init__(model, targets, settings)
        options, n_labels = model.options, len(targets.train.ids)
        self._given, self._name, self._unit = given, options.objective, 1 / n_labels
        self._feat = given.feat
        self.shown = "loss", self._name, "edges_added", "edges_removed"

        if settings.cut_off and not any(map(settings.updates, range(1, settings.epochs + 1))):
            warnings.warn(
                f"The graph will not be learned: no epoch from burn_in={settings.burn_in} to "
                f"cut_off={settings.cut_off}, and before the last of {settings.epochs}, is a "
                f"multiple of update_every={settings.update_every}.",
                stacklevel=1,
            )
        self._edges = model.structure.eval().begin(given, settings)
        self._network = Network(model.gnn, self._edges.current()[0].feat, route, settings.batching)
        self._adopt_edges()
        if options.fits_prior_to_features:
            precision = scaled_precision(options.prior_precision, self._nodes, targets.train.ids)
            options = replace(options, prior_precision=precision)
        decay = settings.weight_decay
        if decay is None:  # Beside the mean loss, this is the evidence's own prior.
            decay = options.prior_precision / n_labels
        self._optimiser = torch.optim.Adam(model.gnn.parameters(), settings.lr, weight_decay=decay)
        self._objective = Objective(
            self._network, self._likelihood, targets.train, options, settings.distributed
        )
        with layer_norms_frozen(model.gnn):
            self._objective.rehearse(self._graph)

    def keeps(self, record: Record) -> bool:
        # During burn-in the latest state is kept, whatever its merit.
        if self._settings.keep == "last" or record["epoch"] <= self._settings.burn_in:
            return True
        merit = record[self._name] if self._settings.keep == "objective" else -record["val_loss"]
        is_best = merit > self._best
        self._best = merit if is_best else self._best
        return is_best

    def after_epoch(self, epoch: int) -> None:
        if self._settings.updates(epoch):
            with layer_norms_frozen(self._network.gnn):
                for _ in range(self._settings.steps):
                    self._edges.step(self._objective.to_climb, epoch)
            self._adopt_edges()

    @torch.no_grad()
    def finish(self) -> None:
        """It also puts a posterior on the weights."""
        self._graph = self._model.structure(self._given).graph
        self._nodes = self._network.on(self._graph)
        self._model.deviations.copy_(self._objective.weight_deviations(self._nodes))
        super().finish()

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"edges": self._edges.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._edges.load_state_dict(state["edges"])
        self._adopt_edges()

    def _draws(self, ids: Tensor | None) -> Iterator[tuple[Tensor, float]]:
        yield self._network.outputs(self._nodes, ids), 0.0  # The optimiser applies the prior.

    def _outputs(self, ids: Tensor) -> Tensor:
        return self._network.outputs(self._nodes.eval(), ids)

    def _figures(self, epoch: int) -> Record:
        record = {self._name: math.nan, **self._changes, "probes": self._objective.n_probes}
        if self._settings.measures(epoch):
            # The same probes each time make the epochs comparable.
            with layer_norms_frozen(self._network.gnn), self._model.options.seeded():
                record[self._name] = float(self._objective(self._graph))
        return record | self._validate()

    def _adopt_edges(self) -> None:
        (self._graph, _), added, removed = self._edges.current()
        self._changes = {"edges_added": added, "edges_removed": removed}
        self._nodes = self._network.on(self._graph)

    def _match_posterior(self) -> None:
        # The posterior's width was matched to the built-in scored network.
        if self._settings.is_scored and self._model.options.gnn is None:
            sample = self._targets.some_unlabelled(SURVEYED_NODES), _CALIBRATION_SAMPLES, None
            self._likelihood.match(*draw_outputs(self._model, self._network, self._graph, *sample))

    def _make_baseline(self) -> RidgeBaseline:
        inputs = self._given._replace(feat=self._model.structure.summary(self._given.feat))
        return RidgeBaseline(inputs, self._targets.train, self._likelihood, _BASELINE_HOPS)
