"""What the fit saw of a column, by which a later one that is emptied or rescaled is refused."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from dgl_bayes_gsl.data.cells import as_texts, is_missing
from dgl_bayes_gsl.data.spelling import PLACEHOLDERS, folded
from dgl_bayes_gsl.features.columns import Categories, Column, Numbers
from dgl_bayes_gsl.features.columns.base import recurring
from dgl_bayes_gsl.features.columns.numbers import are_years

# Fewer rows may be unusual by chance or by choice.
_LEAST_ROWS = 20
# A column is emptied if this share is left of the cells that the fit could use.
_LEFT_SHARE = 0.1
# Typical sizes that differ by this factor are in other units.
_OTHER_UNIT = 8
# A column runs on if it has this rank correlation with the dates, or else with the rows' order.
_WITH_DATES, _WITH_ROWS = 0.3, 0.9


@dataclass(frozen=True)
class Profile:
    """Any part of the fit's own rows passes, unless it was picked for being extreme or empty.

    Attributes:
        filled: The share of the cells that had a value.
        known: The share of those values that the encoder knows.
        ends: The 1st and the 99th percentile. It is empty unless those are numbers that differ.
        sizes: The least, the 5th, 50th and 95th percentile, and the greatest size but 0.
        has_zeros: Whether 0 was a usual value.
        runs_on: Whether it rose or fell with time, as a running total does.
    """

    filled: float
    known: float = 1.0
    ends: tuple[float, ...] = ()
    sizes: tuple[float, ...] = ()
    has_zeros: bool = True
    runs_on: bool = False

    @classmethod
    def of(
        cls,
        column: Column,
        values: pd.Series,
        table: str,
        is_time: bool,
        dates: np.ndarray | None = None,
    ) -> Self | None:
        """Dates move on, as does a table's time in any form, so those keep no range."""
        present = _present(column, values, table)
        if len(present) < _LEAST_ROWS:
            return None
        filled = len(present) / len(values)
        if isinstance(column, Categories):
            return cls(filled, float((column.places(present) >= 0).mean()))
        if not isinstance(column, Numbers) or column.quantity == "date" or is_time:
            return cls(filled)
        ends = np.quantile(present, [0.01, 0.99]).tolist()
        if ends[0] == ends[1]:
            return cls(filled)
        sizes = np.quantile(present[present != 0].abs(), [0, 0.05, 0.5, 0.95, 1]).tolist()
        has_zeros = bool((present == 0).mean() > 0.01)
        runs_on = _trend(present, np.arange(len(values))) > _WITH_ROWS or (
            dates is not None and _trend(present, dates) > _WITH_DATES
        )
        return cls(filled, 1.0, tuple(ends), tuple(sizes), has_zeros, runs_on)

    def check(self, column: Column, values: pd.Series, table: str) -> None:
        if len(values) < _LEAST_ROWS:
            return
        present, fault = _present(column, values, table), None
        if self.filled >= 0.5 and len(present) < _LEFT_SHARE * self.filled * len(values):
            fault = f"is empty in {len(values) - len(present)} of {len(values)} rows, unlike"
        elif len(present) >= _LEAST_ROWS and isinstance(column, Categories):
            fault = self._recoded(column, present)
        elif len(present) >= _LEAST_ROWS and self.ends:
            fault = self._rescaled(present.to_numpy())
        if fault:
            raise ValueError(
                f"{table}'s column {column.name!r} {fault} the fit's. Give it as the fit had it, "
                "or fit again on such a table or without that column."
            )

    def _recoded(self, column: Categories, present: pd.Series) -> str | None:
        others = present[column.places(present) < 0]
        is_lost = len(present) - len(others) < _LEFT_SHARE * self.known * len(present)
        # New categories may well fill a table, as new shops or campaigns do. Numbers in place of
        # words, or words in place of numbers, are another coding of the old ones.
        new = recurring(as_texts(others))
        is_recoded = len(new) > 1 and _are_numbers(new) != _are_numbers(column.categories)
        is_blank = bool(new) and {*map(folded, new)} <= PLACEHOLDERS
        if self.known >= 0.5 and is_lost and (is_recoded or is_blank):
            return f"has {len(others)} rows of categories such as {others.tolist()[0]!r}, none of"
        return None

    def _rescaled(self, numbers: np.ndarray) -> str | None:
        (low, high), (least, small, usual, large, greatest) = self.ends, self.sizes
        if not numbers.any():
            return None if self.has_zeros else f"is 0 in all {len(numbers)} rows, unlike"
        start, end = np.quantile(numbers, [0.01, 0.99])
        # Counters, such as serial numbers or Unix times, rise at their old pace.
        is_counted = not (numbers % 1).any() and start >= low and end - start <= 1.5 * (high - low)
        if is_counted or (are_years(numbers) and are_years(np.round(self.ends))):
            return None
        is_far = np.abs(numbers - (low + high) / 2) > high - low
        lower, middle, upper = np.quantile(np.abs(numbers[numbers != 0]), [0.1, 0.5, 0.9])
        has_grown = middle > max(_OTHER_UNIT * usual, large) and upper > greatest
        has_shrunk = middle < min(usual / _OTHER_UNIT, small) and lower < least
        is_rescaled = (has_grown or has_shrunk) and np.count_nonzero(numbers) >= _LEAST_ROWS
        if (
            self.runs_on
            and not has_shrunk
            and max(end - start, (end - high) / 3) <= _OTHER_UNIT * (high - low)
        ):
            return None
        if is_far.mean() > 0.5 or is_rescaled:
            return (
                f"seems to be in another unit: its {len(numbers)} rows run from {start:.3g} to "
                f"{end:.3g}, against {low:.3g} to {high:.3g} for"
            )
        return None


def _trend(present: pd.Series, times: np.ndarray) -> float:
    """The size of their rank correlation."""
    ranks = pd.DataFrame({"value": present, "time": times[present.index]}).dropna().rank()
    return abs(float(ranks.corr().iloc[0, 1]))


def _are_numbers(texts: list[str]) -> bool:
    return all(text.lstrip("-").isdigit() for text in texts if text)


def _present(column: Column, values: pd.Series, table: str) -> pd.Series:
    if isinstance(column, Numbers):
        return pd.Series(column.numbers(values, table)).dropna()
    return values[~is_missing(values)]
