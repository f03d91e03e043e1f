"""``NodeClassifier``: one call for classes, or for several labels a node."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from dgl_bayes_gsl.data.labels import LabelEncoder
from dgl_bayes_gsl.data.nodes import Nodes
from dgl_bayes_gsl.ensemble.ensemble import Predictions
from dgl_bayes_gsl.estimators.base import NodeEstimator


class NodeClassifier(ClassifierMixin, NodeEstimator):
    """Predicts the classes of nodes by stacking several models on their out-of-fold predictions.

    It needs no option and no validation label. Where ``feat`` is a table of pandas, Polars, Arrow
    or Dask, results are tables or columns of the same kind, with the same index. Otherwise they
    are NumPy arrays.

    Example:
        >>> import pandas as pd
        >>> from dgl_bayes_gsl import NodeClassifier
        >>> feat = pd.DataFrame({"age": [20, 60] * 10}, index=range(100, 120))
        >>> edges = pd.DataFrame({"from": range(100, 118), "to": range(102, 120)})
        >>> labels = pd.Series(["student", "retired"] * 6, index=range(100, 112))
        >>> model = NodeClassifier(random_state=0, progress=False).fit(edges, feat, labels)
        >>> model.predict(edges, feat).loc[[118, 119]].tolist()
        ['student', 'retired']

    Args:
        members: The models to stack. Each is a scikit-learn classifier, or one of the names
            ``"lag"``, ``"depth"``, ``"process"``, ``"trusted_process"``, ``"trees"``,
            ``"boosting"``, ``"residual"``, ``"process_no_graph"`` and ``"trees_no_graph"``. By
            default, all named ones that suit the data take part.
        cv: The number of folds, which is 5 by default, or one of scikit-learn's splitters. A
            splitter gets the training labels in the order of their rows.
        class_weight: A dict from labels to weights, a list in the order of ``classes_``, or
            ``"balanced"``. The probabilities are then those of the weighted classes.
        unknown_nodes: What to do about edges whose keys ``feat`` lacks, in the fit and later:
            ``"refuse"`` them, ``"drop"`` them, or ``"add"`` their nodes as empty rows.
        random_state: A whole number gives the same result every time.
        n_jobs: The threads that fit the members, as in joblib. By default there is one for each
            core. The result does not depend on it.
        progress: Whether to show a progress bar.

    Attributes:
        schema_: How the tables were read, such as which columns held their keys.
        label_encoder_: The classes and their likelihood.
        feature_encoder_: How each column and each relation becomes blocks of features.
        ensemble_: The fitted members and their stacks.
        report_: What ``report`` returns.
    """

    _name, _predicts_values = "NodeClassifier", False

    def __init__(
        self,
        members: Sequence[Any] | None = None,
        *,
        cv: Any = None,
        class_weight: Any = None,
        unknown_nodes: str = "refuse",
        random_state: Any = None,
        n_jobs: int | None = None,
        progress: bool = True,
    ) -> None:
        super().__init__(
            members,
            cv=cv,
            unknown_nodes=unknown_nodes,
            random_state=random_state,
            n_jobs=n_jobs,
            progress=progress,
        )
        self.class_weight = class_weight

    def fit(
        self,
        graph: Any,
        feat: Any,
        labels: Any,
        train_mask: Any = None,
        val_mask: Any = None,
        *,
        edge_weight: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        time: Any = None,
    ) -> Self:
        """Fit the members and weigh them. If it is interrupted, the estimator stays as it was.

        Args:
            graph: An edge table, of which two columns hold keys of ``feat`` and the others
                describe the edges; any other kind of graph; or None. For linked tables, a dict
                from ``(source, relation, target)`` to an edge table or to a foreign key's column.
            feat: A table, which may hold categories, dates, text, lists and missing values; a
                dense or sparse matrix; or None. For linked tables, a dict of those by type.
            labels: One hashable label a node, or a column of 0 and 1 for each label. A Series is
                aligned by its index, and may hold only the labelled nodes. Fractions, such as half
                stars, count as labels only if they are at most 20 values that recur. For linked
                tables, a dict from one type to its labels.
            train_mask: Flags or node ids. By default, every node whose label is not missing. NaN,
                None, an empty text, and -1 beside classes 0, 1, 2, … are missing. Where that is
                ambiguous, as with one-hot rows beside rows of zeros, the error asks for a mask.
            val_mask: Nodes whose labels only weigh, calibrate and score the members.
            edge_weight: One strength an edge, or the name of a column or attribute. A name is
                remembered, and later calls need any other weights again. By default the graph's
                own weights are read, such as a column named ``weight``.
            sample_weight: One weight a node, of which only the ratios matter.
            groups: One group a node. The labels of a group are held out together.
            time: The name of a column of dates, or a dict of such names by type and relation.
                Nothing dated after a node then informs it, and the folds go forward in time.
        """
        self._fit(
            graph, feat, labels, train_mask, val_mask, edge_weight, sample_weight, groups, time
        )
        return self

    @property
    def classes_(self) -> np.ndarray:
        """The sorted labels, or the names of their columns. Results' columns follow it."""
        check_is_fitted(self)
        return self.label_encoder_.names.to_numpy(copy=True)

    def predict(self, graph: Any, feat: Any, edge_weight: Any = None) -> Any:
        """Return each node's label as it was given, or a 0 or 1 for each of several labels."""
        return self._predicted(graph, feat, edge_weight, _labels)

    def predict_proba(self, graph: Any, feat: Any, edge_weight: Any = None) -> Any:
        """Return calibrated probabilities, with a row for each node and a column for each class."""
        return self._predicted(graph, feat, edge_weight, _probabilities)

    def predict_set(
        self,
        graph: Any,
        feat: Any,
        coverage: float = 0.9,
        *,
        per_class: bool = False,
        edge_weight: Any = None,
    ) -> Any:
        """Return a flag for each node and class. The flags hold a node's labels with ``coverage``.

        No row is empty. With ``per_class`` the coverage holds within each class too.
        """
        return self._predicted(graph, feat, edge_weight, partial(_sets, coverage, per_class))

    def score(
        self,
        graph: Any,
        feat: Any,
        labels: Any,
        mask: Any = None,
        *,
        edge_weight: Any = None,
        sample_weight: Any = None,
    ) -> float:
        """Return the share of nodes with every label right, under ``mask`` or wherever known."""
        true, predicted = self._scored(graph, feat, labels, mask, edge_weight, sample_weight)
        weight = true.weight.double().numpy()
        return float(accuracy_score(true.labels.numpy(), predicted.numpy(), sample_weight=weight))

    def _held_out(self, outputs: Tensor, scale: Tensor) -> Tensor:
        return self.label_encoder_.likelihood.predict(outputs.double())


def _labels(encoder: LabelEncoder, nodes: Nodes, found: Predictions) -> Any:
    return nodes.named(encoder.decode(found.in_users_order(found.decisions)), encoder.names)


def _probabilities(encoder: LabelEncoder, nodes: Nodes, found: Predictions) -> Any:
    return nodes.named(found.in_users_order(found.probabilities), encoder.names)


def _sets(
    coverage: float, per_class: bool, encoder: LabelEncoder, nodes: Nodes, found: Predictions
) -> Any:
    sets = found.sets(coverage, encoder.names.tolist() if per_class else None)
    return nodes.named(found.in_users_order(sets), encoder.names)
