"""How a relation is read: its direction, its types of edge and its columns."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from dgl_bayes_gsl.data.graph_data import Relation
from dgl_bayes_gsl.data.known_rows import fingerprints
from dgl_bayes_gsl.data.relations import WEIGHT
from dgl_bayes_gsl.features.columns import Categories, Numbers
from dgl_bayes_gsl.features.columns.base import FEW_TERMS
from dgl_bayes_gsl.features.dense import take_columns
from dgl_bayes_gsl.features.groups import Group, paired
from dgl_bayes_gsl.features.steps import ListedStep, Rows
from dgl_bayes_gsl.features.tables import TableEncoder
from dgl_bayes_gsl.ops.sparse import take_rows

# Beside more types of edge than this, each has few edges, so the whole relation is followed too.
_FEW_TYPES = 6
# Of a normal variable, 13 % lies within a quarter of its median size.
_NEAR_ZERO = 0.03
_TYPE_NAME = re.compile(r"(type|kind|relation(ship)?|sign|predicate|\brel)([ _]?id)?$")

#: The least and the greatest value of a type of edge.
Bounds = tuple[float, float]
_FLAGGED = 1.0, 1.0
_SIGNS = {"< 0": (-1e300, -1e-300), ">= 0": (0.0, 1e300)}


class _Split(NamedTuple):
    """The types of edge that one column tells apart, each with its place and its bounds."""

    column: Any
    types: dict[str, tuple[int, Bounds]]
    is_category: bool

    @property
    def is_named(self) -> bool:
        return bool(_TYPE_NAME.search(str(self.column).lower()))


@dataclass(frozen=True)
class RelationEncoder:
    """Makes the steps along one relation.

    Attributes:
        name: What reports call it.
        is_undirected: Whether the fit had every edge in both directions.
        types: The types of edge that split it, with the places of their flags or numbers.
        directions: How many leading directions stand for a wide column, such as a text.
        bounds: Of each type's number. A type that has none has a flag.
    """

    name: str
    columns: TableEncoder
    groups: list[Group]
    is_undirected: bool
    types: dict[str, int]
    keeps_whole: bool
    directions: int = 8
    bounds: dict[str, Bounds] = field(default_factory=dict)

    @classmethod
    def fit(
        cls, name: str, columns: TableEncoder, relation: Relation, generator: torch.Generator
    ) -> Self:
        """The columns of ``relation`` are encoded."""
        splits = sorted(
            _splits(columns, relation), key=lambda s: (not s.is_named, not s.is_category)
        )
        types: dict[str, int] = {}
        bounds: dict[str, Bounds] = {}
        for split in splits:
            if types and len(types) + len(split.types) > _FEW_TYPES:
                continue
            prefix = f"{split.column} " if types or not split.is_category else ""
            for value, (place, ends) in split.types.items():
                types[prefix + value], bounds[prefix + value] = place, ends
        groups = Group.all_of(columns, relation.columns, generator, relation.edges.n_edges)
        # Several numbers may be amounts and no types.
        is_typed = any(s.is_category or s.is_named or len(s.types) == 2 for s in splits[:1])
        keeps_whole = not is_typed or len(types) > _FEW_TYPES
        return cls(name, columns, groups, is_symmetric(relation), types, keeps_whole, bounds=bounds)

    def is_plain(self, n_edges: int, n_pairs: int) -> bool:
        """Whether so many edges, between so many pairs, have no direction, columns or repeats."""
        return n_pairs == n_edges and not self.groups and (self.is_undirected or n_edges == 0)

    def completed(self, relation: Relation) -> Relation:
        """An undirected relation's edges, followed by the reverses that were not listed."""
        edges = relation.edges
        if not self.is_undirected:
            return relation
        lone = (~torch.isin(edges.dst * edges.n_nodes + edges.src, edges.keys)).nonzero()[:, 0]
        rows = torch.cat([torch.arange(edges.n_edges), lone])
        return Relation(
            edges.plus(edges.dst[lone], edges.src[lone], edges.weight[lone]),
            take_rows(relation.columns, rows),
            None if relation.time is None else relation.time[rows],
        )

    def dense_columns(self, relation: Relation) -> Tensor:
        """``(E, k)``, in which each rank and each group of directions has a variance of about 1."""
        parts = [relation.edges.weight.new_zeros(relation.edges.n_edges, 0)]
        for group in self.groups:
            ranks, directions, _ = group.encode(relation.columns)
            parts += [ranks * ranks.shape[1] ** 0.5, directions[:, : self.directions]]
        return torch.cat(parts, dim=1)

    def is_of_type(self, relation: Relation, name: str) -> Tensor:
        values, (low, high) = (
            _column_at(relation, self.types[name]),
            self.bounds.get(name, _FLAGGED),
        )
        return (values >= low) & (values <= high)

    def steps(
        self,
        relation: Relation,
        rows: list[Rows],
        starts: list[int],
        unit: Tensor | float,
        *,
        is_dated: bool,
        is_linked: bool,
    ) -> Iterator[ListedStep]:
        """``rows`` and ``starts`` are the tables at its ends, and their first rows' ids.

        The weights are divided by ``unit``.
        """
        edges, columns = relation.edges, self.dense_columns(relation)
        is_by_value = all(low == high for low, high in self.bounds.values())
        if is_by_value and not self.keeps_whole and len(self.columns.used) == 1:
            columns = columns[:, :0]  # Within a type, its flags are constant.
        weight = edges.weight / unit
        _, dates = self.columns.dates(relation.columns)
        ends = [ids - start for ids, start in zip((edges.src, edges.dst), starts, strict=True)]
        parts = {self.name: ("" if self.types and not is_linked else self.name, edges.weight > 0)}
        parts = parts if self.keeps_whole else {}
        for name in self.types:
            keep = (edges.weight > 0) & self.is_of_type(relation, name)
            parts[f"{self.name} ({name})"] = self.name if is_linked else name, keep
        directions = ((g, min(self.directions, g.encoder.n_directions)) for g in self.groups)
        names = paired(self.name, (name for g, count in directions for name in g.names(count)))
        for a, b, direction in [(0, 1, "along"), (1, 0, "against")][: 2 - self.is_undirected]:
            known = rows[a].dates(ends[a], -math.inf) if is_dated else None
            if known is not None and relation.time is not None:
                known = known.fmax(relation.time)
            for name, (kind, keep) in parts.items():
                about = (
                    f"{direction} {name}",
                    name,
                    rows[a],
                    rows[b],
                    names[: columns.shape[1]],
                    kind,
                )
                step = ListedStep(*about, ends[a], ends[b], weight, columns, dates, known)
                # Filtering at once keeps the memory linear in the edges, however many types.
                yield step if keep.all() else step.where(keep.nonzero()[:, 0])


def _splits(columns: TableEncoder, relation: Relation) -> list[_Split]:
    """Columns of categories or of few whole numbers, and those of signed values."""
    found = []
    for column, places in zip(columns.used, columns.places, strict=True):
        if isinstance(column, Categories) and column.width > 1 and not column.is_wide:
            flags = {name: (places[at], _FLAGGED) for at, name in enumerate(column.categories)}
            found.append(_Split(column.name, flags, True))
        if not isinstance(column, Numbers) or column.quantity != "number" or column.is_year:
            continue
        values = _column_at(relation, places[0])
        if relation.time is not None and values.allclose(relation.time):
            continue
        distinct = values.unique()
        split = _Split(column.name, {k: (places[0], ends) for k, ends in _SIGNS.items()}, False)
        is_few = 1 < len(distinct) <= (FEW_TERMS if split.is_named else _FEW_TYPES)
        if is_few and not (distinct % 1).any():
            types = {f"{value:.0f}": (places[0], (value, value)) for value in distinct.tolist()}
            found.append(split._replace(types=types))
        elif (values < 0).any() and (values > 0).any():
            # A measurement that passes smoothly through 0 has no two types.
            has_gap = (values.abs() < values.abs().median() / 4).double().mean() < _NEAR_ZERO
            if split.is_named or column.name == WEIGHT or has_gap or not (distinct % 1).any():
                found.append(split)
    return found


def _column_at(relation: Relation, place: int) -> Tensor:
    return take_columns(relation.columns, torch.tensor([place])).to_dense()[:, 0].double()


def is_symmetric(relation: Relation) -> bool:
    """Whether each edge has a reverse with the same weight and columns."""
    edges = relation.edges
    marks = fingerprints(edges.weight[:, None])
    if relation.columns.numel():
        marks = 3 * marks + fingerprints(relation.columns)
    forward, backward = edges.keys, edges.dst * edges.n_nodes + edges.src
    return edges.n_edges > 0 and (forward + marks).unique().equal((backward + marks).unique())
