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
    if not hasattr(value, "__index__") or value < low:
        raise ValueError(f"{name} must be an integer of at least {low}, not {value!r}.")


def as_tensor(value: Any, name: str) -> Tensor:
    """A tensor of real numbers without a gradient, from a tensor or whatever NumPy reads."""
    if not isinstance(value, Tensor):
        array = np.asarray(value)
        if array.dtype.kind not in "biuf":
            raise TypeError(
                f"{name} must be a tensor or an array of real numbers, "
                f"not {getattr(value, 'dtype', type(value).__name__)}."
            )
        # torch takes neither read-only nor reversed arrays, and hardly any wide unsigned ones.
        dtype = np.int64 if array.dtype.kind == "u" and array.itemsize > 1 else None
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


def _is_number(value: Any) -> bool:
    try:
        return math.isfinite(value)
    except TypeError:
        return False
