"""A fitted ensemble, and its predictions for one input."""

import threading
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from dgl_bayes_gsl.data import Labelled
from dgl_bayes_gsl.ensemble.calibrated import CalibratedStack
from dgl_bayes_gsl.ensemble.members.base import GraphLearner, Model, Reference
from dgl_bayes_gsl.ensemble.members.member import Edges, moments, reading
from dgl_bayes_gsl.features.features import Features
from dgl_bayes_gsl.likelihoods import Checkable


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
    """

    members: dict[str, FittedMember]
    transductive: CalibratedStack
    inductive: CalibratedStack
    known: Labelled
    held_out: Tensor
    held_out_scale: Tensor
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

    def of_member(self, name: str) -> Tensor:
        return self._moments_of(*self.ensemble.members[name])[0]

    @cached_property
    def outputs(self) -> Tensor:
        outputs = self.calibrated.stack(self._voters).expand(self.features.count, -1)
        if not outputs.isfinite().all():
            raise FloatingPointError("The predictions are not finite: feat is far from the fit's.")
        return outputs

    @property
    def disagreement(self) -> Tensor:
        return self.calibrated.stack.disagreement(self._voters).expand_as(self.outputs)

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
        return self.variance.sqrt() * (
            1 if noise is None else noise(self.features, nodes, self.outputs)
        )

    @cached_property
    def decisions(self) -> Tensor:
        return self.calibrated.conformal.decide(self.outputs, self.scale, self.likelihood)

    @property
    def _voters(self) -> dict[str, Tensor]:
        return {name: self.of_member(name) for name in self.calibrated.stack.weights}

    def _moments_of(self, model: Model, edges: Edges) -> tuple[Tensor, Tensor | None]:
        """A member runs when it is first asked, and once however many threads ask."""
        with self._lock:
            if id(model) not in self._moments:
                features = reading(edges, self.features, self.ensemble.graph_learner)
                nodes = torch.arange(features.count)
                self._moments[id(model)] = moments(model, features, nodes, self.likelihood)
            return self._moments[id(model)]
