"""Make the answers as unsure as they should be, where a later input is unlike the fit's."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from dgl_bayes_gsl.ensemble.out_of_fold import OutOfFold
from dgl_bayes_gsl.ensemble.stack import Stack
from dgl_bayes_gsl.features.dense import take_columns
from dgl_bayes_gsl.features.features import Features
from dgl_bayes_gsl.ops.sparse import take_rows


@dataclass(frozen=True)
class Fallback:
    """What a node's prediction falls back to as it loses its edges.

    Neighbours' evidence adds up, so a node with a third of its edges gets a third of what the graph
    adds to its logits.

    Attributes:
        stack: Of the members that read no graph.
        error_ratio: For each output, the mean square error of that stack over the full one's.
        degrees: Of the fitted nodes that are predicted.
        enough_edges: The share of its edges with which a node counts as whole.
        rare_degrees: The share of the fitted nodes whose degree is too low to be usual.
    """

    stack: Stack
    error_ratio: Tensor
    degrees: Tensor
    enough_edges: float = 0.75
    rare_degrees: float = 0.03

    @classmethod
    def fit(cls, found: OutOfFold, graph_free: list[str], stacked: Tensor) -> Self:
        """``stacked`` are the full stack's outputs for the held-out labels."""
        stack = found.stack(graph_free)
        numbers = found.task.likelihood.as_numbers(found.held_out.labels)
        without, full = (
            (part - numbers).square().mean(dim=0) for part in (stack(found.outputs), stacked)
        )
        error_ratio = (without / full).nan_to_num(1, 1).clamp(min=1).float()
        return cls(stack, error_ratio, _degrees(found.task.features))

    def share_of_edges(self, features: Features, nodes: Tensor) -> Tensor:
        """``(n, 1)``: how much of its usual neighbourhood each of these nodes has, up to 1."""
        degrees, usual = _degrees(features)[nodes].float(), self._ascending
        origins = (
            torch.full_like(nodes, -1) if features.origins is None else features.origins[nodes]
        )
        shares, is_new = degrees / self.degrees[origins], origins < 0
        if count := int(is_new.sum()):
            # The median of a few nodes may well be low by chance.
            levels = torch.tensor(
                [self.rare_degrees, max(self.rare_degrees, (1 - count**-0.5) / 2)]
            )
            rare, typical = usual[(levels * len(usual)).long()]
            shares[is_new] = (degrees[is_new] / rare).fmin(degrees[is_new].median() / typical)
        return (shares.nan_to_num(1) / self.enough_edges).clamp(max=1)[:, None]

    @cached_property
    def _ascending(self) -> Tensor:
        return self.degrees.sort().values


def novelty(features: Features, nodes: Tensor) -> Tensor:
    """``(n, 1)``: by how many times its fitted range a node's wildest column exceeds it, from 1 up.

    Ranks hide such values from the members, which would answer as if they knew them.
    """
    excess = torch.ones(len(nodes), dtype=torch.float64)
    rows = take_rows(features.data.target.columns, nodes)
    for group, _ in features.groups():
        quantiles, places = group.encoder.quantiles, group.places[group.encoder.measured]
        columns = take_columns(rows, places).to_dense().T
        for column, (low, high) in zip(columns, quantiles[:, [0, -1]], strict=True):
            if high > low:
                excess = excess.maximum((low - column).maximum(column - high) / (high - low))
    return excess.float()[:, None]


def _degrees(features: Features) -> Tensor:
    return features.graph.dst.bincount(minlength=features.graph.n_nodes)[: features.count]
