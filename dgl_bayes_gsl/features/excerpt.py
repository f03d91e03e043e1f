"""Versions of a small part of an input, whose features are made to match the whole's.

A part lacks what lies beyond its edge. So its first version is left as it was in the whole, where
the true features are known. What that version lacks at a node is added to all the others.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor

from dgl_bayes_gsl.data import Graph
from dgl_bayes_gsl.data.graph_data import GraphData, Relation
from dgl_bayes_gsl.features.blocks import FeatureBlock, KnownLabels
from dgl_bayes_gsl.features.cache import Cache
from dgl_bayes_gsl.features.features import Features
from dgl_bayes_gsl.features.grown import Part, joined, stacked
from dgl_bayes_gsl.nn.hop import degrees_of


@dataclass(frozen=True, eq=False, kw_only=True)
class Excerpt(Features):
    """The versions side by side, as one graph. Only the rows of the ``asked`` nodes are right.

    Attributes:
        sources: Each node's id in the ``whole``, or -1 if it was added.
        twins: Each node's id in the first version.
        typical_along: For each asked node, that of its version.
    """

    source: Features
    sources: Tensor
    twins: Tensor
    asked: Tensor
    typical_along: list[frozenset[str]]
    _matched: dict[FeatureBlock, FeatureBlock] = field(default_factory=dict)

    @classmethod
    def of(cls, whole: Features, ids: Tensor, versions: list[Part], asked: Tensor) -> Self:
        """``asked`` counts in each version but the first. ``ids`` are the nodes' in the whole."""
        first, count = versions[0].data, len(versions)
        # Each table's rows stay together, so there one version follows the other.
        places = torch.cat(
            [
                count * span.start + torch.arange(count * (span.stop - span.start)).view(count, -1)
                for span in first.spans.values()
            ],
            dim=1,
        )

        def side_by_side(relations: list[Relation]) -> Relation:
            moved = [
                part._replace(
                    edges=part.edges.with_edges(
                        own[part.edges.src], own[part.edges.dst], part.edges.weight
                    )
                )
                for part, own in zip(relations, places, strict=True)
            ]
            relation = joined(moved)
            return relation._replace(edges=replace(relation.edges, n_nodes=places.numel()))

        data = GraphData(
            {name: stacked([part.data.tables[name] for part in versions]) for name in first.tables},
            {
                key: side_by_side([part.data.relations[key] for part in versions])
                for key in first.relations
            },
        )
        nodes = places.flatten().argsort() % len(ids)
        sources, twins = ids.where(ids < whole.graph.n_nodes, -1)[nodes], places[0, nodes]
        typical_along = [part.typical_along for part in versions[1:] for _ in asked]
        asked, origins = places[1:, asked].flatten(), whole.origins
        if origins is not None:
            origins = origins[sources].where(sources >= 0, -1)
            # Its position in the fitted graph would still tell of those relations.
            origins[asked[torch.tensor([*map(bool, typical_along)])]] = -1
        return cls(
            whole.encoder,
            data,
            _in_units_of(whole, data.undirected, sources),
            origins,
            torch.arange(len(nodes)),
            candidates=side_by_side([Relation(part.candidates) for part in versions]).edges,
            source=whole,
            sources=sources,
            twins=twins,
            asked=asked,
            typical_along=typical_along,
        )

    @property
    def whole(self) -> Features:
        return self.source

    @cached_property
    def unit(self) -> Tensor:
        return self.whole.unit

    @cached_property
    def degrees(self) -> Tensor:
        return self.matched(degrees_of(self.graph).T, self.whole.degrees).clamp(min=0)

    def on_graph_of(self, learn: Callable[[Features], Graph]) -> Self:
        def compute() -> Any:
            return replace(self.on(learn(self)), source=self.whole.on_graph_of(learn), _matched={})

        return self.shared(Graph, compute)

    def passed_on(self, table: str) -> list[FeatureBlock]:
        """The rows at the part's edge have lost edges, which these blocks would show."""
        span, start = self.data.spans[table], self.whole.data.spans[table].start
        sources, twins, found = self.sources[span], self.twins[span] - span.start, []
        rows = (sources - start).clamp(min=0)
        present = (degrees_of(self.graph)[1] / self.degrees[:, 1])[span][twins].nan_to_num(1)
        for own, known in zip(super().passed_on(table), self.whole.passed_on(table), strict=True):
            # One more edge matters less among all of a row's edges than among those that are here.
            values = known.values[rows] + (own.values - own.values[twins]) * present[:, None]
            values = values.where((sources >= 0)[:, None], own.values)
            found.append(replace(own, values=values) if own.hops else own)
        return found

    def blocks(self, labels: KnownLabels | None = None) -> dict[str, FeatureBlock]:
        if not self.has_graph:
            return super().blocks(labels)
        known, own = self._recording.blocks(labels), super().blocks(labels)
        for name, block in own.items():
            if block not in self._matched and block.hops and name in known:
                values = self.matched(block.values, known[name].values)
                is_typical = [not own.isdisjoint(block.path[:1]) for own in self.typical_along]
                values[self.asked[torch.tensor(is_typical)]] = known[name].centre
                self._matched[block] = replace(block, values=values)
        return {name: self._matched.get(block, block) for name, block in own.items()}

    def completed(self, name: Any, state: Tensor) -> Tensor:
        assert self._recording._states is not None
        return self.matched(state, self._recording._states[name])

    def matched(self, own: Tensor, known: Tensor) -> Tensor:
        """Rows for the first nodes, with what the first version lacks of the whole's ``known``."""
        sources, twins = self.sources[: len(own)], self.twins[: len(own)]
        return own + (known[sources] - own[twins]) * (sources >= 0)[:, None]

    @property
    def _recording(self) -> Features:
        """The whole, which keeps its states only once a part needs them."""
        whole = self.whole
        return whole.shared(
            (Excerpt, whole.reads_relations), lambda: replace(whole, _blocks=Cache(), _states={})
        )


def _in_units_of(whole: Features, graph: Graph, sources: Tensor) -> Graph:
    """The part's edges are in units of their own median, which is seldom the whole's."""
    rows = whole.shared(Excerpt, whole.graph.adjacency).take(sources[sources >= 0].unique())
    weights = rows.value[torch.isin(rows.col, sources)]
    return graph.with_weight(graph.weight * weights.median().nan_to_num(1))
