"""Everything about a graph and its features that stays fixed while the model trains."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import dgl
import torch
from torch import Tensor

from dgl_bayes_gsl.depth.kernels import EdgeWeightKernel, Kernel
from dgl_bayes_gsl.depth.scaling import FeatureScaler
from dgl_bayes_gsl.depth.sparse import SparseProduct
from dgl_bayes_gsl.graph.edges import Edges
from dgl_bayes_gsl.graph.normalisation import degree_scale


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
    def product(self) -> tuple[Tensor, Callable[[Tensor, Tensor], Tensor]]:
        """The stored entries of ``feat``, and how to multiply such entries by a weight matrix."""
        if self.feat.is_sparse_csr:
            return self.feat.values(), SparseProduct(self.feat)
        return self.feat, torch.mm

    @cached_property
    def degree(self) -> Tensor:
        """``(N, 1)`` row sums of A + I."""
        src, dst, weight, n_nodes = self.edges
        return weight.new_ones(n_nodes).index_add(0, src, weight).index_add(0, dst, weight)[:, None]

    @cached_property
    def adjacency(self) -> tuple[dgl.DGLGraph, Tensor]:
        """Â as a graph and its weights: the edges, then their reverses, then the self-loops."""
        src, dst, weight, n_nodes = self.edges
        both_ways = Edges(torch.cat([src, dst]), torch.cat([dst, src]), weight.repeat(2), n_nodes)
        graph, weight = both_ways.with_self_loops()
        return graph, weight * degree_scale(graph, weight)


@torch.no_grad()
def prepare(edges: Edges, raw_feat: Tensor, scaler: FeatureScaler, kernel: Kernel) -> PreparedGraph:
    """Prepare symmetric ``edges`` and dense, checked features."""
    edges = edges.where(edges.src < edges.dst)
    feat = scaler(raw_feat)
    measured = kernel.measure(edges, raw_feat, feat) if len(edges.src) else edges.weight
    if isinstance(kernel, EdgeWeightKernel):
        # The weights already decide how often an edge is kept; in Â they would count twice.
        edges = edges._replace(weight=torch.ones_like(edges.weight))
    return PreparedGraph(feat, edges, measured)
