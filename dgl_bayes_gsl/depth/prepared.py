"""Everything about a graph and its features that stays fixed while the model trains."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from dgl_bayes_gsl.depth.diffusion import exchange
from dgl_bayes_gsl.depth.kernels import EdgeWeightKernel, Kernel
from dgl_bayes_gsl.graph.edges import Edges
from dgl_bayes_gsl.graph.scaling import Scaling


@dataclass(frozen=True, eq=False)
class PreparedGraph:
    """Scaled features, each undirected edge once (``src < dst``), and what the kernel measured."""

    feat: Tensor
    scaling: Scaling
    edges: Edges
    measured: Tensor

    @property
    def n_nodes(self) -> int:
        return self.edges.n_nodes

    @property
    def n_edges(self) -> int:
        return len(self.edges.src)

    @cached_property
    def degree(self) -> Tensor:
        """``(N,)`` row sums of A + I."""
        return 1 + self._node_sums(self.edges.weight)

    def layer(self, hop: int) -> "PreparedGraph":
        """The edges of this hop, which are all of them."""
        return self

    def views(
        self, ids: Tensor | None, seed: int
    ) -> Iterator[tuple["PreparedGraph", Tensor | slice]]:
        """As in ``Batches``: one view computes all nodes at once."""
        yield self, slice(None) if ids is None else ids

    def diffuse(self, mask: Tensor, state: Tensor) -> Tensor:
        """``(Â ⊙ Z) H``, where each node makes up for its dropped edges with its own state."""
        return exchange(self.edges, self._scale, self._conductance(mask), state)

    def aggregate(self, mask: Tensor, loop_mask: Tensor | float, state: Tensor) -> Tensor:
        """``(Â ⊙ Z) H``, for masks on the edges and on the self-loops."""
        kept = (self._node_sums(self._conductance(mask)) + loop_mask) / self.degree
        return self.diffuse(mask, state).addcmul(state, kept[:, None] - 1)

    @cached_property
    def _scale(self) -> Tensor:
        return self.degree.rsqrt()

    @cached_property
    def _is_weighted(self) -> bool:
        return bool((self.edges.weight != 1).any())

    def _conductance(self, mask: Tensor) -> Tensor:
        return self.edges.weight * mask if self._is_weighted else mask

    def _node_sums(self, values: Tensor) -> Tensor:
        sums = values.new_zeros(self.n_nodes)
        return sums.index_add(0, self.edges.src, values).index_add(0, self.edges.dst, values)


@torch.no_grad()
def prepare(edges: Edges, raw_feat: Tensor, scaling: Scaling, kernel: Kernel) -> PreparedGraph:
    """Prepare undirected ``edges`` and checked features."""
    feat = scaling.apply(raw_feat)
    measured = kernel.measure(edges, raw_feat, feat) if len(edges.src) else edges.weight
    if isinstance(kernel, EdgeWeightKernel):
        # The weights already decide how often an edge is kept; in Â they would count twice.
        edges = edges._replace(weight=torch.ones_like(edges.weight))
    return PreparedGraph(feat, scaling, edges, measured)
