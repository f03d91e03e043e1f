"""One graph as the members see it, and what a fit remembers in order to recognise its nodes."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import pandas as pd
import torch
from torch import Tensor

from dgl_bayes_gsl.data import Graph, Inputs, Positions
from dgl_bayes_gsl.data.known_rows import fingerprints
from dgl_bayes_gsl.data.positions import REACH
from dgl_bayes_gsl.estimators.nodes import is_positional
from dgl_bayes_gsl.gp.profile import Profile
from dgl_bayes_gsl.gp.views import Description
from dgl_bayes_gsl.ops.sparse import take_rows

# Beside features, a large graph gets the fewer eigenvectors.
_POSITION_WIDTHS, _MANY_NODES = (128, 16), 100_000
_REMEMBERED_EDGES = 4096


class Scene(NamedTuple):
    """The fitted nodes come first, in the order of the fit.

    Attributes:
        graph: Merged and symmetric. Its ``origin`` is None if the user gave no graph.
        feat: The features or, if there are none, the positions.
        own: The features' description.
        coordinates: The positions in the fitted graph, if this is that graph.
        rows: Where each fitted node is, or -1. None in an unrelated graph.
        order: The user's row of each node.
        trusted: The graph that ``LAG`` learned, without self-loops, if it is needed.
    """

    graph: Graph
    feat: Tensor
    own: Description
    coordinates: Tensor | None
    rows: Tensor | None
    order: Tensor
    trusted: Graph | None = None

    @property
    def is_featureless(self) -> bool:
        return not any(part.shape[1] for part in self.own)

    @property
    def has_graph_and_features(self) -> bool:
        return self.graph.origin is not None and not self.is_featureless

    def in_users_order(self, values: Tensor) -> Tensor:
        return take_rows(values, self.order.argsort())

    def without_graph(self) -> "Scene":
        edges = replace(self.graph.where(self.graph.src[:0]), origin=None)
        return self._replace(graph=edges, coordinates=None, trusted=None)


@dataclass(frozen=True)
class Memory:
    """What a fit keeps of its graph and features.

    Attributes:
        keys: The nodes' names, if they had any.
        prints: A hash of each node's features.
        edges: ``(2, n)``, a sample of the edges.
        positions: None if there was no graph.
    """

    profile: Profile
    keys: pd.Index | None
    prints: Tensor
    edges: Tensor
    positions: Positions | None
    # A graph is the fitted one if it has these shares of its nodes, their edges and their features.
    same_nodes: float = 0.5
    same_edges: float = 0.5
    same_features: float = 0.9
    position_reach: int = REACH

    @classmethod
    def of(cls, inputs: Inputs, keys: pd.Index | None) -> Self:
        graph, feat, positions = inputs.graph.cleaned(symmetric=True), inputs.feat, None
        if graph.origin is not None:
            is_large = feat.shape[1] > 0 and len(feat) > _MANY_NODES
            positions = Positions(_POSITION_WIDTHS[is_large]).float()
            positions.adapt(graph)
        sample = graph.where(torch.randperm(graph.n_edges)[:_REMEMBERED_EDGES])
        edges = torch.stack([sample.src, sample.dst])
        return cls(Profile.of(feat), keys, _prints(feat), edges, positions)

    def scene(self, inputs: Inputs, keys: pd.Index | None) -> Scene:
        (listed, feat), order = inputs, torch.arange(len(inputs.feat))
        rows = self.find(inputs, keys)
        if rows is not None:
            present = rows[rows >= 0]
            order = torch.cat([present, order[~torch.isin(order, present)]])
            rows = ((rows >= 0).cumsum(dim=0) - 1).where(rows >= 0, -1)
        if (order.diff() < 0).any():
            place, feat = order.argsort(), take_rows(feat, order)
            listed = listed.with_edges(place[listed.src], place[listed.dst], listed.weight)
        graph = listed.cleaned(symmetric=True).in_median_units()
        # The user's own graph need not travel to other processes.
        graph = replace(graph, origin=None if listed.origin is None else graph.src[:0].view(2, 0))
        own, coordinates = self.profile.describe(feat), None
        if rows is not None and self.positions is not None:
            placed = self.positions.among(rows >= 0)(graph, self.position_reach)
            coordinates = placed[:, : self.positions.coordinates.shape[1]]
            feat = feat if feat.shape[1] else placed
        return Scene(graph, feat, own, coordinates, rows, order)

    def find(self, inputs: Inputs, keys: pd.Index | None) -> Tensor | None:
        """The user's row of each fitted node, or -1, unless this is another graph."""
        (graph, feat), by_position = inputs, torch.arange(len(self.prints))
        rows, is_named = by_position, False
        if keys is not None and self.keys is not None:
            found = keys.to_flat_index().get_indexer(self.keys.to_flat_index())
            rows, is_named = torch.tensor(found, dtype=torch.long), not is_positional(self.keys)
        rows = rows.where(rows < len(feat), -1)
        is_present = rows >= 0
        if is_present.double().mean() < self.same_nodes:
            return None
        is_unchanged = _prints(feat)[rows[is_present]] == self.prints[is_present]
        has_same_features = is_unchanged.double().mean() >= self.same_features
        if not (is_named or has_same_features):
            return None
        if not self._share_of_edges(graph, rows) < self.same_edges:
            return rows
        is_stale = len(feat) >= len(rows) and self._share_of_edges(graph, by_position) == 1
        if is_stale and (has_same_features or is_present.all()) and feat.shape[1]:
            raise ValueError(
                "feat's rows have moved since the fit, but graph still counts them as they were. "
                "Restore their order, or pass graph as a table of their keys."
            )
        return None

    def _share_of_edges(self, graph: Graph, rows: Tensor) -> float:
        """Of those between the fitted nodes that are at these ``rows``, or NaN if there is none."""
        src, dst = rows[self.edges[:, (rows[self.edges] >= 0).all(dim=0)]]
        return float((graph.cleaned(symmetric=True).adjacency().at(src, dst) > 0).double().mean())


def _prints(feat: Tensor) -> Tensor:
    return fingerprints(feat) if feat.shape[1] else torch.zeros(len(feat), dtype=torch.long)
