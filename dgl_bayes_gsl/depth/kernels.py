"""Kernels that rate each edge by how alike its ends are.

A kernel splits into a part that needs the features, ``measure``, run once for a graph, and a cheap
learnable part, ``log_kernel``, run at every step.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn

from dgl_bayes_gsl.depth.sticks import PACE
from dgl_bayes_gsl.graph.edges import Edges
from dgl_bayes_gsl.graph.features import take_rows, to_scipy

KernelFunction = Callable[[Tensor, Tensor], Tensor]

# What a zero or negative kernel value counts as, against a largest value of 1.
_FLOOR = 1e-6
# Feature entries gathered at a time.
_CHUNK_ENTRIES = 2**20
# With this many bins, a census gives the mean of any kernel to within a millionth.
_CENSUS_BINS = 2**14
# Unbounded, a kernel learns to put all its mass on a few edges. That switches the graph off while
# π stays high, and π then says nothing about depth.
_MAX_GAMMA, _MAX_DEGREE = 0.3, 4.0
# Keeps rounding errors from passing for differences when all edges are alike.
_MIN_SPREAD = 0.1


class Census(NamedTuple):
    """A graph's measured values in brief, so that a batch need not visit every edge for mean κ."""

    values: Tensor
    shares: Tensor


def take_census(measured: Tensor) -> Census:
    """The values themselves if they are few, and else the means of equally wide bins."""
    values = measured.double()
    counts = torch.ones_like(values)
    if len(values) > _CENSUS_BINS:
        bounds = torch.linspace(float(values.min()), float(values.max()), _CENSUS_BINS).to(values)
        bins = torch.bucketize(values, bounds)
        counts, sums = bins.bincount().double(), bins.bincount(values)
        values, counts = (sums / counts)[counts > 0], counts[counts > 0]
    return Census(values, counts / counts.sum())


class Kernel(nn.Module):
    """The constant kernel, under which all edges are equal, and the base of the others."""

    def measure(self, edges: Edges, raw_feat: Tensor, feat: Tensor) -> Tensor:
        """One fixed number an edge, from the user's features or the scaled ones."""
        return torch.zeros_like(edges.weight)

    def log_kernel(self, measured: Tensor) -> Tensor:
        """``log κ``, which is linear in what was measured."""
        return measured

    def forward(self, measured: Tensor, census: Census | None = None) -> Tensor:
        """Each edge's importance ``κ_e / mean κ``; the mean is over ``census``, or these edges."""
        if census is None:
            return self.log_kernel(measured).softmax(dim=0) * len(measured)
        log_mean = (self.log_kernel(census.values) + census.shares.log()).logsumexp(dim=0)
        return (self.log_kernel(measured) - log_mean.to(measured)).exp()


class LinearKernel(Kernel):
    """``u·v`` on feature rows of unit length."""

    def measure(self, edges: Edges, raw_feat: Tensor, feat: Tensor) -> Tensor:
        return _cosines(edges, feat).clamp(min=_FLOOR).log()


class PolynomialKernel(LinearKernel):
    """``(u·v)^degree``, with a learned degree."""

    def __init__(self) -> None:
        super().__init__()
        self.raw_degree = nn.Parameter(torch.tensor(-math.log(_MAX_DEGREE - 1) / PACE))

    @property
    def degree(self) -> Tensor:
        return _MAX_DEGREE * (PACE * self.raw_degree).sigmoid()

    def log_kernel(self, measured: Tensor) -> Tensor:
        return self.degree * measured


class RBFKernel(Kernel):
    """``exp(-γ‖u - v‖² / s)``, with a learned γ; s is the standard deviation of ``‖u - v‖²``."""

    def __init__(self) -> None:
        super().__init__()
        self.raw_gamma = nn.Parameter(torch.zeros(()))

    @property
    def gamma(self) -> Tensor:
        return _MAX_GAMMA * (PACE * self.raw_gamma).sigmoid()

    def measure(self, edges: Edges, raw_feat: Tensor, feat: Tensor) -> Tensor:
        squared_distances = 2 - 2 * _cosines(edges, feat)
        return squared_distances / squared_distances.std(correction=0).clamp(min=_MIN_SPREAD)

    def log_kernel(self, measured: Tensor) -> Tensor:
        return -self.gamma * measured


class EdgeWeightKernel(Kernel):
    """The weights that came with the graph."""

    def measure(self, edges: Edges, raw_feat: Tensor, feat: Tensor) -> Tensor:
        return _log_relative(edges.weight)


class FunctionKernel(Kernel):
    """A user's symmetric function of the ``(E, in_feats)`` features at the two ends."""

    def __init__(self, function: KernelFunction) -> None:
        super().__init__()
        # In a tuple, so that a module's parameters do not pass for learned ones.
        self._function = (function,)

    def measure(self, edges: Edges, raw_feat: Tensor, feat: Tensor) -> Tensor:
        return _log_relative(torch.cat([self._call(*ends) for ends in _end_rows(edges, raw_feat)]))

    def _call(self, src_feat: Tensor, dst_feat: Tensor) -> Tensor:
        values = torch.as_tensor(self._function[0](src_feat, dst_feat)).to(src_feat)
        if values.shape not in ((len(src_feat),), (len(src_feat), 1)):
            raise ValueError(
                f"kernel must return one value for each of the {len(src_feat)} edges it is "
                f"given, not shape {tuple(values.shape)}."
            )
        if not values.isfinite().all():
            raise ValueError("kernel returned a NaN or infinite value.")
        return values.flatten()


KERNELS: dict[str, type[Kernel]] = {
    "rbf": RBFKernel,
    "polynomial": PolynomialKernel,
    "linear": LinearKernel,
    "edge_weight": EdgeWeightKernel,
}


def make_kernel(choice: str | KernelFunction | None) -> Kernel:
    if choice is None:
        return Kernel()
    return FunctionKernel(choice) if callable(choice) else KERNELS[choice]()


def _log_relative(values: Tensor) -> Tensor:
    largest = values.max()
    return (values / largest if largest > 0 else values).clamp(min=_FLOOR).log()


def _ends(edges: Edges, row_entries: int) -> Iterator[tuple[Tensor, Tensor]]:
    size = max(1, _CHUNK_ENTRIES // max(1, row_entries))
    return zip(edges.src.split(size), edges.dst.split(size), strict=True)


def _end_rows(edges: Edges, feat: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    for src, dst in _ends(edges, feat.shape[1]):
        yield take_rows(feat, src).to_dense(), take_rows(feat, dst).to_dense()


def _cosines(edges: Edges, feat: Tensor) -> Tensor:
    """The cosine between the ends of each edge; 0 where one of them has no features."""
    if feat.is_sparse_csr:
        rows, chunks = to_scipy(feat), _ends(edges, int(feat.crow_indices().diff().max()))
        products = (rows[src.cpu().numpy()] * rows[dst.cpu().numpy()] for src, dst in chunks)
        dots = torch.cat([edges.weight.new_tensor(part.sum(axis=1)) for part in products])
        lengths = edges.weight.new_tensor((rows * rows).sum(axis=1)).sqrt()
    else:
        dots = torch.cat([torch.linalg.vecdot(*ends) for ends in _end_rows(edges, feat)])
        lengths = feat.norm(dim=1)
    lengths = lengths.where(lengths > 0, 1)
    return dots / lengths[edges.src] / lengths[edges.dst]
