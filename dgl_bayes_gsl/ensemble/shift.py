"""Covariate shift: whether the labelled nodes are unlike the rest, and which are most like them."""

from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import roc_auc_score
from torch import Tensor

from dgl_bayes_gsl.data.positions import with_roles
from dgl_bayes_gsl.features.features import Features
from dgl_bayes_gsl.ops.signals import pair_signals

_NODES_A_SIDE, _N_TREES, _DIRECTIONS = 1000, 60, 16
# Trees must tell the two sides apart with this ROC AUC, and by this many standard errors.
_LEAST_AUC, _STANDARD_ERRORS = 0.7, 3.5


class Shift(NamedTuple):
    """How labelled nodes differ from the others.

    Attributes:
        in_graph: Whether their degrees and their likeness to neighbours give them away.
        in_features: Whether their columns do.
        importance: For each, the odds that such a node is unlabelled. These add up to the number
            of labels that they are worth.
    """

    in_graph: bool
    in_features: bool
    importance: Tensor

    @classmethod
    def between(cls, features: Features, labelled: Tensor, others: Tensor, seed: int) -> Self:
        generator = torch.Generator().manual_seed(seed)
        others = others[torch.randperm(len(others), generator=generator)[:_NODES_A_SIDE]]
        order = torch.randperm(len(labelled), generator=generator)
        ids, count = torch.cat([labelled[order], others]), len(labelled)
        in_graph = in_features = None
        if features.graph.n_edges and not features.is_dated:
            in_graph = _odds(_surroundings(features, ids), count, seed)
        if features.groups() and not features.is_dated:
            in_features = _odds(_own(features, _DIRECTIONS)[ids], count, seed)
        odds = torch.ones(count)
        for found in (in_graph, in_features):
            odds = odds if found is None else odds * found[order.argsort()]
        return cls(
            in_graph is not None, in_features is not None, odds * odds.sum() / odds.square().sum()
        )

    @property
    def is_present(self) -> bool:
        return self.in_graph or self.in_features


def _own(features: Features, directions: int) -> Tensor:
    return torch.cat([dense.leading(directions) for _, dense in features.groups()], dim=1)


def _surroundings(features: Features, ids: Tensor) -> Tensor:
    """The degrees, and the mean and the least of each of the edges' signals."""
    graph, adjacency = features.graph, features.graph.adjacency()
    is_homogeneous = features.groups() and not features.data.is_linked
    own = _own(features, 128) if is_homogeneous else features.positions
    assert own is not None
    edges = adjacency.take(ids)
    signals = pair_signals(ids[edges.row], edges.col, F.normalize(own), adjacency, residue=1e-5)
    empty, rows = signals.new_zeros(len(ids), signals.shape[1]), edges.row[:, None]
    summaries = (
        empty.scatter_reduce(0, rows.expand_as(signals), signals, how, include_self=False)
        for how in ("mean", "amin")
    )
    return torch.cat([with_roles(graph, own[:, :0])[ids], *summaries], dim=1)


def _odds(table: Tensor, count: int, seed: int) -> Tensor | None:
    """For the first ``count`` rows, if trees can tell them from the other rows."""
    n_fitted, n_others = min(count, _NODES_A_SIDE), len(table) - count
    chance_error = ((1 / n_fitted + 1 / max(n_others, 1)) / 12) ** 0.5
    if (least := max(_LEAST_AUC, 0.5 + _STANDARD_ERRORS * chance_error)) >= 1:
        return None
    rows = torch.cat([table[:n_fitted], table[count:]]).numpy()
    is_other = (torch.arange(len(rows)) >= n_fitted).numpy()
    trees = RandomForestClassifier(_N_TREES, min_samples_leaf=5, oob_score=True, random_state=seed)
    chances = trees.fit(rows, is_other).oob_decision_function_[:, 1]
    if roc_auc_score(is_other, chances) <= least:
        return None
    rest = trees.predict_proba(table[n_fitted - 1 : count].numpy())[1:, 1]
    chances = torch.cat([torch.tensor(chances[:n_fitted]), torch.tensor(rest)]).float()
    chances = chances.clamp(1 / _N_TREES, 1 - 1 / _N_TREES)
    return chances / (1 - chances)
