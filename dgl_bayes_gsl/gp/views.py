"""Views of a node: what it is like, what its surroundings are like, and where it lies."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from dgl_bayes_gsl.data import Graph
from dgl_bayes_gsl.data.positions import with_roles
from dgl_bayes_gsl.nn.hop import degree_scale, hop

Named = Iterator[tuple[str, Tensor]]


@dataclass(frozen=True)
class ViewOptions:
    """Which views there are. A saved model holds these, and knows each view by its name."""

    smoothing_hops: tuple[int, ...] = 1, 2, 4, 8, 16
    # Of embedded features, so many directions are smoothed.
    smoothed_directions: int = 128
    # Fewer of them are topics, which few labels can tell apart: after so many hops, so many.
    topics: tuple[tuple[int, int], ...] = (0, 8), (0, 32), (2, 24), (4, 8), (4, 64), (8, 24)
    plain_topics: int = 32
    position_widths: tuple[int, ...] = 4, 16, 128
    label_hops: tuple[int, ...] = 1, 2, 4, 8
    # With more folds, a label could be read off from its absence in its neighbours' views.
    label_folds: int = 3


class Description(NamedTuple):
    """What a ``Profile`` makes of the features. Any part may have no columns.

    Attributes:
        directions: Unit rows of embedded wide features, the leading direction first.
        plain: The same with common columns at full weight, since those may name the class.
    """

    ranks: Tensor
    directions: Tensor
    plain: Tensor

    def leading(self, count: int) -> Tensor:
        return torch.cat([self.ranks, self.directions[:, :count]], dim=1)


def own_views(own: Description, options: ViewOptions) -> Named:
    yield "own features", own.leading(own.directions.shape[1])
    yield "plain features", own.plain
    yield "plain topics", F.normalize(own.plain[:, : options.plain_topics])
    yield from _topics(own.directions, 0, options)


def neighbour_views(graph: Graph, own: Description, options: ViewOptions) -> Named:
    """``graph`` is merged and symmetric."""
    yield "degrees", with_roles(graph, own.ranks[:, :0])
    state, n_ranks = own.leading(options.smoothed_directions), own.ranks.shape[1]
    if state.shape[1] == 0:
        return
    yield from mean_views(graph, state)
    smoothing = _normalised(graph.with_self_loops(), "both")
    for hops in range(1, max(options.smoothing_hops) + 1):
        state = hop(smoothing, state)
        if hops in options.smoothing_hops:  # Only the angle of an embedding has a meaning.
            yield f"features smoothed over {hops}", state if n_ranks else F.normalize(state)
        yield from _topics(state[:, n_ranks:], hops, options)


def mean_views(graph: Graph, state: Tensor) -> Named:
    averaging = _normalised(graph, "right")
    for hops in (1, 2):
        yield f"mean features at {hops}", (state := hop(averaging, state))


def position_views(coordinates: Tensor, options: ViewOptions) -> Named:
    for width in options.position_widths:
        yield f"position in {width} directions", F.normalize(coordinates[:, :width])


def label_views(
    graph: Graph, ids: Tensor, targets: Tensor, places: Tensor, options: ViewOptions
) -> Named:
    """The means of nearby centred ``targets``, to which a labelled node's own never adds.

    The labels are dealt into folds by their ``places`` in the fit. A labelled node sees those
    outside its fold, and any other node sees each at the same share.
    """
    walk, lazy_walk = _normalised(graph, "right"), _normalised(graph.with_self_loops(), "right")

    def spread(shares: Tensor) -> Iterator[Tensor]:
        state = targets.new_zeros(graph.n_nodes, targets.shape[1] + 1)
        state[ids] = F.pad(targets, (0, 1), value=1) * shares[:, None]
        for hops in range(1, max(options.label_hops) + 1):
            # The first steps never stay put, since neighbours may well differ from a node.
            state = hop(walk if hops <= 2 else lazy_walk, state)
            if hops in options.label_hops:
                yield state

    sums = list(spread(targets.new_full(ids.shape, 1 - 1 / options.label_folds)))
    for fold in range(options.label_folds):
        is_inside = places % options.label_folds == fold
        for total, others in zip(sums, spread((~is_inside).to(targets)), strict=True):
            total[ids[is_inside]] = others[ids[is_inside]]
    # A mean of few labels is drawn towards 0.
    doubt = max(len(ids), 1) / graph.n_nodes / 2
    for hops, total in zip(options.label_hops, sums, strict=True):
        yield f"labels within {hops}", total[:, :-1] / (total[:, -1:] + doubt)


def is_tied(name: str) -> bool:
    """Whether this view has a meaning only in the graph of the fit."""
    return name.startswith(("position", "labels"))


def reach(name: str) -> int:
    """How many hops a view looks."""
    if name.startswith("position"):
        return max(ViewOptions().smoothing_hops)
    return int(found[0]) if (found := re.search(r"\d+$", name)) else int(name == "degrees")


def _topics(directions: Tensor, hops: int, options: ViewOptions) -> Named:
    for count in (count for after, count in options.topics if after == hops):
        yield f"{count} topics smoothed over {hops}", F.normalize(directions[:, :count])


def _normalised(graph: Graph, norm: str) -> Graph:
    return graph.with_weight(graph.weight * degree_scale(graph, graph.weight, norm))
