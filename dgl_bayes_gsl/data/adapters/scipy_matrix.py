"""A sparse adjacency, whose ``A[i, j]`` weighs the edge from i to j."""

from typing import Any

import numpy as np
import scipy.sparse
from torch import Tensor

from dgl_bayes_gsl.checks import as_tensor
from dgl_bayes_gsl.data.adapters import Listed
from dgl_bayes_gsl.data.features import widened
from dgl_bayes_gsl.data.graph import Graph


def read(graph: Any, edge_weight: Any) -> Listed:
    """The edges are in the order of ``graph.tocoo()``, unless entries repeat and so add up.

    A stored zero is no edge, unless ``edge_weight`` has a weight for every stored entry.
    """
    if graph.shape != (graph.shape[0],) * 2:
        raise ValueError(f"graph has shape {graph.shape}, but an adjacency is square.")
    entries = widened(graph).tocoo(copy=True)
    if (summed := entries.tocsr()).nnz < entries.nnz:
        entries = summed.tocoo()
    if np.shape(edge_weight)[:1] != (entries.nnz,):
        entries.eliminate_zeros()
    if edge_weight is None and (entries.data != 1).any():
        edge_weight = entries.data
    ends = as_tensor(entries.row, "graph"), as_tensor(entries.col, "graph")
    return Listed(*ends, graph.shape[0], edge_weight)


def write(graph: Graph, observed: Tensor | None = None) -> Any:
    """Of the class that was given. A matrix has no place for ``observed``."""
    src, dst, weight = (part.numpy(force=True) for part in (graph.src, graph.dst, graph.weight))
    entries = scipy.sparse.coo_array((weight, (src, dst)), (graph.n_nodes,) * 2)
    return entries.tocsr() if graph.origin is None else type(graph.origin)(entries)


def own_weight(graph: Any) -> None:
    """``read`` finds them by itself."""


def weight_source(graph: Any) -> str:
    return "graph.data"
