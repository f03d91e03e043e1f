"""The ways in which graph networks are called.

- ``gnn(graph, feat, edge_weight=w)``, on a DGL graph, on DGL's blocks or on a PyG ``Data``.
- ``gnn(feat, edge_index, edge_weight=w)`` and ``gnn(data)``, as in PyG.
- ``gnn(graph, feat)`` on the package's own weighted graph or blocks, if it ``takes_edges``.
- Any of the first two with dicts by type, and ``gnn(x_dict, edge_index_dict)``.
"""

import inspect
import warnings
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from dgl_bayes_gsl.data import Graph, adapter, adapter_for
from dgl_bayes_gsl.data.adapters import library_of
from dgl_bayes_gsl.data.typed import TypedGraph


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
    if _takes_edge_index(gnn):
        if is_sampled:
            raise ValueError("A sampler makes DGL's blocks, but gnn takes an edge_index.")
        _warn_of_unread(gnn, graph)
        return edges.derived("edge_index", lambda: adapter("edge_index").write(edges))
    kind = adapter("pyg_data") if _takes_data_alone(gnn) else adapter_for(edges.origin)
    if is_sampled or not hasattr(kind, "local_copy"):
        kind = adapter("dgl_graph")
    if is_sampled:
        adapter("dgl_blocks").check_network(gnn)
    if graph is not None and graph is edges.origin and kind is adapter_for(graph):
        return _unrestricted(graph)
    return edges.derived(kind.__name__, lambda: kind.write(edges))


def call(gnn: nn.Module, graph: Any, feat: Tensor, weight: Any) -> Tensor:
    """Run ``gnn`` on what ``graph_for`` gave, or on a list of blocks with a list of weights."""
    try:
        return _call(gnn, graph, feat, weight)
    except (AttributeError, TypeError) as error:
        error.add_note(
            "gnn is called as gnn(feat, edge_index) if its second parameter has that name, with a "
            "PyG Data if it has one parameter, and otherwise as gnn(graph, feat); any weights come "
            "as edge_weight. If it takes anything else, wrap it in a module of one of those forms."
        )
        raise


def _call(gnn: nn.Module, graph: Any, feat: Tensor, weight: Any) -> Tensor:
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


def typed_graph_for(gnn: nn.Module, graph: TypedGraph) -> Any:
    """``graph_for``, with several types of nodes or edges."""
    if _takes_edge_index(gnn):
        return graph.edges
    is_dict = isinstance(graph.origin, Mapping)
    if is_dict or (_takes_data_alone(gnn) and not hasattr(graph.origin, "edge_stores")):
        raise TypeError(
            f"gnn cannot take a {type(graph.origin).__name__}. Pass the graph that it was written "
            "for, or call its second parameter edge_index_dict."
        )
    return _unrestricted(graph.origin)


def call_typed(gnn: nn.Module, graph: Any, feat: Any, weight: Any, device: torch.device) -> Any:
    """Run ``gnn`` on what ``typed_graph_for`` gave."""
    has_suffix = any(argument.name == "edge_weight_dict" for argument in _arguments(gnn))
    named = {} if weight is None else {"edge_weight_dict" if has_suffix else "edge_weight": weight}
    if isinstance(graph, dict):
        return gnn(feat, {key: ends.to(device) for key, ends in graph.items()}, **named)
    graph = library_of(graph).local_copy(graph).to(device)
    if not _takes_data_alone(gnn):
        return gnn(graph, feat, **named)
    for name, values, types in (
        ("x", feat, graph.node_types),
        ("edge_weight", weight, graph.edge_types),
    ):
        if values is not None:
            graph.set_value_dict(name, values if isinstance(values, dict) else {types[0]: values})
    return gnn(graph)


def call_on_batch(gnn: nn.Module, batch: Any) -> Any:
    """Run ``gnn`` on a batch of graphs that hold their own features."""
    first, *others = _arguments(gnn)
    others = [a for a in others if a.kind not in (a.VAR_POSITIONAL, a.VAR_KEYWORD)]
    by_name = _takes_edge_index(gnn) and hasattr(batch, "edge_stores")
    found = {a.name: getattr(batch, a.name, None) if by_name else None for a in others}
    if missing := [a.name for a in others if found[a.name] is None and a.default is a.empty]:
        raise TypeError(
            f"gnn takes {missing[0]}, which a batch does not give. Let it take the batched graph "
            "alone, and read the features from that."
        )
    named = {name: value for name, value in found.items() if value is not None}
    if not by_name:
        return gnn(batch)
    feat = getattr(batch, first.name if hasattr(batch, first.name) else "x")
    return gnn(feat, named.pop(others[0].name), **named)


def _warn_of_unread(gnn: nn.Module, graph: Any) -> None:
    """A network runs without its optional edge features, but is then another network."""
    if not hasattr(graph, "edge_stores"):
        return
    for name in (argument.name for argument in _arguments(gnn)[2:]):
        is_used = name != "edge_weight" and getattr(gnn, f"supports_{name}", True)
        if name.startswith("edge_") and name in graph and is_used:
            warnings.warn(
                f"gnn takes {name} and graph has it, but gnn gets only the edge_index. If it needs "
                f"both, wrap it in a module whose forward(data) passes data.{name} on.",
                stacklevel=5,
            )


def _unrestricted(graph: Any) -> Any:
    """The rules list a graph's edges, which DGL refuses if it may hold only some formats."""
    return getattr(library_of(graph), "unrestricted", lambda graph: graph)(graph)


def _takes_edge_index(gnn: nn.Module) -> bool:
    return any(a.name in ("edge_index", "edge_index_dict") for a in _arguments(gnn)[1:2])


def _arguments(gnn: nn.Module) -> list[inspect.Parameter]:
    if names := getattr(getattr(gnn, "signature", None), "param_dict", None):  # PyG's Sequential.
        return [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in names]
    return list(inspect.signature(gnn.forward).parameters.values())


def _takes_data_alone(gnn: nn.Module) -> bool:
    return [a.kind for a in _arguments(gnn)] == [inspect.Parameter.POSITIONAL_OR_KEYWORD]
