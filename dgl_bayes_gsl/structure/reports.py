"""A learned graph set beside the given one."""

from typing import NamedTuple

import dgl
import torch
from torch import Tensor

from dgl_bayes_gsl.graph.edges import Edges, merge_edges
from dgl_bayes_gsl.graph.inputs import as_tensor
from dgl_bayes_gsl.structure.base import Given, Learned


class SuspiciousEdges(NamedTuple):
    """Edges of the user's graph, the least trusted first.

    Attributes:
        ids: Their ids in that graph, ready for ``dgl.remove_edges``.
        src: Their sources.
        dst: Their destinations.
        trust: The share of its given strength that each keeps, from 0 to 1.
    """

    ids: Tensor
    src: Tensor
    dst: Tensor
    trust: Tensor


def as_graph(learned: Learned, given: Given, min_weight: float) -> dgl.DGLGraph:
    src, dst = learned.graph.edges()
    keep = ((learned.weight >= min_weight) | (src == dst)).nonzero().flatten()
    if given.parts is not None:  # A batch lists its edges part by part.
        part = torch.repeat_interleave(given.parts.to(src))[src[keep]]
        keep = keep[part.argsort(stable=True)]
    src, dst = src[keep], dst[keep]
    graph = dgl.graph((src, dst), num_nodes=len(given.feat))
    if given.parts is not None:
        graph.set_batch_num_nodes(given.parts.to(src))
        graph.set_batch_num_edges(part.bincount(minlength=len(given.parts)))
    graph.edata["weight"] = learned.weight[keep]
    observed = torch.zeros_like(src) if given.edges is None else _weights(given.edges, src, dst)
    graph.edata["observed"] = observed > 0
    return graph


def least_trusted(
    learned: Learned, given: Given, edge_weight: Tensor | None, k: int | None
) -> SuspiciousEdges:
    assert given.graph is not None
    assert given.edges is not None
    src, dst = (ends.to(given.edges.src) for ends in given.graph.edges())
    strength = _weights(given.edges, src, dst)
    learned_src, learned_dst = learned.graph.edges()
    edges = merge_edges(learned_src, learned_dst, learned.weight, len(given.feat), symmetric=False)
    if edge_weight is not None:  # An edge of weight 0 is none, whatever its reverse weighs.
        strength *= as_tensor(edge_weight, "edge_weight").flatten().to(strength) > 0
    ids = strength.nonzero().flatten()
    trust = (_weights(edges, src[ids], dst[ids]) / strength[ids]).clamp(max=1)
    order = trust.argsort(stable=True)[:k]
    found = (part.to(given.graph.device, given.graph.idtype) for part in (ids, src[ids], dst[ids]))
    ids, src, dst = (part[order.to(part.device)] for part in found)
    return SuspiciousEdges(ids, src, dst, trust[order])


def _weights(edges: Edges, src: Tensor, dst: Tensor) -> Tensor:
    """The weight that ``edges`` has between these ends, or 0."""
    if len(edges.src) == 0:
        return edges.weight.new_zeros(len(src))
    keys, wanted = edges.keys, src * edges.n_nodes + dst
    places = torch.searchsorted(keys, wanted).clamp(max=len(keys) - 1)
    return edges.weight[places] * (keys[places] == wanted)
