"""``Features`` whose tensors are partitioned, so that its blocks are tasks for Dask."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor

from dgl_bayes_gsl.data import Graph
from dgl_bayes_gsl.data.graph_data import GraphData, Relation
from dgl_bayes_gsl.features.encoder import FeatureEncoder
from dgl_bayes_gsl.features.features import Features
from dgl_bayes_gsl.features.steps import Rows, Step
from dgl_bayes_gsl.ops.rows import n_true
from dgl_bayes_gsl.partitioned.edges import Edges
from dgl_bayes_gsl.partitioned.graph import PartitionedGraph
from dgl_bayes_gsl.partitioned.parts import Parts
from dgl_bayes_gsl.partitioned.rows import PartitionedRows, kept, middle_values, taken
from dgl_bayes_gsl.partitioned.source import NodeSource, Source
from dgl_bayes_gsl.partitioned.steps import PartitionedStep, Recipe


@dataclass(frozen=True, eq=False, kw_only=True)
class PartitionedFeatures(Features):
    """``graph`` and the relations of ``data`` have no edges, which lie in ``partitions``.

    Attributes:
        fitted: Each fitted node's number among these, or -1. It is None if this is another graph.
        is_changed: Whether those nodes have other columns than in the fit.
    """

    partitions: PartitionedGraph
    fitted: Tensor | None
    is_changed: bool = False

    is_in_memory = False

    @classmethod
    def of(cls, encoder: FeatureEncoder, graph: PartitionedGraph, fitted: Tensor | None) -> Self:
        sizes, origins = graph.numbering.sizes, None
        if fitted is not None:
            ids = (fitted >= 0).nonzero()[:, 0]
            origins = kept(PartitionedRows.holding(ids, fitted[ids], sizes, -1))
        none = edgeless(sum(sizes), bool(graph.edges))
        data = GraphData(graph.tables, dict.fromkeys(graph.edges, Relation(none)))
        return cls(encoder, data, none, origins, none.src, partitions=graph, fitted=fitted)

    @classmethod
    def read(cls, encoder: FeatureEncoder, source: Source) -> Self:
        """For a later input, in which the fitted nodes are recognised as they are in memory."""
        graph = PartitionedGraph.encode(source, encoder.tables, encoder.relations)
        graph, nodes = graph.completed(encoder.relations), encoder.nodes
        rows = [*map(_rows_of, nodes.keys, source.nodes.values())]
        fitted = torch.cat(
            [
                graph.numbering.nodes(name, own.clamp(min=0)).where(own >= 0, -1)
                for name, own in zip(source.nodes, rows, strict=True)
            ]
        )
        columns = next(iter(graph.tables.values())).columns
        is_same = nodes.are_unchanged(partial(_take, columns), rows[0][nodes.labelled])
        if not (nodes.are_present(fitted, is_same, True) and _has_edges(graph, encoder, fitted)):
            return cls.of(encoder, graph, None)
        return replace(cls.of(encoder, graph, fitted), is_changed=not is_same)

    @property
    def has_fitted_rows(self) -> bool:
        return self.fitted is not None and not self.is_changed

    @cached_property
    def has_edges(self) -> bool:
        return self.has_graph and n_true(self.partitions.neighbour_counts > 0) > 0

    @property
    def adjacency(self) -> Any:
        return self.partitions.adjacency

    @property
    def degrees(self) -> Any:
        def compute() -> Any:
            ones = torch.ones_like(self.partitions.neighbour_counts[:, None], dtype=torch.float32)
            return kept((self.adjacency @ ones).repeat(1, 2))

        return self.shared("degrees", compute)

    @property
    def unit(self) -> Tensor:
        return torch.ones(())

    def newcomers(self, nodes: Tensor | None = None) -> tuple[int, float]:
        """Among all nodes."""
        is_new = [None] * len(self._sizes)
        if self.origins is not None:
            is_new = (self.of_target(self.origins) < 0).parts
        counts: Any = self.edge_counts
        return middle_values(Parts.run(_under, zip(counts.parts, is_new, strict=True)))[:2]

    def of_target(self, values: Any) -> Any:
        return self._with_sizes(values, self._sizes)

    def at_all_nodes(self, values: Any) -> Any:
        return self._with_sizes(values, self.partitions.numbering.sizes)

    def kept(self, values: Any) -> Any:
        return kept(values)

    @property
    def ids(self) -> Any:
        return PartitionedRows.numbered(self._sizes)

    @property
    def _sizes(self) -> list[int]:
        return self.data.target.columns.sizes

    def _with_sizes(self, values: Any, sizes: list[int]) -> Any:
        if values.sizes == sizes:
            return values
        parts = Parts.run(_resized, zip(values.parts, sizes, strict=True))
        return PartitionedRows(parts, sizes, values.like)

    def _fitted_rows(self, values: Tensor) -> Any:
        assert self.fitted is not None
        is_here, sizes = self.fitted >= 0, self.partitions.numbering.sizes
        return PartitionedRows.holding(values[is_here], self.fitted[is_here], sizes, 0)

    def _neighbour_counts(self) -> Any:
        if not self.has_graph:
            return self.ids * 0
        return self.of_target(self.partitions.neighbour_counts)

    def _steps(self, key: Any) -> Iterable[Step]:
        graph, encoder = self.partitions, self.encoder.relations[key]
        tables = [graph.tables[name] for name in key[::2]]
        ends = [Rows(name, t.nodes.count, None) for name, t in zip(key[::2], tables, strict=True)]
        flags = self.is_dated, self.data.is_linked
        recipe = Recipe(encoder, ends, graph.numbering.of_tables, graph.units[key], *flags)
        none = self.graph
        blank = Edges(none.src, none.dst, none.weight, torch.zeros(0, encoder.columns.width), None)
        return PartitionedStep.all_of(recipe, graph.edges[key], blank, [t.time for t in tables])


def edgeless(n_nodes: int, has_graph: bool) -> Graph:
    none = torch.zeros(0, dtype=torch.long)
    return Graph(none, none, torch.zeros(0), n_nodes, origin=none.view(2, 0) if has_graph else None)


def _rows_of(fitted: pd.Index | int, table: NodeSource) -> Tensor:
    """The row of each fitted node of a table, or -1."""
    if isinstance(fitted, pd.Index):
        return torch.tensor(table.keys.rows_as_spelled(fitted))
    return (rows := torch.arange(fitted)).where(rows < len(table.keyed), -1)


def _has_edges(graph: PartitionedGraph, encoder: FeatureEncoder, fitted: Tensor) -> bool:
    """Whether enough of the edges that the fit remembers are here."""
    ends = encoder.nodes.edges.unique()
    if not len(ends := ends[fitted[ends] >= 0]):
        return True
    places = torch.full_like(fitted, -1).index_copy(0, ends, torch.arange(len(ends)))
    return encoder.nodes.has_same_edges(graph.among(fitted[ends]), places)


def _take(columns: Any, rows: Tensor) -> Tensor:
    return taken([columns], rows)[0]


def _under(values: Tensor, mask: Tensor | None) -> Tensor:
    return values if mask is None else values[mask]


def _resized(values: Tensor, size: int) -> Tensor:
    """Its first rows, or all with zeros after them."""
    return F.pad(values, (0, 0) * (values.ndim - 1) + (0, size - len(values)))
