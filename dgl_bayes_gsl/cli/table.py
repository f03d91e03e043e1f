"""One table of the user's, and how an option names it or its columns."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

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
        whole: Any Dask table of which ``cells`` is a random sample. The next three go with it.
        count: Its rows.
        named: Those of them that some sampled cell of any table may refer to.
        recurring: The columns whose values recur, although the sample does not show it.
    """

    name: str
    source: str
    cells: pd.DataFrame
    notes: list[str] = field(default_factory=list)
    whole: Any = None
    count: int = 0
    named: pd.DataFrame | None = None
    recurring: set[str] = field(default_factory=set)

    @property
    def n_rows(self) -> int:
        return self.count or len(self.cells)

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
