"""Kernels that rate each edge by how alike its ends are.

A kernel splits into a part that needs the features, ``measure``, run once for a graph, and a cheap
learnable part, ``log_kernel``, run at every step.
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from dgl_bayes_gsl.data import Graph
from dgl_bayes_gsl.depth.options import Options
from dgl_bayes_gsl.ops.edge_sums import edge_products, in_pieces
from dgl_bayes_gsl.ops.sparse import take_rows, to_scipy

# With this many bins, a histogram gives the mean of any kernel to within a millionth.
_BINS = 2**14
# Rows of features are copied several times over, so they come in shorter pieces than usual.
_SMALLER_PIECES = 16


class Histogram(NamedTuple):
    """A graph's measured values in brief, so that a batch need not visit every edge for mean κ."""

    values: Tensor
    shares: Tensor


def histogram_of(measured: Tensor) -> Histogram:
    """The values themselves if they are few, and else the means of equally wide bins."""
    values = measured.double()
    counts = torch.ones_like(values)
    if len(values) > _BINS:
        bounds = torch.linspace(float(values.min()), float(values.max()), _BINS).to(values)
        bins = torch.bucketize(values, bounds)
        counts, sums = bins.bincount().double(), bins.bincount(values)
        values, counts = (sums / counts)[counts > 0], counts[counts > 0]
    return Histogram(values, counts / counts.sum())


class Kernel(nn.Module):
    """The constant kernel, under which all edges are equal, and the base of the others."""

    def __init__(self, options: Options) -> None:
        super().__init__()
        self._options = options

    def measure(self, edges: Graph, raw_feat: Tensor, feat: Tensor) -> Tensor:
        """One fixed number an edge, from the user's features or the scaled ones."""
        return torch.zeros_like(edges.weight)

    def log_kernel(self, measured: Tensor) -> Tensor:
        """``log κ``, which is linear in what was measured."""
        return measured

    def forward(self, measured: Tensor, histogram: Histogram | None = None) -> Tensor:
        """Each edge's importance ``κ_e / mean κ``, by ``histogram`` or among these edges."""
        if histogram is None:
            return self.log_kernel(measured).softmax(dim=0) * len(measured)
        log_mean = (self.log_kernel(histogram.values) + histogram.shares.log()).logsumexp(dim=0)
        return (self.log_kernel(measured) - log_mean.to(measured)).exp()

    def _log_relative(self, values: Tensor) -> Tensor:
        relative = values / values.max() if values.max() > 0 else values
        return relative.clamp(min=self._options.kernel_floor).log()


class LinearKernel(Kernel):
    """``u·v`` on feature rows of unit length."""

    def measure(self, edges: Graph, raw_feat: Tensor, feat: Tensor) -> Tensor:
        return _cosines(edges, feat).clamp(min=self._options.kernel_floor).log()


class PolynomialKernel(LinearKernel):
    """``(u·v)^degree``, with a learned degree."""

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self.raw_degree = nn.Parameter(
            torch.tensor(-math.log(options.max_degree - 1) / options.pace)
        )

    @property
    def degree(self) -> Tensor:
        return self._options.max_degree * (self._options.pace * self.raw_degree).sigmoid()

    def log_kernel(self, measured: Tensor) -> Tensor:
        return self.degree * measured


class RBFKernel(Kernel):
    """``exp(-γ‖u - v‖² / s)``, with a learned γ; s is the standard deviation of ``‖u - v‖²``."""

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self.raw_gamma = nn.Parameter(torch.zeros(()))

    @property
    def gamma(self) -> Tensor:
        return self._options.max_gamma * (self._options.pace * self.raw_gamma).sigmoid()

    def measure(self, edges: Graph, raw_feat: Tensor, feat: Tensor) -> Tensor:
        squared_distances = 2 - 2 * _cosines(edges, feat)
        spread = squared_distances.std(correction=0).clamp(min=self._options.min_spread)
        return squared_distances / spread

    def log_kernel(self, measured: Tensor) -> Tensor:
        return -self.gamma * measured


class EdgeWeightKernel(Kernel):
    """The weights that came with the graph."""

    def measure(self, edges: Graph, raw_feat: Tensor, feat: Tensor) -> Tensor:
        return self._log_relative(edges.weight)


class FunctionKernel(Kernel):
    """A user's symmetric function of the ``(E, in_feats)`` features at the two ends."""

    def measure(self, edges: Graph, raw_feat: Tensor, feat: Tensor) -> Tensor:
        pieces = in_pieces(_SMALLER_PIECES * feat.shape[1], edges.src, edges.dst)
        given = slice(self._options.in_feats or None)
        rows = ([take_rows(raw_feat, end).to_dense()[:, given] for end in ends] for ends in pieces)
        return self._log_relative(torch.cat([self._call(*pair) for pair in rows]))

    def _call(self, src_feat: Tensor, dst_feat: Tensor) -> Tensor:
        function: Any = self._options.kernel
        values = torch.as_tensor(function(src_feat, dst_feat)).to(src_feat)
        if values.shape not in ((len(src_feat),), (len(src_feat), 1)):
            raise ValueError(
                f"kernel must return one value for each of the {len(src_feat)} edges it is "
                f"given, not shape {tuple(values.shape)}."
            )
        if not values.isfinite().all():
            raise ValueError("kernel returned a NaN or infinite value.")
        return values.flatten()


_KERNELS: dict[Any, type[Kernel]] = {
    None: Kernel,
    "rbf": RBFKernel,
    "polynomial": PolynomialKernel,
    "linear": LinearKernel,
    "edge_weight": EdgeWeightKernel,
}


def make_kernel(options: Options) -> Kernel:
    return (FunctionKernel if callable(options.kernel) else _KERNELS[options.kernel])(options)


def _cosines(edges: Graph, feat: Tensor) -> Tensor:
    """The cosine between the ends of each edge; 0 where one of them has no features."""
    if feat.is_sparse_csr:
        rows, longest = to_scipy(feat), int(feat.crow_indices().diff().max())
        pieces = in_pieces(_SMALLER_PIECES * longest, edges.src.cpu(), edges.dst.cpu())
        products = (rows[src.numpy()] * rows[dst.numpy()] for src, dst in pieces)
        dots = torch.cat([edges.weight.new_tensor(part.sum(axis=1)) for part in products])
        lengths = edges.weight.new_tensor((rows * rows).sum(axis=1)).sqrt()
    else:
        dots, lengths = edge_products(feat, feat, edges.src, edges.dst), feat.norm(dim=1)
    lengths = lengths.where(lengths > 0, 1)
    return dots / lengths[edges.src] / lengths[edges.dst]
