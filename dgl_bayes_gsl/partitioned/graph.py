"""The encoded tables and relations in partitions, and the undirected graph over all of them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from dgl_bayes_gsl.data import Graph
from dgl_bayes_gsl.data.dates import dates_in
from dgl_bayes_gsl.data.graph_data import NodeTable
from dgl_bayes_gsl.data.nodes import Nodes
from dgl_bayes_gsl.data.schema import Schema
from dgl_bayes_gsl.data.typed import EdgeType
from dgl_bayes_gsl.features.dense import SAMPLED_ROWS
from dgl_bayes_gsl.features.relations import RelationEncoder, is_symmetric
from dgl_bayes_gsl.features.tables import TableEncoder
from dgl_bayes_gsl.ops.product import SparseMatrix
from dgl_bayes_gsl.partitioned.edges import Edges, completed, incident_edges
from dgl_bayes_gsl.partitioned.parts import Parts, bounds_of, owners_of, starts_of
from dgl_bayes_gsl.partitioned.product import PartitionedMatrix
from dgl_bayes_gsl.partitioned.rows import PartitionedRows, kept, middle_values
from dgl_bayes_gsl.partitioned.source import NodeSource, Source


@dataclass(frozen=True)
class Numbering:
    """Each part has some rows of every table. Nodes are numbered by part, and then by table."""

    of_tables: dict[str, list[int]]

    @property
    def sizes(self) -> list[int]:
        return np.sum([*self.of_tables.values()], axis=0).tolist()

    def nodes(self, table: str, rows: Tensor) -> Tensor:
        if len(self.of_tables) == 1:
            return rows.long()
        own, earlier = self.of_tables[table], [*self.of_tables].index(table)
        before = np.sum([*self.of_tables.values()][:earlier], axis=0, dtype=int)
        shifts = starts_of(self.sizes) + before - starts_of(own)
        return rows + torch.from_numpy(shifts[owners_of(rows.numpy(), own)])


@dataclass(frozen=True, eq=False)
class PartitionedGraph:
    """``tables`` have partitioned columns and dates, and each relation has its incident edges."""

    tables: dict[str, NodeTable]
    edges: dict[EdgeType, Parts]
    numbering: Numbering

    @classmethod
    def encode(
        cls, source: Source, tables: dict[str, TableEncoder], relations: dict[Any, RelationEncoder]
    ) -> Self:
        schema, sizes = source.schema, {name: nodes.sizes for name, nodes in source.nodes.items()}
        encoded = {name: _encoded(schema, name, source.nodes[name], tables[name]) for name in sizes}
        edges = {}
        for key, listed in source.edges.items():
            columns = relations[key].columns if key in relations else TableEncoder(0, None)
            ends = [sizes[name] for name in key[::2]]
            edges[key] = incident_edges(schema, key, listed, columns, ends).kept()
        return cls(encoded, edges, Numbering(sizes))

    def completed(self, relations: dict[EdgeType, RelationEncoder]) -> Self:
        """With the reverses that undirected relations lack."""
        edges = {
            key: self.edges[key].map(completed, encoder, self.tables[key[0]].nodes.count).kept()
            for key, encoder in relations.items()
            if encoder.is_undirected
        }
        return replace(self, edges=self.edges | edges)

    def survey(self, key: EdgeType) -> tuple[bool, int, int]:
        """Whether a relation is symmetric, and how many edges and distinct pairs the parts have."""
        count = max(self.tables[name].nodes.count for name in key[::2])
        flags, n_edges, n_pairs = zip(*self.edges[key].map(_survey, count).compute(), strict=True)
        return key[0] == key[2] and all(flags) and any(n_edges), sum(n_edges), sum(n_pairs)

    @cached_property
    def units(self) -> dict[EdgeType, float]:
        """Each relation's median weight."""

        def unit(key: EdgeType) -> float:
            bounds = bounds_of(self.numbering.of_tables[key[2]])
            calls = zip(self.edges[key], bounds, bounds[1:], strict=False)
            return middle_values(Parts.run(_weights_into, calls))[1]

        return {key: unit(key) for key in self.edges}

    @cached_property
    def adjacency(self) -> PartitionedMatrix:
        """What ``GraphData.undirected`` is in memory."""
        units = self.units if len(self.edges) > 1 else dict.fromkeys(self.edges, 1.0)
        sizes = self.numbering.sizes
        calls = (
            (
                [(key, own[part], units[key]) for key, own in self.edges.items()],
                self.numbering,
                part,
            )
            for part in range(len(sizes))
        )
        parts = Parts.run(_undirected, calls).kept()
        count, median, _ = middle_values(parts.map(getattr, "weight"))
        if count and median != 1:
            parts = parts.map(_in_units, median).kept()
        return PartitionedMatrix(parts, sizes)

    @cached_property
    def neighbour_counts(self) -> Any:
        parts = self.adjacency.parts.map(_row_lengths)
        return kept(PartitionedRows(parts, self.numbering.sizes, torch.arange(0)))

    def among(self, nodes: Tensor, limit: int | None = None) -> Graph:
        """The edges between these distinct nodes, by their places. A part gives up to ``limit``."""
        bounds, (ascending, order) = bounds_of(self.numbering.sizes), nodes.sort()
        calls = (
            (own, start, ascending, limit)
            for own, start in zip(self.adjacency.parts, bounds, strict=False)
        )
        src, dst = order[torch.cat(Parts.run(_among, calls).compute(), dim=1)]
        return Graph(src, dst, torch.ones(len(src)), len(nodes)).merged()


def _encoded(schema: Schema, name: str, nodes: NodeSource, encoder: TableEncoder) -> NodeTable:
    # A single partition may well be unlike the fit's columns, but a random sample may not.
    some = nodes.keyed.take(nodes.keyed.random_rows(SAMPLED_ROWS, 0))
    likes = _encode(some, schema, name, encoder)
    parts = nodes.keyed.in_parts(nodes.sizes).map(
        _encode, schema, name, replace(encoder, profiles={})
    )
    columns, time = kept(
        [
            None if like is None else PartitionedRows(parts.item(place), nodes.sizes, like)
            for place, like in enumerate(likes)
        ]
    )
    return NodeTable(Nodes(len(nodes.keyed)), columns, time)


def _encode(
    frame: pd.DataFrame, schema: Schema, name: str, encoder: TableEncoder
) -> tuple[Tensor, Tensor | None]:
    table, time = NodeTable(Nodes(len(frame), frame.index), frame), None
    if schema.time is not None:
        time = dates_in(name, table, schema.time, schema.time_notations)
    columns = frame if encoder.width else None
    return encoder.encode(columns, len(frame), schema.name_of("feat", name)), time


def _survey(edges: Edges, n_nodes: int) -> tuple[bool, int, int]:
    relation = edges.relation(n_nodes)
    keys = np.sort(relation.edges.keys.numpy())
    n_pairs = len(keys) - int((keys[1:] == keys[:-1]).sum())
    return not len(keys) or is_symmetric(relation), len(keys), n_pairs


def _weights_into(edges: Edges, start: int, stop: int) -> Tensor:
    return edges.weight[(edges.dst >= int(start)) & (edges.dst < int(stop)) & (edges.weight > 0)]


def _undirected(
    relations: list[tuple[EdgeType, Edges, float]], numbering: Numbering, part: int
) -> SparseMatrix:
    bounds, entries = bounds_of(numbering.sizes), []
    start, stop = bounds[part : part + 2].tolist()
    for key, edges, unit in relations:
        src, dst = numbering.nodes(key[0], edges.src), numbering.nodes(key[2], edges.dst)
        for own, other in ((src, dst), (dst, src)):
            is_own = (own >= start) & (own < stop)
            entries.append((own[is_own], other[is_own], edges.weight[is_own] / unit))
    row, column, weight = map(torch.cat, zip(*entries, strict=True))
    graph = Graph(row, column, weight, int(bounds[-1])).cleaned(symmetric=False)
    return SparseMatrix.of(graph.src - start, graph.dst, graph.weight, stop - start, bounds[:-1])


def _in_units(matrix: SparseMatrix, unit: float) -> SparseMatrix:
    return matrix._replace(weight=matrix.weight / np.float32(unit))


def _row_lengths(matrix: SparseMatrix) -> Tensor:
    return matrix.entries()[0].bincount(minlength=matrix.n_rows)


def _among(matrix: SparseMatrix, start: int, nodes: Tensor, limit: int | None) -> Tensor:
    row, column = matrix.entries()
    is_wanted = torch.isin(torch.arange(matrix.n_rows) + int(start), nodes)[row]
    ends = torch.stack([row[is_wanted] + int(start), column[is_wanted]])
    ends = ends[:, torch.isin(ends[1], nodes)]
    step = 1 + (0 if limit is None else ends.shape[1] // limit)
    return torch.searchsorted(nodes, ends[:, ::step].contiguous())
