"""What ``DepthGNN.fit`` climbs, which epoch it keeps, and how it finishes."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from dgl_bayes_gsl.data import Targets
from dgl_bayes_gsl.depth.options import Settings
from dgl_bayes_gsl.depth.prepared import Prepared
from dgl_bayes_gsl.inference.fit import Fit, Record

# How many standard errors of the validation score an epoch may lie below the best and be kept.
_TOLERANCE = 0.5


class ElboFit(Fit):
    """Adam on the ELBO of a ``DepthGNN``'s model and guide, computed without Pyro.

    The kept epoch is the last, or with validation labels the last that is about as good as the
    best. The very best is often an early fluke, from before the sticks have settled.
    """

    _settings: Settings

    def __init__(self, model: Any, graph: Prepared, targets: Targets, settings: Settings) -> None:
        super().__init__(model, targets, settings, settings.n_particles)
        self._optimiser = torch.optim.Adam(model.parameters(), settings.lr)
        self._graph, self._batching = graph, settings.batching

    def keeps(self, record: Record) -> bool:
        if self._targets.validation is None:
            return True
        score = record[f"val_{self._likelihood.score_name}"]
        if math.isnan(score):
            return self._best == -math.inf
        error = math.sqrt(abs(score * (1 - score)) / len(self._targets.validation.ids))
        self._best = max(self._best, score - _TOLERANCE * error)
        return score >= self._best

    @torch.no_grad()
    def finish(self) -> None:
        validation = self._targets.validation
        self._likelihood.scale.fill_(1)
        if self._settings.calibrate and validation is not None:
            draws = self._model._sample_outputs(self._graph, validation.ids, self._batching, seed=0)
            self._likelihood.calibrate(draws, validation.labels)

    def _draws(self, ids: Tensor | None) -> Iterator[tuple[Tensor, Tensor]]:
        network, (graph, rows) = self._model.network, self._graph.batch(ids, self._batching)
        for _ in range(self._settings.n_particles):
            masks, divergence = self._model.process.draw_masks(graph)
            yield network(graph, masks)[rows], network.log_prior() - divergence

    def _outputs(self, ids: Tensor) -> Tensor:
        network, process = self._model.network.eval(), self._model.process
        batches = self._graph.batches(ids, self._batching, seed=0)
        return torch.cat([network(part, process.mean_masks(part))[rows] for part, rows in batches])

    def _figures(self, epoch: int) -> Record:
        is_due = epoch % self._settings.val_every == 0 or epoch == self._settings.epochs
        hops = self._model.process.mean_hop_probabilities().flatten().tolist()
        return self._validate(is_due) | {f"pi_{hop}": pi for hop, pi in enumerate(hops, start=1)}
