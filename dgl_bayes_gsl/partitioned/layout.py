"""Find the columns that hold the keys and the edges' ends, from a few rows that match."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from dgl_bayes_gsl.data.edge_ends import can_be_keys, ends_first, places_by_name
from dgl_bayes_gsl.data.edge_tables import foreign_keys
from dgl_bayes_gsl.data.nodes import as_index
from dgl_bayes_gsl.data.schema import Schema
from dgl_bayes_gsl.data.typed import EdgeType
from dgl_bayes_gsl.features.dense import SAMPLED_ROWS
from dgl_bayes_gsl.partitioned.parts import Parts, starts_of
from dgl_bayes_gsl.partitioned.tables import Table

_EDGES = 500
# A column may hold keys if this share of a partition's cells differ.
_DISTINCT = 0.9


def with_layout(
    schema: Schema, graphs: dict[EdgeType, Any], tables: dict[str, Any], labels_index: Any
) -> Schema:
    """``schema`` with ends for each of the edge tables, and with ``key_columns``.

    A relation is a ``Table`` or a foreign key's column, and a type of node has a ``Table`` or None.
    ``labels_index`` is the name of the labels' index, which shows the keys if no edge does.
    """
    listed = {key: table for key, table in graphs.items() if isinstance(table, Table)}
    if schema.key_columns is not None and all(_has_ends(schema, *pair) for pair in listed.items()):
        return schema
    edges = {key: _some(table) for key, table in listed.items()}
    named: dict[str, list[pd.Series]] = {name: [] for name in tables}
    for key, column in graphs.items():
        if key not in listed:
            source = tables[key[0]] and _some(tables[key[0]])
            named[key[2]].append(foreign_keys(source, column, schema.name_of("graph", key)))
    nodes = {}
    for name, table in tables.items():
        cells = [c for key in edges if name in key[::2] for c in _cells(edges[key])] + named[name]
        nodes[name] = None if table is None else _matching(table, cells)
    edges = {key: ends_first(e, schema.ends_of(key, e, nodes)) for key, e in edges.items()}
    schema = replace(schema, ends={key: tuple(e.columns[:2]) for key, e in edges.items()})
    if schema.key_columns is not None:
        return schema

    keys: dict[str, Any] = {}
    for name, table in tables.items():
        ends = [e.iloc[:, at] for key, e in edges.items() for at in (0, 1) if key[2 * at] == name]
        keys[name], rows = None, nodes[name]
        if rows is not None and (ends := ends + named[name]):
            rows = rows.reset_index(drop=True) if table.is_counted else rows
            keys[name] = schema.key_column(name, rows, {}, ends, 0)
        elif rows is not None and labels_index is not None and labels_index in rows.columns:
            keys[name] = labels_index
    return replace(schema, key_columns=keys)


def _has_ends(schema: Schema, key: EdgeType, table: Table) -> bool:
    return {*(schema.ends or {}).get(key, [None])} <= {*places_by_name(table.blank)}


def _some(table: Table) -> pd.DataFrame:
    return table.take(table.random_rows(_EDGES, 0))


def _cells(edges: pd.DataFrame) -> list[pd.Series]:
    levels = [pd.Series(edges.index)] * (edges.index.name is not None)
    columns = (values.dropna() for values in (*levels, *(v for _, v in edges.items())))
    return [values for values in columns if can_be_keys(values)]


def rows_holding(table: Table, cells: list[pd.Series]) -> np.ndarray:
    """Those in which a possible key is one of these ``cells``."""
    values = [value for column in cells for value in column.unique().tolist()]
    texts = pd.Index([*map(str, values)], dtype=object)
    wholes = texts[texts.str.fullmatch(r"-?\d{1,18}(\.0)?")]
    wanted = as_index(values), texts, pd.to_numeric(wholes.str.removesuffix(".0"))
    calls = zip(table.keyed(None).frames, starts_of(table.sizes), strict=True)
    return np.concatenate(Parts.run(_rows_with, ((*own, *wanted) for own in calls)).compute())


def _matching(table: Table, cells: list[pd.Series]) -> pd.DataFrame:
    rows = np.union1d(rows_holding(table, cells), table.random_rows(SAMPLED_ROWS, 0))
    return table.keyed(None).take(rows)


def _rows_with(
    frame: pd.DataFrame, start: int, values: pd.Index, texts: pd.Index, numbers: pd.Index
) -> np.ndarray:
    is_named = np.zeros(len(frame), bool)
    for column in (pd.Series(frame.index), *(column for _, column in frame.items())):
        if can_be_keys(column.dropna()) and column.nunique() >= _DISTINCT * len(frame):
            wanted = numbers if column.dtype.kind in "iuf" else [*values, *texts]
            is_named |= (
                column.astype(object if column.dtype.kind == "O" else column.dtype)
                .isin(wanted)
                .to_numpy()
            )
    return start + np.flatnonzero(is_named)
