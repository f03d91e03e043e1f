"""One CSV file, whose columns are read as flags, numbers or labels, or refused by name."""

from pathlib import Path

import numpy as np
import pandas as pd

FLAGS = dict.fromkeys(["true", "t", "yes", "y"], "1") | dict.fromkeys(
    ["false", "f", "no", "n"], "0"
)
MISSING = ["", "na", "n/a", "#n/a", "#na", "<na>", "nan", "-nan", "none", "null", "?", "-"]
# A number as people write it, whether or not it can be read.
NUMERAL = r"[-+−(\[$€£\s]*([.,]?\d[\d.,'’\s]*(e[-+]?\d+)?|inf)[\s%€)\]]*"
# A list of whole numbers, or numbers with a decimal comma?
COMMA_PAIR = r"[-+]?\d+,\d+"


def plain(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))


class Table:
    """A file's cells as text, without stray spaces and empty rows."""

    def __init__(self, path: Path, separator: str):
        self.path, self.separator = path, separator
        try:
            cells = pd.read_csv(
                path,
                sep=separator,
                header=None,  # A row that is longer than the header is then an error.
                dtype=str,
                na_filter=False,
                skipinitialspace=separator != " ",
                encoding="utf-8-sig",
            )
        except (OSError, ValueError) as error:
            message = f"Cannot read {path} as UTF-8 with the separator {separator!r}: {error}"
            raise SystemExit(message.strip()) from None
        cells = cells.fillna("").apply(lambda column: column.str.strip())
        cells = cells[(cells != "").any(axis=1)]
        if cells.empty:
            raise SystemExit(f"{path} is empty.")
        self.rows = cells[1:].set_axis(list(cells.iloc[0]), axis=1)

    def find(self, name: str) -> str | None:
        """The header that is ``name``, or else differs from it only in case and punctuation."""
        headers = [header for header in self.rows if header == name]
        headers = headers or [header for header in self.rows if plain(header) == plain(name)]
        if len(headers) > 1:
            raise SystemExit(f"{self.path} has several columns for {name!r}: {headers}. Keep one.")
        return headers[0] if headers else None

    def text(self, name: str) -> pd.Series:
        if not (header := self.find(name)):
            raise SystemExit(
                f"{self.path} has no column {name!r}: with the separator {self.separator!r}, its "
                f"first row is {list(self.rows)}. meta.yaml sets the separator and the id columns."
            )
        return self.rows[header]

    def refuse(self, name: str, is_bad: pd.Series, reason: str) -> None:
        """Stop at the column's first bad cell, if it has one."""
        cells = self.text(name)
        for row, cell in cells[is_bad].items():
            raise SystemExit(
                f"{self.path}, column {cells.name!r}, data row {row}: {cell!r} {reason}"
            )

    def flags(self, name: str) -> np.ndarray:
        """``(N,)`` flags, of the first split where a cell lists several. A blank is False."""
        first = self.text(name).str.lower().str.strip("[]() ").str.split(r"[,\s]").str[0]
        values = pd.to_numeric(first.replace(FLAGS).replace(MISSING, "0"), errors="coerce")
        self.refuse(
            name, ~values.isin([0, 1]), "is not 1 or 0, true or false, yes or no, or blank."
        )
        return (values == 1).to_numpy(copy=True)

    def numbers(self, name: str) -> np.ndarray:
        """``(N, width)`` numbers, from cells that hold one or a list. A missing row is NaN."""
        cells = self.text(name).str.lower()
        is_known = ~cells.isin(MISSING)
        # No number in a list has a leading zero, and no list has a space after every other comma.
        has_comma = cells.str.fullmatch(rf"[-+]?\d+,0\d+|{COMMA_PAIR}([,;]\s+{COMMA_PAIR})+")
        is_pair = cells.str.fullmatch(COMMA_PAIR)
        is_single = is_known & ~cells.str.contains(",")
        if name == "label" or is_single.any():
            has_comma |= is_pair
        elif self.separator != "," and is_pair[is_known].all():
            has_comma |= is_pair & ~cells.str.fullmatch("[01],[01]")
        self.refuse(name, has_comma, "may have a decimal comma. Write 0.5, or [0, 5] for a list.")

        lists = cells[is_known].map(number_list).reindex(cells.index)
        self.refuse(name, is_known & lists.isna(), "is not a finite number or a list of them.")
        lengths = lists[is_known].map(len)
        width = lengths.mode()[0] if is_known.any() else 1
        self.refuse(name, is_known & lengths.ne(width), f"differs in length from most: {width}.")
        values = np.full((len(cells), width), np.nan)
        values[is_known] = np.reshape(list(lists[is_known]), (-1, width))
        return values

    def labels(self, name: str) -> np.ndarray:
        """``(N, width)`` numbers as they are, or each class name's rank. Missing is NaN."""
        cells = self.text(name)
        lower = cells.str.lower()
        is_known, is_numeral = ~lower.isin(MISSING), lower.str.fullmatch(NUMERAL)
        if is_numeral.any() or lower.str.startswith("[").any():
            return self.numbers(name)
        if not lower[is_known].isin(["true", "false"]).all():
            reason = "may be a class or a missing label. Rename it, or leave the cell blank."
            self.refuse(name, lower.isin(["na", "none"]), reason)
            spelling = cells.groupby(lower).transform("first")
            reason = "differs from another class only in case. Spell them alike, or rename one."
            self.refuse(name, is_known & (cells != spelling), reason)
        codes, _ = pd.factorize(lower.where(is_known), sort=True)
        return np.where(is_known, codes, np.nan)[:, None]


def number_list(cell: str) -> np.ndarray | None:
    """The finite numbers of ``1``, ``1, 2``, ``[[1], [2]]`` or ``[1 2]``; otherwise None."""
    items = (
        cell.translate(str.maketrans("[]()−", "    -")).replace("true", "1").replace("false", "0")
    )
    if cell.startswith("(") and "," not in cell:  # Accountants write -5 as (5).
        return None
    separator = None if cell.startswith("[") and "," not in cell else ","
    try:
        values = np.array(items.rstrip(", ").split(separator), dtype=float)
    except ValueError:
        return None
    return values if np.isfinite(values).all() else None
