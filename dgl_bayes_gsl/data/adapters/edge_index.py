"""A ``(2, E)`` tensor or array of sources and destinations."""

from typing import Any

import torch
from torch import Tensor

from dgl_bayes_gsl.checks import as_tensor
from dgl_bayes_gsl.data.adapters import Listed
from dgl_bayes_gsl.data.graph import Graph
from dgl_bayes_gsl.data.weighted_edge_index import WeightedEdgeIndex


def read(graph: Any, edge_weight: Any) -> Listed:
    ends = as_tensor(graph, "graph")
    is_whole = not (ends.is_floating_point() or ends.dtype == torch.bool)
    if not (is_whole and ends.layout == torch.strided and ends.shape[:-1] == (2,)):
        raise ValueError(
            f"graph is {ends.dtype} of shape {tuple(ends.shape)}, but an edge_index holds integers "
            "in shape (2, E). Transpose a list of pairs, and pass an adjacency as a SciPy matrix."
        )
    return Listed(ends[0], ends[1], None, edge_weight)


def write(graph: Graph, observed: Tensor | None = None) -> Tensor:
    """A plain tensor or, given ``observed``, one that holds those flags and the weights."""
    ends = torch.stack([graph.src, graph.dst])
    return ends if observed is None else WeightedEdgeIndex.of(ends, graph.weight, observed)


def own_weight(graph: Any) -> Tensor | None:
    return getattr(graph, "edge_weight", None)


def weight_source(graph: Any) -> str:
    return "graph.edge_weight"


def contents(graph: Any) -> list[Any]:
    return [graph, own_weight(graph)]
