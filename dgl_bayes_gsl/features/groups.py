"""A table's columns in groups, each of which is reduced to dense features on its own."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from dgl_bayes_gsl.features.dense import Dense, DenseEncoder, take_columns
from dgl_bayes_gsl.features.tables import TableEncoder
from dgl_bayes_gsl.ops.rows import by_rows

#: In place of a column's name: a direction among all narrow columns, if those are very many.
MIXED = ...


@dataclass(frozen=True)
class Group:
    """One wide column such as a text, or all the narrow columns together.

    Attributes:
        suffix: What it adds to the names of its blocks, which is nothing for the narrow columns.
        columns: The user's names for them, if they had any.
        places: Where they lie in the table's matrix.
        ranked: The column behind each of its ranks.
    """

    suffix: str
    columns: list[Any]
    places: Tensor
    ranked: list[Any]
    encoder: DenseEncoder

    @classmethod
    def all_of(
        cls, table: TableEncoder, matrix: Tensor, generator: torch.Generator, n_rows: int
    ) -> list["Group"]:
        """``matrix`` may be a random sample of the table's ``n_rows``."""

        def group(suffix: str, columns: list[Any], places: Any) -> "Group":
            places = torch.tensor(places, dtype=torch.long)
            encoder = DenseEncoder.fit(
                take_columns(matrix, places), generator, n_rows, bool(suffix)
            )
            ranked = [owners[place] for place in places[encoder.measured].tolist()]
            return cls(suffix, columns, places, ranked, encoder)

        if not matrix.numel():
            return []
        owners = [name for name, places in places_by_column(table).items() for _ in places]
        if table.columns is None:
            return [group("", [], range(table.width))]
        spans = list(zip(table.used, table.places, strict=True))
        narrow = [(column.name, places) for column, places in spans if not column.is_wide]
        groups = [group(f" of {c.name!r}", [c.name], places) for c, places in spans if c.is_wide]
        if narrow:
            names, places = zip(*narrow, strict=True)
            groups.insert(0, group("", [*names], [place for span in places for place in span]))
        return groups

    @by_rows
    def encode(self, matrix: Tensor) -> Dense:
        return self.encoder.encode(take_columns(matrix, self.places))

    def names(self, n_directions: int, has_ranks: bool = True) -> tuple[Any, ...]:
        """The column behind each of its ranks, and then behind so many directions."""
        name = self.columns[0] if self.suffix else MIXED
        return *self.ranked * has_ranks, *[name] * n_directions


def places_by_column(table: TableEncoder) -> dict[Any, range]:
    """Where each column's numbers lie in the matrix. A matrix's own columns go by their places."""
    if table.columns is None:
        return {place: range(place, place + 1) for place in range(table.width)}
    return {column.name: places for column, places in zip(table.used, table.places, strict=True)}


def paired(table: str | None, names: Iterable[Any]) -> tuple[Any, ...]:
    """The names that reports give to another table's columns. None is the table to predict."""
    return tuple(
        name if table is None else None if name is MIXED else (table, name) for name in names
    )
