"""The masked hop of Equation 1, as a DGL layer."""

from collections.abc import Callable

import dgl
import torch
from torch import Tensor, nn

from dgl_bayes_gsl.graph.edges import check_graph
from dgl_bayes_gsl.graph.inputs import check_choice, check_count, check_range
from dgl_bayes_gsl.graph.normalisation import DEGREE_POWERS, degree_scale


class MaskedConv(nn.Module):
    """One hop over the edges that a mask keeps: ``ReLU((Â ⊙ Z) H W) + H``.

    Â is normalised before it is masked, and there is no bias, so a mask of zeros makes the layer
    the identity. Like ``GraphConv`` it takes the graph as it is: add self-loops first if you want
    them.

    Args:
        feats: The width of the input and of the output.
        norm: How degrees normalise the edge weights: ``"both"``, ``"right"``, ``"left"`` or
            ``"none"``, as in ``GraphConv`` but with weighted degrees.
        skip: Whether to add ``H``.
        dropout: The dropout rate of ``H`` on its way into the convolution.
    """

    def __init__(
        self, feats: int, norm: str = "both", skip: bool = True, dropout: float = 0.0
    ) -> None:
        super().__init__()
        check_count("feats", feats)
        check_choice("norm", norm, list(DEGREE_POWERS))
        check_range("dropout", dropout, 0, 1)
        self.norm, self.skip = norm, skip
        self.dropout = nn.Dropout(dropout)
        self.weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(feats, feats)))

    def forward(
        self,
        graph: dgl.DGLGraph,
        feat: Tensor,
        edge_weight: Tensor | None = None,
        mask: Tensor | None = None,
    ) -> Tensor:
        """Apply the hop.

        Args:
            graph: A homogeneous graph.
            feat: ``(N, feats)`` node features.
            edge_weight: ``(E,)`` or ``(E, 1)`` entries of A; 1 by default.
            mask: ``(E,)`` or ``(E, 1)`` entries of Z, boolean or relaxed; 1 by default.

        Returns:
            ``(N, feats)`` features, differentiable in ``feat``, ``edge_weight`` and ``mask``.
        """
        check_graph(graph, len(feat))
        weight = _per_edge("edge_weight", edge_weight, graph, feat)
        if self.norm != "none":
            if not (weight.isfinite() & (weight >= 0)).all():
                raise ValueError('edge_weight must be finite and not negative, unless norm="none".')
            weight = weight * degree_scale(graph, weight, self.norm)
        weight = weight * _per_edge("mask", mask, graph, feat)
        return self.hop(feat, lambda state: dgl.ops.u_mul_e_sum(graph, state, weight))

    def hop(self, feat: Tensor, aggregate: Callable[[Tensor], Tensor]) -> Tensor:
        """The layer, given a function that multiplies by ``Â ⊙ Z``, or by its first rows."""
        update = aggregate(self.dropout(feat) @ self.weight).relu()
        return update + feat[: len(update)] if self.skip else update

    def extra_repr(self) -> str:
        return f"feats={len(self.weight)}, norm={self.norm!r}, skip={self.skip}"


def _per_edge(name: str, values: Tensor | None, graph: dgl.DGLGraph, like: Tensor) -> Tensor:
    n_edges = graph.num_edges()
    if values is None:
        return like.new_ones(n_edges)
    if values.shape not in ((n_edges,), (n_edges, 1)):
        raise ValueError(f"{name} has shape {tuple(values.shape)} for {n_edges} edges.")
    return values.flatten().to(like)
