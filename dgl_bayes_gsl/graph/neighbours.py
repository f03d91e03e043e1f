"""Nearest neighbours in feature space."""

import torch
from sklearn.neighbors import NearestNeighbors
from torch import Tensor

from dgl_bayes_gsl.graph.edges import Edges, merge_edges


def nearest_neighbours(feat: Tensor, k: int, symmetric: bool, metric: str) -> Edges:
    """Edges into each node from its ``k`` nearest others, by a scikit-learn ``metric``."""
    n_nodes = len(feat)
    k = min(k, n_nodes - 1)
    dst = torch.arange(n_nodes, device=feat.device).repeat_interleave(k)
    src = dst
    if k > 0:
        search = NearestNeighbors(n_neighbors=k, metric=metric).fit(feat.cpu().numpy())
        src = torch.as_tensor(search.kneighbors(return_distance=False)).flatten().to(dst)
    return merge_edges(src, dst, feat.new_ones(len(dst)), n_nodes, symmetric)
