"""Degree normalisation that counts an edge by its weight."""

import dgl
import torch
from torch import Tensor

from dgl_bayes_gsl.graph.memory import edge_ends

# The powers of the source's out-degree and the destination's in-degree that divide a message.
DEGREE_POWERS = {"both": (0.5, 0.5), "right": (0.0, 1.0), "left": (1.0, 0.0), "none": (0.0, 0.0)}


def degree_scale(graph: dgl.DGLGraph, edge_weight: Tensor, norm: str = "both") -> Tensor:
    """What normalising by weighted degree multiplies each edge by, as ``(E,)``.

    Unlike DGL's ``EdgeWeightNorm`` it takes zero weights. A degree of zero counts as one, as it
    does in ``GraphConv``.
    """
    factors = []
    for ends, power in zip(edge_ends(graph), DEGREE_POWERS[norm], strict=True):
        degree = edge_weight.new_zeros(graph.num_nodes()).index_add(0, ends, edge_weight)
        factors.append(degree.where(degree > 0, 1).pow(-power).index_select(0, ends))
    return torch.mul(*factors)


def reweight_for_norm(graph: dgl.DGLGraph, edge_weight: Tensor, norm: str = "both") -> Tensor:
    """Edge weights under which a DGL layer normalises by weighted degree.

    ``GraphConv`` and ``SAGEConv("mean")`` divide by the *number* of neighbours, so an edge of
    weight 0 still dilutes the others. The weights returned cancel that division and put the
    weighted one in its place: an edge of weight 0 then acts as no edge.

    Args:
        graph: The whole graph that the layer will be called on, or its blocks sampled from.
        edge_weight: Weights of shape ``(E,)`` or ``(E, 1)``, none negative.
        norm: The layer's ``norm``; ``"right"`` for ``SAGEConv("mean")``.

    Returns:
        Weights of the same shape, differentiable with respect to ``edge_weight``.
    """
    if graph.is_block:
        raise ValueError(
            "A block lacks the edges that its nodes' weighted degrees count. Reweight the whole "
            "graph, and pass the result to NodeModel, which gives each block its part."
        )
    if norm not in DEGREE_POWERS:
        raise ValueError(f"norm must be one of {list(DEGREE_POWERS)}, not {norm!r}.")
    if edge_weight.shape not in ((graph.num_edges(),), (graph.num_edges(), 1)):
        raise ValueError(
            f"edge_weight has shape {tuple(edge_weight.shape)} for {graph.num_edges()} edges."
        )
    if not (edge_weight.isfinite() & (edge_weight >= 0)).all():
        raise ValueError("edge_weight must be finite and not negative.")
    weight = edge_weight.flatten()
    ratio = degree_scale(graph, weight, norm) / degree_scale(graph, torch.ones_like(weight), norm)
    return (weight * ratio).view_as(edge_weight)
