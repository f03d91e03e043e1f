"""What one node's prediction would be without one of its columns, relations or neighbours."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy
import torch
from torch import Tensor

from dgl_bayes_gsl.data import Graph
from dgl_bayes_gsl.data.graph_data import GraphData, Relation
from dgl_bayes_gsl.ensemble.ensemble import Predictions
from dgl_bayes_gsl.ensemble.local import Growing, PartPredictions
from dgl_bayes_gsl.features.excerpt import Excerpt
from dgl_bayes_gsl.features.groups import Group, places_by_column
from dgl_bayes_gsl.features.grown import Part
from dgl_bayes_gsl.features.relations import RelationEncoder
from dgl_bayes_gsl.ops.sparse import as_scipy, from_scipy

# The part around the node holds so many of its neighbours, or else so many nodes.
_MAX_NEIGHBOURS, _SIZE = 200, 150
# Of one kind, so many things are removed in one pass.
_AT_ONCE = 24


class Removal(NamedTuple):
    """``apply`` takes a part, and gives it without the thing that the user calls ``name``."""

    name: Any
    apply: Callable[[Part], Part]


class Neighbourhood:
    """The part of an input around one ``node``, which is predicted again for each removal."""

    def __init__(self, predictions: Predictions, node: int) -> None:
        self._predictions, self._whole = predictions, predictions.features
        grown, ids = Growing.of(predictions).grown, torch.tensor([node])
        self._ids, self._part, _ = grown.cut(grown.around(ids, 1, _SIZE, _MAX_NEIGHBOURS))
        self._node = int((self._ids == node).nonzero())

    def effects(
        self, kinds: Sequence[list[Removal]], measure: Callable[[Tensor], Tensor]
    ) -> list[dict[Any, float]]:
        """For each kind, what the ``measure`` of the outputs loses with each removal.

        If there are many, groups are removed first, and only those that matter most are split.
        """
        found: list[dict[Any, float]] = [{} for _ in kinds]
        pending = dict(enumerate(kinds))
        while pending := {kind: removals for kind, removals in pending.items() if removals}:
            groups = {
                k: [own[i::_AT_ONCE] for i in range(min(len(own), _AT_ONCE))]
                for k, own in pending.items()
            }
            figures = measure(self._outputs([[], *(g for own in groups.values() for g in own)]))
            losses = iter((figures[0] - figures[1:]).tolist())
            for kind, own in groups.items():
                ranked = sorted(
                    ((next(losses), group) for group in own), key=lambda pair: -abs(pair[0])
                )
                found[kind] |= {group[0].name: loss for loss, group in ranked if len(group) == 1}
                larger = [group for _, group in ranked if len(group) > 1]
                n_split = max(_AT_ONCE // len(own[0]), _AT_ONCE // 4)
                pending[kind] = [removal for group in larger[:n_split] for removal in group]
        return found

    def columns(self) -> Iterator[Removal]:
        """A column becomes typical: in the node's own row, or in all rows of another table."""
        data, encoder = self._part.data, self._whole.encoder
        target = next(iter(data.tables))
        holders: dict[Any, Any] = {
            name: (name, encoder.tables[name], encoder.groups[name]) for name in data.tables
        }
        holders |= {
            key: (part.name, part.columns, part.groups) for key, part in encoder.relations.items()
        }
        for key, (name, table, groups) in holders.items():
            matrix, typical = as_scipy(_holder(data, key).columns), _typical(table.width, groups)
            rows = np.array([self._node]) if key == target else np.arange(matrix.shape[0])
            own = matrix[rows]
            differs = (own != 0).sum(axis=0) > 0
            differs[typical != 0] = (own[:, typical != 0].toarray() != typical[typical != 0]).any(
                axis=0
            )
            own_types = encoder.relations.get(key)
            if own_types and not (data.is_linked or own_types.keeps_whole):
                differs[[*own_types.types.values()]] = False  # Those count as relations.
            for column, places in places_by_column(table).items():
                if differs[places.start : places.stop].any():
                    yield Removal(
                        column if key == target else (name, column),
                        _setting(key, rows, places, typical),
                    )

    def relations(self) -> Iterator[Removal]:
        """The node loses its edges of one relation or, in the only edge table, of one type.

        Having none may be unlike any node, so the blocks along them become the average node's.
        """
        data, encoders = self._part.data, self._whole.encoder.relations
        for key, relation in data.relations.items():
            encoder = encoders.get(key)
            if encoder is None or data.is_linked or not encoder.types:
                kinds: dict[str, Any] = {
                    encoder.name if encoder else "edges": lambda part: self._touches(part.edges)
                }
            else:
                kinds = {name: partial(self._touches_type, encoder, name) for name in encoder.types}
            for name, is_gone in kinds.items():
                if is_gone(relation).any():
                    along = {step.relation for step in self._whole.steps if step.kind == name}
                    yield Removal(name, partial(_without_edges, key, is_gone, along))

    def neighbours(self, name_of: Callable[[int], Any]) -> Iterator[Removal]:
        """The node loses all its edges to one other. ``name_of`` takes an id in the whole."""
        graph = self._part.data.undirected
        for other in graph.dst[graph.src == self._node].tolist():
            yield Removal(name_of(int(self._ids[other])), self._parting(other))

    def _outputs(self, groups: list[list[Removal]]) -> Tensor:
        """The stack's, without each group."""
        versions = [self._part]
        for group in groups:
            part = self._part
            for removal in group:
                part = removal.apply(part)
            versions.append(part)
        excerpt = Excerpt.of(self._whole, self._ids, versions, torch.tensor([self._node]))
        return PartPredictions(self._predictions, excerpt).stacked

    def _touches(self, graph: Graph, node: int | None = None) -> Tensor:
        node = self._node if node is None else node
        return (graph.src == node) | (graph.dst == node)

    def _touches_type(self, encoder: RelationEncoder, name: str, relation: Relation) -> Tensor:
        return self._touches(relation.edges) & encoder.is_of_type(relation, name)

    def _parting(self, other: int) -> Callable[[Part], Part]:
        def kept(graph: Graph) -> Tensor:
            return (~(self._touches(graph) & self._touches(graph, other))).nonzero()[:, 0]

        def apply(part: Part) -> Part:
            relations = {
                key: own.where(kept(own.edges)) for key, own in part.data.relations.items()
            }
            candidates = part.candidates.where(kept(part.candidates))
            return part._replace(
                data=replace(part.data, relations=relations), candidates=candidates
            )

        return apply


def _setting(
    key: Any, rows: np.ndarray, places: range, typical: np.ndarray
) -> Callable[[Part], Part]:
    def apply(part: Part) -> Part:
        holder = _holder(part.data, key)
        matrix = as_scipy(holder.columns)
        is_row = np.isin(np.arange(matrix.shape[0]), rows)
        is_place = np.isin(np.arange(matrix.shape[1]), places)
        filled = scipy.sparse.csr_array(is_row[:, None]) @ scipy.sparse.csr_array(
            (typical * is_place)[None]
        )
        changed = from_scipy(matrix - matrix * is_row[:, None] * is_place + filled)
        columns = changed if holder.columns.is_sparse_csr else changed.to_dense()
        return _with(part, key, holder._replace(columns=columns))

    return apply


def _typical(width: int, groups: list[Group]) -> np.ndarray:
    """The fit's medians, and the shares of flags. What was not ranked is mostly 0, as words are."""
    typical = np.zeros(width, "float32")
    for group in groups:
        quantiles = group.encoder.quantiles
        is_flag = ((quantiles == quantiles[:, :1]) | (quantiles == quantiles[:, -1:])).all(dim=1)
        usual = quantiles.mean(dim=1).where(is_flag, quantiles.median(dim=1).values)
        typical[group.places[group.encoder.measured]] = usual
    return typical


def _without_edges(
    key: Any, is_gone: Callable[[Relation], Tensor], along: set[str], part: Part
) -> Part:
    relation, part = (
        part.data.relations[key],
        part._replace(typical_along=part.typical_along | along),
    )
    return _with(part, key, relation.where((~is_gone(relation)).nonzero()[:, 0]))


def _holder(data: GraphData, key: Any) -> Any:
    return data.tables[key] if key in data.tables else data.relations[key]


def _with(part: Part, key: Any, holder: Any) -> Part:
    """With another table or relation under that key."""
    field = "tables" if key in part.data.tables else "relations"
    return part._replace(
        data=replace(part.data, **{field: getattr(part.data, field) | {key: holder}})
    )
