"""What the outer loop maximises over graphs."""

import copy
from dataclasses import dataclass, replace

import dgl
import torch
import torch.nn.functional as F
from torch import Tensor

from dgl_bayes_gsl.curvature.backends import GraphEF, GraphGGN
from dgl_bayes_gsl.curvature.evidence import log_evidence
from dgl_bayes_gsl.curvature.node_model import eval_mode
from dgl_bayes_gsl.curvature.probes import GraphProbes
from dgl_bayes_gsl.distributed import own_share
from dgl_bayes_gsl.graph.inputs import Labelled
from dgl_bayes_gsl.noise import seeded
from dgl_bayes_gsl.structure.base import Learned
from dgl_bayes_gsl.structure.network import Network
from dgl_bayes_gsl.structure.options import Options

_REHEARSAL_LABELS = 16


@dataclass(frozen=True)
class Objective:
    """The evidence or the likelihood of a graph, at the network's present parameters."""

    network: Network
    feat: Tensor
    train: Labelled
    options: Options
    distributed: bool

    def __call__(self, graph: dgl.DGLGraph, weight: Tensor) -> Tensor:
        options, nodes = self.options, self.network.on(Learned(graph, weight, self.feat))
        ids, labels = self.train
        if options.objective == "likelihood":
            with eval_mode(nodes):
                return -F.cross_entropy(self.network.logits(nodes, ids), labels, reduction="sum")
        return log_evidence(
            nodes,
            own_share(ids) if self.distributed else ids,
            own_share(labels) if self.distributed else labels,
            options.prior_precision,
            options.hessian_structure,
            options.backend,
            backend_kwargs=options.backend_kwargs,
            batch_size=self.network.nodes_a_batch,
            distributed=self.distributed,
        )

    @torch.enable_grad()
    def rehearse(self, graph: dgl.DGLGraph, weight: Tensor) -> None:
        """Meet any refusal of the backend or the model now, on a few labels, not after burn-in."""
        few = Labelled(*(part[:_REHEARSAL_LABELS] for part in self.train))
        trial = replace(self, train=few, distributed=False)
        weight = weight.detach().requires_grad_()
        with seeded(0):
            value = trial(graph, weight)
            if self.network.sampler is not None:
                # In batches, only the gradient's pass asks for second derivatives.
                torch.autograd.grad(value, weight)
        if self.options.backend not in (GraphGGN, GraphEF, GraphProbes):
            network = replace(self.network, gnn=copy.deepcopy(self.network.gnn).double())
            precise = replace(trial, network=network, feat=self.feat.double())
            precise._check_gradient(graph, weight.detach().double())

    def _check_gradient(self, graph: dgl.DGLGraph, weight: Tensor) -> None:
        """Compare one slope with finite differences, which exposes a partly detached backend."""
        direction = weight * torch.arange(len(weight)).to(weight).sin()

        def along(step: Tensor) -> Tensor:
            with seeded(0):  # A stochastic backend must draw the same at each step.
                return self(graph, weight + step * direction)

        step = weight.new_zeros((), requires_grad=True)
        (slope,) = torch.autograd.grad(along(step), step)
        measured = (along(step + 1e-7) - along(step - 1e-7)) / 2e-7
        if not torch.isclose(slope, measured, rtol=1e-2, atol=1e-4):
            raise ValueError(
                f"{self.options.backend.__name__} gives the evidence a slope of {slope:.4g} where "
                f"it is {measured:.4g}, so part of its curvature is detached. Take its derivatives "
                "with create_graph=True."
            )
