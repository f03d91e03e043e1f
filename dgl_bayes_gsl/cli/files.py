"""Read the cells of text files, workbooks and Parquet files."""

import csv
import io
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow
import pyarrow.parquet
import python_calamine

from dgl_bayes_gsl.cli.folders import PARQUET_ENDINGS
from dgl_bayes_gsl.cli.layout import Rows, table_in
from dgl_bayes_gsl.cli.request import Request
from dgl_bayes_gsl.cli.table import Table
from dgl_bayes_gsl.data.nodes import is_positional
from dgl_bayes_gsl.data.spelling import folded

_WORKBOOKS = ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"
_SEPARATORS = ",;\t|"
# So many rows show the separator.
_SAMPLED = 200
# The csv module refuses a longer cell. Its own limit is shorter than some documents.
_LONGEST_CELL = 2**31 - 1


def read_tables(request: Request, read_parquet: Any = None) -> list[Table]:
    """A table for each file or folder, or for each sheet of a workbook."""
    tables = [table for path in request.files for table in _read(path, request, read_parquet)]
    names = [folded(table.name) for table in tables]
    if lacking := [sheet for sheet in request.sheet if folded(sheet) not in names]:
        raise ValueError(f"--sheet names {lacking[0]!r}, but no file has such a sheet with cells.")
    for table, name in zip(tables, names, strict=True):
        if (other := tables[names.index(name)]) is not table:
            raise ValueError(
                f"{other.source} and {table.source} would both be the table {table.name!r}. Pass "
                "each table once, under a name of its own."
            )
    return tables


def _read(path: Path, request: Request, read_parquet: Any) -> list[Table]:
    if path.is_dir() or path.suffix.lower() in PARQUET_ENDINGS:
        return [(read_parquet or _read_parquet)(path)]
    if path.suffix.lower() in _WORKBOOKS:
        return _read_workbook(path, request.sheet)
    return [table_in(_read_text(path, request), path.stem, path.name)]


def _read_text(path: Path, request: Request) -> Rows:
    try:
        text = path.read_text("utf-8-sig" if request.encoding == "utf-8" else request.encoding)
    except UnicodeError as error:
        raise ValueError(
            f"{path} is no {request.encoding.upper()} text. Save it as UTF-8, or name its "
            "encoding, as in --encoding cp1252 or --encoding utf-16."
        ) from error
    csv.field_size_limit(_LONGEST_CELL)
    reader = _reader(text, request.separator or _separator_of(text, path), is_strict=True)
    rows, line = {}, 1
    try:
        for row in reader:
            rows[line], line = row, reader.line_num + 1
    except csv.Error as error:
        raise ValueError(
            f"{path}, line {line}: a quotation mark is not closed, or text follows it ({error}). "
            "Within a cell, write each such mark twice, and put the whole cell between two more."
        ) from error
    return rows


def _reader(text: str, separator: str, is_strict: bool = False) -> Any:
    lines = io.StringIO(text)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=is_strict)


def _separator_of(text: str, path: Path) -> str:
    """The one that gives the most rows the same number of cells.

    ``csv.Sniffer`` is misled by a title and by decimal commas.
    """

    def even_rows(separator: str) -> int:
        widths = Counter(map(len, islice(filter(None, _reader(text, separator)), _SAMPLED)))
        return max((count for width, count in widths.items() if width > 1), default=0)

    counts = {separator: even_rows(separator) for separator in _SEPARATORS}
    best = [separator for separator, count in counts.items() if count == max(counts.values())]
    if counts[best[0]] <= 1 < even_rows(" "):
        return " " if even_rows(" ") >= min(text.strip().count("\n"), _SAMPLED) else best[0]
    if len(best) > 1 and counts[best[0]] > 1:
        raise ValueError(
            f"The cells of {path} could be separated by {best[0]!r} or by {best[1]!r}. Name the "
            "right one with --separator."
        )
    return best[0]


def _read_workbook(path: Path, wanted: tuple[str, ...]) -> list[Table]:
    try:
        sheets = {name: rows for name, rows in _sheets(path) if rows}
    except python_calamine.CalamineError as error:
        raise ValueError(f"Cannot read {path} as a workbook: {error}") from error
    chosen = [name for name in sheets if folded(name) in map(folded, wanted)]
    if len(sheets) <= 1 and not chosen:
        return [table_in(next(iter(sheets.values()), {}), path.stem, path.name)]
    return [
        table_in(sheets[name], name, f"{path.name} (sheet {name})") for name in chosen or sheets
    ]


def _sheets(path: Path) -> Iterator[tuple[str, Rows]]:
    with python_calamine.CalamineWorkbook.from_path(path) as book:
        for sheet in book.sheets_metadata:
            if sheet.typ == python_calamine.SheetTypeEnum.WorkSheet:
                rows = book.get_sheet_by_name(sheet.name).to_python(skip_empty_area=False)
                yield sheet.name, dict(enumerate(rows, 1))


def _read_parquet(path: Path) -> Table:
    try:
        # Long keys must not turn into floats beside the gaps.
        cells = pyarrow.parquet.read_table(path).to_pandas(integer_object_nulls=True)
    except (pyarrow.ArrowException, OSError) as error:
        raise ValueError(f"Cannot read {path} as a Parquet file: {error}") from error
    if cells.empty:
        raise ValueError(f"{path} has no rows.")
    index = cells.index
    is_key = any(index.names) or not (is_positional(index) or index.dtype.kind in "iu")
    cells = cells.reset_index(drop=not is_key or index.name in cells).rename(columns=str)
    return Table(path.stem, path.name, cells.set_axis(pd.RangeIndex(1, len(cells) + 1)))
