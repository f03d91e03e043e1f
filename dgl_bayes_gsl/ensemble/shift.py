"""Covariate shift: whether the labelled nodes are unlike the rest, and which are most like them."""

from typing import NamedTuple, Self

import sklearn
import torch
import torch.nn.functional as F
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import roc_auc_score
from torch import Tensor

from dgl_bayes_gsl.ensemble.folds import Plan
from dgl_bayes_gsl.ensemble.matching import least_auc, nearness
from dgl_bayes_gsl.features.features import Features
from dgl_bayes_gsl.ops.signals import pair_signals

_NODES_A_SIDE, _N_TREES, _DIRECTIONS = 1000, 60, 16
# An unlabelled node is like no label if this share of the trees say that it is unlabelled.
_SURE = 0.9


class Shift(NamedTuple):
    """How labelled nodes differ from the others.

    Attributes:
        in_graph: Whether their degrees and their likeness to neighbours give them away.
        in_features: Whether their columns do.
        importance: For each, the odds that such a node is unlabelled. These add up to the number
            of labels that they are worth.
        uncovered: The share of the other nodes that are like no labelled one.
    """

    in_graph: bool
    in_features: bool
    importance: Tensor
    uncovered: float

    @classmethod
    def between(
        cls, features: Features, labelled: Tensor, others: Tensor, plan: Plan, seed: int
    ) -> Self:
        """Periods always differ, so there the folds alone say what that costs."""
        generator, count = torch.Generator().manual_seed(seed), len(labelled)
        others = others[torch.randperm(len(others), generator=generator)[:_NODES_A_SIDE]]
        order, tables = torch.randperm(count, generator=generator), {}
        ids = torch.cat([labelled[order], others])
        if features.has_edges and not (features.is_dated or plan.kind == "period"):
            tables["graph"] = _surroundings(features, ids)
        if features.groups() and not (features.is_dated or plan.kind == "period"):
            tables["features"] = _own(features, _DIRECTIONS)[ids]
        if plan.kind == "region":
            held_out, near = nearness(
                features, labelled, [(a.numpy(), b.numpy()) for a, b in plan.folds]
            )
            tables["nearness"] = torch.cat([held_out.nan_to_num()[order], near[others]])[:, None]
        tables = {name: table for name, table in tables.items() if _differ(table, count, seed)}
        if not tables:
            return cls(False, False, torch.ones(count), 0.0)
        chances = _chances(torch.cat([*tables.values()], dim=1), count, seed)
        chances = chances.clamp(1 - _SURE, _SURE + 1e-6)
        odds = (chances / (1 - chances))[:count][order.argsort()]
        uncovered = float((chances[count:] >= _SURE).float().mean())
        return cls(
            "graph" in tables,
            "features" in tables,
            odds * odds.sum() / odds.square().sum(),
            uncovered,
        )

    @property
    def is_present(self) -> bool:
        return self.in_graph or self.in_features


def _own(features: Features, directions: int) -> Tensor:
    return torch.cat([dense.leading(directions) for _, dense in features.groups()], dim=1)


def _surroundings(features: Features, ids: Tensor) -> Tensor:
    """The degrees, and the mean and the least of each of the edges' signals."""
    if not features.is_in_memory:
        return features.roles[ids]
    adjacency = features.graph.adjacency()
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
    return torch.cat([features.roles[ids], *summaries], dim=1)


def _differ(table: Tensor, count: int, seed: int) -> bool:
    """Whether trees can tell the first ``count`` rows from the others."""
    if (least := least_auc(min(count, _NODES_A_SIDE), len(table) - count)) >= 1:
        return False
    return bool(
        roc_auc_score(torch.arange(len(table)) >= count, _chances(table, count, seed)) > least
    )


def _chances(table: Tensor, count: int, seed: int) -> Tensor:
    """That each row is not among the first ``count``, by trees that lacked it, at even odds."""
    is_fitted = (torch.arange(len(table)) < _NODES_A_SIDE) | (torch.arange(len(table)) >= count)
    is_other = (torch.arange(len(table)) >= count)[is_fitted]
    trees = RandomForestClassifier(_N_TREES, min_samples_leaf=5, oob_score=True, random_state=seed)
    with sklearn.config_context(skip_parameter_validation=True):
        trees.fit(table[is_fitted].numpy(), is_other.numpy())
    chances = torch.empty(len(table), dtype=torch.float64)
    if not is_fitted.all():
        chances[~is_fitted] = torch.tensor(trees.predict_proba(table[~is_fitted].numpy())[:, 1])
    chances[is_fitted] = torch.tensor(trees.oob_decision_function_[:, 1])
    return (chances.logit() - is_other.double().mean().logit()).sigmoid().float()
