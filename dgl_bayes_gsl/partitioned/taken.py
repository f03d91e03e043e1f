"""Some rows of a partitioned input in memory, with the blocks that the whole gave them."""

import threading
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor

from dgl_bayes_gsl.data.graph_data import NodeTable
from dgl_bayes_gsl.data.nodes import Nodes
from dgl_bayes_gsl.features.blocks import FeatureBlock, KnownLabels
from dgl_bayes_gsl.features.features import Features
from dgl_bayes_gsl.features.steps import Step
from dgl_bayes_gsl.ops.noise import plain_random_bits
from dgl_bayes_gsl.ops.rows import by_rows
from dgl_bayes_gsl.partitioned.features import PartitionedFeatures, edgeless
from dgl_bayes_gsl.partitioned.rows import taken

# Regions are drawn from so many random signs a node, smoothed over so many hops.
_SIGNS, _HOPS = 32, 8


@dataclass(frozen=True, eq=False, kw_only=True)
class Sample(Features):
    """What a fit sees: the labelled nodes, and a random sample of all.

    Attributes:
        rows: Theirs in the table to predict.
        random: The places of that random sample among them.
    """

    source: PartitionedFeatures
    rows: Tensor
    random: Tensor
    # Folds ask for their blocks in turn, or the workers would hold the states of all at once.
    _turn: Any = field(default_factory=threading.Lock)

    is_in_memory = False

    @classmethod
    def of(cls, whole: PartitionedFeatures, rows: Tensor, random: Tensor) -> Self:
        """``random`` are some of the ascending ``rows``."""
        (name, table), ids = next(iter(whole.data.tables.items())), torch.arange(len(rows))
        facts = taken([part for part in (table.columns, table.time) if part is not None], rows)
        nodes = Nodes(len(rows), whole.encoder.nodes.keys[0])
        data = replace(whole.data, tables={name: NodeTable(nodes, *facts)})
        graph, places = edgeless(len(rows), whole.has_graph), torch.searchsorted(rows, random)
        return cls(whole.encoder, data, graph, ids, ids, source=whole, rows=rows, random=places)

    @property
    def whole(self) -> Features:
        return self.source

    @property
    def has_edges(self) -> bool:
        return self.has_graph and self.source.has_edges

    @property
    def typical(self) -> Tensor:
        return self.random

    @property
    def steps(self) -> list[Step]:
        return self.source.steps if self.reads_relations else []

    @property
    def matrix(self) -> Tensor:
        return self.data.target.columns

    @cached_property
    def roles(self) -> Tensor:
        return self._take(self.source.of_target(self.source.roles))

    @cached_property
    def edge_counts(self) -> Tensor:
        return self._take(self.source.edge_counts)

    @cached_property
    def positions(self) -> Tensor:
        """They only draw regions for the folds. Nearby nodes get similar smoothed noise."""
        whole = self.source
        state = whole.at_all_nodes(_signs(whole.ids))
        for _ in range(_HOPS):
            state = whole.walks.lazy_mean(state)
        rows = torch.nn.functional.normalize(self._take(whole.of_target(state)))
        left, values, _ = torch.linalg.svd(rows - rows.mean(dim=0), full_matrices=False)
        return left * values

    def densities(self, sources: list[Tensor], n_steps: int) -> Tensor:
        return self._take(self.source.densities([self.rows[own] for own in sources], n_steps))

    def make_blocks(self, kind: str, labels: KnownLabels | None) -> list[FeatureBlock]:
        if not self.reads_relations:
            return super().make_blocks(kind, labels)
        with self._turn:
            blocks = self.source.make_blocks(kind, labels)
            values = taken([block.values for block in blocks], self.rows)
        return [replace(block, values=own) for block, own in zip(blocks, values, strict=True)]

    def _take(self, values: Any) -> Tensor:
        return taken([values], self.rows)[0]


@dataclass(frozen=True, eq=False, kw_only=True)
class Partition(Features):
    """What a prediction sees: one part of the nodes.

    Attributes:
        given: Its blocks, by their kind and the digest of any labels.
        counts: Its ``edge_counts``.
        all_newcomers: Those of the whole input.
    """

    given: dict[tuple[str, Any], list[FeatureBlock]]
    counts: Tensor
    all_newcomers: tuple[int, float]

    is_in_memory = False

    @property
    def matrix(self) -> Tensor:
        return self.data.target.columns

    @property
    def edge_counts(self) -> Tensor:
        return self.counts

    def newcomers(self, nodes: Tensor) -> tuple[int, float]:
        return self.all_newcomers

    def make_blocks(self, kind: str, labels: KnownLabels | None) -> list[FeatureBlock]:
        return (
            self.given[self.key_of(kind, labels)]
            if self.reads_relations
            else super().make_blocks(kind, labels)
        )


@by_rows
def _signs(ids: Tensor) -> Tensor:
    bits = plain_random_bits(0, ids)[:, None] >> torch.arange(_SIGNS)
    return (bits & 1) * 2.0 - 1
