"""Find the two columns of an edge table that name the edges' ends."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import pandas as pd

from dgl_bayes_gsl.data.cells import quantity_in
from dgl_bayes_gsl.data.keys import is_key_name, may_name_keys, rows_among, words_in
from dgl_bayes_gsl.data.nodes import as_index, is_positional

_PLAIN_WORDS = (
    {"src", "source", "sender", "caller", "citing", "payer"},
    {"dst", "dest", "target", "tgt", "receiver", "recipient", "callee", "cited", "payee"},
)
# The others name times and places as often as nodes.
_WORDS = (
    _PLAIN_WORDS[0] | {"from", "u", "head", "start", "origin"},
    _PLAIN_WORDS[1] | {"to", "v", "tail", "end", "destination"},
)
_TWINS = {("0", "1"), ("1", "2"), ("a", "b"), ("i", "j"), ("left", "right")}
# Columns whose fits to the keys differ by less than this are as likely to be ends.
_TOLERANCE = 0.05
# So many rows show what a column holds.
_SAMPLED = 2000

Pair = tuple[int, int]


class Side(NamedTuple):
    """The type of node at one end, and whatever may be its keys: none, if it has no table."""

    name: str
    keys: list[pd.Index]


def find_ends(table: pd.DataFrame, sides: Sequence[Side], name: str) -> Pair:
    """The places of the source and the target: the first two, unless others must be meant.

    The levels of the index have negative places, as if they stood before the columns.
    """
    check_shape(table, name)
    levels = [p for p in places_by_name(table).values() if p < 0 and _may_be_end(table, p, sides)]
    places = [*levels, *range(table.shape[1])]
    source, target = _among_columns(_at(table, places) if levels else table, sides, name)
    return places[source], places[target]


def _among_columns(table: pd.DataFrame, sides: Sequence[Side], name: str) -> Pair:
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

    fits = [{p: _fit(v, side) for p, v in keyed.items() if _names(v, side)} for side in sides]
    fitting = [[*places] for places in fits]
    likely = [
        [p for p in places if not _is_count(table.iloc[:, p], side)]
        for places, side in zip(fitting, sides, strict=True)
    ]
    found = pairs(*likely) or pairs(*fitting)

    def fit(pair: Pair) -> float:
        return min(own.get(place, 0) for own, place in zip(fits, pair, strict=True))

    # Names count, unless the first two columns fit the keys better than those that they suggest.
    tolerance, plain = _TOLERANCE + 3 / len(sample), _named(table, fitting, sides, _PLAIN_WORDS)
    named = _named(table, fitting, sides, _WORDS)
    named += [pair for pair in pairs(*fitting) if is_within and _are_twins(table.columns[[*pair]])]
    named = [pair for pair in dict.fromkeys(named) if fit(pair) >= fit((0, 1)) - tolerance]
    if len(plain) != 1 and (0, 1) in named:
        return 0, 1
    if len(chosen := plain if len(plain) == 1 else named) == 1:
        is_tied = (
            (0, 1) in found and min(chosen[0]) > 1 and fit(chosen[0]) < fit((0, 1)) + tolerance
        )
        if len(plain) == 1 or not is_tied:
            return (0, 1) if is_within and {*chosen[0]} == {0, 1} else chosen[0]
    rivals = [pair for pair in found if fit(pair) > max(fit((0, 1)) + tolerance, 1 - tolerance)]
    if not found or ((0, 1) in found and not (named or (rivals and has_tables))):
        return 0, 1
    is_sure = has_tables or all(keyed[p].dtype.kind == "O" for p in found[0]) or {0, 1} - {*keyed}
    is_numbered = is_key_name(table.columns[0]) and 0 not in likely[0]
    if len(found) == 1 and (is_numbered or (is_sure and (0, 1) not in pairs(*fitting))):
        return found[0]
    options = table.columns[sorted({0, 1}.union(*found))].tolist()
    raise ValueError(
        f"{name} has the columns {options}, and it is not clear which two name the ends of its "
        f"{len(table)} edges. Call those 'source' and 'target'."
    )


def ends_first(table: pd.DataFrame, ends: Sequence[int]) -> pd.DataFrame:
    others = [place for place in range(table.shape[1]) if place not in ends]
    return table if tuple(ends) == (0, 1) else _at(table, [*ends, *others])


def places_by_name(table: pd.DataFrame) -> dict[Any, int]:
    """Of the columns and of the index's levels. A plain index counts only if it has a name."""
    index, places = table.index, {}
    for level, name in enumerate(index.names):
        if name is not None or index.nlevels > 1:
            places[f"level_{level}" if name is None else name] = level - index.nlevels
    return places | {name: place for place, name in enumerate(table.columns)}


def _at(table: pd.DataFrame, places: list[int]) -> pd.DataFrame:
    if min(places) >= 0:
        return table.iloc[:, places]
    names = {place: name for name, place in places_by_name(table).items()}
    before = range(-table.index.nlevels, 0)
    levels = [
        pd.Series(table.index.get_level_values(k), name=names.get(p)) for k, p in enumerate(before)
    ]
    whole = pd.concat([table.reset_index(drop=True), *levels], axis=1)
    return whole.iloc[:, places].set_axis(table.index)


def _may_be_end(table: pd.DataFrame, level: int, sides: Sequence[Side]) -> bool:
    """Whether a level of the index is named as an end, or names nodes as well as the columns do."""
    sample = _at(table.iloc[:: 1 + len(table) // _SAMPLED], [level, *range(table.shape[1])[:2]])
    own, *others = (_as_keys(values) for _, values in sample.items())
    types = [None if sides[0].name == sides[1].name else side.name for side in sides]
    if len(others) < 2 or any(map(_is_called, [sample.columns[0]] * 2, _PLAIN_WORDS, types)):
        return True
    if own is None or quantity_in(own.to_series()) == "date":
        return False

    def fit(values: pd.Index | None) -> float:
        known = [side for side in sides if side.keys]
        return 0 if values is None else max((_fit(values, side) for side in known), default=1)

    if any(side.keys for side in sides) and not own.is_unique:
        return fit(own) > max(0.5, min(map(fit, others)) - _TOLERANCE)
    return fit(own) > 0.5 > min(map(fit, others)) or _are_twins(sample.columns[:2])


def check_shape(table: pd.DataFrame, name: str) -> None:
    n_rows, n_columns = table.shape
    is_adjacency = n_rows == n_columns > 3 and set(table.columns) == set(table.index)
    is_transposed = n_rows == 2 and n_columns > 3 and is_positional(table.columns)
    n_places = n_columns + sum(place < 0 for place in places_by_name(table).values())
    if n_places < 2 or is_adjacency or is_transposed:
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


def _fit(values: pd.Index, side: Side) -> float:
    """The share of them that are keys, times the share of numbered keys that lie in their range."""

    def fit(keys: pd.Index) -> float:
        found = values[rows_among(keys, values) >= 0]
        are_numbers = {keys.dtype.kind, found.dtype.kind} <= {*"iuf"}
        reach = ((keys >= found.min()) & (keys <= found.max())).mean() if are_numbers else 1
        return float(reach * len(found) / len(values))

    return max(map(fit, side.keys), default=1)


def _named(
    table: pd.DataFrame, places: list[list[int]], sides: Sequence[Side], words: Sequence[set[str]]
) -> list[Pair]:
    """The pairs among these ``places`` whose names hold the ``words`` or the types of node."""
    is_within = sides[0].name == sides[1].name
    sources, targets = (
        [p for p in own if _is_called(table.columns[p], part, None if is_within else side.name)]
        or (own if len(own) == 1 and not is_within else [])
        for own, part, side in zip(places, words, sides, strict=True)
    )
    return [(a, b) for a in sources for b in targets if a != b]


def _is_called(column: Any, words: set[str], node_type: str | None) -> bool:
    parts = {*words_in(column)}
    return bool(parts & words) or str(node_type).lower().removesuffix("s") in parts


def _are_twins(columns: pd.Index) -> bool:
    """Whether two names differ only as "node1" and "node2" or "user_a" and "user_b" do."""
    first, second = map(words_in, columns)
    changes = [pair for pair in zip(first, second, strict=False) if pair[0] != pair[1]]
    return len(first) == len(second) > 1 and len(changes) == 1 and changes[0] in _TWINS


def _is_count(values: pd.Series, side: Side) -> bool:
    """Whether these may match keys by chance, as small numbers or as the edges' own numbers do."""
    numbered = [keys for keys in side.keys if keys.dtype.kind in "iuf"]
    if not side.keys:
        return may_name_keys(values.name) and len(values) > 10 and values.is_unique
    if values.dtype.kind not in "iuf" or not numbered:
        return False
    is_serial = len(values) > 10 and bool((values.diff().iloc[1:] == 1).all())
    return is_serial or all(
        values.max() - keys.min() < (keys.max() - keys.min()) / 4 for keys in numbered
    )
