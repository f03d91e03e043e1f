"""Read the nodes of one type: their keys and their columns."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from dgl_bayes_gsl.data.edge_ends import can_be_keys
from dgl_bayes_gsl.data.features import as_data
from dgl_bayes_gsl.data.frames import as_pandas, library_of_frame
from dgl_bayes_gsl.data.graph_data import NodeTable
from dgl_bayes_gsl.data.keys import check_exact, is_key_name, may_name_keys, new_keys, rows_among
from dgl_bayes_gsl.data.nodes import (
    Nodes,
    as_index,
    distinct,
    first,
    is_positional,
    sorted_distinct,
)

# An id beyond this, and far beyond the number of edges, is a key and no row.
_MANY_ROWS = 100_000


def read_nodes(feat: Any, key: Any, name: str, time: Any = None) -> NodeTable:
    """A table or a matrix. ``key`` and ``time`` name any columns of its keys and its dates."""
    library, feat = library_of_frame(feat), as_pandas(feat)
    if not isinstance(feat, pd.DataFrame):
        feat = feat if hasattr(feat, "shape") else as_data(feat, name)
        if len(feat.shape) != 2:
            raise ValueError(
                f"{name} must have a row for each node, not shape {tuple(feat.shape)}."
            )
    if feat.shape[0] == 0:
        raise ValueError(f"{name} has no rows: there must be at least one node.")
    if not isinstance(feat, pd.DataFrame):
        return NodeTable(Nodes(feat.shape[0]), feat)
    check_columns(feat, name)
    if key is None or key not in feat.columns:
        if time is not None and feat.index.name == time and feat.index.has_duplicates:
            return NodeTable(Nodes(len(feat), pd.RangeIndex(len(feat)), None, feat.index), feat)
        keys = distinct(feat.index, f"{name}'s index")
        return NodeTable(Nodes(len(feat), keys, library=library), feat)
    keys = distinct(as_index(feat[key]).rename(key), f"{name}'s column {key!r}")
    return NodeTable(Nodes(len(feat), keys, None, feat.index, library), feat.drop(columns=key))


def possible_keys(feat: Any) -> list[pd.Index]:
    """Whatever may name the rows of a table or a matrix."""
    if not isinstance(feat := as_pandas(feat), pd.DataFrame):
        return [] if feat is None else [pd.RangeIndex(np.shape(feat)[0])]
    return [feat.index.unique(), *_key_columns(feat).values()]


def key_column(feat: Any, ends: Sequence[pd.Series], name: str) -> Any:
    """The column whose values name these ``ends`` of edges better than the index does."""
    if not (isinstance(feat, pd.DataFrame) and any(map(len, ends))):
        return None
    check_columns(feat, name)
    named = as_index(pd.concat([pd.Series(end.dropna().unique(), dtype=object) for end in ends]))
    if named.empty or not (columns := _key_columns(feat)):
        return None

    def share(keys: pd.Index) -> float:
        return float((rows_among(keys, named) >= 0).mean())

    own, is_counted = share(feat.index.unique()), is_positional(feat.index)
    shares = {column: share(keys) for column, keys in columns.items()}
    # An index that only counts the rows matches small numbers by chance.
    found = [
        column
        for column, part in shares.items()
        if part > 0.5 and (part > own or (is_counted and (part == 1 or is_key_name(column))))
    ]
    found = [column for column in found if shares[column] == max(map(shares.__getitem__, found))]
    found = [column for column in found if may_name_keys(column)] or found
    rivals = [c for c in found if not feat[c].equals(feat[found[0]])]
    if rivals:
        raise ValueError(
            f"{name}'s columns {found[0]!r} and {rivals[0]!r} could both hold the nodes' keys. "
            "Make the right one its index, or drop the other."
        )
    rivals = [c for c in shares if shares[c] == own > 0.5 and not columns[c].equals(feat.index)]
    if rivals and not found and not is_counted:
        raise ValueError(
            f"{name}'s index and its column {rivals[0]!r} could both hold the keys of its "
            f"{len(feat)} nodes. Pass {name}.set_index({rivals[0]!r}), or give the index a name."
        )
    return found[0] if found else None


def nodes_at_ends(ends: Sequence[pd.Series], known: pd.Index | int) -> Nodes:
    """The nodes that edge tables name, and the ``known`` ones even if they have no edge.

    If ``known`` is a number of nodes and not their keys, whole numbers in the tables are rows.
    """
    for end in ends:
        check_exact(end, f"graph's column {end.name!r}")
    own = as_index(known if isinstance(known, pd.Index) else []).unique()
    others = new_keys(pd.concat([end.astype(object) for end in ends]), own)
    keys = sorted_distinct(pd.concat([part.astype(object) for part in (own.to_series(), others)]))
    are_whole = keys.empty or (keys.dtype.kind in "iuf" and (keys % 1 == 0).all())
    if isinstance(known, int) and are_whole:
        count = max(known, int(max(keys, default=0)) + 1)
        check_ids_are_rows(count, known + len(keys))
        return Nodes(count)
    return Nodes(len(keys), keys)


def check_ids_are_rows(count: int, n_named: int) -> None:
    """Refuse one large id, for which ``count`` nodes would be made although few are named."""
    if count > _MANY_ROWS + 10 * n_named:
        raise ValueError(
            f"graph counts its nodes up to {count - 1:,}, but its edges and the labels name at "
            f"most {n_named:,}. Number the nodes from 0, or pass a table with those keys as feat."
        )


def with_nodes_at(table: NodeTable, ends: Sequence[pd.Series], name: str) -> NodeTable:
    """With an empty row for each node that only the edges name."""
    nodes, named = table.nodes, pd.concat([end.astype(object) for end in ends])
    named = named[rows_among(nodes.names, as_index(named)) < 0]
    if not len(new := sorted_distinct(new_keys(named, pd.Index([])))):
        return table
    if nodes.keys is None:
        raise TypeError(f"{name} must be a table for {len(new)} unknown nodes to be added to it.")
    keys = as_index([*nodes.keys, *new]).rename(nodes.keys.name)
    index = nodes.index
    if index is not None:
        start = int(index.max()) + 1
        index = index.append(pd.RangeIndex(start, start + len(new)))
    # Long foreign keys must not turn into floats beside the gaps.
    whole = {column: "Int64" for column, dtype in table.columns.dtypes.items() if dtype == "int64"}
    columns = table.columns.astype(whole).reset_index(drop=True).reindex(range(len(keys)))
    return NodeTable(
        replace(nodes, count=len(keys), keys=keys, index=index, added=len(new)), columns
    )


def check_in_row_order(table: NodeTable, name: str) -> None:
    """Refuse a table that numbers its rows otherwise than a graph by row takes them."""
    if (keys := table.nodes.keys) is None:
        return
    found = {"index": keys}
    if is_positional(keys) and isinstance(table.columns, pd.DataFrame):
        found = {f"column {c!r}": as_index(v) for c, v in table.columns.items() if is_key_name(c)}
    for called, ids in found.items():
        if ids.dtype.kind in "iu" and is_positional(ids.sort_values()) and not is_positional(ids):
            remedy = "sort_index()" if called == "index" else f"sort_values({ids.name!r})"
            raise ValueError(
                f"{name}'s {called} is a shuffle of its row numbers, with "
                f"{(ids != np.arange(len(ids))).sum()} out of order, and graph is read by row. If "
                f"graph means those numbers, pass {name}.{remedy}. If it means the rows, drop them."
            )


def without_repeated_index(feat: Any) -> Any:
    """An index that repeats, as after ``concat``, names no nodes."""
    is_repeated = isinstance(feat, pd.DataFrame) and not feat.index.is_unique
    return feat.reset_index(drop=True) if is_repeated else feat


def check_columns(table: pd.DataFrame, name: str) -> None:
    if table.columns.has_duplicates:
        repeated = first(table.columns[table.columns.duplicated()])
        raise ValueError(f"{name} repeats the column {repeated!r}.")


def _key_columns(feat: pd.DataFrame) -> dict[Any, pd.Index]:
    """The distinct values of each column that could hold keys, unless the index was chosen to."""
    index = feat.index
    if not (is_positional(index) or (index.dtype.kind in "iu" and index.name is None)):
        return {}
    columns = ((column, values.dropna()) for column, values in feat.items())
    found = {c: as_index(values).unique() for c, values in columns if can_be_keys(values)}
    # A column that is called "id" is meant as the keys, so its few faults are to be refused.
    return {
        c: keys for c, keys in found.items() if len(keys) >= len(feat) * (1 - is_key_name(c) / 10)
    }
