"""Extra trees on own and neighbours' features, which suit tables of unlike columns."""

from dataclasses import dataclass

import numpy as np
import torch
from sklearn.ensemble import ExtraTreesRegressor
from torch import Tensor

from dgl_bayes_gsl.data.positions import with_roles
from dgl_bayes_gsl.estimators.kinds import Kind
from dgl_bayes_gsl.estimators.problem import Model, Piece, Problem
from dgl_bayes_gsl.estimators.scene import Scene
from dgl_bayes_gsl.gp.views import mean_views

_N_TREES, _LEAST_LEAF, _MAX_LEAVES, _MAX_LABELS_A_TREE = 150, 2, 1024, 20_000
_DIRECTIONS = 32
# No prediction is surer than if this share of the trees knew nothing.
_DOUBT = 0.03
_NODES_AT_ONCE = 2048


@dataclass(frozen=True)
class Forest(Model):
    """The trees' nodes as plain arrays, since scikit-learn can only save them by pickling.

    Attributes:
        roots: Each tree's first node.
        children: ``(nodes, 2)``: where to go up to ``threshold``, and beyond. A leaf names itself.
        values: The mean of the labels' numbers at each node.
        directions: How many of the embedded features' leading directions the trees read.
    """

    roots: Tensor
    children: Tensor
    column: Tensor
    threshold: Tensor
    values: Tensor
    average: Tensor
    doubt: float
    directions: int

    @classmethod
    def of(cls, fitted: ExtraTreesRegressor, average: Tensor) -> "Forest":
        trees = [estimator.tree_ for estimator in fitted.estimators_]
        sizes = torch.tensor([tree.node_count for tree in trees])
        roots = sizes.cumsum(dim=0) - sizes
        left, right, column, threshold, values = (
            torch.from_numpy(np.concatenate([getattr(tree, name) for tree in trees]))
            for name in ("children_left", "children_right", "feature", "threshold", "value")
        )
        children = torch.stack([left, right], dim=1) + roots.repeat_interleave(sizes)[:, None]
        children = children.where(left[:, None] >= 0, torch.arange(len(left))[:, None])
        parts = children, column.clamp(min=0), threshold, values[..., 0].float()
        return cls(roots, *parts, average, _DOUBT, _DIRECTIONS)

    def outputs(self, scene: Scene, kind: Kind) -> Tensor:
        return self.as_outputs(self.means(_table(scene, self.directions)), kind)

    def means(self, table: Tensor, votes: Tensor | None = None) -> Tensor:
        """Over the trees, or over those that ``(rows, trees)`` flags give a vote on a row."""
        if votes is None:
            votes = torch.tensor(True).expand(len(table), len(self.roots))
        means = []
        parts = zip(table.split(_NODES_AT_ONCE), votes.split(_NODES_AT_ONCE), strict=True)
        for rows, flags in parts:
            counts = flags.sum(dim=1, keepdim=True)
            sums = torch.nn.functional.embedding_bag(
                self._leaves(rows), self.values, mode="sum", per_sample_weights=flags.float()
            )
            means.append((sums / counts).where(counts > 0, self.average))
        return torch.cat(means)

    def as_outputs(self, means: Tensor, kind: Kind) -> Tensor:
        return kind.outputs_for(means.lerp(self.average, self.doubt))

    def _leaves(self, rows: Tensor) -> Tensor:
        nodes = self.roots.repeat(len(rows))
        moving = torch.arange(len(nodes))
        while len(moving):
            here = nodes[moving]
            values = rows.take(moving // len(self.roots) * rows.shape[1] + self.column.take(here))
            is_beyond = values > self.threshold.take(here)
            nodes[moving] = there = self.children.take(2 * here + is_beyond)
            moving = moving[there != here]
        return nodes.view(len(rows), -1)


def fit(problem: Problem, fold: Tensor | None) -> Piece:
    """Each label is predicted by the trees whose sample lacks it."""
    scene, (ids, labels, weight), kind, _ = problem
    table, numbers = _table(scene, _DIRECTIONS)[ids], kind.numbers(labels)
    trees = ExtraTreesRegressor(
        _N_TREES,
        min_samples_leaf=_LEAST_LEAF,
        max_features=min(table.shape[1], round(2 * table.shape[1] ** 0.5)),
        max_leaf_nodes=_MAX_LEAVES,
        bootstrap=True,
        max_samples=min(len(ids), _MAX_LABELS_A_TREE),
        random_state=int(torch.randint(2**31, ())),
    )
    trees.fit(table.numpy(), numbers.squeeze(1).numpy(), weight.numpy())
    forest, unseen = Forest.of(trees, problem.average), torch.ones(len(ids), _N_TREES).bool()
    for column, sample in zip(unseen.T, trees.estimators_samples_, strict=True):
        column[sample] = False
    held_out = forest.as_outputs(forest.means(table, unseen), kind)
    return Piece(forest, torch.arange(len(ids)), held_out)


def _table(scene: Scene, directions: int) -> Tensor:
    own = scene.own.leading(directions)
    if scene.graph.origin is None:
        return own
    means = [mean for _, mean in mean_views(scene.graph, own)] if own.shape[1] else []
    return with_roles(scene.graph, torch.cat([own, *means], dim=1))
