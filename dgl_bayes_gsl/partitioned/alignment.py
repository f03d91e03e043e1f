"""Line labels, masks and weights up with the rows of a partitioned table, and fetch them."""

from collections.abc import Mapping, Set
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from dgl_bayes_gsl.data.frames import as_pandas, is_dask, library_of_frame, only_counts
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
from dgl_bayes_gsl.partitioned.tables import Table, joined, partitions_of


def by_row(nodes: NodeSource, values: Any, name: str) -> Any:
    """Those ``values`` that are not missing, in memory and indexed by their rows' numbers."""
    if values is None:
        return None
    if is_dask(values):
        return _of_dask(nodes, partitions_of(values), name)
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
    if not (is_dask(mask) or isinstance(mask, Mapping | ByKey)):
        entries = [*mask] if isinstance(mask, Set) else as_column(as_pandas(mask))
        listed = as_index(entries.numpy(force=True) if isinstance(entries, Tensor) else entries)
        if not _holds_flags(listed):
            return pd.Series(True, np.unique(_rows_named(nodes, listed.unique(), name)))
    if is_dask(mask):  # Only the rows that it selects leave the workers.
        flags = as_column(_of_dask(nodes, partitions_of(mask).map(_without_false), name))
    else:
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


def _of_dask(nodes: NodeSource, parts: Parts, name: str) -> Any:
    """Where the index holds no keys, values are paired with the rows that they were made with."""
    column, given = _key_column(nodes), nodes.given
    if column is None or nodes.original is None:
        values = Table.of(parts)
    else:
        given, values = Table.together([partitions_of(nodes.original).item(column), parts])
    is_by_key = _names_keys(nodes, values.blank.index) or (column is None and not given.is_counted)
    if is_by_key or (found := _paired(values, given)) is None:
        return _by_index(nodes, joined(values.frames.map(_present).compute()), name)
    if given is nodes.given:
        return found
    found = found.sort_index()
    keys = as_index(given.take(found.index.to_numpy()))
    return found.set_axis(_rows_named(nodes, keys, name))


def _paired(values: Table, given: Table) -> Any:
    """Those ``values`` that are present, by the rows of ``given``, if they come from that table."""
    if values.is_counted and given.is_counted and len(values) == len(given):
        return present_rows(values)
    if len(values.sizes) != len(given.sizes):
        return None
    calls = zip(values.frames, given.indices, bounds_of(given.sizes), strict=False)
    found = Parts.run(_within, calls).compute()
    return None if any(part is None for part in found) else joined(found)


def _by_index(nodes: NodeSource, values: Any, name: str) -> Any:
    """Unnamed whole numbers may come from the table's own index, even if that holds no keys."""
    index, given, column = values.index, nodes.given, _key_column(nodes)
    if given.is_counted and len(index) == len(given) and only_counts(index) and index[0] == 0:
        return _present(values.reset_index(drop=True))
    whose = f"{name}'s index"
    are_whole = index.dtype.kind in "iu" and len(index) > 0 and index.min() >= 0
    has_own_index = (column is not None or given.is_counted) and not _names_keys(nodes, index)
    if not (are_whole and has_own_index and index.max() <= given.highest):
        return _present(values.set_axis(_rows_named(nodes, distinct(index, whose), whose)))
    if not given.is_numbered or (column is not None and _may_be_keys(nodes, values, name)):
        keys = "a dict" if column is None else f"a Series whose index is named {column!r}"
        raise ValueError(
            f"{whose} does not show which of feat's {len(given)} rows its {len(index)} are for. "
            f"Pass a column of the Dask table as it is, or pass the keys in {keys}."
        )
    return _present(values.set_axis(distinct(index, whose).rename(None)))


def _may_be_keys(nodes: NodeSource, values: Any, name: str) -> bool:
    """As in memory, a column that has a name was taken from the table."""
    if getattr(values, "name", True) is not None:
        return False
    rows = nodes.keys.rows_in_memory(values.index, name)
    return bool((rows >= 0).all() and (rows != values.index).any())


def _key_column(nodes: NodeSource) -> Any:
    name = nodes.keyed.blank.index.name
    return name if name in nodes.given.blank.columns else None


def _names_keys(nodes: NodeSource, index: pd.Index) -> bool:
    return index.name is not None and index.name == _key_column(nodes)


def _without_false(flags: Any) -> Any:
    return flags.where(flags.fillna(False).astype(bool))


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
