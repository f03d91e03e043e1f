"""Edge weights inside the softmax of attention layers, in a network that passes its weights on.

Those layers take no weights, or apply them after the softmax, where an edge of weight 0 still takes
its share. So they alone get a graph whose edges count by their weights.
"""

import inspect
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from torch import Tensor, nn

from dgl_bayes_gsl.curvature.calling import followed
from dgl_bayes_gsl.weighing.layers import weighing
from dgl_bayes_gsl.weighing.mode import ACTIVE

_LAYERS = {"GATConv", "GATv2Conv", "TransformerConv"}


@contextmanager
def weighted_attention(gnn: nn.Module, weight: Any) -> Iterator[None]:
    """Within it, the attention layers of ``gnn`` heed the graph's ``weight``, or their blocks'."""
    with ExitStack() as stack:
        if layers := list(filter(_is_attention, gnn.modules())):
            stack.enter_context(weighing(gnn))
        for layer in layers:
            hook = partial(_weigh, weight)
            stack.enter_context(layer.register_forward_pre_hook(hook, with_kwargs=True))
        yield


def _is_attention(layer: nn.Module) -> bool:
    libraries = (c.__module__.split(".")[0] for c in type(layer).__mro__ if c.__name__ in _LAYERS)
    return any(name in ("dgl", "torch_geometric") for name in libraries)


def _weigh(given: Any, layer: nn.Module, args: Any, kwargs: Any) -> Any:
    if (mode := ACTIVE.get()) is None:  # Another thread is running the layer.
        return None
    call = inspect.signature(layer.forward).bind(*args, **kwargs)
    name = "graph" if "graph" in call.arguments else "edge_index"
    graph, weight = call.arguments[name], call.arguments.pop("edge_weight", None)
    weight = getattr(graph, "given_weight", given) if weight is None else weight
    n_edges = graph.num_edges() if name == "graph" else graph.shape[1]
    if not isinstance(weight, Tensor) or weight.numel() != n_edges:
        raise ValueError("An attention layer of gnn runs on other edges than gnn was given.")
    call.arguments[name] = followed(mode, graph, weight, weight)
    return call.args, call.kwargs
