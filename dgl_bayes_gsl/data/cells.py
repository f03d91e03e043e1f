"""What kind of value a column's cells hold, and those cells as numbers or as text."""

from typing import Any

import numpy as np
import pandas as pd

from dgl_bayes_gsl.data.notation import Notation, Quantity, written_quantity
from dgl_bayes_gsl.data.spelling import as_text, from_bytes

_NUMBERS = "integer", "floating", "mixed-integer-float", "decimal", "boolean"
_DATES = "datetime64", "datetime", "date", "period"
_ISO_DATE = r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[-+]\d\d:?\d\d)?)?"
# In seconds, since a far date would overflow in nanoseconds.
_EPOCH = pd.Timestamp(0, tz="UTC").as_unit("s")


def is_missing(values: pd.Series) -> np.ndarray:
    """Flags for the cells that are NA or blank."""
    if values.dtype.kind == "f":  # Arrow tells NaN from null.
        return np.isnan(values.to_numpy(float, na_value=np.nan))
    if values.dtype.kind in "biumM":
        return values.isna().to_numpy(bool)
    cells = values.to_numpy(object)
    is_blank = [isinstance(value, str) and not value.strip() for value in cells]
    return pd.isna(cells) | np.array(is_blank, bool)


def decoded(values: pd.Series) -> pd.Series:
    """With text in place of bytes, as HDF5 files and some databases give them."""
    if values.dtype.kind not in "OS" or isinstance(values.dtype, pd.StringDtype):
        return values
    cells = values.to_numpy(object)
    if not any(isinstance(cell, bytes) for cell in cells):
        return values
    texts = pd.Series([*map(from_bytes, cells)], values.index, object, values.name)
    return texts.astype("category") if is_categorical(values) else texts


def is_categorical(values: Any) -> bool:
    """Whether the user has declared these to be categories, which are then taken as given."""
    return isinstance(getattr(values, "dtype", None), pd.CategoricalDtype)


def quantity_in(values: pd.Series) -> Quantity | None:
    """What the cells measure, or None if they measure nothing or are all missing."""
    present = values[~is_missing(values)]
    if present.empty or is_categorical(values):
        return None
    if not (is_text := _are_texts(present)).any():
        return _held_quantity(present)
    others = present[~is_text].infer_objects()
    if len(others) and _held_quantity(others) is None:
        return None
    return written_quantity(present.map(str) if len(others) else present)


def read_numbers(
    values: pd.Series, quantity: Quantity, owner: str, kept: Notation | None = None
) -> tuple[np.ndarray, Notation | None]:
    """One float a cell, with NaN where it is missing, and the notation of any that are text.

    Dates and durations count in seconds. ``kept`` is the notation that the fit found.
    """
    values = values.astype(object) if is_categorical(values) else values
    numbers, is_present = np.full(len(values), np.nan), ~is_missing(values)
    is_text, notation = is_present & _are_texts(values), kept
    column = f"{owner}'s column {values.name!r}"
    fault = f"{owner} must hold a {quantity} in column {values.name!r}"
    advice = 'Use NaN where it is unknown, and fit on astype("category") if it holds codes.'
    if is_text.any():
        texts, kept = values[is_text], kept or Notation()
        numbers[is_text], notation = _from_texts(texts, quantity, kept, column)
        strays = texts[np.isnan(numbers[is_text])]
        strays = strays[~kept.are_expected(strays)]
        # A word may fill most rows of a column of numbers, but not most of its distinct values.
        if strays.nunique() > values[is_present].nunique() / 2:
            raise ValueError(
                f"{fault}, but {len(strays)} rows do not, such as {strays.iloc[0]!r}. {advice}"
            )
    try:
        if (is_held := is_present & ~is_text).any():
            numbers[is_held] = _converted(values[is_held], quantity).to_numpy(float)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{fault}. {advice} {error}") from error
    if count := np.isinf(numbers).sum():
        raise ValueError(
            f"{owner} is infinite in column {values.name!r}, in {count} rows. Use NaN if it is "
            "unknown."
        )
    return numbers, notation


def as_texts(values: pd.Series) -> pd.Series:
    """One text a cell, which is empty where the cell is missing."""
    return values.astype(object).mask(is_missing(values), "").map(as_text).astype(object)


def _are_texts(values: pd.Series) -> np.ndarray:
    if values.dtype.kind in "biufcmM":
        return np.zeros(len(values), bool)
    return np.array([isinstance(cell, str) for cell in values.to_numpy(object)], bool)


def _held_quantity(present: pd.Series) -> Quantity | None:
    found = "floating" if present.dtype.kind in "biuf" else pd.api.types.infer_dtype(present)
    if found in ("timedelta64", "timedelta", "time"):
        return "duration"
    return "number" if found in _NUMBERS else "date" if found in _DATES else None


def _from_texts(
    texts: pd.Series, quantity: Quantity, kept: Notation, column: str
) -> tuple[np.ndarray, Notation]:
    if quantity == "date" and texts.str.fullmatch(_ISO_DATE).all():  # pandas is far faster.
        dates = pd.to_datetime(texts, utc=True, format="ISO8601", errors="coerce")
        if dates.notna().all():
            return (dates - _EPOCH).dt.total_seconds().to_numpy(float), kept
    return kept.read(texts, quantity, column)


def _converted(present: pd.Series, quantity: Quantity) -> pd.Series:
    present = present.infer_objects()
    # pandas would take a time for a number and a number for a time, in a unit of its own choice.
    if present.dtype.kind in "mM" if quantity == "number" else _held_quantity(present) == "number":
        raise TypeError(f"It has {present.dtype}.")
    if quantity == "number":
        return present
    if quantity == "duration":
        if pd.api.types.infer_dtype(present) == "time":
            present = present.astype(object).map(lambda at: at.replace(tzinfo=None).isoformat())
        return pd.to_timedelta(present).dt.total_seconds()
    stamps = present.dt.to_timestamp() if isinstance(present.dtype, pd.PeriodDtype) else present
    return (pd.to_datetime(stamps, utc=True) - _EPOCH).dt.total_seconds()
