"""LAG's network, and how it is called on a learned graph."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch
from dgl.dataloading import BlockSampler
from torch import Tensor, nn

from dgl_bayes_gsl.curvature.node_model import NodeModel
from dgl_bayes_gsl.graph.batches import DEFAULT_BATCH_SIZE
from dgl_bayes_gsl.graph.normalisation import DEGREE_POWERS, reweight_for_norm
from dgl_bayes_gsl.graph.propagation import normalised
from dgl_bayes_gsl.structure.base import Learned
from dgl_bayes_gsl.structure.gcn import GCN

#: How a network takes edge weights: by ``reweight_for_norm``'s names, or already normalised.
#: Saved models hold a place in this list.
NORMS = [*DEGREE_POWERS, "normalised"]


@dataclass(frozen=True)
class Network:
    """``gnn`` with the ``norm`` that its weights need, on the whole graph or on sampled blocks."""

    gnn: nn.Module
    norm: str
    sampler: BlockSampler | None = None
    batch_size: int | None = None
    # The last model made. It has checked the features, and found a layout that ``gnn`` takes.
    _last: list[NodeModel] = field(default_factory=list, init=False)

    @property
    def nodes_a_batch(self) -> int | None:
        return None if self.sampler is None else self.batch_size or DEFAULT_BATCH_SIZE

    def on(self, learned: Learned) -> NodeModel:
        """The network on this graph, differentiable in its weights. Features must not change."""
        graph, weight, feat = learned
        passed: Tensor | None
        if self.norm == "normalised":
            passed = normalised(graph, weight)
        elif weight.requires_grad or not isinstance(self.gnn, GCN) or (weight != 1).any():
            passed = reweight_for_norm(graph, weight, self.norm)
        else:
            passed = None  # DGL's unweighted kernels are several times faster.
        if self._last:
            nodes = self._last.pop().with_edges(graph, passed)
        else:
            nodes = NodeModel(self.gnn, graph, feat, passed, sampler=self.sampler)
        self._last.append(nodes)
        return nodes

    def batches(self, items: Tensor) -> tuple[Tensor, ...]:
        return items.split(self.nodes_a_batch or max(len(items), 1))

    def logits(self, nodes: NodeModel, ids: Tensor | None = None) -> Tensor:
        """Of these nodes, by default of all."""
        ids = torch.arange(len(nodes.feat), device=nodes.feat.device) if ids is None else ids
        return torch.cat([nodes(batch) for batch in self.batches(ids)])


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
