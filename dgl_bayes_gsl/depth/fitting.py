"""What ``DepthGNN.fit`` climbs, what its sticks learn from, and which epoch it keeps."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from dgl_bayes_gsl.data import Inputs, Targets
from dgl_bayes_gsl.depth.gains import sticks_for_layers
from dgl_bayes_gsl.depth.linear import sticks_for_diffusion
from dgl_bayes_gsl.depth.options import Settings
from dgl_bayes_gsl.depth.prepared import Prepared
from dgl_bayes_gsl.training.baseline import RidgeBaseline
from dgl_bayes_gsl.training.fit import Fit, Record

# How many standard errors of the validation score an epoch may lie below the best and be kept.
_TOLERANCE = 0.5
# The steps of the sticks under the ridge baseline, unless the fit has fewer epochs.
_BASELINE_STEPS = 60


class ElboFit(Fit):
    """Adam on the ELBO of a ``DepthGNN``'s model and guide, computed without Pyro.

    The kept epoch is the last, or with validation labels the last that is about as good as the
    best. The very best is often an early fluke, from before the sticks have settled.
    """

    _settings: Settings
    _baseline: RidgeBaseline | None = None
    # What the sticks' KL divergence is measured from, if not from the model's own prior.
    _prior: Any = None

    def __init__(self, model: Any, graph: Prepared, targets: Targets, settings: Settings) -> None:
        super().__init__(model, targets, settings, settings.n_particles)
        self._optimiser = torch.optim.Adam(model.parameters(), settings.lr)
        self._graph, self._feat, self._batching = graph, graph.feat, settings.batching

    def keeps(self, record: Record) -> bool:
        if self._targets.validation is None:
            return True
        score = record[f"val_{self._likelihood.score_name}"]
        if math.isnan(score):
            return self._best == -math.inf
        error = math.sqrt(abs(score * (1 - score)) / len(self._targets.validation.ids))
        self._best = max(self._best, score - _TOLERANCE * error)
        return score >= self._best

    def _make_baseline(self) -> RidgeBaseline:
        inputs, n_hops = Inputs(self._graph.edges, self._graph.feat), len(self._graph.layers)
        self._baseline = self._baseline or RidgeBaseline(
            inputs, self._targets.train, self._likelihood, n_hops
        )
        return self._baseline

    def _posterior_outputs(self, ids: Tensor) -> Tensor:
        return self._model._sample_outputs(self._graph, ids, self._batching, seed=0)

    def _draws(self, ids: Tensor | None) -> Iterator[tuple[Tensor, Tensor]]:
        network, process = self._model.network, self._model.process
        graph, rows = self._graph.batch(ids, self._batching)
        for _ in range(self._settings.n_particles):
            outputs = network(graph, process.draw_masks(graph))[rows]
            yield outputs, network.log_prior() - process.kl(self._prior)

    def _outputs(self, ids: Tensor) -> Tensor:
        network, process = self._model.network.eval(), self._model.process
        batches = self._graph.batches(ids, self._batching, seed=0)
        return torch.cat([network(part, process.mean_masks(part))[rows] for part, rows in batches])

    def _figures(self, epoch: int) -> Record:
        is_due = epoch % self._settings.val_every == 0 or epoch == self._settings.epochs
        hops = self._model.process.mean_hop_probabilities().flatten().tolist()
        return self._validate(is_due) | {f"pi_{hop}": pi for hop, pi in enumerate(hops, start=1)}


class GuidedFit(ElboFit):
    """The same, with sticks that learn from closed-form leave-one-out predictions.

    A network's fit to its own labels cannot tell its depth. A perceptron memorises a few labels,
    which a weight-free hop then only blurs, and layers with weights find a use for every hop. So
    weight-free hops get the baseline's posterior as their prior, and a user's layers get sticks
    that are inferred beforehand and then left alone.
    """

    def __init__(self, model: Any, graph: Prepared, targets: Targets, settings: Settings) -> None:
        super().__init__(model, graph, targets, settings)
        options, sticks, baseline = model.options, model.process.sticks, self._make_baseline()
        n_steps = min(_BASELINE_STEPS, settings.epochs)
        linear = sticks_for_diffusion(
            baseline, self._likelihood, options, n_steps, options.has_own_path
        )
        self._consistency.follow(linear.outputs_for(baseline.train)[self._steps.consistent_nodes])
        if callable(options.hop):
            sticks.load_state_dict(
                sticks_for_layers(baseline, self._likelihood, options).state_dict()
            )
            others = [p for name, p in model.named_parameters() if ".sticks." not in name]
            self._optimiser = torch.optim.Adam(others, settings.lr)
        elif not options.chosen & {"alpha", "beta"}:
            self._prior = linear.sticks.to(graph.feat.device).posterior()
            if sticks.is_untrained:
                sticks.load_state_dict(linear.sticks.state_dict())


def make_fit(model: Any, graph: Prepared, targets: Targets, settings: Settings) -> ElboFit:
    """The fit that suits the model. The paper's convolution gets the paper's ELBO."""
    is_guided = model.options.beta_process and model.options.hop != "convolution"
    return (GuidedFit if is_guided else ElboFit)(model, graph, targets, settings)
