"""Tables of other libraries: read as pandas, and written back in their own kind."""

from collections.abc import Mapping
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd


def is_dask(value: Any) -> bool:
    """Whether it is a Dask table, column or index. This does not import Dask."""
    return type(value).__module__.startswith("dask") and hasattr(value, "divisions")


def import_with_dask(module: str) -> Any:
    """One of this package's modules that need Dask, which is optional and slow to import."""
    if not (find_spec("dask") and find_spec("distributed")):
        raise ModuleNotFoundError('This needs Dask: pip install "dgl-bayes-gsl[dask]".')
    return import_module(module)


def dask_tables_in(*arguments: Any) -> list[Any]:
    """Those among these, and among the values of any dict."""
    values = (a.values() if isinstance(a, dict) else [a] for a in arguments)
    return [value for own in values for value in own if is_dask(value)]


def are_partitioned(graph: Any, feat: Any) -> bool:
    """Whether some are Dask tables, and none is a graph or a matrix that is in memory anyway."""
    values = [v for a in (graph, feat) for v in (a.values() if isinstance(a, Mapping) else [a])]
    others = (value for value in values if not isinstance(value, str | int | pd.DataFrame | None))
    return any(map(is_dask, values)) and all(is_dask(v) or library_of_frame(v) for v in others)


def library_of_frame(value: Any) -> str | None:
    """The library of a table or a column, unless it is pandas or ``value`` is neither."""
    found = _wrapped(value)
    return None if found is None else str(found.implementation)


def as_pandas(value: Any) -> Any:
    """A table or a column of another library as a pandas object. Anything else is left alone."""
    if is_dask(value):
        return _collected(value)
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


def only_counts(index: pd.Index) -> bool:
    """Whether it is unnamed and counts up, or starts again from 0 as each of several files does."""
    if index.name is not None or index.dtype.kind not in "iu":
        return False
    return bool(((np.diff(index) == 1) | (index[1:] == 0)).all())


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


def _collected(value: Any) -> Any:
    table = value.compute()
    index = getattr(table, "index", [])
    return table.reset_index(drop=True) if 0 in index[:1] and only_counts(index) else table


def _wrapped(value: Any) -> Any:
    if isinstance(value, pd.DataFrame | pd.Series) or is_dask(value):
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
