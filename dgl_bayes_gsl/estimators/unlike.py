"""Whether the labelled nodes are unlike the rest, in which case held-out labels mislead."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import roc_auc_score
from torch import Tensor

from dgl_bayes_gsl.data.positions import with_roles
from dgl_bayes_gsl.estimators.scene import Scene
from dgl_bayes_gsl.ops.signals import pair_signals

_NODES_A_SIDE, _N_TREES, _DIRECTIONS = 1000, 60, 16
# Trees must tell the two sides apart with this ROC AUC, and by this many standard errors.
_LEAST_AUC, _STANDARD_ERRORS = 0.7, 3.5
# Fewer nodes on a side could not reach that.
_LEAST_NODES = 10


class Unlikeness(NamedTuple):
    in_graph: bool
    in_features: bool


def unlikeness(scene: Scene, labelled: Tensor, others: Tensor) -> Unlikeness:
    """Between two sets of nodes: in degrees and likeness to neighbours, and in features."""
    if min(len(labelled), len(others)) < _LEAST_NODES:
        return Unlikeness(False, False)
    sides = [ids[torch.randperm(len(ids))[:_NODES_A_SIDE]] for ids in (labelled, others)]
    ids, own = torch.cat(sides), scene.own.leading(_DIRECTIONS)
    is_labelled = torch.arange(len(ids)) < len(sides[0])
    return Unlikeness(
        scene.graph.n_edges > 0 and _are_told_apart(_surroundings(scene, ids), is_labelled),
        own.shape[1] > 0 and _are_told_apart(own[ids], is_labelled),
    )


def _surroundings(scene: Scene, ids: Tensor) -> Tensor:
    """The degrees, and the mean and the least of each of the edges' signals."""
    own = F.normalize(scene.feat if scene.is_featureless else scene.own.leading(128))
    adjacency = scene.graph.adjacency()
    edges = adjacency.take(ids)
    signals = pair_signals(ids[edges.row], edges.col, own, adjacency, residue=1e-5)
    empty, rows = (
        signals.new_zeros(len(ids), signals.shape[1]),
        edges.row[:, None].expand_as(signals),
    )
    summaries = (
        empty.scatter_reduce(0, rows, signals, how, include_self=False) for how in ("mean", "amin")
    )
    return torch.cat([with_roles(scene.graph, own[:, :0])[ids], *summaries], dim=1)


def _are_told_apart(table: Tensor, is_labelled: Tensor) -> bool:
    seed = int(torch.randint(2**31, ()))
    trees = RandomForestClassifier(_N_TREES, min_samples_leaf=5, oob_score=True, random_state=seed)
    trees.fit(table.numpy(), is_labelled.numpy())
    auc = roc_auc_score(is_labelled.numpy(), trees.oob_decision_function_[:, 1])
    chance_error = float((1 / is_labelled.sum() + 1 / (~is_labelled).sum()) / 12) ** 0.5
    return bool(auc > max(_LEAST_AUC, 0.5 + _STANDARD_ERRORS * chance_error))
