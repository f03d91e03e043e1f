"""Find the two columns of an edge table that name the edges' ends."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import pandas as pd

from dgl_bayes_gsl.data.cells import quantity_in
from dgl_bayes_gsl.data.keys import rows_among
from dgl_bayes_gsl.data.nodes import as_index, is_positional

_WORDS = (
    {"src", "source", "from", "u", "head", "start", "origin", "sender", "caller", "citing"},
    {"dst", "dest", "destination", "target", "tgt", "to", "v", "tail", "end"}
    | {"receiver", "recipient", "callee", "cited"},
)
# So many rows show what a column holds.
_SAMPLED = 2000

Pair = tuple[int, int]


class Side(NamedTuple):
    """The type of node at one end, and whatever may be its keys: none, if it has no table."""

    name: str
    keys: list[pd.Index]


def find_ends(table: pd.DataFrame, sides: Sequence[Side], name: str) -> Pair:
    """The places of the source and the target: the first two, unless others must be meant."""
    check_shape(table, name)
    is_within = sides[0].name == sides[1].name
    if table.empty or (table.shape[1] == 2 and is_within):
        return 0, 1
    sample = table.iloc[:: 1 + len(table) // _SAMPLED]
    columns = {place: _as_keys(values) for place, (_, values) in enumerate(sample.items())}
    keyed = {place: values for place, values in columns.items() if values is not None}
    has_tables = all(side.keys for side in sides)
    if is_within and not has_tables and keyed:  # The ends should at least name each other.
        sides = [Side(sides[0].name, [_most_shared(table, keyed)])] * 2

    def pairs(sources: list[int], targets: list[int]) -> list[Pair]:
        return [(a, b) for a in sources for b in targets if a < b or (a > b and not is_within)]

    fitting = [[p for p, values in keyed.items() if _names(values, sides[0])]]
    fitting += fitting if is_within else [[p for p, v in keyed.items() if _names(v, sides[1])]]
    called = [
        [p for p in places if _is_called(table.columns[p], words, None if is_within else side.name)]
        for places, words, side in zip(fitting, _WORDS, sides, strict=True)
    ]
    if len(named := [(a, b) for a in called[0] for b in called[1] if a != b]) == 1:
        return (0, 1) if is_within and {*named[0]} == {0, 1} else named[0]
    likely = [
        [p for p in places if not _is_count(table.iloc[:, p], side)]
        for places, side in zip(fitting, sides, strict=True)
    ]
    found = pairs(*likely) or pairs(*fitting)
    if not found or (0, 1) in found:
        return 0, 1
    is_sure = has_tables or all(keyed[p].dtype.kind == "O" for p in found[0]) or {0, 1} - {*keyed}
    if len(found) == 1 and is_sure and (0, 1) not in pairs(*fitting):
        return found[0]
    options = table.columns[sorted({0, 1}.union(*found))].tolist()
    raise ValueError(
        f"{name} has the columns {options}, and it is not clear which two name the ends of its "
        f"{len(table)} edges. Call those 'source' and 'target'."
    )


def ends_first(table: pd.DataFrame, ends: Sequence[int]) -> pd.DataFrame:
    others = [place for place in range(table.shape[1]) if place not in ends]
    return table if tuple(ends) == (0, 1) else table.iloc[:, [*ends, *others]]


def check_shape(table: pd.DataFrame, name: str) -> None:
    n_rows, n_columns = table.shape
    is_adjacency = n_rows == n_columns > 3 and set(table.columns) == set(table.index)
    is_transposed = n_rows == 2 and n_columns > 3 and is_positional(table.columns)
    if n_columns < 2 or is_adjacency or is_transposed:
        raise ValueError(
            f"{name} has shape {table.shape}, but must have a row for each edge, and two columns "
            "that name its ends. Pass an adjacency as a SciPy matrix."
        )


def can_be_keys(values: pd.Series) -> bool:
    """Whether these cells, of which none is missing, are neither flags, fractions nor lists."""
    if values.empty or values.dtype.kind in "bc":
        return False
    if values.dtype.kind == "O":
        return all(map(pd.api.types.is_hashable, values.to_numpy(object)))
    return values.dtype.kind != "f" or not (values.to_numpy(float) % 1).any()


def _as_keys(values: pd.Series) -> pd.Index | None:
    values = values.dropna()
    return (
        as_index(values.astype(object)) if can_be_keys(values) and values.name != "weight" else None
    )


def _most_shared(table: pd.DataFrame, keyed: dict[int, pd.Index]) -> pd.Index:
    """The values of the first column of keys that shares any with another, or else of the first."""
    places = [place for place in keyed if quantity_in(keyed[place].to_series()) != "date"] or [
        *keyed
    ]
    for place in places:
        keys = as_index(table.iloc[:, place].dropna().astype(object).unique())
        if any(_names(keyed[other], Side("", [keys])) for other in places if other != place):
            return keys
    return keys[:0]


def _names(values: pd.Index, side: Side) -> bool:
    """Whether most of them are keys. A few may be unknown, which is another fault."""
    return not side.keys or any((rows_among(keys, values) >= 0).mean() > 0.5 for keys in side.keys)


def named_side(column: Any) -> int | None:
    """0 if a column is called like the edges' sources, and 1 if like their targets."""
    return next((side for side, words in enumerate(_WORDS) if _is_called(column, words, "")), None)


def _is_called(column: Any, words: set[str], node_type: str | None) -> bool:
    parts = {part.lower() for part in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", str(column))}
    return bool(parts & words) or str(node_type).lower().removesuffix("s") in parts


def _is_count(values: pd.Series, side: Side) -> bool:
    """Whether these may match keys by chance, as small numbers or as the edges' own numbers do."""
    numbered = [keys for keys in side.keys if keys.dtype.kind in "iuf"]
    if values.dtype.kind not in "iuf" or not numbered:
        return False
    is_serial = len(values) > 10 and bool((values.diff().iloc[1:] == 1).all())
    return is_serial or all(
        values.max() - keys.min() < (keys.max() - keys.min()) / 4 for keys in numbered
    )
