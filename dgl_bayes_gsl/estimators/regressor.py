"""``NodeRegressor``: one call for real values."""

import math
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from torch import Tensor

from dgl_bayes_gsl.estimators import conformal
from dgl_bayes_gsl.estimators.base import Answer, NodeEstimator


class NodeRegressor(RegressorMixin, NodeEstimator):
    """Predicts nodes' values by pooling several models, weighed on held-out targets.

    Its arguments, and the kinds of result, are ``NodeClassifier``'s, without ``class_weight``.
    """

    _name, _predicts_values = "NodeRegressor", True

    def fit(
        self,
        graph: Any,
        feat: Any,
        targets: Any,
        train_mask: Any = None,
        val_mask: Any = None,
        *,
        edge_weight: Any = None,
        sample_weight: Any = None,
    ) -> Self:
        """As ``NodeClassifier.fit``. ``targets`` is ``(N,)`` or ``(N, C)``, and NaN if unknown."""
        self._fit(graph, feat, targets, (train_mask, val_mask), edge_weight, (sample_weight, None))
        return self

    def predict(
        self, graph: Any, feat: Any, return_std: bool = False, *, edge_weight: Any = None
    ) -> Any:
        """The values, shaped as the targets, and if asked their errors' standard deviations."""
        coding = self._state.coding
        with self._answer(graph, feat, edge_weight) as answer:
            values = answer.named(coding.decode(answer.outputs), coding.names)
            if not return_std:
                return values
            return values, answer.named(coding.shaped(self._deviations(answer)), coding.names)

    def predict_interval(
        self, graph: Any, feat: Any, coverage: float = 0.9, *, edge_weight: Any = None
    ) -> Any:
        """``(N, 2)`` ends, or ``(N, C, 2)``, that hold each target with this probability.

        That assumes that the labelled nodes were drawn at random. A DataFrame's columns are
        ``low`` and ``high``, under each target's name if there are several.
        """
        coding, sides = self._state.coding, ["low", "high"]
        with self._answer(graph, feat, edge_weight) as answer:
            half, centre = (
                conformal.half_widths(answer.verdict, answer.variance, coverage),
                answer.outputs,
            )
        ends = np.stack([coding.decode(centre - half), coding.decode(centre + half)], axis=-1)
        if answer.keys is None or coding.is_flat:
            return answer.named(ends, sides)
        columns = pd.MultiIndex.from_product([coding.names, sides])
        return answer.named(ends.reshape(len(ends), -1), columns)

    def score(
        self,
        graph: Any,
        feat: Any,
        targets: Any,
        mask: Any = None,
        *,
        edge_weight: Any = None,
        sample_weight: Any = None,
    ) -> float:
        """R², under ``mask`` or wherever a target is known."""
        true, predicted, weights = self._score(
            graph, feat, targets, mask, edge_weight, sample_weight
        )
        return float(r2_score(true.numpy(), predicted.numpy(), sample_weight=weights))

    def _deviations(self, answer: Answer) -> Tensor:
        return self._state.coding.spread * conformal.deviations(answer.verdict, answer.variance)

    def _uncertainty(self, answer: Answer) -> tuple[Tensor, Tensor]:
        variance, latent = answer.variance, self._state.fitted.process.latent(answer.variance)
        disagreement = answer.in_order(answer.verdict.pool.disagreement(answer.opinions))
        entropy = (self._deviations(answer) * math.sqrt(2 * math.pi * math.e)).log().sum(dim=1)
        return entropy, ((variance + disagreement) / (variance - latent)).log().sum(dim=1) / 2
