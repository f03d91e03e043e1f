"""Match a later table's columns to those that a learner was fitted on."""

from typing import Any

import pandas as pd

from dgl_bayes_gsl.data.frames import as_pandas


def names_in(table: Any) -> list[str] | None:
    """As text, so that a file can hold them. None unless it is a table whose names differ."""
    table = as_pandas(table)
    names = [*map(str, table.columns)] if isinstance(table, pd.DataFrame) else []
    return names if names and len({*names}) == len(names) else None


def in_fitted_order(table: Any, fitted: list[str] | None, name: str) -> Any:
    """The ``fitted`` columns of a table. Columns that are only numbered count by their places."""
    if fitted is None or (names := names_in(table)) is None or names == fitted:
        return table
    places = pd.Index(names).get_indexer(fitted)
    if (places >= 0).all():
        return as_pandas(table).iloc[:, places]
    if any(own == [*map(str, range(len(own)))] for own in (names, fitted)):
        return table
    raise ValueError(
        f"{name} lacks the column {fitted[places.argmin()]!r}, which the fit had. To match the "
        f"columns by their order, pass {name}.to_numpy()."
    )
