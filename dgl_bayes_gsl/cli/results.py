"""The table of predictions, and its file."""

import re
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd

from dgl_bayes_gsl.cli.saved import Model
from dgl_bayes_gsl.estimators.regressor import NodeRegressor
from dgl_bayes_gsl.warn import warn

# A spreadsheet runs a cell that starts like this, unless it is a negative number.
_FORMULA = re.compile(r"[\t\r\n]|\s*[-=+@＝＋－＠]")
_NEGATIVE = re.compile(r"-(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_SHEET_ROWS, _PROBABILITY_DIGITS = 2**20, 6


def predictions(model: Model, graph: Any, feat: Any, coverage: float) -> pd.DataFrame:
    """The prediction, then a value's interval and deviation or each class's probability."""
    if isinstance(model, NodeRegressor):
        values, deviations = model.predict(graph, feat, return_std=True)
        rest = pd.DataFrame({"low": np.nan, "high": np.nan, "std": deviations})
        try:
            rest[["low", "high"]] = model.predict_interval(graph, feat, coverage)
        except ValueError as error:  # Too few labels for an interval must not cost the fit.
            warn(f"The intervals are left empty, since {error}")
    else:
        values, probabilities = model.predict(graph, feat), model.predict_proba(graph, feat)
        rest = probabilities.round(_PROBABILITY_DIGITS).add_prefix("probability of ")
    return pd.concat([values.rename("prediction"), rest], axis=1)


def with_keys(results: pd.DataFrame, keys: pd.Index) -> pd.DataFrame:
    """With a first column of the table's ``keys``, then of any nodes that only links name."""
    if keys.name is None:
        name, column = "row", [*range(1, len(results) + 1)]
    else:
        name, column = keys.name, [*keys, *map(str, results.index[len(keys) :])]
    results = results.reset_index(drop=True)
    results.insert(0, "key" if name in results else name, column)
    return results


def check_fits(n_rows: int, path: Path | None) -> None:
    if path and path.suffix.lower() == ".xlsx" and n_rows >= _SHEET_ROWS:
        raise ValueError(f"A sheet cannot hold {n_rows:,} rows. Write a .csv or .parquet file.")


def write(results: pd.DataFrame, file: BinaryIO, ending: str) -> None:
    """Workbooks and Parquet files know text from formulas, and other files need an apostrophe."""
    if ending == ".parquet":
        results.to_parquet(file, index=False)
    elif ending == ".xlsx":
        with pd.ExcelWriter(file, engine="xlsxwriter") as book:
            sheet = book.book.add_worksheet("predictions")
            # XlsxWriter would otherwise make formulas and links of some texts.
            sheet.add_write_handler(str, type(sheet).write_string)
            results.to_excel(book, sheet_name="predictions", index=False)
    else:
        texts = results.select_dtypes(exclude="number").map(_as_text)
        results = results.assign(**texts).rename(columns=_as_text)
        results.to_csv(file, sep="\t" if ending == ".tsv" else ",", index=False)


def _as_text(cell: Any) -> Any:
    is_formula = isinstance(cell, str) and _FORMULA.match(cell) and not _NEGATIVE.fullmatch(cell)
    return f"'{cell}" if is_formula else cell
