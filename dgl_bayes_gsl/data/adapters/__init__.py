"""Each kind of graph that users have. A new kind takes a file and a line in this table.

An adapter has ``read(graph, edge_weight) -> Listed``; ``write(graph, observed)``, which makes that
kind from a ``Graph``; ``own_weight(graph)``, which finds the weights that a graph holds; and
``weight_source(graph)``, which is what errors call them. One whose graphs users' networks take also
has ``local_copy(graph)``, ``batch`` and ``unbatch``, and with several types of nodes ``is_typed``
and ``read_typed``. An optional ``contents(graph)`` gives the objects to watch for a change of its
edges or their weights, and an optional ``edge_columns(graph)`` what else it holds about each edge.
"""

import sys
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple

import torch
from torch import Tensor

# The module, and what it is for: in words, and as classes.
_ADAPTERS = {
    "dgl_graph": ("a DGLGraph", "dgl.DGLGraph"),
    "pyg_data": ("a PyG Data", "torch_geometric.data.Data"),
    "edge_index": ("a (2, E) edge_index", "torch.Tensor", "numpy.ndarray"),
    "sparse_tensor": ("a sparse tensor",),  # Its layout tells it from an edge_index.
    "scipy_matrix": ("a SciPy sparse matrix", "scipy.sparse.sparray", "scipy.sparse.spmatrix"),
    "networkx_graph": ("a NetworkX graph", "networkx.Graph"),
}


class Listed(NamedTuple):
    """A graph's edges in its own order, unchecked. None stands for what it does not say."""

    src: Tensor
    dst: Tensor
    n_nodes: int | None
    weight: Any = None
    parts: Tensor | None = None


class OwnWeight(NamedTuple):
    """An ``edge_weight`` that was found on a graph, and what errors call it."""

    values: Any
    source: str


def is_graph(value: Any) -> bool:
    return isinstance(value, Listed) or _kind_of(value) is not None


def adapter_for(graph: Any, name: str = "graph") -> Any:
    """The module for this kind of graph. For None it is DGL's if that is installed, or SciPy's."""
    if graph is None:
        return adapter("dgl_graph" if find_spec("dgl") else "scipy_matrix")
    if kind := _kind_of(graph):
        return adapter(kind)
    kinds = ", ".join(description for description, *_ in _ADAPTERS.values())
    raise TypeError(f"{name} must be {kinds} or None, not {type(graph).__name__}.")


def own_weight(graph: Any) -> Any:
    """The ``edge_weight`` with which ``list_edges`` reads the weights that ``graph`` holds.

    It is None if there are none, and for a SciPy matrix, whose values are always read.
    """
    kind = _kind_of(graph)
    return None if kind is None else adapter(kind).own_weight(graph)


def given_or_own(graph: Any, edge_weight: Any) -> Any:
    """For ``list_edges``: the user's ``edge_weight`` or, if that is None, the graph's own."""
    if edge_weight is not None or _kind_of(graph) is None:
        return edge_weight
    return OwnWeight(own_weight(graph), adapter_for(graph).weight_source(graph))


def library_of(graph: Any) -> Any:
    """The module for a graph that users' networks take, even a ``HeteroData``; or else None."""
    if isinstance(graph, getattr(sys.modules.get("torch_geometric.data"), "HeteroData", ())):
        return adapter("pyg_hetero")
    kind = _kind_of(graph)
    return adapter(kind) if kind and hasattr(adapter(kind), "local_copy") else None


def adapter(name: str) -> Any:
    """A module of this package, whose library is imported only now."""
    return import_module(f"{__name__}.{name}")


def check_rows(other: Any, graph: Any, name: str) -> None:
    """Refuse an ``other`` graph on the nodes of ``graph`` whose keys would stand for other rows."""
    if _kind_of(other) == "networkx_graph":
        keys = graph if _kind_of(graph) == "networkx_graph" else range(len(other))
        if list(other) != list(keys):
            raise ValueError(
                f"{name} must have the nodes of graph in the same order: 0 to N - 1 unless that "
                "is a NetworkX graph too. Call add_nodes_from before you add the edges."
            )


def _kind_of(graph: Any) -> str | None:
    if isinstance(graph, Tensor) and graph.layout != torch.strided:
        return "sparse_tensor"
    for kind, (_, *classes) in _ADAPTERS.items():
        for library, _, name in (path.rpartition(".") for path in classes):
            # A library that has not been imported has made no graph.
            if isinstance(graph, getattr(sys.modules.get(library), name, ())):
                return kind
    return None
