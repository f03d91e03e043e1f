"""Encode a relation's edges, and bring each to the parts that hold its ends."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from dgl_bayes_gsl.data import Graph
from dgl_bayes_gsl.data.dates import dates_in
from dgl_bayes_gsl.data.edge_tables import as_numbers
from dgl_bayes_gsl.data.graph_data import Relation
from dgl_bayes_gsl.data.relations import WEIGHT, relation_between
from dgl_bayes_gsl.data.schema import CPU_FLOAT, Schema
from dgl_bayes_gsl.data.typed import EdgeType
from dgl_bayes_gsl.features.relations import RelationEncoder
from dgl_bayes_gsl.features.tables import TableEncoder
from dgl_bayes_gsl.ops.sparse import stack_rows, take_rows
from dgl_bayes_gsl.partitioned.parts import Parts, by_owner, owners_of
from dgl_bayes_gsl.partitioned.rows import middle_values
from dgl_bayes_gsl.partitioned.source import EdgeSource

_CHECKED = 2000


class Edges(NamedTuple):
    """A ``Relation`` in little memory, whose ends are rows of their own tables."""

    src: Tensor
    dst: Tensor
    weight: Tensor
    columns: Tensor
    time: Tensor | None

    @classmethod
    def of(cls, relation: Relation) -> "Edges":
        edges = relation.edges
        dtype = torch.int32 if edges.n_nodes < 2**31 else torch.int64
        return cls(edges.src.to(dtype), edges.dst.to(dtype), edges.weight, *relation[1:3])

    def relation(self, n_nodes: int) -> Relation:
        return Relation(Graph(self.src.long(), self.dst.long(), self.weight, n_nodes), *self[3:])


def incident_edges(
    schema: Schema, key: EdgeType, source: EdgeSource, columns: TableEncoder, sizes: list[list[int]]
) -> Parts:
    """For each part, the ``Edges`` with an end in it. ``sizes`` are those of the two ends' parts.

    The edges stay in the order in which they were listed.
    """
    table, n_nodes = source.table, max(map(sum, sizes))
    read = partial(_read, schema, key, source.weight, _usual_weight(schema, source), n_nodes)
    # A single partition may well be unlike the fit's columns, but a random sample may not.
    some = table.take(table.random_rows(_CHECKED, 0))
    relation = read(columns, some, np.zeros((2, len(some)), int))
    schema.check_weights_are_given({}, {key: relation})
    unchecked = partial(read, replace(columns, profiles={}))
    calls = ((unchecked, *pair, sizes) for pair in zip(table.frames, source.rows, strict=True))
    pieces = Parts.run(_dealt, calls).exchanged(len(sizes[0]))
    return Parts.run(_stacked, ([own] for own in pieces))


def completed(edges: Edges, encoder: RelationEncoder, n_nodes: int) -> Edges:
    """An edge and its reverse lie in the same parts, so each part can add those that it lacks."""
    return Edges.of(encoder.completed(edges.relation(n_nodes)))


def _usual_weight(schema: Schema, source: EdgeSource) -> tuple[Any, float] | None:
    """The column of weights and its median, if it has gaps for that to fill."""
    name = WEIGHT if source.weight is None and schema.reads_own_weight else source.weight
    if name not in source.table.blank.columns[2:]:
        return None
    given = source.table.frames.map(_given_weights, name)
    if sum(given.map(len).compute()) in (0, len(source.table)):
        return None
    _, low, high = middle_values(given)
    return name, (low + high) / 2


def _given_weights(frame: pd.DataFrame, name: Any) -> np.ndarray:
    weights = as_numbers(frame[name], "graph")
    return weights.dropna().to_numpy(float) if weights.dtype.kind in "iuf" else np.zeros(0)


def _read(
    schema: Schema,
    key: EdgeType,
    weight: Any,
    usual: tuple[Any, float] | None,
    n_nodes: int,
    columns: TableEncoder,
    frame: pd.DataFrame,
    rows: np.ndarray,
) -> Relation:
    name = schema.name_of("graph", key)
    if usual is not None:
        weights = as_numbers(frame[usual[0]], "graph").to_numpy(float, na_value=np.nan)
        frame = frame.copy(deep=False)
        frame[usual[0]] = np.where(np.isnan(weights), usual[1], weights)
    ends = [*torch.from_numpy(np.require(rows, requirements="W"))]
    relation = relation_between(frame, ends, [0, 0], n_nodes, weight, schema.reads_own_weight, name)
    relation = schema.weighed(key, relation, CPU_FLOAT)
    time = (
        None if schema.time is None else dates_in(key, relation, schema.time, schema.time_notations)
    )
    given = relation.columns if columns.width else None
    return Relation(relation.edges, columns.encode(given, relation.edges.n_edges, name), time)


def _dealt(read: Any, frame: pd.DataFrame, rows: np.ndarray, sizes: list[list[int]]) -> list[Edges]:
    edges = Edges.of(read(frame, rows))
    owners = np.stack([*map(owners_of, (edges.src.numpy(), edges.dst.numpy()), sizes)], axis=1)
    count = len(sizes[0])
    owners[owners[:, 0] == owners[:, 1], 1] = count  # An edge within a part goes there once.
    groups = (torch.from_numpy(own // 2) for own in by_owner(owners.ravel(), count + 1)[:-1])
    return [Edges._make(f if f is None else take_rows(f, ids) for f in edges) for ids in groups]


def _stacked(pieces: list[Edges]) -> Edges:
    return Edges._make(
        None if own[0] is None else stack_rows([*own]) for own in zip(*pieces, strict=True)
    )
