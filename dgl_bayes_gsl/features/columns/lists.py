"""Several values a cell: a list of items, a text such as "Comedy|Drama", or a vector."""

import numbers
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import CountVectorizer

from dgl_bayes_gsl.data.cells import is_missing
from dgl_bayes_gsl.data.spelling import folded
from dgl_bayes_gsl.features.columns.base import Column, recurring

_SEPARATORS = "|;,"
_CONTAINERS = list, set, frozenset, tuple, np.ndarray


@dataclass(frozen=True)
class Lists(Column):
    """A flag for each of the ``items``, or the entries of vectors that all have one ``length``.

    A cell that is a text is split at ``separator``, and so may stand for a list in a later table.
    """

    items: list[str]
    separator: str
    length: int = 0

    @classmethod
    def fit(cls, values: pd.Series, table: str) -> Self | None:
        if values.dtype.kind != "O" or isinstance(values.dtype, pd.CategoricalDtype):
            return None
        cells = values[~is_missing(values)].tolist()
        if cells and isinstance(_as_vector(cells[0]), list):
            vectors = [*map(_as_vector, cells)]
            if all(isinstance(cell, list) for cell in vectors) and _are_vectors(vectors):
                cells = vectors
        if any(isinstance(cell, _CONTAINERS) for cell in cells):
            if not all(isinstance(cell, (*_CONTAINERS, str)) for cell in cells):
                return None
            if _are_vectors(cells):
                return cls(values.name, [], _SEPARATORS[0], len(cells[0]))
            separator: str | None = _SEPARATORS[0]
        else:
            separator = next((sign for sign in _SEPARATORS if _joins_items(cells, sign)), None)
        if separator is None:
            return None
        items = recurring(item for cell in cells for item in _items(cell, separator))
        return cls(values.name, items, separator)

    def encode(self, values: pd.Series, table: str) -> Any:
        cells = values.astype(object).mask(is_missing(values), "")
        if not self.length:
            split = CountVectorizer(analyzer=self._split, vocabulary=self.items)
            return split.transform(cells)
        is_given = [not isinstance(cell, str) or cell != "" for cell in cells]
        given, vectors = [*map(_as_vector, cells[is_given])], np.zeros((len(cells), self.length))
        if wrong := sum(np.shape(cell) != (self.length,) for cell in given):
            raise ValueError(
                f"{table} must hold {self.length} numbers a cell in column {self.name!r}, as in "
                f"the fit, but {wrong} rows do not."
            )
        vectors[is_given] = np.nan_to_num(np.array(given, float).reshape(-1, self.length))
        return vectors

    @property
    def width(self) -> int:
        return self.length or len(self.items)

    @property
    def read_as(self) -> str:
        kind = "vectors" if self.length else "lists"
        return kind if self.width else "left out, as no item recurs"

    def _split(self, cell: Any) -> set[str]:
        return _items(cell, self.separator)


def _items(cell: Any, separator: str) -> set[str]:
    """A list that was written into a file keeps its brackets and quotes, which are dropped."""
    parts = cell.split(separator) if isinstance(cell, str) else cell
    parts = parts if isinstance(parts, _CONTAINERS) else [parts]
    return {folded(part).strip(" \t[]'\"") for part in parts} - {""}


def _as_vector(cell: Any) -> Any:
    """The numbers in a text such as "[0.1, 0.2]". Any other cell is left alone."""
    if isinstance(cell, str) and (found := re.fullmatch(r"\s*[\[({](.*)[\])}]\s*", cell, re.S)):
        with suppress(ValueError):
            return [float(part) for part in found[1].replace(",", " ").split()]
    return cell


def _are_vectors(cells: list[Any]) -> bool:
    """Whole numbers are taken for codes, and so for items."""
    if len({len(cell) for cell in cells}) > 1 or any(isinstance(c, str | set) for c in cells):
        return False
    entries = [entry for cell in cells[:: 1 + len(cells) // 100] for entry in cell]
    return all(isinstance(x, numbers.Real) for x in entries) and any(x % 1 > 0 for x in entries)


def _joins_items(cells: list[Any], separator: str) -> bool:
    """Whether the parts between separators recur far more than the cells, as prose's do not."""
    if not all(isinstance(cell, str) for cell in cells):
        return False
    distinct = set(cells)
    joined = [cell for cell in distinct if separator in cell]
    if 2 * len(joined) < len(distinct) and separator != _SEPARATORS[0]:
        return False
    parts = [item for cell in distinct for item in _items(cell, separator)]
    # In "1,234" and "2,5" the sign is part of a number.
    is_numeric = separator == "," and all(part.strip("-+.").isdigit() for part in parts)
    is_shared = 2 * len(set(parts)) <= len(parts) or separator == _SEPARATORS[0]
    return bool(joined) and is_shared and not is_numeric and 2 * len(joined) > len(distinct) // 5
