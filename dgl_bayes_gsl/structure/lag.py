"""LAG, the user's handle on structure learning."""

import copy
from collections.abc import Callable
from typing import Any, Literal

import dgl
from dgl.dataloading import BlockSampler
from laplace.curvature import CurvatureInterface
from torch import Tensor, nn

from dgl_bayes_gsl import saving, training
from dgl_bayes_gsl.checkpoint import Checkpoint, check_same_epoch
from dgl_bayes_gsl.distributed import broadcast_parameters, check_same
from dgl_bayes_gsl.graph.batches import count_blocks, sampler_settings
from dgl_bayes_gsl.graph.candidates import CandidateChoice, CandidateFunction
from dgl_bayes_gsl.graph.inputs import Labelled, as_split, check_callback, class_labels_at
from dgl_bayes_gsl.structure import files
from dgl_bayes_gsl.structure.base import Given
from dgl_bayes_gsl.structure.bilevel import Bilevel
from dgl_bayes_gsl.structure.find_norm import find_norm
from dgl_bayes_gsl.structure.network import Network, layer_norms_frozen
from dgl_bayes_gsl.structure.objective import Objective
from dgl_bayes_gsl.structure.options import Options
from dgl_bayes_gsl.structure.predictor import Predictor
from dgl_bayes_gsl.structure.settings import Settings


class LAG(Predictor):
    """A node classifier that learns its graph by maximising the Laplace evidence.

    After Yang, Möllenhoff, Kawarabayashi and Khan, "Learning Graph Structure for GNNs via Marginal
    Likelihood". Where two defaults are named, the first is for scored and the second for binary
    edges.

    Args:
        in_feats: The number of features a node.
        n_classes: The number of classes.
        gnn: Your own network, called as ``gnn(graph, feat, edge_weight=w)`` and trained in place.
        edges: ``"scored"``: a small scorer weighs every candidate edge, on any graph.
            ``"binary"``: each is on or off, on one graph, as in the paper.
        candidates: What may be added to the given edges: this many nearest neighbours of each
            node (10, 5), ``"all"`` for every pair, the edges of a graph, or a function from
            ``(graph, feat)`` to such a graph.
        scorer: Your own module from ``structure.Pairs`` to one logit a pair. If it has a
            ``log_prior()``, that joins the evidence.
        symmetric: Whether the graph is undirected. If so, an edge listed one way counts both ways.
        metric: scikit-learn's name for the distance between nearest neighbours.
        hidden: The built-in network's width (32, 64).
        dropout: Its dropout rate.
        hops: Scored: the hops over which it spreads class scores (4).
        residual: Binary: whether it adds a linear map of the input to its first layer.
        layer_norm: Binary: whether it normalises its first layer.
        k: Binary: the nearest neighbours a node starts with when there is no graph (3).
        objective: ``"evidence"``, or ``"likelihood"`` for the ablation that uses no curvature.
        prior_precision: As in ``log_evidence`` (0.1, 1), like the three below.
        hessian_structure: The structure of the curvature.
        backend: ``curvature.GraphProbes`` for scored edges under ``"diag"``, else ``GraphGGN``.
        backend_kwargs: Its options.
    """

    def __init__(
        self,
        in_feats: int,
        n_classes: int,
        gnn: nn.Module | None = None,
        edges: Literal["scored", "binary"] = "scored",
        *,
        candidates: CandidateChoice | CandidateFunction | None = None,
        scorer: nn.Module | None = None,
        symmetric: bool = True,
        metric: str = "cosine",
        hidden: int | None = None,
        dropout: float = 0.5,
        hops: int | None = None,
        residual: bool = False,
        layer_norm: bool = False,
        k: int | None = None,
        objective: Literal["evidence", "likelihood"] = "evidence",
        prior_precision: float | None = None,
        hessian_structure: str = "diag",
        backend: type[CurvatureInterface] | None = None,
        backend_kwargs: dict[str, Any] | None = None,
    ) -> None:
        options = Options.of(
            edges,
            in_feats=in_feats,
            n_classes=n_classes,
            candidates=candidates,
            symmetric=symmetric,
            metric=metric,
            hidden=hidden,
            dropout=dropout,
            hops=hops,
            residual=residual,
            layer_norm=layer_norm,
            k=k,
            objective=objective,
            prior_precision=prior_precision,
            hessian_structure=hessian_structure,
            backend=backend,
            backend_kwargs=backend_kwargs,
        )
        super().__init__(options, gnn, scorer)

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
        lr: float | None = None,
        weight_decay: float | None = None,
        consistency: float | None = None,
        burn_in: int | None = None,
        cut_off: int | None = None,
        update_every: int | None = None,
        steps: int | None = None,
        edge_lr: float | None = None,
        edge_momentum: float | None = None,
        edge_decay: float | None = None,
        keep: Literal["last", "objective", "val_loss"] | None = None,
        calibrate: bool | None = None,
        sampler: BlockSampler | None = None,
        batch_size: int | None = None,
        distributed: bool = False,
        checkpoint: saving.FilePath | None = None,
        checkpoint_every: int = 10,
        progress: bool = True,
        callback: Callable[[training.Record], None] | None = None,
    ) -> list[training.Record]:
        """Learn the network and the graph, and end in eval mode.

        A second call goes on from the present network and scorer; binary edges start afresh.

        Args:
            graph: The graph to start from, or None to start from nearest neighbours.
            feat: ``(N, in_feats)`` features.
            labels: ``(N,)`` classes, read only under the masks.
            train_mask: A boolean mask or node ids.
            val_mask: Nodes to report validation figures on, and to calibrate with.
            edge_weight: ``(E,)`` strengths of the edges of ``graph``; only their ratios matter.
            epochs: Passes over the training labels (150, 200). Without a ``sampler``, each is one
                Adam step.
            lr: Adam's learning rate (0.02, which falls to 0 at the end; 0.01).
            weight_decay: Beside the mean cross-entropy (``prior_precision`` over the number of
                labels, 5e-4).
            consistency: The strength of the network's ``Consistency`` term (2, 0).
            burn_in: No graph update comes before this epoch (the paper's B; 10, or a tenth of
                fewer than 100 epochs).
            cut_off: Nor after this one (C; 80 % of the epochs, all).
            update_every: Epochs between graph updates (F; 3, 20, and less in a short fit).
            steps: Steps in each update (K; 1, 10).
            edge_lr: Adam's learning rate for the scorer (0.2), or the length of a step (γ; 1).
            edge_momentum: Binary: the steps' momentum (0.9).
            edge_decay: Binary: weight decay on the edges' scores (5e-4).
            keep: The epoch to end with: the last, or the best after burn-in by the objective or by
                the validation loss (``"last"``, ``"objective"``).
            calibrate: Whether to rescale the logits so that the probabilities are calibrated
                (True, False). Without a ``val_mask`` this needs the built-in scored network.
            sampler: One of DGL's block samplers, with one block a layer or hop, to fit in batches.
            batch_size: The most nodes that a batch computes, on each process; 1,024 by default.
            distributed: Whether the processes of ``torch.distributed`` share the batches. Each must
                make this call with the same data, and all end with the same model.
            checkpoint: A file to write the fit's state to. If it exists, the fit goes on from it.
            checkpoint_every: The epochs between those writes.
            progress: Whether to show a progress bar.
            callback: Called with each epoch's record, while the model is in that epoch's state.

        Returns:
            One flat record an epoch: ``epoch``, ``loss``, ``evidence`` (NaN where not measured),
            the ``probes`` behind it (0 if exact), ``edges_added``, ``edges_removed``, whether it
            was ``kept`` and, with a ``val_mask``, ``val_loss`` and ``val_accuracy``.
        """
        settings = Settings.of(
            self.options.edges,
            epochs=epochs,
            lr=lr,
            weight_decay=weight_decay,
            consistency=consistency,
            burn_in=burn_in,
            cut_off=cut_off,
            update_every=update_every,
            steps=steps,
            edge_lr=edge_lr,
            edge_momentum=edge_momentum,
            edge_decay=edge_decay,
            keep=keep,
            calibrate=calibrate,
            sampler=sampler,
            batch_size=batch_size,
            distributed=distributed,
        )
        check_callback(callback)
        if keep == "val_loss" and val_mask is None:
            raise ValueError('keep="val_loss" needs a val_mask.')
        if distributed and self.options.objective != "evidence":
            raise ValueError('distributed=True needs objective="evidence".')
        given = self._read(graph, feat, edge_weight)
        train, validation = self._read_labels(given, labels, train_mask, val_mask)
        file = None
        if checkpoint is not None:
            facts = self._describe(given, train, validation, settings)
            file = Checkpoint(checkpoint, checkpoint_every, "LAG", facts, distributed)
        if distributed:
            check_same("the labels", list(train), train.ids.device)
            check_same_epoch(file, train.ids.device)

        before, was_fitted = copy.deepcopy(self.state_dict()), bool(self.facts.any())
        try:
            run, network = self._begin(given, train, validation, settings)
        except BaseException:
            self.load_state_dict(before)
            raise
        history = training.train(
            self,
            run,
            name="LAG",
            epochs=settings.epochs,
            progress=progress,
            callback=callback,
            checkpoint=file,
            before=before if was_fitted else None,
        )
        del run
        self._finish(network, given, train, validation, settings)
        return history

    def save(self, path: saving.FilePath) -> None:
        """Write the options and all that was learned to one file, atomically."""
        saving.save_model(path, "LAG", files.to_saved(self.options, self._own_parts), self)

    @classmethod
    def load(
        cls,
        path: saving.FilePath,
        gnn: nn.Module | None = None,
        *,
        scorer: nn.Module | None = None,
        candidates: CandidateFunction | None = None,
        backend: type[CurvatureInterface] | None = None,
    ) -> "LAG":
        """The saved model, on the CPU and in eval mode. No code in the file is run.

        Args:
            path: A file that ``save`` wrote.
            gnn: A network built like the saved one, if that was your own. It gets the weights.
            scorer: The same for a scorer of your own.
            candidates: The model's candidates, if they were a function.
            backend: Its backend, if that was your own.
        """
        parts = {"gnn": gnn, "scorer": scorer, "candidates": candidates, "backend": backend}
        return saving.load_model(path, "LAG", lambda saved: cls(**files.from_saved(saved, parts)))

    def _read_labels(
        self, given: Given, labels: Tensor, train_mask: Tensor, val_mask: Tensor | None
    ) -> tuple[Labelled, Labelled | None]:
        shape = len(given.feat), self.options.n_classes
        train_ids, val_ids = as_split(train_mask, val_mask, len(given.feat))
        train = class_labels_at(labels, train_ids.to(given.feat.device), *shape)
        if val_ids is None:
            return train, None
        return train, class_labels_at(labels, val_ids.to(given.feat.device), *shape)

    def _describe(
        self, given: Given, train: Labelled, validation: Labelled | None, settings: Settings
    ) -> dict[str, Any]:
        """What a checkpoint of this fit depends on."""
        function = self.options.candidates if callable(self.options.candidates) else None
        return {
            **files.to_saved(self.options, self._own_parts),
            **vars(settings),
            "gnn or scorer": (self.gnn, self.structure),
            "candidates or backend": (function, self.options.backend),
            "sampler": settings.sampler and sampler_settings(settings.sampler),
            "graph or edge_weight": (given.edges, given.parts),
            "feat": given.feat,
            "labels or masks": (train, validation),
        }

    def _begin(
        self, given: Given, train: Labelled, validation: Labelled | None, settings: Settings
    ) -> tuple[Bilevel, Network]:
        """Set a fit up, and meet any refusal of the network or the backend."""
        n_blocks = 0 if settings.sampler is None else count_blocks(settings.sampler)
        if "gnn" in self._own_parts:
            norm = find_norm(self.gnn, given.feat, self.options.n_classes, n_blocks)
        else:
            norm = "normalised" if settings.is_scored else "both"
        network = self._network(norm, settings.sampler, settings.batch_size)
        if settings.distributed:
            broadcast_parameters(nn.ParameterList(self.parameters()))
        self.structure.eval()
        edges = self.structure.begin(given, settings)
        graph, weight, feat = edges.current()
        objective = Objective(network, feat, train, self.options, settings.distributed)
        with layer_norms_frozen(self.gnn):
            objective.rehearse(graph, weight)
        self._note_fit(given, norm, n_blocks)
        return Bilevel(edges, objective, validation, settings), network
