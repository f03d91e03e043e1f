"""How a relation is read: its direction, its types of edge and its columns."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from dgl_bayes_gsl.data.graph_data import Relation
from dgl_bayes_gsl.data.known_rows import fingerprints
from dgl_bayes_gsl.features.columns import Categories
from dgl_bayes_gsl.features.dense import take_columns
from dgl_bayes_gsl.features.groups import Group
from dgl_bayes_gsl.features.steps import Rows, Step
from dgl_bayes_gsl.features.tables import TableEncoder
from dgl_bayes_gsl.ops.sparse import take_rows

# Beside more types of edge than this, each has few edges, so the whole relation is followed too.
_FEW_TYPES = 6


@dataclass(frozen=True)
class RelationEncoder:
    """Makes the steps along one relation.

    Attributes:
        name: What reports call it.
        is_undirected: Whether the fit had every edge in both directions.
        types: The values of the column that splits it, with the places of their flags.
        directions: How many leading directions stand for a wide column, such as a text.
    """

    name: str
    columns: TableEncoder
    groups: list[Group]
    is_undirected: bool
    types: dict[str, int]
    keeps_whole: bool
    directions: int = 8

    @classmethod
    def fit(
        cls, name: str, columns: TableEncoder, relation: Relation, generator: torch.Generator
    ) -> Self:
        """The columns of ``relation`` are encoded."""
        splitting = (
            dict(zip(column.categories, places, strict=True))
            for column, places in zip(columns.used, columns.places, strict=True)
            if isinstance(column, Categories) and column.width > 1 and not column.is_wide
        )
        types = next(splitting, {})
        groups = Group.all_of(columns, relation.columns, generator)
        keeps_whole = not 0 < len(types) <= _FEW_TYPES
        return cls(name, columns, groups, _is_symmetric(relation), types, keeps_whole)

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

    def steps(
        self, relation: Relation, rows: list[Rows], starts: list[int], is_dated: bool
    ) -> Iterator[Step]:
        """``rows`` and ``starts`` are the tables at its ends, and their first rows' ids."""
        edges, columns = relation.edges, self.dense_columns(relation)
        if not self.keeps_whole and len(self.types) == self.columns.width:
            columns = columns[:, :0]  # Within a type, its flags are constant.
        weight = edges.weight / edges.weight[edges.weight > 0].median()
        _, dates = self.columns.dates(relation.columns)
        ends = [ids - start for ids, start in zip((edges.src, edges.dst), starts, strict=True)]
        flags = take_columns(relation.columns, torch.tensor([*self.types.values()]).long())
        parts = {self.name: edges.weight > 0} if self.keeps_whole else {}
        for name, is_type in zip(self.types, flags.to_dense().T, strict=True):
            parts[f"{self.name} ({name})"] = (edges.weight > 0) & (is_type > 0)
        for a, b, direction in [(0, 1, "along"), (1, 0, "against")][: 2 - self.is_undirected]:
            known = rows[a].dates(-math.inf)[ends[a]] if is_dated else None
            if known is not None and relation.time is not None:
                known = known.fmax(relation.time)
            for name, keep in parts.items():
                # Filtering first keeps the memory linear in the edges, whatever the types' number.
                ids = keep.nonzero()[:, 0]
                kept = [part[ids] for part in (ends[a], ends[b], weight, columns, dates)]
                parts_of_step: list[Any] = [
                    rows[a],
                    rows[b],
                    *kept,
                    known if known is None else known[ids],
                ]
                yield Step(f"{direction} {name}", name, *parts_of_step)


def _is_symmetric(relation: Relation) -> bool:
    """Whether each edge has a reverse with the same weight and columns."""
    edges = relation.edges
    marks = fingerprints(edges.weight[:, None])
    if relation.columns.numel():
        marks = 3 * marks + fingerprints(relation.columns)
    forward, backward = edges.keys, edges.dst * edges.n_nodes + edges.src
    return edges.n_edges > 0 and (forward + marks).unique().equal((backward + marks).unique())
