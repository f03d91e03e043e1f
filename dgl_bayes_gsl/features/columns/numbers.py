"""Numbers, flags, dates and durations."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from dgl_bayes_gsl.data.cells import Quantity, as_numbers, quantity_in
from dgl_bayes_gsl.features.columns.base import Column

_YEARS = range(1800, 2101)


@dataclass(frozen=True)
class Numbers(Column):
    """A missing number counts as the ``median``. If the fit had any, a flag marks them too.

    ``is_year`` says that the numbers are years of the calendar.
    """

    quantity: Quantity
    median: float
    marks_gaps: bool
    is_year: bool = False

    @classmethod
    def fit(cls, values: pd.Series, table: str) -> Self | None:
        if (quantity := quantity_in(values)) is None:
            return None
        numbers = as_numbers(values, quantity, table)
        present = numbers[~np.isnan(numbers)]
        is_year = quantity == "number" and bool(np.isin(present, _YEARS).all())
        has_gaps = len(present) < len(numbers)
        return cls(values.name, quantity, float(np.median(present)), has_gaps, is_year)

    def encode(self, values: pd.Series, table: str) -> np.ndarray:
        numbers = as_numbers(values, self.quantity, table)
        gaps = np.isnan(numbers)
        return np.column_stack([np.where(gaps, self.median, numbers), gaps][: self.width])

    def in_years(self, numbers: Any) -> Any:
        """Its encoded dates or years, as years since 1970."""
        if self.quantity == "date":
            return numbers / np.timedelta64(1, "Y").astype("m8[s]").astype(float)
        return numbers - np.datetime64(0, "Y").item().year

    @property
    def width(self) -> int:
        return 1 + self.marks_gaps
