"""PyG's ``Data`` and ``Batch``. Only the edges, their weights and the numbers of nodes are read."""

import copy
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Batch, Data

from dgl_bayes_gsl.data.adapters import Listed, edge_index
from dgl_bayes_gsl.data.graph import Graph


def read(graph: Data, edge_weight: Any) -> Listed:
    if graph.edge_index is None and ("adj" in graph or "adj_t" in graph):
        raise ValueError(
            "graph has a sparse adjacency but no edge_index. Leave out ToSparseTensor."
        )
    ends = torch.zeros(2, 0, dtype=torch.long) if graph.edge_index is None else graph.edge_index
    # Without these, PyG would guess from the largest id.
    n_nodes = graph.num_nodes if "num_nodes" in graph or "x" in graph else None
    parts = graph.ptr.diff() if "ptr" in graph and len(graph.ptr) > 2 else None
    return edge_index.read(ends, edge_weight)._replace(n_nodes=n_nodes, parts=parts)


def write(graph: Graph, observed: Tensor | None = None) -> Data:
    """With the nodes' attributes of the graph that was given."""
    given = copy.copy(graph.origin) if isinstance(graph.origin, Data) else Data()
    given.num_nodes = graph.n_nodes  # PyG knows a node attribute by its length.
    kept = {key: value for key, value in given if key == "ptr" or given.is_node_attr(key)}
    result = Data(**kept, edge_index=edge_index.write(graph), num_nodes=graph.n_nodes)
    if observed is not None:
        result.edge_weight, result.observed = graph.weight, observed
    return result


def own_weight(graph: Data) -> Tensor | None:
    return graph.edge_weight


def weight_source(graph: Data) -> str:
    return "graph.edge_weight"


def local_copy(graph: Data) -> Data:
    """For a network, which may write on it."""
    return copy.copy(graph)


def contents(graph: Data) -> list[Any]:
    return [graph.edge_index, graph.edge_weight]


def batch(graphs: list[Any], like: Tensor) -> Batch:
    """One graph, on the device of ``like`` and with real values in its dtype."""
    joined = Batch.from_data_list(graphs).to(like.device)
    return joined.apply(lambda values: values.to(like) if values.is_floating_point() else values)


def unbatch(graph: Any) -> list[Any]:
    return graph.to_data_list() if isinstance(graph, Batch) else [graph]
