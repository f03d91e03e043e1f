"""A deep residual network as a member, for graphs whose neighbours matter without being alike."""

import math
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from dgl_bayes_gsl.data import FeatureScaler
from dgl_bayes_gsl.ensemble.members.base import MANY_NODES, Model, Task
from dgl_bayes_gsl.ensemble.stack import HeldOut, temperatures
from dgl_bayes_gsl.features.features import Features
from dgl_bayes_gsl.features.steps import ListedStep
from dgl_bayes_gsl.likelihoods import Checkable
from dgl_bayes_gsl.nn.residual import Neighbours, ResidualSage
from dgl_bayes_gsl.randomness import seeded
from dgl_bayes_gsl.training.loop import snapshot
from dgl_bayes_gsl.training.muon import Muon

# A deep network wins only with this many labels, and its time is linear in the nodes.
_MANY_LABELS, _NODES_PER_LABEL = 1000, 10
_BLOCKS, _WIDTHS, _DROPOUT, _DECAY = 10, (16, 32), 0.15, 0.03
# Without a fold, this share of the labels chooses the epoch.
_HELD_OUT_SHARE = 0.2
_EPOCHS, _WARM_UP, _RATE, _CHECK_EVERY, _PATIENCE = 120, 5, 0.04, 10, 30


@dataclass(frozen=True)
class ResidualModel(Model):
    """It has weights of its own for each relation and direction."""

    scaler: FeatureScaler
    network: ResidualSage

    reads_blocks = False
    is_bagged = is_costly = True

    @classmethod
    def suits(cls, task: Task) -> bool:
        n_labels, n_nodes = len(task.train.ids), task.features.whole.graph.n_nodes
        return n_labels >= _MANY_LABELS and n_nodes <= min(MANY_NODES, _NODES_PER_LABEL * n_labels)

    @classmethod
    def fit(cls, task: Task) -> Self:
        """The fold chooses the epoch. That is one number, so it flatters the network little."""
        if task.held_out is None:
            spared = int(_HELD_OUT_SHARE * len(task.train.ids))
            parts = task.train.where(slice(spared, None)), task.train.where(slice(max(spared, 1)))
            task = replace(task, train=parts[0], held_out=parts[1])
        relations, feat = _inputs(task.features)
        scaler = FeatureScaler(feat.shape[1], is_idle=not task.features.has_columns).float()
        scaler.adopt(scaler.scaling_for(feat))
        with seeded(task.seed):
            n_outputs = task.likelihood.n_outputs
            width = min(max(_WIDTHS[0], 2 * n_outputs), _WIDTHS[1])
            sizes = feat.shape[1], n_outputs, _BLOCKS, _DROPOUT, width
            network = ResidualSage(*sizes, len(relations)).float()
            _train(network, relations, scaler(feat), task)
        return cls(scaler, network)

    def predict(self, features: Features, nodes: Tensor, likelihood: Checkable) -> Tensor:
        relations, feat = _inputs(features)
        return likelihood.centred(self.network(relations, self.scaler(feat))[nodes])


def _train(network: ResidualSage, relations: list[Neighbours], feat: Tensor, task: Task) -> None:
    """End in eval mode, at the epoch that suits the held-out labels best."""
    train, held, likelihood = task.train, task.held_out, task.likelihood
    assert held is not None
    # Beside the undirected graph, directions and types must earn their weights.
    decay = _DECAY * _reads_undirected(task.features)
    for weight in network.later_weights() if decay else []:
        weight.zero_()
    optimiser = Muon(network, [block.get_parameter("weight") for block in network.blocks])
    best, best_epoch, state = math.inf, 0, snapshot(network)
    for epoch in range(1, _EPOCHS + 1):
        # The rate falls to 0 over the last 40 % of the epochs.
        rate = _RATE * min(epoch / _WARM_UP, 1, (_EPOCHS + 1 - epoch) / _EPOCHS / 0.4)
        with torch.enable_grad():
            losses = likelihood.losses(network.train()(relations, feat)[train.ids], train.labels)
            penalty = sum(weight.square().sum() for weight in network.later_weights())
            optimiser.descend((train.weight * losses).mean() + decay * penalty, rate)
        if epoch % _CHECK_EVERY:
            continue
        outputs = network.eval()(relations, feat)[held.ids]
        factor = temperatures(outputs[None], HeldOut(*held[1:], held.ids, 0 * outputs), likelihood)
        # The stack sets the temperature, so an epoch must not lose for being too sure.
        loss = float(held.weight @ likelihood.losses(outputs * float(factor), held.labels))
        if loss < best:
            best, best_epoch, state = loss, epoch, snapshot(network)
        elif epoch - best_epoch >= _PATIENCE:
            break
    network.load_state_dict(state)
    network.eval().zero_grad()


def _reads_undirected(features: Features) -> bool:
    return not (features.is_dated or features.data.is_linked)


def _inputs(features: Features) -> tuple[list[Neighbours], Tensor]:
    """With steps, a node's input includes what its edges are like."""
    graph, spans = features.graph, features.data.spans
    if not features.steps:
        return [Neighbours.of(graph)], features.matrix
    relations = [Neighbours.of(graph)] if _reads_undirected(features) else []
    # Beside the undirected graph, one direction of the only relation says all.
    steps = features.steps[: 1 if relations and len(features.steps) == 2 else None]
    for step in (step.causal for step in steps):
        assert isinstance(step, ListedStep)
        src, dst = (
            step.src + spans[step.source.name].start,
            step.dst + spans[step.target.name].start,
        )
        relations.append(Neighbours.of(graph.with_edges(src, dst, step.weight)))
    tables = []
    for name, span in spans.items():
        columns = (block.values for block in features.passed_on(name))
        tables.append(torch.cat([torch.ones(span.stop - span.start, 1), *columns], dim=1))
    feat = torch.block_diag(*tables)
    if not (features.has_columns or features.is_dated):
        feat = torch.cat([feat, features.matrix], dim=1)
    return relations, feat
