"""Line labels, masks and weights up with the rows of a partitioned table, and fetch them."""

from collections.abc import Mapping, Set
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from dgl_bayes_gsl.data.frames import as_pandas, is_dask, library_of_frame
from dgl_bayes_gsl.data.labels import label_table
from dgl_bayes_gsl.data.nodes import (
    ByKey,
    Nodes,
    as_column,
    as_index,
    distinct,
    first,
    unknown_keys,
)
from dgl_bayes_gsl.partitioned.parts import Parts, bounds_of
from dgl_bayes_gsl.partitioned.source import NodeSource
from dgl_bayes_gsl.partitioned.tables import Table, joined


def by_row(nodes: NodeSource, values: Any, name: str) -> Any:
    """Those ``values`` that are not missing, in memory and indexed by their rows' numbers."""
    if values is None:
        return None
    if is_dask(values):
        return _of_dask(nodes, Table.of(values), name)
    if isinstance(values, Mapping):
        values = ByKey(pd.Series([*values.values()], as_index(values)))
    if isinstance(values, ByKey):
        values = as_column(values.table)
        return _present(values.set_axis(_rows_named(nodes, values.index, name)))
    if isinstance(values, pd.Series | pd.DataFrame):
        return _by_index(nodes, values, name)
    values = as_pandas(values) if library_of_frame(values) else values
    return _present(as_column(label_table(values, Nodes(len(nodes.keyed)), name)))


def mask_by_row(nodes: NodeSource, mask: Any, name: str) -> pd.Series | None:
    """True at the rows that flags or a list of keys select."""
    if mask is None:
        return None
    if is_dask(mask) and not _holds_flags(as_column(mask.head(npartitions=-1))):
        mask = mask.compute()
    if not (is_dask(mask) or isinstance(mask, Mapping)):
        entries = [*mask] if isinstance(mask, Set) else as_column(as_pandas(mask))
        listed = as_index(entries.numpy(force=True) if isinstance(entries, Tensor) else entries)
        if not _holds_flags(listed):
            return pd.Series(True, np.unique(_rows_named(nodes, listed.unique(), name)))
    flags = as_column(by_row(nodes, mask, name))
    return pd.Series(True, flags.index[flags.astype(bool)])


def present_rows(values: Table) -> Any:
    """Those that are not missing, in memory and indexed by their numbers."""
    calls = zip(values.frames, bounds_of(values.sizes), strict=False)
    return joined(Parts.run(_numbered, calls).compute())


def _holds_flags(values: Any) -> bool:
    """A list of keys has none twice, so more than two zeros and ones are flags."""
    present = pd.Series(values).dropna()
    is_boolean = pd.api.types.infer_dtype(present) == "boolean"
    return is_boolean or (len(values) > 2 and bool(present.isin([0, 1]).all()))


def _of_dask(nodes: NodeSource, values: Table, name: str) -> Any:
    given, is_keyed = nodes.given, _names_keys(nodes, values.blank.index)
    if values.is_counted and given.is_counted and len(values) == len(given):
        return present_rows(values)
    if len(values.sizes) <= len(given.sizes) and not is_keyed:
        # A column that was taken from the table keeps its partitions, and their own indices.
        calls = zip(values.frames, given.indices, bounds_of(given.sizes), strict=False)
        found = Parts.run(_within, calls).compute()
        if all(part is not None for part in found):
            return joined(found)
    return _by_index(nodes, joined(values.frames.map(_present).compute()), name)


def _by_index(nodes: NodeSource, values: Any, name: str) -> Any:
    """If a column holds the keys, an index may also count the rows, as the table's own does."""
    index, count = distinct(values.index, f"{name}'s index"), len(nodes.given)
    has_key_column = nodes.keyed.blank.index.name in nodes.given.blank.columns
    may_count = has_key_column and nodes.given.is_counted and not _names_keys(nodes, index)
    if not (may_count and index.dtype.kind in "iu" and ((index >= 0) & (index < count)).all()):
        return _present(values.set_axis(_rows_named(nodes, index, f"{name}'s index")))
    rows = nodes.keys.rows_in_memory(index, name)
    is_open = len(index) < count and (rows >= 0).all() and (rows != index).any()
    if is_open and getattr(values, "name", True) is None:
        raise ValueError(
            f"{name}'s index could name its {len(index)} rows by their numbers, or others by "
            f"feat's column {nodes.keyed.blank.index.name!r}. Give it that name if it holds keys."
        )
    return _present(values.rename_axis(None))


def _names_keys(nodes: NodeSource, index: pd.Index) -> bool:
    """Whether ``index`` is called like a column of the table that holds its keys."""
    return index.name is not None and index.name in nodes.given.blank.columns


def _rows_named(nodes: NodeSource, keys: pd.Index, name: str) -> np.ndarray:
    rows = nodes.keys.rows_in_memory(keys, name)
    if len(unknown := keys[rows < 0]):
        raise unknown_keys(name, first(unknown), len(unknown), len(keys), len(nodes.keyed))
    return rows


def _present(values: Any) -> Any:
    return values.dropna(how="all")


def _numbered(values: Any, start: int) -> Any:
    return _present(values.set_axis(pd.RangeIndex(start, start + len(values))))


def _within(values: Any, index: pd.Index, start: int) -> Any:
    """None unless ``values`` are for rows of the partition that has this ``index``."""
    if values.index.equals(index):
        return _numbered(values, start)
    if not index.is_unique or ((places := index.get_indexer(values.index)) < 0).any():
        return None
    return _present(values.set_axis(start + places))
