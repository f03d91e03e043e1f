"""Everything that is fitted without labels, and turns a ``GraphData`` into ``Features``."""

from dataclasses import dataclass, replace
from typing import Any, Self

import pandas as pd
import torch
from torch import Tensor

from dgl_bayes_gsl.data.dates import time_column
from dgl_bayes_gsl.data.graph_data import EDGES, GraphData
from dgl_bayes_gsl.data.typed import EdgeType
from dgl_bayes_gsl.features.blocks import BLOCKS, BlockOptions
from dgl_bayes_gsl.features.blocks.neighbours import choose_hops
from dgl_bayes_gsl.features.blocks.paths import choose_paths
from dgl_bayes_gsl.features.features import Features
from dgl_bayes_gsl.features.fitted_nodes import FittedNodes, fitted_first
from dgl_bayes_gsl.features.groups import Group
from dgl_bayes_gsl.features.relations import RelationEncoder
from dgl_bayes_gsl.features.tables import TableEncoder
from dgl_bayes_gsl.io.checkpoint import digest


@dataclass(frozen=True)
class FeatureEncoder:
    """It is fitted once, and then makes the same blocks for any input.

    Attributes:
        tables: With ``groups``, for each table of nodes.
        relations: Empty if the edges say nothing but which nodes are neighbours, and how strongly.
    """

    tables: dict[str, TableEncoder]
    groups: dict[str, list[Group]]
    relations: dict[EdgeType, RelationEncoder]
    nodes: FittedNodes
    options: BlockOptions

    @classmethod
    def fit(cls, data: GraphData, labelled: Tensor, seed: int) -> tuple[Self, GraphData]:
        """The encoder, and ``data`` as ``encode`` gives it."""
        generator = torch.Generator().manual_seed(seed)
        counts = {name: table.nodes.count for name, table in data.tables.items()}
        tables, groups, relations, data = fit_columns(data, counts, generator)
        if [*relations] == [EDGES] and data.target.time is None:
            relation = data.relations[EDGES].edges
            is_plain = relations[EDGES].is_plain(relation.n_edges, len(relation.keys.unique()))
            relations = {} if is_plain else relations
        nodes, options = FittedNodes.of(data, labelled, generator), BlockOptions([*BLOCKS])
        encoder = cls(tables, groups, relations, nodes, options)
        encoder = encoder.with_blocks_for(encoder.features(data))
        return encoder, data.with_columns(
            _matrices(data), {k: data.relations[k].columns for k in relations}
        )

    def with_blocks_for(self, features: Features) -> Self:
        """With the hops and the paths that suit the input of the fit."""
        encoder = self
        for choose in [choose_hops, choose_paths][: 2 if self.relations else 1]:
            encoder = replace(encoder, options=choose(replace(features, encoder=encoder)))
        return encoder

    def encode(self, data: GraphData) -> GraphData:
        """``data`` with a matrix in place of each table's and each relation's columns."""
        return _encoded(data, self.tables, {k: part.columns for k, part in self.relations.items()})

    def features(self, data: GraphData) -> Features:
        """For encoded ``data``. Its rows are put in the fit's order, so no result shows theirs."""
        rows, order, origins = self.nodes.find(data), torch.arange(data.n_nodes), None
        if rows is not None:
            order = fitted_first(rows, data.n_nodes)
            starts = torch.tensor([span.start for span in data.spans.values()])
            order = order[torch.bucketize(order, starts, right=True).argsort(stable=True)]
            origins = torch.full_like(order, -1)
            origins[rows[rows >= 0]] = (rows >= 0).nonzero()[:, 0]
            origins = origins[order]
        relations = {
            key: self.relations[key].completed(relation) if key in self.relations else relation
            for key, relation in data.relations.items()
        }
        data = replace(data, relations=relations).in_order(order)
        return Features(self, data, data.undirected, origins, order)


def fit_columns(
    data: GraphData, counts: dict[str, int], generator: torch.Generator
) -> tuple[
    dict[str, TableEncoder], dict[str, list[Group]], dict[EdgeType, RelationEncoder], GraphData
]:
    """A ``FeatureEncoder``'s first three parts, and ``data`` with its columns encoded.

    The tables may be random samples of so many rows.
    """
    of_tables = {
        key: TableEncoder.fit(table.columns, _name(data, key), time_column(table), table.time)
        for key, table in data.tables.items()
    }
    of_relations = {
        key: TableEncoder.fit(
            _varying(relation.columns), _name(data, key), time_column(relation), relation.time
        )
        for key, relation in data.relations.items()
    }
    if not (data.relations or any(table.width for table in of_tables.values())):
        raise ValueError("graph is None and feat has no column to learn from. Pass either.")
    data = _encoded(data, of_tables, of_relations)
    groups = {
        name: Group.all_of(of_tables[name], table.columns, generator, counts[name])
        for name, table in data.tables.items()
    }
    relations = {
        key: RelationEncoder.fit(_label(data, key), of_relations[key], relation, generator)
        for key, relation in data.relations.items()
    }
    return of_tables, groups, relations, data


def signature(data: GraphData) -> Any:
    """Equal for equal encoded input, whatever objects hold it."""
    parts: list[Any] = [
        [p.edges.src, p.edges.dst, p.edges.weight, p.edges.parts] for p in data.relations.values()
    ]
    holders: list[Any] = [*data.tables.values(), *data.relations.values()]
    for matrix, time in ((part.columns, part.time) for part in holders):
        parts += [time, matrix if matrix is not None and matrix.numel() else None]
    nodes = [table.nodes for table in data.tables.values()]
    return digest(parts), [
        part.count if part.keys is None else part.keys.tolist() for part in nodes
    ]


def _encoded(
    data: GraphData, of_tables: dict[Any, TableEncoder], of_relations: dict[Any, TableEncoder]
) -> GraphData:
    def encode(key: Any, encoder: TableEncoder) -> Tensor:
        if key in data.tables:
            columns, n_rows = data.tables[key].columns, data.tables[key].nodes.count
        else:
            columns, n_rows = data.relations[key].columns, data.relations[key].edges.n_edges
            columns = columns if encoder.width else None  # The fit read none, so none is checked.
        return encoder.encode(columns, n_rows, _name(data, key))

    matrices = {key: encode(key, encoder) for key, encoder in (of_tables | of_relations).items()}
    return data.with_columns(matrices, matrices)


def _varying(columns: pd.DataFrame | None) -> pd.DataFrame | None:
    """Without the constant ones, which later edges then need not have."""
    if columns is None or columns.empty:
        return None
    kept = [
        (v.dtype.kind == "O" and not all(map(pd.api.types.is_hashable, v)))
        or v.nunique(dropna=False) > 1
        for _, v in columns.items()
    ]
    return columns.loc[:, kept]


def _matrices(data: GraphData) -> dict[str, Tensor]:
    return {name: table.columns for name, table in data.tables.items()}


def _name(data: GraphData, key: Any) -> str:
    """What errors call a table or a relation."""
    argument = "graph" if isinstance(key, tuple) else "feat"
    return f"{argument}[{key!r}]" if data.is_linked else argument


def _label(data: GraphData, key: EdgeType) -> str:
    is_unique = sum(other[1] == key[1] for other in data.relations) == 1
    return str(key[1]) if is_unique else " ".join(map(str, key))
