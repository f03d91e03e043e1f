"""What the outer loop maximises over graphs."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import dgl
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dgl_bayes_gsl.curvature.evidence import log_evidence
from dgl_bayes_gsl.curvature.node_model import NodeModel, eval_mode
from dgl_bayes_gsl.graph.edges import Edges
from dgl_bayes_gsl.graph.inputs import Labelled
from dgl_bayes_gsl.graph.normalisation import reweight_for_norm


@contextmanager
def _layer_norms_frozen(gnn: nn.Module) -> Iterator[None]:
    """Keep LayerNorm out of the posterior: a prior centred on zero does not suit its gain."""
    norms = [module for module in gnn.modules() if isinstance(module, nn.LayerNorm)]
    frozen = [p for norm in norms for p in norm.parameters() if p.requires_grad]
    for parameter in frozen:
        parameter.requires_grad_(False)
    try:
        yield
    finally:
        for parameter in frozen:
            parameter.requires_grad_(True)


@dataclass
class Objective:
    """Scores of a weighted graph at the network's present parameters, without dropout."""

    gnn: nn.Module
    norm: str
    feat: Tensor
    train: Labelled
    laplace_options: dict[str, Any]

    def evidence(self, graph: dgl.DGLGraph, edge_weight: Tensor) -> Tensor:
        with _layer_norms_frozen(self.gnn):
            return log_evidence(
                self._nodes(graph, edge_weight), *self.train, **self.laplace_options
            )

    def likelihood(self, graph: dgl.DGLGraph, edge_weight: Tensor) -> Tensor:
        with eval_mode(self.gnn):
            logits = self._nodes(graph, edge_weight)(self.train.ids)
        return -F.cross_entropy(logits, self.train.labels, reduction="sum")

    @torch.enable_grad()
    def rehearse(self, edges: Edges) -> None:
        """Meet any refusal of the backend or the model now, on one label, not after burn-in."""
        graph, weight = edges.with_self_loops()
        one_label = Labelled(self.train.ids[:1], self.train.labels[:1])
        replace(self, train=one_label).evidence(graph, weight.requires_grad_())

    def _nodes(self, graph: dgl.DGLGraph, edge_weight: Tensor) -> NodeModel:
        weight = reweight_for_norm(graph, edge_weight, self.norm)
        return NodeModel(self.gnn, graph, self.feat, weight)
