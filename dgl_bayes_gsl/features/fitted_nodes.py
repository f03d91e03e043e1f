"""What a fit remembers of its nodes, in order to recognise them in a later input."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Self

import pandas as pd
import torch
from torch import Tensor

from dgl_bayes_gsl.data import Graph, Positions
from dgl_bayes_gsl.data.graph_data import GraphData
from dgl_bayes_gsl.data.known_rows import fingerprints
from dgl_bayes_gsl.data.nodes import is_positional
from dgl_bayes_gsl.data.positions import REACH
from dgl_bayes_gsl.ops.sparse import take_rows

# Beside features, a large graph gets the fewer eigenvectors.
_POSITION_WIDTHS, _MANY_NODES = (128, 16), 100_000
REMEMBERED_EDGES = 4096


@dataclass(frozen=True)
class FittedNodes:
    """The fit's nodes, numbered as its ``GraphData`` numbered them.

    Attributes:
        keys: For each table, its nodes' names or, if they had none, their number.
        labelled: With ``prints``, a hash of each labelled node's features. Other nodes get none,
            since a row can be found from its hash.
        edges: ``(2, n)``, a sample of the edges.
        positions: None if there was no graph, if it was dated, or if it was partitioned.
        is_sample: Whether these are only the labelled nodes and some others, as on Dask.
    """

    keys: list[pd.Index | int]
    labelled: Tensor
    prints: Tensor
    edges: Tensor
    positions: Positions | None
    is_sample: bool
    # A graph is the fitted one if it has these shares of its nodes, their edges and their features.
    same_nodes: float = 0.5
    same_edges: float = 0.5
    same_features: float = 0.9
    position_reach: int = REACH

    @classmethod
    def of(
        cls,
        data: GraphData,
        labelled: Tensor,
        generator: torch.Generator,
        among: Graph | None = None,
    ) -> Self:
        """The columns of ``data`` are encoded. If it is a sample, some edges are ``among`` it."""
        graph, positions = data.undirected if among is None else among, None
        if among is None and data.relations and data.target.time is None:
            has_features = any(table.columns.shape[1] for table in data.tables.values())
            positions = Positions(_POSITION_WIDTHS[has_features and graph.n_nodes > _MANY_NODES])
            positions.float().adapt(graph)
        sample = graph.where(torch.randperm(graph.n_edges, generator=generator)[:REMEMBERED_EDGES])
        nodes = [table.nodes for table in data.tables.values()]
        keys = [part.count if part.keys is None else part.keys for part in nodes]
        edges = torch.stack([sample.src, sample.dst])
        return cls(
            keys,
            labelled,
            _prints(take_rows(data.target.columns, labelled)),
            edges,
            positions,
            among is not None,
        )

    @property
    def counts(self) -> list[int]:
        return [keys if isinstance(keys, int) else len(keys) for keys in self.keys]

    def find(self, data: GraphData) -> Tensor | None:
        """Each fitted node's id in ``data``, or -1, unless this is another graph."""
        rows, feat = self._rows(data, by_key=True), data.target.columns
        is_present = rows[: self.counts[0]] >= 0
        has_same_features = self.are_unchanged(partial(take_rows, feat), rows[self.labelled])
        if not self.are_present(rows, has_same_features, data.target.nodes.keys is not None):
            return None
        if self.has_same_edges(data.undirected, rows):
            return rows
        by_position = self._rows(data, by_key=False)
        is_stale = (by_position >= 0).all() and self._share_of_edges(
            data.undirected, by_position
        ) == 1
        if is_stale and (has_same_features or is_present.all()) and feat.shape[1]:
            raise ValueError(
                "feat's rows have moved since the fit, but graph still counts them as they were. "
                "Restore their order, or pass graph as a table of their keys."
            )
        return None

    def are_present(self, rows: Tensor, has_same_features: bool, has_keys: bool) -> bool:
        """Whether the nodes at these ``rows``, which are -1 for the missing, may be the fitted."""
        keys = self.keys[0]
        are_named = has_keys and isinstance(keys, pd.Index) and not is_positional(keys)
        share = (rows[: self.counts[0]] >= 0).double().mean()
        return bool(share >= self.same_nodes) and (has_same_features or are_named)

    def has_same_edges(self, graph: Graph, rows: Tensor) -> bool:
        return not self._share_of_edges(graph, rows) < self.same_edges

    def has_same_rows(self, feat: Tensor, origins: Tensor | None) -> bool:
        """Whether the fitted nodes are as they were, if each node's id in the fit is known."""
        if origins is None:
            return False
        rows, present = (
            torch.full((self.counts[0],), -1),
            (origins[: len(feat)] >= 0).nonzero()[:, 0],
        )
        return self.are_unchanged(
            partial(take_rows, feat), rows.index_copy(0, origins[present], present)[self.labelled]
        )

    def are_unchanged(self, take: Callable[[Tensor], Tensor], rows: Tensor) -> bool:
        """Judging by the labelled nodes, whose columns ``take`` finds at ``rows`` but for -1."""
        is_unchanged = _prints(take(rows[rows >= 0])) == self.prints[rows >= 0]
        return bool(is_unchanged.double().mean() >= self.same_features)

    def _rows(self, data: GraphData, by_key: bool) -> Tensor:
        parts = []
        tables = zip(data.tables.values(), data.spans.values(), strict=True)
        for (table, span), fitted, count in zip(tables, self.keys, self.counts, strict=True):
            rows, keys = torch.arange(count), table.nodes.keys
            if by_key and keys is not None and isinstance(fitted, pd.Index):
                rows = torch.tensor(keys.to_flat_index().get_indexer(fitted.to_flat_index())).long()
            parts.append((rows + span.start).where((rows >= 0) & (rows < table.nodes.count), -1))
        return torch.cat(parts)

    def _share_of_edges(self, graph: Graph, rows: Tensor) -> float:
        """Of those between the fitted nodes that are at these ``rows``, or NaN if there is none."""
        src, dst = rows[self.edges[:, (rows[self.edges] >= 0).all(dim=0)]]
        return float((graph.adjacency().at(src, dst) > 0).double().mean())


def fitted_first(rows: Tensor, n_nodes: int) -> Tensor:
    """All ids, beginning with those among ``rows`` in their order."""
    present, everyone = rows[rows >= 0], torch.arange(n_nodes)
    return torch.cat([present, everyone[~torch.isin(everyone, present)]])


def _prints(rows: Tensor) -> Tensor:
    return fingerprints(rows) if rows.numel() else torch.zeros(len(rows), dtype=torch.long)
