"""The table of predictions, and its file."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.parquet

from dgl_bayes_gsl.cli.saved import Model
from dgl_bayes_gsl.estimators.regressor import NodeRegressor
from dgl_bayes_gsl.warn import warn

# A spreadsheet runs a cell that starts like this, unless it is a negative number.
_FORMULA = re.compile(r"[\t\r\n]|\s*[-=+@＝＋－＠]")
_NEGATIVE = re.compile(r"-(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_SHEET_ROWS, _PROBABILITY_DIGITS = 2**20, 6


def answers(model: Model, graph: Any, feat: Any, coverage: float) -> list[Any]:
    """The prediction, then a value's deviation and any interval, or the classes' probabilities."""
    if not isinstance(model, NodeRegressor):
        return [model.predict(graph, feat), model.predict_proba(graph, feat)]
    found = [*model.predict(graph, feat, return_std=True)]
    try:
        found.append(model.predict_interval(graph, feat, coverage))
    except ValueError as error:  # Too few labels for an interval must not cost the fit.
        warn(f"The intervals are left empty, since {error}")
    return found


def table_of(values: pd.Series, second: Any, *intervals: pd.DataFrame) -> pd.DataFrame:
    """Those answers side by side."""
    if isinstance(second, pd.DataFrame):
        rest = second.round(_PROBABILITY_DIGITS).add_prefix("probability of ")
    else:
        rest = pd.DataFrame({"low": np.nan, "high": np.nan, "std": second})
        for ends in intervals:
            rest[["low", "high"]] = ends
    return pd.concat([values.rename("prediction"), rest], axis=1)


def with_keys(results: pd.DataFrame, keys: pd.Index, start: int = 0) -> pd.DataFrame:
    """With a first column of the table's ``keys``, then of any nodes that only links name.

    The rows are numbered from ``start``.
    """
    rows = pd.RangeIndex(start, start + len(results))
    if keys.name is None:
        name, column = "row", [*(rows + 1)]
    else:
        added = results.index[len(keys) :]
        name, column = keys.name, [*keys, *(map(str, added) if keys.dtype.kind == "O" else added)]
    results = results.set_axis(rows)
    results.insert(0, "key" if name in results else name, column)
    return results


def check_fits(n_rows: int, path: Path | None) -> None:
    if path and path.suffix.lower() == ".xlsx" and n_rows >= _SHEET_ROWS:
        raise ValueError(f"A sheet cannot hold {n_rows:,} rows. Write a .csv or .parquet file.")


def write(parts: Iterator[pd.DataFrame], file: BinaryIO, ending: str) -> None:
    """Workbooks and Parquet files know text from formulas, and other files need an apostrophe."""
    if ending == ".parquet":
        first = pyarrow.Table.from_pandas(next(parts), preserve_index=False)
        with pyarrow.parquet.ParquetWriter(file, first.schema) as writer:
            writer.write_table(first)
            for part in parts:
                writer.write_table(pyarrow.Table.from_pandas(part, first.schema, False))
    elif ending == ".xlsx":
        with pd.ExcelWriter(file, engine="xlsxwriter") as book:
            sheet = book.book.add_worksheet("predictions")
            # XlsxWriter would otherwise make formulas and links of some texts.
            sheet.add_write_handler(str, type(sheet).write_string)
            pd.concat(parts).to_excel(book, sheet_name="predictions", index=False)
    else:
        for place, part in enumerate(parts):
            texts = part.select_dtypes(exclude="number").map(_as_text)
            part = part.assign(**texts).rename(columns=_as_text)
            part.to_csv(file, sep="\t" if ending == ".tsv" else ",", index=False, header=not place)


def _as_text(cell: Any) -> Any:
    is_formula = isinstance(cell, str) and _FORMULA.match(cell) and not _NEGATIVE.fullmatch(cell)
    return f"'{cell}" if is_formula else cell
