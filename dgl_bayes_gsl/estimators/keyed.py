"""Estimators of node keys, to which scikit-learn's model selection applies."""

import copy
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, clone
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from dgl_bayes_gsl.data.frames import as_pandas
from dgl_bayes_gsl.data.linked import labelled_type
from dgl_bayes_gsl.data.nodes import ByKey, as_index, distinct
from dgl_bayes_gsl.ensemble.ensemble import Predictions
from dgl_bayes_gsl.ensemble.modes import default_modes
from dgl_bayes_gsl.estimators.additions import GrowingInput
from dgl_bayes_gsl.training.memo import Memo

# An estimator cannot hold a lock, since it could then not be pickled.
_ADDING = threading.RLock()


class KeyedEstimator(BaseEstimator):
    """A ``model`` on one graph. Its samples are nodes: a list or a column of their keys or rows.

    ``fit`` leaves ``model`` as it is, and keeps a fitted clone as ``model_``.
    """

    # The arguments of each ``add``, and the input that they have made for the fitted model.
    _additions: list[tuple[Any, Any, Any]]
    _grown: Memo[list[GrowingInput]]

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
        self._check_nothing_was_added()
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
        with self._at(X) as (predictions, rows):
            return self._fitted_model.label_encoder_.decode(predictions.decisions[rows])

    @default_modes()
    def add(self, new_edges: Any, new_rows: Any = None, *, edge_weight: Any = None) -> Self:
        """Add edges and nodes in place, and return this estimator. Either may be None.

        Both have the form that the fit had, and the edges may join any nodes, old or new. The first
        call predicts the whole graph once. After that, the time to add and to predict depends on
        the nodes' neighbourhoods alone. Your own tables stay as they are.
        """
        check_is_fitted(self)
        if edge_weight is None and new_edges is not None and isinstance(self.edge_weight, str):
            edge_weight = self.edge_weight
        arguments = copy.deepcopy((new_edges, new_rows, edge_weight))
        with _ADDING:
            latest = self._input()
            latest[0] = latest[0].plus(*arguments)
            self.__dict__.setdefault("_additions", []).append(arguments)
        return self

    def __sklearn_clone__(self) -> Self:
        """It shares the graph and the tables, which nothing changes."""
        self._check_nothing_was_added()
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

    @contextmanager
    def _at(self, X: Any) -> Iterator[tuple[Predictions, Tensor]]:
        """Predictions that include the nodes ``X``, and their rows there."""
        check_is_fitted(self)
        if "_additions" in vars(self):
            with default_modes():
                yield self._input()[0].at(_keys(X))
            return
        with self._fitted_model._answer(self.graph, self.feat, self.edge_weight) as answer:
            rows = answer.nodes.rows_named(_keys(X), "X")
            yield answer.predictions, answer.predictions.features.places[rows]

    def _input(self) -> list[GrowingInput]:
        """In a list, so that it can be replaced. It is made anew after a refit or a pickle."""
        model = self._fitted_model

        def compute() -> list[GrowingInput]:
            grown = GrowingInput.of(model, self.graph, self.feat, self.edge_weight)
            for arguments in vars(self).get("_additions", []):
                grown = grown.plus(*arguments)
            return [grown]

        def holds(latest: list[GrowingInput]) -> bool:
            return latest[0].growing.whole.ensemble is model.ensemble_

        with _ADDING:
            key = [*map(id, (self.graph, self.feat, self.edge_weight))]
            return self.__dict__.setdefault("_grown", Memo()).get(key, compute, holds)

    def _check_nothing_was_added(self) -> None:
        if "_additions" in vars(self):
            raise ValueError(
                "Nodes that were added can only be predicted. To fit with them, append them to "
                "your tables and call on again."
            )


class KeyedClassifier(ClassifierMixin, KeyedEstimator):
    """What ``NodeClassifier.on`` returns."""

    @property
    def classes_(self) -> np.ndarray:
        return self._fitted_model.classes_

    def predict_proba(self, X: Any) -> np.ndarray:
        with self._at(X) as (predictions, rows):
            return predictions.probabilities[rows].numpy()

    def predict_set(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        with self._at(X) as (predictions, rows):
            return predictions.sets(coverage, None)[rows].numpy()


class KeyedRegressor(RegressorMixin, KeyedEstimator):
    """What ``NodeRegressor.on`` returns."""

    def predict_interval(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        with self._at(X) as (predictions, rows):
            decode = self._fitted_model.label_encoder_.decode
            return np.stack([decode(end[rows]) for end in predictions.intervals(coverage)], axis=-1)


def _keys(X: Any) -> pd.Index:
    X = [X] if isinstance(X, str | int) else as_pandas(X)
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
