"""Find the columns that give the labels away, as the target does if it was left in the table."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from dgl_bayes_gsl.data.cells import as_texts, decoded, is_missing, quantity_in, read_numbers
from dgl_bayes_gsl.data.graph_data import GraphData
from dgl_bayes_gsl.data.spelling import PLACEHOLDERS, folded

# A column is empty at the unlabelled nodes by design if chance would do that so rarely.
_CHANCE = 1e-6
# So many labels show whether a column repeats them, and fewer of the rarer ones show nothing.
_COMPARED, _LEAST_RARER = 200, 5
_FILLERS = PLACEHOLDERS | {"", "0", "-1", "-99", "-999", "-9999"}


def leaks_in(data: GraphData, labels: pd.DataFrame, ids: np.ndarray) -> Iterator[tuple[Any, Any]]:
    """The table or the relation, and the name, of each column that gives the labels away.

    A relation and the table behind it are judged by the first edge of each of the target's rows.
    """
    target = next(iter(data.tables))
    yield from ((target, name) for name in leaking_columns(data.target.columns, labels, ids))
    for key, relation in data.relations.items():
        ends = relation.edges.src.numpy(), relation.edges.dst.numpy()
        for at in (at for at in (0, 1) if key[2 * at] == target):
            rows, edges = np.unique(ends[at], return_index=True)
            known, labelled = labels.iloc[rows], np.flatnonzero(np.isin(rows, ids))
            places: dict[Any, tuple[Any, np.ndarray]] = {key: (relation.columns, edges)}
            if (other := key[2 - 2 * at]) != target:
                behind = ends[1 - at][edges] - data.spans[other].start
                places[other] = data.tables[other].columns, behind
            for owner, (table, chosen) in places.items():
                if isinstance(table, pd.DataFrame) and len(labelled):
                    found = leaking_columns(table.iloc[chosen], known, labelled, is_own=False)
                    yield from ((owner, name) for name in found)


def leaking_columns(
    feat: Any, labels: pd.DataFrame, ids: np.ndarray, is_own: bool = True
) -> list[Any]:
    """Those that hold the ``labels`` of the rows ``ids``, or that only the labelled rows have.

    A column that determines the labels is a good feature, unless it is withheld from other rows or
    is the labels themselves in some coding. ``is_own`` is whether ``feat`` is the labels' table.
    """
    if not isinstance(feat, pd.DataFrame):
        return []
    is_unlabelled = np.ones(len(feat), bool)
    is_unlabelled[ids] = False
    # Labels that a mask holds back may still be in the column.
    has_none = is_unlabelled & labels.isna().all(axis=1).to_numpy()
    rest = np.flatnonzero(has_none if has_none.any() else is_unlabelled)
    known = [(name, column.iloc[ids], _codes(column.iloc[ids])) for name, column in labels.items()]

    def leaks(name: Any, values: pd.Series) -> bool:
        is_empty = is_missing(values)
        if is_own and len(rest) >= 10 and is_empty[rest].all():
            gaps = is_empty[ids].mean()
            if gaps < 1 and gaps ** len(rest) < _CHANCE:
                return True
        if values.dtype.kind == "O" and not all(map(pd.api.types.is_hashable, values)):
            return False
        codes = np.where(is_empty, -1, _codes(values))
        is_withheld, cells = _is_withheld(values, codes, ids, rest), values.iloc[ids]
        for label, given, classes in known:
            is_unnamed = isinstance(label, int)
            is_namesake = not is_unnamed and folded(name) == folded(label)
            if not (is_namesake or is_withheld or not len(rest) or (is_unnamed and is_own)):
                continue
            if len(ids) - np.unique(classes, return_counts=True)[1].max() < _LEAST_RARER:
                if (is_namesake or (len(rest) and is_empty[rest].all())) and _is_copy(cells, given):
                    return True
                continue
            decides = _decides(codes[ids], classes)
            is_recoded = decides and _decides(classes, codes[ids])
            if (
                _is_copy(cells, given)
                or (is_recoded and (is_namesake or (is_own and not len(rest))))
                or (is_withheld and (decides or _is_ordered(cells, given, in_steps=True)))
                or (is_namesake and _is_ordered(cells, given, in_steps=False))
            ):
                return True
        return False

    return [name for name, values in feat.items() if leaks(name, values)]


def check_no_leak(feat: Any, labels: Any, ids: np.ndarray) -> None:
    """For a learner, whose width is fixed, so that no column can be left out."""
    if isinstance(labels, pd.Series | pd.DataFrame):
        for name in leaking_columns(feat, pd.DataFrame(labels), ids):
            raise ValueError(f"feat's column {name!r} gives the {len(ids)} labels away. Drop it.")


def _is_withheld(values: pd.Series, codes: np.ndarray, ids: np.ndarray, rest: np.ndarray) -> bool:
    """Whether the unlabelled rows have a filler far more often than chance would give it them."""
    if not len(rest):
        return False
    own, others = codes[ids], codes[rest]
    new = others[~np.isin(others, own)]
    if not len(new):  # The filler may be one of the classes.
        return bool(
            (others == others[0]).all() and (own == others[0]).mean() ** len(rest) < _CHANCE
        )
    filler = np.bincount(new + 1).argmax() - 1
    share = (others == filler).mean()
    is_blank = filler < 0 or folded(values.iloc[(codes == filler).argmax()]) in _FILLERS
    if share == 1 and filler < 0:
        return True
    return (is_blank or share > 0.9) and (1 - share) ** len(ids) < _CHANCE and len(new) > 1


def _decides(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether the ``first`` codes recur, and each goes with only one of the ``second``."""
    count = len(np.unique(first))
    pairs = (first + 1) * (second.max() + 2) + second
    return 2 * count <= len(first) and len(np.unique(pairs)) == count


def _is_ordered(cells: pd.Series, labels: pd.Series, in_steps: bool) -> bool:
    """Whether the labels rise or fall strictly with the cells or, ``in_steps``, are their bands."""
    if (numbers := _numbers(cells)) is None or numbers.isna().any():
        return False
    classes = _codes(labels)[np.argsort(numbers.to_numpy(), kind="stable")]
    n_classes = classes.max() + 1
    if 2 * n_classes <= len(classes) and numbers.nunique() > n_classes:
        return in_steps and np.count_nonzero(np.diff(classes)) < n_classes
    targets = _numbers(labels)
    if targets is None or min(numbers.nunique(), targets.nunique()) < 2:
        return False
    return abs(numbers.rank().corr(targets.rank())) > 0.9999


def _numbers(values: pd.Series) -> pd.Series | None:
    with suppress(ValueError):  # The column's encoder explains what cannot be read.
        if quantity := quantity_in(values := decoded(values).infer_objects()):
            return pd.Series(read_numbers(values, quantity, "feat")[0])
    return None


def _codes(values: pd.Series) -> np.ndarray:
    return pd.factorize(values)[0]


def _is_copy(cells: pd.Series, labels: pd.Series) -> bool:
    samples = slice(1), slice(None, None, 1 + len(cells) // _COMPARED)
    return all(_spelled(cells.iloc[rows]) == _spelled(labels.iloc[rows]) for rows in samples)


def _spelled(values: pd.Series) -> list[str]:
    values = decoded(values).infer_objects()
    # One of the two may have passed through float32.
    with np.errstate(over="ignore"):
        values = values.astype("float32") if values.dtype.kind in "biuf" else values
    return [*map(folded, as_texts(values))]
