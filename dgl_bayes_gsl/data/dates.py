"""Give dates to the tables and the relations that have a column for them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch

from dgl_bayes_gsl.data.cells import decoded, is_missing, quantity_in, read_numbers
from dgl_bayes_gsl.data.graph_data import GraphData, NodeTable, Relation
from dgl_bayes_gsl.data.linked import check_names, for_relation
from dgl_bayes_gsl.data.notation import Notation

Notations = dict[Any, Notation | None]


def dated(data: GraphData, time: Any, kept: Notations) -> tuple[GraphData, Notations]:
    """``time`` is a column's name, or a dict of such names by type of node and by relation.

    The notations are those of dates that are text, and the ``kept`` ones are the fit's.
    """
    parts: dict[Any, Any] = {**data.tables, **data.relations}
    if isinstance(time, Mapping):
        check_names(time, list(parts), "time")
    elif not pd.api.types.is_hashable(time):
        raise TypeError(f"time must name a column, and not be a {type(time).__name__}.")
    columns = {key: _column(key, part.columns, time) for key, part in parts.items()}
    columns = {key: decoded(values) for key, values in columns.items() if values is not None}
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


def time_column(part: NodeTable | Relation) -> Any:
    """The name of the column of plain numbers that dates ``part``, if one does."""
    if part.time is None:
        return None
    numbers = part.columns.select_dtypes("number").items()
    columns = ((name, values.to_numpy(float, na_value=np.nan)) for name, values in numbers)
    return next((n for n, v in columns if np.array_equal(v, part.time, equal_nan=True)), None)


def _column(key: Any, columns: Any, time: Any) -> pd.Series | None:
    names = columns.columns if isinstance(columns, pd.DataFrame) else []
    if not isinstance(time, Mapping):
        return columns[time] if time in names else None
    name = for_relation(time, key) if isinstance(key, tuple) else time.get(key)
    if name is not None and name not in names:
        raise ValueError(f"time names the column {name!r} of {key!r}, which has {list(names)}.")
    return None if name is None else columns[name]
