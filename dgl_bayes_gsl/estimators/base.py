"""What ``NodeClassifier`` and ``NodeRegressor`` share."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from dgl_bayes_gsl.checks import check_count, check_range
from dgl_bayes_gsl.data import Labelled
from dgl_bayes_gsl.data.frames import are_partitioned, dask_tables_in, import_with_dask
from dgl_bayes_gsl.data.graph_data import GraphData
from dgl_bayes_gsl.data.labelled_nodes import Labelling, read_scored
from dgl_bayes_gsl.data.labels import LabelEncoder
from dgl_bayes_gsl.data.nodes import Nodes
from dgl_bayes_gsl.data.schema import Schema
from dgl_bayes_gsl.diagnostics import edges
from dgl_bayes_gsl.diagnostics.acquisition import most_informative
from dgl_bayes_gsl.diagnostics.assessment import assess
from dgl_bayes_gsl.diagnostics.doubtful import DoubtfulLabels, doubtful_labels
from dgl_bayes_gsl.diagnostics.expected import made_cautious
from dgl_bayes_gsl.diagnostics.explanation import Explanation, explain
from dgl_bayes_gsl.diagnostics.report import Report
from dgl_bayes_gsl.diagnostics.uncertainty import uncertainty
from dgl_bayes_gsl.ensemble.ensemble import Ensemble, Predictions, Result
from dgl_bayes_gsl.ensemble.fitting import Fitted, fit_ensemble
from dgl_bayes_gsl.ensemble.folds import check_cv_option, plan_folds
from dgl_bayes_gsl.ensemble.members.base import Task
from dgl_bayes_gsl.ensemble.modes import default_modes
from dgl_bayes_gsl.ensemble.problem import Problem
from dgl_bayes_gsl.ensemble.workers import one_thread, thread_limits
from dgl_bayes_gsl.estimators import options, saving
from dgl_bayes_gsl.features.blocks import BLOCKS
from dgl_bayes_gsl.features.encoder import FeatureEncoder, signature
from dgl_bayes_gsl.io import damage
from dgl_bayes_gsl.io.archive import FilePath
from dgl_bayes_gsl.likelihoods.base import Uncertainty
from dgl_bayes_gsl.structure.reports import SuspiciousEdges
from dgl_bayes_gsl.training.memo import Memo

#: From a fit's own predictions to what spares a later call on the same input its work.
Remember = Callable[[Predictions], tuple[Any, Callable[[], Any]]]

_NETWORK = "This model", "Fit it on Dask tables, which leaves its networks out."


class Answer(NamedTuple):
    """One input, encoded, and the ensemble's predictions for it."""

    data: GraphData
    predictions: Predictions

    @property
    def nodes(self) -> Nodes:
        return self.data.target.nodes


class NodeEstimator(BaseEstimator):
    """Every method that takes a ``graph`` takes its ``edge_weight`` too."""

    _predicts_values: ClassVar[bool]
    _name: ClassVar[str]

    schema_: Schema
    label_encoder_: LabelEncoder
    feature_encoder_: FeatureEncoder
    ensemble_: Ensemble
    report_: Report
    # The predictions for the latest input.
    _recent: Memo[Any]

    def __init__(
        self,
        members: Sequence[Any] | None = None,
        *,
        cv: Any = None,
        unknown_nodes: str = "refuse",
        random_state: Any = None,
        n_jobs: int | None = None,
        progress: bool = True,
    ) -> None:
        self.members = members
        self.cv = cv
        self.unknown_nodes = unknown_nodes
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.progress = progress

    @default_modes()
    def _fit(
        self,
        graph: Any,
        feat: Any,
        labels: Any,
        train_mask: Any = None,
        val_mask: Any = None,
        edge_weight: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        time: Any = None,
    ) -> Fitted:
        members = options.checked_members(self.members, self._predicts_values)
        options.check_n_jobs(self.n_jobs)
        check_cv_option(self.cv)
        seed = options.seed_of(self.random_state)

        by_class = getattr(self, "class_weight", None), self._predicts_values
        given = Labelling(labels, train_mask, val_mask, sample_weight, groups, *by_class)
        with one_thread():
            problem, remember = self._problem(
                (graph, feat, edge_weight), given, time, members, seed
            )
            features, targets = problem.features, problem.targets
            task = Task(features, targets.train, problem.label_encoder.likelihood, seed)
            plan = plan_folds(self.cv, task, problem.groups, targets.unlabelled())
            fitted = fit_ensemble(task, targets, members, plan, self.n_jobs, self.progress)
        # Predicting every node is a few large products, which torch's own threads share.
        with thread_limits():
            predictions = Predictions(fitted.ensemble, features, task.likelihood)
            report = assess(fitted, predictions, problem)
        ensemble = made_cautious(fitted, report.expected_score)

        recent: Memo[Any] = Memo()
        recent.get(*remember(predictions.under(ensemble)))
        # In one step, so that an interrupted fit changes nothing.
        self.__dict__.update(
            schema_=problem.schema,
            label_encoder_=problem.label_encoder,
            feature_encoder_=features.encoder,
            ensemble_=ensemble,
            report_=report,
            _recent=recent,
        )
        return fitted

    def _problem(
        self, inputs: tuple[Any, ...], given: Labelling, time: Any, members: Any, seed: int
    ) -> tuple[Problem, Remember]:
        """Read and encode the ``inputs``, which are the graph, its features and its weights."""
        if not (is_partitioned := are_partitioned(*inputs[:2])):
            found, _ = _in_memory((*inputs, *given))
            inputs, given = tuple(found[:3]), Labelling(*found[3:])
        arguments = *inputs[:2], given.labels, inputs[2], time, self.unknown_nodes
        schema = Schema.blank(*arguments)
        given = Labelling._make([*map(schema.labels_in, given[:-2]), *given[-2:]])
        if is_partitioned:
            return _on_dask().read_problem(schema, inputs, given, members, seed)
        problem = Problem.in_memory(*Schema.infer(*arguments), given, seed)
        return problem, lambda predictions: (signature(problem.data), lambda: predictions)

    def report(self) -> Report:
        """Return how good the predictions are and what the graph adds. Print it, or plot it."""
        check_is_fitted(self)
        return self.report_

    @default_modes()
    def held_out_predictions(self) -> Any:
        """Return, for each label, the prediction of models that had not seen it.

        It has a row for each labelled node, in the order of the table, and is otherwise like the
        result of ``predict_proba`` or of a regressor's ``predict``. A label that was never held
        out gets NaN.
        """
        check_is_fitted(self)
        ensemble, nodes = self.ensemble_, self._fitted_nodes
        rows, order = ensemble.known.ids.sort()
        listed = Nodes(len(rows), None if nodes.keys is None else nodes.at(rows))
        values = self._held_out(ensemble.held_out[order], ensemble.held_out_scale[order])
        return listed.named(values, self.label_encoder_.names)

    @default_modes()
    def doubtful_labels(self, k: int | None = None) -> DoubtfulLabels:
        """Return the ``k`` labels, by default all, that the other labels speak against most."""
        if k is not None:
            check_count("k", k, low=0)
        check_is_fitted(self)
        return doubtful_labels(self.ensemble_, self.label_encoder_, self._fitted_nodes, k)

    def next_to_label(
        self, graph: Any, feat: Any, k: int, edge_weight: Any = None, *, among: Any = None
    ) -> Any:
        """Return the rows or keys of ``k`` unlabelled nodes whose labels would help most together.

        They are nodes of the predicted table. ``among`` is a mask or a list of keys that narrows
        the choice further.
        """
        check_count("k", k)
        with self._answer(graph, feat, edge_weight) as answer:
            nodes, order = answer.nodes, answer.predictions.features.order
            offered = torch.arange(nodes.count)
            if among is not None:
                offered = offered[
                    torch.isin(
                        order[offered], nodes.selected(self.schema_.labels_in(among), "among")
                    )
                ]
            return nodes.at(order[most_informative(answer.predictions, offered, int(k))])

    def explain(
        self, graph: Any, feat: Any, node: Any, *, output: Any = None, edge_weight: Any = None
    ) -> Explanation:
        """Return what speaks for and against the prediction at one ``node``, given by key or row.

        ``output`` names the class, label or target to explain. By default it is the likeliest class
        or label, or the first target.
        """
        with self._answer(graph, feat, edge_weight) as (data, predictions):
            return explain(predictions, data, self.label_encoder_, node, output)

    def uncertainty(self, graph: Any, feat: Any, edge_weight: Any = None) -> Uncertainty:
        """Return each node's ``entropy``, and the ``mutual_information`` that labels would remove.

        That part is the members' disagreement and the Gaussian process's doubt about its function.
        """
        return self._predicted(graph, feat, edge_weight, _uncertainty)

    def learned_graph(
        self, graph: Any, feat: Any, edge_weight: Any = None, *, min_weight: float = 0.0
    ) -> Any:
        """Return the graph that ``LAG`` learned, as the kind given, from ``min_weight`` up.

        An edge table comes back with the columns ``weight`` and ``observed``, and linked tables
        as a dict of such edge tables.
        """
        check_range("min_weight", min_weight, 0)
        with self._answer(graph, feat, edge_weight) as (data, predictions):
            return edges.learned_graph(predictions, data, graph, min_weight)

    def suspicious_edges(
        self, graph: Any, feat: Any, k: int | None = None, *, edge_weight: Any = None
    ) -> SuspiciousEdges:
        """Return the ``ids``, ``src``, ``dst`` and ``trust`` of the ``k`` least trusted edges.

        By default all edges are listed. The ``ids`` of an edge table's rows are its index. Those
        of linked tables are pairs of a relation and such a row.
        """
        if k is not None:
            check_count("k", k, low=0)
        with self._answer(graph, feat, edge_weight) as (data, predictions):
            return edges.suspicious_edges(predictions, data, k)

    def on(
        self,
        graph: Any,
        feat: Any,
        *,
        edge_weight: Any = None,
        time: Any = None,
        target: Any = None,
    ) -> Any:
        """Return a scikit-learn estimator whose samples are the keys or rows of these nodes.

        It is fitted if this model is, and works with ``cross_val_score``, ``GridSearchCV`` and
        the like. This model's options are its parameters ``model__members`` and so on. Among
        linked tables, ``target`` names the type to predict, unless this model was fitted to one.
        """
        from dgl_bayes_gsl.estimators.keyed import KeyedClassifier, KeyedRegressor

        keyed = KeyedRegressor if self._predicts_values else KeyedClassifier
        return keyed(self, graph, feat, edge_weight, time, target)

    @default_modes()
    def save(self, path: FilePath) -> None:
        """Write one file, atomically and without pickle. It holds the labels and node keys."""
        check_is_fitted(self)
        state = {name: getattr(self, name + "_") for name in saving.STATE}
        saving.write(path, self._name, options.for_file(self.get_params(deep=False)), state)

    @classmethod
    @default_modes()
    def load(cls, path: FilePath) -> Self:
        """Return the saved estimator. No code in the file is run."""
        arguments, state = saving.read(path, cls._name)
        with damage.refusing(path):
            estimator = cls(**options.from_file(arguments))
        estimator.__dict__.update(
            {name + "_": part for name, part in state.items()}, _recent=Memo()
        )
        return estimator

    @property
    def n_features_in_(self) -> int:
        """The number of columns of the predicted table, less any that hold keys."""
        check_is_fitted(self)
        table = next(iter(self.feature_encoder_.tables.values()))
        return table.width if table.columns is None else len(table.columns)

    @property
    def feature_names_in_(self) -> np.ndarray:
        """Their names. As in scikit-learn, it exists only if those are all strings."""
        check_is_fitted(self)
        columns = next(iter(self.feature_encoder_.tables.values())).columns
        if not columns or not all(isinstance(column.name, str) for column in columns):
            raise AttributeError("feat had no columns that are all named by strings.")
        return np.array([column.name for column in columns], object)

    def __sklearn_is_fitted__(self) -> bool:
        return "ensemble_" in vars(self)

    def _held_out(self, outputs: Tensor, scale: Tensor) -> Any:
        raise NotImplementedError

    @property
    def _fitted_nodes(self) -> Nodes:
        keys = self.feature_encoder_.nodes.keys[0]
        return Nodes(keys) if isinstance(keys, int) else Nodes(len(keys), keys)

    @default_modes()
    def _scored(
        self, graph: Any, feat: Any, labels: Any, mask: Any, edge_weight: Any, sample_weight: Any
    ) -> tuple[Labelled, Tensor]:
        """The labels to score, and the predicted ones, encoded alike."""
        check_is_fitted(self)
        inputs, given = (graph, feat, edge_weight), (labels, mask, sample_weight)
        if found := self._by_partition(inputs):
            return found.scored(*map(self.schema_.labels_in, given))
        arguments, _ = _in_memory((*inputs, *given), *_NETWORK)
        with self._answer(*arguments[:3]) as (data, predictions):
            known = map(self.schema_.labels_in, arguments[3:])
            scored = read_scored(data.target.nodes, self.label_encoder_, *known)
            return scored, predictions.in_users_order(predictions.decisions)[scored.ids]

    @default_modes()
    def _predicted(self, graph: Any, feat: Any, edge_weight: Any, result: Result) -> Any:
        """What ``result`` makes of the predictions, in the kind of table that was given."""
        check_is_fitted(self)
        if found := self._by_partition(inputs := (graph, feat, edge_weight)):
            return found.answer(result)
        arguments, tables = _in_memory(inputs, *_NETWORK)
        with self._answer(*arguments) as answer:
            found = result(self.label_encoder_, answer.nodes, answer.predictions)
        table = tables.get(id(self.schema_.target_in(feat)))
        is_dask = table is not None or are_partitioned(graph, feat)
        return _on_dask().like_table(found, table) if is_dask else found

    def _by_partition(self, inputs: tuple[Any, Any, Any]) -> Any:
        """The predictions for Dask tables, or None if they must be made in memory."""
        if not are_partitioned(*inputs[:2]) or self.ensemble_.needs_whole_graph:
            return None
        if not all(BLOCKS[kind].by_partition for kind in self.feature_encoder_.options.kinds):
            return None
        read = partial(_on_dask().read_predictions, self, inputs)
        return self._recent.get(_on_dask().signature(inputs), read, lambda found: not found.is_lost)

    @contextmanager
    def _answer(self, graph: Any, feat: Any, edge_weight: Any) -> Iterator[Answer]:
        check_is_fitted(self)
        with default_modes():
            inputs, _ = _in_memory((graph, feat, edge_weight))
            data, encoder = self._read(*inputs), self.feature_encoder_

            def predict() -> Predictions:
                return Predictions(
                    self.ensemble_, encoder.features(data), self.label_encoder_.likelihood
                )

            yield Answer(data, self._recent.get(signature(data), predict))

    def _read(self, graph: Any, feat: Any, edge_weight: Any) -> GraphData:
        """Without a table, the edges do not show the fitted nodes that have none."""
        encoder, known = self.feature_encoder_, self.feature_encoder_.nodes.keys[0]
        data = self.schema_.read(graph, feat, edge_weight, known)
        is_inferred, data = data.target.columns is None, encoder.encode(data)
        if is_inferred and encoder.nodes.find(data) is None:
            none = known[:0] if isinstance(known, pd.Index) else 1
            data = encoder.encode(self.schema_.read(graph, feat, edge_weight, none))
        return data


def _uncertainty(_: LabelEncoder, nodes: Nodes, predictions: Predictions) -> Uncertainty:
    parts = uncertainty(predictions)._asdict().items()
    return Uncertainty(*(nodes.named(predictions.in_users_order(p), name=n) for n, p in parts))


def _in_memory(
    arguments: Sequence[Any], what: str = "This call", advice: str = "Pass a part of the graph."
) -> tuple[Sequence[Any], dict[int, Any]]:
    """The graph, the features and any further ``arguments``, with Dask's tables collected."""
    if not dask_tables_in(*arguments):
        return arguments, {}
    return _on_dask().collected(arguments, what, advice)


def _on_dask() -> Any:
    return import_with_dask("dgl_bayes_gsl.estimators.on_dask")
