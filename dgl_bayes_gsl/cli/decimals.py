"""Apply ``--decimal`` to the numbers that could have either mark, such as "1,234"."""

import re

import pandas as pd

from dgl_bayes_gsl.data.cells import quantity_in

_OPEN = re.compile(r"(?<![\d.,])\d{1,3}([.,])\d{3}(?![\d.,])")


def settle_decimals(columns: pd.DataFrame, keys: list[str], mark: str) -> None:
    """Give them one more decimal place, which shows the mark, in all columns but the ``keys``.

    They stay text, so that the fit finds the mark itself and a saved model remembers it.
    """

    def settled(cell: object) -> object:
        if not isinstance(cell, str):
            return cell
        return _OPEN.sub(lambda found: found[0] + ("0" if found[1] == mark else f"{mark}0"), cell)

    for name, values in columns.drop(columns=keys).items():
        if quantity_in(values) == "number":
            columns[name] = values.map(settled)
