"""``LAG``, and ``DepthGNN`` on the edges that it trusts, as members."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor, nn

from dgl_bayes_gsl.data import FeatureScaler, Graph, Inputs, Labelled
from dgl_bayes_gsl.depth.folds import fit_networks as fit_depth_networks
from dgl_bayes_gsl.depth.gnn import DepthGNN
from dgl_bayes_gsl.ensemble.members.base import N_FOLDS, GraphLearner, Model, Task
from dgl_bayes_gsl.features.features import Features
from dgl_bayes_gsl.likelihoods import Checkable
from dgl_bayes_gsl.nn.hop import normalised
from dgl_bayes_gsl.randomness import seeded
from dgl_bayes_gsl.structure.edge_columns import cleaned
from dgl_bayes_gsl.structure.folds import fit_networks as fit_lag_networks
from dgl_bayes_gsl.structure.lag import LAG
from dgl_bayes_gsl.structure.scored import ScoredGraph
from dgl_bayes_gsl.training.options import Settings

# The networks of all folds are averaged, so each needs only a short fit.
_GRAPH = {"epochs": 40, "cut_off": 40, "update_every": 3, "lr": 0.04, "edge_lr": 0.3}
_LAG = {"epochs": 70, "lr": 0.05, "consistency": 2.0}
_DEPTH = {"epochs": 40, "lr": 0.02, "consistency": 1.0}
_DEPTH_HOPS, _HIDDEN = 6, 32
# Folds are trained side by side while the hidden units or outputs have this many entries.
_ENTRIES_AT_ONCE = 2**23
# The directions that the ridge baseline of the depth model reads.
_SUMMARY_WIDTH = 128


class _Network(Model):
    reads_blocks = respects_time = False
    is_costly = True

    @classmethod
    def fit(cls, task: Task) -> Self:
        return cls.fit_together([task])[0]

    @classmethod
    def folds_at_once(cls, task: Task) -> int:
        width = max(_HIDDEN, task.likelihood.n_outputs)
        return max(1, min(N_FOLDS, _ENTRIES_AT_ONCE // (task.features.graph.n_nodes * width)))


@dataclass(frozen=True)
class LagModel(_Network, GraphLearner):
    """A ``learner`` of the graph, and the states of ``networks`` on that graph.

    The first fold learns the graph. Its scorer has too few numbers to remember a label, so all
    folds share it.

    Attributes:
        networks: If there are none, the learner's own predicts.
        least_trust: Lighter edges cost as much as others, and carry little.
    """

    learner: LAG
    networks: list[dict[str, Tensor]]
    least_trust: float = 0.05

    @classmethod
    def folds_at_once(cls, task: Task) -> int:
        return 1 if task.graph_learner is None else super().folds_at_once(task)

    @classmethod
    def fit_together(cls, tasks: Sequence[Task], **_: Any) -> Sequence[Self]:
        task, first = tasks[0], tasks[0].graph_learner
        with seeded(task.seed):
            if not isinstance(first, LagModel):
                lag = _learn_graph(task)
                return [cls(lag, [dict(lag.gnn.state_dict())])]
            if task.fold_models:
                return [cls(first.learner, [model.networks[0] for model in task.fold_models])]
            learned, trains = first._learned(task.features), [*map(_labels, tasks)]
            states = fit_lag_networks(first.learner, learned, trains, _settings(_LAG))
        return [cls(first.learner, [state]) for state in states]

    def predict(self, features: Features, nodes: Tensor, likelihood: Checkable) -> Tensor:
        if not self.networks:
            return likelihood.centred(self.learner(features.graph, features.matrix)[nodes])
        (graph, feat), network = self._learned(features), self.learner.gnn
        outputs = _mean_output(network, self.networks, normalised(graph, "both"), feat)
        return likelihood.centred(self.learner.likelihood.in_target_units(outputs[nodes]))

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
        def compute() -> Inputs:
            graph, columns = _edges(features)
            if columns is not None:
                graph = cleaned(replace(graph, columns=columns), symmetric=True).in_median_units()
            if features.candidates is None:
                return self._structure(Inputs(graph, features.matrix))
            return self._structure.among(Inputs(graph, features.matrix), features.candidates)

        return features.shared(self.learner, compute)

    @property
    def _structure(self) -> ScoredGraph:
        assert isinstance(self.learner.structure, ScoredGraph)
        return self.learner.structure


@dataclass(frozen=True)
class DepthModel(_Network):
    """A ``learner`` of the hops, and the states of ``networks``, or none if its own predicts."""

    learner: DepthGNN
    networks: list[dict[str, Tensor]]

    is_bagged = True

    @classmethod
    def fit_together(cls, tasks: Sequence[Task], **_: Any) -> Sequence[Self]:
        task, features = tasks[0], tasks[0].features
        inputs, trains = Inputs(features.graph, features.matrix), [*map(_labels, tasks)]
        with seeded(task.seed):
            depth = _new(DepthGNN, task, truncation=_DEPTH_HOPS, hidden=_HIDDEN).eval()
            states = fit_depth_networks(
                depth, inputs, trains, _settings(_DEPTH), _summary(features)
            )
        return [cls(depth, [state]) for state in states]

    def predict(self, features: Features, nodes: Tensor, likelihood: Checkable) -> Tensor:
        learner, inputs = self.learner, (features.graph, features.matrix)
        if not self.networks:
            return likelihood.centred(learner(*inputs)[nodes])
        graph = features.shared(learner, lambda: learner._prepared(*inputs, None))
        masks = [*learner.process.mean_masks(graph)]
        outputs = _mean_output(learner.network, self.networks, graph, masks)
        return likelihood.centred(learner.likelihood.in_target_units(outputs[nodes]))


def _mean_output(template: nn.Module, states: list[dict[str, Tensor]], *inputs: Any) -> Tensor:
    network, outputs = copy.deepcopy(template), []
    for state in states:
        network.load_state_dict(state)
        outputs.append(network(*inputs))
    return torch.stack(outputs).mean(dim=0)


def _summary(features: Features) -> Tensor:
    """Wide columns as they are embedded already, or no columns."""
    groups = features.groups()
    if features.data.is_linked or len(groups) != 1:
        return torch.zeros(0, 0)
    return groups[0][1].directions[:, :_SUMMARY_WIDTH]


def _settings(values: dict[str, Any]) -> Settings:
    return Settings(calibrate=False, distributed=False, **values)


def _labels(task: Task) -> Labelled:
    return task.train._replace(labels=task.likelihood.for_learners(task.train.labels))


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


def _learn_graph(task: Task) -> LAG:
    graph, columns = _edges(task.features)
    options: dict[str, Any] = {"edge_feats": 0 if columns is None else columns.shape[1]}
    if task.features.data.is_linked:  # An added edge would belong to no relation.
        options["candidates"] = 0
    lag, (ids, *facts) = _new(LAG, task, **options), _labels(task)
    labels, weight = (
        part.new_zeros(graph.n_nodes, *part.shape[1:]).index_copy(0, ids, part) for part in facts
    )
    # The stack calibrates the members, on labels that it holds out itself.
    settings = _GRAPH | {"sample_weight": weight, "calibrate": False, "progress": False}
    lag.fit(graph, task.features.matrix, labels, weight > 0, edge_feat=columns, **settings)
    return lag
