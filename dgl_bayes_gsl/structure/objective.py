"""What the outer loop maximises over graphs."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import dgl
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dgl_bayes_gsl.curvature.backends import GraphEF, GraphGGN
from dgl_bayes_gsl.curvature.evidence import log_evidence
from dgl_bayes_gsl.curvature.node_model import NodeModel, eval_mode
from dgl_bayes_gsl.graph.edges import Edges
from dgl_bayes_gsl.graph.inputs import Labelled
from dgl_bayes_gsl.graph.normalisation import reweight_for_norm

_REHEARSAL_LABELS = 16


@contextmanager
def layer_norms_frozen(gnn: nn.Module) -> Iterator[None]:
    """Keep LayerNorm out of the posterior: a prior centred on zero does not suit its gain.

    It must span the gradient too, for which a chunked evidence is computed again.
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


@dataclass
class Objective:
    """Scores of a weighted graph at the network's present parameters, without dropout."""

    gnn: nn.Module
    norm: str
    feat: Tensor
    train: Labelled
    laplace_options: dict[str, Any]

    def evidence(self, graph: dgl.DGLGraph, edge_weight: Tensor) -> Tensor:
        with layer_norms_frozen(self.gnn):
            return log_evidence(
                self._nodes(graph, edge_weight), *self.train, **self.laplace_options
            )

    def likelihood(self, graph: dgl.DGLGraph, edge_weight: Tensor) -> Tensor:
        with eval_mode(self.gnn):
            logits = self._nodes(graph, edge_weight)(self.train.ids)
        return -F.cross_entropy(logits, self.train.labels, reduction="sum")

    @torch.enable_grad()
    def rehearse(self, edges: Edges) -> None:
        """Meet any refusal of the backend or the model now, on a few labels, not after burn-in."""
        graph, weight = edges.with_self_loops()
        few = Labelled(*(part[:_REHEARSAL_LABELS] for part in self.train))
        trial = replace(self, train=few)
        trial.evidence(graph, weight.requires_grad_())
        if self.laplace_options["backend"] not in (GraphGGN, GraphEF):
            precise = replace(trial, gnn=copy.deepcopy(self.gnn).double(), feat=self.feat.double())
            precise._check_gradient(graph, weight.detach().double())

    def _check_gradient(self, graph: dgl.DGLGraph, weight: Tensor) -> None:
        """Compare one slope with finite differences, which exposes a partly detached backend."""
        direction = weight * torch.arange(len(weight)).to(weight).sin()

        def along(step: Tensor) -> Tensor:
            with torch.random.fork_rng():
                torch.manual_seed(0)  # A stochastic backend must draw the same at each step.
                return self.evidence(graph, weight + step * direction)

        step = weight.new_zeros((), requires_grad=True)
        with layer_norms_frozen(self.gnn):
            (slope,) = torch.autograd.grad(along(step), step)
        measured = (along(step + 1e-7) - along(step - 1e-7)) / 2e-7
        if not torch.isclose(slope, measured, rtol=1e-2, atol=1e-4):
            raise ValueError(
                f"{self.laplace_options['backend'].__name__} gives the evidence a slope of "
                f"{slope:.4g} where it is {measured:.4g}, so part of its curvature is detached. "
                "Take its derivatives with create_graph=True."
            )

    def _nodes(self, graph: dgl.DGLGraph, edge_weight: Tensor) -> NodeModel:
        weight = reweight_for_norm(graph, edge_weight, self.norm)
        return NodeModel(self.gnn, graph, self.feat, weight)
