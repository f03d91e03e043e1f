"""LAG, the user's handle on structure learning."""

from collections.abc import Callable
from typing import Any, Literal

import dgl
import torch
from laplace.curvature import CurvatureInterface
from torch import Tensor, nn

from dgl_bayes_gsl.curvature.backends import GraphGGN
from dgl_bayes_gsl.curvature.evidence import STRUCTURES
from dgl_bayes_gsl.curvature.node_model import eval_mode
from dgl_bayes_gsl.graph.candidates import CandidateChoice, candidate_edges
from dgl_bayes_gsl.graph.edges import Edges, read_edges
from dgl_bayes_gsl.graph.features import compress
from dgl_bayes_gsl.graph.inputs import (
    Labelled,
    as_features,
    as_split,
    check_choice,
    check_count,
    check_positive,
    check_range,
    class_labels_at,
)
from dgl_bayes_gsl.graph.neighbours import nearest_neighbours
from dgl_bayes_gsl.structure.bilevel import Bilevel, Record, Schedule
from dgl_bayes_gsl.structure.binary import BinaryEdges
from dgl_bayes_gsl.structure.gcn import GCN
from dgl_bayes_gsl.structure.learned import LearnedGraph
from dgl_bayes_gsl.structure.objective import Objective
from dgl_bayes_gsl.structure.probe import find_norm


class LAG(nn.Module):
    """A node classifier that learns its graph by maximising the Laplace evidence.

    Yang, Möllenhoff, Kawarabayashi and Khan, "Learning Graph Structure for GNNs via Marginal
    Likelihood".

    Args:
        in_feats: The number of features a node.
        n_classes: The number of classes.
        gnn: Your own network, called as ``gnn(graph, feat, edge_weight=w)`` and trained in place.
            By default, a two-layer GCN.
        edges: ``"binary"``: every candidate edge is on or off, as in the paper.
        candidates: What may be added to the starting edges: this many nearest neighbours of each
            node, ``"all"`` for every pair, or the edges of a graph.
        symmetric: Whether the graph is undirected. If so, an edge listed one way counts both ways.
        k: The nearest neighbours a node starts with when there is no graph.
        metric: scikit-learn's name for the distance between features.
        hidden: The built-in GCN's width.
        dropout: Its dropout rate.
        residual: Whether it adds a linear map of the input to its first layer.
        layer_norm: Whether it normalises its first layer.
        objective: ``"evidence"``, or ``"likelihood"`` for the ablation without the Occam term.
        prior_precision: As in ``log_evidence``, like the three below.
        hessian_structure: The structure of the curvature.
        backend: A laplace-torch curvature backend.
        backend_kwargs: Its options.
    """

    def __init__(
        self,
        in_feats: int,
        n_classes: int,
        gnn: nn.Module | None = None,
        edges: Literal["binary"] = "binary",
        *,
        candidates: CandidateChoice = 5,
        symmetric: bool = True,
        k: int = 3,
        metric: str = "cosine",
        hidden: int = 64,
        dropout: float = 0.5,
        residual: bool = False,
        layer_norm: bool = False,
        objective: Literal["evidence", "likelihood"] = "evidence",
        prior_precision: float = 1.0,
        hessian_structure: str = "diag",
        backend: type[CurvatureInterface] = GraphGGN,
        backend_kwargs: dict[str, Any] | None = None,
    ) -> None:
        super().__init__()
        check_count("in_feats", in_feats)
        check_count("n_classes", n_classes, low=2)
        check_choice("edges", edges, ["binary"])
        if isinstance(candidates, str):
            check_choice("candidates", candidates, ["all"])
        elif not isinstance(candidates, dgl.DGLGraph):
            check_count("candidates", candidates, low=0)
        check_count("k", k, low=0)
        check_count("hidden", hidden)
        check_range("dropout", dropout, 0, 1)
        check_choice("objective", objective, ["evidence", "likelihood"])
        check_positive("prior_precision", prior_precision)
        check_choice("hessian_structure", hessian_structure, STRUCTURES)
        if gnn is None:
            gnn = GCN(in_feats, hidden, n_classes, dropout, residual, layer_norm)
        elif residual or layer_norm:
            raise ValueError("residual and layer_norm shape the built-in GCN, not your own gnn.")
        self.in_feats, self.n_classes, self.gnn = in_feats, n_classes, gnn
        self._candidates, self._symmetric, self._k, self._metric = candidates, symmetric, k, metric
        self._objective = objective
        self._laplace_options = {
            "prior_precision": prior_precision,
            "hessian_structure": hessian_structure,
            "backend": backend,
            "backend_kwargs": backend_kwargs,
        }
        self._learned = LearnedGraph().to(next(gnn.parameters()))

    def fit(
        self,
        graph: dgl.DGLGraph | None,
        feat: Tensor,
        labels: Tensor,
        train_mask: Tensor,
        val_mask: Tensor | None = None,
        *,
        edge_weight: Tensor | None = None,
        epochs: int | None = None,
        lr: float = 0.01,
        weight_decay: float = 5e-4,
        burn_in: int = 10,
        cut_off: int | None = None,
        update_every: int = 20,
        steps: int = 10,
        edge_lr: float = 1.0,
        edge_momentum: float = 0.9,
        edge_decay: float = 5e-4,
        keep: Literal["objective", "val_loss"] = "objective",
        progress: bool = True,
        callback: Callable[[Record], None] | None = None,
    ) -> list[Record]:
        """Learn the network and the graph, and end in eval mode at the best checkpoint.

        A second call goes on from the present parameters, and starts the graph afresh.

        Args:
            graph: The graph to start from, or None for the ``k`` nearest neighbours.
            feat: ``(N, in_feats)`` features.
            labels: ``(N,)`` classes, read only under the masks.
            train_mask: A boolean mask or node ids.
            val_mask: Nodes to report validation figures on.
            edge_weight: ``(E,)`` strengths of the edges of ``graph``; only their ratios matter.
            epochs: Adam steps on the network; 200 by default.
            lr: Adam's learning rate.
            weight_decay: Adam's weight decay, beside the mean cross-entropy.
            burn_in: No graph update comes before this epoch (the paper's B).
            cut_off: Nor after this one (C).
            update_every: Epochs between graph updates (F).
            steps: Steps in each update (K).
            edge_lr: The length of each step (γ).
            edge_momentum: The steps' momentum.
            edge_decay: Weight decay on the edges' scores.
            keep: What picks the checkpoint after burn-in.
            progress: Whether to show a progress bar.
            callback: Called with each epoch's record, while the model is in that epoch's state.

        Returns:
            One flat record an epoch: ``epoch``, ``loss``, ``evidence`` (NaN but for every
            ``update_every``-th epoch and the last), ``edges_added``, ``edges_removed`` and, with a
            ``val_mask``, ``val_loss`` and ``val_accuracy``.
        """
        epochs = 200 if epochs is None else epochs
        cut_off = epochs if cut_off is None else cut_off
        schedule = Schedule(epochs, burn_in, cut_off, update_every, steps)
        check_positive("lr", lr)
        check_range("weight_decay", weight_decay, 0)
        check_positive("edge_lr", edge_lr)
        check_range("edge_momentum", edge_momentum, 0, 1)
        check_range("edge_decay", edge_decay, 0)
        check_choice("keep", keep, ["objective", "val_loss"])
        if keep == "val_loss" and val_mask is None:
            raise ValueError('keep="val_loss" needs a val_mask.')

        feat, given = self._read(graph, feat, edge_weight)
        train_ids, val_ids = as_split(train_mask, val_mask, len(feat))

        def labelled(ids: Tensor) -> Labelled:
            return class_labels_at(labels, ids.to(feat.device), len(feat), self.n_classes)

        train, validation = labelled(train_ids), None if val_ids is None else labelled(val_ids)
        start = given or nearest_neighbours(feat, self._k, self._symmetric, self._metric)
        candidates = candidate_edges(start, feat, self._candidates, self._symmetric, self._metric)
        if isinstance(self.gnn, GCN):
            norm, feat = "both", compress(feat)
        else:
            norm = find_norm(self.gnn, candidates, feat, self.n_classes)

        objective = Objective(self.gnn, norm, feat, train, self._laplace_options)
        if self._objective == "evidence":
            objective.rehearse(start)

        self._learned.begin(given, start, norm)
        bilevel = Bilevel(
            self._learned,
            BinaryEdges(candidates, self._symmetric, edge_lr, edge_momentum, edge_decay),
            objective,
            self._objective,
            torch.optim.Adam(self.gnn.parameters(), lr, weight_decay=weight_decay),
            schedule,
            validation,
        )
        try:
            with torch.enable_grad():
                return bilevel.run(keep, progress, callback)
        finally:
            self.eval()

    def forward(
        self, graph: dgl.DGLGraph | None, feat: Tensor, edge_weight: Tensor | None = None
    ) -> Tensor:
        """``(N, n_classes)`` logits on the learned graph. Pass the graph that ``fit`` was given."""
        feat = self._read_fitted(graph, feat, edge_weight)
        learned, weights = self._learned.for_network()
        return self.gnn(learned, feat, **weights)

    @torch.no_grad()
    def predict(
        self, graph: dgl.DGLGraph | None, feat: Tensor, edge_weight: Tensor | None = None
    ) -> Tensor:
        """``(N, n_classes)`` class probabilities, without dropout."""
        with eval_mode(self):
            return self(graph, feat, edge_weight).softmax(dim=1)

    def learned_graph(
        self, graph: dgl.DGLGraph | None, feat: Tensor, edge_weight: Tensor | None = None
    ) -> dgl.DGLGraph:
        """The graph that predictions use, with a self-loop a node and ``edata["weight"]``."""
        self._read_fitted(graph, feat, edge_weight)
        learned, weight = self._learned.with_self_loops()
        learned.edata["weight"] = weight
        return learned

    def _read(
        self, graph: dgl.DGLGraph | None, feat: Tensor, edge_weight: Tensor | None
    ) -> tuple[Tensor, Edges | None]:
        feat = as_features(feat, self.in_feats, next(self.gnn.parameters()))
        if graph is None:
            if edge_weight is not None:
                raise ValueError("edge_weight needs a graph, but graph is None.")
            return feat, None
        given = read_edges(graph, feat, edge_weight, self._symmetric)
        # Self-loops and added edges have weight 1, so the given ones average 1 too.
        return feat, given._replace(weight=given.weight / given.weight.mean())

    def _read_fitted(
        self, graph: dgl.DGLGraph | None, feat: Tensor, edge_weight: Tensor | None
    ) -> Tensor:
        feat, given = self._read(graph, feat, edge_weight)
        self._learned.check_same(given, len(feat))
        return feat
