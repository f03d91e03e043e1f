"""From a DataFrame of any columns to numbers, in the same way at the fit and ever after."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import OneHotEncoder

# A category must recur to say anything, and a column keeps only its commonest.
_LEAST_COUNT, _MAX_CATEGORIES = 2, 2000
_NUMBERS = "integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"
_DATES = "datetime64", "datetime", "date", "period"
_ISO_DATE = r"\d{4}-\d\d-\d\d([T ].*)?"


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

    @classmethod
    def of(cls, values: pd.Series) -> Self:
        kind = _kind(values)
        if kind == "category":
            counts = _texts(values).value_counts().sort_index()
            common = counts[counts >= _LEAST_COUNT].nlargest(_MAX_CATEGORIES)
            return cls(values.name, kind, sorted(common.index))
        numbers = _numbers(values, kind)
        imputer = SimpleImputer(strategy="median", keep_empty_features=True).fit(numbers)
        return cls(
            values.name, kind, [], imputer.statistics_.item(), np.isnan(numbers).any().item()
        )

    def encode(self, values: pd.Series) -> Any:
        if self.kind != "category":
            numbers = _numbers(values, self.kind)
            gaps = np.isnan(numbers)
            return np.hstack([np.where(gaps, self.median, numbers), gaps][: 1 + self.marks_gaps])
        if not self.categories:
            return np.zeros((len(values), 0))
        encoder = OneHotEncoder(categories=[self.categories], handle_unknown="ignore")
        return encoder.fit_transform(_texts(values).to_numpy(object)[:, None])


def describe_columns(table: pd.DataFrame) -> list[Column]:
    _check_names(table)
    return [Column.of(values) for _, values in table.items()]


def encode_columns(table: pd.DataFrame, columns: list[Column]) -> Any:
    """A dense or sparse matrix. Columns are found by name, and any others are left out."""
    _check_names(table)
    if lacking := [column.name for column in columns if column.name not in table.columns]:
        raise ValueError(f"feat lacks the column {lacking[0]!r}, which the fit had.")
    blocks = [column.encode(table[column.name]) for column in columns]
    if any(map(scipy.sparse.issparse, blocks)):
        return scipy.sparse.hstack([*map(scipy.sparse.csr_array, blocks)], "csr")
    return np.hstack([np.zeros((len(table), 0)), *blocks])


def _check_names(table: pd.DataFrame) -> None:
    if table.columns.has_duplicates:
        raise ValueError(
            f"feat repeats the column {table.columns[table.columns.duplicated()][0]!r}."
        )


def _kind(values: pd.Series) -> str:
    present = values.dropna()
    found = pd.api.types.infer_dtype(present)
    if values.dtype.kind in "biuf" or found in _NUMBERS:
        return "number"
    if found in ("timedelta64", "timedelta"):
        return "duration"
    if found in _DATES or (found == "string" and present.str.fullmatch(f"({_ISO_DATE})?").all()):
        return "date"
    if found == "complex" or not (found == "string" or all(map(pd.api.types.is_hashable, present))):
        raise TypeError(
            f"feat has {found} values in column {values.name!r}. A cell must hold one number, "
            "date or category."
        )
    return "category"


def _numbers(values: pd.Series, kind: str) -> np.ndarray:
    """``(N, 1)``, with NaN for a missing value."""
    if values.isna().all():
        return np.full((len(values), 1), np.nan)
    try:
        if kind != "number" and _kind(values) == "number":
            raise TypeError(f"It has {values.dtype}.")
        if kind == "date":
            stamps = (
                values.dt.to_timestamp() if isinstance(values.dtype, pd.PeriodDtype) else values
            )
            values = pd.to_datetime(stamps, utc=True, format="ISO8601") - pd.Timestamp(0, tz="UTC")
        elif kind == "number" and values.dtype.kind in "mM":
            raise TypeError(f"It has {values.dtype}.")
        if kind != "number":
            values = pd.to_timedelta(values).dt.total_seconds()
        numbers = values.to_numpy(float, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise ValueError(f"feat must hold a {kind} in column {values.name!r}. {error}") from error
    if np.isinf(numbers).any():
        raise ValueError(f"feat is infinite in column {values.name!r}. Use NaN if it is unknown.")
    return numbers[:, None]


def _texts(values: pd.Series) -> pd.Series:
    def text(value: Any) -> str:
        # One missing value turns a column of codes such as 7 into 7.0.
        return str(int(value) if isinstance(value, float) and value.is_integer() else value)

    return values.astype(object).where(values.notna(), "").map(text)
