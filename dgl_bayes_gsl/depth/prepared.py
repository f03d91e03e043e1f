"""Everything about a graph and its features that stays fixed while the model trains."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from dgl_bayes_gsl.depth.diffusion import inflow
from dgl_bayes_gsl.depth.kernels import EdgeWeightKernel, Kernel
from dgl_bayes_gsl.graph.edges import Edges
from dgl_bayes_gsl.graph.scaling import Scaling


@dataclass(frozen=True, eq=False)
class PreparedGraph:
    """Scaled features, each undirected edge once (``src < dst``), and what the kernel measured."""

    feat: Tensor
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
        """``(N, 1)`` row sums of A + I."""
        src, dst, weight, n_nodes = self.edges
        return weight.new_ones(n_nodes).index_add(0, src, weight).index_add(0, dst, weight)[:, None]

    def diffuse(self, mask: Tensor, state: Tensor) -> Tensor:
        """``(Â ⊙ Z) H``, where each node makes up for its dropped edges with its own state."""
        return self._add_exchange(state, mask, state)

    def aggregate(self, mask: Tensor, loop_mask: Tensor | float, state: Tensor) -> Tensor:
        """``(Â ⊙ Z) H``, for masks on the edges and on the self-loops."""
        src, dst, weight, n_nodes = self.edges
        kept = weight.new_zeros(n_nodes).index_add(
            0, torch.cat([src, dst]), (weight * mask).repeat(2)
        )
        own = state * ((kept + loop_mask)[:, None] / self.degree)
        return self._add_exchange(own, mask, state)

    def _add_exchange(self, own: Tensor, mask: Tensor, state: Tensor) -> Tensor:
        scale = self.degree.rsqrt()
        return own.addcmul(scale, inflow(self.edges, self.edges.weight * mask, state * scale))


@torch.no_grad()
def prepare(edges: Edges, raw_feat: Tensor, scaling: Scaling, kernel: Kernel) -> PreparedGraph:
    """Prepare undirected ``edges`` and checked features."""
    feat = scaling.apply(raw_feat)
    measured = kernel.measure(edges, raw_feat, feat) if len(edges.src) else edges.weight
    if isinstance(kernel, EdgeWeightKernel):
        # The weights already decide how often an edge is kept; in Â they would count twice.
        edges = edges._replace(weight=torch.ones_like(edges.weight))
    return PreparedGraph(feat, edges, measured)
