"""An ensemble's predictions for each partition, and answers as Dask tables."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from dgl_bayes_gsl.data import Labelled
from dgl_bayes_gsl.data.graph_data import GraphData, NodeTable
from dgl_bayes_gsl.data.labelled_nodes import read_scored
from dgl_bayes_gsl.data.labels import LabelEncoder
from dgl_bayes_gsl.data.nodes import Nodes
from dgl_bayes_gsl.ensemble.drift import Drift
from dgl_bayes_gsl.ensemble.ensemble import Ensemble, Predictions, Result
from dgl_bayes_gsl.features.blocks import BLOCKS, FeatureBlock
from dgl_bayes_gsl.features.cache import Cache
from dgl_bayes_gsl.features.encoder import FeatureEncoder
from dgl_bayes_gsl.partitioned.alignment import by_row, mask_by_row
from dgl_bayes_gsl.partitioned.features import PartitionedFeatures, edgeless
from dgl_bayes_gsl.partitioned.parts import Parts, leaves, with_leaves
from dgl_bayes_gsl.partitioned.rows import PartitionedRows, by_part, taken
from dgl_bayes_gsl.partitioned.source import NodeSource
from dgl_bayes_gsl.partitioned.taken import Partition


class _Model(NamedTuple):
    ensemble: Ensemble
    features: FeatureEncoder
    labels: LabelEncoder


class _Outcome(NamedTuple):
    """All that any answer needs of ``Predictions``. The blocks can be dropped after it."""

    outputs: Tensor
    scale: Tensor
    variance: Tensor
    disagreement: Tensor
    is_unusual: Tensor


class _Settled(Predictions):
    def __init__(self, model: _Model, outcome: _Outcome, is_fitted_graph: bool) -> None:
        self.ensemble, self.likelihood = model.ensemble, model.labels.likelihood
        self.calibrated = self.ensemble.stack_for(is_fitted_graph)
        vars(self).update(outcome._asdict())  # These are cached properties.

    def in_users_order(self, values: Tensor) -> Tensor:
        return values


@dataclass(frozen=True, eq=False)
class PartitionedPredictions:
    """They are computed when they are first asked for, and the workers then hold them."""

    ensemble: Ensemble
    labels: LabelEncoder
    features: PartitionedFeatures
    nodes: NodeSource

    @property
    def is_lost(self) -> bool:
        return self.nodes.keys.buckets.is_lost

    def answer(self, result: Result) -> Any:
        """What ``result`` gives, with a Dask table or column for each of pandas's."""
        sizes, is_fitted_graph = self.nodes.sizes, self._is_fitted_graph
        # A trial on one row shows the columns, and refuses bad arguments at once.
        first = self._outcomes[int(np.flatnonzero(sizes)[0])]
        (row,) = Parts.run(_first_row, [[first]]).compute()
        like = _answer(result, self._model, row, is_fitted_graph)
        parts = Parts.run(
            _answer, ((result, self._sent[0], own, is_fitted_graph) for own in self._outcomes)
        )
        kinds = pd.Series | pd.DataFrame
        tables = (
            self.nodes.given.like(parts.map(_table_at, place), sizes, blank)
            for place, blank in enumerate(leaves(kinds, like))
        )
        return with_leaves(kinds, like, tables)

    def scored(self, labels: Any, mask: Any, sample_weight: Any) -> tuple[Labelled, Tensor]:
        """The labels to score, and the predicted ones, encoded alike."""
        labels = by_row(self.nodes, labels, "targets" if self.labels.has_values else "labels")
        mask = mask_by_row(self.nodes, mask, "mask")
        rows = (labels if mask is None else mask).index.sort_values()
        labels, weights = (
            None if values is None else values[values.index.isin(rows)]
            for values in (labels, by_row(self.nodes, sample_weight, "sample_weight"))
        )
        scored = read_scored(Nodes(len(rows), rows), self.labels, labels, mask, weights)
        calls = ((self._sent[0], own, self._is_fitted_graph) for own in self._outcomes)
        decisions = PartitionedRows(Parts.run(_decisions, calls), self.nodes.sizes, scored.labels)
        return scored, taken([decisions], torch.tensor(rows.to_numpy())[scored.ids])[0]

    @property
    def _is_fitted_graph(self) -> bool:
        return self.features.origins is not None

    @property
    def _model(self) -> _Model:
        return _Model(self.ensemble, self.features.encoder, self.labels)

    @cached_property
    def _sent(self) -> Parts:
        return Parts.of([self._model]).kept()

    @cached_property
    def _outcomes(self) -> Parts:
        features, fallback = self.features, self.ensemble.fallback
        members = self.ensemble.running(self._is_fitted_graph)
        made = {
            features.key_of(kind, labels): (kind, labels)
            for labels in (
                member.model.known_labels for member in members if member.edges == "given"
            )
            for kind in features.encoder.options.kinds
            if BLOCKS[kind].suits(features, labels)
        }
        blocks = [(key, features.make_blocks(*arguments)) for key, arguments in made.items()]
        values = [block.values for _, own in blocks for block in own]
        layout = [
            (key, [replace(block, values=torch.zeros(0)) for block in own]) for key, own in blocks
        ]
        whole = features.has_graph, features.is_dated, features.newcomers()
        drift = fallback and fallback.drift.of_whole(features)
        origins = None if features.origins is None else features.of_target(features.origins)
        rows = [features.data.target.columns, origins, features.edge_counts, values]
        calls = ((self._sent[0], *own, layout, drift, *whole) for own in by_part(rows))
        return Parts.run(_predict, calls).kept()


def _predict(
    model: _Model,
    columns: Tensor,
    origins: Tensor | None,
    counts: Tensor,
    values: list[Tensor],
    layout: list[tuple[Any, list[FeatureBlock]]],
    drift: Any,
    has_graph: bool,
    is_dated: bool,
    newcomers: tuple[int, float],
) -> _Outcome | None:
    if not (count := len(columns)):
        return None
    each = iter(values)
    given = {key: [replace(block, values=next(each)) for block in own] for key, own in layout}
    table = NodeTable(Nodes(count), columns, torch.zeros(count) if is_dated else None)
    features = Partition(
        model.features,
        GraphData({next(iter(model.features.tables)): table}, {}),
        edgeless(count, has_graph),
        origins,
        torch.arange(count),
        _shared=Cache({Drift: drift}),
        given=given,
        counts=counts,
        all_newcomers=newcomers,
    )
    predictions = Predictions(model.ensemble, features, model.labels.likelihood)
    return _Outcome._make(getattr(predictions, name) for name in _Outcome._fields)


def _first_row(outcome: _Outcome) -> _Outcome:
    return _Outcome._make(part[:1].clone() for part in outcome)


def _answer(result: Result, model: _Model, outcome: _Outcome | None, is_fitted_graph: bool) -> Any:
    if outcome is None:
        return None
    nodes = Nodes(len(outcome.outputs), pd.RangeIndex(len(outcome.outputs)))
    return result(model.labels, nodes, _Settled(model, outcome, is_fitted_graph))


def _table_at(answer: Any, place: int) -> Any:
    return answer if answer is None else leaves(pd.Series | pd.DataFrame, answer)[place]


def _decisions(model: _Model, outcome: _Outcome, is_fitted_graph: bool) -> Tensor:
    return _Settled(model, outcome, is_fitted_graph).decisions
