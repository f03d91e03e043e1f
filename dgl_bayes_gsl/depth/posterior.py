"""What a ``DepthGNN`` reports about its posterior."""

from collections.abc import Iterator
from contextlib import contextmanager

import dgl
import torch
from dgl.dataloading import BlockSampler
from torch import Tensor, nn

from dgl_bayes_gsl.curvature.node_model import eval_mode
from dgl_bayes_gsl.depth.batches import Source
from dgl_bayes_gsl.depth.masks import count_active_hops
from dgl_bayes_gsl.depth.options import Options
from dgl_bayes_gsl.depth.program import Program
from dgl_bayes_gsl.depth.reader import Reader
from dgl_bayes_gsl.graph.batches import check_batching
from dgl_bayes_gsl.graph.inputs import check_range
from dgl_bayes_gsl.graph.scaling import FeatureScaler
from dgl_bayes_gsl.metrics import Uncertainty, uncertainty


class Posterior(nn.Module):
    """The state of a ``DepthGNN``, and the methods that only read it.

    Samples depend on ``seed`` alone, and dropout is off. With one of DGL's block samplers, a method
    computes ``batch_size`` nodes at a time; with full neighbourhoods the result is the same.
    """

    def __init__(self, options: Options) -> None:
        super().__init__()
        self.options = options
        self.scaler = FeatureScaler(options.in_feats)
        self.program = Program(options)
        self._reader = Reader(options, self.scaler, self.program.process.kernel)

    def predict(
        self,
        graph: dgl.DGLGraph,
        feat: Tensor,
        edge_weight: Tensor | None = None,
        *,
        seed: int = 0,
        sampler: BlockSampler | None = None,
        batch_size: int | None = None,
    ) -> Tensor:
        """``(N, n_classes)`` probabilities, averaged over posterior samples (Equation 9)."""
        with self._inference(graph, feat, edge_weight, sampler, batch_size) as source:
            return self.program.predict(source, seed)

    def predict_samples(
        self,
        graph: dgl.DGLGraph,
        feat: Tensor,
        edge_weight: Tensor | None = None,
        *,
        seed: int = 0,
        sampler: BlockSampler | None = None,
        batch_size: int | None = None,
    ) -> Tensor:
        """The ``(n_samples, N, n_classes)`` probabilities that ``predict`` averages."""
        with self._inference(graph, feat, edge_weight, sampler, batch_size) as source:
            return self.program.target.probabilities(self.program.sample_logits(source, None, seed))

    def uncertainty(
        self,
        graph: dgl.DGLGraph,
        feat: Tensor,
        edge_weight: Tensor | None = None,
        *,
        seed: int = 0,
        sampler: BlockSampler | None = None,
        batch_size: int | None = None,
    ) -> Uncertainty:
        """Each node's predictive entropy, and the part of it that is doubt about hops and edges."""
        samples = self.predict_samples(
            graph, feat, edge_weight, seed=seed, sampler=sampler, batch_size=batch_size
        )
        return uncertainty(samples, multilabel=self.program.target.multilabel)

    def scope(
        self,
        graph: dgl.DGLGraph,
        feat: Tensor,
        edge_weight: Tensor | None = None,
        *,
        tolerance: float = 0.02,
        seed: int = 0,
        sampler: BlockSampler | None = None,
        batch_size: int | None = None,
    ) -> int:
        """The number of hops that the predictions rest on.

        It is the least number such that switching off all later hops moves ``predict`` by at most
        ``tolerance`` in total variation, averaged over nodes, and over labels if multi-label.
        """
        check_range("tolerance", tolerance, 0, 1)
        with self._inference(graph, feat, edge_weight, sampler, batch_size) as source:
            predictions = self.program.predict_by_depth(source, seed)
        moves = self.program.target.distance(predictions, predictions[-1]).mean(dim=1)
        return int((moves <= tolerance).nonzero()[0])

    @torch.no_grad()
    def hop_probabilities(self) -> Tensor:
        """``(truncation,)`` posterior mean of π."""
        return self.program.process.mean_hop_probabilities().flatten().to(self.scaler.scale)

    @torch.no_grad()
    def hop_intervals(self, level: float = 0.9) -> tuple[Tensor, Tensor]:
        """The ``(truncation,)`` lower and upper ends of π's central credible intervals."""
        check_range("level", level, 0, 1)
        lower, upper = self.program.process.hop_intervals(level).to(self.scaler.scale)
        return lower, upper

    def edge_probabilities(
        self, graph: dgl.DGLGraph, feat: Tensor, edge_weight: Tensor | None = None
    ) -> Tensor:
        """``(truncation, E)`` posterior probability that each hop keeps each edge of ``graph``."""
        prepared = self._reader.read(graph, feat, edge_weight)
        with torch.no_grad(), eval_mode(self):
            return self.program.process.edge_probabilities(prepared, *graph.edges())

    def active_hops(
        self, graph: dgl.DGLGraph, feat: Tensor, edge_weight: Tensor | None = None, *, seed: int = 0
    ) -> Tensor:
        """Equation 10 for each of ``n_samples`` samples: the last hop to keep two edges or more.

        Among thousands of edges a few are nearly always drawn, so prefer ``scope``.
        """
        prepared = self._reader.read(graph, feat, edge_weight)
        with torch.no_grad(), eval_mode(self):
            draws = self.program.process.posterior_masks(prepared, seed)
            of_edges = ((mask[: prepared.n_edges] for mask in masks) for masks in draws)
            return torch.tensor([count_active_hops(masks) for masks in of_edges])

    def hop_states(
        self, graph: dgl.DGLGraph, feat: Tensor, edge_weight: Tensor | None = None
    ) -> Tensor:
        """``(truncation + 1, N, width)`` node states in ``forward``, before and after each hop."""
        prepared = self._reader.read(graph, feat, edge_weight)
        with torch.no_grad(), eval_mode(self):
            network, masks = self.program.network, self.program.process.mean_masks(prepared)
            return torch.stack(list(network.states(prepared, network.encode(prepared), masks)))

    @contextmanager
    def _inference(
        self,
        graph: dgl.DGLGraph,
        feat: Tensor,
        edge_weight: Tensor | None,
        sampler: BlockSampler | None,
        batch_size: int | None,
    ) -> Iterator[Source]:
        check_batching(sampler, batch_size)
        prepared = self._reader.read(graph, feat, edge_weight)
        with torch.no_grad(), eval_mode(self):
            yield self._reader.source(prepared, sampler, batch_size)
