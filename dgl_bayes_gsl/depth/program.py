"""The generative model and its guide, on a prepared graph."""

from collections.abc import Iterator

import pyro
import torch
from torch import Tensor, nn

from dgl_bayes_gsl.depth.networks import NETWORKS
from dgl_bayes_gsl.depth.options import Options
from dgl_bayes_gsl.depth.prepared import PreparedGraph
from dgl_bayes_gsl.depth.process import MaskProcess
from dgl_bayes_gsl.depth.sites import emit_params, factor
from dgl_bayes_gsl.graph.inputs import Labelled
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
        self, graph: PreparedGraph, ids: Tensor, labels: Tensor | None, score_masks: bool = True
    ) -> Tensor:
        """Observe ``labels`` at the nodes ``ids``, or sample them, and return all nodes' logits."""
        emit_params(self.network, "network")
        emit_params(self.process.kernel, "process.kernel")
        log_prior = -self.prior_precision / 2 * self.network.squared_weight_norm()
        factor("weight_prior", log_prior + self.network.encoder.noise_log_prior())

        masks = self.process.sample_sites(graph, self.process.sticks.prior(), score_masks).sigmoid()
        logits = self.logit_scale * self._each_particle(graph, masks)
        with pyro.plate("nodes", graph.n_nodes, dim=-1):
            pyro.deterministic("logits", logits, event_dim=1)
        with pyro.plate("labelled_nodes", len(ids), dim=-1):
            obs = labels.to(logits) if labels is not None and self.multilabel else labels
            pyro.sample("labels", self.target.likelihood(logits.index_select(-2, ids)), obs=obs)
        return logits

    def guide(self, graph: PreparedGraph, score_masks: bool = True) -> None:
        emit_params(self.process, "process")
        self.process.sample_sites(graph, self.process.sticks.posterior(), score_masks)

    def forward(self, graph: PreparedGraph) -> Tensor:
        """Logits with each mask at its keep probability."""
        return self.logit_scale * self.network(graph, self.process.mean_masks(graph))

    def draw_logits(self, graph: PreparedGraph, n_draws: int, seed: int) -> Iterator[Tensor]:
        """``(N, C)`` logits under each posterior draw of the masks."""
        state = self.network.encode(graph)
        for mask_logits in self.process.draw_mask_logits(graph, n_draws, seed):
            yield self.logit_scale * self.network(graph, mask_logits.sigmoid(), state)

    def predict_by_depth(self, graph: PreparedGraph, n_draws: int, seed: int) -> Tensor:
        """``(T + 1, N, C)`` predictions with the hops after 0, 1, ..., T switched off."""
        first = self.network.encode(graph)
        n_depths = self.process.options.truncation + 1
        total = first.new_zeros(n_depths, graph.n_nodes, self.process.options.n_classes)
        for mask_logits in self.process.draw_mask_logits(graph, n_draws, seed):
            for depth, state in enumerate(self.network.states(graph, first, mask_logits.sigmoid())):
                logits = self.logit_scale * self.network.decode(state)
                total[depth] += self.target.probabilities(logits)
        return total / n_draws

    def measure(self, graph: PreparedGraph, validation: Labelled | None) -> dict[str, float]:
        """The figures of one epoch."""
        record = {}
        if validation is not None:
            logits = self(graph)[validation.ids]
            log_likelihood = self.target.likelihood(logits).log_prob(validation.labels.to(logits))
            record["val_loss"] = -float(log_likelihood.mean())
            record["val_accuracy"] = self.target.accuracy(logits, validation.labels)
        hops = self.process.mean_hop_probabilities().flatten().tolist()
        return record | {f"pi_{hop}": pi for hop, pi in enumerate(hops, start=1)}

    def _each_particle(self, graph: PreparedGraph, masks: Tensor) -> Tensor:
        """Logits for ``(..., T, M)`` masks, with a dimension of 1 where the hops' plate was."""
        if masks.ndim == 2:
            return self.network(graph, masks)
        logits = torch.stack([self.network(graph, one) for one in masks.flatten(end_dim=-3)])
        return logits.unflatten(0, (*masks.shape[:-2], 1))
