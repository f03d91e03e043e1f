"""Checks of single arguments, whose errors name the argument."""

import math
from collections.abc import Collection
from typing import Any

import numpy as np
import torch
from torch import Tensor


def check_range(name: str, value: float, low: float, high: float = math.inf) -> None:
    """Refuse an option outside ``[low, high]``."""
    if not (_is_number(value) and low <= value <= high):
        bounds = f"at least {low}" if high == math.inf else f"between {low} and {high}"
        raise ValueError(f"{name} must be {bounds}, not {value!r}.")


def check_positive(name: str, value: float) -> None:
    """Refuse an option that is zero, negative or not finite."""
    if not (_is_number(value) and value > 0):
        raise ValueError(f"{name} must be positive, not {value!r}.")


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    """Refuse an option that is not one of ``choices``."""
    if value not in list(choices):
        raise ValueError(f"{name} must be one of {list(choices)}, not {value!r}.")


def check_count(name: str, value: int, low: int = 1) -> None:
    """Refuse an option that is not a whole number of at least ``low``."""
    is_single = math.prod(getattr(value, "shape", ())) == 1
    if not (hasattr(value, "__index__") and is_single) or value < low:
        raise ValueError(f"{name} must be an integer of at least {low}, not {value!r}.")


def as_tensor(value: Any, name: str) -> Tensor:
    """A tensor of real numbers without a gradient, from a tensor or whatever NumPy reads."""
    if not isinstance(value, Tensor):
        if np.ma.is_masked(value):
            raise ValueError(f"{name} has masked entries. Say what they stand for, with filled().")
        array = _table_as_array(value, name) if hasattr(value, "dtypes") else np.asarray(value)
        if array.dtype.kind not in "biuf":
            raise TypeError(
                f"{name} must be a tensor or an array of real numbers, "
                f"not {getattr(value, 'dtype', type(value).__name__)}."
            )
        # torch takes no read-only, reversed or big-endian arrays, and few wide unsigned ones.
        dtype: Any = array.dtype.newbyteorder("=")
        if array.dtype.kind == "u" and array.itemsize > 1:
            dtype = np.int64 if array.max(initial=0) < 2**63 else np.float64
        dtype = np.float64 if array.itemsize > 8 else dtype
        value = torch.from_numpy(np.require(array, dtype, ["C", "W"]))
    if value.is_complex():
        raise TypeError(f"{name} must hold real numbers, not {value.dtype}.")
    return value.detach()


def check_finite(name: str, tensor: Tensor) -> None:
    """Refuse NaN and infinity in a dense or sparse tensor, and name the first row that has one."""
    tensor = tensor.detach().coalesce() if tensor.is_sparse else tensor.detach()
    values = tensor if tensor.layout == torch.strided else tensor.values()
    if values.numel() and not torch.stack(values.aminmax()).isfinite().all():
        entries = tensor.to_sparse().coalesce()
        row = int(entries.indices()[0][~entries.values().isfinite()][0])
        raise ValueError(
            f"{name} is NaN or infinite in row {row} as {tensor.dtype}. Impute or drop such values."
        )


def _table_as_array(table: Any, name: str) -> np.ndarray:
    """pandas gives NumPy objects for a table of several dtypes, or of nullable ones."""
    for column, dtype in table.dtypes.items() if table.ndim == 2 else ():
        if dtype.kind not in "biuf":
            raise TypeError(f"{name} has {dtype} in column {column!r}. Encode it as numbers.")
    array = np.asarray(table)
    is_numeric = table.ndim == 2 or table.dtype.kind in "biuf"
    return table.astype(float).to_numpy() if array.dtype == object and is_numeric else array


def _is_number(value: Any) -> bool:
    try:
        return math.isfinite(value)
    except TypeError:
        return False
