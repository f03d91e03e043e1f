"""From any kind of graph to a checked ``Graph``."""

from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dgl_bayes_gsl.checks import as_tensor, check_finite
from dgl_bayes_gsl.data.adapters import Listed, OwnWeight, adapter_for
from dgl_bayes_gsl.data.features import as_data
from dgl_bayes_gsl.data.graph import Graph


class Inputs(NamedTuple):
    """A graph and its nodes' features, checked."""

    graph: Graph
    feat: Tensor


def list_edges(
    graph: Any, n_nodes: int | None, edge_weight: Any = None, name: str = "graph", at_least: int = 1
) -> Graph:
    """The edges of ``graph`` in its own order. The weights keep their shape, values and gradient.

    Args:
        graph: Any kind of graph. None has no edges.
        n_nodes: The rows of the features, if there are any.
        edge_weight: One entry an edge. To fall back on the graph's own, pass ``given_or_own``'s.
        name: What errors call the graph.
        at_least: Nodes known to exist, should neither the graph nor the features count them.
    """
    edge_weight, source = edge_weight if isinstance(edge_weight, OwnWeight) else (edge_weight, None)
    if graph is None and edge_weight is not None:
        raise ValueError("edge_weight needs a graph, but graph is None.")
    if isinstance(graph, Graph):
        return _weighted(graph, edge_weight, source)
    listed = Listed(torch.zeros(0), torch.zeros(0), n_nodes) if graph is None else graph
    if not isinstance(listed, Listed):
        listed = adapter_for(graph, name).read(graph, edge_weight)
    return _weighted(
        replace(_checked(listed, n_nodes, name, at_least), origin=graph), listed.weight, source
    )


def read_graph(
    graph: Any, n_nodes: int | None, edge_weight: Any, like: Tensor, at_least: int = 1
) -> Graph:
    """``list_edges`` with one constant, valid weight an edge, of the same kind as ``like``."""
    edges = list_edges(graph, n_nodes, edge_weight, at_least=at_least).to(like.device)
    weight = strengths(edges).detach()
    rounded = weight.to(like)
    if weight.any() and not 0 < rounded.max() < torch.inf:
        raise _refusal(edges, f"is beyond the range of {like.dtype}. Change its unit.")
    return edges.with_weight(rounded)


def with_columns(edges: Graph, edge_feat: Any, edge_feats: int, like: Tensor) -> Graph:
    """Give the listed ``edges`` the checked columns ``edge_feat``, at their own precision."""
    if edge_feat is None:
        if edge_feats:
            raise ValueError(
                f"edge_feat is missing: a model made with edge_feats={edge_feats} needs the "
                "columns of its graph's edges in every call."
            )
        return edges if edges.columns is None else replace(edges, columns=None)
    if not edge_feats:
        raise ValueError("edge_feat needs a model made with edge_feats, its number of columns.")
    given = as_tensor(as_data(edge_feat, "edge_feat"), "edge_feat").to_dense().to(like.device)
    columns = given[:, None] if given.ndim == 1 else given
    if columns.shape[1:] != (edge_feats,) or (rows := _rows_of(edges, len(columns))) is None:
        raise ValueError(
            f"edge_feat must have shape (edges={edges.n_edges}, edge_feats={edge_feats}), "
            f"not {tuple(given.shape)}."
        )
    check_finite("edge_feat", columns.to(like.dtype))
    return replace(edges, columns=columns[rows])


def _rows_of(edges: Graph, n_rows: int) -> Tensor | slice | None:
    """Match rows to edges as weights are: an undirected NetworkX graph takes one for both ways."""
    if n_rows == edges.n_edges:
        return slice(None)
    with suppress(TypeError, ValueError):
        numbered = list_edges(edges.origin, edges.n_nodes, torch.arange(n_rows))
        numbered = numbered.to(edges.src.device)
        if numbered.keys.equal(edges.keys):
            return numbered.weight.to(edges.src)
    return None


def strengths(edges: Graph) -> Tensor:
    """The ``(E,)`` weights, which must be finite and not negative."""
    if edges.weight.shape[1:] not in ((), (1,)):
        raise _refusal(edges, _one_weight_each(edges))
    weight = edges.weight.flatten()
    invalid = ~(weight.isfinite() & (weight >= 0))
    if invalid.any():
        edge = int(invalid.nonzero()[0])
        raise _refusal(
            edges,
            f"must be finite and not negative, but is {weight[edge].item()} at edge {edge} "
            f"({int(invalid.sum())} of {len(weight)} edges). "
            "Give such edges weight 0, which removes them.",
        )
    return weight


def _checked(listed: Listed, n_nodes: int | None, name: str, at_least: int) -> Graph:
    src, dst = listed.src.long().contiguous(), listed.dst.long().contiguous()
    if None not in (n_nodes, listed.n_nodes) and n_nodes != listed.n_nodes:
        raise ValueError(
            f"{name} has {listed.n_nodes} nodes, but feat has {n_nodes} rows. "
            "If its last nodes have no edges, give it the number of nodes when you make it."
        )
    bounds = [int(end) for ends in (src, dst) for end in ends.aminmax()] if len(src) else [0]
    n_nodes = n_nodes or listed.n_nodes or max(max(bounds) + 1, at_least)
    if unknown := [node for node in bounds if not 0 <= node < n_nodes]:
        count = int(((src.minimum(dst) < 0) | (src.maximum(dst) >= n_nodes)).sum())
        raise ValueError(
            f"{name} has an edge at node {unknown[0]}, but there are {n_nodes} nodes. {count} of "
            f"its {len(src)} edges name none."
        )
    ones = torch.ones((), device=src.device).expand(len(src))
    parts = None if listed.parts is None else listed.parts.to(src)
    return Graph(src, dst, ones, n_nodes, parts)


def _weighted(edges: Graph, edge_weight: Any, source: str | None) -> Graph:
    if edge_weight is None:
        return edges
    edges = replace(edges, is_weighted=True, weight_source=source)
    try:
        edges = edges.with_weight(as_data(edge_weight, "edge_weight"))
    except (TypeError, ValueError) as error:
        if source is None:
            raise
        raise _refusal(edges, "must hold one real number an edge.", TypeError) from error
    if edges.weight.shape[:1] != (edges.n_edges,):
        raise _refusal(edges, _one_weight_each(edges))
    return edges


def _one_weight_each(edges: Graph) -> str:
    return (
        f"must hold one weight for each of {edges.n_edges} edges, "
        f"not have shape {tuple(edges.weight.shape)}."
    )


def _refusal(edges: Graph, fault: str, kind: type[Exception] = ValueError) -> Exception:
    """The user may not know that a graph's own weights are read."""
    if edges.weight_source is None:
        return kind(f"edge_weight {fault}")
    return kind(
        f"{edges.weight_source} {fault} A graph's own weights are read by default. To ignore them, "
        f"pass edge_weight=torch.ones({edges.n_edges}) or take them off the graph."
    )
