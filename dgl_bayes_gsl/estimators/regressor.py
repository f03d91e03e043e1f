"""``NodeRegressor``: one call for real values."""

import math
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from torch import Tensor

from dgl_bayes_gsl.estimators import conformal
from dgl_bayes_gsl.estimators.base import NodeEstimator
from dgl_bayes_gsl.estimators.results import Answer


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
        """``(N,)`` values, ``(N, C)`` for several a node; if asked, their standard deviations."""
        if np.ndim(return_std) or isinstance(return_std, str):
            raise TypeError("return_std must be True or False. Pass edge_weight by its name.")
        coding = self._state.coding
        with self._answer(graph, feat, edge_weight) as answer:
            values = answer.nodes.named(coding.decode(answer.outputs), coding.names)
            if not return_std:
                return values
            deviations = coding.shaped(self._deviations(answer))
            return values, answer.nodes.named(deviations, coding.names)

    def predict_interval(
        self, graph: Any, feat: Any, coverage: float = 0.9, *, edge_weight: Any = None
    ) -> Any:
        """``(N, 2)`` ends, or ``(N, C, 2)``, that hold each target with this probability.

        That assumes that the labelled nodes were drawn at random. A DataFrame's columns are
        ``low`` and ``high``, under each target's name if there are several.
        """
        coding, sides = self._state.coding, ["low", "high"]
        with self._answer(graph, feat, edge_weight) as answer:
            centre = answer.outputs
            half = conformal.half_widths(answer.verdict, answer.variance, coverage)
        ends = np.stack([coding.decode(centre - half), coding.decode(centre + half)], axis=-1)
        if answer.nodes.keys is None or coding.is_flat:
            return answer.nodes.named(ends, sides)
        columns = pd.MultiIndex.from_product([coding.names.to_flat_index(), sides])
        return answer.nodes.named(ends.reshape(len(ends), -1), columns)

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
        true, predicted = self._score(graph, feat, targets, mask, edge_weight, sample_weight)
        values, weight = true.labels.double().numpy(), true.weight.double().numpy()
        predicted = self._state.coding.without_noise(predicted)
        return float(r2_score(values, predicted.double().numpy(), sample_weight=weight))

    def _deviations(self, answer: Answer) -> Tensor:
        return self._state.coding.spread * conformal.deviations(answer.verdict, answer.variance)

    def _uncertainty(self, answer: Answer) -> tuple[Tensor, Tensor]:
        variance, latent = answer.variance, self._state.fitted.process.latent(answer.variance)
        disagreement = answer.disagreement
        entropy = (self._deviations(answer) * math.sqrt(2 * math.pi * math.e)).log().sum(dim=1)
        return entropy, ((variance + disagreement) / (variance - latent)).log().sum(dim=1) / 2
