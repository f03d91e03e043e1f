"""Draws of the network's outputs under a diagonal Laplace posterior on its weights."""

import copy
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from dgl_bayes_gsl.data import Graph
from dgl_bayes_gsl.randomness import fresh_seed, stream
from dgl_bayes_gsl.structure.network import Network

# The linearisation is a difference over this share of a draw.
_STEP = 1e-3


@torch.no_grad()
def draw_outputs(
    model: Any, network: Network, graph: Graph, ids: Tensor | None, count: int, generator: Any
) -> tuple[Tensor, Tensor]:
    """The ``(n, C)`` outputs of these nodes, and ``(count, n, C)`` linearised draws of them.

    They come from the ``LAG`` ``model``'s posterior, and from ``generator`` or the present stream.
    """
    # The weights of a copy are moved, since other threads may be using the network.
    network = replace(network, gnn=copy.deepcopy(network.gnn).eval())
    generator = generator or stream()
    nodes, sampling_seed = network.on(graph), fresh_seed(generator)
    weights = parameters_to_vector(nodes.parameters())

    def outputs() -> Tensor:
        # A difference needs the same neighbours on both sides.
        with model.options.seeded(sampling_seed):
            return network.outputs(nodes, ids)

    mean = outputs()
    draws = mean.new_empty(count, *mean.shape)
    for draw in draws:
        noise = torch.randn(len(weights), generator=generator, dtype=weights.dtype).to(weights)
        vector_to_parameters(weights + _STEP * model.deviations * noise, nodes.parameters())
        draw.copy_(outputs() - mean)
    return mean, draws.mul_(model.options.cooling / _STEP).add_(mean)
