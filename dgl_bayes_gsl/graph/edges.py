"""Edge lists in one canonical form, whatever order, repeats and self-loops they came with."""

from typing import Any, NamedTuple

import dgl
import numpy as np
import torch
from torch import Tensor

from dgl_bayes_gsl.graph.inputs import as_tensor


class Edges(NamedTuple):
    """Distinct weighted edges without self-loops, sorted by source and then destination."""

    src: Tensor
    dst: Tensor
    weight: Tensor
    n_nodes: int

    @property
    def keys(self) -> Tensor:
        """One ascending integer an edge."""
        return self.src * self.n_nodes + self.dst

    def where(self, keep: Tensor) -> "Edges":
        if keep.dtype == torch.bool:
            if keep.shape == self.src.shape and keep.all():
                return self
            keep = keep.nonzero()[:, 0]
        return Edges(self.src[keep], self.dst[keep], self.weight[keep], self.n_nodes)

    def with_self_loops(self) -> tuple[dgl.DGLGraph, Tensor]:
        """A graph of these edges followed by one self-loop a node, and its weights (loops: 1)."""
        nodes = torch.arange(self.n_nodes, device=self.src.device)
        ends = torch.cat([self.src, nodes]), torch.cat([self.dst, nodes])
        weight = torch.cat([self.weight, self.weight.new_ones(self.n_nodes)])
        return dgl.graph(ends, num_nodes=self.n_nodes), weight


def merge_edges(src: Tensor, dst: Tensor, weight: Tensor, n_nodes: int, symmetric: bool) -> Edges:
    """Drop self-loops and merge repeats, keeping the largest weight."""
    keys = dst.long().add(src, alpha=n_nodes)
    if symmetric:
        keys, weight = torch.cat([keys, src.long().add(dst, alpha=n_nodes)]), weight.repeat(2)
    # NumPy sorts several times faster than torch, and faster still if no weights must follow.
    if (weight == weight[:1]).all():
        keys = torch.from_numpy(np.sort(keys.numpy(force=True))).unique_consecutive().to(src.device)
        weight = weight[:1].repeat(len(keys))
    else:
        order = torch.from_numpy(np.argsort(keys.numpy(force=True))).to(src.device)
        keys, slot = keys[order].unique_consecutive(return_inverse=True)
        weight = weight.new_zeros(len(keys)).scatter_reduce(0, slot, weight[order], "amax")
    src = keys // n_nodes
    edges = Edges(src, keys.sub_(src, alpha=n_nodes), weight, n_nodes)
    return edges.where(edges.src != edges.dst)


def check_graph(graph: Any, n_nodes: int, name: str = "graph") -> None:
    """Refuse anything but a homogeneous DGL graph on ``n_nodes`` nodes."""
    if not isinstance(graph, dgl.DGLGraph):
        raise TypeError(f"{name} must be a DGLGraph, not {type(graph).__name__}.")
    if graph.is_block:
        raise ValueError(f"{name} is a sampled block. Pass the whole graph.")
    if not graph.is_homogeneous:
        raise ValueError(f"{name} is heterogeneous. Convert it with dgl.to_homogeneous.")
    if graph.num_nodes() != n_nodes:
        raise ValueError(
            f"{name} has {graph.num_nodes()} nodes, but feat has {n_nodes} rows. "
            "If its last nodes have no edges, pass num_nodes to dgl.graph."
        )


def read_edges(
    graph: dgl.DGLGraph, feat: Tensor, edge_weight: Any | None, symmetric: bool
) -> Edges:
    """The checked edges of a user's graph. An edge of weight 0 is no edge."""
    edges = merge_edges(*_listed_edges(graph, feat, edge_weight), len(feat), symmetric)
    return edges.where(edges.weight > 0)


def read_undirected(graph: dgl.DGLGraph, feat: Tensor, edge_weight: Any | None) -> Edges:
    """The half of the symmetric ``read_edges`` with ``src < dst``, at half the cost."""
    src, dst, weight = _listed_edges(graph, feat, edge_weight)
    edges = merge_edges(src.minimum(dst), src.maximum(dst), weight, len(feat), symmetric=False)
    return edges.where(edges.weight > 0)


def _listed_edges(
    graph: dgl.DGLGraph, feat: Tensor, edge_weight: Any | None
) -> tuple[Tensor, Tensor, Tensor]:
    check_graph(graph, len(feat))
    src, dst = (ends.to(feat.device) for ends in graph.edges())
    if edge_weight is None:
        return src, dst, torch.ones(len(src), dtype=feat.dtype, device=feat.device)
    weight = as_tensor(edge_weight, "edge_weight").to(feat.device, feat.dtype)
    if weight.shape not in ((len(src),), (len(src), 1)):
        raise ValueError(
            f"edge_weight must hold one weight for each of {len(src)} edges, "
            f"not have shape {tuple(weight.shape)}."
        )
    weight = weight.flatten()
    invalid = ~(weight.isfinite() & (weight >= 0))
    if invalid.any():
        edge = int(invalid.nonzero()[0])
        raise ValueError(
            f"edge_weight must be finite and not negative, but is {float(weight[edge])} at edge "
            f"{edge}. Give such edges weight 0, which removes them."
        )
    return src, dst, weight
