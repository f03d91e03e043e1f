"""The state of a ``LAG``, and all that can be asked of it once it is fitted."""

from typing import NamedTuple

import dgl
import torch
from dgl.dataloading import BlockSampler, MultiLayerFullNeighborSampler
from torch import Tensor, nn

from dgl_bayes_gsl.calibration import fit_logit_scale
from dgl_bayes_gsl.curvature.cost import check_full_fits
from dgl_bayes_gsl.curvature.node_model import NodeModel, eval_mode
from dgl_bayes_gsl.distributed import broadcast_parameters
from dgl_bayes_gsl.graph.batches import check_batching, count_blocks
from dgl_bayes_gsl.graph.edges import read_edges
from dgl_bayes_gsl.graph.inputs import Labelled, as_features, check_count, check_range
from dgl_bayes_gsl.metrics import Uncertainty
from dgl_bayes_gsl.noise import seeded
from dgl_bayes_gsl.structure import posterior, reports
from dgl_bayes_gsl.structure.base import Given, Structure
from dgl_bayes_gsl.structure.binary import BinaryGraph
from dgl_bayes_gsl.structure.diffusion import DiffusionNet
from dgl_bayes_gsl.structure.gcn import GCN
from dgl_bayes_gsl.structure.network import NORMS, Network
from dgl_bayes_gsl.structure.options import Options
from dgl_bayes_gsl.structure.scored import ScoredGraph
from dgl_bayes_gsl.structure.settings import Settings
from dgl_bayes_gsl.targets import target_for


class _Facts(NamedTuple):
    """Of the last fit. ``n_blocks`` is 0 if it had no sampler."""

    is_fitted: int
    had_graph: int
    norm: int
    n_blocks: int


class Predictor(nn.Module):
    """The base of ``LAG``. Pass its methods None for the graph if ``fit`` was passed None.

    A ``sampler`` with a ``batch_size`` computes in batches. If your own ``gnn`` was fitted on
    blocks, the default is blocks of all neighbours.
    """

    facts: Tensor
    logit_scale: Tensor
    # The Laplace posterior's standard deviations; all 0 until a fit has finished.
    deviations: Tensor

    def __init__(self, options: Options, gnn: nn.Module | None, scorer: nn.Module | None) -> None:
        super().__init__()
        self.options, parts = options, {"gnn": gnn, "scorer": scorer}
        self._own_parts = {name for name, part in parts.items() if part is not None}
        for name in self._own_parts:
            if not isinstance(parts[name], nn.Module):
                raise TypeError(f"{name} must be an nn.Module, not {type(parts[name]).__name__}.")
        if gnn is not None and (options.residual or options.layer_norm):
            raise ValueError("residual and layer_norm shape the built-in GCN, not your own gnn.")
        sizes = options.in_feats, options.hidden, options.n_classes, options.dropout
        self.structure: Structure
        if options.edges == "scored":
            self.gnn = DiffusionNet(*sizes, options.hops) if gnn is None else gnn
            self.structure = ScoredGraph(options, scorer, scales_features=gnn is None)
        elif scorer is None:
            self.gnn = GCN(*sizes, options.residual, options.layer_norm) if gnn is None else gnn
            self.structure = BinaryGraph(options, compresses=gnn is None)
        else:
            raise ValueError('scorer belongs to edges="scored".')
        weights = list(self.gnn.parameters())
        if not weights:
            raise ValueError("gnn has no parameters, so there is nothing to learn.")
        if options.hessian_structure == "full":
            n_free = sum(weight.numel() for weight in weights if weight.requires_grad)
            check_full_fits(n_free, weights[0].element_size())
        self.register_buffer("facts", torch.zeros(len(_Facts._fields), dtype=torch.long))
        self.register_buffer("logit_scale", torch.ones(()))
        self.register_buffer("deviations", torch.zeros(sum(map(torch.numel, weights))))
        self.to(weights[0].device, weights[0].dtype)

    def forward(
        self,
        graph: dgl.DGLGraph | None,
        feat: Tensor,
        edge_weight: Tensor | None = None,
        *,
        sampler: BlockSampler | None = None,
        batch_size: int | None = None,
    ) -> Tensor:
        """``(N, n_classes)`` logits on the learned graph."""
        network, nodes = self._nodes(graph, feat, edge_weight, sampler, batch_size)
        if self.training:
            return network.logits(nodes) * self.logit_scale
        with seeded(0):  # Sampled neighbours too are the same every time.
            return network.logits(nodes) * self.logit_scale

    @torch.no_grad()
    def predict(
        self,
        graph: dgl.DGLGraph | None,
        feat: Tensor,
        edge_weight: Tensor | None = None,
        *,
        sampler: BlockSampler | None = None,
        batch_size: int | None = None,
    ) -> Tensor:
        """``(N, n_classes)`` class probabilities."""
        with eval_mode(self):
            return self(graph, feat, edge_weight, sampler=sampler, batch_size=batch_size).softmax(1)

    @torch.no_grad()
    def uncertainty(
        self,
        graph: dgl.DGLGraph | None,
        feat: Tensor,
        edge_weight: Tensor | None = None,
        *,
        n_samples: int = 32,
        seed: int = 0,
        sampler: BlockSampler | None = None,
        batch_size: int | None = None,
    ) -> Uncertainty:
        """The entropy of ``predict``, and the part of it that is doubt about the weights.

        That part comes from ``n_samples`` draws of the linearised Laplace posterior, which depend
        on ``seed`` alone.
        """
        check_count("n_samples", n_samples, low=2)
        with eval_mode(self), seeded(seed, self.deviations.device):
            network, nodes = self._nodes(graph, feat, edge_weight, sampler, batch_size)
            if not self.deviations.any():
                raise RuntimeError("The last fit did not finish, so there is no posterior yet.")
            return posterior.uncertainty(
                network, nodes, self.deviations, float(self.logit_scale), n_samples
            )

    @torch.no_grad()
    def learned_graph(
        self,
        graph: dgl.DGLGraph | None,
        feat: Tensor,
        edge_weight: Tensor | None = None,
        *,
        min_weight: float = 0.0,
    ) -> dgl.DGLGraph:
        """The graph that predictions use, less any edge lighter than ``min_weight``.

        It has ``edata["weight"]`` and ``edata["observed"]``, which is False for an added edge and
        for the self-loop that each node gets.
        """
        check_range("min_weight", min_weight, 0)
        given = self._read_fitted(graph, feat, edge_weight)
        with eval_mode(self):
            return reports.as_graph(self.structure(given), given, min_weight)

    @torch.no_grad()
    def suspicious_edges(
        self,
        graph: dgl.DGLGraph,
        feat: Tensor,
        edge_weight: Tensor | None = None,
        *,
        k: int | None = None,
    ) -> reports.SuspiciousEdges:
        """The ``k`` least trusted edges of ``graph``, by default all, with their ids in it.

        Self-loops and edges of weight 0 are left out.
        """
        if k is not None:
            check_count("k", k, low=0)
        if graph is None:
            raise ValueError("graph is None, so no edge was observed.")
        given = self._read_fitted(graph, feat, edge_weight)
        with eval_mode(self):
            return reports.least_trusted(self.structure(given), given, edge_weight, k)

    def _read(self, graph: dgl.DGLGraph | None, feat: Tensor, edge_weight: Tensor | None) -> Given:
        feat = as_features(feat, self.options.in_feats, self.logit_scale)
        if graph is None:
            if edge_weight is not None:
                raise ValueError("edge_weight needs a graph, but graph is None.")
            return Given(None, None, feat)
        edges = read_edges(graph, feat, edge_weight, self.options.symmetric)
        # Loops and added edges are as strong as the median edge. One outlier would move a mean.
        return Given(graph, edges._replace(weight=edges.weight / edges.weight.median()), feat)

    def _read_fitted(
        self, graph: dgl.DGLGraph | None, feat: Tensor, edge_weight: Tensor | None
    ) -> Given:
        facts = _Facts(*self.facts.tolist())
        if not facts.is_fitted:
            raise RuntimeError("This LAG has no graph yet. Call fit first.")
        if facts.had_graph != (graph is not None):
            fitted = "a graph: pass that graph" if facts.had_graph else "graph=None: pass None"
            raise ValueError(f"LAG was fitted with {fitted} again.")
        return self._read(graph, feat, edge_weight)

    def _network(self, norm: str, sampler: BlockSampler | None, batch_size: int | None) -> Network:
        is_built_in = "gnn" not in self._own_parts
        if sampler is not None and is_built_in and count_blocks(sampler) != self.gnn.hops:
            raise ValueError(
                f"sampler makes {count_blocks(sampler)} blocks, but the network has "
                f"{self.gnn.hops} hops. Give it one fanout a hop."
            )
        return Network(self.gnn, norm, sampler, batch_size)

    def _nodes(
        self,
        graph: dgl.DGLGraph | None,
        feat: Tensor,
        edge_weight: Tensor | None,
        sampler: BlockSampler | None,
        batch_size: int | None,
    ) -> tuple[Network, NodeModel]:
        facts = _Facts(*self.facts.tolist())
        if sampler is None and facts.n_blocks and "gnn" in self._own_parts:
            sampler = MultiLayerFullNeighborSampler(facts.n_blocks)
        check_batching(sampler, batch_size)
        network = self._network(NORMS[facts.norm], sampler, batch_size)
        return network, network.on(self.structure(self._read_fitted(graph, feat, edge_weight)))

    def _note_fit(self, given: Given, norm: str, n_blocks: int) -> None:
        facts = _Facts(True, given.graph is not None, NORMS.index(norm), n_blocks)
        self.facts.copy_(torch.tensor(facts))
        self.logit_scale.fill_(1)
        self.deviations.zero_()

    @torch.no_grad()
    def _finish(
        self,
        network: Network,
        given: Given,
        train: Labelled,
        validation: Labelled | None,
        settings: Settings,
    ) -> None:
        """Put a posterior on the weights that the fit ended with, and calibrate."""
        nodes, prior = network.on(self.structure(given)), self.options.prior_precision
        deviations = posterior.weight_deviations(network, nodes, train, prior, settings.distributed)
        self.deviations.copy_(deviations)
        if settings.calibrate and validation is not None:
            logits = network.logits(nodes, validation.ids)[None]
            self.logit_scale.fill_(fit_logit_scale(logits, validation.labels, target_for(False)))
        elif settings.calibrate and isinstance(self.gnn, DiffusionNet):
            # The posterior's width was matched to this network, on scaled features.
            self.logit_scale.fill_(posterior.logit_scale(network, nodes, deviations, train.ids))
        if settings.distributed:
            broadcast_parameters(self)
