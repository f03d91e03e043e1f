"""Read the edges of one type: their ends, their weights and their other columns."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from dgl_bayes_gsl.data import edge_tables
from dgl_bayes_gsl.data.adapters import OwnWeight, adapter_for, given_or_own, is_graph
from dgl_bayes_gsl.data.features import widened
from dgl_bayes_gsl.data.graph import Graph
from dgl_bayes_gsl.data.graph_data import Relation
from dgl_bayes_gsl.data.inputs import list_edges
from dgl_bayes_gsl.data.linked import ByRow, columns_table
from dgl_bayes_gsl.data.node_tables import check_columns
from dgl_bayes_gsl.data.nodes import Nodes, as_index, rows_of, rows_or_gaps
from dgl_bayes_gsl.data.spelling import unpadded

#: The column that holds the edges' strengths or, if some are negative, their signed values.
WEIGHT = "weight"


class End(NamedTuple):
    """The table at one end of a relation, and the id of its first row.

    Attributes:
        later: The keys of any rows that were added after the table's own.
        spellings: Of the table's own keys, as ``unpadded`` gives them, if those are known. They
            spare a key that is new the search for one that is spelled alike.
    """

    nodes: Nodes
    start: int
    drops_unknown: bool = False
    later: pd.Index | None = None
    spellings: frozenset[str] | None = None

    @property
    def n_rows(self) -> int:
        return self.nodes.count + (0 if self.later is None else len(self.later))

    def rows(self, keys: Any, name: str) -> Tensor:
        """With -1 for a key that names no node, unless that is refused."""
        keys, names = as_index(keys), self.nodes.names
        if self.later is None:
            rows = rows_or_gaps(keys, names, name)
        else:
            rows = self._rows_among_all(keys, name)
        if not self.drops_unknown and (rows < 0).any():
            names = names if self.later is None else as_index([*names, *self.later])
            rows_of(keys, names, name, edge_tables.UNKNOWN_ADVICE)
        return torch.tensor(rows).long()

    def _rows_among_all(self, keys: pd.Index, name: str) -> np.ndarray:
        """A key that matches as it is comes first, whether its row is old or new."""
        assert self.later is not None
        rows, count = self.nodes.names.get_indexer(keys), self.nodes.count
        if len(self.later) and (rows < 0).any():
            later = rows_or_gaps(keys[rows < 0], self.later, name)
            rows[rows < 0] = np.where(later < 0, -1, count + later)
        is_lost = rows < 0
        if self.spellings is not None:
            is_lost[is_lost] = [unpadded(key) in self.spellings for key in keys[is_lost].tolist()]
        if is_lost.any():
            rows[is_lost] = rows_or_gaps(keys[is_lost], self.nodes.names, name)
        return rows


def read_graph_relation(
    graph: Any, nodes: Nodes | None, weight: Any, reads_own: bool, at_least: int
) -> Relation:
    """A graph on the only table. ``nodes`` is None if the graph alone says how many there are."""
    if weight is None and reads_own:
        weight = given_or_own(graph, None)
    if nodes is not None and edge_tables.is_networkx(graph):
        graph, weight = edge_tables.networkx_by_row(graph, nodes.keys, weight)
    return Relation(
        list_edges(graph, None if nodes is None else nodes.count, weight, at_least=at_least)
    )


def edge_columns_of(graph: Any, weight: Any) -> pd.DataFrame | None:
    """What a graph holds about its edges, other than their weights."""
    find = is_graph(graph) and getattr(adapter_for(graph), "edge_columns", None)
    return _other_columns(columns_table(find(graph)), weight) if find else None


def read_table_relation(
    graph: Any, ends: tuple[End, End], n_nodes: int, weight: Any, reads_own: bool, name: str
) -> Relation:
    """An edge table, whose first two columns hold keys, or edges that name nodes by their rows."""
    starts = [end.start for end in ends]
    if not isinstance(graph, pd.DataFrame):
        rows, columns = _by_row(graph, ends, name)
        return _relation(columns, columns, rows, starts, n_nodes, weight, reads_own, name)
    check_columns(graph.iloc[:, 2:], name)
    rows = [
        end.rows(graph.iloc[:, place], f"{name}'s column {graph.columns[place]!r}")
        for place, end in enumerate(ends)
    ]
    return relation_between(graph, rows, starts, n_nodes, weight, reads_own, name)


def relation_between(table: pd.DataFrame, *arguments: Any) -> Relation:
    """An edge table whose ends have been found. The other ``arguments`` are ``_relation``'s."""
    return _relation(table, table.iloc[:, 2:], *arguments)


def _relation(
    table: pd.DataFrame,
    columns: pd.DataFrame,
    rows: list[Tensor],
    starts: list[int],
    n_nodes: int,
    weight: Any,
    reads_own: bool,
    name: str,
) -> Relation:
    """``rows`` are those at the two ends, or -1, in tables whose ids begin at ``starts``."""
    index = None if table is columns else table.index
    own = edge_tables.own_weight_in(columns, name) if weight is None and reads_own else None
    listed = torch.stack(
        [part.clamp(min=0) + start for part, start in zip(rows, starts, strict=True)]
    )
    edges = list_edges(listed, n_nodes, own or edge_tables.weight_in(table, weight), name)
    if not (is_kept := (rows[0] >= 0) & (rows[1] >= 0)).all():
        edges, columns = edges.where(is_kept), columns[is_kept.numpy()]
        index = None if index is None else columns.index
    return Relation(edges, _other_columns(columns, weight), index=index)


def has_signs(edges: Graph) -> bool:
    return bool((edges.weight < 0).any()) and edges.weight.numel() == edges.n_edges


def with_signs_as_column(relation: Relation) -> Relation:
    """Signed values are no strengths, so every edge counts alike and they become a column."""
    edges = relation.edges
    if not edges.is_weighted:
        return relation
    columns = relation.columns
    columns = pd.DataFrame(index=range(edges.n_edges)) if columns is None else columns
    values = edges.weight.flatten().double().numpy(force=True)
    plain = replace(edges, weight=torch.ones(len(values)), is_weighted=False, weight_source=None)
    return relation._replace(edges=plain, columns=columns.assign(**{WEIGHT: values}))


def _by_row(graph: Any, ends: tuple[End, End], name: str) -> tuple[list[Tensor], pd.DataFrame]:
    """Between two tables, a matrix has a row for each source and a column for each target."""
    if hasattr(graph, "tocoo"):
        entries = widened(graph).tocoo(copy=True)
        entries.eliminate_zeros()
        weights = {WEIGHT: torch.tensor(entries.data.astype(float))}
        graph = ByRow(torch.stack([*map(torch.tensor, (entries.row, entries.col))]), weights)
    listed, columns = graph if isinstance(graph, ByRow) else (graph, {})
    edges = list_edges(listed, None, name=name).to(torch.device("cpu"))
    for rows, end in zip((edges.src, edges.dst), ends, strict=True):
        if len(unknown := rows[rows >= end.n_rows]) and not end.drops_unknown:
            raise ValueError(
                f"{name} has {len(unknown)} edges at rows such as {int(unknown[0])}, but that "
                f"table has {end.n_rows} rows."
            )
    table = columns_table(columns)
    pairs = zip((edges.src, edges.dst), ends, strict=True)
    found = [rows.where(rows < end.n_rows, -1) for rows, end in pairs]
    return found, pd.DataFrame(index=range(edges.n_edges)) if table is None else table


def _other_columns(columns: pd.DataFrame | None, weight: Any) -> pd.DataFrame | None:
    """Those that do not hold the weights."""
    if columns is None:
        return None
    is_named = not isinstance(weight, Tensor | OwnWeight | None) and pd.api.types.is_scalar(weight)
    columns = columns.drop(columns=[WEIGHT, weight][: 1 + is_named], errors="ignore")
    return columns if columns.shape[1] else None
