"""PyG's ``Data`` and ``Batch``. The edges, their weights and columns, and the sizes are read.

The edges are those of ``edge_index`` or, as after ``ToSparseTensor``, of ``adj_t``.
"""

import copy
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Batch, Data

from dgl_bayes_gsl.data.adapters import Listed, edge_index, sparse_tensor
from dgl_bayes_gsl.data.graph import Graph


def read(graph: Data, edge_weight: Any) -> Listed:
    parts = graph.ptr.diff() if "ptr" in graph and len(graph.ptr) > 2 else None
    if (adj_t := _adjacency(graph)) is not None:
        return sparse_tensor.read(adj_t, edge_weight)._replace(parts=parts)
    if graph.edge_index is None and ("adj" in graph or "adj_t" in graph):
        raise ValueError(
            "graph has adj or a dense adjacency. Give it an edge_index or a sparse adj_t."
        )
    ends = torch.zeros(2, 0, dtype=torch.long) if graph.edge_index is None else graph.edge_index
    # Without these, PyG would guess from the largest id.
    n_nodes = graph.num_nodes if "num_nodes" in graph or "x" in graph else None
    return edge_index.read(ends, edge_weight)._replace(n_nodes=n_nodes, parts=parts)


def write(graph: Graph, observed: Tensor | None = None) -> Data:
    """With the nodes' attributes of the given graph. A learned one has an ``adj_t`` if that had."""
    given = copy.copy(graph.origin) if isinstance(graph.origin, Data) else Data()
    adj_t = _adjacency(given)
    del given.adj_t  # It has a row for each node, but holds the old edges.
    given.num_nodes = graph.n_nodes  # PyG knows a node attribute by its length.
    kept = {key: value for key, value in given if key == "ptr" or given.is_node_attr(key)}
    result = Data(**kept, num_nodes=graph.n_nodes)
    if observed is None:
        result.edge_index = edge_index.write(graph)
    elif adj_t is None:
        result.edge_index = edge_index.write(graph)
        result.edge_weight, result.observed = graph.weight, observed
    else:
        result.adj_t = sparse_tensor.write(replace(graph, origin=adj_t))
        result.observed = observed[(graph.dst * graph.n_nodes + graph.src).argsort()]
    return result


def own_weight(graph: Data) -> Tensor | None:
    values = _adjacency_weight(graph)
    return graph.edge_weight if values is None else values


def edge_columns(graph: Any) -> dict[str, Tensor]:
    """Of a ``Data`` with an ``edge_index``, or of one relation of a ``HeteroData``."""
    names = ("edge_attr", "edge_type", "edge_time") if "edge_index" in graph else ()
    return {name: graph[name] for name in names if name in graph}


def weight_source(graph: Data) -> str:
    return "graph.edge_weight" if _adjacency_weight(graph) is None else "graph.adj_t.values()"


def local_copy(graph: Data) -> Data:
    """For a network, which may write on it."""
    return copy.copy(graph)


def contents(graph: Data) -> list[Any]:
    return [graph.edge_index, graph.edge_weight, _adjacency(graph)]


def batch(graphs: list[Any], like: Tensor) -> Batch:
    """One graph, on the device of ``like`` and with real values in its dtype."""
    joined = Batch.from_data_list(graphs).to(like.device)
    return joined.apply(lambda values: values.to(like) if values.is_floating_point() else values)


def unbatch(graph: Any) -> list[Any]:
    return graph.to_data_list() if isinstance(graph, Batch) else [graph]


def _adjacency(graph: Data) -> Any:
    """Its sparse ``adj_t``, unless it has an ``edge_index``."""
    adj_t = getattr(graph, "adj_t", None) if graph.edge_index is None else None
    return None if getattr(adj_t, "layout", None) == torch.strided else adj_t


def _adjacency_weight(graph: Data) -> Tensor | None:
    adj_t = _adjacency(graph)
    return None if adj_t is None else sparse_tensor.own_weight(adj_t)
