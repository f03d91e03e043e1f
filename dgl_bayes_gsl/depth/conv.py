"""The masked hop of Equation 1, as a layer for any network."""

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor, nn

from dgl_bayes_gsl.checks import check_choice, check_count, check_range
from dgl_bayes_gsl.data import given_or_own, list_edges, strengths
from dgl_bayes_gsl.nn.hop import DEGREE_POWERS, degree_scale, hop
from dgl_bayes_gsl.nn.layers import Dropout, initial_weight


class MaskedConv(nn.Module):
    """One hop over the edges that a mask keeps: ``ReLU((Â ⊙ Z) H W) + H``.

    Â is normalised before it is masked, and there is no bias, so a mask of zeros makes the layer
    the identity. Like ``GraphConv`` it takes the graph as it is: add self-loops first if you want
    them.

    Example:
        >>> import torch
        >>> from dgl_bayes_gsl.depth import MaskedConv
        >>> graph, mask = torch.tensor([[0, 1], [1, 2]]), torch.tensor([1.0, 0.0])
        >>> MaskedConv(4)(graph, torch.randn(3, 4), mask).shape
        torch.Size([3, 4])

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
        self.dropout = Dropout(dropout)
        self.weight = initial_weight(feats, feats)

    def forward(
        self,
        graph: Any,
        feat: Tensor,
        edge_weight: Tensor | None = None,
        mask: Tensor | None = None,
    ) -> Tensor:
        """Apply the hop.

        Args:
            graph: Any kind of graph.
            feat: ``(N, feats)`` node features.
            edge_weight: ``(E,)`` or ``(E, 1)`` entries of A; by default the graph's own, or 1.
            mask: ``(E,)`` or ``(E, 1)`` entries of Z, boolean or relaxed; 1 by default.

        Returns:
            ``(N, feats)`` features, differentiable in ``feat``, ``edge_weight`` and ``mask``.
        """
        edges = list_edges(graph, len(feat), given_or_own(graph, edge_weight)).to(feat.device)
        mask = feat.new_ones(edges.n_edges) if mask is None else mask
        for name, values in {"edge_weight": edges.weight, "mask": mask}.items():
            if values.shape not in ((edges.n_edges,), (edges.n_edges, 1)):
                raise ValueError(
                    f"{name} has shape {tuple(values.shape)} for {edges.n_edges} edges."
                )
        weight = (edges.weight.flatten() if self.norm == "none" else strengths(edges)).to(feat)
        weight = weight * degree_scale(edges, weight, self.norm) * mask.flatten().to(feat)
        return self.hop(feat, partial(hop, edges.with_weight(weight)))

    def hop(self, feat: Tensor, aggregate: Callable[[Tensor], Tensor]) -> Tensor:
        """The layer, given a function that multiplies by ``Â ⊙ Z``, or by its first rows."""
        update = aggregate(self.dropout(feat) @ self.weight).relu()
        return update + feat[: len(update)] if self.skip else update

    def extra_repr(self) -> str:
        return f"feats={len(self.weight)}, norm={self.norm!r}, skip={self.skip}"
