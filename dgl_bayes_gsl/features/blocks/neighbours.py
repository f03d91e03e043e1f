"""What a node's surroundings are like and where it lies, along edges of any type and direction."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import torch
import torch.nn.functional as F

from dgl_bayes_gsl.data import N_ROLE_COLUMNS
from dgl_bayes_gsl.data.positions import with_roles
from dgl_bayes_gsl.features.blocks.base import FeatureBlock
from dgl_bayes_gsl.features.blocks.own import block_of, topic_blocks
from dgl_bayes_gsl.nn.hop import hop, normalised

if TYPE_CHECKING:
    from dgl_bayes_gsl.features.features import Features


def neighbour_blocks(features: "Features") -> Iterator[FeatureBlock]:
    graph, count, options = features.graph, features.count, features.encoder.options
    degrees = with_roles(graph, torch.zeros(graph.n_nodes, 0))[:count]
    yield FeatureBlock("degrees", degrees, "degrees", hops=1)
    averaging, smoothing = normalised(graph, "right"), normalised(graph.with_self_loops(), "both")
    for group, dense in features.groups():
        own, n_ranks = dense.leading(options.smoothed_directions), dense.ranks.shape[1]
        own, width = F.pad(own, (0, 0, 0, graph.n_nodes - count)), own.shape[1] - n_ranks
        state = own
        for hops in (1, 2):
            state = hop(averaging, state)
            yield block_of(group, f"mean features at {hops}", state[:count], hops, width)
        state = own
        for hops in range(1, max(options.smoothing_hops) + 1):
            state = hop(smoothing, state)
            if hops in options.smoothing_hops:  # Only the angle of an embedding has a meaning.
                values = state[:count] if n_ranks else F.normalize(state[:count])
                yield block_of(group, f"features smoothed over {hops}", values, hops, width)
            yield from topic_blocks(group, state[:count, n_ranks:], hops, options)


def position_blocks(features: "Features") -> Iterator[FeatureBlock]:
    options, positions = features.encoder.options, features.positions
    assert positions is not None
    for width in options.position_widths:
        values = F.normalize(positions[: features.count, :-N_ROLE_COLUMNS][:, :width])
        yield FeatureBlock(
            f"position in {width} directions",
            values,
            "positions",
            hops=max(options.smoothing_hops),
            n_directions=values.shape[1],
            is_derived=width < max(options.position_widths),
        )
