"""Gradient boosting on the blocks' most useful columns."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from torch import Tensor

from dgl_bayes_gsl.ensemble.members.base import MANY_OUTPUTS, TableModel, Task
from dgl_bayes_gsl.ensemble.members.external import problems_of
from dgl_bayes_gsl.ensemble.members.forest import MAX_LABELS, in_parts, table_for
from dgl_bayes_gsl.ensemble.trees import Trees, extra_trees
from dgl_bayes_gsl.features.features import Features
from dgl_bayes_gsl.likelihoods import Checkable, Values

# With fewer labels an output, its leaves would be too few to learn from.
_LABELS_PER_OUTPUT = 100
# Its time is linear in the columns, so a forest chooses this many.
_MAX_COLUMNS = 128
_OPTIONS = {
    "max_iter": 120,
    "learning_rate": 0.06,
    "max_leaf_nodes": 12,
    "min_samples_leaf": 10,
    "max_features": 0.3,
    "l2_regularization": 2.0,
    "max_bins": 64,
    "early_stopping": False,
}


@dataclass(frozen=True)
class Boosting(TableModel):
    """``start`` plus the leaves of ``trees``, which is None if no output varies."""

    columns: Tensor
    trees: Trees | None
    start: Tensor

    is_bagged = is_costly = True

    @classmethod
    def suits(cls, task: Task) -> bool:
        n_outputs = task.likelihood.n_outputs
        return n_outputs <= MANY_OUTPUTS and len(task.train.ids) >= _LABELS_PER_OUTPUT * n_outputs

    @classmethod
    def fit(cls, task: Task) -> Self:
        table, (ids, _, weight) = table_for(task), task.train.where(slice(MAX_LABELS))
        rows = table(task.features, ids)
        columns = torch.arange(rows.shape[1])
        if len(columns) > _MAX_COLUMNS:
            forest = extra_trees(
                rows,
                task.numbers[:MAX_LABELS],
                weight,
                task.seed,
                n_estimators=25,
                min_samples_leaf=5,
                max_features=0.1,
            )
            columns = torch.from_numpy(forest.feature_importances_).topk(_MAX_COLUMNS).indices
        has_values = isinstance(task.likelihood, Values)
        kind = HistGradientBoostingRegressor if has_values else HistGradientBoostingClassifier
        start, trees, outputs = task.base.clone(), [], []
        for places, targets in problems_of(task, MAX_LABELS):
            model = kind(random_state=task.seed, **_OPTIONS)
            model.fit(
                rows[:, columns].numpy(), targets, weight.numpy() if weight.ne(1).any() else None
            )
            # Of two classes, the trees predict the second's logit beside the first's 0.
            first = torch.from_numpy(model._baseline_prediction[0]).float()
            if len(first) < len(places):
                first, places = first + start[places[0]], places[1:]
            start[places] = first
            for stage in model._predictors:
                trees += [_arrays(predictor.nodes) for predictor in stage]
                outputs += places
        return cls(table, columns, Trees.of(trees, outputs) if trees else None, start)

    def predict(self, features: Features, nodes: Tensor, likelihood: Checkable) -> Tensor:
        outputs = self.start.repeat(len(nodes), 1)
        if self.trees is not None:
            tables = (self.table(features, part)[:, self.columns] for part in in_parts(nodes))
            outputs += torch.cat([self.trees.sums(table, len(self.start)) for table in tables])
        return likelihood.centred(outputs)


def _arrays(nodes: np.ndarray) -> list[np.ndarray]:
    names = "left", "right", "feature_idx", "num_threshold"
    return [*(nodes[name] for name in names), nodes["value"][:, None]]
