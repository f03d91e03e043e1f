"""Decision trees as plain arrays, since scikit-learn can only save them by pickling."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import sklearn
import torch
from sklearn.ensemble import ExtraTreesRegressor
from torch import Tensor

from dgl_bayes_gsl.ops.compiled import Array, kernel, launch

_N_TREES, _MAX_LEAVES = 40, 512
_ROWS_AT_ONCE = 256


@dataclass(frozen=True)
class Trees:
    """The nodes of all trees in one list.

    Attributes:
        roots: Each tree's first node.
        children: ``(nodes, 2)``: where to go up to ``threshold``, and beyond. A leaf names itself.
        values: What each node adds to some consecutive outputs.
        outputs: The first of those for each tree.
    """

    roots: Tensor
    children: Tensor
    column: Tensor
    threshold: Tensor
    values: Tensor
    outputs: Tensor

    @classmethod
    def of(cls, trees: Sequence[Sequence[Array]], outputs: Sequence[int]) -> Self:
        """Each tree has its left and right children, 0 or less at a leaf, and the other fields."""
        sizes = torch.tensor([len(tree[0]) for tree in trees], dtype=torch.long)
        roots = sizes.cumsum(dim=0) - sizes
        left, right, column, threshold, values = (
            torch.from_numpy(np.concatenate(parts).astype(float))
            for parts in zip(*trees, strict=True)
        )
        children = torch.stack([left, right], dim=1) + roots.repeat_interleave(sizes)[:, None]
        children = children.where(left[:, None] > 0, torch.arange(len(left))[:, None])
        parts = children.int(), column.clamp(min=0).int(), threshold, values.float()
        return cls(roots, *parts, torch.tensor(outputs))

    @classmethod
    def of_forest(cls, forest: ExtraTreesRegressor) -> Self:
        trees = [estimator.tree_ for estimator in forest.estimators_]
        parts = [
            (t.children_left, t.children_right, t.feature, t.threshold, t.value[..., 0])
            for t in trees
        ]
        return cls.of(parts, [0] * len(trees))

    def sums(self, table: Tensor, n_outputs: int) -> Tensor:
        """``(rows, n_outputs)``, over the leaves that each row of ``table`` falls into."""
        # The compiled loop checks no bounds, and these arrays may come from a file.
        limits = [
            (self.roots, len(self.values)),
            (self.children, len(self.values)),
            (self.column, table.shape[1]),
            (self.outputs, n_outputs + 1 - self.values.shape[1]),
        ]
        if any(len(part) and not 0 <= part.min() <= part.max() < limit for part, limit in limits):
            raise ValueError("The trees do not fit these features, so their file is damaged.")
        sums = torch.zeros(len(table), n_outputs, dtype=torch.float64)
        trees = self.roots, self.children.int(), self.column.int(), self.threshold, self.values
        launch(_add_leaves, table, *trees, self.outputs, sums)
        return sums.float()

    def means(self, table: Tensor) -> Tensor:
        return self.sums(table, self.values.shape[1]) / len(self.roots)


def extra_trees(
    table: Tensor, targets: Tensor, weight: Tensor, seed: int, **options: Any
) -> ExtraTreesRegressor:
    """A fitted forest. It has few trees, since a member averages the forests of all folds."""
    n_tried = min(table.shape[1], round(2 * table.shape[1] ** 0.5))
    least = max(2, len(table) // _MAX_LEAVES)
    options = {
        "n_estimators": _N_TREES,
        "min_samples_leaf": least,
        "max_features": n_tried,
    } | options
    forest = ExtraTreesRegressor(random_state=seed, **options)
    # A split reads one column at a time, and checking a tree's options outlasts a small fit.
    with sklearn.config_context(skip_parameter_validation=True):
        rows = np.asfortranarray(table.numpy())
        return forest.fit(rows, targets.squeeze(1).numpy(), weight.numpy())


@kernel
def _add_leaves(
    first: int,
    step: int,
    table: Array,
    roots: Array,
    children: Array,
    column: Array,
    threshold: Array,
    values: Array,
    outputs: Array,
    sums: Array,
) -> None:
    # Rows go down a tree in groups, so that none waits for another's loads. Unsigned indices spare
    # Numba a test for negative ones at every access.
    nodes, index = np.empty(_ROWS_AT_ONCE, np.uint64), np.uint64
    for start in range(first * _ROWS_AT_ONCE, len(table), step * _ROWS_AT_ONCE):
        rows, totals = table[start : start + _ROWS_AT_ONCE], sums[start : start + _ROWS_AT_ONCE]
        moving = np.empty(len(rows), np.uint64)
        for tree in range(len(roots)):
            count = len(rows)
            for row in range(count):
                nodes[row], moving[row] = roots[tree], row
            while count:
                kept = index(0)
                for place in range(count):
                    at = moving[place]
                    node = nodes[at]
                    side = index(rows[at, index(column[node])] > threshold[node])
                    nodes[at], moving[kept] = children[node, side], at
                    kept += index(nodes[at] > node)  # A child always comes after its parent.
                count = int(kept)
            for row in range(len(rows)):
                for k in range(values.shape[1]):
                    totals[row, index(outputs[tree] + k)] += values[nodes[row], k]
