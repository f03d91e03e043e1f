"""From a table of any columns to one matrix of numbers."""

from dataclasses import dataclass, field
from itertools import accumulate, groupby
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy
import torch
from torch import Tensor

from dgl_bayes_gsl.data import read_features
from dgl_bayes_gsl.data.cells import decoded
from dgl_bayes_gsl.data.schema import CPU_FLOAT
from dgl_bayes_gsl.features.columns import COLUMNS, Column, Numbers
from dgl_bayes_gsl.features.dense import take_columns
from dgl_bayes_gsl.features.profiles import Profile
from dgl_bayes_gsl.ops.rows import by_rows

#: A table's columns are read one by one, so more than this are refused. A matrix may be wider.
MAX_COLUMNS = 50_000
# The columns of a wider matrix are words or an embedding, and have no units.
_MAX_PROFILED = 64


@dataclass(frozen=True)
class TableEncoder:
    """Encodes a DataFrame column by column, and checks a matrix.

    Attributes:
        width: The number of columns of the result.
        columns: None unless the fit was given a DataFrame.
        profiles: By the columns' names, or by their places in a matrix.
        decodes_bytes: Whether bytes are read as text.
    """

    width: int
    columns: list[Column] | None
    profiles: dict[Any, Profile] = field(default_factory=dict)
    decodes_bytes: bool = True

    @classmethod
    def fit(cls, table: Any, name: str, time: Any = None, dates: Tensor | None = None) -> Self:
        """``name`` is what errors call the table, and ``time`` names any column of ``dates``."""
        if not isinstance(table, pd.DataFrame):
            width = 0 if table is None else table.shape[1]
            return cls(width, None, _profiles(_of_matrix(table, range(width)), name, None, dates))
        if table.shape[1] > MAX_COLUMNS:
            raise ValueError(
                f"{name} has {table.shape[1]:,} columns, and the limit for a table is "
                f"{MAX_COLUMNS:,}. Pass numbers as an array or a sparse matrix."
            )
        pairs = [(_fit_column(v := decoded(values), name), v) for _, values in table.items()]
        columns = [column for column, _ in pairs]
        return cls(
            sum(column.width for column in columns), columns, _profiles(pairs, name, time, dates)
        )

    def encode(self, table: Any, n_rows: int, name: str) -> Tensor:
        """A dense or CSR matrix. Columns are found by name, and any others are left out."""
        if is_table := isinstance(table, pd.DataFrame) and self.columns is not None:
            table = self._stacked(table, name)
        elif table is None and self.width:
            what = "features" if self.columns is None else f"the column {self.used[0].name!r}"
            raise ValueError(f"{name} is None or has no columns, but the fit had {what}.")
        elif not all(map(_is_plain, self.used)):
            raise TypeError(
                f"{name} must be a DataFrame, as in the fit, not {type(table).__name__}."
            )
        if table is not None and table.shape[1] != self.width:
            raise ValueError(f"{name} has {table.shape[1]} columns, but the fit had {self.width}.")
        if self.profiles and n_rows and not is_table:
            self._check(_of_matrix(table, [c.name for c in self.used] or range(self.width)), name)
        if self.width and n_rows:
            return read_features(table, self.width, CPU_FLOAT)
        return CPU_FLOAT.new_zeros(n_rows, self.width)

    @property
    def used(self) -> list[Column]:
        """The columns that make any numbers."""
        return [column for column in self.columns or [] if column.width]

    @property
    def places(self) -> list[range]:
        """Where the numbers of each ``used`` column lie in the matrix."""
        ends = list(accumulate((column.width for column in self.used), initial=0))
        return list(map(range, ends, ends[1:]))

    @by_rows
    def dates(self, matrix: Tensor) -> tuple[list[Any], Tensor]:
        """The names of the columns of dates or years, and those columns in years."""
        found = {
            column.name: column.in_years(take_columns(matrix, torch.tensor(places[:1])).to_dense())
            for column, places in zip(self.used, self.places, strict=True)
            if isinstance(column, Numbers) and (column.is_year or column.quantity == "date")
        }
        return [*found], torch.cat([torch.zeros(len(matrix), 0), *found.values()], dim=1).float()

    def _stacked(self, table: pd.DataFrame, name: str) -> Any:
        if lacking := [column.name for column in self.used if column.name not in table.columns]:
            raise ValueError(f"{name} lacks the column {lacking[0]!r}, which the fit had.")
        read = decoded if self.decodes_bytes else pd.Series
        pairs = [(column, read(table[column.name])) for column in self.used if len(table)]
        parts = [column.encode(values, name) for column, values in pairs]
        self._check(pairs, name)
        if not any(map(scipy.sparse.issparse, parts)):
            return np.hstack(parts) if parts else np.zeros((len(table), self.width))
        runs = groupby(parts, scipy.sparse.issparse)
        stacked = [(scipy.sparse if is_sparse else np).hstack([*run]) for is_sparse, run in runs]
        return scipy.sparse.hstack([*map(scipy.sparse.csr_array, stacked)], "csr")

    def _check(self, pairs: list[tuple[Column, pd.Series]], name: str) -> None:
        for column, values in pairs:
            if profile := self.profiles.get(column.name):
                profile.check(column, values, name)


def _profiles(
    pairs: list[tuple[Column, pd.Series]], table: str, time: Any, dates: Tensor | None
) -> dict[Any, Profile]:
    when = None if dates is None else dates.numpy()
    found = {
        c.name: Profile.of(c, values, table, c.name == time, when) for c, values in pairs if c.width
    }
    return {name: profile for name, profile in found.items() if profile}


def _of_matrix(matrix: Any, names: Any) -> list[tuple[Column, pd.Series]]:
    """The columns of a narrow matrix, as if a table held them under these names."""
    if not 0 < len(names) <= _MAX_PROFILED:
        return []
    columns = read_features(matrix, len(names), CPU_FLOAT).to_dense().double().numpy().T
    pairs = zip(names, columns, strict=True)
    return [(Numbers(name, "number", 0.0, False), pd.Series(values)) for name, values in pairs]


def _fit_column(values: pd.Series, table: str) -> Column:
    return next(column for kind in COLUMNS.values() if (column := kind.fit(values, table)))


def _is_plain(column: Column) -> bool:
    """Whether an array's column could stand in for it."""
    return isinstance(column, Numbers) and column.quantity == "number" and not column.marks_gaps
