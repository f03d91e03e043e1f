"""The graph that a user's network keeps as an attribute, and how the user's graph relates to it."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from dgl_bayes_gsl.data import Graph, list_edges
from dgl_bayes_gsl.data.adapters import library_of

_WORDS = "edge", "adj", "graph"


class StoredGraph(NamedTuple):
    """A graph or an ``edge_index``, its edges, and each attribute that holds it, by path."""

    graph: Any
    edges: Graph
    paths: list[str]

    def completes(self, edges: Graph) -> bool:
        """Whether it is these edges in any order, perhaps with their reverses and self-loops."""
        if (edges.src == edges.dst).any() and not (self.edges.src == self.edges.dst).any():
            return False
        own = self.edges.merged()
        return any(_is_same(own, edges.merged(symmetric)) for symmetric in (False, True))

    def lists(self, edges: Graph) -> bool:
        return _is_same(self.edges, edges)


def stored_graph(gnn: nn.Module, graph: Any, n_nodes: int) -> StoredGraph | None:
    """The one that the user's ``graph`` stands for. Any others stay as they are."""
    found: list[StoredGraph] = []
    for path, value in _attributes(gnn):
        if _is_graph(path, value):
            edges = list_edges(value, None)
            if not any(stored.lists(edges) for stored in found):
                found.append(StoredGraph(value, edges, []))
            next(stored for stored in found if stored.lists(edges)).paths.append(path)
    if len(found) < 2 or graph is None:
        return found[0] if found else None
    given = list_edges(graph, n_nodes)
    if match := next((stored for stored in found if stored.completes(given)), None):
        return match
    names = " and ".join(stored.paths[0] for stored in found)
    raise ValueError(
        f"gnn stores the graphs {names}, and graph is none of them, so it is unclear which to "
        "replace. Pass one of them, or let forward take the graph."
    )


def stores_graph(gnn: nn.Module) -> bool:
    """Whether it keeps a graph in any form, even as a sparse adjacency."""
    return any(
        _is_graph(path, value) or (isinstance(value, Tensor) and value.layout != torch.strided)
        for path, value in _attributes(gnn)
    )


def _attributes(gnn: nn.Module) -> Iterator[tuple[str, Any]]:
    for prefix, layer in gnn.named_modules():
        for name, value in (vars(layer) | layer._buffers).items():
            if not name.startswith("_cached"):
                yield f"{prefix}.{name}".lstrip("."), value


def _is_graph(path: str, value: Any) -> bool:
    if not isinstance(value, Tensor):
        library = library_of(value)
        return library is not None and not getattr(library, "is_typed", lambda _: False)(value)
    is_named_so = any(word in path.rpartition(".")[2] for word in _WORDS)
    return is_named_so and value.dtype == torch.long and value.shape[:-1] == (2,)


def _is_same(edges: Graph, other: Graph) -> bool:
    return edges.src.cpu().equal(other.src.cpu()) and edges.dst.cpu().equal(other.dst.cpu())
