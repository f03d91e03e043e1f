"""What a DGL graph or a PyG ``Data`` holds about its nodes and its edges, by name."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from dgl_bayes_gsl.data.adapters import library_of
from dgl_bayes_gsl.data.graph import Graph

_EDGES = "edge_index", "adj_t"


class Attributes(NamedTuple):
    of_nodes: dict[str, Any]
    of_edges: dict[str, Tensor]

    def on(self, edges: Graph, listed: Graph) -> "Attributes":
        """For other ``edges`` between the nodes of the graph whose edges are ``listed``.

        An edge takes the data of the first listed one with its ends, or else of its reverse. Any
        other edge has the mean of real data, so that it carries messages, and 0 for whole numbers.
        """
        listed = listed.to(edges.src.device)
        keys, order = listed.plus(listed.dst, listed.src, 0).keys.sort(stable=True)
        places = torch.searchsorted(keys, edges.keys).clamp(max=max(len(keys) - 1, 0))
        rows = torch.full_like(places, listed.n_edges)
        if listed.n_edges:
            rows = (order[places] % listed.n_edges).where(keys[places] == edges.keys, rows)
        of_edges = {
            name: torch.cat([data, _typical(data)])[rows.to(data.device)]
            for name, data in self.of_edges.items()
        }
        return Attributes(self.of_nodes, of_edges)

    def write(self, graph: Any) -> Any:
        """``graph``, which now holds these too."""
        if hasattr(graph, "ndata"):
            for table, values in zip((graph.ndata, graph.edata), self, strict=True):
                tensors = {k: v for k, v in values.items() if isinstance(v, Tensor)}
                table.update({name: tensor.to(graph.device) for name, tensor in tensors.items()})
        else:
            graph.update(self.of_nodes | self.of_edges)
        return graph


def without_edge_data(graph: Any) -> Any:
    """A copy that holds none."""
    names = attributes_of(graph).of_edges
    bare = library_of(graph).local_copy(graph) if names else graph
    for name in names:
        del getattr(bare, "edata", bare)[name]
    return bare


def attributes_of(graph: Any) -> Attributes:
    """Other kinds of graph have none."""
    if hasattr(graph, "ndata"):
        return Attributes(dict(graph.ndata), dict(graph.edata))
    if not hasattr(graph, "edge_stores"):
        return Attributes({}, {})
    tensors = {k: v for k, v in graph if isinstance(v, Tensor) and v.ndim and k not in _EDGES}
    # PyG tells them apart by their lengths, and guesses the number of nodes with a warning.
    n_nodes = graph.num_nodes if "num_nodes" in graph or "x" in graph else None
    of_edges = {
        name: values
        for name, values in tensors.items()
        if len(values) == graph.num_edges and ("edge" in name or len(values) != n_nodes)
    }
    others = {k: v for k, v in tensors.items() if k not in of_edges and "edge" not in k}
    return Attributes({k: v for k, v in others.items() if n_nodes in (len(v), None)}, of_edges)


def _typical(data: Tensor) -> Tensor:
    has_mean = data.is_floating_point() and len(data)
    return data.mean(dim=0, keepdim=True) if has_mean else data.new_zeros(1, *data.shape[1:])
