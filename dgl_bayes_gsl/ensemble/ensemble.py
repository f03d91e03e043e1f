"""A fitted ensemble, and its predictions for one input."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dgl_bayes_gsl.data import Labelled
from dgl_bayes_gsl.data.labels import LabelEncoder
from dgl_bayes_gsl.data.nodes import Nodes
from dgl_bayes_gsl.ensemble.calibrated import CalibratedStack
from dgl_bayes_gsl.ensemble.conformal import likeliest
from dgl_bayes_gsl.ensemble.fallback import Fallback
from dgl_bayes_gsl.ensemble.members.base import GraphLearner, Model, Reference, kind_of
from dgl_bayes_gsl.ensemble.members.member import Edges, moments, needs_whole_graph, reading
from dgl_bayes_gsl.ensemble.stack import Stack
from dgl_bayes_gsl.features.features import Features
from dgl_bayes_gsl.likelihoods import Checkable, Values, WarpedValues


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

    def stack_for(self, is_fitted_graph: bool) -> CalibratedStack:
        return self.transductive if is_fitted_graph else self.inductive

    def running(self, is_fitted_graph: bool) -> list[FittedMember]:
        """The members that a prediction may need."""
        names = [*self.stack_for(is_fitted_graph).stack.weights]
        names += self.fallback.stack.weights if self.fallback else []
        return [FittedMember(self.reference, "given"), *map(self.members.__getitem__, names)]

    @property
    def needs_whole_graph(self) -> bool:
        members = self.running(True) + self.running(False)
        return any(needs_whole_graph(kind_of(model), edges) for model, edges in members)

    @property
    def reference(self) -> Reference:
        models = (member.model for member in self.members.values() if member.edges == "given")
        return next(model for model in models if isinstance(model, Reference))


class Predictions:
    """The ensemble on one input, at these ``nodes`` of its ``Features`` or else at all."""

    def __init__(
        self,
        ensemble: Ensemble,
        features: Features,
        likelihood: Checkable,
        nodes: Tensor | None = None,
    ) -> None:
        self.ensemble, self.features, self.likelihood = ensemble, features, likelihood
        self.nodes = torch.arange(features.count) if nodes is None else nodes
        self.calibrated = ensemble.stack_for(features.origins is not None)
        self._moments: dict[int, tuple[Tensor, Tensor | None]] = {}
        self._lock = threading.RLock()

    def under(self, ensemble: Ensemble) -> "Predictions":
        """Those of another ensemble of the same members, which need not run again."""
        other = Predictions(ensemble, self.features, self.likelihood, self.nodes)
        other._moments = dict(self._moments)
        return other

    def in_users_order(self, values: Tensor) -> Tensor:
        return self.features.in_users_order(values)

    def of_member(self, name: str) -> Tensor:
        return self._moments_of(*self.ensemble.members[name])[0]

    @property
    def stacked(self) -> Tensor:
        """The outputs before any allowance for unusual nodes."""
        return self._by(self.calibrated.stack)

    @cached_property
    def outputs(self) -> Tensor:
        outputs, fallback = self.stacked, self.ensemble.fallback
        if fallback is not None and self.is_unusual.any():
            share, trust, excess = self._departures
            base, rows = fallback.stack.base, (share[:, 0] < 1).nonzero()[:, 0]
            if len(rows):  # The members that read no graph need not run for the other nodes.
                some = Predictions(self.ensemble, self.features, self.likelihood, self.nodes[rows])
                outputs = outputs.index_copy(
                    0, rows, some._by(fallback.stack).lerp(outputs[rows], share[rows])
                )
            # A far node's value is no likelier to be the mean, so there only the scale grows.
            if isinstance(likelihood := self.likelihood, Values):
                outputs = base.lerp(outputs, trust)
            else:
                trust = trust / (1 + excess)
                mixed = likelihood.predict(base).lerp(likelihood.predict(outputs), trust)
                outputs = likelihood.outputs_for(mixed).where(trust < 1, outputs)
        if not outputs.isfinite().all():
            raise FloatingPointError("The predictions are not finite: feat is far from the fit's.")
        return outputs

    @cached_property
    def is_unusual(self) -> Tensor:
        """``(N, 1)`` flags for the nodes that are unlike any held-out node."""
        share, trust, excess = self._departures
        return (share < 1) | (trust < 1) | (excess > 0)

    @cached_property
    def disagreement(self) -> Tensor:
        stack = self.calibrated.stack
        return stack.disagreement(self._of(stack)).expand_as(self.outputs)

    @cached_property
    def variance(self) -> Tensor:
        """``(N, 1)``, of a node's label as numbers, by the reference."""
        variance = self._moments_of(self.ensemble.reference, "given")[1]
        assert variance is not None
        return variance

    @cached_property
    def scale(self) -> Tensor:
        """The size that each node's error is expected to have, up to a common factor."""
        scale = self.variance.sqrt()
        if (noise := self.calibrated.noise) is not None:
            scale = scale * noise(self.features, self.nodes, self.outputs)
        if (fallback := self.ensemble.fallback) is None:
            return scale
        share, trust, excess = self._departures
        variance = scale.square() * (share + (1 - share) * fallback.error_ratio)
        # Where the columns have drifted, the prediction either stands or says nothing.
        doubt = 1 - trust + (fallback.spreads_in_range * excess).square()
        return (trust * variance + doubt * fallback.blind_scale.square()).sqrt()

    @property
    def probabilities(self) -> Tensor:
        return self.likelihood.predict(self.outputs.double())

    def intervals(self, coverage: float) -> tuple[Tensor, Tensor]:
        assert isinstance(self.likelihood, WarpedValues)
        return self.calibrated.conformal.intervals(
            self.outputs, self.scale, self.likelihood, coverage
        )

    def sets(self, coverage: float, classes: Sequence[Any] | None) -> Tensor:
        """Where no held-out label vouches for a node, its set also holds that much probability."""
        conformal, likelihood = self.calibrated.conformal, self.likelihood
        sets = conformal.sets(self.outputs, likelihood, coverage, classes)
        if self.ensemble.fallback is None:
            return sets
        least = likelihood.certainty(conformal.outputs).min()
        is_unsure = likelihood.certainty(self.outputs)[:, None] < least
        is_unvouched = self.is_unusual | is_unsure | (conformal.caution > 1)
        return sets | (is_unvouched & likeliest(likelihood.predict(self.outputs), coverage))

    @cached_property
    def decisions(self) -> Tensor:
        return self.calibrated.conformal.decide(self.outputs, self.scale, self.likelihood)

    @cached_property
    def _departures(self) -> tuple[Tensor, Tensor, Tensor]:
        """Each node's share of its usual edges, and the ``Departures`` of its columns."""
        features, nodes, fallback = self.features, self.nodes, self.ensemble.fallback
        if fallback is None:
            return (ones := torch.ones(len(nodes), 1)), ones, 0 * ones
        return fallback.share_of_edges(features, nodes), *fallback.drift.at(features, nodes)

    def _by(self, stack: Stack) -> Tensor:
        return stack(self._of(stack)).expand(len(self.nodes), -1)

    def _of(self, stack: Stack) -> dict[str, Tensor]:
        return {name: self.of_member(name) for name in stack.weights}

    def _moments_of(self, model: Model, edges: Edges) -> tuple[Tensor, Tensor | None]:
        """A member runs when it is first asked, and once however many threads ask."""
        with self._lock:
            if id(model) not in self._moments:
                features = reading(edges, self.features, self.ensemble.graph_learner)
                self._moments[id(model)] = self._run(model, edges, features)
            return self._moments[id(model)]

    def _run(self, model: Model, edges: Edges, features: Features) -> tuple[Tensor, Tensor | None]:
        return moments(model, features, self.nodes, self.likelihood)


#: From the labels' encoder, some nodes and their predictions to what a user gets for them.
Result = Callable[[LabelEncoder, Nodes, Predictions], Any]
