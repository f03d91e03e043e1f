"""Read rows and edges that are added to an input, at a cost that depends on them alone."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch

from dgl_bayes_gsl.data import edge_tables, node_tables
from dgl_bayes_gsl.data.adapters import adapter_for, is_graph, own_weight
from dgl_bayes_gsl.data.dates import dated
from dgl_bayes_gsl.data.edge_ends import ends_first
from dgl_bayes_gsl.data.frames import as_pandas
from dgl_bayes_gsl.data.graph_data import EDGES, NODES, GraphData, NodeTable, Relation
from dgl_bayes_gsl.data.inputs import list_edges
from dgl_bayes_gsl.data.keys import new_keys
from dgl_bayes_gsl.data.linked import ByRow, check_names, for_relation
from dgl_bayes_gsl.data.nodes import Nodes, as_index, first
from dgl_bayes_gsl.data.relations import WEIGHT, End, read_table_relation
from dgl_bayes_gsl.data.schema import CPU_FLOAT, Schema
from dgl_bayes_gsl.data.spelling import unpadded


def first_ends(schema: Schema, data: GraphData) -> dict[str, End]:
    """For ``read_additions``, before anything has been added."""
    ends = {}
    for name, (nodes, *_) in data.tables.items():
        is_text = nodes.names.dtype.kind not in "iuf"
        spellings = frozenset(map(unpadded, nodes.names.tolist())) if is_text else None
        ends[name] = End(nodes, 0, schema.unknown_nodes != "refuse", pd.Index([]), spellings)
    return ends


def read_additions(
    schema: Schema,
    data: GraphData,
    graph: Any,
    ends: dict[str, End],
    edges: Any,
    rows: Any,
    edge_weight: Any,
) -> tuple[GraphData, dict[str, End]]:
    """The new ``rows`` and ``edges``, and the ``ends`` with the new keys.

    ``data`` is what the ``schema`` has read from ``graph``. In the result, an edge's end is a row
    of its own table, which counts on past that table's rows in ``data``.
    """
    edges, rows = _by_name(schema, data, edges, rows)
    tables = {}
    for name, table in data.tables.items():
        if name in rows:
            key_column = (schema.key_columns or {})[name]
            called = schema.name_of("new_rows", name)
            tables[name] = _checked(
                node_tables.read_nodes(rows[name], key_column, called), ends[name], called
            )
        else:
            tables[name] = NodeTable(Nodes(0, pd.Index([])), _no_rows(table.columns))
    for key in data.relations if isinstance(graph, Mapping) else []:
        if schema.is_foreign_key(graph[key]) and key[0] in rows:
            called = schema.name_of("new_rows", key[0])
            edge_tables.foreign_keys(tables[key[0]].columns, graph[key], called)
            edges[key] = edge_tables.from_foreign_key(tables[key[0]], graph[key])
    for name, table in data.tables.items():
        if table.columns is None or schema.unknown_nodes == "add":
            tables[name] = _with_unknown_nodes(tables[name], ends[name], _ends_at(name, edges))
    ends = {name: _longer(end, tables[name].nodes.names) for name, end in ends.items()}

    relations = {}
    for key, relation in data.relations.items():
        if key not in edges:
            none = relation.edges.where(torch.zeros(0, dtype=torch.long))
            relations[key] = Relation(none, _no_rows(relation.columns))
            continue
        pair, called = (ends[key[0]], ends[key[2]]), schema.name_of("new_edges", key)
        weight = as_pandas(schema.weight_of(key, edge_weight, edges[key]))
        size = max(end.n_rows for end in pair)
        listed = _with_own_data(edges[key], schema.reads_own_weight)
        read = read_table_relation(listed, pair, size, weight, schema.reads_own_weight, called)
        relations[key] = schema.weighed(key, read, CPU_FLOAT)
        if relation.edges.is_weighted:
            schema.check_weights_are_given(edges, {key: relations[key]})
    added = GraphData(tables, relations)
    if schema.time is not None:
        added, _ = dated(added, schema.time, schema.time_notations)
    return added, ends


def _by_name(schema: Schema, data: GraphData, edges: Any, rows: Any) -> tuple[dict, dict]:
    """By relation and by type of node, with each edge table's ends as its first columns."""
    if schema.target is None:
        if edges is not None and not data.relations:
            raise ValueError("The fit had graph=None, so new_edges must be None too.")
        edges, rows = {EDGES: edges}, {NODES: rows}
    else:
        edges, rows = ({} if part is None else part for part in (edges, rows))
        if not (isinstance(edges, Mapping) and isinstance(rows, Mapping)):
            raise TypeError("new_edges and new_rows must be dicts, as the tables are linked.")
        check_names(edges, list(data.relations), "new_edges")
        check_names(rows, list(data.tables), "new_rows")
    found = {}
    for key in data.relations:
        # A foreign key may be named again, as in the fit.
        if (table := as_pandas(for_relation(edges, key))) is None or schema.is_foreign_key(table):
            continue
        if edge_tables.is_networkx(table):
            table = _from_networkx(table, data.tables[key[0]].nodes)
        elif isinstance(table, pd.DataFrame) and len(table):
            table = ends_first(table, schema.ends_of(key, table, dict.fromkeys(data.tables)))
        if not (isinstance(table, pd.DataFrame) and table.empty):
            found[key] = table
    for name, part in rows.items():
        if not (part is None or np.shape(part)):
            raise TypeError(f"{schema.name_of('new_rows', name)} must be a table or a matrix.")
    return found, {
        name: part for name, part in rows.items() if part is not None and np.shape(part)[0]
    }


def _from_networkx(graph: Any, nodes: Nodes) -> pd.DataFrame:
    if nodes.aliases is not None:
        raise TypeError(
            "feat has no keys, so new_edges must give row numbers, as an edge_index does."
        )
    edges = list(graph.to_directed().edges(data=True))
    ends = pd.DataFrame([edge[:2] for edge in edges], columns=["source", "target"])
    return pd.concat([ends, pd.DataFrame([edge[2] for edge in edges])], axis=1)


def _with_own_data(graph: Any, reads_weight: bool) -> Any:
    """A graph of DGL or PyG as its edges by row, with its weights and its other data as columns."""
    if not (is_graph(graph) and hasattr(adapter := adapter_for(graph), "edge_columns")):
        return graph
    weight = own_weight(graph) if reads_weight else None
    return ByRow(graph, adapter.edge_columns(graph) | ({} if weight is None else {WEIGHT: weight}))


def _checked(table: NodeTable, end: End, name: str) -> NodeTable:
    """Rows without keys are numbered on from the last."""
    if table.nodes.keys is None or end.nodes.keys is None:
        if end.nodes.keys is not None and not isinstance(end.nodes.keys, pd.RangeIndex):
            raise TypeError(f"{name} must be a table, whose index or key column names the nodes.")
        keys = pd.RangeIndex(end.n_rows, end.n_rows + table.nodes.count)
        return table._replace(nodes=Nodes(len(keys), keys))
    if (is_taken := _is_taken(end, table.nodes.keys)).any():
        raise ValueError(
            f"{name} has the key {first(table.nodes.keys[is_taken])!r}, which is a node already "
            f"({is_taken.sum()} of its {len(is_taken)} rows are). Give each new row a new key."
        )
    return table


def _with_unknown_nodes(table: NodeTable, end: End, named: list[pd.Series]) -> NodeTable:
    """With an empty row for each node that only the new edges name."""
    keys = as_index(pd.concat(named).dropna().unique()) if named else pd.Index([])
    rows = _longer(end, table.nodes.names)._replace(drops_unknown=True).rows(keys, "new_edges")
    unknown = as_index(new_keys(keys[rows.numpy() < 0].to_series(), pd.Index([])))
    if unknown.empty:
        return table
    keys = as_index([*table.nodes.names, *unknown])
    columns = table.columns
    if columns is not None:
        columns = columns.reset_index(drop=True).reindex(range(len(keys)))
    return NodeTable(Nodes(len(keys), keys), columns)


def _ends_at(name: str, edges: dict) -> list[pd.Series]:
    def ends_of(graph: Any) -> pd.DataFrame:
        if isinstance(graph, pd.DataFrame):
            return graph
        listed = list_edges(graph, None, name="new_edges")
        return pd.DataFrame({"source": listed.src, "target": listed.dst})

    return [
        ends_of(g).iloc[:, at] for key, g in edges.items() for at in (0, 1) if key[2 * at] == name
    ]


def _is_taken(end: End, keys: pd.Index) -> np.ndarray:
    assert end.later is not None
    return (end.nodes.names.get_indexer(keys) >= 0) | keys.isin(end.later)


def _longer(end: End, keys: pd.Index) -> End:
    assert end.later is not None
    return end._replace(later=as_index([*end.later, *keys])) if len(keys) else end


def _no_rows(columns: Any) -> Any:
    if isinstance(columns, pd.DataFrame):
        return columns.iloc[:0]
    return None if columns is None else np.zeros((0, columns.shape[1]))
