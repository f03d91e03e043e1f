"""The shape of a column's encoder."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import pandas as pd

# A column keeps only the commonest of its categories, items or words.
_MAX_TERMS = 8000
#: A column with more terms is reduced to its leading directions, and others keep one flag a term.
FEW_TERMS = 32


@dataclass(frozen=True)
class Column(ABC):
    """Turns one column into numbers, in the same way at the fit and ever after.

    A subclass is a frozen dataclass whose fields are plain data, so that a file can hold it.
    """

    name: Any

    @classmethod
    @abstractmethod
    def fit(cls, values: pd.Series, table: str) -> Self | None:
        """The encoder of these cells, or None if they are of another kind.

        ``table`` is what errors call the table.
        """

    @abstractmethod
    def encode(self, values: pd.Series, table: str) -> Any:
        """A dense or sparse matrix with a row for each cell and ``width`` columns."""

    @property
    @abstractmethod
    def width(self) -> int:
        """The number of columns that it makes. With 0, later tables need not have it."""

    @property
    def read_as(self) -> str:
        """For the report, which prints it if a comma adds what was converted or left out."""
        return type(self).__name__.lower()

    @property
    def is_wide(self) -> bool:
        """Whether it forms a group of features of its own."""
        return self.width > FEW_TERMS


def recurring(terms: Iterable[str]) -> list[str]:
    """The commonest terms in order. One that occurs only once says nothing about other rows."""
    counts = sorted(Counter(terms).items(), key=lambda entry: (-entry[1], entry[0]))
    return sorted(term for term, count in counts[:_MAX_TERMS] if count > 1)
