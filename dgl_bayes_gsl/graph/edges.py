"""Edge lists in one canonical form, whatever order, repeats and self-loops they came with."""

from typing import Any, NamedTuple

import dgl
import torch
from torch import Tensor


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
        return Edges(self.src[keep], self.dst[keep], self.weight[keep], self.n_nodes)

    def with_self_loops(self) -> tuple[dgl.DGLGraph, Tensor]:
        """A graph of these edges followed by one self-loop a node, and its weights (loops: 1)."""
        nodes = torch.arange(self.n_nodes, device=self.src.device)
        ends = torch.cat([self.src, nodes]), torch.cat([self.dst, nodes])
        weight = torch.cat([self.weight, self.weight.new_ones(self.n_nodes)])
        return dgl.graph(ends, num_nodes=self.n_nodes), weight


def merge_edges(src: Tensor, dst: Tensor, weight: Tensor, n_nodes: int, symmetric: bool) -> Edges:
    """Drop self-loops and merge repeats, keeping the largest weight."""
    if symmetric:
        src, dst, weight = torch.cat([src, dst]), torch.cat([dst, src]), weight.repeat(2)
    distinct = src != dst
    keys, slot = (src.long() * n_nodes + dst)[distinct].unique(return_inverse=True)
    merged = weight.new_zeros(len(keys)).scatter_reduce(0, slot, weight[distinct], "amax")
    return Edges(keys // n_nodes, keys % n_nodes, merged, n_nodes)


def check_graph(graph: Any, n_nodes: int, name: str = "graph") -> None:
    """Refuse anything but a homogeneous DGL graph on ``n_nodes`` nodes."""
    if not isinstance(graph, dgl.DGLGraph):
        raise TypeError(f"{name} must be a DGLGraph, not {type(graph).__name__}.")
    if not graph.is_homogeneous:
        raise ValueError(f"{name} is heterogeneous. Convert it with dgl.to_homogeneous.")
    if graph.num_nodes() != n_nodes:
        raise ValueError(f"{name} has {graph.num_nodes()} nodes, but feat has {n_nodes} rows.")


def read_edges(
    graph: dgl.DGLGraph, feat: Tensor, edge_weight: Any | None, symmetric: bool
) -> Edges:
    """The checked edges of a user's graph. An edge of weight 0 is no edge."""
    check_graph(graph, len(feat))
    src, dst = (ends.to(feat.device) for ends in graph.edges())
    if edge_weight is None:
        weight = torch.ones(len(src), dtype=feat.dtype, device=feat.device)
    else:
        weight = torch.as_tensor(edge_weight).detach().to(feat.device, feat.dtype)
        if weight.shape not in ((len(src),), (len(src), 1)):
            raise ValueError(
                f"edge_weight must hold one weight for each of {len(src)} edges, "
                f"not have shape {tuple(weight.shape)}."
            )
        if not (weight.isfinite() & (weight >= 0)).all():
            raise ValueError("edge_weight must be finite and not negative.")
    edges = merge_edges(src, dst, weight.flatten(), len(feat), symmetric)
    return edges.where(edges.weight > 0)
