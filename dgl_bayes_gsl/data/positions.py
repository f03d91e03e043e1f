"""Features for nodes that have none: where each lies in the graph, and how well connected it is."""

import copy
from collections.abc import Callable
from functools import partial

import scipy
import torch
import torch.nn.functional as F
from torch import Tensor

from dgl_bayes_gsl.data.buffers import Resizing
from dgl_bayes_gsl.data.graph import Graph
from dgl_bayes_gsl.ops.edge_sums import edge_products, weighted_sum
from dgl_bayes_gsl.ops.sparse import from_scipy, to_scipy

#: The columns that describe degrees: a node's own, and the means one and two steps away.
N_ROLE_COLUMNS = 3
# Their deviation, beside a position of length 1.
_ROLE_SCALE = 0.4
# Subspace iteration, with a Chebyshev polynomial of this degree in each round.
_ROUNDS, _POLYNOMIAL_DEGREE, _SPARE_COLUMNS = 4, 5, 16
#: How many hops from the fitted nodes a new one may be and still get a position.
REACH = 4

#: From a state of the nodes to its weighted sums over their neighbours.
Sums = Callable[[Tensor], Tensor]


class Positions(Resizing):
    """Leading eigenvectors of the adjacency, with rows of length 1, and then the degrees' columns.

    The eigenvectors belong to one graph, so they are kept. Its nodes must come first in any later
    graph, whose further nodes take their neighbours' positions.
    """

    coordinates: Tensor
    # What is subtracted from each column of degrees, and what divides it.
    role_moments: Tensor
    # The mean cosine between the ends of an edge.
    smoothness: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("coordinates", torch.zeros(0, width))
        self.register_buffer("role_moments", torch.zeros(2, N_ROLE_COLUMNS))
        self.register_buffer("smoothness", torch.zeros(()))

    def adapt(self, graph: Graph) -> None:
        """Place the nodes of this graph, and of all later ones by it."""
        graph = _both_ways(graph)
        self.coordinates = F.normalize(_eigenvectors(graph, self.coordinates.shape[1]))
        deviation, mean = torch.std_mean(_roles_in(graph), dim=0, correction=0)
        self.role_moments = torch.stack([mean, deviation.clamp(min=0.1) / _ROLE_SCALE])
        self.smoothness = self._smoothness(graph)

    def forward(self, graph: Graph, reach: int = REACH) -> Tensor:
        """``(N, width + N_ROLE_COLUMNS)``, with rows about 1 long."""
        if len(self.coordinates) == 0:  # Before any training, a graph is placed as it needs.
            trial = copy.deepcopy(self)
            trial.adapt(graph)
            return trial(graph)
        graph, n_known = _both_ways(graph), len(self.coordinates)
        if graph.n_nodes < n_known or self._smoothness(graph) < self.smoothness / 2:
            raise ValueError(
                "graph is not the one that this model was fitted on. Without feat it knows a node "
                f"by its row, so those {n_known} nodes must come first, in the same order."
            )
        is_new = torch.arange(graph.n_nodes, device=graph.src.device) >= n_known
        start = F.pad(self.coordinates, (0, 0, 0, graph.n_nodes - n_known))
        reach *= graph.n_nodes > n_known
        return self.with_roles(placed(start, is_new, partial(_sums, graph), reach), graph)

    def with_roles(self, coordinates: Tensor, graph: Graph) -> Tensor:
        """Followed by the columns for the degrees in a graph that has each edge both ways."""
        shift, scale = self.role_moments
        return torch.cat([coordinates, (_roles_in(graph) - shift) / scale], dim=1)

    def _smoothness(self, graph: Graph) -> Tensor:
        known = graph.where(graph.src.maximum(graph.dst) < len(self.coordinates))
        cosines = edge_products(self.coordinates, self.coordinates, known.src, known.dst)
        return (cosines @ known.weight / known.weight.sum()).nan_to_num()


def placed(start: Tensor, is_new: Tensor, sums: Sums, reach: int) -> Tensor:
    """The fitted nodes' coordinates, and in place of a new node's zeros those of its neighbours."""
    coordinates = start
    for _ in range(reach):
        coordinates = F.normalize(sums(coordinates)).where(is_new[:, None], start)
    return coordinates


def with_roles(graph: Graph, feat: Tensor) -> Tensor:
    """Dense or CSR ``feat``, followed by the columns that describe degrees."""
    columns = _roles_in(_both_ways(graph)).to(feat.dtype)
    if not feat.is_sparse_csr:
        return torch.cat([feat, columns], dim=1)
    both = scipy.sparse.hstack([to_scipy(feat), columns.numpy(force=True)])
    return from_scipy(both).to(feat.device)


def _both_ways(graph: Graph) -> Graph:
    return graph.cleaned(symmetric=True).in_median_units()


def _sums(graph: Graph, state: Tensor) -> Tensor:
    return weighted_sum(state, graph.weight, graph.src, graph.dst, graph.n_nodes)


def _degrees(graph: Graph) -> Tensor:
    return _sums(graph, graph.weight.new_ones(graph.n_nodes, 1))


def roles(sums: Sums, degree: Tensor) -> Tensor:
    """The logarithm of the ``(N, 1)`` ``degree``, and its means one and two steps away."""
    columns = [degree.log1p()]
    while len(columns) < N_ROLE_COLUMNS:
        columns.append(sums(columns[-1]) / degree.where(degree > 0, 1))
    return torch.cat(columns, dim=1)


def _roles_in(graph: Graph) -> Tensor:
    return roles(partial(_sums, graph), _degrees(graph))


def _eigenvectors(graph: Graph, width: int) -> Tensor:
    """Each times its eigenvalue, or 0 if that is negative, in a fixed number of passes.

    The mean degree is added to each degree, or small components would take all the leading ones.
    """
    degree = _degrees(graph)[:, 0]
    scale = (degree + degree.mean()).rsqrt()
    graph = graph.with_weight(graph.weight * scale[graph.src] * scale[graph.dst])
    shape = graph.n_nodes, min(width + _SPARE_COLUMNS, graph.n_nodes)
    vectors = torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(degree)
    least = 0.0
    for _ in range(_ROUNDS):
        basis = torch.linalg.qr(_filtered(graph, vectors, least)).Q.contiguous()
        values, rotation = torch.linalg.eigh(basis.T @ _sums(graph, basis))
        vectors, least = basis @ rotation, max(float(values[0]), 0)
    leading = (vectors * values.clamp(min=0)).flip(1)[:, :width] * (degree > 0)[:, None]
    return F.pad(leading, (0, width - leading.shape[1]))


def _filtered(graph: Graph, vectors: Tensor, least: float) -> Tensor:
    """Times the polynomial that is small on eigenvalues from -1 to ``least``, and steep beyond."""

    def step(state: Tensor) -> Tensor:
        return (
            _sums(graph, state).mul_(2 / (1 + least)).add_(state, alpha=(1 - least) / (1 + least))
        )

    previous, vectors = vectors, step(vectors)
    for _ in range(_POLYNOMIAL_DEGREE - 1):
        previous, vectors = vectors, step(vectors).mul_(2).sub_(previous)
    return vectors
