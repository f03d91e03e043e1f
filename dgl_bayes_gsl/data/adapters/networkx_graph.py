"""NetworkX's graphs. Rows follow ``G.nodes``, and edges ``G.to_directed().edges``."""

from typing import Any

import networkx
import torch
from torch import Tensor

from dgl_bayes_gsl.data.adapters import Listed
from dgl_bayes_gsl.data.features import as_data
from dgl_bayes_gsl.data.graph import Graph


def read(graph: networkx.Graph, edge_weight: Any) -> Listed:
    """``edge_weight`` may also name an attribute, or follow an undirected graph's own ``edges``."""
    row = {node: number for number, node in enumerate(graph)}
    edges = list(_directed(graph).edges(data=True))
    ends = torch.tensor([(row[u], row[v]) for u, v, _ in edges], dtype=torch.long).view(-1, 2)
    if isinstance(edge_weight, str):
        if lacking := [(u, v) for u, v, attributes in edges if edge_weight not in attributes]:
            raise ValueError(f"edge_weight is {edge_weight!r}, which edge {lacking[0]} lacks.")
        edge_weight = [attributes[edge_weight] for *_, attributes in edges]
    elif edge_weight is not None and len(edge_weight) == graph.number_of_edges() < len(edges):
        keys = {"keys": True} if graph.is_multigraph() else {}
        place = {_either_way(edge): number for number, edge in enumerate(graph.edges(**keys))}
        places = [place[_either_way(edge)] for edge in _directed(graph).edges(**keys)]
        edge_weight = as_data(edge_weight, "edge_weight")[places]
    return Listed(ends[:, 0], ends[:, 1], len(row), edge_weight)


def write(graph: Graph, observed: Tensor) -> networkx.Graph:
    """With the given graph's nodes, and directed if it was or if the weights are not symmetric."""
    edges, keys = graph.merged(), list(graph.origin)
    is_symmetric = edges.weight.equal(edges.merged(symmetric=True).weight)
    result = (
        type(graph.origin)() if graph.origin.is_directed() or is_symmetric else networkx.DiGraph()
    )
    result.add_nodes_from(graph.origin.nodes(data=True))
    columns = (part.tolist() for part in (graph.src, graph.dst, graph.weight, observed))
    for i, j, weight, was_given in zip(*columns, strict=True):
        if i <= j or result.is_directed():
            result.add_edge(keys[i], keys[j], weight=weight, observed=was_given)
    return result


def own_weight(graph: networkx.Graph) -> list[Any] | None:
    """An edge that lacks the attribute weighs 1, as in NetworkX."""
    if not any("weight" in attributes for *_, attributes in graph.edges(data=True)):
        return None
    return [edge[2] for edge in _directed(graph).edges(data="weight", default=1)]


def edge_columns(graph: networkx.Graph) -> dict[str, list[Any]]:
    """Each attribute of the edges, with None where an edge lacks it."""
    names = dict.fromkeys(name for *_, attributes in graph.edges(data=True) for name in attributes)
    edges = _directed(graph).edges(data=True)
    return {name: [edge[2].get(name) for edge in edges] for name in names}


def weight_source(graph: networkx.Graph) -> str:
    return "graph's edge attribute 'weight'"


def contents(graph: networkx.Graph) -> list[Any]:
    """A view's filter may hang on anything, so a view never counts as unchanged."""
    return [object() if networkx.is_frozen(graph) else graph]


def _either_way(edge: tuple[Any, ...]) -> tuple[Any, ...]:
    return frozenset(edge[:2]), *edge[2:]


def _directed(graph: networkx.Graph) -> networkx.Graph:
    return graph if graph.is_directed() else graph.to_directed(as_view=True)
