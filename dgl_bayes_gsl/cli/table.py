"""One table of the user's, and how an option names it or its columns."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import pandas as pd

from dgl_bayes_gsl.cli.messages import listed
from dgl_bayes_gsl.data.spelling import folded


@dataclass(eq=False)
class Table:
    """Cells as the file holds them, with their line numbers as the index.

    Attributes:
        name: That of its file or sheet, by which options and the report name it.
        source: What messages call it.
        notes: Sentences about the lines that were left out.
    """

    name: str
    source: str
    cells: pd.DataFrame
    notes: list[str] = field(default_factory=list)

    def find(self, name: str) -> str | None:
        """The column of this name, whatever its spaces and letter case, or of TABLE.COLUMN."""
        for spell in str, folded:
            for column in self.cells:
                if spell(name) in (spell(column), spell(f"{self.name}.{column}")):
                    return column
        return None


def columns_named(name: str, tables: Iterable[Table], option: str) -> list[tuple[Table, str]]:
    """Each table that has such a column, with its own spelling of it. There must be one."""
    tables = list(tables)
    if found := [(table, column) for table in tables if (column := table.find(name))]:
        return found
    held = [f"{t.source} has {listed([*map(repr, t.cells)], 20)}." for t in tables]
    raise ValueError(f"{option} names the column {name!r}, which no table has. {' '.join(held)}")
