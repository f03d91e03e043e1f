"""One of a set of values, as a flag for each value."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy

from dgl_bayes_gsl.data.cells import as_texts, is_missing
from dgl_bayes_gsl.features.columns.base import Column, recurring
from dgl_bayes_gsl.warn import warn


@dataclass(frozen=True)
class Categories(Column):
    """The ``categories`` are texts, of which the empty one stands for a missing value.

    Any other value has no flag. An empty column has no categories, and may be of any kind later.
    """

    categories: list[str]

    @classmethod
    def fit(cls, values: pd.Series, table: str) -> Self:
        present = values[~is_missing(values)]
        kind = pd.api.types.infer_dtype(present)
        if kind == "complex" or not (
            kind == "string" or all(map(pd.api.types.is_hashable, present))
        ):
            raise TypeError(
                f"{table} has {kind} values in column {values.name!r}. A cell must hold one "
                "number, date, category or text, or a list of such values."
            )
        categories = recurring(as_texts(values))
        if len(present) and not any(categories):
            warn(
                f"{table}'s column {values.name!r} is left out, since none of its texts recurs. "
                "Drop it, or turn it into numbers or dates."
            )
        return cls(values.name, categories if any(categories) else [])

    def encode(self, values: pd.Series, table: str) -> Any:
        texts = as_texts(values)
        self._warn_if_recoded(texts[texts != ""], table)
        places = pd.Index(self.categories, dtype=object).get_indexer(texts)
        (rows,) = (places >= 0).nonzero()
        shape = len(texts), self.width
        return scipy.sparse.csr_array((np.ones(len(rows)), (rows, places[rows])), shape)

    @property
    def width(self) -> int:
        return len(self.categories)

    def _warn_if_recoded(self, present: pd.Series, table: str) -> None:
        """As when a file's codes, such as 007, are read as numbers the second time."""
        if not present.isin(self.categories).any() and len(recurring(present)) > 1:
            warn(
                f"{table}'s column {self.name!r} has none of the fit's categories, such as "
                f"{self.categories[-1]!r}, but others such as {present.iloc[0]!r}. It is ignored."
            )
