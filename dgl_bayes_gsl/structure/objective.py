"""What the outer loop maximises over graphs."""

import copy
from dataclasses import dataclass, replace
from typing import Any

import dgl
import torch
import torch.nn.functional as F
from torch import Tensor

from dgl_bayes_gsl.curvature.backends import GraphEF, GraphGGN
from dgl_bayes_gsl.curvature.evidence import fitted_laplace
from dgl_bayes_gsl.curvature.node_model import NodeModel, eval_mode
from dgl_bayes_gsl.curvature.probes import GraphProbes
from dgl_bayes_gsl.distributed import own_share
from dgl_bayes_gsl.graph.inputs import Labelled
from dgl_bayes_gsl.noise import seeded
from dgl_bayes_gsl.structure.base import Learned
from dgl_bayes_gsl.structure.network import Network
from dgl_bayes_gsl.structure.options import Options
from dgl_bayes_gsl.structure.tempering import most_probable_scale, tempered_evidence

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
        nodes = self.network.on(Learned(graph, weight, self.feat))
        if self.options.objective == "likelihood":
            return self._log_likelihood(nodes)
        return self._laplace(nodes).log_marginal_likelihood()

    def to_climb(self, graph: dgl.DGLGraph, weight: Tensor) -> Tensor:
        """The same for binary edges. A scorer's is tempered, to leave out the logits' size."""
        if self.options.edges == "binary":
            return self(graph, weight)
        nodes = self.network.on(Learned(graph, weight, self.feat))
        precision = self.options.prior_precision
        scale = most_probable_scale(self.network, nodes, self._share, precision, self.distributed)
        nodes = nodes.scaled(scale)
        if self.options.objective == "likelihood":
            return self._log_likelihood(nodes)
        # Through the root, confident logits would also be rewarded for their low curvature.
        return tempered_evidence(self._laplace(nodes, hold_root=True), scale)

    @property
    def _share(self) -> Labelled:
        return Labelled(*map(own_share, self.train)) if self.distributed else self.train

    def _log_likelihood(self, nodes: NodeModel) -> Tensor:
        with eval_mode(nodes):
            logits = self.network.logits(nodes, self.train.ids)
        return -F.cross_entropy(logits, self.train.labels, reduction="sum")

    def _laplace(self, nodes: NodeModel, hold_root: bool = False) -> Any:
        return fitted_laplace(
            nodes,
            *self._share,
            self.options.prior_precision,
            self.options.hessian_structure,
            self.options.backend,
            backend_kwargs=self.options.backend_kwargs,
            batch_size=self.network.nodes_a_batch,
            distributed=self.distributed,
            hold_root=hold_root,
        )

    @torch.enable_grad()
    def rehearse(self, graph: dgl.DGLGraph, weight: Tensor) -> None:
        """Meet any refusal of the backend or the model now, on a few labels, not after burn-in."""
        few = Labelled(*(part[:_REHEARSAL_LABELS] for part in self.train))
        trial = replace(self, train=few, distributed=False)
        weight = weight.detach().requires_grad_()
        with seeded(0):
            value = trial.to_climb(graph, weight)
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
