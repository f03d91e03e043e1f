"""``LAG``, and ``DepthGNN`` on the edges that it trusts, as members."""

import copy
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from dgl_bayes_gsl.data import FeatureScaler, Graph, Inputs
from dgl_bayes_gsl.depth.gnn import DepthGNN
from dgl_bayes_gsl.ensemble.members.base import GraphLearner, Model, Task
from dgl_bayes_gsl.features.features import Features
from dgl_bayes_gsl.likelihoods import Checkable
from dgl_bayes_gsl.nn.hop import normalised
from dgl_bayes_gsl.randomness import seeded
from dgl_bayes_gsl.structure.edge_columns import cleaned
from dgl_bayes_gsl.structure.lag import LAG
from dgl_bayes_gsl.structure.scored import ScoredGraph

# The networks of all folds are averaged, so each needs only a short fit.
_LAG_EPOCHS, _LAG_RATE, _DEPTH_EPOCHS, _DEPTH_HOPS = 90, 0.04, 50, 6


@dataclass(frozen=True)
class LagModel(GraphLearner):
    """A ``learner`` of the graph from all labels, and the states of ``networks`` on that graph.

    Its scorer has too few numbers to remember a label, so the folds share it.

    Attributes:
        networks: If there are none, the learner's own predicts.
        least_trust: Lighter edges cost as much as others, and carry little.
    """

    learner: LAG
    networks: list[dict[str, Tensor]]
    least_trust: float = 0.05

    reads_blocks = respects_time = False
    is_costly = True

    @classmethod
    def fit(cls, task: Task) -> Self:
        graph, columns = _edges(task.features)
        options: dict[str, Any] = {"edge_feats": 0 if columns is None else columns.shape[1]}
        if task.features.data.is_linked:  # An added edge would belong to no relation.
            options["candidates"] = 0
        with seeded(task.seed):
            if not isinstance(task.graph_learner, LagModel):
                lag = _new(LAG, task, **options)
                settings = dict.fromkeys(["epochs", "cut_off"], _LAG_EPOCHS)
                return cls(_fit(lag, task, graph, edge_feat=columns, **settings), [])
            learner = task.graph_learner.learner
            if task.fold_models:
                return cls(learner, [model.networks[0] for model in task.fold_models])
            # The graph is fixed, so the costly evidence would only be measured.
            lag = _new(LAG, task, objective="likelihood", **options)
            lag.structure, lag.likelihood = learner.structure, learner.likelihood
            _fit(lag, task, graph, edge_feat=columns, epochs=_LAG_EPOCHS, lr=_LAG_RATE, cut_off=0)
        return cls(learner, [dict(lag.gnn.state_dict())])

    def predict(self, features: Features, nodes: Tensor, likelihood: Checkable) -> Tensor:
        if not self.networks:
            return likelihood.centred(self.learner(features.graph, features.matrix)[nodes])
        (graph, feat), network = self._learned(features), copy.deepcopy(self.learner.gnn)
        graph, outputs = normalised(graph, "both"), []
        for state in self.networks:
            network.load_state_dict(state)
            outputs.append(network(graph, feat)[nodes])
        return likelihood.centred(
            self.learner.likelihood.in_target_units(torch.stack(outputs).mean(dim=0))
        )

    def trusted(self, features: Features) -> Graph:
        learned = self._learned(features).graph
        learned = learned.where(learned.weight >= self.least_trust).merged()
        return replace(learned, origin=learned.src[:0].view(2, 0))

    def partners(self, features: Features, rows: Tensor) -> Tensor:
        count, embed = self.learner.options.candidates, self._structure.embedded
        if not (count and features.has_columns):
            return super().partners(features, rows)
        known = features.shared(LagModel, lambda: embed(features.matrix))
        # A node also gets edges from those whose nearest it is, which adds about half as many.
        return (embed(rows) @ known.T).topk(min(count + count // 2, len(known))).indices

    def _learned(self, features: Features) -> Inputs:
        graph, columns = _edges(features)
        if columns is not None:
            graph = cleaned(replace(graph, columns=columns), symmetric=True).in_median_units()
        if features.candidates is None:
            return self._structure(Inputs(graph, features.matrix))
        return self._structure.among(Inputs(graph, features.matrix), features.candidates)

    @property
    def _structure(self) -> ScoredGraph:
        assert isinstance(self.learner.structure, ScoredGraph)
        return self.learner.structure


@dataclass(frozen=True)
class DepthModel(Model):
    learner: DepthGNN

    reads_blocks = respects_time = False
    is_bagged = is_costly = True

    @classmethod
    def fit(cls, task: Task) -> Self:
        with seeded(task.seed):
            depth = _new(DepthGNN, task, truncation=_DEPTH_HOPS)
            return cls(_fit(depth, task, task.features.graph, epochs=_DEPTH_EPOCHS))

    def predict(self, features: Features, nodes: Tensor, likelihood: Checkable) -> Tensor:
        return likelihood.centred(self.learner(features.graph, features.matrix)[nodes])


def _edges(features: Features) -> tuple[Graph, Tensor | None]:
    """The listed edges if they have columns or types, and else the undirected graph."""
    return features.edge_columns or (features.graph, None)


def _new(cls: Any, task: Task, **options: Any) -> Any:
    features, likelihood = task.features, task.likelihood
    sizes = features.matrix.shape[1], likelihood.n_outputs
    learner = cls(*sizes, likelihood=likelihood.name, **options).float()
    for part in learner.modules():
        if isinstance(part, FeatureScaler) and not features.has_columns:
            part.is_set.fill_(True)  # Positions have their scale already.
    return learner


def _fit(learner: Any, task: Task, graph: Graph, **settings: Any) -> Any:
    ids, labels, weight = task.train

    def at_every_node(values: Tensor) -> Tensor:
        return values.new_zeros(graph.n_nodes, *values.shape[1:]).index_copy(0, ids, values)

    labels, weight = at_every_node(task.likelihood.for_learners(labels)), at_every_node(weight)
    inputs = graph, task.features.matrix, labels, weight > 0
    # The stack calibrates the members, on labels that it holds out itself.
    learner.fit(*inputs, sample_weight=weight, calibrate=False, progress=False, **settings)
    return learner
