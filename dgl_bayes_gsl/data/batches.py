"""Mini-batches of blocks that stand in for the whole graph."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import torch
from torch import Tensor

from dgl_bayes_gsl.checks import check_count
from dgl_bayes_gsl.data.adapters import adapter
from dgl_bayes_gsl.data.graph import Block, Graph
from dgl_bayes_gsl.ops.csr import Csr
from dgl_bayes_gsl.randomness import generator

#: One fan-out a hop, where -1 takes all neighbours, or one of DGL's block samplers.
Sampler: TypeAlias = Any

_DEFAULT_BATCH_SIZE = 1024


@dataclass(frozen=True, eq=False)
class Batch:
    """The blocks that compute some nodes, first layer first.

    Attributes:
        blocks: The package's own, or DGL's with the whole graph's degrees.
        rows: For each node asked for, its row in the last block's output.
    """

    blocks: list[Any]
    rows: Tensor

    @property
    def input_nodes(self) -> Tensor:
        """The nodes whose features the first layer reads."""
        return self.blocks[0].nodes_in_graph

    def edge_weights(self, edge_weight: Tensor, sparse_grad: bool = False) -> list[Tensor]:
        """Each block's part of the whole graph's weights."""
        ids = [block.edge_ids for block in self.blocks]
        chosen = weights_at(edge_weight, torch.cat(ids), sparse_grad)
        return list(chosen.split([len(part) for part in ids]))

    # laplace-torch treats a batch as a tensor of samples.

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: slice | Tensor) -> "Batch":
        return replace(self, rows=self.rows[index])

    def to(self, device: torch.device, non_blocking: bool = False) -> "Batch":
        return Batch([block.to(device) for block in self.blocks], self.rows.to(device))


@dataclass(frozen=True)
class Batching:
    """How a learner takes its nodes: in sampled batches or, without a sampler, all at once."""

    sampler: Sampler | None = None
    batch_size: int | None = None

    def __post_init__(self) -> None:
        if self.sampler is not None:
            check_sampler(self.sampler)
        if self.batch_size is not None:
            if self.sampler is None:
                raise ValueError("batch_size needs a sampler, such as the fan-outs [10, 10].")
            check_count("batch_size", self.batch_size)

    @property
    def size(self) -> int | None:
        return None if self.sampler is None else int(self.batch_size or _DEFAULT_BATCH_SIZE)

    @property
    def n_blocks(self) -> int:
        if self.sampler is None or are_fanouts(self.sampler):
            return len(self.sampler or [])
        return adapter("dgl_blocks").count_blocks(self.sampler)

    def split(self, items: Tensor) -> tuple[Tensor, ...]:
        return items.split(self.size or max(len(items), 1))

    def check_hops(self, n_hops: int) -> None:
        if self.n_blocks not in (0, n_hops):
            raise ValueError(
                f"sampler makes {self.n_blocks} blocks, but the network has {n_hops} hops. "
                "Give it one fan-out a hop."
            )


def weights_at(edge_weight: Tensor, ids: Tensor, sparse_grad: bool) -> Tensor:
    """The weights of these edges, differentiably.

    A sparse gradient takes no time for the other edges, but only a leaf can receive one.
    """
    index = ids.to(edge_weight.device).view(-1, *[1] * (edge_weight.ndim - 1))
    return edge_weight.gather(0, index.expand(-1, *edge_weight.shape[1:]), sparse_grad=sparse_grad)


def are_fanouts(sampler: Sampler) -> bool:
    return isinstance(sampler, list | tuple)


def check_sampler(sampler: Sampler) -> None:
    """Refuse a sampler that does not make blocks of uniformly chosen incoming edges."""
    if are_fanouts(sampler):
        if not sampler or not all(hasattr(n, "__index__") and (n > 0 or n == -1) for n in sampler):
            raise ValueError(f"sampler must list positive fan-outs, or -1 for all, not {sampler}.")
    elif not any(kind.__name__ == "BlockSampler" for kind in type(sampler).__mro__):
        raise TypeError(
            "sampler must be a list of fan-outs or one of DGL's block samplers, such as "
            f"NeighborSampler, not {type(sampler).__name__}."
        )
    if getattr(sampler, "edge_dir", "in") != "in":
        raise ValueError('Messages arrive on incoming edges: give the sampler edge_dir="in".')
    if getattr(sampler, "prob", None):
        raise ValueError(
            "sampler must pick neighbours uniformly, or sums over them would be biased. "
            "Leave out its prob and mask."
        )


def sample_batch(graph: Any, ids: Tensor, sampler: Sampler) -> Batch:
    """Blocks for ``ids``, which may be unsorted, repeated or empty.

    A ``Graph`` gives ``Block``s, and a DGL graph gives DGL's. The present stream decides them.
    """
    seeds, rows = ids.unique(return_inverse=True)
    if len(seeds) == 0:
        seeds = seeds.new_zeros(1)  # No row refers to it.
    if not isinstance(graph, Graph):
        return Batch(adapter("dgl_blocks").sample(graph, seeds, sampler), rows)
    if not are_fanouts(sampler):
        return Batch(adapter("dgl_blocks").sample_edges(graph, seeds, sampler), rows)
    return Batch(_sample_blocks(graph, seeds.to(graph.src), sampler), rows)


def _sample_blocks(graph: Graph, seeds: Tensor, fanouts: Sequence[int]) -> list[Block]:
    def by_destination() -> Csr:
        ids = torch.arange(graph.n_edges, device=graph.src.device)
        return Csr.from_entries(graph.dst, graph.src, ids, (graph.n_nodes, graph.n_nodes))

    blocks: list[Block] = []
    for fanout in reversed(fanouts):
        blocks.insert(0, _sample_block(graph.derived("incoming", by_destination), seeds, fanout))
        seeds = blocks[0].nodes_in_graph
    return blocks


def _sample_block(incoming: Csr, seeds: Tensor, fanout: int) -> Block:
    """Evenly spaced edges from a random start: all are equally likely, and a hub costs no more."""
    first = incoming.ptr[seeds]
    degree = incoming.ptr[seeds + 1] - first
    count = degree if fanout == -1 else degree.clamp(max=fanout)
    dst = torch.repeat_interleave(count)
    place = torch.arange(len(dst), device=dst.device) - (count.cumsum(0) - count)[dst]
    if fanout != -1:
        start = torch.randint(2**62, seeds.shape, generator=generator()).to(seeds)
        place = (start[dst] + place * degree[dst] // count[dst]) % degree[dst]
    entries = first[dst] + place

    nodes, slots = torch.cat([seeds, incoming.col[entries]]).unique(return_inverse=True)
    own, sources = slots.split([len(seeds), len(dst)])
    order = torch.cat([own, torch.ones_like(nodes).index_fill(0, own, 0).nonzero()[:, 0]])
    return Block(
        order.argsort()[sources],
        dst,
        (degree.double() / count)[dst],
        len(nodes),
        n_seeds=len(seeds),
        nodes_in_graph=nodes[order],
        edge_ids=incoming.value[entries],
    )
