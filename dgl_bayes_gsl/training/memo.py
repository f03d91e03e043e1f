"""Remember one result for as long as its inputs stay the same."""

import pickle
import zlib
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

from dgl_bayes_gsl.data import adapter_for, is_graph

Result = TypeVar("Result")


class Memo(Generic[Result]):
    """A cache of one entry."""

    def __init__(self) -> None:
        self._entry: tuple[Any, Result] | None = None

    def get(
        self,
        key: Any,
        compute: Callable[[], Result],
        holds: Callable[[Result], bool] = lambda _: True,
    ) -> Result:
        """The last result if it ``holds`` and had an equal ``key``."""
        # Autograd refuses what was computed in inference mode.
        key = key, torch.is_inference_mode_enabled()
        entry = self._entry  # Another thread may replace it.
        if entry is None or entry[0] != key or not holds(entry[1]):
            entry = self._entry = None  # Free the old one first.
            entry = self._entry = key, compute()
        return entry[1]

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """A copy or a pickle starts empty: it must not carry the user's data."""
        return Memo, ()


class SameObjects:
    """A key that equals another made of the same objects, unchanged."""

    def __init__(self, *inputs: Any) -> None:
        # Holding the inputs keeps their ids from being reused.
        self._held = [part for value in inputs for part in _contents(value)]
        self._stamps = [(id(value), _stamp(value)) for value in self._held]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SameObjects) and self._stamps == other._stamps


def _contents(value: Any) -> list[Any]:
    """The objects that a graph's edges live in, where its adapter knows them."""
    find = is_graph(value) and getattr(adapter_for(value), "contents", None)
    return find(value) if find else [value]


def _stamp(value: Any) -> Any:
    """Something that changes when ``value`` is changed in place."""
    if type(value).__name__ == "HeteroGraphIndex":  # DGL replaces one, and never edits it.
        return None
    if isinstance(value, Tensor):
        version = None if value.is_inference() else value._version
        # torch counts no change through NumPy, but NumPy reaches only the CPU's memory.
        is_counted = version is not None and not value.is_cpu
        return version, value.dtype, value.device, None if is_counted else _checksum(value)
    return zlib.crc32(pickle.dumps(value))


def _checksum(tensor: Tensor) -> Any:
    if tensor.is_sparse_csr:
        parts = tensor.crow_indices(), tensor.col_indices(), tensor.values()
        return [_checksum(part) for part in parts]
    if tensor.layout != torch.strided:
        entries = tensor.detach().to_sparse_coo().coalesce()
        return _checksum(entries.indices()), _checksum(entries.values())
    flat = tensor.detach().cpu().contiguous().flatten()
    # One entry or none counts as contiguous at any stride, which ``view`` refuses.
    return zlib.crc32(flat.as_strided(flat.shape, (1,)).view(torch.uint8).numpy().data)
