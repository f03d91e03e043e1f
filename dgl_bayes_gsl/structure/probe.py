"""Find the edge weights under which a network treats an edge of weight 0 as no edge."""

import copy
import inspect

import dgl
import torch
from torch import Tensor, nn

from dgl_bayes_gsl.graph.edges import Edges
from dgl_bayes_gsl.graph.normalisation import DEGREE_POWERS, reweight_for_norm

_REMEDY = (
    "LAG needs an edge of weight 0 to act as no edge. Pass edge_weight to every graph layer, and "
    'use layers that all divide by degree alike (GraphConv, SAGEConv("mean")) or not at all. To '
    "mix kinds, give each layer reweight_for_norm(graph, edge_weight, norm) inside forward."
)


@torch.no_grad()
def find_norm(gnn: nn.Module, candidates: Edges, feat: Tensor, n_classes: int) -> str:
    """The ``norm`` for ``reweight_for_norm`` that makes zero weights equal missing edges."""
    arguments = inspect.signature(gnn.forward).parameters.values()
    if not any(a.name == "edge_weight" or a.kind is a.VAR_KEYWORD for a in arguments):
        raise TypeError(f"gnn.forward must take an edge_weight argument. {_REMEDY}")

    # A jittered copy: a layer that starts at zero would hide what lies before it.
    generator = torch.Generator().manual_seed(0)
    network = copy.deepcopy(gnn).eval()
    for parameter in network.parameters():
        parameter.add_(torch.randn(parameter.shape, generator=generator).to(parameter), alpha=0.05)

    keep = (torch.rand(len(candidates.src), generator=generator) < 0.3).to(feat.device)
    kept_graph, _ = candidates.where(keep).with_self_loops()
    graph, switches = candidates._replace(weight=keep.to(feat.dtype)).with_self_loops()
    expected = network(kept_graph, feat)
    if expected.shape != (len(feat), n_classes):
        raise ValueError(
            f"gnn must return logits of shape {(len(feat), n_classes)}, "
            f"not {tuple(expected.shape)}."
        )

    def mismatch(norm: str) -> float:
        outputs = network(graph, feat, edge_weight=reweight_for_norm(graph, switches, norm))
        return float((outputs - expected).abs().max().nan_to_num(torch.inf))

    tolerance = 1e3 * torch.finfo(feat.dtype).eps * float(expected.abs().max())
    try:
        norm = min(DEGREE_POWERS, key=mismatch)
    except dgl.DGLError as error:
        raise ValueError(f"gnn refuses zero edge weights. {_REMEDY}") from error
    if not mismatch(norm) <= tolerance:
        raise ValueError(f"Edges of weight 0 change the output of gnn. {_REMEDY}")
    weight = torch.ones_like(switches).requires_grad_()
    with torch.enable_grad():
        total = network(graph, feat, edge_weight=weight).sum()
        if torch.autograd.grad(total, weight, allow_unused=True)[0] is None:
            raise ValueError(f"The output of gnn does not depend on edge_weight. {_REMEDY}")
    return norm
