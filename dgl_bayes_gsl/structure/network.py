"""LAG's network, and how it is called on a learned graph."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from dgl_bayes_gsl.curvature.calling import takes_edges, takes_weights
from dgl_bayes_gsl.curvature.node_model import NodeModel
from dgl_bayes_gsl.data import Batching, Graph
from dgl_bayes_gsl.data.adapters.attention_layers import weighted_attention
from dgl_bayes_gsl.nn.hop import degree_scale, reweight_for_norm


class WeightedModel(NodeModel):
    """A ``NodeModel`` whose attention layers take an edge of weight 0 for no edge."""

    def _call(self, graph: Any, feat: Tensor, weight: Any) -> Tensor:
        with weighted_attention(self.gnn, weight), _without_weights(self.gnn):
            return super()._call(graph, feat, weight)


def _without_weights(gnn: nn.Module) -> AbstractContextManager[Any]:
    """A network of attention layers alone need take no ``edge_weight``."""
    if takes_edges(gnn) or takes_weights(gnn):
        return nullcontext()
    return gnn.register_forward_pre_hook(lambda _, args, __: (args, {}), with_kwargs=True)


@dataclass(frozen=True)
class Network:
    """``gnn`` on fixed features, with the ``norm`` by which a user's layers divide."""

    gnn: nn.Module
    feat: Tensor
    norm: str
    batching: Batching
    # The last model made. It has checked the features, and found a layout that ``gnn`` takes.
    _last: list[NodeModel] = field(default_factory=list, init=False)

    def on(self, graph: Graph) -> NodeModel:
        """The network on this graph, differentiable in its weights."""
        if takes_edges(self.gnn):
            weight = graph.weight * degree_scale(graph, graph.weight)
        else:
            weight = reweight_for_norm(graph, graph.weight, self.norm)
        if self._last:
            nodes = self._last.pop().with_edges(graph, weight)
        else:
            nodes = WeightedModel(self.gnn, graph, self.feat, weight, sampler=self.batching.sampler)
        self._last.append(nodes)
        return nodes

    def outputs(self, nodes: NodeModel, ids: Tensor | None = None) -> Tensor:
        """Of these nodes, by default of all."""
        ids = torch.arange(len(self.feat), device=self.feat.device) if ids is None else ids
        return torch.cat([nodes(batch) for batch in self.batching.split(ids)])


@contextmanager
def layer_norms_frozen(gnn: nn.Module) -> Iterator[None]:
    """Keep LayerNorm out of the posterior: a prior centred on zero does not suit its gain.

    It must span the evidence's gradient too, for which chunks and batches are computed again.
    """
    norms = [module for module in gnn.modules() if isinstance(module, nn.LayerNorm)]
    frozen = [p for norm in norms for p in norm.parameters() if p.requires_grad]
    for parameter in frozen:
        parameter.requires_grad_(False)
    try:
        yield
    finally:
        for parameter in frozen:
            parameter.requires_grad_(True)
