"""``NodeRegressor``: one call for real values."""

from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from torch import Tensor

from dgl_bayes_gsl.data.labels import LabelEncoder
from dgl_bayes_gsl.data.nodes import Nodes
from dgl_bayes_gsl.ensemble.ensemble import Predictions
from dgl_bayes_gsl.estimators.base import NodeEstimator
from dgl_bayes_gsl.likelihoods import WarpedValues


class NodeRegressor(RegressorMixin, NodeEstimator):
    """Predicts the values of nodes by stacking several models on their out-of-fold predictions.

    The values may be skewed, counts, bounded or mostly zero. The arguments, the attributes and the
    kinds of result are those of ``NodeClassifier``, without ``class_weight``.

    Example:
        >>> import numpy as np
        >>> from dgl_bayes_gsl import NodeRegressor
        >>> feat, edges = np.arange(40.0)[:, None], np.array([range(39), range(1, 40)])
        >>> prices = np.where(np.arange(40) % 4 == 1, np.nan, 100 + 10 * feat[:, 0])
        >>> model = NodeRegressor(random_state=0, progress=False).fit(edges, feat, prices)
        >>> int(model.predict(edges, feat)[21].round(-1))
        310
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
        groups: Any = None,
        time: Any = None,
    ) -> Self:
        """Fit as ``NodeClassifier`` does. ``targets`` has one or more columns, NaN if unknown."""
        self._fit(
            graph, feat, targets, train_mask, val_mask, edge_weight, sample_weight, groups, time
        )
        return self

    def predict(
        self, graph: Any, feat: Any, return_std: bool = False, *, edge_weight: Any = None
    ) -> Any:
        """Return each node's mean value or values and, if asked, their standard deviations."""
        if np.ndim(return_std) or isinstance(return_std, str):
            raise TypeError("return_std must be True or False. Pass edge_weight by its name.")
        values, deviations = self._predicted(graph, feat, edge_weight, _moments)
        return (values, deviations) if return_std else values

    def predict_interval(
        self, graph: Any, feat: Any, coverage: float = 0.9, *, edge_weight: Any = None
    ) -> Any:
        """Return the ends of an interval that holds each target with probability ``coverage``.

        An array has shape ``(N, 2)`` or ``(N, C, 2)``. A table's columns are ``low`` and ``high``,
        under each target's name if there are several.
        """
        return self._predicted(graph, feat, edge_weight, partial(_intervals, coverage))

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
        """Return R², under ``mask`` or wherever a target is known."""
        true, predicted = self._scored(graph, feat, targets, mask, edge_weight, sample_weight)
        unit = true.labels.abs().amax(dim=0)  # In this unit no square overflows.
        values, means = (
            (part / unit.where(unit > 0, 1)).numpy() for part in (true.labels, predicted)
        )
        return float(r2_score(values, means, sample_weight=true.weight.double().numpy()))

    def _held_out(self, outputs: Tensor, scale: Tensor) -> np.ndarray:
        conformal = self.ensemble_.transductive.conformal
        return self.label_encoder_.decode(
            conformal.decide(outputs, scale, self.label_encoder_.likelihood)
        )


def _moments(encoder: LabelEncoder, nodes: Nodes, found: Predictions) -> list[Any]:
    assert isinstance(encoder.likelihood, WarpedValues)
    parts = found.calibrated.conformal.moments(found.outputs, found.scale, encoder.likelihood)
    return [nodes.named(encoder.decode(found.in_users_order(p)), encoder.names) for p in parts]


def _intervals(coverage: float, encoder: LabelEncoder, nodes: Nodes, found: Predictions) -> Any:
    parts, sides = map(found.in_users_order, found.intervals(coverage)), ["low", "high"]
    ends = np.stack([*map(encoder.decode, parts)], axis=-1)
    if nodes.keys is None or encoder.is_flat:
        return nodes.named(ends, sides)
    columns = pd.MultiIndex.from_product([encoder.names.to_flat_index(), sides])
    return nodes.named(ends.reshape(len(ends), -1), columns)
