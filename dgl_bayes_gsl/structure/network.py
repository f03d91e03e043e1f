"""LAG's network, and how it is called on a learned graph."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from dgl_bayes_gsl.curvature.calling import takes_edges
from dgl_bayes_gsl.curvature.node_model import NodeModel
from dgl_bayes_gsl.data import Batching, Graph
from dgl_bayes_gsl.nn.hop import degree_scale, reweight_for_norm
from dgl_bayes_gsl.structure.attention import weighted_attention

#: How weights reach a network. It is handed them for its layers' ``norm``, or "normalised" if it is
#: built in, or they act on its "messages". Saved models hold a place in this list.
ROUTES = "both", "right", "left", "none", "normalised", "messages"


class _Routed(NodeModel):
    """A ``NodeModel`` whose route is known, so that it need not try its network."""

    def __init__(self, route: str, *args: Any, **named: Any) -> None:
        self._route = route
        super().__init__(*args, **named)

    def _needs_weighing(self) -> bool:
        return self._route == "messages"

    def _run(self, feat: Tensor, weight: Any, blocks: list[Any] | None = None) -> Tensor:
        is_handed = self._route != "messages" and not takes_edges(self.gnn)
        with weighted_attention(self.gnn, weight) if is_handed else nullcontext():
            return super()._run(feat, weight, blocks)


@dataclass(frozen=True)
class Network:
    """``gnn`` on fixed features, with one of ``ROUTES`` for its weights."""

    gnn: nn.Module
    feat: Tensor
    route: str
    batching: Batching
    # The last model made. It has checked the features, and found a layout that ``gnn`` takes.
    _last: list[NodeModel] = field(default_factory=list, init=False)

    def on(self, graph: Graph) -> NodeModel:
        """The network on this graph, differentiable in its weights."""
        weight = graph.weight
        if takes_edges(self.gnn):
            weight = weight * degree_scale(graph, weight)
        elif self.route != "messages":
            weight = reweight_for_norm(graph, weight, self.route)
        if self._last:
            nodes = self._last.pop().with_edges(graph, weight)
        else:
            sampler = self.batching.sampler
            nodes = _Routed(self.route, self.gnn, graph, self.feat, weight, sampler=sampler)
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
