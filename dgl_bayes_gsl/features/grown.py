"""An input with any nodes and edges that were added later, from which small parts can be cut."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from dgl_bayes_gsl.data import Graph
from dgl_bayes_gsl.data.graph_data import GraphData, NodeTable, Relation
from dgl_bayes_gsl.data.nodes import Nodes
from dgl_bayes_gsl.data.typed import EdgeType
from dgl_bayes_gsl.features.features import Features
from dgl_bayes_gsl.ops.csr import Csr
from dgl_bayes_gsl.ops.sparse import stack_rows

# A part grows around its first nodes for at most so many steps.
_STEPS = 8


class _Edges(NamedTuple):
    """Edges whose ids are listed by source, followed by a few later ones that are not."""

    own: Relation
    by_source: Csr
    later: Relation

    @classmethod
    def of(cls, relation: Relation) -> Self:
        edges, none = relation.edges, torch.zeros(0, dtype=torch.long)
        by_source = Csr.grouping(edges.src, edges.weight, edges.n_nodes)
        return cls(relation, by_source, relation.where(none))

    def plus(self, relation: Relation) -> Self:
        return self._replace(later=joined([self.later, relation]))

    def leaving(self, nodes: Tensor) -> tuple[Tensor, Tensor]:
        """The ids of the own and of the later edges from these nodes."""
        own = self.by_source.take(nodes[nodes < self.by_source.n_rows]).col
        return own, torch.isin(self.later.edges.src, nodes).nonzero()[:, 0]

    def among(self, nodes: Tensor) -> tuple[Relation, Relation]:
        """The own and the later edges between these nodes."""
        own, later = (
            part.where(ids[torch.isin(part.edges.dst[ids], nodes)])
            for part, ids in zip((self.own, self.later), self.leaving(nodes), strict=True)
        )
        return own, later


class Part(NamedTuple):
    """Some nodes with the edges between them, numbered as in any ``GraphData``.

    Attributes:
        candidates: The edges between them that a graph learner may add.
        typical_along: The relations along which the asked nodes are to be like the average node.
    """

    data: GraphData
    candidates: Graph
    typical_along: frozenset[str] = frozenset()


@dataclass(frozen=True, eq=False)
class Grown:
    """The nodes of ``whole`` keep their ids there, and added nodes get the next ones.

    Attributes:
        tables: For each table, the added rows, and ``ids`` has theirs.
        neighbours: The edges of all relations in both directions.
        candidates: The edges that a graph learner trusts or may add.
    """

    whole: Features
    tables: dict[str, NodeTable]
    ids: dict[str, Tensor]
    relations: dict[EdgeType, _Edges]
    neighbours: _Edges
    candidates: _Edges

    @classmethod
    def of(cls, whole: Features, candidates: Graph) -> Self:
        """This takes time linear in the input, and nothing later does."""
        none = torch.zeros(0, dtype=torch.long)
        tables = {name: table.where(none) for name, table in whole.data.tables.items()}
        relations = {key: _Edges.of(relation) for key, relation in whole.data.relations.items()}
        links = (_Edges.of(Relation(graph)) for graph in (whole.graph, candidates))
        return cls(whole, tables, dict.fromkeys(tables, none), relations, *links)

    @property
    def n_nodes(self) -> int:
        return self.whole.graph.n_nodes + sum(map(len, self.ids.values()))

    @property
    def growth(self) -> float:
        """The share by which its nodes or its edges have grown."""
        own, _, later = self.neighbours
        n_nodes = self.whole.graph.n_nodes
        return max(self.n_nodes / n_nodes - 1, later.edges.n_edges / max(own.edges.n_edges, 1))

    def ids_of(self, table: str, rows: Tensor) -> Tensor:
        """From the user's rows of a table, in which the added ones come last."""
        span, whole = self.whole.data.spans[table], self.whole
        ids, is_own = rows + span.start, rows < span.stop - span.start
        ids[is_own] = whole.places[ids[is_own]]
        ids[~is_own] = self.ids[table][ids[~is_own] - span.stop]
        return ids

    def plus(self, added: GraphData, partners: Tensor) -> Self:
        """``added`` is what ``read_additions`` gives, encoded.

        ``partners`` has a row of candidates for each of its rows in the table to predict.
        """
        tables, ids, start = {}, {}, self.n_nodes
        for name, table in added.tables.items():
            tables[name] = stacked([self.tables[name], table])
            ids[name] = torch.cat([self.ids[name], start + torch.arange(table.nodes.count)])
            start += table.nodes.count
        grown, relations, neighbours = replace(self, tables=tables, ids=ids), {}, self.neighbours
        for key, relation in added.relations.items():
            listed, encoder = relation.edges, self.whole.encoder.relations.get(key)
            src, dst = grown.ids_of(key[0], listed.src), grown.ids_of(key[2], listed.dst)
            relation = Relation(Graph(src, dst, listed.weight, start), *relation[1:3])
            relations[key] = self.relations[key].plus(
                encoder.completed(relation) if encoder else relation
            )
            neighbours = neighbours.plus(_both_ways(src[src != dst], dst[src != dst], start))
        new = (self.n_nodes + torch.arange(len(partners))).repeat_interleave(partners.shape[1])
        candidates = self.candidates.plus(_both_ways(new, partners.flatten(), start))
        return replace(grown, relations=relations, neighbours=neighbours, candidates=candidates)

    def merged(self) -> Features:
        """The input with all that was added, as if it had come so."""
        whole = self.whole
        ids, _, (data, *_) = self.cut(torch.arange(self.n_nodes))
        rows = {name: torch.arange(table.nodes.count) for name, table in data.tables.items()}
        places = ids.argsort()[torch.cat([self.ids_of(*entry) for entry in rows.items()])]
        origins = (
            None
            if whole.origins is None
            else F.pad(whole.origins, (0, len(ids) - len(whole.origins)), value=-1)[ids]
        )
        return Features(whole.encoder, data, data.undirected, origins, places.argsort())

    def around(self, nodes: Tensor, hops: int, size: int, limit: int) -> Tensor:
        """These nodes with up to ``limit`` others within so many ``hops``, the nearest first.

        If those are fewer than ``size``, further nodes make up for that.
        """
        chosen, frontier, mass = nodes, nodes, torch.ones(len(nodes))
        for step in range(_STEPS):
            room = (max(limit, size) if step < hops else size) + len(nodes) - len(chosen)
            if room <= 0 or not len(frontier):
                break
            # Candidates weigh little beside edges, so they are followed from the start alone.
            kinds = [self.neighbours, self.candidates][
                : 2 if step == 0 or not self.whole.has_graph else 1
            ]
            frontier, mass = _spread(kinds, frontier, mass)
            is_new = ~torch.isin(frontier, chosen)
            best = mass[is_new].argsort(descending=True, stable=True)[:room]
            frontier, mass = frontier[is_new][best], mass[is_new][best]
            chosen = torch.cat([chosen, frontier])
        return chosen

    def cut(self, nodes: Tensor) -> tuple[Tensor, Part, Part]:
        """A part's nodes in its own order, and that part without and with the later edges."""
        whole, tables, ids = self.whole.data, {}, []
        nodes = nodes.sort().values
        for (name, table), span in zip(whole.tables.items(), whole.spans.values(), strict=True):
            own = nodes[(nodes >= span.start) & (nodes < span.stop)]
            later = torch.isin(self.ids[name], nodes).nonzero()[:, 0]
            tables[name] = stacked([table.where(own - span.start), self.tables[name].where(later)])
            ids += [own, self.ids[name][later]]
        place = torch.cat(ids).argsort()

        def versions(edges: _Edges) -> tuple[Relation, Relation]:
            own, later = edges.among(nodes)
            both = joined([own, later])
            src, dst = (
                place[torch.searchsorted(nodes, end)] for end in (both.edges.src, both.edges.dst)
            )
            both = both._replace(
                edges=Graph(src, dst, both.edges.weight, len(nodes), origin=own.edges.origin)
            )
            return both.where(torch.arange(own.edges.n_edges)), both

        relations = {key: versions(edges) for key, edges in self.relations.items()}
        before, after = (
            Part(
                GraphData(tables, {key: pair[k] for key, pair in relations.items()}),
                candidates.edges,
            )
            for k, candidates in enumerate(versions(self.candidates))
        )
        return torch.cat(ids), before, after


def stacked(tables: list[NodeTable]) -> NodeTable:
    """The rows of encoded tables below each other."""
    return NodeTable(Nodes(sum(table.nodes.count for table in tables)), *_stacked_facts(tables))


def joined(relations: list[Relation]) -> Relation:
    """The edges of encoded relations in turn."""
    graphs = [relation.edges for relation in relations]
    ends = map(torch.cat, zip(*((g.src, g.dst, g.weight) for g in graphs), strict=True))
    edges = replace(graphs[0].with_edges(*ends), n_nodes=max(graph.n_nodes for graph in graphs))
    return Relation(edges, *_stacked_facts(relations))


def _stacked_facts(parts: list) -> list[Tensor | None]:
    """Their columns and their dates."""
    facts = [part.columns for part in parts], [part.time for part in parts]
    return [None if each[0] is None else stack_rows(each) for each in facts]


def _both_ways(src: Tensor, dst: Tensor, n_nodes: int) -> Relation:
    return Relation(Graph(src, dst, torch.ones(len(src)), n_nodes).plus(dst, src, 1))


def _spread(kinds: list[_Edges], nodes: Tensor, mass: Tensor) -> tuple[Tensor, Tensor]:
    """Where one step of a random walk takes the ``mass`` at these nodes."""
    nodes, order = nodes.sort()
    edges = joined(
        [
            part.where(ids)
            for kind in kinds
            for part, ids in zip((kind.own, kind.later), kind.leaving(nodes), strict=True)
        ]
    ).edges
    rows = torch.searchsorted(nodes, edges.src)
    shares = (mass[order] / torch.zeros_like(mass).index_add(0, rows, edges.weight))[rows]
    reached, places = edges.dst.unique(return_inverse=True)
    return reached, torch.zeros(len(reached)).index_add(0, places, shares * edges.weight)
