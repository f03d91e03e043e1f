"""One of a set of values, as a flag for each value."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy

from dgl_bayes_gsl.data.cells import as_texts, is_categorical, is_missing
from dgl_bayes_gsl.data.spelling import folded, places_in, unpadded, usual_spellings
from dgl_bayes_gsl.features.columns.base import Column, recurring


@dataclass(frozen=True)
class Categories(Column):
    """The ``categories`` are texts, of which the empty one stands for a missing value.

    Any other value has no flag. An empty column has no categories, and may be of any kind later.

    Attributes:
        is_tidied: Whether stray spaces and letter case make no other category.
        n_merged: How many spellings the fit had of categories that are named by another.
    """

    categories: list[str]
    is_tidied: bool = False
    n_merged: int = 0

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
        texts, is_tidied = as_texts(values), not is_categorical(values)
        usual = usual_spellings(texts, folded if is_tidied else str)
        categories = recurring(texts.map(usual))
        n_merged = len(usual) - len({*usual.values()})
        return cls(values.name, categories if any(categories) else [], is_tidied, n_merged)

    def encode(self, values: pd.Series, table: str) -> Any:
        places = self.places(values)
        (rows,) = (places >= 0).nonzero()
        shape = len(values), self.width
        return scipy.sparse.csr_array((np.ones(len(rows)), (rows, places[rows])), shape)

    def places(self, values: pd.Series) -> np.ndarray:
        """Each cell's category, or -1. A code such as 007 may have been read as a number since."""
        names, texts = (
            pd.Index(part, dtype=object) for part in (self.categories, as_texts(values))
        )
        return places_in(names, texts, (folded, unpadded) if self.is_tidied else (_as_code,))

    @property
    def width(self) -> int:
        return len(self.categories)

    @property
    def read_as(self) -> str:
        if not self.width:
            return "left out, as no value recurs"
        return "categories" + f", with {self.n_merged} other spellings merged" * bool(self.n_merged)


def _as_code(text: str) -> str:
    return unpadded(text) if text.isdigit() else text
