"""Kernels that rate each edge by how alike its ends are.

A kernel splits into a part that needs the features, ``measure``, run once for a graph, and a cheap
learnable part, ``log_kernel``, run at every step.
"""

import math
from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn

from dgl_bayes_gsl.depth.sticks import PACE
from dgl_bayes_gsl.graph.edges import Edges
from dgl_bayes_gsl.graph.features import take_rows, to_scipy

KernelFunction = Callable[[Tensor, Tensor], Tensor]

# What a zero or negative kernel value counts as, against a largest value of 1.
_FLOOR = 1e-6
# Feature entries gathered at a time.
_CHUNK_ENTRIES = 2**24
# Unbounded, a kernel learns to put all its mass on a few edges. That switches the graph off while
# π stays high, and π then says nothing about depth.
_MAX_GAMMA, _MAX_DEGREE = 0.3, 4.0
# Keeps rounding errors from passing for differences when all edges are alike.
_MIN_SPREAD = 0.1


class Kernel(nn.Module):
    """The constant kernel, under which all edges are equal, and the base of the others."""

    def measure(self, edges: Edges, raw_feat: Tensor, feat: Tensor) -> Tensor:
        """One fixed number an edge, from the user's features or the scaled ones."""
        return torch.ones_like(edges.weight)

    def log_kernel(self, measured: Tensor) -> Tensor:
        return measured.clamp(min=_FLOOR).log()

    def forward(self, measured: Tensor) -> Tensor:
        """Each edge's importance, ``κ_e / mean κ``."""
        return self.log_kernel(measured).softmax(dim=0) * len(measured)


class LinearKernel(Kernel):
    """``u·v`` on feature rows of unit length."""

    def measure(self, edges: Edges, raw_feat: Tensor, feat: Tensor) -> Tensor:
        return _cosines(edges, feat)


class PolynomialKernel(LinearKernel):
    """``(u·v)^degree``, with a learned degree."""

    def __init__(self) -> None:
        super().__init__()
        self.raw_degree = nn.Parameter(torch.tensor(-math.log(_MAX_DEGREE - 1) / PACE))

    @property
    def degree(self) -> Tensor:
        return _MAX_DEGREE * (PACE * self.raw_degree).sigmoid()

    def log_kernel(self, measured: Tensor) -> Tensor:
        return self.degree * super().log_kernel(measured)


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
        return _relative(edges.weight)


class FunctionKernel(Kernel):
    """A user's symmetric function of the ``(E, in_feats)`` features at the two ends."""

    def __init__(self, function: KernelFunction) -> None:
        super().__init__()
        # In a tuple, so that a module's parameters do not pass for learned ones.
        self._function = (function,)

    def measure(self, edges: Edges, raw_feat: Tensor, feat: Tensor) -> Tensor:
        return _relative(torch.cat([self._call(*ends) for ends in _end_rows(edges, raw_feat)]))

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


def _relative(values: Tensor) -> Tensor:
    largest = values.max()
    return values / largest if largest > 0 else values


def _end_rows(edges: Edges, feat: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    size = max(1, _CHUNK_ENTRIES // feat.shape[1])
    for src, dst in zip(edges.src.split(size), edges.dst.split(size), strict=True):
        yield take_rows(feat, src).to_dense(), take_rows(feat, dst).to_dense()


def _cosines(edges: Edges, feat: Tensor) -> Tensor:
    """The cosine between the ends of each edge; 0 where one of them has no features."""
    if feat.is_sparse_csr:
        rows = to_scipy(feat)
        products = rows[edges.src.cpu().numpy()] * rows[edges.dst.cpu().numpy()]
        dots = edges.weight.new_tensor(products.sum(axis=1))
        lengths = edges.weight.new_tensor((rows * rows).sum(axis=1)).sqrt()
    else:
        dots = torch.cat([torch.linalg.vecdot(*ends) for ends in _end_rows(edges, feat)])
        lengths = feat.norm(dim=1)
    lengths = lengths.where(lengths > 0, 1)
    return dots / lengths[edges.src] / lengths[edges.dst]
