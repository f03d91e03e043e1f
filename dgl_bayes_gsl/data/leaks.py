"""Find the columns that give the labels away, as the target does if it was left in the table."""

from typing import Any

import numpy as np
import pandas as pd

from dgl_bayes_gsl.data.cells import as_texts, decoded, is_missing
from dgl_bayes_gsl.data.spelling import folded

# A column is empty at the unlabelled nodes by design if chance would do that so rarely.
_CHANCE = 1e-6
# So many labels show whether a column repeats them.
_COMPARED = 200


def leaking_columns(feat: Any, labels: pd.DataFrame, ids: np.ndarray) -> list[Any]:
    """Those that hold the ``labels`` of the rows ``ids``, or that only the labelled rows have.

    A column that equals the labels under another name, and varies elsewhere, is a good feature.
    """
    if not isinstance(feat, pd.DataFrame):
        return []
    is_unlabelled = np.ones(len(feat), bool)
    is_unlabelled[ids] = False
    # Labels that a mask holds back may still be in the column.
    has_none = is_unlabelled & labels.isna().all(axis=1).to_numpy()
    is_unlabelled = has_none if has_none.any() else is_unlabelled
    sample = ids[:: 1 + len(ids) // _COMPARED]
    spelled = {name: _spelled(column.iloc[sample]) for name, column in labels.items()}

    def leaks(name: Any, values: pd.Series) -> bool:
        rest, is_empty = values[is_unlabelled], is_missing(values)
        if len(rest) >= 10 and is_empty[is_unlabelled].all():
            gaps = is_empty[ids].mean()
            if gaps < 1 and gaps ** len(rest) < _CHANCE:
                return True
        if not all(map(pd.api.types.is_hashable, values.iloc[:_COMPARED])):
            return False
        is_hidden = len(rest) > 0 and is_empty[is_unlabelled].all()
        is_filled = len(rest) >= _COMPARED // 10 and bool(
            rest.astype(object).eq(rest.iloc[0]).all()
        )
        suspects = spelled if is_hidden or is_filled else {name} & {*spelled} - {0}
        return any(_spelled(values.iloc[sample]) == spelled[label] for label in suspects)

    return [name for name, values in feat.items() if leaks(name, values)]


def check_no_leak(feat: Any, labels: Any, ids: np.ndarray) -> None:
    """For a learner, whose width is fixed, so that no column can be left out."""
    if isinstance(labels, pd.Series | pd.DataFrame):
        for name in leaking_columns(feat, pd.DataFrame(labels), ids):
            raise ValueError(f"feat's column {name!r} gives the {len(ids)} labels away. Drop it.")


def _spelled(values: pd.Series) -> list[str]:
    values = decoded(values).infer_objects()
    # One of the two may have passed through float32.
    values = values.astype("float32") if values.dtype.kind in "biuf" else values
    return [*map(folded, as_texts(values))]
