"""A member: a kind of model, and the graph that it reads."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from dgl_bayes_gsl.ensemble.members.base import (
    MANY_NODES,
    Bag,
    GraphLearner,
    Model,
    Reference,
    Task,
)
from dgl_bayes_gsl.features.features import Features
from dgl_bayes_gsl.likelihoods import Checkable

#: The user's graph, the one that the ``GraphLearner`` trusts, or no graph.
Edges = Literal["given", "trusted", "none"]


class Predicted(NamedTuple):
    """A member's outputs at some nodes.

    Attributes:
        inductive: The same if this were another graph, unless the member could not predict there.
        variance: Of a ``Reference``.
    """

    outputs: Tensor
    inductive: Tensor | None
    variance: Tensor | None


@dataclass(frozen=True)
class Member:
    """``options`` are passed to its model's ``fit``."""

    model: type[Model]
    edges: Edges = "given"
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def learns_graph(self) -> bool:
        return issubclass(self.model, GraphLearner)

    @property
    def is_reference(self) -> bool:
        return issubclass(self.model, Reference) and self.edges == "given"

    @property
    def trusts_edges(self) -> bool:
        """Whether it has no defence against false edges."""
        return self.edges == "given" and not self.learns_graph

    @property
    def respects_time(self) -> bool:
        return self.model.respects_time and self.edges != "trusted"

    @property
    def needs_whole_graph(self) -> bool:
        return needs_whole_graph(self.model, self.edges)

    def suits(self, task: Task) -> bool:
        """Whether it joins by default."""
        features = task.features
        # Otherwise it would be the twin of another member, or know nothing.
        if self.edges == "none" and not (features.has_graph and features.groups()):
            return False
        if self.edges == "trusted" and features.whole.graph.n_nodes > MANY_NODES:
            return False
        if self.edges == "trusted" and self.model.reads_blocks and not features.groups():
            return False
        return self.model.suits(task) and (self.respects_time or not features.is_dated)

    def fit(self, tasks: Sequence[Task]) -> Sequence[Model]:
        """A model for each of these folds, or for all labels."""
        first = tasks[0]
        if self.model.is_bagged and first.fold_models:
            return [Bag.fit(first)]
        features = reading(self.edges, first.features, first.graph_learner)
        tasks = [replace(task, features=features) for task in tasks]
        return self.model.fit_together(tasks, **self.options)

    def predict(self, model: Model, task: Task, nodes: Tensor) -> Predicted:
        """At ``nodes`` of the graph of the fit."""
        if len(nodes) == 0:
            none = torch.zeros(0, task.likelihood.n_outputs)
            return Predicted(none, none, none[:, :1])
        features = reading(self.edges, task.features, task.graph_learner)
        outputs, variance = moments(model, features, nodes, task.likelihood)
        if self.model.reads_blocks and features.origins is not None and features.has_graph:
            return Predicted(
                outputs, model.predict(features.unrecognised, nodes, task.likelihood), variance
            )
        # Without columns, a network knows a node by its position.
        return Predicted(outputs, outputs if features.has_columns else None, variance)


def needs_whole_graph(model: type[Model], edges: Edges) -> bool:
    """Otherwise its blocks can be computed by partition."""
    return edges == "trusted" or not model.reads_blocks


def reading(edges: Edges, features: Features, graph_learner: GraphLearner | None) -> Features:
    """``features`` on the graph that these ``edges`` stand for."""
    if edges != "trusted":
        return features if edges == "given" else features.without_graph
    assert graph_learner is not None
    return features.on_graph_of(graph_learner.trusted)


def moments(
    model: Model, features: Features, nodes: Tensor, likelihood: Checkable
) -> tuple[Tensor, Tensor | None]:
    """A model's outputs and, if it has one, their variance."""
    if isinstance(model, Reference):
        return model.moments(features, nodes, likelihood)
    return model.predict(features, nodes, likelihood), None
