"""Read the nodes of one type: their keys and their columns."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from dgl_bayes_gsl.data.features import as_data
from dgl_bayes_gsl.data.frames import as_pandas, library_of_frame
from dgl_bayes_gsl.data.graph_data import NodeTable
from dgl_bayes_gsl.data.nodes import (
    Nodes,
    as_index,
    distinct,
    first,
    is_positional,
    sorted_distinct,
)


def read_nodes(feat: Any, key: Any, name: str) -> NodeTable:
    """A table or a matrix. ``key`` names the column that holds the keys, if one does."""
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
        keys = distinct(feat.index, f"{name}'s index")
        return NodeTable(Nodes(len(feat), keys, library=library), feat)
    keys = distinct(as_index(feat[key]).rename(key), f"{name}'s column {key!r}")
    return NodeTable(Nodes(len(feat), keys, None, feat.index, library), feat.drop(columns=key))


def key_column(feat: Any, ends: Sequence[pd.Series], name: str) -> Any:
    """The column whose values name these ``ends`` of edges, if the index only counts the rows."""
    if not (isinstance(feat, pd.DataFrame) and is_positional(feat.index) and any(map(len, ends))):
        return None
    check_columns(feat, name)
    named = as_index(pd.concat([pd.Series(end.unique(), dtype=object) for end in ends]))
    found = [column for column, values in feat.items() if _can_name(values, named)]
    if others := [column for column in found if not feat[column].equals(feat[found[0]])]:
        raise ValueError(
            f"{name}'s columns {found[0]!r} and {others[0]!r} could both hold the nodes' keys. "
            "Make the right one its index, or drop the other."
        )
    return found[0] if found else None


def nodes_at_ends(ends: Sequence[pd.Series], known: pd.Index | int) -> Nodes:
    """The nodes that edge tables name, and the ``known`` ones even if they have no edge.

    If ``known`` is a number of nodes and not their keys, whole numbers in the tables are rows.
    """
    parts = [*ends, as_index(known).to_series()] if isinstance(known, pd.Index) else ends
    keys = sorted_distinct(pd.concat([part.astype(object) for part in parts]))
    are_whole = keys.empty or (keys.dtype.kind in "iuf" and (keys % 1 == 0).all())
    if isinstance(known, int) and are_whole:
        return Nodes(max(known, int(max(keys, default=0)) + 1))
    return Nodes(len(keys), keys)


def without_repeated_index(feat: Any) -> Any:
    """An index that repeats, as after ``concat``, names no nodes."""
    is_repeated = isinstance(feat, pd.DataFrame) and not feat.index.is_unique
    return feat.reset_index(drop=True) if is_repeated else feat


def check_columns(table: pd.DataFrame, name: str) -> None:
    if table.columns.has_duplicates:
        repeated = first(table.columns[table.columns.duplicated()])
        raise ValueError(f"{name} repeats the column {repeated!r}.")


def _can_name(values: pd.Series, named: pd.Index) -> bool:
    if values.dtype.kind == "b" or not pd.api.types.is_hashable(values.iloc[0]):
        return False
    return values.is_unique and bool(named.isin(as_index(values)).all())
