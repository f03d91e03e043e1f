"""``LAG``, and ``DepthGNN`` on the edges that it trusts, as members."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from dgl_bayes_gsl.data import FeatureScaler, Graph, Inputs
from dgl_bayes_gsl.depth.gnn import DepthGNN
from dgl_bayes_gsl.estimators.kinds import Kind
from dgl_bayes_gsl.estimators.problem import Model, Piece, Problem
from dgl_bayes_gsl.estimators.scene import Scene
from dgl_bayes_gsl.structure.lag import LAG

_DEPTH_EPOCHS, _DEPTH_HOPS, _FOLD_EPOCHS = 100, 6, 80


@dataclass(frozen=True)
class LearnerModel(Model):
    learner: LAG | DepthGNN
    # Edges under this share of a given edge's strength cost as much as others, and carry little.
    least_trust: float = 0.05

    def outputs(self, scene: Scene, kind: Kind) -> Tensor:
        return kind.centred(self.learner(scene.graph, scene.feat))

    def trusted(self, scene: Scene) -> Graph:
        """The edges that a ``LAG`` keeps or adds."""
        assert isinstance(self.learner, LAG)
        learned = self.learner.structure(Inputs(scene.graph, scene.feat)).graph
        learned = learned.where(learned.weight >= self.least_trust).merged()
        return replace(learned, origin=learned.src[:0].view(2, 0))


def fit_lag(problem: Problem, fold: Tensor | None) -> Piece:
    """A fold keeps the scorer of the fit on all labels, whose 14 numbers can remember none."""
    lag = _new(LAG, problem)
    if fold is None:
        return _fit(lag, problem, fold)
    assert isinstance(problem.lag, LearnerModel)
    lag.structure.load_state_dict(problem.lag.learner.get_submodule("structure").state_dict())
    return _fit(lag, problem, fold, epochs=_FOLD_EPOCHS, cut_off=0)


def fit_depth(problem: Problem, fold: Tensor | None) -> Piece:
    depth = _new(DepthGNN, problem, truncation=_DEPTH_HOPS)
    return _fit(depth, problem, fold, epochs=_DEPTH_EPOCHS)


def _new(cls: Any, problem: Problem, **options: Any) -> Any:
    scene, kind = problem.scene, problem.kind
    learner = cls(scene.feat.shape[1], kind.n_outputs, likelihood=kind.name, **options).float()
    # The estimator holds labels out itself, and calibrates its members on them.
    learner.options = replace(learner.options, is_cross_validated=False)
    for part in learner.modules():
        if isinstance(part, FeatureScaler) and scene.is_featureless:
            part.is_set.fill_(True)  # Positions have their scale already.
    return learner


def _fit(learner: Any, problem: Problem, fold: Tensor | None, **settings: Any) -> Piece:
    scene, train, kind, _ = problem if fold is None else problem.without(fold)

    def at_every_node(values: Tensor) -> Tensor:
        return values.new_zeros(len(scene.feat), *values.shape[1:]).index_copy(0, train.ids, values)

    labels, weight = map(at_every_node, train[1:])
    inputs = scene.graph, scene.feat, labels, weight > 0
    learner.fit(*inputs, sample_weight=weight, progress=False, **settings)
    model = LearnerModel(learner)
    if fold is None:
        return Piece(model, train.ids[:0], torch.zeros(0, kind.n_outputs).float())
    return Piece(None, fold, model.outputs(scene, kind)[problem.train.ids[fold]])
