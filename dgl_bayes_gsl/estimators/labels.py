"""Labels as users have them, to the numbers that models are fitted on, and back."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from dgl_bayes_gsl.data.targets import check_not_one_hot
from dgl_bayes_gsl.estimators.tables import by_row

# Whole numbers that say "no label" in scikit-learn and in torch.
_NO_LABEL, _IGNORED = -1, -100


def label_table(labels: Any, keys: pd.Index | None, n_nodes: int, name: str) -> pd.DataFrame:
    """A row for each node, in which a missing label is NA."""
    labels = by_row(labels, keys, n_nodes, name)
    if isinstance(labels, Tensor):
        labels = labels.to_dense().numpy(force=True)
    elif hasattr(labels, "toarray"):
        labels = labels.toarray()
    elif isinstance(labels, list | tuple) and not any(isinstance(row, list) for row in labels):
        labels = pd.Series(labels)  # A tuple is one label, and NumPy would turn NaN into text.
    is_listed = np.iterable(labels) and not isinstance(labels, str)
    if not is_listed or getattr(labels, "ndim", 1) > 2 or len(labels) != n_nodes:
        found = f"shape {np.shape(labels)}" if is_listed else repr(labels)
        raise ValueError(
            f"{name} must have an entry or a row for each of {n_nodes} nodes, not {found}. To give "
            "only the known ones, pass a Series whose index names their nodes."
        )
    table = pd.DataFrame(labels).reset_index(drop=True)
    if all(dtype.kind in "biuf" for dtype in table.dtypes):
        return table
    table = table.astype(object)
    if not table.map(pd.api.types.is_hashable).all(axis=None):
        raise TypeError(f"{name} holds lists or sets. Give several labels a node a column each.")
    return table.mask(table.map(lambda label: isinstance(label, str) and not label.strip()))


def without_markers(table: pd.DataFrame, is_sure: bool = False) -> pd.DataFrame:
    """With NA for any -1 that stands for no label. ``is_sure`` says that it is no class."""
    if is_sure:
        return table.astype(object).mask(table.isin([_NO_LABEL]))
    found = set(pd.unique(table.dropna().to_numpy().ravel()))
    others = found - {_NO_LABEL, _IGNORED}
    numbers = [label for label in others if pd.api.types.is_number(label)]
    if found == others or found == {_NO_LABEL, 1} or min(numbers, default=0) < 0:
        return table
    if _IGNORED in found or (others <= {0, 1} and table.shape[1] == 1):
        raise ValueError(
            f"labels holds {min(found - others)}, which could be a class or stand for no label. "
            "Pass a train_mask."
        )
    return without_markers(table, is_sure=True)


@dataclass(frozen=True)
class Coding:
    """What a model's outputs stand for.

    Attributes:
        kind: A name in ``LIKELIHOODS``.
        names: The sorted classes, or the names of the columns.
        mean: With ``spread``, what standardised each column of values.
        is_flat: Whether the user gave one column.
    """

    kind: str
    names: pd.Index
    mean: Tensor
    spread: Tensor
    is_flat: bool

    @classmethod
    def of_classes(cls, known: pd.DataFrame) -> Self:
        none = torch.zeros(0)
        if known.shape[1] > 1:
            flags = _numbers(known, "labels")
            check_not_one_hot(flags, torch.arange(len(flags)))
            return cls("multilabel", known.columns, none, none, False)
        names = pd.Index(pd.factorize(_column(known), sort=True)[1], tupleize_cols=False)
        names = names.infer_objects()
        if names.dtype.kind == "f" and (names % 1 != 0).any():
            raise ValueError("labels holds fractions, which are no classes. Use NodeRegressor.")
        if len(names) < 2:
            raise ValueError(f"labels needs two classes or more, but has only {names.tolist()}.")
        return cls("classification", names, none, none, True)

    @classmethod
    def of_values(cls, known: pd.DataFrame) -> Self:
        spread, mean = torch.std_mean(_numbers(known, "targets"), dim=0, correction=0)
        return cls("regression", known.columns, mean, spread.where(spread > 0, 1), len(mean) == 1)

    def encode(self, known: pd.DataFrame) -> Tensor:
        """Class numbers, with -1 for an unknown class; flags; or standardised values."""
        if self.kind == "classification":
            return torch.tensor(self.names.get_indexer(_column(known)), dtype=torch.long)
        if known.shape[1] != len(self.names):
            raise ValueError(
                f"The fit had {len(self.names)} columns of labels, not {known.shape[1]}."
            )
        known = known[self.names] if self.names.isin(known.columns).all() else known
        if self.kind == "regression":
            return ((_numbers(known, "targets") - self.mean) / self.spread).float()
        flags = _numbers(known, "labels")
        if not ((flags == 0) | (flags == 1)).all():
            raise ValueError("labels has several columns, so each entry must be 0 or 1.")
        return flags.float()

    def decode(self, codes: Tensor) -> np.ndarray:
        if self.kind == "classification":
            return self.names.to_numpy()[codes.numpy()]
        values = codes.long() if self.kind == "multilabel" else self.mean + self.spread * codes
        return self.shaped(values)

    def shaped(self, values: Tensor) -> np.ndarray:
        """With one column, if the user's labels had one."""
        return (values[:, 0] if self.is_flat else values).numpy()


def _column(known: pd.DataFrame) -> pd.Series:
    return known.iloc[:, 0].infer_objects()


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
