"""How one column writes its numbers or dates as text. The fit decides that once."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
import pandas as pd

from dgl_bayes_gsl.data import written_dates
from dgl_bayes_gsl.data.spelling import PLACEHOLDERS, trimmed
from dgl_bayes_gsl.data.written_numbers import MEASURE, likely_mark, read_number

Quantity = Literal["number", "date", "duration"]

# So many distinct texts show what a column holds.
_SAMPLED = 500
# Beside so many distinct values, this share of other texts are strays and not categories.
_MANY_VALUES, _STRAY_SHARE = 8, 0.25
_FLAGS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}


@dataclass(frozen=True)
class Notation:
    """A field that is None was not needed so far, and is decided by the first table that needs it.

    Attributes:
        decimal: The decimal mark.
        unit: What the numbers are followed or preceded by, if they are.
        order: Of a date's fields, such as "dmy".
        first_year: The earliest year that two digits stand for.
        strays: The recurring texts of the fit that were no values, and so count as missing.
    """

    decimal: str | None = None
    unit: str | None = None
    order: str | None = None
    first_year: int | None = None
    strays: tuple[str, ...] = ()

    def read(self, cells: pd.Series, quantity: Quantity, column: str) -> tuple[np.ndarray, Self]:
        """The texts' values, with NaN for stray words, and this notation with what they decided.

        ``column`` is what errors call them.
        """
        places, distinct = pd.factorize(cells)
        counts = pd.Series(np.bincount(places), [*map(trimmed, distinct)], dtype=int)
        if quantity == "duration":
            values, found = _durations(counts.index), self
        else:
            values, found = (self._numbers if quantity == "number" else self._dates)(counts, column)
        strays = counts[np.isnan(values)].rename(str.casefold)
        return values[places], replace(found, strays=tuple(sorted(strays.index[strays > 1])))

    def are_expected(self, strays: pd.Series) -> np.ndarray:
        """Flags for the texts that are known to stand for no value."""
        known = PLACEHOLDERS | {*self.strays}
        return strays.isin(
            [t for t in strays.unique() if trimmed(t).casefold() in known]
        ).to_numpy()

    def _numbers(self, counts: pd.Series, column: str) -> tuple[np.ndarray, Self]:
        texts = counts.index.tolist()
        if all(text.casefold() in _FLAGS for text in texts):
            return np.array([_FLAGS[text.casefold()] for text in texts]), self
        point, comma, units = map(np.array, zip(*map(read_number, texts), strict=True))
        is_number = ~(np.isnan(point) & np.isnan(comma))
        named = counts[is_number & (units != "")].groupby(units[is_number & (units != "")]).sum()
        unit = self.unit or (str(named.idxmax()) if len(named) else None)
        is_other = is_number & (units != "") & (units != unit)
        if is_other.any() and (self.unit or any(map(MEASURE.fullmatch, units[is_other]))):
            raise ValueError(
                f"{column} is in {unit!r}, but {counts[is_other].sum()} rows are in another unit, "
                f"such as {counts.index[is_other][0]!r}. Convert them to numbers in one unit."
            )
        readings = {".": np.where(is_other, np.nan, point), ",": np.where(is_other, np.nan, comma)}
        likely = likely_mark(counts.index[is_number].tolist())
        values, mark = _decided(readings, self.decimal, likely, counts, column, "decimal mark")
        return values, replace(self, decimal=mark, unit=unit)

    def _dates(self, counts: pd.Series, column: str) -> tuple[np.ndarray, Self]:
        dates = [written_dates.read_date(text.casefold()) for text in counts.index]
        is_open = [date is not None and not date.is_settled for date in dates]
        open_dates = [date for date in dates if date and not date.is_settled]
        orders, likely = ["dmy", "mdy"], None
        if open_dates:
            likely = written_dates.likely_order(open_dates, counts.index[is_open].tolist())
            if self.order == "ymd" or (
                not self.order and written_dates.starts_with_year(open_dates)
            ):
                orders = ["ymd"]
        start = self.first_year or written_dates.first_year_of([*filter(None, dates)], orders[0])
        readings = {
            order: np.array([date.value(order, start) if date else np.nan for date in dates])
            for order in orders
        }
        values, order = _decided(
            readings, self.order, likely, counts, column, "order of day and month"
        )
        order = "ymd" if orders == ["ymd"] else order
        return values, replace(self, order=order, first_year=start)


def written_quantity(cells: pd.Series) -> Quantity | None:
    """What these texts measure, but for a few stray words; or None if they are no values."""
    distinct = cells.unique()
    # Sorted, so that the order of the rows does not matter.
    sample = sorted(distinct)[:: 1 + len(distinct) // _SAMPLED]
    texts = [text for text in {*map(trimmed, sample)} if text.casefold() not in PLACEHOLDERS]
    dates = [written_dates.read_date(text.casefold()) for text in texts]
    counts: dict[Quantity, int] = {
        "date": 0 if written_dates.lack_years(texts) else sum(map(_is_date, filter(None, dates))),
        "duration": int(np.isfinite(_durations(texts)).sum()),
        "number": 0 if _are_codes(texts, len(distinct), len(cells)) else _count_numbers(texts),
    }
    quantity = max(counts, key=lambda kind: counts[kind])
    count = counts[quantity]
    is_mostly = count >= _MANY_VALUES and len(texts) - count <= _STRAY_SHARE * len(texts)
    return quantity if count and (count == len(texts) or is_mostly) else None


def _decided(
    readings: dict[str, np.ndarray],
    kept: str | None,
    likely: str | None,
    counts: pd.Series,
    column: str,
    what: str,
) -> tuple[np.ndarray, str | None]:
    """Each text's value, and the choice among at most two ``readings`` that it took.

    Texts that allow one reading settle it for those that allow both.
    """
    first, last = ([*readings.values()][place] for place in (0, -1))
    is_open = np.abs(first - last) > 0
    settled = {
        name: counts.index[is_only]
        for name, own, other in zip(readings, (first, last), (last, first), strict=False)
        if (is_only := ~np.isnan(own) & np.isnan(other)).any()
    }
    choices = {*settled, kept} - {None}
    choice = kept or (next(iter(settled)) if len(settled) == 1 else None)
    if is_open.any() and (len(choices) > 1 or not (choice := choice or likely)):
        others = " and ".join(repr(texts[0]) for name, texts in settled.items() if name != kept)
        cause = f"{others} differs from the fit in" if kept else f"{others} differ in"
        raise ValueError(
            f"{column} has {counts[is_open].sum()} rows that can be read in two ways, such as "
            f"{counts.index[is_open][0]!r}, and {cause if others else 'no row shows'} the "
            f"{what}. Convert the column with pandas.to_datetime or to_numeric."
        )
    values = np.where(np.isnan(first), last, first)
    return (np.where(is_open, readings[choice], values) if choice else values), choice


def _is_date(date: written_dates.Written) -> bool:
    return any(not np.isnan(date.value(order, 2000)) for order in ("dmy", "mdy", "ymd"))


def _durations(texts: list[str] | pd.Index) -> np.ndarray:
    return np.array([written_dates.read_duration(text.casefold()) for text in texts], float)


def _count_numbers(texts: list[str]) -> int:
    """Those in one unit or in known ones, since "12A" and "3F" are seats."""
    numbers = [n for n in map(read_number, texts) if not np.isnan(n[:2]).all()]
    units = Counter(number.unit for number in numbers)
    measured = sum(count for unit, count in units.items() if not unit or MEASURE.fullmatch(unit))
    return max([measured, *units.values()])


def _are_codes(texts: list[str], n_distinct: int, n_cells: int) -> bool:
    """Digits that no float can hold are codes, and so are recurring ones with leading zeros."""
    digits = [text for text in texts if text.isdigit()]
    is_padded = any(re.match(r"0\d", text) for text in digits) and 2 * n_distinct <= n_cells
    return len(digits) > len(texts) / 2 and (is_padded or max(map(len, digits)) > 19)
