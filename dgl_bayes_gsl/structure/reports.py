"""A learned graph set beside the given one."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from dgl_bayes_gsl.data import Graph, adapter_for
from dgl_bayes_gsl.structure.edge_columns import listings


class SuspiciousEdges(NamedTuple):
    """Edges of the user's graph, the least trusted first.

    Attributes:
        ids: Their places in that graph's list of edges.
        src: Their sources.
        dst: Their destinations.
        trust: The share of its given strength that each keeps, from 0 to 1.
    """

    ids: Tensor
    src: Tensor
    dst: Tensor
    trust: Tensor


def as_given(learned: Graph, given: Graph, min_weight: float) -> Any:
    """``learned`` as the user's kind of graph."""
    edges = learned.where((learned.weight >= min_weight) | (learned.src == learned.dst))
    edges = edges.where(given.part_of(edges.src).argsort(stable=True))  # As a batch lists them.
    observed = given.adjacency().at(edges.src, edges.dst) > 0
    result = given.with_edges(edges.src, edges.dst, edges.weight).to(_device_of(given.origin))
    return adapter_for(given.origin).write(result, observed.to(result.src.device))


def _device_of(graph: Any) -> torch.device:
    """Where the user's graph holds its edges. A DGL without CUDA can build none elsewhere."""
    holders = (getattr(graph, name, None) for name in ("edge_index", "adj_t"))
    holder = next((part for part in holders if isinstance(part, Tensor)), graph)
    return torch.device(getattr(holder, "device", "cpu"))


def least_trusted(
    learned: Graph, given: Graph, listed: Graph, k: int | None, is_symmetric: bool
) -> SuspiciousEdges:
    """Among the ``listed`` edges, of which ``given`` is the cleaned form."""
    # An edge of weight 0 is none, whatever its reverse weighs.
    ids = ((listed.src != listed.dst) & (listed.weight > 0)).nonzero()[:, 0]
    src, dst = listed.src[ids], listed.dst[ids]
    weights = learned.merged().adjacency()
    kept = weights.at(src, dst)
    if given.columns is not None and is_symmetric:
        # An edge that is listed one way carries both messages, and either makes it worth keeping.
        is_alone = listings(given, dst, src)[:, -1] == 0
        kept = kept.maximum(weights.at(dst, src) * is_alone)
    trust = kept / given.adjacency().at(src, dst)
    trust, order = trust.clamp(max=1).sort(stable=True)
    # DGL takes ids of its graph's own type and device alone.
    dtype = getattr(listed.origin, "idtype", torch.long)
    found = (part[order[:k]].to(_device_of(listed.origin), dtype) for part in (ids, src, dst))
    return SuspiciousEdges._make([*found, trust[:k]])
