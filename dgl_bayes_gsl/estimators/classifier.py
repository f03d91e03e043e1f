"""``NodeClassifier``: one call for classes, or for several labels a node."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from torch import Tensor

from dgl_bayes_gsl.estimators import conformal
from dgl_bayes_gsl.estimators.base import NodeEstimator
from dgl_bayes_gsl.estimators.results import Answer
from dgl_bayes_gsl.likelihoods.base import joined

_DRAWN_AT_ONCE = 2**22


class NodeClassifier(ClassifierMixin, NodeEstimator):
    """Predicts nodes' classes by pooling several models, weighed on held-out labels.

    It needs no option and no validation label. It returns NumPy arrays or, where ``feat`` is a
    DataFrame, pandas objects with its index, by which it then also names nodes.

    Args:
        members: The models to pool, among ``"lag"``, ``"depth"``, ``"process"``,
            ``"trusted_process"``, ``"trees"``, ``"residual"``, ``"process_no_graph"`` and
            ``"trees_no_graph"``. By default, all that suit the size of the data.
        class_weight: A dict from labels to weights, a list in the order of ``classes_``, or
            ``"balanced"``. The probabilities are then those of the weighted classes.
        random_state: A whole number gives the same result every time.
        n_jobs: The processes that fit the members, as in joblib.
        progress: Whether to show a progress bar.
    """

    _name, _predicts_values = "NodeClassifier", False

    def __init__(
        self,
        members: Sequence[str] | None = None,
        *,
        class_weight: Any = None,
        random_state: Any = None,
        n_jobs: int | None = None,
        progress: bool = True,
    ) -> None:
        super().__init__(members, random_state=random_state, n_jobs=n_jobs, progress=progress)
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
    ) -> Self:
        """Fit the members and weigh them. If it is interrupted, the estimator stays as it was.

        Args:
            graph: Any kind of graph, which is read as undirected; a DataFrame whose first two
                columns name nodes of ``feat``'s index; or None.
            feat: A dense or sparse matrix; a DataFrame, which may hold categories, dates and
                missing values; or None.
            labels: One hashable label a node, or a column of 0 and 1 for each label. A Series is
                aligned by its index, and may hold only the labelled nodes. Fractions, such as half
                stars, count as labels only if they are at most 20 values that recur.
            train_mask: Flags or node ids. By default, every node whose label is not missing. NaN,
                None, an empty text, and -1 beside classes 0, 1, 2, … are missing. Where that is
                ambiguous, as with one-hot rows beside rows of zeros, the error asks for a mask.
            val_mask: Nodes whose labels only weigh, calibrate and score the members.
            edge_weight: One strength an edge, or the name of a column or attribute. Pass it to
                later calls too. By default the graph's own weights are read, such as a column
                named ``weight``.
            sample_weight: One weight a node, of which only the ratios matter.
        """
        weights = sample_weight, self.class_weight
        self._fit(graph, feat, labels, (train_mask, val_mask), edge_weight, weights)
        return self

    @property
    def classes_(self) -> np.ndarray:
        """The sorted labels, or the names of their columns. Results' columns follow it."""
        return self._state.coding.names.to_numpy(copy=True)

    def predict(self, graph: Any, feat: Any, edge_weight: Any = None) -> Any:
        """``(N,)`` labels as they were given, or ``(N, C)`` of 0 and 1 for several a node."""
        with self._answer(graph, feat, edge_weight) as answer:
            labels = self._state.coding.decode(self._kind.decide(answer.outputs))
        return self._by_class(answer, labels)

    def predict_proba(self, graph: Any, feat: Any, edge_weight: Any = None) -> Any:
        """``(N, C)`` calibrated probabilities."""
        with self._answer(graph, feat, edge_weight) as answer:
            return self._by_class(answer, self._kind.likelihood.predict(answer.outputs.double()))

    def predict_set(
        self,
        graph: Any,
        feat: Any,
        coverage: float = 0.9,
        *,
        per_class: bool = False,
        edge_weight: Any = None,
    ) -> Any:
        """``(N, C)`` flags, with no empty row, that hold a node's labels with this probability.

        That assumes that the labelled nodes were drawn at random. With ``per_class`` it holds
        within each class, and they need only have been drawn at random within each.
        """
        classes = self._state.coding.names.tolist() if per_class else None
        with self._answer(graph, feat, edge_weight) as answer:
            sets = conformal.sets(self._kind, answer.verdict, answer.outputs, coverage, classes)
        return self._by_class(answer, sets)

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
        """The share of nodes with every label right, under ``mask`` or wherever one is known."""
        true, predicted = self._score(graph, feat, labels, mask, edge_weight, sample_weight)
        weight = true.weight.double().numpy()
        return float(accuracy_score(true.labels.numpy(), predicted.numpy(), sample_weight=weight))

    def _by_class(self, answer: Answer, values: Any) -> Any:
        return answer.nodes.named(values, self._state.coding.names)

    def _uncertainty(self, answer: Answer) -> tuple[Tensor, Tensor]:
        kind, process, outputs = self._kind, self._state.fitted.process, answer.outputs
        own = kind.slope(process.average, answer.variance) ** 2 * process.latent(answer.variance)
        spread = (own + answer.disagreement).sqrt()
        # The same draws serve every node, so that equal nodes get equal figures.
        noise = torch.randn(self._state.fitted.n_draws // 2, 1, kind.n_outputs).to(outputs)
        noise, size = torch.cat([noise, -noise]), max(1, _DRAWN_AT_ONCE // noise.numel())
        parts = zip(outputs.split(size), spread.split(size), strict=True)
        return joined([kind.likelihood.uncertainty(c + noise * s, c) for c, s in parts])
