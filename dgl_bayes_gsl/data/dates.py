"""Give dates to the tables and the relations that have a column for them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from dgl_bayes_gsl.data.adapters import library_of
from dgl_bayes_gsl.data.cells import decoded, is_categorical, is_missing, quantity_in, read_numbers
from dgl_bayes_gsl.data.graph_data import GraphData, NodeTable, Relation
from dgl_bayes_gsl.data.linked import check_names, for_relation
from dgl_bayes_gsl.data.notation import Notation
from dgl_bayes_gsl.data.spelling import folded
from dgl_bayes_gsl.data.typed import is_by_type, is_typed

Notations = dict[Any, Notation | None]


def dated(
    data: GraphData, time: Any, kept: Notations, graph: Any = None
) -> tuple[GraphData, Notations]:
    """``time`` is a column's name, or a dict of such names by type of node and by relation.

    The notations are those of dates that are text, and the ``kept`` ones are the fit's. A
    heterogeneous ``graph`` may hold dates as attributes.
    """
    parts: dict[Any, Any] = {**data.tables, **data.relations}
    if isinstance(time, Mapping):
        check_names(time, list(parts), "time")
    elif not pd.api.types.is_hashable(time):
        raise TypeError(f"time must name a column, and not be a {type(time).__name__}.")
    columns = {key: _column(key, part, time, graph) for key, part in parts.items()}
    columns = {key: _plain(values) for key, values in columns.items() if values is not None}
    if next(iter(parts)) not in columns:
        raise ValueError(f"time is {time!r}, which names no column of the table to predict.")
    quantities = {quantity_in(v) for v in columns.values() if not is_missing(v).all()}
    if None in quantities or len(quantities) > 1:
        raise ValueError(
            f"time is {time!r}, whose columns must all hold dates, or all hold numbers in one unit."
        )
    quantity, notations = quantities.pop() if quantities else None, {}
    for key, values in columns.items():
        numbers, notations[key] = read_numbers(values, quantity or "number", "time", kept.get(key))
        parts[key] = parts[key]._replace(time=torch.tensor(numbers))
    tables, relations = {k: parts[k] for k in data.tables}, {k: parts[k] for k in data.relations}
    return GraphData(tables, relations), notations


def dates_in(key: Any, part: NodeTable | Relation, time: Any, kept: Notations) -> Tensor | None:
    """What ``dated`` gives some rows of one table or relation."""
    if (values := _column(key, part, time, None)) is None:
        return None
    quantity = quantity_in(values := _plain(values)) or "number"
    return torch.tensor(read_numbers(values, quantity, "time", kept.get(key))[0])


def time_column(part: NodeTable | Relation) -> Any:
    """The name of the column of plain numbers that dates ``part``, if one does."""
    if part.time is None or not isinstance(part.columns, pd.DataFrame):
        return None
    numbers = part.columns.select_dtypes("number").items()
    columns = ((name, values.to_numpy(float, na_value=np.nan)) for name, values in numbers)
    return next((n for n, v in columns if np.array_equal(v, part.time, equal_nan=True)), None)


def time_name(time: Any, key: Any) -> Any:
    """What ``time`` calls the dates of one table or relation."""
    if not isinstance(time, Mapping):
        return time if pd.api.types.is_hashable(time) else None
    return for_relation(time, key) if isinstance(key, tuple) else time.get(key)


def _column(key: Any, part: NodeTable | Relation, time: Any, graph: Any) -> pd.Series | None:
    """A column, a level of the index or an attribute, whose name may differ in letter case."""
    if (name := time_name(time, key)) is None:
        return None
    table = part.columns if isinstance(part.columns, pd.DataFrame) else pd.DataFrame()
    if name in table.columns:
        return table[name]
    found = dict(table.items())
    own_index = part.index if isinstance(part, Relation) else part.nodes.keys
    for index in (table.index if own_index is None else own_index, table.index):
        levels = [level for level in index.names if level is not None]
        found |= {level: pd.Series(index.get_level_values(level)) for level in levels}
    if is_typed(graph) and not is_by_type(graph):
        count = part.edges.n_edges if isinstance(part, Relation) else part.nodes.count
        stored = library_of(graph).attributes(graph, key).items()
        vectors = {k: v for k, v in stored if torch.is_tensor(v) and v.numel() == count}
        found |= {k: pd.Series(v.flatten().numpy(force=True), name=k) for k, v in vectors.items()}
    for own, values in found.items():
        if folded(own) in (folded(name), f"edge_{folded(name)}"):
            return values
    if isinstance(time, Mapping):
        raise ValueError(f"time names the column {name!r} of {key!r}, which has {list(found)}.")
    return None


def _plain(values: pd.Series) -> pd.Series:
    return decoded(values.astype(object).infer_objects() if is_categorical(values) else values)
