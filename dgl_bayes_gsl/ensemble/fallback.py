"""What a prediction falls back to, where a later input is unlike the fit's."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from dgl_bayes_gsl.ensemble.conformal import Conformal
from dgl_bayes_gsl.ensemble.drift import Drift
from dgl_bayes_gsl.ensemble.out_of_fold import OutOfFold
from dgl_bayes_gsl.ensemble.stack import Stack
from dgl_bayes_gsl.features.features import Features

# The share of the labels that an interval usually misses.
_USUAL_MISS = 0.1


@dataclass(frozen=True)
class Fallback:
    """What a node's prediction falls back to as it loses its edges.

    Neighbours' evidence adds up, so a node with a third of its edges gets a third of what the graph
    adds to its logits.

    Attributes:
        stack: Of the members that read no graph.
        error_ratio: For each output, the mean square error of that stack over the full one's.
        blind_scale: The scale at which an interval around the labels' mean would cover them.
        degrees: Of the fitted nodes that are predicted.
        usual_degrees: Those of a random sample of the nodes, in ascending order.
        enough_edges: The share of its edges with which a node counts as whole.
        rare_degrees: The share of the fitted nodes whose degree is too low to be usual.
        spreads_in_range: About how many half-widths of that interval the labels' range spans.
    """

    stack: Stack
    error_ratio: Tensor
    blind_scale: Tensor
    degrees: Tensor
    usual_degrees: Tensor
    drift: Drift
    enough_edges: float = 0.75
    rare_degrees: float = 0.03
    spreads_in_range: float = 4.0

    @classmethod
    def fit(cls, found: OutOfFold, graph_free: list[str], held: Conformal, drift: Drift) -> Self:
        """``held`` has the full stack's outputs for the held-out labels."""
        stack = found.stack(graph_free)
        numbers = found.task.likelihood.as_numbers(found.held_out.labels)
        without, full = (
            (part - numbers).square().mean(dim=0) for part in (stack(found.outputs), held.outputs)
        )
        error_ratio, blind_scale = (
            (without / full).nan_to_num(1, 1).clamp(min=1).float(),
            full.new_ones(len(full)),
        )
        if len(numbers):
            errors = numbers - stack.base, (numbers - held.outputs) / held.scale
            blind, own = (part.abs().float().quantile(1 - _USUAL_MISS, dim=0) for part in errors)
            blind_scale = (blind / own).nan_to_num(1, 1)
        degrees = found.task.features.edge_counts
        usual = degrees[found.task.features.typical].sort().values
        return cls(stack, error_ratio, blind_scale.float(), degrees, usual, drift)

    def share_of_edges(self, features: Features, nodes: Tensor) -> Tensor:
        """``(n, 1)``: how much of its usual neighbourhood each of these nodes has, up to 1."""
        degrees, usual = features.edge_counts[nodes].float(), self.usual_degrees
        origins = (
            torch.full_like(nodes, -1) if features.origins is None else features.origins[nodes]
        )
        shares, is_new = degrees / self.degrees[origins], origins < 0
        count, median = features.newcomers(nodes)
        if count:
            # The median of a few nodes may well be low by chance.
            levels = torch.tensor(
                [self.rare_degrees, max(self.rare_degrees, (1 - count**-0.5) / 2)]
            )
            rare, typical = usual[(levels * len(usual)).long()]
            shares[is_new] = (degrees[is_new] / rare).fmin(median / typical)
        return (shares.nan_to_num(1) / self.enough_edges).clamp(max=1)[:, None]
