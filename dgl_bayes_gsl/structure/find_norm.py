"""Find the edge weights under which a network treats an edge of weight 0 as no edge."""

import copy

import torch
from torch import Tensor, nn

from dgl_bayes_gsl.curvature.calling import takes_edges, takes_weights
from dgl_bayes_gsl.data import Graph, Inputs
from dgl_bayes_gsl.data.adapters.attention_layers import attention_layers
from dgl_bayes_gsl.nn.hop import DEGREE_POWERS, reweight_for_norm
from dgl_bayes_gsl.structure.network import WeightedModel

_TRIAL_NODES = 256
_REMEDY = (
    "LAG needs an edge of weight 0 to act as no edge. Pass edge_weight to every graph layer, and "
    'use layers that all divide by degree alike (DGL\'s GraphConv, SAGEConv("mean")) or not at '
    "all. To mix kinds, give each layer reweight_for_norm(graph, edge_weight, norm) inside forward."
)


@torch.no_grad()
def find_norm(gnn: nn.Module, given: Inputs, n_classes: int, n_blocks: int) -> str:
    """The ``norm`` for ``reweight_for_norm`` that makes zero weights equal missing edges.

    ``gnn`` takes a list of ``n_blocks`` blocks, or a graph if that is 0.
    """
    if takes_edges(gnn):
        return "normalised"
    feat = given.feat.to(given.graph.weight.dtype)
    if not (takes_weights(gnn) or attention_layers(gnn)):
        raise TypeError(f"gnn.forward must take an edge_weight argument. {_REMEDY}")

    # A jittered copy: a layer that starts at zero would hide what lies before it.
    generator = torch.Generator().manual_seed(0)
    network = copy.deepcopy(gnn).eval()
    for parameter in network.parameters():
        parameter.add_(torch.randn(parameter.shape, generator=generator).to(parameter), alpha=0.05)

    # Random edges among some nodes, of which two in three are off.
    ids = torch.randperm(len(feat), generator=generator)[:_TRIAL_NODES].to(feat.device)
    src, dst = ids[torch.randint(len(ids), (2, 8 * len(ids)), generator=generator)]
    edges = given.graph.with_edges(src, dst, src.to(feat.dtype)).merged()
    is_on = torch.arange(edges.n_edges, device=feat.device) % 3 == 1
    edges = edges.with_weight(is_on.to(feat.dtype))
    graph, sampler = edges.with_self_loops(), [-1] * n_blocks or None

    def outputs(graph: Graph, weight: Tensor) -> Tensor:
        return WeightedModel(network, graph, feat, weight, sampler=sampler)(ids)

    kept = edges.where(is_on).with_self_loops()
    expected = outputs(kept, kept.weight)
    if expected.shape[1] != n_classes:
        raise ValueError(
            f"gnn must return logits of shape (N, {n_classes}), not (N, {expected.shape[1]})."
        )

    def mismatch(norm: str) -> float:
        difference = outputs(graph, reweight_for_norm(graph, graph.weight, norm)) - expected
        return float(difference.abs().max().nan_to_num(torch.inf))

    tolerance = 1e3 * torch.finfo(feat.dtype).eps * float(expected.abs().max())
    try:
        norm = min(DEGREE_POWERS, key=mismatch)
    except Exception as error:  # It has just run on weights of 1, and each library has its own.
        raise ValueError(f"gnn refuses zero edge weights. {_REMEDY}") from error
    if not mismatch(norm) <= tolerance:
        raise ValueError(f"Edges of weight 0 change the output of gnn. {_REMEDY}")
    weight = torch.ones_like(graph.weight).requires_grad_()
    with torch.enable_grad():
        if torch.autograd.grad(outputs(graph, weight).sum(), weight, allow_unused=True)[0] is None:
            raise ValueError(f"The output of gnn does not depend on edge_weight. {_REMEDY}")
    return norm
