"""Edge weights for a Python reducer, which DGL hands the messages as ``(nodes, edges, ...)``."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from dgl_bayes_gsl.weighing.counted import Counted

_REDUCTIONS = {"sum", "mean", "softmax", "max", "min", "amax", "amin"}


class Mailbox(TorchFunctionMode):
    """Within it, reductions along the edges of ``messages``, or of what they become, are weighted.

    ``weight`` is ``(nodes, edges)``.
    """

    def __init__(self, messages: Iterable[Tensor], weight: Tensor, are_masks: bool) -> None:
        super().__init__()
        self._shape, (n_nodes, n_edges) = weight.shape, weight.shape
        ends = torch.arange(n_nodes, device=weight.device).repeat_interleave(n_edges)
        self._edges = Counted(ends, weight.flatten(), n_nodes, are_masks)
        self._by_edge = WeakIdKeyDictionary()
        self._by_edge.update((message, True) for message in messages)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        result = func(*args, **kwargs)
        if not self._has_edges([*args, *kwargs.values()]):
            return result
        dim = kwargs.get("dim", kwargs.get("axis", args[1] if len(args) > 1 else None))
        if name in _REDUCTIONS and isinstance(dim, int) and dim % args[0].ndim == 1:
            if isinstance(result, tuple):  # The extremes, and where they lie.
                return type(result)((self._reduced(name, args[0]).view_as(result[0]), result[1]))
            result = self._reduced(name, args[0]).view_as(result)
            if name != "softmax":
                return result
        if isinstance(result, Tensor) and result.shape[:2] == self._shape:
            self._by_edge[result] = True
        return result

    def _has_edges(self, value: Any) -> bool:
        if isinstance(value, list | tuple):
            return any(map(self._has_edges, value))
        return isinstance(value, Tensor) and value in self._by_edge

    def _reduced(self, name: str, messages: Tensor) -> Tensor:
        edges, rows = self._edges, messages.flatten(0, 1)
        if name == "softmax":
            return edges.softmax(rows)
        if name in ("sum", "mean"):
            return edges.sum(rows) if name == "sum" else edges.averaged(edges.sum(rows))
        return edges.extreme(rows, f"a{name[-3:]}")
