"""Remember one result for as long as its inputs stay the same."""

import pickle
import zlib
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import dgl
import torch
from dgl.heterograph_index import HeteroGraphIndex
from torch import Tensor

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
        if self._entry is None or self._entry[0] != key or not holds(self._entry[1]):
            self._entry = None  # Free the old one first.
            self._entry = key, compute()
        return self._entry[1]

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """A copy or a pickle starts empty: it must not carry the user's data."""
        return Memo, ()


class SameObjects:
    """A key that equals another made of the same objects, unchanged. It reads no tensor's data."""

    def __init__(self, *inputs: Any) -> None:
        # Holding the inputs keeps their ids from being reused. DGL replaces a graph's index, and
        # never edits it, when nodes or edges come or go.
        self._held = [
            value._graph if isinstance(value, dgl.DGLGraph) else value for value in inputs
        ]
        self._stamps = [(id(value), _stamp(value)) for value in self._held]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SameObjects) and self._stamps == other._stamps


def _stamp(value: Any) -> Any:
    """Something that changes when ``value`` is changed in place."""
    if isinstance(value, HeteroGraphIndex):
        return None
    if isinstance(value, Tensor) and not value.is_inference():
        return value._version, value.dtype, value.device
    return zlib.crc32(pickle.dumps(value))
