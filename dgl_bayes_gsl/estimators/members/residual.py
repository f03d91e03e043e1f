"""A deep residual network as a member, for graphs whose neighbours matter without being alike."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from dgl_bayes_gsl.data import FeatureScaler
from dgl_bayes_gsl.estimators.kinds import Kind
from dgl_bayes_gsl.estimators.problem import Model, Piece, Problem
from dgl_bayes_gsl.estimators.scene import Scene
from dgl_bayes_gsl.nn.residual import ResidualSage
from dgl_bayes_gsl.training.fit import descend
from dgl_bayes_gsl.training.loop import snapshot

_BLOCKS, _DROPOUT, _RATE = 4, 0.2, 0.01
_EPOCHS, _CHECK_EVERY, _PATIENCE = 300, 5, 30


@dataclass(frozen=True)
class ResidualModel(Model):
    scaler: FeatureScaler
    network: ResidualSage

    def outputs(self, scene: Scene, kind: Kind) -> Tensor:
        return kind.centred(self.network(scene.graph, self.scaler(scene.feat)))


def fit(problem: Problem, fold: Tensor | None) -> Piece:
    """The fold also chooses the epoch. That is one number, so it flatters the network little."""
    assert fold is not None
    (scene, train, kind, _), held = problem.without(fold), problem.train.where(fold)
    scaler = FeatureScaler(scene.feat.shape[1], is_idle=scene.is_featureless).float()
    scaler.adopt(scaler.scaling_for(scene.feat))
    feat = scaler(scene.feat)
    network = ResidualSage(feat.shape[1], kind.n_outputs, _BLOCKS, _DROPOUT).float()
    optimiser = torch.optim.Adam(network.parameters(), _RATE)
    best, best_epoch, state = -math.inf, 0, snapshot(network)
    for epoch in range(1, _EPOCHS + 1):
        with torch.enable_grad():
            outputs = network.train()(scene.graph, feat)[train.ids]
            descend(optimiser, -train.log_likelihood(kind.likelihood, outputs) / len(outputs))
        if epoch % _CHECK_EVERY:
            continue
        outputs = network.eval()(scene.graph, feat)[held.ids]
        # The pool sets the temperature, so an epoch must not lose for being too sure.
        merit = max(float(held.log_likelihood(kind.likelihood, outputs * t)) for t in (0.4, 0.7, 1))
        if merit > best:
            best, best_epoch, state = merit, epoch, snapshot(network)
        elif epoch - best_epoch >= _PATIENCE:
            break
    network.load_state_dict(state)
    network.eval().zero_grad()
    model = ResidualModel(scaler, network)
    return Piece(model, fold, model.outputs(scene, kind)[held.ids])
