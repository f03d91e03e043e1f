"""What kind of value a column's cells hold, and those cells as numbers or as text."""

from typing import Any, Literal

import numpy as np
import pandas as pd

Quantity = Literal["number", "date", "duration"]

_NUMBERS = "integer", "floating", "mixed-integer-float", "decimal", "boolean"
_DATES = "datetime64", "datetime", "date", "period"
_ISO_DATE = r"\d{4}-\d\d-\d\d([T ].*)?"
# In seconds, since a far date would overflow in nanoseconds.
_EPOCH = pd.Timestamp(0, tz="UTC").as_unit("s")


def is_missing(values: pd.Series) -> np.ndarray:
    """Flags for the cells that are NA or blank."""
    if values.dtype.kind in "biufmM":
        return values.isna().to_numpy(bool)
    is_blank = [isinstance(value, str) and not value.strip() for value in values.to_numpy(object)]
    return values.isna().to_numpy(bool) | np.array(is_blank, bool)


def quantity_in(values: pd.Series) -> Quantity | None:
    """What the cells measure, or None if they measure nothing or are all missing."""
    present = values[~is_missing(values)]
    if present.empty:
        return None
    found = "floating" if values.dtype.kind in "biuf" else pd.api.types.infer_dtype(present)
    if found in _NUMBERS:
        return "number"
    if found in ("timedelta64", "timedelta"):
        return "duration"
    if found in _DATES or (found == "string" and present.str.fullmatch(_ISO_DATE).all()):
        return "date"
    return "number" if found not in ("categorical", "complex") and _are_measured(present) else None


def as_numbers(values: pd.Series, quantity: Quantity, owner: str) -> np.ndarray:
    """One float a cell, with NaN where it is missing. Dates and durations count in seconds."""
    numbers, is_present = np.full(len(values), np.nan), ~is_missing(values)
    try:
        if is_present.any():
            numbers[is_present] = _converted(values[is_present], quantity).to_numpy(float)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(
            f"{owner} must hold a {quantity} in column {values.name!r}. Use NaN where it is "
            f'unknown, and fit on astype("category") if it holds codes. {error}'
        ) from error
    if np.isinf(numbers).any():
        raise ValueError(
            f"{owner} is infinite in column {values.name!r}. Use NaN if it is unknown."
        )
    return numbers


def as_texts(values: pd.Series) -> pd.Series:
    """One text a cell, which is empty where the cell is missing."""
    return values.astype(object).mask(is_missing(values), "").map(as_text).astype(object)


def as_text(value: Any) -> str:
    # One missing value turns a column of codes such as 7 into 7.0.
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _are_measured(present: pd.Series) -> bool:
    """Whether most of these texts are fractions, as when one stray word spoils a file's column."""
    texts = pd.Series(present.astype(str).unique())
    return bool((pd.to_numeric(texts, errors="coerce") % 1 > 0).mean() > 0.5)


def _converted(present: pd.Series, quantity: Quantity) -> pd.Series:
    # pandas would take a time for a number and a number for a time, in a unit of its own choice.
    if present.dtype.kind in "mM" if quantity == "number" else quantity_in(present) == "number":
        raise TypeError(f"It has {present.dtype}.")
    if quantity == "number":
        return present
    if quantity == "duration":
        return pd.to_timedelta(present).dt.total_seconds()
    present = present.infer_objects()
    if isinstance(present.dtype, pd.CategoricalDtype):
        present = present.astype(object)
    stamps = present.dt.to_timestamp() if isinstance(present.dtype, pd.PeriodDtype) else present
    return (pd.to_datetime(stamps, utc=True, format="ISO8601") - _EPOCH).dt.total_seconds()
