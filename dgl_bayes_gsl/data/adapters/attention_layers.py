"""Edge weights inside the softmax of DGL's and PyG's attention layers.

Those layers take no weights, or apply them after the softmax, where an edge of weight 0 still takes
its share. Here a weight multiplies the exponential of the edge's score, so that 0 is no edge.
"""

import inspect
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

# Each drops out its attention right after the softmax, which is where the weights go in.
_LAYERS = {"GATConv", "GATv2Conv", "TransformerConv"}


def attention_layers(gnn: nn.Module) -> list[nn.Module]:
    return [layer for layer in gnn.modules() if _library(layer)]


@contextmanager
def weighted_attention(gnn: nn.Module, weight: Any) -> Iterator[None]:
    """Within it, the attention layers of ``gnn`` heed the graph's ``weight``, or their blocks'."""
    with ExitStack() as stack:
        if layers := attention_layers(gnn):
            mode = stack.enter_context(_Weighing(weight))
        for layer in layers:
            for hook in mode.hook(layer):
                stack.enter_context(hook)
        yield


def _library(layer: nn.Module) -> str | None:
    libraries = (c.__module__.split(".")[0] for c in type(layer).__mro__ if c.__name__ in _LAYERS)
    return next((name for name in libraries if name in ("dgl", "torch_geometric")), None)


class _Weighing(TorchFunctionMode):
    """Hooks note a layer's edges, and that the next dropout is of its attention."""

    _dst: Tensor
    _weight: Tensor
    _n_dst: int

    def __init__(self, weight: Any) -> None:
        super().__init__()
        self._given, self._is_attention_next = weight, False

    def hook(self, layer: Any) -> Iterator[Any]:
        if _library(layer) == "dgl":
            yield layer.register_forward_pre_hook(self._enter_dgl, with_kwargs=True)
            yield layer.attn_drop.register_forward_pre_hook(self._expect_attention)
        else:
            yield layer.register_forward_pre_hook(self._enter_pyg, with_kwargs=True)
            if getattr(layer, "add_self_loops", False) and layer.fill_value == "mean":
                yield layer.register_edge_update_forward_pre_hook(self._average_onto_loops)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is F.dropout and self._is_attention_next:
            self._is_attention_next = False
            args = self._normalised(args[0]), *args[1:]
        return func(*args, **(kwargs or {}))

    def _expect_attention(self, *_: Any) -> None:
        self._is_attention_next = True

    def _enter_dgl(self, layer: nn.Module, args: Any, kwargs: Any) -> tuple[Any, Any]:
        call = inspect.signature(layer.forward).bind(*args, **kwargs)
        graph, weight = call.arguments["graph"], call.arguments.pop("edge_weight", None)
        if weight is None:
            weight = getattr(graph, "given_weight", self._given)
        self._note(graph.edges()[1].long(), weight, graph.num_dst_nodes())
        return call.args, call.kwargs

    def _enter_pyg(self, layer: Any, args: Any, kwargs: Any) -> None:
        arguments = inspect.signature(layer.forward).bind(*args, **kwargs).arguments
        x, (src, dst) = arguments["x"], arguments["edge_index"]
        dst, src = (dst, src) if layer.flow == "source_to_target" else (src, dst)
        self._note(dst, self._given, len(x if isinstance(x, Tensor) else x[1]))
        if getattr(layer, "add_self_loops", False):
            # The layer drops the given loops, and appends one for each node.
            loops, is_kept = torch.arange(self._n_dst, device=dst.device), src != dst
            self._dst = torch.cat([dst[is_kept], loops])
            self._weight = F.pad(self._weight[is_kept], (0, self._n_dst), value=1)
        self._expect_attention()

    def _note(self, dst: Tensor, weight: Any, n_dst: int) -> None:
        if not isinstance(weight, Tensor) or weight.numel() != len(dst):
            raise ValueError(
                "An attention layer of gnn runs on other edges than gnn was given, so their "
                "weights are unknown. Leave the edges as they are."
            )
        self._dst, self._weight, self._n_dst = dst, weight.flatten(), n_dst

    def _average_onto_loops(self, layer: nn.Module, inputs: Any) -> Any:
        """PyG gives a loop the mean attributes of the node's edges, which must be weighted too."""
        edge_index, size, named = inputs
        if (attributes := named.get("edge_attr")) is None:
            return None
        n_edges = len(attributes) - self._n_dst
        dst, rows = self._dst[:n_edges], attributes[:n_edges]
        shares = _shares(_by_row(self._weight[:n_edges], rows), dst, self._n_dst)
        means = torch.zeros_like(attributes[n_edges:]).index_add(0, dst, shares * rows)
        return edge_index, size, named | {"edge_attr": torch.cat([rows, means])}

    def _normalised(self, attention: Tensor) -> Tensor:
        return _shares(attention * _by_row(self._weight, attention), self._dst, self._n_dst)


def _by_row(weight: Tensor, like: Tensor) -> Tensor:
    return weight.view(-1, *[1] * (like.ndim - 1))


def _shares(sizes: Tensor, dst: Tensor, n_dst: int) -> Tensor:
    """Each edge's part of the sum at its destination, or 0 if that is 0."""
    sums = sizes.new_zeros(n_dst, *sizes.shape[1:]).index_add(0, dst, sizes)
    return sizes / sums.where(sums > 0, 1).index_select(0, dst)
