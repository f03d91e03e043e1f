"""What a node's surroundings are like and where it lies, along edges of any type and direction."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import torch
import torch.nn.functional as F

from dgl_bayes_gsl.data import N_ROLE_COLUMNS
from dgl_bayes_gsl.features.blocks.base import BlockOptions, FeatureBlock
from dgl_bayes_gsl.features.blocks.own import block_of, topic_blocks
from dgl_bayes_gsl.nn.hop import hop

if TYPE_CHECKING:
    from dgl_bayes_gsl.features.features import Features


def neighbour_blocks(features: "Features") -> Iterator[FeatureBlock]:
    graph, count, options = features.graph, features.count, features.encoder.options
    yield FeatureBlock("degrees", features.roles[:count], "degrees", hops=1)
    averaging, smoothing = features.walk("right"), features.walk("both", is_lazy=True)
    for group, dense in features.groups():
        own, n_ranks = dense.leading(options.smoothed_directions), dense.ranks.shape[1]
        own, width = F.pad(own, (0, 0, 0, graph.n_nodes - count)), own.shape[1] - n_ranks
        state = own
        for hops in (1, 2):
            state = hop(averaging, state)
            yield block_of(
                group, f"mean features at {hops}", state[:count], hops, width, has_ranks=True
            )
        state = own
        for hops in range(1, max(options.smoothing_hops) + 1):
            if hops in options.smoothing_hops and hops > 2:
                state = features.completed((group.suffix, hops), state)
            state = hop(smoothing, state)
            if hops in options.smoothing_hops:  # Only the angle of an embedding has a meaning.
                values = state[:count] if n_ranks else F.normalize(state[:count])
                yield block_of(
                    group, f"features smoothed over {hops}", values, hops, width, has_ranks=True
                )
            yield from topic_blocks(group, state[:count, n_ranks:], hops, options)


def choose_hops(features: "Features") -> BlockOptions:
    """The options without the hops after which all nodes have nearly the graph's mean.

    That mean moves by its standard error when nodes are added, which would swamp what is left.
    """
    options, count = features.encoder.options, features.count
    if features.is_dated or not (features.has_graph and features.groups()):
        return options
    own = torch.cat([dense.leading(options.plain_topics) for _, dense in features.groups()], dim=1)
    state = F.pad(own - own.mean(dim=0), (0, 0, 0, features.graph.n_nodes - count))
    error, walk = state.norm() / count**0.5, features.walk("both", is_lazy=True)
    for hops in range(1, max(options.smoothing_hops) + 1):
        state = hop(walk, state)
        if hops > 2 and (state[:count] - state[:count].mean(dim=0)).norm() < error:
            return replace(
                options, smoothing_hops=tuple(h for h in options.smoothing_hops if h < hops)
            )
    return options


def position_blocks(features: "Features") -> Iterator[FeatureBlock]:
    options, positions = features.encoder.options, features.positions
    assert positions is not None
    for width in options.position_widths:
        values = F.normalize(positions[: features.count, :-N_ROLE_COLUMNS][:, :width])
        yield FeatureBlock(
            f"position in {width} directions",
            values,
            "positions",
            hops=max(BlockOptions.smoothing_hops),
            n_directions=values.shape[1],
            is_derived=width < max(options.position_widths),
        )
