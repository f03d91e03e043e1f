"""Find the table among a file's rows: under any title, and without units, totals and footnotes."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from dgl_bayes_gsl.cli.table import Table
from dgl_bayes_gsl.data.cells import quantity_in, read_numbers
from dgl_bayes_gsl.data.spelling import PLACEHOLDERS, as_text, folded, trimmed
from dgl_bayes_gsl.diagnostics.phrases import counted

#: Each row's cells, by the number of its line.
Rows: TypeAlias = dict[int, Sequence[Any]]

# The header is among so many rows.
_TOP = 50
_TOTAL = re.compile(
    r"(grand |sub[ -]?)?totals?\b.*|.* total|(sum|average|mean|(gesamt|zwischen)?summe|gesamt"
    r"|totale|totaal|合计|合計|итого):?",
    re.IGNORECASE,
)


def table_in(rows: Rows, name: str, source: str) -> Table:
    """Whatever is left out gets a note, and a row that does not fit the header is refused."""
    stripped = (
        (line, [c.strip() if isinstance(c, str) else c for c in row]) for line, row in rows.items()
    )
    rows = {line: row for line, row in stripped if row.count("") < len(row)}
    if not rows:
        raise ValueError(f"{source} is empty.")
    header = _header_line(rows)
    left_out = {"above the header": [line for line in rows if line < header]}
    body = {line: row for line, row in rows.items() if line > header}
    left_out["like the header"] = [n for n, row in body.items() if row == rows[header]]
    left_out["under the table"] = _footnotes(body, len(rows[header]))
    for line in {*left_out["like the header"], *left_out["under the table"]}:
        del body[line]
    if not body:
        raise ValueError(f"{source} has no rows under its header on line {header}.")

    cells = _under_header(body, rows[header], f"{source}, line {header}", source)
    for kind, find in ("of totals", _totals), ("of units", _units):
        left_out[kind] = find(cells)
        cells = cells.drop(index=left_out[kind])
    notes = [
        f"Left out {counted(len(lines), 'line')} {kind}, starting with "
        f"{_filled(rows[lines[0]])[0]!r} on line {lines[0]}."
        for kind, lines in left_out.items()
        if lines
    ]
    return Table(name, source, cells.mask(cells == "").infer_objects(), notes)


def _filled(row: Sequence[Any]) -> list[Any]:
    return [cell for cell in row if cell != ""]


def _is_quantity(cell: Any) -> bool:
    is_flag = folded(cell) in ("yes", "no", "true", "false")
    return not is_flag and quantity_in(pd.Series([cell], dtype=object)) is not None


def _header_line(rows: Rows) -> int:
    """The first row that is about as wide as the table, or a row of names right under it."""
    lines = [*rows][:_TOP]
    places = Counter(p for line in lines for p, cell in enumerate(rows[line]) if cell != "")
    used = sorted(place for place, count in places.items() if count > 1 or len(lines) == 1)

    def named(line: int) -> list[bool]:
        return [place < len(rows[line]) and rows[line][place] != "" for place in used]

    def is_wide(line: int) -> bool:
        # pandas leaves the column of its index without a name.
        return sum(named(line)) > len(used) / 2 or (len(used) > 1 and all(named(line)[1:]))

    def holds_names(line: int) -> bool:
        below = {cell for other in lines if other > line for cell in rows[other]}
        return all(cell not in below and not _is_quantity(cell) for cell in _filled(rows[line]))

    first = next(filter(is_wide, lines), lines[0])
    if all(named(first)[1:]):
        return first
    full = next((line for line in lines if line > first and all(named(line)[1:])), None)
    return full if full and holds_names(full) else first


def _footnotes(body: Rows, width: int) -> list[int]:
    """The last lines, if they have one cell each and are set apart or lack the separators."""
    found: list[int] = []
    lines = [*body]
    for place in range(len(lines) - 1, 0, -1):
        row = body[lines[place]]
        if len(_filled(row)) > 1 or width == 1:
            break
        is_apart = lines[place] > lines[place - 1] + 1 and len(lines) - place < place
        if is_apart or (len(row) == 1 and len(found) == len(lines) - place - 1):
            found = lines[place:]
    return found


def _under_header(body: Rows, header: Sequence[Any], at: str, source: str) -> pd.DataFrame:
    names = [trimmed(cell) for cell in header]
    n_named = max(place for place, name in enumerate(names, 1) if name or place == 1)
    width = max(Counter(map(len, body.values())).most_common(1)[0][0], n_named)
    for line, row in body.items():
        if len(row) != width and not _TOTAL.fullmatch(as_text(_filled(row)[0])):
            raise ValueError(
                f"{source}, line {line} has {len(row)} cells, but the table has {width} columns. "
                "Keep the separators of empty cells, and quote a cell that holds a separator."
            )
    cells = pd.DataFrame([*body.values()], [*body], dtype=object).reindex(columns=range(width))
    cells = cells.astype(object).where(cells.notna(), "")
    names = [*names, *[""] * width][:width]
    kept = [place for place, name in enumerate(names) if name or (cells[place] != "").any()]
    names[kept[0]] = names[kept[0]] or ("key" if "index" in names else "index")
    for place in kept:
        if not names[place]:
            line = (cells[place] != "").idxmax()
            raise ValueError(
                f"{at}: the header has no name for column {place + 1}, which holds "
                f"{cells.at[line, place]!r} on line {line}. The names must stand in one row."
            )
        if names.index(names[place]) < place:
            raise ValueError(f"{at}: the header has the name {names[place]!r} twice.")
    return cells[kept].set_axis([names[place] for place in kept], axis=1)


def _totals(cells: pd.DataFrame) -> list[int]:
    """Rows of numbers that are called a total, and a last row that adds up the others."""
    is_blank = (cells == "").to_numpy()
    firsts = pd.Series(cells.to_numpy()[range(len(cells)), is_blank.argmin(axis=1)], cells.index)
    names = [first for first in firsts.unique() if _TOTAL.fullmatch(str(first))]
    is_called = firsts.isin(names).to_numpy()
    always_filled = ~is_blank[~is_called].any(axis=0)
    found = []
    for place in np.flatnonzero(is_called) if is_called.mean() <= 0.5 else ():
        # "Total" may be a company, and "average" a grade.
        is_last = is_called[place:].all() and (firsts == firsts.iloc[place]).sum() == 1
        others = _filled(cells.iloc[place].tolist())[1:]
        if (is_last or is_blank[place, always_filled].any()) and all(map(_is_quantity, others)):
            found.append(cells.index[place])
    return found or [*cells.index[-1:]] * _adds_up(cells)


def _adds_up(cells: pd.DataFrame) -> bool:
    words, sums = 0, 0
    for _, values in cells.loc[:, cells.iloc[-1] != ""].items():
        if not _is_quantity(values.iloc[-1]):
            words += 1
        elif _is_sum(values):
            sums += 1
        else:
            return False
    return sums > 0 and words <= 1


def _is_sum(values: pd.Series) -> bool:
    """Whether the last is the sum of the others. Small counts may be so by chance."""
    if quantity_in(values) != "number":
        return False
    try:
        numbers = np.nan_to_num(read_numbers(values, "number", "")[0])
    except ValueError:  # The estimators will say why, if they need this column.
        return False
    rest = numbers[:-1]
    return bool(np.count_nonzero(rest) > 3 and np.isclose(rest.sum(), numbers[-1], rtol=1e-4))


def _units(cells: pd.DataFrame) -> list[int]:
    """A first row that has no key, and only words above columns of numbers or dates."""
    first = cells.iloc[0]
    words = first[(first != "") & ~first.map(folded).isin(PLACEHOLDERS)]
    is_units = (
        len(cells) > 1
        and not any(map(_is_quantity, words))
        and all(quantity_in(cells[name].iloc[1:]) for name in words.index)
    )
    return [*cells.index[:1]] * is_units
