"""Parts of a prepared graph, chosen by one of DGL's samplers, that compute a few nodes."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

import dgl
import torch
from dgl.dataloading import BlockSampler
from torch import Tensor

from dgl_bayes_gsl.depth.kernels import Census, take_census
from dgl_bayes_gsl.depth.prepared import PreparedGraph
from dgl_bayes_gsl.graph.batches import (
    DEFAULT_BATCH_SIZE,
    count_blocks,
    sample_batch,
    sampler_settings,
)
from dgl_bayes_gsl.graph.features import take_rows
from dgl_bayes_gsl.noise import seeded


class Layer:
    """One hop's sampled edges, with the methods of ``PreparedGraph`` and its degrees.

    A state has a row for each source of the block, and comes back with one for each destination.
    """

    def __init__(self, whole: PreparedGraph, block: dgl.DGLGraph) -> None:
        device = whole.degree.device
        self._src, self._dst = (ends.to(device) for ends in block.edges())
        self.n_nodes, self.n_edges = block.num_dst_nodes(), block.num_edges()
        sources = block.srcdata[dgl.NID].to(device)
        self._degree = whole.degree[sources][:, None]
        # Both directions of an edge share one id, and so one mask.
        edges = block.edata[dgl.EID].to(device) % max(whole.n_edges, 1)
        self.mask_ids = torch.cat([edges, whole.n_edges + sources[: self.n_nodes]])
        self.measured = whole.measured[edges]
        # A sampled neighbour also stands for those that were left out.
        sampled = self._dst.bincount(minlength=self.n_nodes).clamp(min=1)
        shortfall = block.in_degrees().to(self._degree) / sampled
        self._weight = whole.edges.weight[edges] * shortfall[self._dst]

    def diffuse(self, mask: Tensor, state: Tensor) -> Tensor:
        kept = self._node_sums(self._weight * mask)
        return self.aggregate(mask, self._degree[: self.n_nodes, 0] - kept, state)

    def aggregate(self, mask: Tensor, loop_mask: Tensor | float, state: Tensor) -> Tensor:
        scale = self._degree.rsqrt()
        scaled = scale * state
        messages = (self._weight * mask)[:, None] * scaled.index_select(0, self._src)
        own = (loop_mask * scaled[: self.n_nodes].T).T
        return scale[: self.n_nodes] * (own + self._node_sums(messages))

    def _node_sums(self, values: Tensor) -> Tensor:
        return values.new_zeros(self.n_nodes, *values.shape[1:]).index_add(0, self._dst, values)


@dataclass(frozen=True, eq=False)
class SampledGraph:
    """The features that a batch reads, a layer for each hop, and the whole graph's census."""

    feat: Tensor
    layers: list[Layer]
    census: Census

    def layer(self, hop: int) -> Layer:
        return self.layers[hop]


class Batches:
    """A prepared graph, a sampler and a batch size."""

    def __init__(
        self, whole: PreparedGraph, sampler: BlockSampler, size: int | None, n_hops: int
    ) -> None:
        # DGL's samplers hold on to their last graph.
        self.whole, self._sampler = whole, copy.copy(sampler)
        self.size = DEFAULT_BATCH_SIZE if size is None else int(size)
        self.settings = sampler_settings(sampler), self.size
        src, dst = whole.edges.src.cpu(), whole.edges.dst.cpu()
        ends = torch.cat([src, dst]), torch.cat([dst, src])
        self._graph = dgl.graph(ends, num_nodes=whole.n_nodes)
        self._census = take_census(whole.measured)
        n_layers = count_blocks(sampler)
        if n_layers != n_hops:
            raise ValueError(
                f"sampler has {n_layers} layers, but truncation is {n_hops}. Give it one a hop."
            )

    def sample(self, ids: Tensor) -> tuple[SampledGraph, Tensor]:
        """A graph that computes the nodes ``ids``, and their rows in its result."""
        batch, device = sample_batch(self._graph, ids.cpu(), self._sampler), self.whole.feat.device
        feat = take_rows(self.whole.feat, batch.input_nodes.to(device))
        layers = [Layer(self.whole, block) for block in batch.blocks]
        return SampledGraph(feat, layers, self._census), batch.rows.to(device)

    def views(self, ids: Tensor | None, seed: int) -> Iterator[tuple[SampledGraph, Tensor]]:
        """``sample`` for one batch of ``ids``, or of all nodes, after another, from ``seed``."""
        ids = torch.arange(self.whole.n_nodes) if ids is None else ids
        for number, batch in enumerate(ids.split(self.size)):
            with seeded(seed + number):
                view = self.sample(batch)
            yield view


#: What one pass of the network runs on.
View: TypeAlias = PreparedGraph | SampledGraph
#: What gives the views for any nodes.
Source: TypeAlias = PreparedGraph | Batches
