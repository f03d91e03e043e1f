"""Remember one result for as long as its inputs stay the same."""

import pickle
import zlib
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

import dgl
import torch
from dgl.heterograph_index import HeteroGraphIndex
from torch import Tensor

Result = TypeVar("Result")


class Memo(Generic[Result]):
    """A cache of one entry. Pyro passes the raw inputs twice a step; this prepares them once."""

    def __init__(self) -> None:
        self._entry: tuple[Sequence[Any], list[Any], Result] | None = None

    def get(
        self, inputs: Sequence[Any], compute: Callable[[], Result], holds: Callable[[Result], bool]
    ) -> Result:
        """The last result if it ``holds`` and the ``inputs`` are the same objects, unchanged."""
        # DGL replaces a graph's index, and never edits it, when nodes or edges come or go.
        inputs = [value._graph if isinstance(value, dgl.DGLGraph) else value for value in inputs]
        stamps: list[Any] = [(id(value), _stamp(value)) for value in inputs]
        # Autograd refuses what was computed in inference mode.
        stamps.append(torch.is_inference_mode_enabled())
        if self._entry is None or self._entry[1] != stamps or not holds(self._entry[2]):
            # Holding the inputs keeps their ids from being reused.
            self._entry = inputs, stamps, compute()
        return self._entry[2]

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """A copy or a pickle starts empty: it must not carry the user's data."""
        return Memo, ()


def _stamp(value: Any) -> Any:
    """Something that changes when ``value`` is changed in place."""
    if isinstance(value, HeteroGraphIndex):
        return None
    if isinstance(value, Tensor) and not value.is_inference():
        return value._version, value.dtype, value.device
    return zlib.crc32(pickle.dumps(value))
