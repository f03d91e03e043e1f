"""The tensor in which a learned graph comes back to a user who gave an ``edge_index``.

Users' pickles name this module and its class, so neither may move.
"""

from typing import Any, Self

import torch
from torch import Tensor

_COPIES = {torch.clone, torch.detach} | {
    getattr(Tensor, name)
    for name in ("clone", "contiguous", "cpu", "cuda", "detach", "int", "long", "pin_memory", "to")
}


class WeightedEdgeIndex(Tensor):
    """A ``(2, E)`` tensor with an ``edge_weight`` and an ``observed`` flag for each edge.

    A copy, a move to another device and a choice of edges, as in ``graph[:, mask]``, keep both.
    Any other operation gives a plain tensor, since its columns need not be these edges.
    """

    edge_weight: Tensor
    observed: Tensor

    @classmethod
    def of(cls, ends: Tensor, edge_weight: Tensor, observed: Tensor) -> Self:
        """With copies of the weights and the flags, on the device of ``ends``."""
        result = ends.as_subclass(cls)
        result.edge_weight = edge_weight.to(ends.device, copy=True)
        result.observed = observed.to(ends.device, copy=True)
        return result

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = Tensor.__torch_function__(func, (Tensor,), args, kwargs)
        graph = args[0] if args else None
        if not isinstance(graph, cls) or result is graph or not hasattr(graph, "observed"):
            return result
        if func in _COPIES:
            return cls.of(result, graph.edge_weight, graph.observed)
        if func is Tensor.__getitem__ and result.ndim == 2 and _keeps_both_ends(args[1]):
            chosen = args[1][1] if isinstance(args[1], tuple) else args[1]
            return cls.of(result, graph.edge_weight[chosen], graph.observed[chosen])
        return result

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return self.clone()


def _keeps_both_ends(index: Any) -> bool:
    """Whether it is ``[:]`` or ``[:, edges]``, or has an ellipsis in place of that colon."""
    rows = index[0] if isinstance(index, tuple) and len(index) == 2 else index
    return rows is Ellipsis or (isinstance(rows, slice) and rows == slice(None))


# From torch 2.6 on, ``torch.load`` opens only the classes that it has been told of.
if hasattr(torch.serialization, "add_safe_globals"):
    torch.serialization.add_safe_globals([WeightedEdgeIndex])
