"""The generative model and its guide, on a prepared graph."""

import functools
from collections.abc import Iterator

import pyro
import torch
from torch import Tensor, nn

from dgl_bayes_gsl.depth.batches import Source, View
from dgl_bayes_gsl.depth.networks import NETWORKS
from dgl_bayes_gsl.depth.options import Options
from dgl_bayes_gsl.depth.prepared import PreparedGraph
from dgl_bayes_gsl.depth.process import MaskProcess
from dgl_bayes_gsl.depth.sites import emit_params, factor
from dgl_bayes_gsl.targets import Target, target_for


class Program(nn.Module):
    """Masks from the process, logits from the network, labels from the logits."""

    multilabel: Tensor
    logit_scale: Tensor

    def __init__(self, options: Options) -> None:
        super().__init__()
        self.prior_precision = options.prior_precision
        self.network = NETWORKS[options.hop](options)
        self.process = MaskProcess(options, self.network.masks_self_loops)
        self.register_buffer("multilabel", torch.tensor(bool(options.multilabel)))
        self.register_buffer("logit_scale", torch.tensor(1.0))

    @property
    def target(self) -> Target:
        return target_for(bool(self.multilabel))

    def model(
        self,
        graph: View,
        ids: Tensor,
        labels: Tensor | None,
        weight: float = 1.0,
        mask_sites: bool = True,
    ) -> Tensor:
        """Observe ``labels`` at the rows ``ids``, or sample them, and return all rows' logits.

        ``weight`` scales the likelihood. Without ``mask_sites`` the masks are drawn outside Pyro,
        which is much faster, and the guide must be given no graph.
        """
        emit_params(self.network, "network")
        emit_params(self.process.kernel, "process.kernel")
        log_prior = -self.prior_precision / 2 * self.network.squared_weight_norm()
        factor("weight_prior", log_prior + self.network.encoder.noise_log_prior())

        prior = self.process.sticks.prior()
        if mask_sites:
            logits = self._each_particle(graph, self.process.sample_sites(graph, prior).sigmoid())
        else:
            hops = self.process.sample_sites(None, prior)
            logits = self.network(graph, self.process.draw_masks(graph, hops))
        logits = self.logit_scale * logits
        with pyro.plate("nodes", logits.shape[-2], dim=-1):
            pyro.deterministic("logits", logits, event_dim=1)
        if len(ids):
            obs = labels.to(logits) if labels is not None and self.multilabel else labels
            with pyro.plate("labelled_nodes", len(ids), dim=-1), pyro.poutine.scale(scale=weight):
                pyro.sample("labels", self.target.likelihood(logits.index_select(-2, ids)), obs=obs)
        return logits

    def guide(self, graph: PreparedGraph | None) -> None:
        emit_params(self.process, "process")
        self.process.sample_sites(graph, self.process.sticks.posterior())

    def forward(self, graph: View) -> Tensor:
        """Logits with each mask at its keep probability."""
        return self.logit_scale * self.network(graph, self.process.mean_masks(graph))

    def sample_logits(self, source: Source, ids: Tensor | None, seed: int) -> Tensor:
        """``(n_samples, n, C)`` logits of the nodes ``ids``, or of all, under posterior draws."""
        draws = (self._draws(graph, rows, seed) for graph, rows in source.views(ids, seed))
        return torch.cat([torch.stack(list(logits)) for logits in draws], dim=1)

    def predict(self, source: Source, seed: int) -> Tensor:
        """``(N, C)`` probabilities, averaged over posterior draws."""
        totals = []
        for graph, rows in source.views(None, seed):
            draws = map(self.target.probabilities, self._draws(graph, rows, seed))
            totals.append(functools.reduce(Tensor.add_, draws))
        return torch.cat(totals) / self.process.options.n_samples

    def predict_by_depth(self, source: Source, seed: int) -> Tensor:
        """``(T + 1, N, C)`` predictions with the hops after 0, 1, ..., T switched off."""
        views = source.views(None, seed)
        return torch.cat([self._by_depth(graph, rows, seed) for graph, rows in views], dim=1)

    def _draws(self, graph: View, rows: Tensor | slice, seed: int) -> Iterator[Tensor]:
        state = self.network.encode(graph)
        for masks in self.process.posterior_masks(graph, seed):
            yield self.logit_scale * self.network(graph, masks, state)[rows]

    def _by_depth(self, graph: View, rows: Tensor | slice, seed: int) -> Tensor:
        first, options = self.network.encode(graph), self.process.options
        total = first.new_zeros(options.truncation + 1, len(first[rows]), options.n_classes)
        for masks in self.process.posterior_masks(graph, seed):
            for depth, state in enumerate(self.network.states(graph, first, masks)):
                logits = self.logit_scale * self.network.decode(state[rows])
                total[depth] += self.target.probabilities(logits)
        return total / options.n_samples

    def _each_particle(self, graph: View, masks: Tensor) -> Tensor:
        """Logits for ``(..., T, M)`` masks, with a dimension of 1 where the hops' plate was."""
        if masks.ndim == 2:
            return self.network(graph, masks)
        logits = torch.stack([self.network(graph, one) for one in masks.flatten(end_dim=-3)])
        return logits.unflatten(0, (*masks.shape[:-2], 1))
