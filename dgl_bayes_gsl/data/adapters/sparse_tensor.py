"""A sparse tensor, which is PyG's ``adj_t``: ``adj_t[j, i]`` weighs the edge from i to j."""

from typing import Any

import torch
from torch import Tensor

from dgl_bayes_gsl.data.adapters import Listed
from dgl_bayes_gsl.data.graph import Graph


def read(graph: Tensor, edge_weight: Any) -> Listed:
    """The edges are in the order of their destinations, and then of their sources."""
    entries = _entries(graph)
    if entries.sparse_dim() != 2 or entries.shape[0] != entries.shape[1]:
        raise ValueError(f"graph has shape {tuple(entries.shape)}, but an adjacency is square.")
    dst, src = entries.indices()
    return Listed(src, dst, entries.shape[0], edge_weight)


def write(graph: Graph, observed: Tensor | None = None) -> Tensor:
    """In the layout that was given. A matrix has no place for ``observed``."""
    ends, shape = torch.stack([graph.dst, graph.src]), (graph.n_nodes,) * 2
    entries = torch.sparse_coo_tensor(ends, graph.weight, shape, check_invariants=False).coalesce()
    layout = getattr(graph.origin, "layout", None)
    is_kept = layout in (torch.sparse_coo, torch.sparse_csc)
    return entries.to_sparse(layout=layout if is_kept else torch.sparse_csr)


def own_weight(graph: Tensor) -> Tensor | None:
    values = _entries(graph).values()
    return values if (values != 1).any() else None


def weight_source(graph: Tensor) -> str:
    return "graph.values()"


def _entries(graph: Any) -> Tensor:
    """Repeated entries add up."""
    if not isinstance(graph, Tensor):  # PyG makes torch_sparse's class if that is installed.
        graph = graph.to_torch_sparse_coo_tensor()
    return graph.to_sparse_coo().coalesce()
