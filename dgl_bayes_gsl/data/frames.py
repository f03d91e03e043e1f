"""Polars and Arrow tables: read as pandas, and written back in their own kind."""

from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd


def library_of_frame(value: Any) -> str | None:
    """The library of a table or a column, unless it is pandas or ``value`` is neither."""
    found = _wrapped(value)
    return None if found is None else str(found.implementation)


def as_pandas(value: Any) -> Any:
    """A table or a column of another library as a pandas object. Anything else is left alone."""
    found = _wrapped(value)
    if found is None:
        return _in_native_order(value) if isinstance(value, pd.DataFrame | pd.Series) else value
    if isinstance(found, nw.Series):
        return _column(found)
    table = found.collect() if isinstance(found, nw.LazyFrame) else found
    return pd.DataFrame({name: _column(table[name]) for name in table.columns}, range(len(table)))


def in_library(result: pd.Series | pd.DataFrame, library: Any) -> Any:
    """``result`` without its index. These libraries name columns by text alone."""
    if isinstance(result, pd.Series):
        return in_library(result.to_frame(result.name or ""), library)[result.name or ""]
    columns = {
        " ".join(map(str, name)) if isinstance(name, tuple) else str(name): values.tolist()
        for name, values in result.items()
    }
    return nw.from_dict(columns, backend=library).to_native()


def native(values: Any) -> Any:
    """An array, a column or an index in this machine's byte order, which FITS files lack."""
    is_swapped = _is_swapped(getattr(values, "dtype", None))
    return values.astype(values.dtype.newbyteorder()) if is_swapped else values


def _is_swapped(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and not dtype.isnative


def _in_native_order(table: Any) -> Any:
    index = native(table.index)
    table = table if index is table.index else table.set_axis(index)
    if table.ndim == 1:
        return native(table)
    dtypes = {name: own.newbyteorder() for name, own in table.dtypes.items() if _is_swapped(own)}
    return table.astype(dtypes) if dtypes else table


def _wrapped(value: Any) -> Any:
    if isinstance(value, pd.DataFrame | pd.Series):
        return None
    found = nw.from_native(value, pass_through=True, allow_series=True)
    return None if found is value else found


def _column(values: Any) -> pd.Series:
    """Without ``to_pandas``, for which Polars needs Arrow."""
    if values.dtype.is_float() or (values.dtype.is_integer() and not values.null_count()):
        return pd.Series(values.to_numpy(), name=values.name)
    cells = pd.Series(values.to_list(), dtype=object, name=values.name)
    if values.dtype in (nw.Categorical, nw.Enum):
        return cells.astype("category")
    return cells if values.dtype.is_integer() else cells.infer_objects()
