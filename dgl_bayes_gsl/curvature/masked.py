"""A user's layer on the edges that a mask keeps."""

from typing import Any

import torch
from torch import Tensor, nn

from dgl_bayes_gsl.curvature.calling import Call
from dgl_bayes_gsl.curvature.trial import Trial
from dgl_bayes_gsl.data import Graph
from dgl_bayes_gsl.weighing.layers import without_caches


def call_masked(layer: nn.Module, edges: Graph, h: Tensor, mask: Tensor | None) -> Any:
    """``layer`` on ``edges``, each counted by its weight times its ``mask``, or else once.

    The result is continuous in the masks, so a node's messages fade as its masks go to 0.
    """
    weight = None if mask is None else (mask * edges.weight).to(h)
    with without_caches(layer):
        return Call.of(layer, None, edges).weighing(are_masks=True)(layer, h, weight)


def check_masked(layer: nn.Module, edges: Graph, h: Tensor) -> None:
    """Refuse a layer for which a mask of 0 is not the same as no edge."""
    trial, h = Trial(layer), h.detach()
    _, some = trial.some_edges(edges)
    trial.check(
        lambda: call_masked(trial.gnn, some, h, torch.ones_like(some.weight)),
        lambda: call_masked(trial.gnn, some.where(some.weight > 0), h, None),
    )
