"""The one form of a graph inside the package: a weighted list of edges."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from dgl_bayes_gsl.ops.csr import Csr

Derived = TypeVar("Derived")


@dataclass(frozen=True, eq=False)
class Graph:
    """Edges from ``src`` to ``dst``, whose ids are int64 and in range.

    Attributes:
        parts: The sizes of a batched graph's parts, between which no edge may be added.
        origin: The user's graph, which decides the kind of any graph that is given back.
        is_weighted: Whether the user gave the weights.
        weight_source: Where the user's graph held them, if they are its own.
        columns: ``(E, K)`` facts about the edges. ``where`` carries them, and whatever else changes
            the edges drops them.
    """

    src: Tensor
    dst: Tensor
    weight: Tensor
    n_nodes: int
    parts: Tensor | None = None
    origin: Any = None
    is_weighted: bool = False
    weight_source: str | None = None
    columns: Tensor | None = None
    _derived: dict[str, Any] = field(default_factory=dict)

    @property
    def n_edges(self) -> int:
        return len(self.src)

    @property
    def n_dst(self) -> int:
        """The nodes that receive messages."""
        return self.n_nodes

    @property
    def keys(self) -> Tensor:
        """One integer an edge, which ascends in a merged graph."""
        return self.src * self.n_nodes + self.dst

    def part_of(self, nodes: Tensor) -> Tensor:
        """The part of a batch that each of these nodes is in."""
        return (
            torch.zeros_like(nodes)
            if self.parts is None
            else torch.repeat_interleave(self.parts)[nodes]
        )

    def derived(self, name: str, compute: Callable[[], Derived]) -> Derived:
        """Something that depends on the ends alone, computed once for all weights."""
        if name not in self._derived:
            with torch.inference_mode(False):  # Autograd refuses tensors made in that mode.
                self._derived[name] = compute()
        return self._derived[name]

    def with_weight(self, weight: Tensor) -> Self:
        return replace(self, weight=weight)

    def with_edges(
        self, src: Tensor, dst: Tensor, weight: Tensor, columns: Tensor | None = None
    ) -> Self:
        """Other edges between the same nodes."""
        return replace(self, src=src, dst=dst, weight=weight, columns=columns, _derived={})

    def to(self, device: torch.device) -> Self:
        if self.src.device == device:
            return self
        moved: Any = {k: v.to(device) for k, v in vars(self).items() if isinstance(v, Tensor)}
        return replace(self, **moved, _derived={})

    def where(self, keep: Tensor) -> Self:
        """The edges under a mask, or those with these ids."""
        if keep.dtype == torch.bool:
            if keep.all():
                return self
            keep = keep.nonzero()[:, 0]
        columns = None if self.columns is None else self.columns[keep]
        return self.with_edges(self.src[keep], self.dst[keep], self.weight[keep], columns)

    def plus(self, src: Tensor, dst: Tensor, weight: Tensor | float) -> Self:
        """These edges, followed by some more."""
        weight = torch.as_tensor(weight).to(self.weight).expand(len(src))
        pairs = (self.src, src), (self.dst, dst), (self.weight, weight)
        return self.with_edges(*map(torch.cat, pairs))

    def with_self_loops(self) -> Self:
        """These edges, followed by one self-loop of weight 1 a node."""
        nodes = torch.arange(self.n_nodes, device=self.src.device)
        return self.plus(nodes, nodes, 1)

    def merged(self, symmetric: bool = False) -> Self:
        """Sorted by their ends, without self-loops, and with repeats at their largest weight."""
        keys, weight = self.keys, self.weight
        if symmetric:
            keys, weight = torch.cat([keys, self.dst * self.n_nodes + self.src]), weight.repeat(2)
        # NumPy sorts several times faster than torch, and faster still if no weights must follow.
        if (weight == weight[:1]).all():
            keys = torch.from_numpy(np.sort(keys.numpy(force=True))).to(keys).unique_consecutive()
            weight = weight[:1].repeat(len(keys))
        else:
            order = torch.from_numpy(np.argsort(keys.numpy(force=True))).to(keys)
            keys, slot = keys[order].unique_consecutive(return_inverse=True)
            weight = weight.new_zeros(len(keys)).scatter_reduce(0, slot, weight[order], "amax")
        src = keys // self.n_nodes
        edges = self.with_edges(src, keys.sub_(src, alpha=self.n_nodes), weight)
        return edges.where(edges.src != edges.dst)

    def cleaned(self, symmetric: bool) -> Self:
        """``merged``, less the edges of weight 0, which are none."""
        return self.where(self.weight > 0).merged(symmetric)

    def undirected(self) -> Self:
        """The half of the symmetric ``cleaned`` with ``src < dst``, at half the cost."""
        low, high = self.src.minimum(self.dst), self.src.maximum(self.dst)
        return self.with_edges(low, high, self.weight).cleaned(symmetric=False)

    def in_median_units(self) -> Self:
        """Loops and added edges are then as strong as a typical edge, which no outlier decides."""
        return self.with_weight(self.weight / self.weight.median())

    @property
    def typical_weight(self) -> Tensor:
        """The median of those that are not 0."""
        return self.weight[self.weight > 0].median()

    def adjacency(self) -> Csr:
        """A merged graph, with a row for each source."""
        return Csr.from_sorted(self.src, self.dst, self.weight, (self.n_nodes, self.n_nodes))


@dataclass(frozen=True, eq=False, kw_only=True)
class Block(Graph):
    """One hop's sample of the edges into some nodes, which come first among its own.

    An edge weighs the number of edges that it stands for.

    Attributes:
        n_seeds: The number of those nodes.
        nodes_in_graph: Its nodes' ids in the whole graph.
        edge_ids: Its edges' ids there.
    """

    n_seeds: int
    nodes_in_graph: Tensor
    edge_ids: Tensor

    @property
    def n_dst(self) -> int:
        return self.n_seeds
