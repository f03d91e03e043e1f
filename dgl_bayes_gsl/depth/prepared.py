"""Everything about a graph and its features that stays fixed while the model trains."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from dgl_bayes_gsl.data import Batching, Block, Graph, Inputs, Scaling, sample_batch
from dgl_bayes_gsl.depth.kernels import EdgeWeightKernel, Histogram, Kernel, histogram_of
from dgl_bayes_gsl.ops.exchange import exchange, inflow
from dgl_bayes_gsl.ops.sparse import take_rows
from dgl_bayes_gsl.randomness import seeded


@dataclass(frozen=True, eq=False)
class Layer:
    """The edges of one hop: each undirected edge once, with ``src < dst``, or a sampled block.

    Attributes:
        edges: With their entries of A.
        degree: The whole graph's row sums of A + I, at each of its nodes.
        measured: What the kernel measured on each edge.
        mask_ids: In a block, the whole graph's place for the mask of each edge and self-loop.
    """

    edges: Graph
    degree: Tensor
    measured: Tensor
    mask_ids: Tensor | None = None

    def diffuse(self, mask: Tensor, state: Tensor) -> Tensor:
        """``(Â ⊙ Z) H``, where each node makes up for its dropped edges with its own state."""
        edges = self.edges
        flow = edges.src, edges.dst, self._scale, self._conductance(mask), state
        return inflow(*flow, edges.n_dst) if isinstance(edges, Block) else exchange(*flow)

    def aggregate(self, mask: Tensor, loop_mask: Tensor | float, state: Tensor) -> Tensor:
        """``(Â ⊙ Z) H``, for masks on the edges and on the self-loops."""
        n_dst = self.edges.n_dst
        kept = (_node_sums(self.edges, self._conductance(mask)) + loop_mask) / self.degree[:n_dst]
        return self.diffuse(mask, state).addcmul(state[:n_dst], kept[:, None] - 1)

    def part(self, block: Block) -> "Layer":
        """For a block of these edges followed by their reverses, which share their masks."""
        ids, nodes = block.edge_ids % max(self.edges.n_edges, 1), block.nodes_in_graph
        edges = block.with_weight(self.edges.weight[ids] * block.weight.to(self.degree))
        mask_ids = torch.cat([ids, self.edges.n_edges + nodes[: block.n_dst]])
        return Layer(edges, self.degree[nodes], self.measured[ids], mask_ids)

    @cached_property
    def listed(self) -> Graph:
        """As a user's layer gets the edges: each in both directions, and then the self-loops."""
        return self.both_ways.with_self_loops()

    @cached_property
    def both_ways(self) -> Graph:
        edges = self.edges
        return edges.plus(edges.dst, edges.src, edges.weight)

    @cached_property
    def _scale(self) -> Tensor:
        return self.degree.rsqrt()

    @cached_property
    def _is_weighted(self) -> bool:
        return bool((self.edges.weight != 1).any())

    def _conductance(self, mask: Tensor) -> Tensor:
        return self.edges.weight * mask if self._is_weighted else mask


@dataclass(frozen=True, eq=False)
class Prepared:
    """Scaled features and a layer for each hop. A batch also has the whole graph's histogram."""

    feat: Tensor
    scaling: Scaling
    layers: list[Layer]
    histogram: Histogram | None = None
    #: ``(N, 1)`` factors on the outputs of the whole graph's nodes or, in a batch, of its last.
    factors: Tensor | None = None

    @property
    def edges(self) -> Graph:
        return self.layers[0].edges

    @property
    def mask_ids(self) -> list[Tensor | None]:
        return [layer.mask_ids for layer in self.layers]

    def scaled(self, outputs: Tensor) -> Tensor:
        return outputs if self.factors is None else outputs * self.factors

    def batch(self, ids: Tensor | None, batching: Batching) -> tuple["Prepared", Tensor | slice]:
        """What computes the nodes ``ids``, or all, and their rows in its result."""
        if batching.sampler is None or ids is None:
            return self, slice(None) if ids is None else ids
        directed, histogram = self._for_batches
        batch = sample_batch(directed, ids, batching.sampler)
        layers = [self.layers[0].part(block) for block in batch.blocks]
        feat = take_rows(self.feat, batch.input_nodes)
        seeds = batch.blocks[-1].nodes_in_graph[: batch.blocks[-1].n_dst]
        factors = None if self.factors is None else self.factors[seeds]
        return Prepared(feat, self.scaling, layers, histogram, factors), batch.rows

    def batches(
        self, ids: Tensor | None, batching: Batching, seed: int
    ) -> Iterator[tuple["Prepared", Tensor | slice]]:
        """``batch`` for one part of ``ids``, or of all nodes, after another, from ``seed``."""
        if batching.sampler is None:
            yield self.batch(ids, batching)
            return
        ids = torch.arange(len(self.feat), device=self.feat.device) if ids is None else ids
        for number, part in enumerate(batching.split(ids)):
            with seeded(seed + number):
                batch = self.batch(part, batching)
            yield batch

    @cached_property
    def _for_batches(self) -> tuple[Graph, Histogram]:
        return self.layers[0].both_ways, histogram_of(self.layers[0].measured)


def prepare(inputs: Inputs, scaling: Scaling, kernel: Kernel, n_hops: int) -> Prepared:
    """Prepare undirected edges and checked features, whose gradient does not pass the kernel."""
    edges, feat = inputs.graph, scaling.apply(inputs.feat)
    with torch.no_grad():
        compared = inputs.feat.detach().to(feat.dtype), feat.detach()
        measured = kernel.measure(edges, *compared) if edges.n_edges else edges.weight
    if isinstance(kernel, EdgeWeightKernel):
        # The weights already decide how often an edge is kept; in Â they would count twice.
        edges = edges.with_weight(torch.ones_like(edges.weight))
    layer = Layer(edges, 1 + _node_sums(edges, edges.weight), measured)
    return Prepared(feat, scaling, [layer] * n_hops)


def _node_sums(edges: Graph, values: Tensor) -> Tensor:
    sums = values.new_zeros(edges.n_dst).index_add(0, edges.dst, values)
    return sums if isinstance(edges, Block) else sums.index_add(0, edges.src, values)
