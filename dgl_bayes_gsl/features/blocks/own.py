"""What a node is like, by its own columns."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import torch.nn.functional as F
from torch import Tensor

from dgl_bayes_gsl.features.blocks.base import BlockOptions, FeatureBlock
from dgl_bayes_gsl.features.groups import Group

if TYPE_CHECKING:
    from dgl_bayes_gsl.features.features import Features


def own_blocks(features: "Features") -> Iterator[FeatureBlock]:
    options = features.encoder.options
    for group, dense in features.groups():
        block, width = partial(block_of, group), dense.directions.shape[1]
        yield block("own features", dense.leading(width), n_directions=width, has_ranks=True)
        yield block("plain features", dense.plain, n_directions=dense.plain.shape[1])
        plain_topics = F.normalize(dense.plain[:, : options.plain_topics])
        yield block("plain topics", plain_topics, is_derived=True)
        yield from topic_blocks(group, dense.directions, 0, options)


def block_of(
    group: Group,
    name: str,
    values: Tensor,
    hops: int = 0,
    n_directions: int = 0,
    is_derived: bool = False,
    has_ranks: bool = False,
) -> FeatureBlock:
    """A block that was made from one ``group`` of the predicted table's columns."""
    family = ("neighbours" if hops else "own") + group.suffix
    columns = group.names(values.shape[1], has_ranks)[: values.shape[1]]
    return FeatureBlock(
        name + group.suffix, values, family, columns, (), hops, n_directions, is_derived
    )


def topic_blocks(
    group: Group, directions: Tensor, hops: int, options: BlockOptions
) -> Iterator[FeatureBlock]:
    """The angles of a few leading ``directions``, which were smoothed over so many ``hops``."""
    for count in (count for after, count in options.topics if after == hops):
        topics = F.normalize(directions[:, :count])
        yield block_of(group, f"{count} topics smoothed over {hops}", topics, hops, is_derived=True)
