"""The ways in which graph networks are called.

- ``gnn(graph, feat, edge_weight=w)``, on a DGL graph, on DGL's blocks or on a PyG ``Data``.
- ``gnn(feat, edge_index, edge_weight=w)`` and ``gnn(data)``, as in PyG.
- ``gnn(graph, feat)`` on the package's own weighted graph or blocks, if it ``takes_edges``.
"""

import inspect
from typing import Any

from torch import Tensor, nn

from dgl_bayes_gsl.data import Graph, adapter, adapter_for


def takes_edges(gnn: nn.Module) -> bool:
    return getattr(gnn, "takes_edges", False)


def takes_weights(gnn: nn.Module) -> bool:
    arguments = _arguments(gnn)
    by_name = any(a.name == "edge_weight" or a.kind is a.VAR_KEYWORD for a in arguments)
    return by_name or _takes_data_alone(gnn)


def graph_for(gnn: nn.Module, graph: Any, edges: Graph, is_sampled: bool) -> Any:
    """``graph``, whose ``edges`` these are, in the form that ``gnn`` takes."""
    if takes_edges(gnn):
        return edges.with_weight(edges.weight.detach())  # The weights come with each call.
    if [argument.name for argument in _arguments(gnn)[1:2]] == ["edge_index"]:
        if is_sampled:
            raise ValueError("A sampler makes DGL's blocks, but gnn takes an edge_index.")
        return edges.derived("edge_index", lambda: adapter("edge_index").write(edges))
    kind = adapter("pyg_data") if _takes_data_alone(gnn) else adapter_for(edges.origin)
    if is_sampled or not hasattr(kind, "local_copy"):
        kind = adapter("dgl_graph")
    if is_sampled:
        adapter("dgl_blocks").check_network(gnn)
    if graph is not None and graph is edges.origin and kind is adapter_for(graph):
        return kind.unrestricted(graph) if is_sampled else graph
    return edges.derived(kind.__name__, lambda: kind.write(edges))


def call(gnn: nn.Module, graph: Any, feat: Tensor, weight: Any) -> Tensor:
    """Run ``gnn`` on what ``graph_for`` gave, or on a list of blocks with a list of weights."""
    named = {} if weight is None else {"edge_weight": weight}
    if isinstance(graph, list):
        pairs = zip(graph, weight or [None] * len(graph), strict=True)
        if takes_edges(gnn):
            return gnn([b if w is None else b.with_weight(b.weight * w) for b, w in pairs], feat)
        return gnn([block.with_weight(part) for block, part in pairs], feat, **named)
    if isinstance(graph, Graph):
        return gnn(graph if weight is None else graph.with_weight(weight), feat)
    if isinstance(graph, Tensor):
        return gnn(feat, graph, **named)
    graph = adapter_for(graph).local_copy(graph).to(feat.device)
    if _takes_data_alone(gnn):
        return gnn(graph.update({"x": feat, **named}))
    return gnn(graph, feat, **named)


def _arguments(gnn: nn.Module) -> list[inspect.Parameter]:
    if names := getattr(getattr(gnn, "signature", None), "param_dict", None):  # PyG's Sequential.
        return [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in names]
    return list(inspect.signature(gnn.forward).parameters.values())


def _takes_data_alone(gnn: nn.Module) -> bool:
    return [a.kind for a in _arguments(gnn)] == [inspect.Parameter.POSITIONAL_OR_KEYWORD]
