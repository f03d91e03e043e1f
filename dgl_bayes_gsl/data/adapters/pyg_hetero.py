"""PyG's ``HeteroData``."""

from typing import Any

from torch_geometric.data import HeteroData

from dgl_bayes_gsl.data.adapters import pyg_data

batch, unbatch, local_copy = pyg_data.batch, pyg_data.unbatch, pyg_data.local_copy


def is_typed(graph: HeteroData) -> bool:
    return bool(graph.node_types or graph.edge_types)


def edge_columns(graph: HeteroData, key: Any) -> dict[str, Any]:
    store = graph[key]
    weight = {"weight": store.edge_weight} if "edge_weight" in store else {}
    return pyg_data.edge_columns(store) | weight


def node_features(graph: HeteroData) -> dict[str, Any]:
    return {name: store.x for name, store in graph.node_items() if "x" in store}


def attributes(graph: HeteroData, key: Any) -> dict[str, Any]:
    """All that it holds about one type of node or edge."""
    return dict(graph[key].items())


def read_typed(graph: HeteroData) -> tuple[dict[str, int | None], dict[Any, Any]]:
    if any("edge_index" not in store for store in graph.edge_stores):
        raise ValueError("graph has edges without an edge_index. Leave out ToSparseTensor.")
    edges = {key: store.edge_index for key, store in graph.edge_items()}
    # Without these, PyG would guess from the largest id.
    counts = {k: s.num_nodes for k, s in graph.node_items() if "num_nodes" in s or "x" in s}
    ntypes = [*graph.node_types, *(ntype for key in edges for ntype in key[::2])]
    return {ntype: counts.get(ntype) for ntype in ntypes}, edges
