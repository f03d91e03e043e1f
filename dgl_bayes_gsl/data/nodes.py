"""How the user names nodes: by row, or by key."""

from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from dgl_bayes_gsl.checks import as_tensor
from dgl_bayes_gsl.data.frames import as_pandas, in_library, library_of_frame, native
from dgl_bayes_gsl.data.keys import check_exact, rows_among
from dgl_bayes_gsl.data.targets import as_node_ids, is_mask


@dataclass(frozen=True)
class ByKey:
    """Values whose index is known to name nodes, as a dict's keys do."""

    table: pd.DataFrame


@dataclass(frozen=True)
class Nodes:
    """Lines values up with the rows, and names the rows of results.

    Attributes:
        keys: The nodes' names. Without them results are arrays, and name a node by its row.
        aliases: A NetworkX graph's nodes, by which a Series or a dict may name the rows too.
        index: The table's own index, if a column holds the keys.
        library: The table's, unless that is pandas.
        added: How many of the last nodes only the edges named.
        by_key: Whether an unnamed index that fits both ``keys`` and ``index`` means the keys.
    """

    count: int
    keys: pd.Index | None = None
    aliases: pd.Index | None = None
    index: pd.Index | None = None
    library: str | None = None
    added: int = 0
    by_key: bool | None = None

    @property
    def names(self) -> pd.Index:
        """The keys or else the row numbers."""
        return pd.RangeIndex(self.count) if self.keys is None else self.keys

    @property
    def key_column(self) -> Any:
        return None if self.index is None else self.names.name

    def at(self, rows: Tensor) -> Any:
        """What results call these rows."""
        places = rows.numpy(force=True)
        return places if self.keys is None else self.keys[places]

    def named(self, values: Any, columns: Any = None, name: str | None = None) -> Any:
        """An array or, if there are keys, a column or a table of the user's own kind."""
        values = values.numpy() if isinstance(values, Tensor) else values
        if self.keys is None:
            return values
        index = self.keys if self.index is None else self.index
        if values.ndim == 1:
            result = pd.Series(values, index, name=name)
        else:
            result = pd.DataFrame(values, index, columns)
        return result if self.library is None else in_library(result, self.library)

    def aligned(self, values: Any, name: str) -> Any:
        """A Series, DataFrame or dict in the rows' order, missing where it lacks a node."""
        if library_of_frame(values):  # It has no index, so it follows the rows.
            return self._padded(as_pandas(values))
        values = _from_view(as_pandas(values))
        is_dict = isinstance(values, Mapping | ByKey)
        if isinstance(values, Mapping):
            values = pd.Series(list(values.values()), as_index(values))
        values = as_column(values.table) if isinstance(values, ByKey) else values
        if not isinstance(values, pd.Series | pd.DataFrame):
            return self._padded(values)
        index, whose = values.index, f"{name}'s index"
        keys = self._keys_for(index)
        if not is_dict and self._is_own(values, name):
            if self._is_whole(index):
                return self._padded(values.reset_index(drop=True))
            keys = distinct(self.index, "feat's index")
        elif keys is not self.keys and len(index) == self.count and not is_dict:
            is_known = index.isin(keys).all() and index.is_unique
            if keys is not self.aliases and not is_known:
                return values  # Its index is of no use, as that of a plain array's table.
            if is_known and is_positional(index) != is_positional(keys):
                raise ValueError(
                    f"{whose} is in another order than the rows, and feat has no index to say "
                    f"which order counts. Pass dict({name}) to match it by its index, or "
                    f"{name}.to_numpy() if it is in the order of the rows."
                )
        rows = rows_of(distinct(index, whose), keys, whose)
        if len(rows.unique()) < len(rows):
            raise ValueError(f"{whose} spells {len(rows) - len(rows.unique())} of its keys twice.")
        # Integers must not turn into floats beside the gaps.
        values = values if len(rows) == self.count else values.astype(object)
        return values.set_axis(rows.numpy()).reindex(range(self.count))

    def selected(self, mask: Any, name: str) -> Tensor:
        """The ascending rows under flags, or of the nodes that are listed."""
        is_masked = isinstance(mask, np.ma.MaskedArray) and np.ma.is_masked(mask)
        if is_masked or (isinstance(mask, Tensor) and self.keys is None):
            return as_node_ids(mask, self.count, name)
        mask = list(mask) if isinstance(mask, Set) else mask  # NetworkX's nodes are a mapping too.
        mask = as_column(as_pandas(mask).to_numpy() if library_of_frame(mask) else mask)
        if isinstance(mask, Mapping) or (isinstance(mask, pd.Series) and _holds_flags(mask)):
            mask = as_floats(self.aligned(mask, name), name).fillna(0)
        elif isinstance(mask, list | tuple | range | Set) or getattr(mask, "ndim", 0) == 1:
            mask = self._listed(mask, name)
        return as_node_ids(mask, self.count, name)

    def _listed(self, mask: Any, name: str) -> Any:
        entries = as_index(mask.numpy(force=True) if isinstance(mask, Tensor) else mask)
        if entries.inferred_type == "boolean":
            return self._padded(entries.to_series()).astype(float).fillna(0).to_numpy(bool)
        if entries.dtype.kind in "iuf":
            numbers = as_tensor(entries.to_numpy(), name)
            if self.keys is None or is_mask(numbers, self.count):
                return numbers
        return self.rows_named(entries, name)

    def rows_named(self, keys: pd.Index, name: str) -> Tensor:
        return rows_of(keys, self._keys_for(keys), name)

    def _padded(self, values: Any) -> Any:
        """Values for the table's own rows, followed by gaps for the ``added`` nodes."""
        if not (
            self.added and hasattr(values, "__len__") and len(values) == self.count - self.added
        ):
            return values
        table = pd.DataFrame(values.numpy(force=True) if isinstance(values, Tensor) else values)
        return as_column(table.astype(object).reset_index(drop=True).reindex(range(self.count)))

    def fits_both(self, index: pd.Index) -> bool:
        """Whether ``index`` names some rows by the table's own index, and others by their keys."""
        if self.index is None or self._is_whole(index) or not index.isin(self.index).all():
            return False
        rows = rows_among(self.names, as_index(index))
        return bool((rows >= 0).all() and (self.index[rows] != index).any())

    def _is_whole(self, index: pd.Index) -> bool:
        return self.index is not None and self.index[: self.count - self.added].equals(index)

    def _is_own(self, values: pd.Series | pd.DataFrame, name: str) -> bool:
        """Whether their index comes from the table's own, and not from its column of keys."""
        index = values.index
        if self.index is None or (index.name is not None and index.name == self.key_column):
            return False
        if not self.fits_both(index):
            return bool(index.isin(self.index).all())
        if index.name is not None:
            return bool(index.name == self.index.name)
        if self.by_key is not None:
            return not self.by_key
        # A column keeps its name when it is taken from a table, and keys keep theirs as an index.
        if isinstance(values, pd.DataFrame) or values.name is not None:
            return True
        raise ValueError(
            f"{name}'s index could name its {len(index)} rows by feat's index, or others by feat's "
            f"column {self.key_column!r}. Pass {name}.rename_axis({self.key_column!r}) if it holds "
            f"those keys, or else {name}.reindex(feat.index)."
        )

    def _keys_for(self, index: pd.Index) -> pd.Index:
        """The aliases if ``index`` uses them, and else the keys or the row numbers."""
        keys = self.names
        if self.aliases is None:
            return keys
        is_alias = index.isin(self.aliases)
        uses_aliases = is_alias.all() or (is_alias.any() and not index.isin(keys).all())
        return self.aliases if uses_aliases else keys


def _from_view(values: Any) -> Any:
    """NetworkX's ``G.nodes(data="club")`` and ``G.degree`` as dicts."""
    is_view = type(values).__module__.startswith("networkx") and isinstance(values, Iterable)
    return dict(values) if is_view else values


def as_column(values: Any) -> Any:
    """A DataFrame of one column as a Series."""
    is_column = isinstance(values, pd.DataFrame) and values.shape[1] == 1
    return values.iloc[:, 0] if is_column else values


def as_index(keys: Iterable[Any]) -> pd.Index:
    """In which a tuple is one key."""
    listed: Any = native(keys) if hasattr(keys, "dtype") else list(keys)
    if getattr(listed, "dtype", None) == np.float16:  # No index holds those.
        listed = listed.astype(float)
    return pd.Index(listed, tupleize_cols=False).to_flat_index().infer_objects()


def sorted_distinct(values: pd.Series) -> pd.Index:
    """Those that are not missing. Values that cannot be compared are sorted as text."""
    found = values.dropna().astype(object).unique().tolist()
    try:
        return as_index(sorted(found))
    except TypeError:
        return as_index(sorted(found, key=lambda value: (type(value).__name__, str(value))))


def rows_of(named: Any, keys: pd.Index, name: str, advice: str = "") -> Tensor:
    rows = rows_or_gaps(named := as_index(named), keys, name)
    if (rows < 0).any():
        advice = (
            f" They are named by feat's index if it has one, and begin with {keys[:3].tolist()}."
            + advice
        )
        unknown = named[rows < 0]
        raise unknown_keys(name, first(unknown), len(unknown), len(rows), len(keys), advice)
    return torch.tensor(rows, dtype=torch.long)


def unknown_keys(
    name: str, example: Any, count: int, n_rows: int, n_nodes: int, advice: str = ""
) -> ValueError:
    return ValueError(
        f"{name} names {example!r}, which is not among the {n_nodes} nodes ({count} of its "
        f"{n_rows} rows name none).{advice}"
    )


def rows_or_gaps(named: pd.Index, keys: pd.Index, name: str) -> np.ndarray:
    """With -1 for a name that is no key."""
    if named.dtype.kind != keys.dtype.kind:
        check_exact(named, name)
        check_exact(keys, "feat's index")
    return rows_among(keys, named)


def distinct(index: pd.Index, name: str) -> pd.Index:
    if index.to_flat_index().hasnans:
        raise ValueError(f"{name} has a missing key.")
    if len(repeats := index[index.duplicated()]):
        check_exact(index, name)
        raise ValueError(
            f"{name} repeats the key {first(repeats)!r}: {len(repeats)} rows are repeats."
        )
    return index


def is_positional(keys: pd.Index) -> bool:
    """Whether they only count the rows."""
    return keys.dtype.kind in "iu" and np.array_equal(keys.to_numpy(), np.arange(len(keys)))


def first(keys: pd.Index) -> Any:
    """As a plain value, for a message."""
    return keys[:1].tolist()[0]


def as_floats(values: pd.Series, name: str) -> pd.Series:
    try:
        return values.astype(object).where(values.notna(), np.nan).astype(float)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must hold numbers. {error}") from error


def _holds_flags(mask: pd.Series) -> bool:
    """A Series may list nodes instead, but two of them or fewer could be the nodes 0 and 1."""
    present = mask.dropna()
    is_boolean = pd.api.types.infer_dtype(present) == "boolean"
    return is_boolean or (len(mask) > 2 and bool(present.isin([0, 1]).all()))
