"""Graphs with several types of nodes or edges, as users' own networks read them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import scipy
from torch import Tensor

from dgl_bayes_gsl.checks import check_finite
from dgl_bayes_gsl.data.adapters import library_of
from dgl_bayes_gsl.data.features import as_data

#: The source's type, the relation, and the destination's type.
EdgeType = tuple[str, str, str]


class TypedGraph(NamedTuple):
    """The user's graph, each type's number of nodes, and each type's ``(2, E)`` edges."""

    origin: Any
    n_nodes: dict[str, int]
    edges: dict[EdgeType, Tensor]


def is_by_type(values: Any) -> bool:
    """Whether this is a dict, and not the sparse matrix that SciPy derives from one."""
    return isinstance(values, Mapping) and not scipy.sparse.issparse(values)


def is_typed(graph: Any) -> bool:
    if is_by_type(graph):
        return bool(graph) and all(isinstance(key, tuple) and len(key) == 3 for key in graph)
    return getattr(library_of(graph), "is_typed", lambda _: False)(graph)


def read_typed(graph: Any, feat: Any, edge_weight: Any) -> tuple[TypedGraph, Any, Any]:
    """The graph, its features and its weights, checked. The last two may leave out any type.

    ``graph`` is DGL's heterograph, PyG's ``HeteroData``, or an ``edge_index`` for each edge type.
    """
    if isinstance(graph, Mapping):
        edges = {key: as_data(ends, f"graph[{key}]").long() for key, ends in graph.items()}
        n_nodes = dict.fromkeys(ntype for key in edges for ntype in key[::2])
    else:
        n_nodes, edges = library_of(graph).read_typed(graph)
    feat = _by_type("feat", feat, n_nodes)
    edge_weight = _by_type("edge_weight", edge_weight, {k: e.shape[-1] for k, e in edges.items()})
    rows = feat if isinstance(feat, dict) else dict.fromkeys(n_nodes, feat)
    counts = {}
    for ntype, count in n_nodes.items():
        if count is None and rows.get(ntype) is None:
            raise ValueError(f"Neither graph nor feat says how many nodes have type {ntype!r}.")
        counts[ntype] = len(rows[ntype]) if count is None else count
    for key, ends in edges.items():
        bounds = ends.new_tensor([[counts.get(ntype, 0)] for ntype in key[::2]])
        if ends.shape[:-1] != (2,) or ((ends < 0) | (ends >= bounds)).any():
            raise ValueError(f"graph's edges of type {key} must be (2, E) ids of its nodes.")
    return TypedGraph(graph, counts, edges), feat, edge_weight


def _by_type(name: str, values: Any, counts: dict[Any, Any]) -> Any:
    """A dict with the keys given or, where there is one type, perhaps a tensor."""
    if values is None:
        return None
    if not is_by_type(values):
        if len(counts) != 1:
            raise TypeError(f"{name} must be a dict with keys among {list(counts)}.")
        return _checked(name, values, *counts.values())
    # DGL's layers name an edge type by its relation alone.
    known = {key[1]: count for key, count in counts.items() if isinstance(key, tuple)} | counts
    if unknown := [key for key in values if key not in known]:
        raise ValueError(f"{name} has the key {unknown[0]!r}, but graph has {list(counts)}.")
    return {key: _checked(f"{name}[{key!r}]", part, known[key]) for key, part in values.items()}


def _checked(name: str, values: Any, count: int | None) -> Tensor:
    values = as_data(values, name)
    if count not in (None, len(values)):
        raise ValueError(f"{name} has {len(values)} rows, but graph has {count} of that type.")
    check_finite(name, values)
    return values
