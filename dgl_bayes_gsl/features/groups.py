"""A table's columns in groups, each of which is reduced to dense features on its own."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from dgl_bayes_gsl.features.dense import Dense, DenseEncoder, take_columns
from dgl_bayes_gsl.features.tables import TableEncoder


@dataclass(frozen=True)
class Group:
    """One wide column such as a text, or all the narrow columns together.

    Attributes:
        suffix: What it adds to the names of its blocks, which is nothing for the narrow columns.
        columns: The user's names for them, if they had any.
        places: Where they lie in the table's matrix.
    """

    suffix: str
    columns: list[Any]
    places: Tensor
    encoder: DenseEncoder

    @classmethod
    def all_of(
        cls, table: TableEncoder, matrix: Tensor, generator: torch.Generator
    ) -> list["Group"]:
        def group(suffix: str, columns: list[Any], places: Any) -> "Group":
            places = torch.tensor(places, dtype=torch.long)
            encoder = DenseEncoder.fit(take_columns(matrix, places), generator, bool(suffix))
            return cls(suffix, columns, places, encoder)

        if not matrix.numel():
            return []
        if table.columns is None:
            return [group("", [], range(table.width))]
        spans = list(zip(table.used, table.places, strict=True))
        narrow = [(column.name, places) for column, places in spans if not column.is_wide]
        groups = [group(f" of {c.name!r}", [c.name], places) for c, places in spans if c.is_wide]
        if narrow:
            names, places = zip(*narrow, strict=True)
            groups.insert(0, group("", [*names], [place for span in places for place in span]))
        return groups

    def encode(self, matrix: Tensor) -> Dense:
        return self.encoder.encode(take_columns(matrix, self.places))
