"""Estimators of node keys, to which scikit-learn's model selection applies."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, clone
from sklearn.utils.validation import check_is_fitted

from dgl_bayes_gsl.data.frames import as_pandas
from dgl_bayes_gsl.data.linked import labelled_type
from dgl_bayes_gsl.data.nodes import ByKey, as_index, distinct


class KeyedEstimator(BaseEstimator):
    """A ``model`` on one graph. Its samples are nodes: a list or a column of their keys or rows.

    ``fit`` leaves ``model`` as it is, and keeps a fitted clone as ``model_``.
    """

    def __init__(
        self,
        model: Any,
        graph: Any,
        feat: Any,
        edge_weight: Any = None,
        time: Any = None,
        target: str | None = None,
    ) -> None:
        self.model = model
        self.graph = graph
        self.feat = feat
        self.edge_weight = edge_weight
        self.time = time
        self.target = target

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit to the labels ``y`` of the nodes ``X``. All other nodes count as unlabelled."""
        keys = distinct(_keys(X), "X")
        schema = getattr(self.model, "schema_", None)
        target = labelled_type(self.graph, self.feat, self.target or (schema and schema.target))
        labels, weights, groups = (_by_key(part, keys) for part in (y, sample_weight, groups))
        options = {"edge_weight": self.edge_weight, "sample_weight": weights, "groups": groups}
        options["time"] = schema.time if schema and self.time is None else self.time
        labels = labels if target is None else {target: labels}
        mask = dict.fromkeys(keys, True)
        self.model_ = clone(self.model).fit(self.graph, self.feat, labels, mask, **options)
        return self

    def predict(self, X: Any) -> np.ndarray:
        return self._at(X, "predict")

    def __sklearn_clone__(self) -> Self:
        """It shares the graph and the tables, which nothing changes."""
        schema, given = getattr(self.model, "schema_", None), self.get_params(deep=False)
        if schema is not None:  # The clone's model will not know what this one was fitted to.
            fitted = {"time": schema.time, "target": schema.target}
            given |= {name: value for name, value in fitted.items() if given[name] is None}
        return type(self)(**given | {"model": clone(self.model)})

    def __sklearn_is_fitted__(self) -> bool:
        return self._fitted_model.__sklearn_is_fitted__()

    @property
    def _fitted_model(self) -> Any:
        return vars(self).get("model_", self.model)

    def _at(self, X: Any, method: str, *arguments: Any) -> np.ndarray:
        check_is_fitted(self)
        model, inputs = self._fitted_model, (self.graph, self.feat)
        with model._answer(*inputs, self.edge_weight) as answer:
            rows = answer.nodes.rows_named(_keys(X), "X").numpy()
        found = getattr(model, method)(*inputs, *arguments, edge_weight=self.edge_weight)
        return np.asarray(as_pandas(found))[rows]


class KeyedClassifier(ClassifierMixin, KeyedEstimator):
    """What ``NodeClassifier.on`` returns."""

    @property
    def classes_(self) -> np.ndarray:
        return self._fitted_model.classes_

    def predict_proba(self, X: Any) -> np.ndarray:
        return self._at(X, "predict_proba")

    def predict_set(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        return self._at(X, "predict_set", coverage)


class KeyedRegressor(RegressorMixin, KeyedEstimator):
    """What ``NodeRegressor.on`` returns."""

    def predict_interval(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        return self._at(X, "predict_interval", coverage)


def _keys(X: Any) -> pd.Index:
    X = as_pandas(X)
    X = X.numpy(force=True) if hasattr(X, "detach") else X
    if getattr(X, "ndim", 1) == 1:
        return as_index(X)
    if X.shape[1:] != (1,):
        raise ValueError(f"X must list the nodes' keys in one column, not have shape {X.shape}.")
    return as_index(pd.DataFrame(X).iloc[:, 0])


def _by_key(values: Any, keys: pd.Index) -> Any:
    """As in scikit-learn, ``values`` follow ``keys`` by position, whatever their index."""
    if values is None:
        return None
    if len(values := pd.DataFrame(as_pandas(values))) != len(keys):
        raise ValueError(f"X lists {len(keys)} nodes, but {len(values)} values are given for them.")
    return ByKey(values.set_axis(keys))
