"""Generated graphs whose labels defeat a linear model, or can only be memorised."""

from collections.abc import Callable

import scipy.sparse
import torch
from torch import Tensor

from benchmarks.datasets import Dataset, random_split

N_NODES = 1500


def _neighbour_sums(edges: Tensor, values: Tensor) -> Tensor:
    return torch.zeros_like(values).index_add(0, edges[1], values[edges[0]])


def _rings(feat: Tensor) -> Tensor:
    radii = feat[:, :2].norm(dim=1)
    return torch.bucketize(radii, radii.quantile(torch.tensor([1 / 3, 2 / 3])))


def _flipped(flags: Tensor) -> Tensor:
    return flags ^ (torch.rand(len(flags)) < 0.2)


# Each row's number of features, and its labels as a function of the edges and the features.
ROWS: dict[str, tuple[int, Callable[[Tensor, Tensor], Tensor]]] = {
    "XOR of features": (4, lambda _, x: x[:, 0] * x[:, 1] > 0),
    "XOR with neighbours": (4, lambda e, x: x[:, 0] * _neighbour_sums(e, x[:, 1]) > 0),
    "rings": (4, lambda _, x: _rings(x)),
    "linear plus a product": (4, lambda _, x: x[:, 0] + 2 * x[:, 1] * x[:, 2] > 0),
    "a fifth flipped": (50, lambda _, x: _flipped(x[:, 0] > 0)),
    "random labels": (50, lambda _, x: torch.randint(3, (len(x),))),
}


def make(row: str, seed: int) -> Dataset:
    """Random edges and features, with 450 labels to train on and 300 to validate."""
    torch.manual_seed(seed)
    width, label = ROWS[row]
    edges, feat = torch.randint(N_NODES, (2, 2 * N_NODES)), torch.randn(N_NODES, width)
    edges = torch.cat([edges, edges.flip(0)], dim=1)
    split = random_split(N_NODES, seed, train=0.3, val=0.2)
    return Dataset(edges, scipy.sparse.csr_matrix(feat.numpy()), label(edges, feat).long(), [split])
