"""Give dates to the tables and the relations that have a column for them."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
import torch

from dgl_bayes_gsl.data.cells import as_numbers, is_missing, quantity_in
from dgl_bayes_gsl.data.graph_data import GraphData
from dgl_bayes_gsl.data.linked import check_names, for_relation


def dated(data: GraphData, time: Any) -> GraphData:
    """``time`` is a column's name, or a dict of such names by type of node and by relation."""
    parts: dict[Any, Any] = {**data.tables, **data.relations}
    if isinstance(time, Mapping):
        check_names(time, list(parts), "time")
    elif not pd.api.types.is_hashable(time):
        raise TypeError(f"time must name a column, and not be a {type(time).__name__}.")
    columns = {key: _column(key, part.columns, time) for key, part in parts.items()}
    columns = {key: values for key, values in columns.items() if values is not None}
    if next(iter(parts)) not in columns:
        raise ValueError(f"time is {time!r}, which names no column of the table to predict.")
    quantities = {quantity_in(v) for v in columns.values() if not is_missing(v).all()}
    if None in quantities or len(quantities) > 1:
        raise ValueError(
            f"time is {time!r}, whose columns must all hold dates, or all hold numbers in one unit."
        )
    quantity = quantities.pop() if quantities else None
    for key, values in columns.items():
        numbers = as_numbers(values, quantity or "number", "time")
        parts[key] = parts[key]._replace(time=torch.tensor(numbers))
    return GraphData({k: parts[k] for k in data.tables}, {k: parts[k] for k in data.relations})


def _column(key: Any, columns: Any, time: Any) -> pd.Series | None:
    names = columns.columns if isinstance(columns, pd.DataFrame) else []
    if not isinstance(time, Mapping):
        return columns[time] if time in names else None
    name = for_relation(time, key) if isinstance(key, tuple) else time.get(key)
    if name is not None and name not in names:
        raise ValueError(f"time names the column {name!r} of {key!r}, which has {list(names)}.")
    return None if name is None else columns[name]
