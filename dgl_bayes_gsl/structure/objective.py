"""What the outer loop maximises over graphs."""

import copy
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from dgl_bayes_gsl.curvature.evidence import fitted_laplace
from dgl_bayes_gsl.curvature.node_model import NodeModel, eval_mode
from dgl_bayes_gsl.curvature.probes import DEFAULT_PROBES, GraphProbes
from dgl_bayes_gsl.curvature.targets import for_laplace
from dgl_bayes_gsl.data import Graph, Labelled
from dgl_bayes_gsl.distributed import own_share, summed
from dgl_bayes_gsl.likelihoods.base import Likelihood, best_scale
from dgl_bayes_gsl.structure.network import Network, layer_norms_frozen
from dgl_bayes_gsl.structure.options import Options
from dgl_bayes_gsl.structure.tempering import tempered_evidence

_REHEARSAL_LABELS = 16
_POSTERIOR_PROBES = 16


@dataclass(frozen=True)
class Objective:
    """The evidence or the likelihood of a graph, at the network's present parameters."""

    network: Network
    likelihood: Likelihood
    train: Labelled
    options: Options
    distributed: bool

    def __call__(self, graph: Graph) -> Tensor:
        nodes = self.network.on(graph)
        if self.options.objective == "likelihood":
            return self._log_likelihood(nodes)
        return self._laplace(nodes).log_marginal_likelihood()

    def to_climb(self, graph: Graph) -> Tensor:
        """The same for binary edges. A scorer's is tempered, to leave out the outputs' size."""
        if self.options.edges == "binary":
            return self(graph)
        nodes = self.network.on(graph)
        scale = self._most_probable_scale(nodes)
        if self.options.objective == "likelihood":
            return self._log_likelihood(nodes.scaled(scale))
        # Through the root, confident logits would also be rewarded for their low curvature.
        return tempered_evidence(self._laplace(nodes.scaled(scale), hold_root=True), scale)

    @property
    def n_probes(self) -> int:
        """The probes behind the evidence's curvature, or 0 if it takes none."""
        kwargs = self.options.backend_kwargs or {}
        if self.options.objective != "evidence":
            return 0
        if issubclass(self.options.backend_class, GraphProbes):
            return kwargs.get("n_probes", DEFAULT_PROBES)
        return kwargs.get("num_samples", 1) if kwargs.get("stochastic") else 0

    def weight_deviations(self, nodes: NodeModel) -> Tensor:
        """Each weight's deviation in a diagonal Laplace posterior; 0 for those outside it."""
        parameters, split = list(nodes.parameters()), self.network.batching.split
        likelihood, targets = for_laplace(self.likelihood, self._share)
        with layer_norms_frozen(nodes):
            is_free = torch.cat([p.new_full((p.numel(),), p.requires_grad) for p in parameters]) > 0
            backend = GraphProbes(nodes, likelihood, n_probes=_POSTERIOR_PROBES)
            diagonal = parameters[0].new_zeros(int(is_free.sum()))
            for batch in zip(split(self._share.ids), split(targets), strict=True):
                diagonal += backend.diag(*batch)[1] if len(batch[0]) else 0
        precision = self._summed(diagonal) + self.options.prior_precision
        return diagonal.new_zeros(len(is_free)).masked_scatter(is_free, precision.rsqrt())

    @torch.enable_grad()
    def rehearse(self, graph: Graph) -> None:
        """Meet any refusal of the backend or the model now, on a few labels, not after burn-in."""
        trial = replace(self, train=self.train.where(slice(_REHEARSAL_LABELS)), distributed=False)
        weight = graph.weight.detach().requires_grad_()
        with self.options.seeded():
            value = trial.to_climb(graph.with_weight(weight))
            if self.network.batching.size:
                # In batches, only the gradient's pass asks for second derivatives.
                torch.autograd.grad(value, weight)
        if self.options.has_own_backend:
            gnn, feat = copy.deepcopy(self.network.gnn).double(), self.network.feat.double()
            precise = replace(trial, network=replace(self.network, gnn=gnn, feat=feat))
            precise._check_gradient(graph, weight.detach().double())

    @property
    def _share(self) -> Labelled:
        return Labelled(*map(own_share, self.train)) if self.distributed else self.train

    def _summed(self, part: Tensor) -> Tensor:
        return summed(part) if self.distributed else part

    def _log_likelihood(self, nodes: NodeModel) -> Tensor:
        with eval_mode(nodes):
            outputs = self.network.outputs(nodes, self.train.ids)
        return self.train.log_likelihood(self.likelihood, outputs)

    @torch.no_grad()
    def _most_probable_scale(self, nodes: NodeModel) -> float:
        """The factor on the outputs at which the likelihood and the weights' prior balance.

        Laplace's method expands around a mode, which training with dropout misses. The penalty is
        that of two layers: scaling both by √s scales the outputs and the squared weights by s.
        """
        squares = sum(float(p.square().sum()) for p in nodes.parameters() if p.requires_grad)
        penalty, share = self.options.prior_precision * squares / 2, self._share
        with eval_mode(nodes):
            outputs = self.network.outputs(nodes, share.ids).double()

        def loss(scale: float) -> float:
            fit = self._summed(share.log_likelihood(self.likelihood, outputs * scale))
            return scale * penalty - float(fit)

        return best_scale(loss)

    def _laplace(self, nodes: NodeModel, hold_root: bool = False) -> Any:
        likelihood, targets = for_laplace(self.likelihood, self._share)
        return fitted_laplace(
            nodes,
            self._share.ids,
            targets,
            prior_precision=self.options.prior_precision,
            hessian_structure=self.options.hessian_structure,
            backend=self.options.backend_class,
            likelihood=likelihood,
            backend_kwargs=self.options.backend_kwargs,
            batch_size=self.network.batching.size,
            distributed=self.distributed,
            hold_root=hold_root,
        )

    def _check_gradient(self, graph: Graph, weight: Tensor) -> None:
        """Compare one slope with finite differences, which exposes a partly detached backend."""
        direction = weight * torch.arange(len(weight)).to(weight).sin()

        def along(step: Tensor) -> Tensor:
            with self.options.seeded():  # A stochastic backend must draw the same at each step.
                return self(graph.with_weight(weight + step * direction))

        step = weight.new_zeros((), requires_grad=True)
        (slope,) = torch.autograd.grad(along(step), step)
        measured = (along(step + 1e-7) - along(step - 1e-7)) / 2e-7
        if not torch.isclose(slope, measured, rtol=1e-2, atol=1e-4):
            raise ValueError(
                f"{self.options.backend.__name__} gives the evidence a slope of {slope:.4g} where "
                f"it is {measured:.4g}, so part of its curvature is detached. Take its derivatives "
                "with create_graph=True."
            )
