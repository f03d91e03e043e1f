"""One input as the members read it: blocks of features, and a graph with a matrix for networks."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import scipy
import torch
from torch import Tensor

from dgl_bayes_gsl.data import Graph
from dgl_bayes_gsl.data.graph_data import GraphData
from dgl_bayes_gsl.features.blocks import BLOCKS, FeatureBlock, KnownLabels
from dgl_bayes_gsl.features.dense import Dense
from dgl_bayes_gsl.features.groups import Group
from dgl_bayes_gsl.features.steps import Rows, Step
from dgl_bayes_gsl.io.checkpoint import digest
from dgl_bayes_gsl.ops.sparse import compress, from_scipy, take_rows, to_scipy

if TYPE_CHECKING:
    from dgl_bayes_gsl.features.encoder import FeatureEncoder


@dataclass(frozen=True, eq=False)
class Features:
    """Each part is computed when it is first needed. In every table the fitted nodes come first.

    Attributes:
        data: With encoded columns.
        graph: Between the nodes of all tables, merged and without self-loops.
        rows: Where each fitted node is, or -1. It is None if this is another graph.
        order: The user's row of each node, through all tables.
        reads_relations: Whether ``graph`` is the given one, and not a stand-in for it.
    """

    encoder: "FeatureEncoder"
    data: GraphData
    graph: Graph
    rows: Tensor | None
    order: Tensor
    reads_relations: bool = True
    # What does not depend on the graph, and the blocks, which do.
    _shared: dict[Any, Any] = field(default_factory=dict)
    _blocks: dict[Any, list[FeatureBlock]] = field(default_factory=dict)

    @property
    def count(self) -> int:
        """The number of nodes in the table to predict."""
        return self.data.target.nodes.count

    @property
    def has_graph(self) -> bool:
        return self.graph.origin is not None

    @property
    def has_columns(self) -> bool:
        return any(table.width for table in self.encoder.tables.values())

    @property
    def is_dated(self) -> bool:
        return self.data.target.time is not None

    def in_users_order(self, values: Tensor) -> Tensor:
        """Rows for the nodes to predict, or for all nodes, as the user ordered those."""
        return take_rows(values, self.order[: len(values)].argsort())

    def on(self, graph: Graph) -> Self:
        """The same columns on another graph, which ties nothing to the fitted nodes."""
        _ = self.matrix  # It may hold positions, which need the fitted graph.
        return replace(self, graph=graph, rows=None, reads_relations=False, _blocks={})

    def on_graph_of(self, learn: Callable[["Features"], Graph]) -> Self:
        """On the graph that ``learn`` makes of these. It runs once, as a fit has one such graph."""
        if Graph not in self._shared:
            self._shared[Graph] = self.on(learn(self))
        return self._shared[Graph]

    @cached_property
    def without_graph(self) -> Self:
        return self.on(replace(self.graph.where(self.graph.src[:0]), origin=None))

    @cached_property
    def unrecognised(self) -> Self:
        """As if this were another graph than the fitted one."""
        return replace(self, rows=None)

    def blocks(self, labels: KnownLabels | None = None) -> dict[str, FeatureBlock]:
        """By name, with any that are made from these ``labels`` of fitted nodes."""
        found = []
        for name in self.encoder.options.kinds:
            kind = BLOCKS[name]
            if kind.suits(self, labels):
                key = name, kind.reads_labels and digest(labels)
                if key not in self._blocks:
                    self._blocks[key] = kind.blocks(self, labels)
                found += self._blocks[key]
        return {block.name: block for block in found}

    def groups(self, table: str | None = None) -> list[tuple[Group, Dense]]:
        """The dense features of a table, by default of the one to predict."""
        table = next(iter(self.data.tables)) if table is None else table
        if table not in self._shared:
            matrix = self.data.tables[table].columns
            self._shared[table] = [(g, g.encode(matrix)) for g in self.encoder.groups[table]]
        return self._shared[table]

    @property
    def steps(self) -> list[Step]:
        """Along and against each relation and each type of edge."""
        if not self.reads_relations:
            return []
        if Step not in self._shared:
            self._shared[Step] = [
                step for key in self.encoder.relations for step in self._steps(key)
            ]
        return self._shared[Step]

    @cached_property
    def positions(self) -> Tensor | None:
        """Every node's place in the fitted graph, followed by the columns for its degrees."""
        nodes = self.encoder.nodes
        if self.rows is None or nodes.positions is None:
            return None
        return nodes.placed(self.graph, self.rows)

    @property
    def matrix(self) -> Tensor:
        """For networks: a row for each node of ``graph``, with its columns or else its position."""
        if Tensor not in self._shared:
            parts = [table.columns for table in self.data.tables.values()]
            matrix = None if self.has_columns else self.positions
            self._shared[Tensor] = block_diagonal(parts) if matrix is None else matrix
        return self._shared[Tensor]

    @cached_property
    def edge_columns(self) -> tuple[Graph, Tensor] | None:
        """The edges as they are listed, with their relations and columns, if they have any."""
        encoders = self.encoder.relations
        if len(encoders) < 2 and not any(encoder.groups for encoder in encoders.values()):
            return None
        parts = [encoder.dense_columns(self.data.relations[k]) for k, encoder in encoders.items()]
        if len(parts) > 1:
            parts = [torch.nn.functional.pad(part, (1, 0), value=1) for part in parts]
        return self.data.edges, torch.block_diag(*parts)

    def _steps(self, key: Any) -> list[Step]:
        tables, spans = self.data.tables, self.data.spans
        rows = [Rows(name, tables[name].nodes.count, tables[name].time) for name in key[::2]]
        starts = [spans[name].start for name in key[::2]]
        encoder, relation = self.encoder.relations[key], self.data.relations[key]
        return list(encoder.steps(relation, rows, starts, self.is_dated))


def block_diagonal(parts: list[Tensor]) -> Tensor:
    """Dense or CSR matrices as one, in which each keeps rows and columns of its own."""
    if len(parts) == 1:
        return parts[0]
    blocks = [to_scipy(p) if p.is_sparse_csr else scipy.sparse.csr_array(p.numpy()) for p in parts]
    matrix = scipy.sparse.block_diag(blocks, "csr")
    return compress(from_scipy(matrix)) if matrix.shape[1] else torch.zeros(matrix.shape)
