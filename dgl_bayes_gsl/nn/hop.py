"""One hop of messages, and the normalisation that counts an edge by its weight."""

from typing import Any

import torch
from torch import Tensor

from dgl_bayes_gsl.checks import check_choice
from dgl_bayes_gsl.data import Graph, list_edges, strengths
from dgl_bayes_gsl.ops.edge_sums import edge_products, weighted_sum
from dgl_bayes_gsl.weighing.counted import Counted

# The powers of the source's out-degree and the destination's in-degree that divide a message.
DEGREE_POWERS = {"both": (0.5, 0.5), "right": (0.0, 1.0), "left": (1.0, 0.0), "none": (0.0, 0.0)}


def hop(graph: Graph, state: Tensor) -> Tensor:
    """``Σ_j weight_ij state_j`` at each destination i of a graph or a block."""
    if state.shape[:-1] != (graph.n_nodes,) or graph.weight.shape != (graph.n_edges,):
        raise ValueError("state needs one row a source node, and weight one entry an edge.")
    if torch._C._are_functorch_transforms_active():  # They cannot see into the fused sum.
        return Counted(graph.dst, graph.weight, graph.n_dst).sum(state[graph.src])
    return weighted_sum(state, graph.weight, graph.src, graph.dst, graph.n_dst)


def degrees_of(graph: Graph) -> Tensor:
    """``(2, N)``: the weights that leave each node, and those that reach it."""
    zeros = graph.weight.new_zeros(graph.n_nodes)
    return torch.stack([zeros.index_add(0, ends, graph.weight) for ends in (graph.src, graph.dst)])


def degree_scale(
    graph: Graph, weight: Tensor, norm: str = "both", degrees: Tensor | None = None
) -> Tensor:
    """What normalising by weighted degree, or by these ``degrees``, multiplies each edge by.

    A degree of zero counts as one, as it does in DGL's ``GraphConv``.
    """
    degrees = degrees_of(graph.with_weight(weight)) if degrees is None else degrees
    pairs = zip(degrees, DEGREE_POWERS[norm], strict=True)
    leaving, reaching = (
        degree.where(degree > 0, 1).pow(-power)[:, None] for degree, power in pairs
    )
    return edge_products(leaving, reaching, graph.src, graph.dst)


def normalised(graph: Graph, norm: str, degrees: Tensor | None = None) -> Graph:
    """``graph`` with its weights divided by the weighted ``degrees``, by default its own."""
    return graph.with_weight(graph.weight * degree_scale(graph, graph.weight, norm, degrees))


def first_rows(state: Tensor, count: int) -> Tensor:
    """The states of a block's destinations. A slice of all rows would be copied in the backward."""
    return state if count == len(state) else state[:count]


def reweight_for_norm(graph: Any, edge_weight: Tensor, norm: str = "both") -> Tensor:
    """Edge weights under which a layer normalises by weighted degree.

    DGL's ``GraphConv`` and ``SAGEConv("mean")`` divide by the *number* of neighbours, so an edge of
    weight 0 still dilutes the others. The weights returned cancel that division and put the
    weighted one in its place: an edge of weight 0 then acts as no edge.

    Args:
        graph: The whole graph that the layer will be called on, or its blocks sampled from.
        edge_weight: Weights of shape ``(E,)`` or ``(E, 1)``, none negative.
        norm: The layer's ``norm``; ``"right"`` for ``SAGEConv("mean")``.

    Returns:
        Weights of the same shape, differentiable with respect to ``edge_weight``.
    """
    check_choice("norm", norm, DEGREE_POWERS)
    edges = list_edges(graph, None, edge_weight)
    weight = strengths(edges)
    edges = edges.to(weight.device)
    ratio = degree_scale(edges, weight, norm) / degree_scale(edges, torch.ones_like(weight), norm)
    return (weight * ratio).view_as(edges.weight)
