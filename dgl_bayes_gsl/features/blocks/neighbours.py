"""What a node's surroundings are like and where it lies, along edges of any type and direction."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import torch
import torch.nn.functional as F
from torch import Tensor

from dgl_bayes_gsl.features.blocks.base import BlockOptions, FeatureBlock
from dgl_bayes_gsl.features.blocks.own import block_of, topic_blocks
from dgl_bayes_gsl.ops.rows import summed

if TYPE_CHECKING:
    from dgl_bayes_gsl.features.features import Features


def neighbour_blocks(features: "Features") -> Iterator[FeatureBlock]:
    options, walks, of_target = features.encoder.options, features.walks, features.of_target
    yield FeatureBlock("degrees", of_target(features.roles), "degrees", hops=1)
    for group, dense in features.groups():
        own, n_ranks = dense.leading(options.smoothed_directions), dense.ranks.shape[1]
        own, width = features.at_all_nodes(own), own.shape[1] - n_ranks
        block = partial(block_of, group, n_directions=width, has_ranks=True)
        state = own
        for hops in (1, 2):
            state = walks.mean(state)
            yield block(f"mean features at {hops}", of_target(state), hops)
        state = own
        for hops in range(1, max(options.smoothing_hops) + 1):
            if hops in options.smoothing_hops and hops > 2:
                state = features.completed((group.suffix, hops), state)
            values = of_target(state := walks.smoothed(state))
            if hops in options.smoothing_hops:  # Only the angle of an embedding has a meaning.
                name = f"features smoothed over {hops}"
                yield block(name, values if n_ranks else F.normalize(values), hops)
            yield from topic_blocks(group, values[:, n_ranks:], hops, options)


def choose_hops(features: "Features") -> BlockOptions:
    """The options without the hops after which all nodes have nearly the graph's mean.

    That mean moves by its standard error when nodes are added, which would swamp what is left.
    """
    options, count = features.encoder.options, features.count
    if features.is_dated or not (features.has_graph and features.groups()):
        return options

    def moments(values: Tensor) -> tuple[Tensor, float]:
        """The mean row, and the sum of the squared distances from it."""
        sums, squares = _sums_and_squares(values)
        return (sums / count).float(), float((squares - sums.square() / count).sum())

    own = torch.cat([dense.leading(options.plain_topics) for _, dense in features.groups()], dim=1)
    mean, spread = moments(own)
    state = features.at_all_nodes(own - mean)
    for hops in range(1, max(options.smoothing_hops) + 1):
        state = features.kept(features.walks.smoothed(state))
        if hops > 2 and moments(features.of_target(state))[1] < spread / count:
            return replace(
                options, smoothing_hops=tuple(h for h in options.smoothing_hops if h < hops)
            )
    return options


@summed
def _sums_and_squares(values: Tensor) -> Tensor:
    return torch.stack([part.sum(dim=0, dtype=torch.float64) for part in (values, values.square())])


def position_blocks(features: "Features") -> Iterator[FeatureBlock]:
    options, positions = features.encoder.options, features.positions
    assert positions is not None
    for width in options.position_widths:
        values = F.normalize(features.of_target(positions)[:, :width])
        yield FeatureBlock(
            f"position in {width} directions",
            values,
            "positions",
            hops=max(BlockOptions.smoothing_hops),
            n_directions=values.shape[1],
            is_derived=width < max(options.position_widths),
        )
