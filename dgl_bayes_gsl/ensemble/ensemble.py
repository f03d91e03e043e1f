"""A fitted ensemble, and its predictions for one input."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dgl_bayes_gsl.data import Labelled
from dgl_bayes_gsl.ensemble.calibrated import CalibratedStack
from dgl_bayes_gsl.ensemble.conformal import likeliest
from dgl_bayes_gsl.ensemble.fallback import Fallback, novelty
from dgl_bayes_gsl.ensemble.members.base import GraphLearner, Model, Reference
from dgl_bayes_gsl.ensemble.members.member import Edges, moments, reading
from dgl_bayes_gsl.ensemble.stack import Stack
from dgl_bayes_gsl.features.features import Features
from dgl_bayes_gsl.likelihoods import Checkable, Values


class FittedMember(NamedTuple):
    model: Model
    edges: Edges


@dataclass(frozen=True)
class Ensemble:
    """All that predictions need.

    Attributes:
        members: Those that have a weight, the reference, and any that learned the graph.
        transductive: For the fitted graph, also once it has grown.
        inductive: For any other graph.
        known: Every label, the training labels first.
        held_out: With ``held_out_scale``, the stack's for each, or NaN if it was never held out.
        fallback: None in a model of format 2.
    """

    members: dict[str, FittedMember]
    transductive: CalibratedStack
    inductive: CalibratedStack
    known: Labelled
    held_out: Tensor
    held_out_scale: Tensor
    fallback: Fallback | None
    # The draws behind a classifier's uncertainty.
    n_draws: int = 32
    # Choosing what to label is quadratic in the nodes that it compares, so it takes them in groups.
    group_size: int = 2000
    picks_per_group: int = 200

    @property
    def graph_learner(self) -> GraphLearner | None:
        models = (member.model for member in self.members.values())
        return next((model for model in models if isinstance(model, GraphLearner)), None)

    @property
    def reference(self) -> Reference:
        models = (member.model for member in self.members.values() if member.edges == "given")
        return next(model for model in models if isinstance(model, Reference))


class Predictions:
    """The ensemble on one input. Rows are in the order of its ``Features``."""

    def __init__(self, ensemble: Ensemble, features: Features, likelihood: Checkable) -> None:
        self.ensemble, self.features, self.likelihood = ensemble, features, likelihood
        self.calibrated = ensemble.inductive if features.rows is None else ensemble.transductive
        self._moments: dict[int, tuple[Tensor, Tensor | None]] = {}
        self._lock = threading.RLock()

    def under(self, ensemble: Ensemble) -> "Predictions":
        """Those of another ensemble of the same members, which need not run again."""
        other = Predictions(ensemble, self.features, self.likelihood)
        other._moments = dict(self._moments)
        return other

    def of_member(self, name: str) -> Tensor:
        return self._moments_of(*self.ensemble.members[name])[0]

    @cached_property
    def outputs(self) -> Tensor:
        stack, fallback = self.calibrated.stack, self.ensemble.fallback
        outputs = stack(self._of(stack)).expand(self.features.count, -1)
        if fallback is not None and self.is_unusual.any():
            share, far = self._departures
            outputs = (
                fallback.stack(self._of(fallback.stack)).expand_as(outputs).lerp(outputs, share)
            )
            # A far node's value is no likelier to be the mean, so there only the scale grows.
            if not isinstance(self.likelihood, Values):
                outputs = stack.base.lerp(outputs, 1 / far)
        if not outputs.isfinite().all():
            raise FloatingPointError("The predictions are not finite: feat is far from the fit's.")
        return outputs

    @property
    def is_unusual(self) -> Tensor:
        """``(N, 1)`` flags for the nodes that are unlike any held-out node."""
        share, far = self._departures
        return (share < 1) | (far > 1)

    @property
    def disagreement(self) -> Tensor:
        stack = self.calibrated.stack
        return stack.disagreement(self._of(stack)).expand_as(self.outputs)

    @property
    def variance(self) -> Tensor:
        """``(N, 1)``, of a node's label as numbers, by the reference."""
        variance = self._moments_of(self.ensemble.reference, "given")[1]
        assert variance is not None
        return variance

    @cached_property
    def scale(self) -> Tensor:
        """The size that each node's error is expected to have, up to a common factor."""
        noise, nodes = self.calibrated.noise, torch.arange(self.features.count)
        scale = self.variance.sqrt() * (
            1 if noise is None else noise(self.features, nodes, self.outputs)
        )
        if (fallback := self.ensemble.fallback) is None:
            return scale
        share, far = self._departures
        return scale * (share + (1 - share) * fallback.error_ratio).sqrt() * (1 + far.log())

    def sets(self, coverage: float, classes: Sequence[Any] | None) -> Tensor:
        """No held-out label vouches for an unusual node, so its set holds that much probability."""
        sets = self.calibrated.conformal.sets(self.outputs, self.likelihood, coverage, classes)
        return sets | (self.is_unusual & likeliest(self.likelihood.predict(self.outputs), coverage))

    @cached_property
    def decisions(self) -> Tensor:
        return self.calibrated.conformal.decide(self.outputs, self.scale, self.likelihood)

    @cached_property
    def _departures(self) -> tuple[Tensor, Tensor]:
        """Each node's share of its usual edges, and how far its columns lie outside the fit's."""
        if self.ensemble.fallback is None:
            return torch.ones(self.features.count, 1), torch.ones(self.features.count, 1)
        return self.ensemble.fallback.share_of_edges(self.features), novelty(self.features)

    def _of(self, stack: Stack) -> dict[str, Tensor]:
        return {name: self.of_member(name) for name in stack.weights}

    def _moments_of(self, model: Model, edges: Edges) -> tuple[Tensor, Tensor | None]:
        """A member runs when it is first asked, and once however many threads ask."""
        with self._lock:
            if id(model) not in self._moments:
                features = reading(edges, self.features, self.ensemble.graph_learner)
                nodes = torch.arange(features.count)
                self._moments[id(model)] = moments(model, features, nodes, self.likelihood)
            return self._moments[id(model)]
