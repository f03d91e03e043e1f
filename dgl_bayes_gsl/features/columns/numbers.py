"""Numbers, flags, dates and durations."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from dgl_bayes_gsl.data.cells import is_missing, quantity_in, read_numbers
from dgl_bayes_gsl.data.notation import Notation, Quantity
from dgl_bayes_gsl.features.columns.base import Column

_YEARS = range(1800, 2101)


@dataclass(frozen=True)
class Numbers(Column):
    """A missing number counts as the ``median``. If the fit had any, a flag marks them too.

    Attributes:
        is_year: Whether the numbers are years of the calendar.
        notation: None unless the fit had them as text.
        n_strays: The cells of the fit that held another text, and counted as missing.
    """

    quantity: Quantity
    median: float
    marks_gaps: bool
    is_year: bool = False
    notation: Notation | None = None
    n_strays: int = 0

    @classmethod
    def fit(cls, values: pd.Series, table: str) -> Self | None:
        if (quantity := quantity_in(values)) is None:
            return None
        numbers, notation = read_numbers(values, quantity, table)
        present = numbers[~np.isnan(numbers)]
        is_year, n_gaps = quantity == "number" and are_years(present), len(numbers) - len(present)
        n_strays = n_gaps - int(is_missing(values).sum())
        median = float(np.median(present))
        return cls(values.name, quantity, median, n_gaps > 0, is_year, notation, n_strays)

    def numbers(self, values: pd.Series, table: str) -> np.ndarray:
        return read_numbers(values, self.quantity, table, self.notation)[0]

    def encode(self, values: pd.Series, table: str) -> np.ndarray:
        gaps = np.isnan(numbers := self.numbers(values, table))
        return np.column_stack([np.where(gaps, self.median, numbers), gaps][: self.width])

    def in_years(self, numbers: Any) -> Any:
        """Its encoded dates or years, as years since 1970."""
        if self.quantity == "date":
            return numbers / np.timedelta64(1, "Y").astype("m8[s]").astype(float)
        return numbers - np.datetime64(0, "Y").item().year

    @property
    def width(self) -> int:
        return 1 + self.marks_gaps

    @property
    def read_as(self) -> str:
        if self.notation is None:
            return f"{self.quantity}s"
        first = {"dmy": "day", "mdy": "month", "ymd": "year"}.get(self.notation.order or "")
        parts = {
            f"{self.quantity}s, from text": True,
            f" in {self.notation.unit!r}": self.notation.unit,
            " with decimal commas": self.notation.decimal == ",",
            f" with the {first} first": first,
            f", of which {self.n_strays} held none and count as missing": self.n_strays,
        }
        return "".join(part for part, applies in parts.items() if applies)


def are_years(numbers: np.ndarray) -> bool:
    return bool(np.isin(numbers, _YEARS).all())
