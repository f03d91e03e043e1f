"""A user's Dask tables, with the rows that each edge's ends name."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from dgl_bayes_gsl.data.edge_ends import ends_first
from dgl_bayes_gsl.data.edge_tables import UNKNOWN_ADVICE, from_foreign_key
from dgl_bayes_gsl.data.frames import is_dask
from dgl_bayes_gsl.data.graph_data import NodeTable
from dgl_bayes_gsl.data.node_tables import check_columns
from dgl_bayes_gsl.data.nodes import Nodes, unknown_keys
from dgl_bayes_gsl.data.schema import Schema
from dgl_bayes_gsl.data.typed import EdgeType
from dgl_bayes_gsl.partitioned.keys import KeyIndex
from dgl_bayes_gsl.partitioned.layout import with_layout
from dgl_bayes_gsl.partitioned.parts import Parts, bounds_of
from dgl_bayes_gsl.partitioned.tables import Table, even_sizes, n_parts_for

_EDGES_PER_PART = 2**21


class NodeSource(NamedTuple):
    """The nodes of one type.

    Attributes:
        given: Whose index and partitions the results get.
        keyed: The same rows, with the keys as their index.
        sizes: Of the parts in which the rows are computed.
        original: The user's own table, if it is Dask's.
    """

    given: Table
    keyed: Table
    keys: KeyIndex
    sizes: list[int]
    original: Any = None


class EdgeSource(NamedTuple):
    """The edges of one relation.

    Attributes:
        table: With the ends as its first two columns.
        rows: For each of its partitions, the rows at both ends, with -1 for an unknown key.
        weight: The column that the user named as the weights, if any.
        foreign_key: The column that the edges came from, if they had no table.
    """

    table: Table
    rows: Parts
    weight: Any
    foreign_key: Any


@dataclass(frozen=True)
class Source:
    """The table to predict comes first. ``schema`` knows the keys and the ends."""

    schema: Schema
    nodes: dict[str, NodeSource]
    edges: dict[EdgeType, EdgeSource]

    @classmethod
    def open(cls, schema: Schema, graph: Any, feat: Any, edge_weight: Any, known: Any) -> Self:
        """``known`` is a table of labels, or the keys of nodes that exist even without a table."""
        graphs, feats = schema.parts_of(graph, feat)
        weights = _weight_names(schema, graphs, edge_weight)
        target = schema.target_among(feats)
        names = schema.key_columns or dict.fromkeys([target, *feats])
        given = {name: None if feats[name] is None else Table.of(feats[name]) for name in names}
        graphs = {k: g if schema.is_foreign_key(g) else Table.of(g) for k, g in graphs.items()}
        known = known if isinstance(known, pd.Index) else getattr(known, "index", None)
        schema = with_layout(schema, graphs, given, getattr(known, "name", None))

        keyed = {name: _keyed(schema, name, table) for name, table in given.items()}
        listed = {key: _listed(schema, key, graph, keyed) for key, graph in graphs.items()}
        nodes = {}
        for name, table in keyed.items():
            ends = [_end(listed[key], at) for key in listed for at in (0, 1) if key[2 * at] == name]
            if name == target and given[name] is None and hasattr(known, "to_series"):
                ends.append(Table.of(known.to_series()).frames)
            own = given[name]
            if ends and (own is None or schema.unknown_nodes == "add"):
                own, table = _with_added(schema, name, own, table, ends)
            if own is None or not len(table):
                raise ValueError(
                    f"{schema.name_of('feat', name)} has no rows, and no edge names any."
                )
            nodes[name] = own, table
        count = n_parts_for([table for _, table in nodes.values()])
        sources = {name: _indexed(schema, name, *pair, count) for name, pair in nodes.items()}
        if is_dask(feats[target]):
            sources[target] = sources[target]._replace(original=feats[target])
        edges = {
            key: EdgeSource(
                table,
                _rows_at_ends(schema, key, table, sources),
                weights[key],
                None if isinstance(graphs[key], Table) else graphs[key],
            )
            for key, table in listed.items()
        }
        return cls(schema, sources, edges)

    @property
    def target(self) -> NodeSource:
        return next(iter(self.nodes.values()))


def _weight_names(schema: Schema, graphs: dict[EdgeType, Any], edge_weight: Any) -> dict[Any, Any]:
    columns = {key: pd.DataFrame(columns=getattr(g, "columns", [])) for key, g in graphs.items()}
    names = schema.weights_of(columns, edge_weight)
    if not all(isinstance(name, str | int | None) for name in names.values()):
        raise TypeError(
            "With Dask tables, edge_weight must be the name of a column. Assign the weights to "
            "the edge table, and pass that name."
        )
    return names


def _keyed(schema: Schema, name: str, table: Table | None) -> Table:
    if table is None:
        return Table.of(pd.DataFrame(index=pd.Index([], dtype=object)))
    check_columns(table.blank, schema.name_of("feat", name))
    column = (schema.key_columns or {})[name]
    return table.keyed(column if column in table.blank.columns else None)


def _listed(schema: Schema, key: EdgeType, graph: Any, tables: dict[str, Table]) -> Table:
    """The edge table in parts of even size, with the ends first."""
    if not isinstance(graph, Table):
        return Table.of(tables[key[0]].frames.map(_from_foreign_key, graph))
    sizes = even_sizes(len(graph), n_parts_for([graph], _EDGES_PER_PART))
    frames = graph.in_parts(sizes).map(ends_first, schema.ends_of(key, graph.blank, {}))
    return replace(graph, frames=frames, sizes=sizes)


def _from_foreign_key(frame: pd.DataFrame, column: Any) -> pd.DataFrame:
    return from_foreign_key(NodeTable(Nodes(len(frame), frame.index), frame), column)


def _end(edges: Table, place: int) -> Parts:
    return edges.frames.map(_column_at, place)


def _column_at(frame: pd.DataFrame, place: int) -> pd.Series:
    return frame.iloc[:, place]


def _with_added(
    schema: Schema, name: str, given: Table | None, keyed: Table, ends: list[Parts]
) -> tuple[Table, Table]:
    """Both, followed by an empty row for each key that only these ``ends`` name."""
    if given is None:  # The keys are dealt into as many buckets as the edges have parts.
        like = Table.of(ends[0]).blank
        blanks = [pd.DataFrame(index=pd.Index(like))] * len(ends[0])
        keyed = Table.of(Parts.of(blanks))
    index = _indexed(schema, name, keyed, keyed, len(keyed.sizes)).keys
    added = Table.of(index.new_among(ends).map(_empty_rows, keyed.blank))
    if given is None:
        return added, added
    if not len(added):
        return given, keyed
    has_key_column = (schema.key_columns or {})[name] in given.blank.columns
    return given.plus(added.counted_from(len(given)) if has_key_column else added), keyed.plus(
        added
    )


def _empty_rows(keys: pd.Index, blank: pd.DataFrame) -> pd.DataFrame:
    rows = blank.reset_index(drop=True).reindex(range(len(keys)))
    return rows.set_axis(keys.rename(blank.index.name))


def _indexed(schema: Schema, name: str, given: Table, keyed: Table, count: int) -> NodeSource:
    sizes, index = even_sizes(len(keyed), count), keyed.blank.index
    column = (schema.key_columns or {})[name]
    called = (
        f"{schema.name_of('feat', name)}'s {'index' if column is None else f'column {column!r}'}"
    )
    if column is None and given.highest >= 0 and not given.is_counted:
        called += ", which may have counted the rows of each file,"
    keys = keyed.in_parts(sizes).map(getattr, "index")
    return NodeSource(
        given, keyed, KeyIndex.of(keys, bounds_of(sizes), index.dtype.kind in "iu", called), sizes
    )


def _rows_at_ends(
    schema: Schema, key: EdgeType, edges: Table, nodes: dict[str, NodeSource]
) -> Parts:
    names = [f"{schema.name_of('graph', key)}'s column {c!r}" for c in edges.blank.columns[:2]]
    found = (nodes[key[2 * at]].keys.rows(_end(edges, at), names[at]) for at in (0, 1))
    rows = Parts.run(np.stack, ([pair] for pair in zip(*found, strict=True))).kept()
    if schema.unknown_nodes != "refuse":
        return rows
    unknown = Parts.run(_unknown, zip(edges.frames, rows, strict=True)).compute()
    for at, name in enumerate(names):
        if count := sum(own[at][0] for own in unknown):
            first = next(own[at][1] for own in unknown if own[at][0])
            n_nodes = len(nodes[key[2 * at]].keyed)
            raise unknown_keys(name, first[0], count, len(edges), n_nodes, UNKNOWN_ADVICE)
    return rows


def _unknown(frame: pd.DataFrame, rows: np.ndarray) -> list[tuple[int, list[Any]]]:
    """For each end, how many keys are unknown, and the first of them."""
    ends = (frame.iloc[:, at][rows[at] < 0] for at in (0, 1))
    return [(len(keys), keys.iloc[:1].tolist()) for keys in ends]
