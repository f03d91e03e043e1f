"""Which column names a table's rows, and which columns hold such names."""

import re
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from dgl_bayes_gsl.cli.table import Table
from dgl_bayes_gsl.data.cells import as_texts, is_missing, quantity_in
from dgl_bayes_gsl.data.edge_ends import can_be_keys, named_side
from dgl_bayes_gsl.data.keys import check_exact, is_key_name, rows_among
from dgl_bayes_gsl.data.spelling import PLACEHOLDERS, folded, trimmed
from dgl_bayes_gsl.diagnostics.phrases import counted

# So many distinct values show what a column holds.
_SAMPLED = 500
# A column that is meant as the keys may have a few faults, which are then refused.
_NEARLY_ALL = 0.9
# Fewer codes are categories, and not the names of nodes.
_MANY_CODES = 20
_ID_WORDS = "id key code number no nr ref"


@dataclass(eq=False)
class Column:
    """What a column's name and values say about the nodes that it may name."""

    table: Table
    name: str

    def __str__(self) -> str:
        return f"{self.table.name}.{self.name}"

    @cached_property
    def distinct(self) -> pd.Index:
        """As text. There are none if the cells are flags, fractions or lists."""
        values = self.table.cells[self.name].dropna()
        if not can_be_keys(values):
            return pd.Index([], dtype=object)
        found = pd.Index(as_texts(values.drop_duplicates()).unique(), dtype=object).drop(
            "", "ignore"
        )
        texts = pd.Series([*map(trimmed, _sample(found))], dtype=object)
        return found[:0] if texts.str.fullmatch(r"-?\d*[.,]\d+").mean() > 0.5 else found

    @cached_property
    def keys(self) -> pd.Index:
        """``distinct``, and any values outside the sampled cells that others may refer to."""
        named = self.table.named
        if named is None or self.name not in named or self.distinct.empty:
            return self.distinct
        return self.distinct.append(pd.Index(as_texts(named[self.name]), dtype=object)).unique()

    @cached_property
    def is_quantity(self) -> bool:
        """Numbers and dates match another column's by chance."""
        return quantity_in(pd.Series(_sample(self.distinct), dtype=object)) is not None

    @cached_property
    def words(self) -> list[str]:
        return words_in(self.name)

    @property
    def stem(self) -> list[str]:
        """The words of its name, without such as "id"."""
        if self.words[:1] == ["id"]:
            return self.words[1:]
        return self.words[:-1] if {*self.words[-1:]} & {*words_in(_ID_WORDS)} else self.words

    @property
    def is_called_id(self) -> bool:
        return self.stem != self.words

    @property
    def is_called_key(self) -> bool:
        """Whether it is called "id" or the like, or after its own table."""
        return is_key_name(self.name) or "".join(self.stem) == "".join(words_in(self.table.name))

    @property
    def is_unique(self) -> bool:
        return self.is_nearly_unique and len(self.distinct) == len(self.table.cells)

    @property
    def is_nearly_unique(self) -> bool:
        least = max(1, int(_NEARLY_ALL * len(self.table.cells)))
        return len(self.distinct) >= least and self.name not in self.table.recurring

    @property
    def has_recurring_codes(self) -> bool:
        """Whether it seems to name nodes of some kind, each of which has several rows."""
        if self.is_nearly_unique or len(self.distinct) < 2:
            return False
        is_code = _sample(self.distinct).str.fullmatch(r"[^\s|;,]+")
        are_codes = len(self.distinct) > _MANY_CODES and is_code.all() and not self.is_quantity
        return self.is_called_id or bool(are_codes)

    def is_called_after(self, name: str) -> bool:
        """Whether "user", "user_id", "userid" and "from_user" name the table "users"."""
        whole = "".join(words_in(name))
        joined = words_in(re.sub("id$", "", "".join(self.stem)))
        return bool(whole) and whole in (*self.stem[-1:], "".join(self.stem), *joined)

    def is_called_like(self, key: "Column") -> bool:
        """Whether its name points to the table of this ``key``."""
        words, side = words_in(self.table.name), named_side(self.name)
        # So do "source" and "target" in a table such as "user_rated_movie".
        is_end = len(words) > 1 and len(self.stem) == 1
        if is_end and side is not None and [words[-side]] == words_in(key.table.name):
            return True
        return self.is_called_after(key.table.name) or (
            not is_key_name(key.name) and self.is_called_after(" ".join(key.stem))
        )

    def matches(self, key: "Column") -> bool:
        """Whether most of its values are such keys. A few unknown ones are another fault."""
        named = _sample(self.distinct)
        return len(named) > 0 and (rows_among(key.keys, named) >= 0).mean() > 0.5

    def refers_to(self, key: "Column") -> bool:
        return (not self.is_quantity or self.is_called_like(key)) and self.matches(key)


def words_in(name: str) -> list[str]:
    """In lower case, without digits, and without the endings in which a plural differs."""
    words = re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))
    return [re.sub(r"(?<=\w\w)(ie|[sey])+$", "", word.casefold()) for word in words]


def find_keys(
    columns: dict[Table, list[Column]], given: dict[Table, Column]
) -> dict[Table, Column]:
    """The key of each table that has one. The table to predict comes first."""
    keys, target = dict(given), next(iter(columns))

    def has_clear_key(table: Table) -> bool:
        return table is target or any(c.is_called_key and c.is_unique for c in columns[table])

    for table in sorted(columns, key=has_clear_key, reverse=True):
        others = [c for other in columns if other is not table for c in columns[other]]
        if table not in keys and (key := _key_among(columns[table], others, [*keys.values()])):
            keys[table] = key
    return keys


def _key_among(own: list[Column], others: list[Column], keys: list[Column]) -> Column | None:
    tables = {other.table.name for other in others}
    pointers = [other for other in others if not (other.is_called_key and other.is_nearly_unique)]

    def merits(column: Column) -> tuple[bool, ...]:
        is_named = any(other.refers_to(column) for other in pointers)
        # Otherwise a first column of amounts would be taken for keys.
        is_plain = not column.is_quantity or column.is_called_id
        is_first = column is own[0] and column.is_unique
        is_first = is_first and (is_plain or any(other.matches(column) for other in pointers))
        is_code = column.is_unique and column.is_called_id
        return is_named, column.is_called_key, is_first, is_code

    candidates = {
        column: merits(column)
        for column in own
        if column.is_nearly_unique
        and (column.is_called_key or not any(map(column.is_called_after, tables)))
        and not any(map(column.refers_to, keys))
    }
    best = max(candidates, key=candidates.__getitem__, default=None)
    return best if best and any(candidates[best]) else None


def keys_of(table: Table, column: str | None) -> pd.Index:
    """The names of the rows as text, or else their numbers."""
    if column is None:
        return pd.RangeIndex(len(table.cells))
    check_exact(table.cells[column], f"{table.source}'s column {column!r}")
    keys = as_texts(table.cells[column])
    remedy = "Give each row a key of its own, or name another column with --key."
    if len(gaps := keys[keys == ""]):
        raise ValueError(
            f"{table.source}, line {gaps.index[0]}: the key {column!r} is empty, as in "
            f"{counted(len(gaps), 'row')} in all. {remedy}"
        )
    if len(repeats := keys[keys.duplicated()]):
        raise ValueError(
            f"{table.source}, line {repeats.index[0]}: the key {column!r} is {repeats.iloc[0]!r}, "
            f"as on line {(keys == repeats.iloc[0]).idxmax()}. The file has "
            f"{counted(len(repeats), 'such repeat')}. {remedy}"
        )
    return pd.Index(keys, dtype=object, name=column)


def named_keys(values: pd.Series, keys: pd.Index | None) -> pd.Series:
    """As text, with NaN for an empty cell and for a word such as "NULL" that is no key."""
    texts = as_texts(values)
    words = pd.Index([t for t in texts.unique() if folded(t) in PLACEHOLDERS], dtype=object)
    words = words if keys is None else words[rows_among(keys, words) < 0]
    return texts.mask(is_missing(values) | texts.isin(words))


def _sample(values: pd.Index) -> pd.Index:
    return values[:: 1 + len(values) // _SAMPLED]
