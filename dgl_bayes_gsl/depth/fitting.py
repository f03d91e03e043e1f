"""What ``DepthGNN.fit`` climbs, which epoch it keeps, and how it finishes."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from dgl_bayes_gsl.data import Inputs, Targets
from dgl_bayes_gsl.depth.options import Settings
from dgl_bayes_gsl.depth.prepared import Prepared
from dgl_bayes_gsl.inference.fit import Fit, Record
from dgl_bayes_gsl.inference.pilot import Pilot
from dgl_bayes_gsl.inference.steps import Step

# How many standard errors of the validation score an epoch may lie below the best and be kept.
_TOLERANCE = 0.5
# A useful hop's stick keeps at least this mean plus the pilot's gain, up to the second number.
_LEAST_HOLD, _MOST_HOLD = 0.6, 0.95
# The most that the first stick keeps where hops have nothing to add.
_IDLE = 0.02
# What the pilot's predictions at all nodes weigh together, beside all labels.
_LESSON_WEIGHT = 4


class ElboFit(Fit):
    """Adam on the ELBO of a ``DepthGNN``'s model and guide, computed without Pyro.

    The ELBO has no term against weights that memorise a few labels, which any hop then only
    blurs. So the hops that help the pilot's left-out predictions are held on. If the features
    leave hops nothing to add they are held off, since they would still blur a rare class. If they
    help only beside a node's own features, the first is held half on and the network also learns
    from the pilot's predictions: left to its own, the consistency term would entrench its errors.

    The kept epoch is the last, or with validation labels the last that is about as good as the
    best. The very best is often an early fluke, from before the sticks have settled.
    """

    _settings: Settings
    _pilot: Pilot | None = None
    _lesson: Tensor | None = None

    def __init__(self, model: Any, graph: Prepared, targets: Targets, settings: Settings) -> None:
        super().__init__(model, targets, settings, settings.n_particles)
        self._optimiser = torch.optim.Adam(model.parameters(), settings.lr)
        self._graph, self._feat, self._batching = graph, graph.feat, settings.batching
        options, self._bounds = model.options, torch.zeros(2, 0)
        has_own_prior = options.chosen & {"alpha", "beta"}
        if options.beta_process and options.hop == "diffusion" and not has_own_prior:
            self._bounds = _stick_bounds(self._make_pilot())
            predicted = self._make_pilot().blended_predictions() if settings.consistency else None
            if predicted is not None:
                self._lesson = self._likelihood.beliefs_from(predicted)
                self._bounds = torch.tensor([[_LEAST_HOLD], [1]])

    def keeps(self, record: Record) -> bool:
        if self._targets.validation is None:
            return True
        score = record[f"val_{self._likelihood.score_name}"]
        if math.isnan(score):
            return self._best == -math.inf
        error = math.sqrt(abs(score * (1 - score)) / len(self._targets.validation.ids))
        self._best = max(self._best, score - _TOLERANCE * error)
        return score >= self._best

    def _step(self, step: Step) -> float:
        loss = super()._step(step)
        self._model.process.sticks.hold(self._bounds)
        return loss

    def _make_pilot(self) -> Pilot:
        inputs, n_hops = Inputs(self._graph.edges, self._graph.feat), len(self._graph.layers)
        self._pilot = self._pilot or Pilot(inputs, self._targets.train, self._likelihood, n_hops)
        return self._pilot

    def _posterior_outputs(self, ids: Tensor) -> Tensor:
        return self._model._sample_outputs(self._graph, ids, self._batching, seed=0)

    def _draws(self, ids: Tensor | None) -> Iterator[tuple[Tensor, Tensor]]:
        network, (graph, rows) = self._model.network, self._graph.batch(ids, self._batching)
        for _ in range(self._settings.n_particles):
            masks, divergence = self._model.process.draw_masks(graph), self._model.process.kl()
            outputs = network(graph, masks)[rows]
            yield outputs, network.log_prior() - divergence + self._heed_pilot(ids, outputs)

    def _heed_pilot(self, ids: Tensor | None, outputs: Tensor) -> Tensor | float:
        if self._lesson is None:
            return 0.0
        beliefs = self._lesson if ids is None else self._lesson[ids]
        weight = _LESSON_WEIGHT * self._settings.consistency * len(self._targets.train.ids)
        return weight * self._likelihood.agreement(beliefs, outputs).mean()

    def _outputs(self, ids: Tensor) -> Tensor:
        network, process = self._model.network.eval(), self._model.process
        batches = self._graph.batches(ids, self._batching, seed=0)
        return torch.cat([network(part, process.mean_masks(part))[rows] for part, rows in batches])

    def _figures(self, epoch: int) -> Record:
        is_due = epoch % self._settings.val_every == 0 or epoch == self._settings.epochs
        hops = self._model.process.mean_hop_probabilities().flatten().tolist()
        return self._validate(is_due) | {f"pi_{hop}": pi for hop, pi in enumerate(hops, start=1)}


def _stick_bounds(pilot: Pilot) -> Tensor:
    if pilot.needs_no_hop():
        return torch.tensor([[0], [_IDLE]])
    least = (_LEAST_HOLD + pilot.gains()).clamp(max=_MOST_HOLD)
    return torch.stack([least, torch.ones_like(least)])
