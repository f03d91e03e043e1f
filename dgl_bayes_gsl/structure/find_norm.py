"""Find the edge weights under which a network treats an edge of weight 0 as no edge."""

import copy
import inspect

import dgl
import torch
from dgl.dataloading import MultiLayerFullNeighborSampler
from torch import Tensor, nn

from dgl_bayes_gsl.curvature.node_model import NodeModel
from dgl_bayes_gsl.graph.edges import merge_edges
from dgl_bayes_gsl.graph.normalisation import DEGREE_POWERS, reweight_for_norm

_TRIAL_NODES = 256
_REMEDY = (
    "LAG needs an edge of weight 0 to act as no edge. Pass edge_weight to every graph layer, and "
    'use layers that all divide by degree alike (GraphConv, SAGEConv("mean")) or not at all. To '
    "mix kinds, give each layer reweight_for_norm(graph, edge_weight, norm) inside forward."
)


@torch.no_grad()
def find_norm(gnn: nn.Module, feat: Tensor, n_classes: int, n_blocks: int) -> str:
    """The ``norm`` for ``reweight_for_norm`` that makes zero weights equal missing edges.

    ``gnn`` takes a list of ``n_blocks`` blocks, or a graph if that is 0.
    """
    arguments = inspect.signature(gnn.forward).parameters.values()
    if not any(a.name == "edge_weight" or a.kind is a.VAR_KEYWORD for a in arguments):
        raise TypeError(f"gnn.forward must take an edge_weight argument. {_REMEDY}")

    # A jittered copy: a layer that starts at zero would hide what lies before it.
    generator = torch.Generator().manual_seed(0)
    network = copy.deepcopy(gnn).eval()
    for parameter in network.parameters():
        parameter.add_(torch.randn(parameter.shape, generator=generator).to(parameter), alpha=0.05)

    # Random edges among some nodes, of which two in three are off.
    ids = torch.randperm(len(feat), generator=generator)[:_TRIAL_NODES].to(feat.device)
    src, dst = ids[torch.randint(len(ids), (2, 8 * len(ids)), generator=generator)]
    edges = merge_edges(src, dst, src.to(feat.dtype), len(feat), symmetric=False)
    is_on = torch.arange(len(edges.src), device=feat.device) % 3 == 1
    edges = edges._replace(weight=is_on.to(feat.dtype))
    graph, switches = edges.with_self_loops()
    sampler = MultiLayerFullNeighborSampler(n_blocks) if n_blocks else None

    def outputs(graph: dgl.DGLGraph, weight: Tensor) -> Tensor:
        return NodeModel(network, graph, feat, weight, sampler=sampler)(ids)

    expected = outputs(*edges.where(is_on).with_self_loops())
    if expected.shape[1] != n_classes:
        raise ValueError(
            f"gnn must return logits of shape (N, {n_classes}), not (N, {expected.shape[1]})."
        )

    def mismatch(norm: str) -> float:
        difference = outputs(graph, reweight_for_norm(graph, switches, norm)) - expected
        return float(difference.abs().max().nan_to_num(torch.inf))

    tolerance = 1e3 * torch.finfo(feat.dtype).eps * float(expected.abs().max())
    try:
        norm = min(DEGREE_POWERS, key=mismatch)
    except dgl.DGLError as error:
        raise ValueError(f"gnn refuses zero edge weights. {_REMEDY}") from error
    if not mismatch(norm) <= tolerance:
        raise ValueError(f"Edges of weight 0 change the output of gnn. {_REMEDY}")
    weight = torch.ones_like(switches).requires_grad_()
    with torch.enable_grad():
        if torch.autograd.grad(outputs(graph, weight).sum(), weight, allow_unused=True)[0] is None:
            raise ValueError(f"The output of gnn does not depend on edge_weight. {_REMEDY}")
    return norm
