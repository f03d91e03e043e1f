"""What ``NodeClassifier`` and ``NodeRegressor`` share."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar, NamedTuple, Self

import pandas as pd
import torch
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from dgl_bayes_gsl.checks import check_count
from dgl_bayes_gsl.data import Labelled
from dgl_bayes_gsl.estimators import fitting, options, saving, tables
from dgl_bayes_gsl.estimators.acquisition import most_informative
from dgl_bayes_gsl.estimators.fitted import Fitted, Opinions
from dgl_bayes_gsl.estimators.kinds import Kind
from dgl_bayes_gsl.estimators.labels import Coding
from dgl_bayes_gsl.estimators.nodes import Nodes
from dgl_bayes_gsl.estimators.reading import Layout, Reading
from dgl_bayes_gsl.estimators.report import Report
from dgl_bayes_gsl.estimators.results import Answer, DoubtfulLabels, Uncertainty
from dgl_bayes_gsl.estimators.scene import Memory
from dgl_bayes_gsl.estimators.targets import read_scored, read_targets
from dgl_bayes_gsl.estimators.tasks import own_state
from dgl_bayes_gsl.io import archive
from dgl_bayes_gsl.structure.lag import LAG
from dgl_bayes_gsl.structure.reports import SuspiciousEdges
from dgl_bayes_gsl.training.memo import Memo


class _State(NamedTuple):
    """All that a fit leaves behind, and a file holds."""

    layout: Layout
    memory: Memory
    coding: Coding
    fitted: Fitted
    report: Report


class NodeEstimator(BaseEstimator):
    """Every method that takes a ``graph`` takes its ``edge_weight`` too."""

    _predicts_values: ClassVar[bool]
    _name: ClassVar[str]
    #: With the members' outputs on the latest input. One attribute, so that a fit sets all or none.
    _fit_: tuple[_State, Memo[Opinions]]

    def __init__(
        self,
        members: Sequence[str] | None = None,
        *,
        random_state: Any = None,
        n_jobs: int | None = None,
        progress: bool = True,
    ) -> None:
        self.members = members
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.progress = progress

    def report(self) -> Report:
        """How good the predictions are and what the graph adds. Print it, or call its ``plot``."""
        return self._state.report

    def doubtful_labels(self, k: int | None = None) -> DoubtfulLabels:
        """The ``k`` labels, by default all, that the other labels speak against most."""
        if k is not None:
            check_count("k", k, low=0)
        _, memory, coding, fitted, _ = self._state
        with own_state(0):
            known, outputs, kind = fitted.known, fitted.second_opinions, self._kind
            doubt = kind.doubt(outputs, known.labels)
            order = doubt.argsort(descending=True, stable=True)[:k]
            given = coding.given(known.labels)[order.numpy()]
            suggested = coding.decode(kind.decide(outputs)[order])
        ids = Nodes(len(memory.prints), memory.keys).at(known.ids[order])
        listed = Nodes(len(ids), None if memory.keys is None else ids)
        columns = {"given": given, "suggested": suggested, "doubt": doubt[order]}
        named = (listed.named(part, coding.names, name) for name, part in columns.items())
        return DoubtfulLabels(ids, *named)

    def next_to_label(self, graph: Any, feat: Any, k: int, edge_weight: Any = None) -> Any:
        """The rows or keys of ``k`` unlabelled nodes whose labels would help most together."""
        check_count("k", k)
        with self._answer(graph, feat, edge_weight) as (opinions, verdict, nodes):
            fitted, scene = self._state.fitted, opinions.scene
            unlabelled = torch.arange(nodes.count)
            if scene.rows is not None:
                unlabelled = unlabelled[~torch.isin(unlabelled, scene.rows[fitted.known.ids])]
            if k > len(unlabelled):
                raise ValueError(f"k is {k}, but only {len(unlabelled)} nodes have no label.")
            need = self._kind.need(opinions.pooled(verdict.pool))
            groups = fitted.group_size, fitted.picks_per_group
            picks = most_informative(*fitted.process.on(scene), unlabelled, need, int(k), *groups)
            return nodes.at(scene.order[picks])

    def uncertainty(self, graph: Any, feat: Any, edge_weight: Any = None) -> Uncertainty:
        """Each node's ``entropy``, and as ``mutual_information`` the part that labels would remove.

        That part is the members' disagreement and the Gaussian process's doubt about its function.
        """
        with self._answer(graph, feat, edge_weight) as answer:
            parts = zip(Uncertainty._fields, self._uncertainty(answer), strict=True)
            return Uncertainty(*(answer.nodes.named(part, name=name) for name, part in parts))

    def learned_graph(
        self, graph: Any, feat: Any, edge_weight: Any = None, *, min_weight: float = 0.0
    ) -> Any:
        """The graph that ``LAG`` learned, as the kind given, less edges under ``min_weight``.

        An edge table comes back with the columns ``weight`` and ``observed``.
        """
        with self._lag(graph, feat, edge_weight) as (lag, arguments, nodes):
            learned = lag.learned_graph(*arguments, min_weight=min_weight)
            return tables.as_given(learned, graph, nodes)

    def suspicious_edges(
        self, graph: Any, feat: Any, k: int | None = None, *, edge_weight: Any = None
    ) -> SuspiciousEdges:
        """The ``k`` least trusted edges, by default all: ``ids``, ``src``, ``dst`` and ``trust``.

        The ``ids`` of an edge table's rows are its index.
        """
        with self._lag(graph, feat, edge_weight) as (lag, (edges, rows, weight), nodes):
            found = lag.suspicious_edges(edges, rows, k, edge_weight=weight)
        places = found.ids.numpy(force=True)
        ids = graph.index[places] if isinstance(graph, pd.DataFrame) else places
        ends = nodes.at(found.src), nodes.at(found.dst)
        return SuspiciousEdges._make([ids, *ends, found.trust.numpy(force=True)])

    def save(self, path: archive.FilePath) -> None:
        """Write one file, atomically and without pickle. It holds the labels and node keys."""
        parts = options.for_file(self.get_params()), self._state._asdict()
        packed = ({name: saving.pack(value) for name, value in part.items()} for part in parts)
        archive.write(path, self._name, *packed)

    @classmethod
    def load(cls, path: archive.FilePath) -> Self:
        """The saved estimator. No code in the file is run."""
        with own_state(0):
            format, *parts = archive.read(path, cls._name)
            arguments, state = (
                {name: saving.unpack(value, format) for name, value in part.items()}
                for part in parts
            )
        estimator = cls(**arguments)
        estimator._fit_ = _State(**state), Memo()
        return estimator

    @property
    def n_features_in_(self) -> int:
        layout = self._state.layout
        return layout.width if layout.columns is None else len(layout.columns)

    def __sklearn_is_fitted__(self) -> bool:
        return "_fit_" in vars(self)

    @property
    def _state(self) -> _State:
        check_is_fitted(self)
        return self._fit_[0]

    @property
    def _kind(self) -> Kind:
        return self._state.coding.as_kind()

    def _uncertainty(self, answer: Answer) -> tuple[Tensor, Tensor]:
        raise NotImplementedError

    def _fit(
        self, graph: Any, feat: Any, labels: Any, masks: Any, edge_weight: Any, weights: Any
    ) -> fitting.Outcome:
        """``masks`` are for training and validation, and ``weights`` of nodes and of classes."""
        members, seed = options.checked_members(self.members), options.seed_of(self.random_state)
        options.check_n_jobs(self.n_jobs)
        with own_state(seed):
            layout, reading = Layout.of(graph, feat, labels, edge_weight)
            inputs, nodes = reading.inputs, reading.nodes
            coding, targets = read_targets(nodes, labels, masks, weights, self._predicts_values)
            memory = Memory.of(inputs, nodes.keys)
            scene, kind = memory.scene(inputs, nodes.keys), coding.as_kind()
        outcome = fitting.fit(
            scene, targets, kind, coding.names.tolist(), members, seed, self.n_jobs, self.progress
        )
        recent: Memo[Opinions] = Memo()
        with own_state(0):
            recent.get(reading.signature(), lambda: outcome.opinions)
        self._fit_ = _State(layout, memory, coding, outcome.fitted, outcome.report), recent
        return outcome

    def _score(
        self, graph: Any, feat: Any, labels: Any, mask: Any, edge_weight: Any, sample_weight: Any
    ) -> tuple[Labelled, Tensor]:
        """The labels to score, and the predicted ones, coded alike."""
        with self._answer(graph, feat, edge_weight) as answer:
            scored = read_scored(answer.nodes, labels, mask, sample_weight, self._state.coding)
            return scored, self._kind.decide(answer.outputs[scored.ids])

    def _read(self, graph: Any, feat: Any, edge_weight: Any) -> Reading:
        layout, memory = self._state.layout, self._state.memory
        if feat is not None:
            return layout.read(graph, feat, edge_weight)
        # A list of edges does not show the fitted nodes that have none.
        keys = memory.keys if isinstance(graph, pd.DataFrame) else None
        padded = layout.read(graph, feat, edge_weight, len(memory.prints) if keys is None else keys)
        if memory.find(padded.inputs, padded.nodes.keys) is not None:
            return padded
        return layout.read(graph, feat, edge_weight, 1 if keys is None else keys[:0])

    @contextmanager
    def _answer(self, graph: Any, feat: Any, edge_weight: Any) -> Iterator[Answer]:
        with own_state(0):
            yield self._answer_to(self._read(graph, feat, edge_weight))

    def _answer_to(self, reading: Reading) -> Answer:
        (_, memory, _, fitted, _), recent = self._fit_

        def consult() -> Opinions:
            scene = memory.scene(reading.inputs, reading.nodes.keys)
            return Opinions(fitted.models, fitted.lag, scene, self._kind)

        opinions = recent.get(reading.signature(), consult)
        verdict = fitted.portable if opinions.scene.rows is None else fitted.verdict
        return Answer(opinions, verdict, reading.nodes)

    @contextmanager
    def _lag(self, graph: Any, feat: Any, edge_weight: Any) -> Iterator[tuple[LAG, tuple, Nodes]]:
        """The fitted ``LAG``, this input as its arguments, and the nodes."""
        model = self._state.fitted.lag
        if model is None or not isinstance(model.learner, LAG):
            raise ValueError('This needs the member "lag", which was left out or failed.')
        with own_state(0):
            reading = self._read(graph, feat, edge_weight)
            feat = reading.inputs.feat if self._state.layout.width else self._positions(reading)
            yield model.learner, (reading.graph, feat, reading.edge_weight), reading.nodes

    def _positions(self, reading: Reading) -> Tensor:
        """What ``LAG`` was given for want of features."""
        scene = self._answer_to(reading).opinions.scene
        if scene.rows is None:
            raise ValueError("graph is not the fitted one, so its edges need feat to be judged.")
        return scene.in_users_order(scene.feat)
