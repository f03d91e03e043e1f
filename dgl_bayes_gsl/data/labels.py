"""Labels as users have them, to the numbers that models are fitted on, and back."""

from collections.abc import Set, Sized
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from dgl_bayes_gsl.data.frames import native
from dgl_bayes_gsl.data.nodes import Nodes, as_index, first, is_positional, sorted_distinct
from dgl_bayes_gsl.data.spelling import folded, places_in
from dgl_bayes_gsl.likelihoods import Checkable, Classes, Labels, WarpedValues

# What says "no label" in scikit-learn; then in torch, and in labels that were turned into text.
_NO_LABEL = -1
_MARKERS = _NO_LABEL, -99, -100, -999, -9999, "-1", "nan", "<NA>"
# Fractions are classes, such as half stars, if they recur and there are no more than these.
_MAX_FRACTIONS = 20
# More classes than these must have two labels each, on average.
_FEW_CLASSES = 20


def label_table(labels: Any, nodes: Nodes, name: str) -> pd.DataFrame:
    """A row for each node, in which a missing label is NA."""
    labels = _for_pandas(nodes.aligned(labels, name))
    is_listed = isinstance(labels, Sized) and not isinstance(labels, str | bytes | Set)
    shape = getattr(labels, "shape", (len(labels),) if is_listed else ())
    if shape[:1] != (nodes.count,) or len(shape) > 2 or 0 in shape:
        found = f"shape {tuple(shape)}" if shape else f"a {type(labels).__name__}"
        raise ValueError(
            f"{name} must have an entry or a row for each of {nodes.count} nodes, not {found}. To "
            "give only the known ones, pass a Series whose index names their nodes."
        )
    table = pd.DataFrame(labels).reset_index(drop=True)
    if table.columns.has_duplicates:
        repeated = first(table.columns[table.columns.duplicated()])
        raise ValueError(f"{name} repeats the column {repeated!r}.")
    # Arrow's floats tell NaN from null, which objects do not.
    if all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in table.dtypes):
        return table
    table = table.astype(object)
    if not table.map(pd.api.types.is_hashable).all(axis=None):
        raise TypeError(f"{name} holds lists or sets. Give several labels a node a column each.")
    return table.mask(table.map(lambda label: isinstance(label, str | bytes) and not label.strip()))


def with_markers_understood(table: pd.DataFrame) -> pd.DataFrame:
    """Classes that came without a mask, with NA for any -1 that stands for no label."""
    found = set(pd.unique(table.dropna().to_numpy(object).ravel()))
    markers, others = [marker for marker in _MARKERS if marker in found], found - {*_MARKERS}
    lowest = min((label for label in others if pd.api.types.is_number(label)), default=0)
    if not markers or lowest < 0 or found in ({-1, 1}, {"-1", "1"}):
        return table
    # Gaps already mark the unlabelled nodes, so a -1 beside them may well mean something else.
    has_gaps = table.isna().any(axis=None)
    if markers != [_NO_LABEL] or has_gaps or (others <= {0, 1} and table.shape[1] == 1):
        count = table.astype(object).isin(markers[-1:]).any(axis=1).sum()
        raise ValueError(
            f"labels holds {markers[-1]!r} in {count} rows, which could be a class or stand for no "
            "label. Pass a train_mask."
        )
    return without_markers(table, pd.Index([]))


def check_blank_rows_count(known: pd.DataFrame) -> None:
    """One-hot rows beside rows of zeros may well be one class a node, with some unknown."""
    if known.shape[1] > 1 and {*known.astype(object).eq(1).sum(axis=1)} == {0, 1}:
        raise ValueError(
            "labels is one-hot but for rows of zeros, which could be nodes that have none of the "
            "labels or nodes that are not labelled. Pass a train_mask."
        )


def without_markers(table: pd.DataFrame, classes: pd.Index) -> pd.DataFrame:
    """With NA for whatever may stand for no label and is not among the ``classes``."""
    table, kept = table.astype(object), classes.tolist()
    return table.mask(table.isin([marker for marker in _MARKERS if marker not in kept]))


@dataclass(frozen=True)
class LabelEncoder:
    """Turns a user's labels into class numbers, flags or float64 values, and back.

    Attributes:
        names: The sorted classes, or the names of the columns.
        is_flat: Whether the user gave one column.
    """

    likelihood: Checkable
    names: pd.Index
    is_flat: bool

    @classmethod
    def of_classes(cls, known: pd.DataFrame, are_declared: bool = False) -> Self:
        """Classes that ``are_declared`` by their dtype may be as many as the labels."""
        if known.shape[1] > 1:
            if (_flags(known).sum(dim=1) == 1).all():
                raise ValueError(
                    "labels is one-hot. Pass one class a node, from argmax or idxmax along axis 1."
                )
            return cls(Labels(known.shape[1]).float(), known.columns, False)
        names = sorted_distinct(known.iloc[:, 0])
        has_fractions = names.dtype.kind == "f" and (names % 1 != 0).any()
        if has_fractions and len(names) > min(_MAX_FRACTIONS, len(known) / 2):
            raise ValueError(
                f"labels holds {len(names)} numbers with fractions. Use NodeRegressor or, if they "
                "are classes, turn them into text."
            )
        if len(names) > max(_FEW_CLASSES, len(known) / 2) and not are_declared:
            raise ValueError(
                f"labels holds {len(names)} classes among {len(known)} labels, as keys or amounts "
                'do. Use NodeRegressor for amounts, or pass labels.astype("category") if they are '
                "classes."
            )
        if len(names) < 2:
            raise ValueError(f"labels needs two classes or more, but has only {names.tolist()}.")
        return cls(Classes(len(names)).float(), names, True)

    @classmethod
    def of_values(cls, known: pd.DataFrame) -> Self:
        """Its likelihood has yet to ``adapt`` to the labels that count."""
        return cls(WarpedValues(known.shape[1]), known.columns, known.shape[1] == 1)

    @property
    def has_values(self) -> bool:
        return isinstance(self.likelihood, WarpedValues)

    def encode(self, known: pd.DataFrame) -> Tensor:
        """A class that the fit did not have gets the number -1."""
        n_columns = 1 if self.is_flat else len(self.names)
        if known.shape[1] != n_columns:
            raise ValueError(f"labels has {known.shape[1]} columns, but the fit had {n_columns}.")
        if isinstance(self.likelihood, Classes):
            return self._class_numbers(as_index(known.iloc[:, 0]))
        if self.names.isin(known.columns).all():
            known = known[self.names]
        elif n_columns > 1 and not (is_positional(self.names) or is_positional(known.columns)):
            lacking = first(self.names[~self.names.isin(known.columns)])
            raise ValueError(f"labels lacks the column {lacking!r}, which the fit had.")
        return _numbers(known, "targets") if self.has_values else _flags(known).float()

    def decode(self, codes: Tensor) -> np.ndarray:
        """The labels as the user gave them, in one column if they had one."""
        if isinstance(self.likelihood, Classes):
            return self.names.to_numpy()[codes.numpy()]
        codes = codes if self.has_values else codes.long()
        return (codes[:, 0] if self.is_flat else codes).numpy()

    def _class_numbers(self, labels: pd.Index) -> Tensor:
        # Python's equality, unlike an index's, knows that True is 1.
        number = {name: place for place, name in enumerate(self.names.tolist())}
        found = np.array([number.get(label, -1) for label in labels.tolist()])
        found[found < 0] = places_in(self.names, labels[found < 0], (folded,))
        numbers = torch.tensor(found)
        if (numbers < 0).all():
            raise ValueError(
                f"labels holds {first(labels)!r}, and none of the fit's classes, which begin with "
                f"{self.names[:3].tolist()}."
            )
        return numbers


def _for_pandas(labels: Any) -> Any:
    if isinstance(labels, Tensor):  # NumPy has no bfloat16.
        labels = labels.double() if labels.is_floating_point() else labels
        return labels.to_dense().numpy(force=True)
    if hasattr(labels, "toarray"):
        return labels.toarray()
    if not isinstance(labels, list | tuple):
        return native(labels)
    rows = [row.tolist() if isinstance(row, Tensor | np.ndarray) else row for row in labels]
    if all(isinstance(row, list) for row in rows) and len({*map(len, rows)}) == 1:
        return rows
    return pd.Series(rows, dtype=object)  # A tuple is one label, and NaN must not turn into text.


def _flags(known: pd.DataFrame) -> Tensor:
    if not known.astype(object).isin([0, 1]).all(axis=None):
        raise ValueError("labels has several columns, so each entry must be 0 or 1.")
    return _numbers(known, "labels")


def _numbers(known: pd.DataFrame, name: str) -> Tensor:
    try:
        if any(dtype.kind in "cmM" for dtype in known.dtypes):
            raise TypeError(f"It has {known.dtypes.iloc[0]}.")
        numbers = torch.tensor(known.to_numpy(float).copy())
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must hold real numbers. {error}") from error
    if not numbers.isfinite().all():
        raise ValueError(f"{name} holds an infinite value. Use NaN where it is unknown.")
    return numbers
