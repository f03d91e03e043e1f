"""The one object that holds a user's data: tables of nodes, and the relations between them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from dgl_bayes_gsl.data.graph import Graph
from dgl_bayes_gsl.data.nodes import Nodes
from dgl_bayes_gsl.data.typed import EdgeType
from dgl_bayes_gsl.ops.sparse import take_rows

#: What the table and the relation are called where the user gives only one of each.
NODES = "nodes"
EDGES = NODES, "edges", NODES


class NodeTable(NamedTuple):
    """The nodes of one type.

    Attributes:
        nodes: Their number and their keys.
        columns: A DataFrame, a matrix with a row for each node, or None.
        time: Each node's date, or NaN. It is None unless the table is dated.
    """

    nodes: Nodes
    columns: Any = None
    time: Tensor | None = None

    def where(self, rows: Tensor) -> "NodeTable":
        """These rows, without keys. The columns must be a matrix."""
        return NodeTable(Nodes(len(rows)), *_facts_at(self, rows))


class Relation(NamedTuple):
    """The directed edges of one type, as the user listed them.

    Attributes:
        edges: Between the ids that ``GraphData`` gives to the nodes of all tables.
        columns: A DataFrame or a matrix with a row for each edge, or None.
        time: Each edge's date, or NaN. It is None unless the relation is dated.
        index: What the user calls the edges, if they came as a table.
    """

    edges: Graph
    columns: Any = None
    time: Tensor | None = None
    index: Any = None

    def where(self, ids: Tensor) -> "Relation":
        """The edges with these ids, without an index. The columns must be a matrix."""
        return Relation(self.edges.where(ids), *_facts_at(self, ids))


@dataclass(frozen=True, eq=False)
class GraphData:
    """Node tables with keys, and named, directed relations with columns and times.

    Nodes are numbered through all tables in order. The first table is the one to predict, so its
    rows are their own ids. There are no relations if the user gave no graph.
    """

    tables: dict[str, NodeTable]
    relations: dict[EdgeType, Relation]

    @property
    def target(self) -> NodeTable:
        return next(iter(self.tables.values()))

    @property
    def spans(self) -> dict[str, slice]:
        """The ids of each table's nodes."""
        return spans_of(self.tables)

    @property
    def n_nodes(self) -> int:
        return sum(table.nodes.count for table in self.tables.values())

    @property
    def is_linked(self) -> bool:
        """Whether the user named the types of nodes and edges."""
        return bool(self.relations) and EDGES not in self.relations

    @cached_property
    def edges(self) -> Graph:
        """The edges of all relations in turn. Of several, each has its own median as its unit."""
        parts = [relation.edges for relation in self.relations.values()]
        if not parts:
            none = torch.zeros(0, dtype=torch.long)
            return Graph(none, none, torch.zeros(0), self.n_nodes)
        if len(parts) == 1:
            return parts[0]
        columns = ((p.src, p.dst, p.weight / p.typical_weight) for p in parts)
        return parts[0].with_edges(*map(torch.cat, zip(*columns, strict=True)))

    @cached_property
    def undirected(self) -> Graph:
        """Those edges in both directions, merged, and with a median weight of 1."""
        graph = self.edges.cleaned(symmetric=True).in_median_units()
        return _without_origin(graph)

    def in_order(self, order: Tensor) -> Self:
        """With the node ``order[i]`` as node i. Columns must be matrices, and keys are dropped.

        Nothing of the user's own objects is left, so it is cheap to send to other processes.
        """
        place, tables = order.argsort(), {}
        is_moved = bool((order.diff() < 0).any())
        for (name, table), span in zip(self.tables.items(), self.spans.values(), strict=True):
            keyless = table._replace(nodes=Nodes(table.nodes.count))
            tables[name] = table.where(order[span] - span.start) if is_moved else keyless
        relations = {}
        for key, (edges, columns, time, _) in self.relations.items():
            edges = edges.with_edges(place[edges.src], place[edges.dst], edges.weight)
            relations[key] = Relation(_without_origin(edges), columns, time)
        return replace(self, tables=tables, relations=relations)

    def with_columns(self, of_tables: Mapping[str, Any], of_relations: Mapping[Any, Any]) -> Self:
        """The same nodes and edges, with other columns."""
        return replace(
            self,
            tables={k: part._replace(columns=of_tables[k]) for k, part in self.tables.items()},
            relations={
                key: part._replace(columns=of_relations.get(key))
                for key, part in self.relations.items()
            },
        )


def _facts_at(part: NodeTable | Relation, rows: Tensor) -> list[Tensor | None]:
    return [
        None if facts is None else take_rows(facts, rows) for facts in (part.columns, part.time)
    ]


def _without_origin(graph: Graph) -> Graph:
    """An empty ``edge_index`` stands in for the user's own graph."""
    return replace(graph, origin=None if graph.origin is None else graph.src.new_zeros(2, 0))


def spans_of(tables: Mapping[str, NodeTable]) -> dict[str, slice]:
    ends = list(accumulate((table.nodes.count for table in tables.values()), initial=0))
    return dict(zip(tables, map(slice, ends, ends[1:]), strict=True))
