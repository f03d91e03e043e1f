"""Time and recall of the neighbour search: ``python -m benchmarks.neighbour_recall``."""

import argparse
import time

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.planted import planted_edges
from benchmarks.records import print_table
from dgl_bayes_gsl.data.neighbours import nearest_neighbours

N_QUERIES = 500


def noisy(n_nodes: int) -> Tensor:
    """The planted features. Their noise fills all 64 dimensions, the hardest case for an index."""
    return planted_edges(n_nodes).feat


def structured(n_nodes: int) -> Tensor:
    """128 columns on a curved 12-dimensional surface, more like learned embeddings."""
    generator = torch.Generator().manual_seed(0)
    latent = torch.randn(n_nodes, 12, generator=generator)
    return (latent @ torch.randn(12, 128, generator=generator) / 3).tanh()


def quality(feat: Tensor, src: Tensor, dst: Tensor, k: int) -> tuple[float, float]:
    """On some nodes: the share of true neighbours found, and the ratio of the mean cosines."""
    hits, found_cosine, true_cosine = 0, 0.0, 0.0
    src, dst = src[dst < N_QUERIES], dst[dst < N_QUERIES]
    for queries in torch.arange(N_QUERIES).split(50):
        for node, cosines in zip(queries, feat[queries] @ feat.T, strict=True):
            cosines[node] = -torch.inf
            true, found = cosines.topk(k), src[dst == node]
            hits += int(torch.isin(found, true.indices).sum())
            found_cosine += float(cosines[found].sum())
            true_cosine += float(true.values.sum())
    return hits / (N_QUERIES * k), found_cosine / true_cosine


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--k", type=int, default=10)
    arguments = parser.parse_args()
    rows = []
    for features in (noisy, structured):
        for n_nodes in arguments.nodes:
            feat = F.normalize(features(n_nodes))
            start = time.process_time()
            edges = nearest_neighbours(feat, arguments.k, "cosine")
            seconds = time.process_time() - start
            recall, ratio = quality(feat, *edges, arguments.k)
            figures = [f"{seconds:.1f}", f"{recall:.3f}", f"{ratio:.3f}"]
            rows.append([features.__name__, f"{n_nodes:,}", *figures])
    print_table(["Features", "Nodes", "CPU seconds", "Recall", "Cosine, found / true"], rows)


if __name__ == "__main__":
    main()
