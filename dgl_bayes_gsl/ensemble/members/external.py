"""Any scikit-learn estimator as a member, with the blocks as its columns."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter
from torch import Tensor

from dgl_bayes_gsl.ensemble.members.base import TableModel, Task
from dgl_bayes_gsl.ensemble.members.forest import DOUBT, in_parts, table_for
from dgl_bayes_gsl.features.features import Features
from dgl_bayes_gsl.likelihoods import Checkable, Classes, Values


@dataclass(frozen=True)
class ExternalModel(TableModel):
    """Fitted ``estimators``, each with the outputs that it predicts. Others stay at ``average``.

    Attributes:
        least: The least targets, if the estimators were fitted to them in their own units.
        offset: What the predictions then lack on average, as a mean's logarithm is no mean.
    """

    estimators: list[tuple[list[int], Any]]
    average: Tensor
    least: Tensor | None = None
    offset: Tensor | float = 0.0

    @classmethod
    def fit(cls, task: Task, estimator: Any = None) -> Self:
        """A regressor that refuses standardised values, as Poisson's does, gets the targets."""
        try:
            return cls._fit(task, estimator, None)
        except Exception:
            if not isinstance(task.likelihood, Values) or (task.train.labels < 0).any():
                raise
        model = cls._fit(task, estimator, task.train.labels.amin(dim=0))
        errors = task.numbers - model._numbers(task.features, task.train.ids, task.likelihood)
        return replace(model, offset=errors.mean(dim=0))

    @classmethod
    def _fit(cls, task: Task, estimator: Any, least: Tensor | None) -> Self:
        table, (ids, labels, weight), fitted = table_for(task), task.train, []
        rows = table(task.features, ids).numpy()
        takes_weights = weight.ne(1).any() and has_fit_parameter(estimator, "sample_weight")
        weights = {"sample_weight": weight.numpy()} if takes_weights else {}
        settings = estimator.get_params().items()
        unseeded = [
            name for name, value in settings if name.endswith("random_state") and value is None
        ]
        for places, targets in problems_of(task):
            model = clone(estimator).set_params(**dict.fromkeys(unseeded, task.seed))
            given = targets if least is None else labels[:, places[0]].numpy()
            fitted.append((places, model.fit(rows, given, **weights)))
        return cls(table, fitted, task.average, least)

    def predict(self, features: Features, nodes: Tensor, likelihood: Checkable) -> Tensor:
        means = self._numbers(features, nodes, likelihood) + self.offset
        return likelihood.outputs_for(means.lerp(self.average, DOUBT))

    def _numbers(self, features: Features, nodes: Tensor, likelihood: Checkable) -> Tensor:
        means = (self.average if self.least is None else self.least).repeat(len(nodes), 1)
        for places, estimator in self.estimators:
            tables = (self.table(features, part).numpy() for part in in_parts(nodes))
            found = torch.cat([_means(estimator, table) for table in tables])
            means[:, places] = found[:, -len(places) :].to(means)
        if self.least is None:
            return means
        return likelihood.as_numbers(means.maximum(self.least)).float()


def problems_of(task: Task, count: int | None = None) -> Iterator[tuple[list[int], np.ndarray]]:
    """What estimators of one target are fitted to: the outputs, and the first ``count`` targets.

    Classes are numbered without gaps, and a target that does not vary is left out.
    """
    if isinstance(task.likelihood, Classes):
        present, numbers = task.train.labels[:count].unique(return_inverse=True)
        problems = [(present.tolist(), numbers)]
    else:
        problems = [([place], column) for place, column in enumerate(task.numbers[:count].T)]
    return (
        (places, targets.numpy()) for places, targets in problems if targets.ne(targets[0]).any()
    )


def _means(estimator: Any, table: np.ndarray) -> Tensor:
    """Each class's probability, or one column of values."""
    if hasattr(estimator, "predict_proba"):
        return torch.tensor(np.asarray(estimator.predict_proba(table))).float()
    if not hasattr(estimator, "decision_function"):
        return torch.tensor(np.asarray(estimator.predict(table))).float().view(-1, 1)
    scores = (
        torch.tensor(np.asarray(estimator.decision_function(table))).float().view(len(table), -1)
    )
    return torch.nn.functional.pad(scores, (int(scores.shape[1] == 1), 0)).softmax(dim=1)
