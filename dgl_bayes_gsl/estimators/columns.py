"""From a DataFrame of any columns to numbers, in the same way at the fit and ever after."""

from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd
import scipy
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import OneHotEncoder

from dgl_bayes_gsl.estimators.nodes import first
from dgl_bayes_gsl.estimators.warn import warn

# A category must recur to say anything, and a column keeps only its commonest.
_LEAST_COUNT, _MAX_CATEGORIES = 2, 2000
_NUMBERS = "integer", "floating", "mixed-integer-float", "decimal", "boolean"
_DATES = "datetime64", "datetime", "date", "period"
_ISO_DATE = r"\d{4}-\d\d-\d\d([T ].*)?"
# In seconds, since a far date would overflow in nanoseconds.
_EPOCH = pd.Timestamp(0, tz="UTC").as_unit("s")


@dataclass(frozen=True)
class Column:
    """How one column becomes numbers.

    Attributes:
        kind: "number", "date", "duration" or "category". Times count in seconds.
        categories: As text, with a 0-or-1 column each. A missing value is the empty text.
        median: What a missing number counts as.
        marks_gaps: Whether a further column says which numbers were missing.
    """

    name: Any
    kind: str
    categories: list[str]
    median: float = 0.0
    marks_gaps: bool = False

    @property
    def width(self) -> int:
        return len(self.categories) if self.kind == "category" else 1 + self.marks_gaps

    @property
    def is_plain(self) -> bool:
        """Whether an array could stand in for it."""
        return self.kind == "number" and not self.marks_gaps

    def encode(self, values: pd.Series) -> Any:
        if self.kind == "category":
            texts = _texts(values)
            self._warn_if_recoded(texts[texts != ""])
            encoder = OneHotEncoder(categories=[self.categories], handle_unknown="ignore")
            return encoder.fit_transform(texts.to_numpy(object)[:, None])
        numbers = _numbers(values, self.kind)
        gaps = np.isnan(numbers)
        return np.column_stack([np.where(gaps, self.median, numbers), gaps][: self.width])

    def _warn_if_recoded(self, present: pd.Series) -> None:
        """As when a file's codes, such as 007, are read as numbers the second time."""
        if present.isin(self.categories).any():
            return
        if (present.value_counts() >= _LEAST_COUNT).sum() > 1:
            warn(
                f"feat's column {self.name!r} has none of the fit's categories, such as "
                f"{self.categories[-1]!r}, but others such as {present.iloc[0]!r}. It is ignored."
            )


def describe_columns(table: pd.DataFrame) -> list[Column]:
    _check(table)
    kinds = {name: _kind(values) for name, values in table.items()}
    numeric = {
        name: _numbers(table[name], kind) for name, kind in kinds.items() if kind != "category"
    }
    medians = dict(zip(numeric, _medians(list(numeric.values())), strict=True))
    return [
        Column(name, kind, [], medians[name], bool(np.isnan(numeric[name]).any()))
        if name in numeric
        else Column(name, kind, _categories(table[name]))
        for name, kind in kinds.items()
    ]


def encode_columns(table: pd.DataFrame, columns: list[Column]) -> Any:
    """A dense or sparse matrix. Columns are found by name, and any others are left out."""
    _check(table)
    used = [column for column in columns if column.width]
    if lacking := [column.name for column in used if column.name not in table.columns]:
        raise ValueError(f"feat lacks the column {lacking[0]!r}, which the fit had.")
    blocks = [column.encode(table[column.name]) for column in used]
    if not any(map(scipy.sparse.issparse, blocks)):
        return np.hstack([np.zeros((len(table), 0)), *blocks])
    runs = groupby(blocks, scipy.sparse.issparse)
    stacked = [(scipy.sparse if is_sparse else np).hstack([*run]) for is_sparse, run in runs]
    return scipy.sparse.hstack([*map(scipy.sparse.csr_array, stacked)], "csr")


def _check(table: pd.DataFrame) -> None:
    if len(table) == 0:
        raise ValueError("feat has no rows: there must be at least one node.")
    if table.columns.has_duplicates:
        repeated = first(table.columns[table.columns.duplicated()])
        raise ValueError(f"feat repeats the column {repeated!r}.")


def _kind(values: pd.Series) -> str:
    """An empty column is a category, of which it has none: it may be of any kind later."""
    is_missing = _is_missing(values)
    if is_missing.all():
        return "category"
    if values.dtype.kind in "biuf":
        return "number"
    present = values[~is_missing]
    found = pd.api.types.infer_dtype(present)
    if found in _NUMBERS:
        return "number"
    if found in ("timedelta64", "timedelta"):
        return "duration"
    if found in _DATES or (found == "string" and present.str.fullmatch(_ISO_DATE).all()):
        return "date"
    if found == "complex" or not (found == "string" or all(map(pd.api.types.is_hashable, present))):
        raise TypeError(
            f"feat has {found} values in column {values.name!r}. A cell must hold one number, "
            "date or category."
        )
    return "number" if found != "categorical" and _are_measured(present) else "category"


def _is_missing(values: pd.Series) -> np.ndarray:
    if values.dtype.kind in "biufmM":
        return values.isna().to_numpy(bool)
    is_blank = [isinstance(value, str) and not value.strip() for value in values.to_numpy(object)]
    return values.isna().to_numpy(bool) | np.array(is_blank)


def _are_measured(present: pd.Series) -> bool:
    """Whether most of these texts are fractions, as when one stray word spoils a file's column."""
    texts = pd.Series(present.astype(str).unique())
    return bool((pd.to_numeric(texts, errors="coerce") % 1 > 0).mean() > 0.5)


def _medians(columns: list[np.ndarray]) -> list[float]:
    if not columns:
        return []
    imputer = SimpleImputer(strategy="median", keep_empty_features=True)
    return imputer.fit(np.column_stack(columns)).statistics_.tolist()


def _categories(values: pd.Series) -> list[str]:
    counts = _texts(values).value_counts().sort_index()
    common = sorted(counts[counts >= _LEAST_COUNT].nlargest(_MAX_CATEGORIES).index)
    if any(common):
        return common
    if any(counts.index):
        warn(
            f"feat's column {values.name!r} is left out, since none of its texts recurs. Drop it, "
            "or turn it into numbers or dates."
        )
    return []


def _numbers(values: pd.Series, kind: str) -> np.ndarray:
    """``(N,)``, with NaN for a missing value."""
    numbers, is_present = np.full(len(values), np.nan), ~_is_missing(values)
    try:
        if is_present.any():
            numbers[is_present] = _converted(values[is_present], kind).to_numpy(float)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(
            f"feat must hold a {kind} in column {values.name!r}. Use NaN where it is unknown, and "
            f'fit on astype("category") if it holds codes. {error}'
        ) from error
    if np.isinf(numbers).any():
        raise ValueError(f"feat is infinite in column {values.name!r}. Use NaN if it is unknown.")
    return numbers


def _converted(present: pd.Series, kind: str) -> pd.Series:
    # pandas would take a time for a number and a number for a time, in a unit of its own choice.
    if present.dtype.kind in "mM" if kind == "number" else _kind(present) == "number":
        raise TypeError(f"It has {present.dtype}.")
    if kind == "number":
        return present
    if kind == "duration":
        return pd.to_timedelta(present).dt.total_seconds()
    present = present.infer_objects()
    if isinstance(present.dtype, pd.CategoricalDtype):
        present = present.astype(object)
    stamps = present.dt.to_timestamp() if isinstance(present.dtype, pd.PeriodDtype) else present
    return (pd.to_datetime(stamps, utc=True, format="ISO8601") - _EPOCH).dt.total_seconds()


def _texts(values: pd.Series) -> pd.Series:
    def text(value: Any) -> str:
        # One missing value turns a column of codes such as 7 into 7.0.
        return str(int(value) if isinstance(value, float) and value.is_integer() else value)

    return values.astype(object).mask(_is_missing(values), "").map(text)
