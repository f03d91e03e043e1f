"""What ``NodeClassifier`` and ``NodeRegressor`` share."""

import numbers
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from dgl_bayes_gsl.checks import as_tensor, check_choice, check_count
from dgl_bayes_gsl.estimators import fitting, saving, tables
from dgl_bayes_gsl.estimators.acquisition import most_informative
from dgl_bayes_gsl.estimators.fitted import Fitted, Opinions, Verdict
from dgl_bayes_gsl.estimators.kinds import KINDS, Kind
from dgl_bayes_gsl.estimators.labels import Coding, label_table, without_markers
from dgl_bayes_gsl.estimators.members import MEMBERS
from dgl_bayes_gsl.estimators.reading import (
    Layout,
    Reading,
    known_labels,
    node_weights,
    read_targets,
)
from dgl_bayes_gsl.estimators.report import Report
from dgl_bayes_gsl.estimators.scene import Memory
from dgl_bayes_gsl.estimators.tasks import own_state
from dgl_bayes_gsl.inference.memo import Memo
from dgl_bayes_gsl.io import archive
from dgl_bayes_gsl.io.checkpoint import digest
from dgl_bayes_gsl.structure.lag import LAG
from dgl_bayes_gsl.structure.reports import SuspiciousEdges


class DoubtfulLabels(NamedTuple):
    """Labelled nodes, the likeliest mistakes first.

    Attributes:
        ids: Their rows or keys.
        given: Their labels.
        suggested: What the other labels predict for them.
        doubt: The log odds against the given class, or a value's error in standard deviations.
    """

    ids: Any
    given: Any
    suggested: Any
    doubt: Any


class Uncertainty(NamedTuple):
    """Each node's predictive entropy in nats, and the part of it that more labels would remove."""

    entropy: Any
    mutual_information: Any


class _State(NamedTuple):
    layout: Layout
    memory: Memory
    coding: Coding
    fitted: Fitted
    report: Report


class Answer(NamedTuple):
    """The members on one input, and the pool that suits it."""

    opinions: Opinions
    verdict: Verdict
    keys: pd.Index | None

    @property
    def outputs(self) -> Tensor:
        return self.in_order(self.opinions.pooled(self.verdict.pool))

    @property
    def variance(self) -> Tensor:
        return self.in_order(self.opinions.variance)

    def in_order(self, values: Tensor) -> Tensor:
        return self.opinions.scene.in_users_order(values)

    def named(self, values: Any, columns: Any = None) -> Any:
        """An array, or for a table a pandas object with its index."""
        return _named(values, self.keys, columns)


class NodeEstimator(BaseEstimator):
    """Every method that takes a ``graph`` takes its ``edge_weight`` too."""

    _predicts_values: ClassVar[bool]
    _name: ClassVar[str]

    def __init__(
        self,
        members: Sequence[str] | None = None,
        *,
        random_state: Any = None,
        n_jobs: int | None = None,
        progress: bool = True,
    ) -> None:
        self.members, self.random_state = members, random_state
        self.n_jobs, self.progress = n_jobs, progress

    def report(self) -> Report:
        """How good the predictions are and what the graph adds. Print it, or call its ``plot``."""
        return self._state.report

    def doubtful_labels(self, k: int | None = None) -> DoubtfulLabels:
        """The ``k`` labels, by default all, that the other labels speak against most."""
        if k is not None:
            check_count("k", k, low=0)
        (_, memory, coding, fitted, _), kind = self._state, self._kind
        (ids, labels, _), outputs = fitted.known, fitted.second_opinions
        doubt, order = (
            part[:k] for part in kind.doubt(outputs, labels).sort(descending=True, stable=True)
        )
        given, suggested = (coding.decode(codes[order]) for codes in (labels, kind.decide(outputs)))
        if memory.keys is None:
            return DoubtfulLabels(ids[order].numpy(), given, suggested, doubt.numpy())
        keys = memory.keys[ids[order].numpy()]
        columns = (_named(part, keys, coding.names) for part in (given, suggested, doubt))
        return DoubtfulLabels(keys, *columns)

    def next_to_label(self, graph: Any, feat: Any, k: int, edge_weight: Any = None) -> Any:
        """The rows or keys of ``k`` unlabelled nodes whose labels would help most together."""
        check_count("k", k)
        with self._answer(graph, feat, edge_weight) as answer:
            fitted, scene = self._state.fitted, answer.opinions.scene
            ids = torch.arange(len(scene.order))
            if scene.rows is not None:
                ids = ids[~torch.isin(ids, scene.rows[fitted.known.ids])]
            if k > len(ids):
                raise ValueError(f"k is {k}, but only {len(ids)} nodes have no label.")
            need = self._kind.need(answer.opinions.pooled(answer.verdict.pool))
            rows = scene.order[most_informative(*fitted.process.on(scene), ids, need, k)].numpy()
        return rows if answer.keys is None else answer.keys[rows]

    def uncertainty(self, graph: Any, feat: Any, edge_weight: Any = None) -> Uncertainty:
        """Each node's ``entropy``, and as ``mutual_information`` the part that labels would remove.

        That part is the members' disagreement and the Gaussian process's doubt about its function.
        """
        with self._answer(graph, feat, edge_weight) as answer:
            parts = self._uncertainty(answer)
        return Uncertainty(*map(answer.named, parts))

    def learned_graph(
        self, graph: Any, feat: Any, edge_weight: Any = None, *, min_weight: float = 0.0
    ) -> Any:
        """The graph that ``LAG`` learned, as the kind given, less edges under ``min_weight``.

        An edge table comes back with the columns ``weight`` and ``observed``.
        """
        with self._lag(graph, feat, edge_weight) as (lag, inputs, keys):
            return tables.as_given(lag.learned_graph(*inputs, min_weight=min_weight), graph, keys)

    def suspicious_edges(
        self, graph: Any, feat: Any, edge_weight: Any = None, *, k: int | None = None
    ) -> SuspiciousEdges:
        """The ``k`` least trusted edges, by default all: ``ids``, ``src``, ``dst`` and ``trust``.

        The ``ids`` of an edge table's rows are its index.
        """
        with self._lag(graph, feat, edge_weight) as (lag, inputs, keys):
            ids, src, dst, trust = (p.numpy(force=True) for p in lag.suspicious_edges(*inputs, k=k))
        ends = (end if keys is None else keys[end] for end in (src, dst))
        ids = graph.index[ids] if isinstance(graph, pd.DataFrame) else ids
        return SuspiciousEdges._make([ids, *ends, trust])

    def save(self, path: archive.FilePath) -> None:
        """Write one file, atomically and without pickle. It holds the labels and node keys."""
        options = self.get_params()
        if not isinstance(self.random_state, numbers.Integral):
            options["random_state"] = None
        options = {name: saving.pack(_plain(value)) for name, value in options.items()}
        state = {name: saving.pack(part) for name, part in self._state._asdict().items()}
        archive.write(path, self._name, options, state)

    @classmethod
    def load(cls, path: archive.FilePath) -> Self:
        """The saved estimator. No code in the file is run."""
        format, *contents = archive.read(path, cls._name)
        with own_state(0):
            options, state = (
                {name: saving.unpack(value, format) for name, value in part.items()}
                for part in contents
            )
        estimator = cls(**options)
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
        return _kind_of(self._state.coding)

    def _uncertainty(self, answer: Answer) -> tuple[Tensor, Tensor]:
        raise NotImplementedError

    def _fit(
        self, graph: Any, feat: Any, labels: Any, masks: Any, edge_weight: Any, weights: Any
    ) -> fitting.Outcome:
        members, seed = self._checked_options()
        layout, has_index = Layout.of(graph, feat), isinstance(labels, pd.Series | pd.DataFrame)
        known = (
            labels.index
            if has_index
            else pd.Index(list(labels))
            if isinstance(labels, dict)
            else None
        )
        n_labels = 1 if known is not None and not tables.is_positional(known) else _length(labels)
        with own_state(seed):
            reading = layout.read(graph, feat, edge_weight, known, n_labels)
            coding, targets = read_targets(reading, labels, masks, weights, self._predicts_values)
            memory = Memory.of(reading.inputs, reading.keys)
            scene = memory.scene(reading.inputs, reading.keys)
        settings = coding.names.tolist(), members, seed, self.n_jobs, self.progress
        outcome = fitting.fit(scene, targets, _kind_of(coding), *settings)
        recent: Memo[Opinions] = Memo()
        recent.get(_key(reading), lambda: outcome.opinions)
        # One assignment, so that an interrupted fit changes nothing.
        self._fit_ = _State(layout, memory, coding, outcome.fitted, outcome.report), recent
        return outcome

    def _checked_options(self) -> tuple[list[str] | None, int]:
        members = _plain([self.members] if isinstance(self.members, str) else self.members)
        if members is not None and not (isinstance(members, list) and members):
            raise ValueError(f"members must be None or some of {list(MEMBERS)}, not {members!r}.")
        for name in members or []:
            check_choice("Each of members", name, MEMBERS)
        if not isinstance(self.n_jobs, numbers.Integral | None) or self.n_jobs == 0:
            raise ValueError(f"n_jobs must be None or a whole number but 0, not {self.n_jobs!r}.")
        source = self.random_state
        if isinstance(source, np.random.RandomState):
            source = source.randint(2**31)
        elif not isinstance(source, np.random.Generator | None):
            check_count("random_state", source, low=0)
        seed = int(np.random.default_rng(source).integers(2**31))
        return members and list(dict.fromkeys(members)), seed

    def _read(self, graph: Any, feat: Any, edge_weight: Any) -> Reading:
        """Without features, the fitted nodes are there even without an edge, if the others are."""
        layout, memory, *_ = self._state
        reading = layout.read(graph, feat, edge_weight, None, 1)
        if feat is None:
            keys = memory.keys if isinstance(graph, pd.DataFrame) else None
            padded = layout.read(graph, feat, edge_weight, keys, len(memory.prints))
            return padded if memory.find(padded.inputs, padded.keys) is not None else reading
        return reading

    @contextmanager
    def _answer(self, graph: Any, feat: Any, edge_weight: Any) -> Iterator[Answer]:
        with own_state(0):
            yield self._answer_to(self._read(graph, feat, edge_weight))

    def _answer_to(self, reading: Reading) -> Answer:
        (_, memory, _, fitted, _), recent = self._fit_

        def consult() -> Opinions:
            scene = memory.scene(reading.inputs, reading.keys)
            return Opinions(fitted.models, fitted.lag, scene, self._kind)

        opinions = recent.get(_key(reading), consult)
        verdict = fitted.portable if opinions.scene.rows is None else fitted.verdict
        return Answer(opinions, verdict, reading.keys)

    @contextmanager
    def _lag(self, graph: Any, feat: Any, edge_weight: Any) -> Iterator[tuple[LAG, tuple, Any]]:
        model = self._state.fitted.lag
        if model is None or not isinstance(model.learner, LAG):
            raise ValueError('This needs the member "lag", which was left out or failed.')
        with own_state(0):
            reading = self._read(graph, feat, edge_weight)
            if (feat := reading.inputs.feat).shape[1] == 0:
                scene = self._answer_to(reading).opinions.scene
                if scene.rows is None:
                    raise ValueError(
                        "graph is not the fitted one, so its edges need feat to be judged."
                    )
                feat = scene.in_users_order(scene.feat)
            yield model.learner, (reading.graph, feat, reading.edge_weight), reading.keys

    def _score(
        self, graph: Any, feat: Any, labels: Any, mask: Any, edge_weight: Any, sample_weight: Any
    ) -> tuple[Tensor, Tensor, Any]:
        """The true and the predicted codes of the nodes to score, and their weights."""
        coding, name = self._state.coding, "targets" if self._predicts_values else "labels"
        with self._answer(graph, feat, edge_weight) as answer:
            keys, n_nodes = answer.keys, len(answer.opinions.scene.order)
            table = label_table(labels, keys, n_nodes, name)
            if mask is None:
                is_marked = not self._predicts_values and -1 not in coding.names.tolist()
                known = without_markers(table, is_sure=True) if is_marked else table
                ids = tables.masked_rows(known.notna().any(axis=1).to_numpy(), None, n_nodes, name)
            else:
                ids = tables.masked_rows(mask, keys, n_nodes, "mask")
            codes = coding.encode(known_labels(table, ids, keys, name))
            weights = node_weights(sample_weight, keys, n_nodes)
            weights = None if weights is None else as_tensor(weights, "sample_weight")[ids].numpy()
            return codes, self._kind.decide(answer.outputs[ids]), weights


def _named(values: Any, keys: pd.Index | None, columns: Any) -> Any:
    values = values.numpy() if isinstance(values, Tensor) else values
    if keys is None:
        return values
    return pd.Series(values, keys) if values.ndim == 1 else pd.DataFrame(values, keys, columns)


def _kind_of(coding: Coding) -> Kind:
    return KINDS[coding.kind](coding.kind, len(coding.names))


def _key(reading: Reading) -> tuple[str, str]:
    (graph, feat), keys = reading.inputs, reading.keys
    hashes = [] if keys is None else pd.util.hash_pandas_object(keys.to_flat_index()).tolist()
    parts = [graph.src, graph.dst, graph.weight, graph.parts, torch.tensor(feat.shape)]
    return digest([*parts, feat if feat.numel() else None]), str(hash(tuple(hashes)))


def _length(labels: Any) -> int:
    if getattr(labels, "shape", None):
        return labels.shape[0]
    return len(labels) if hasattr(labels, "__len__") else 1


def _plain(option: Any) -> Any:
    if isinstance(option, pd.Series):
        return option.to_dict()
    if isinstance(option, set):
        return sorted(option)
    return (
        option.tolist()
        if hasattr(option, "tolist")
        else list(option)
        if isinstance(option, tuple)
        else option
    )
