"""``DepthGNN``: users' inputs in, the posterior's summaries out."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Literal

import dgl
import torch
from torch import Tensor, nn

from dgl_bayes_gsl import saving, training
from dgl_bayes_gsl.checkpoint import Checkpoint
from dgl_bayes_gsl.consistency import Consistency
from dgl_bayes_gsl.curvature.node_model import eval_mode
from dgl_bayes_gsl.depth import fitting
from dgl_bayes_gsl.depth.kernels import KernelFunction
from dgl_bayes_gsl.depth.masks import count_active_hops
from dgl_bayes_gsl.depth.memo import Memo
from dgl_bayes_gsl.depth.options import Options
from dgl_bayes_gsl.depth.prepared import PreparedGraph, prepare
from dgl_bayes_gsl.depth.program import Program
from dgl_bayes_gsl.graph.edges import Edges, read_undirected
from dgl_bayes_gsl.graph.inputs import (
    as_features,
    as_node_ids,
    as_split,
    check_count,
    check_positive,
    check_range,
)
from dgl_bayes_gsl.graph.scaling import FeatureScaler
from dgl_bayes_gsl.metrics import Uncertainty, uncertainty
from dgl_bayes_gsl.targets import Target, looks_multilabel, target_for


class DepthGNN(nn.Module):
    """A node classifier that infers how many hops it needs.

    Hop l keeps each edge with a probability proportional to π_l = ν_1 ⋯ ν_l, and the sticks ν have
    a Beta posterior ("Edge Importance Inference Towards Neighborhood Aware GNNs"). The graph is
    read as undirected, without repeats, with one self-loop a node.

    Args:
        in_feats: The number of features a node.
        n_classes: The number of classes, or of labels if ``multilabel``.
        truncation: The most hops there can be.
        hop: ``"diffusion"`` spreads a perceptron's class scores and has no weights of its own.
            ``"convolution"`` is the paper's Equation 1.
        hidden: The hidden width.
        alpha: With ``beta``, the sticks' Beta prior. A larger α / (α + β) favours more hops.
        beta: See ``alpha``.
        temperature: The temperature of the relaxed masks.
        kernel: What makes an edge likelier to be kept: ``"rbf"``, ``"polynomial"`` or ``"linear"``
            similarity of its ends; ``"edge_weight"``; a symmetric function from two
            ``(E, in_feats)`` tensors to ``(E,)`` values; or None.
        n_samples: The posterior samples that predictions average over.
        prior_precision: The precision of the weights' Gaussian prior; 0 for none.
        dropout: The dropout rate of the hidden units.
        feature_noise: Whether training adds noise to the features, at a learned rate.
        beta_process: False fixes every π at 1, for the ablation.
        skip: False removes the skip connections, for the ablation.
        multilabel: Whether a node has any number of labels, given as ``(N, n_classes)`` zeros and
            ones. By default the shape of ``labels`` decides.
    """

    def __init__(
        self,
        in_feats: int,
        n_classes: int,
        truncation: int = 10,
        *,
        hop: Literal["diffusion", "convolution"] = "diffusion",
        hidden: int = 64,
        alpha: float = 2.0,
        beta: float = 1.0,
        temperature: float = 0.1,
        kernel: str | KernelFunction | None = "rbf",
        n_samples: int = 32,
        prior_precision: float = 0.3,
        dropout: float = 0.7,
        feature_noise: bool = True,
        beta_process: bool = True,
        skip: bool = True,
        multilabel: bool | None = None,
    ) -> None:
        super().__init__()
        self.options = Options(
            in_feats=in_feats,
            n_classes=n_classes,
            truncation=truncation,
            hop=hop,
            hidden=hidden,
            alpha=alpha,
            beta=beta,
            temperature=temperature,
            kernel=kernel,
            n_samples=n_samples,
            prior_precision=prior_precision,
            dropout=dropout,
            feature_noise=feature_noise,
            beta_process=beta_process,
            skip=skip,
            multilabel=multilabel,
        )
        self.scaler = FeatureScaler(in_feats)
        self.program = Program(self.options)
        self._memo: Memo[PreparedGraph] = Memo()

    def model(
        self,
        graph: dgl.DGLGraph,
        feat: Tensor,
        labels: Tensor | None = None,
        train_mask: Tensor | None = None,
        edge_weight: Tensor | None = None,
    ) -> Tensor:
        """The Pyro model. It returns the ``(N, n_classes)`` logits of its sample.

        Its sites are ``sticks``, ``mask_logits``, ``logits``, ``labels`` and the factor
        ``weight_prior``. ``labels`` covers the nodes under ``train_mask``, or all without one, and
        is sampled if no labels are given. Dropout and noise are on unless the module is in eval
        mode.
        """
        prepared = self._prepare_for_step(graph, feat, edge_weight)
        ids = torch.arange(prepared.n_nodes)
        if train_mask is not None:
            ids = as_node_ids(train_mask, prepared.n_nodes, "train_mask")
        ids = ids.to(prepared.feat.device)
        if labels is not None:
            target = self._target_of(labels, ids, prepared.n_nodes)
            labels = target.read(labels, ids, prepared.n_nodes, self.options.n_classes).labels
            self.program.multilabel.fill_(target.multilabel)
        logits = self.program.model(prepared, ids, labels)
        return self._fixing_scale(logits, graph, feat, edge_weight)

    def guide(
        self,
        graph: dgl.DGLGraph,
        feat: Tensor,
        labels: Tensor | None = None,
        train_mask: Tensor | None = None,
        edge_weight: Tensor | None = None,
    ) -> None:
        """The Pyro guide, Equation 6: a Beta for each stick, and masks as in the model."""
        self.program.guide(self._prepare_for_step(graph, feat, edge_weight))

    def fit(
        self,
        graph: dgl.DGLGraph,
        feat: Tensor,
        labels: Tensor,
        train_mask: Tensor,
        val_mask: Tensor | None = None,
        *,
        edge_weight: Tensor | None = None,
        epochs: int | None = None,
        lr: float = 0.01,
        n_particles: int = 1,
        consistency: float = 1.0,
        calibrate: bool = True,
        progress: bool = True,
        callback: Callable[[training.Record], None] | None = None,
        checkpoint: saving.FilePath | None = None,
        checkpoint_every: int = 10,
    ) -> list[training.Record]:
        """Maximise the ELBO and a ``Consistency`` term, and end in eval mode.

        A second call goes on from the present parameters and feature scale.

        Args:
            graph: A homogeneous graph.
            feat: ``(N, in_feats)`` features.
            labels: ``(N,)`` classes or ``(N, n_classes)`` labels, read only under the masks.
            train_mask: A boolean mask or node ids.
            val_mask: Nodes that choose the epoch to keep, and calibrate the predictions.
            edge_weight: ``(E,)`` weights, none negative; each self-loop weighs 1.
            epochs: Adam steps; 300 by default.
            lr: Adam's learning rate, until it falls to 0 over the last 30 % of the epochs.
            n_particles: Samples a step.
            consistency: The strength of the ``Consistency`` term; 0 for the ELBO alone.
            calibrate: Whether to fit one factor on the logits to the validation labels, if any.
            progress: Whether to show a progress bar.
            callback: Called with each epoch's record, while the model is in that epoch's state.

        Returns:
            One flat record an epoch: ``epoch``, ``loss``, ``pi_1`` to ``pi_T``, whether it was
            ``kept`` and, with a ``val_mask``, ``val_loss`` and ``val_accuracy``.
        """
        epochs = 300 if epochs is None else epochs
        check_count("epochs", epochs)
        check_positive("lr", lr)
        check_count("n_particles", n_particles)
        check_range("consistency", consistency, 0)
        edges, feat = self._read(graph, feat, edge_weight)
        train_ids, val_ids = as_split(train_mask, val_mask, len(feat))
        target = self._target_of(labels, train_ids, len(feat))
        shape = len(feat), self.options.n_classes
        train = target.read(labels, train_ids.to(feat.device), *shape)
        val = None if val_ids is None else target.read(labels, val_ids.to(feat.device), *shape)

        # A kernel can still fail, and the model must not have changed by then.
        scaling = self.scaler.scaling_for(feat)
        prepared = prepare(edges, feat, scaling, self.program.process.kernel)
        file = None
        if checkpoint is not None:
            data = {"graph": edges, "feat": prepared.feat, "labels": (train, val)}
            settings = {
                "epochs": epochs,
                "lr": lr,
                "n_particles": n_particles,
                "consistency": consistency,
            }
            file = Checkpoint(
                checkpoint, checkpoint_every, "DepthGNN", data | settings | vars(self.options)
            )
        self.scaler.adopt(scaling)
        self.program.multilabel.fill_(target.multilabel)
        self.program.logit_scale.fill_(1)

        warm_up = max(1, epochs * n_particles // 2)
        term = Consistency(len(train.ids), consistency, warm_up, target.multilabel)
        run = fitting.FullGraphRun(
            self.program, prepared, train, val, term, epochs, lr, n_particles
        )
        history = training.train(
            self,
            run,
            name="DepthGNN",
            epochs=epochs,
            progress=progress,
            callback=callback,
            checkpoint=file,
        )
        if calibrate and val is not None:
            fitting.calibrate_on(self.program, prepared, val)
        return history

    def forward(
        self, graph: dgl.DGLGraph, feat: Tensor, edge_weight: Tensor | None = None
    ) -> Tensor:
        """``(N, n_classes)`` logits, with each mask at its keep probability under the mean of π."""
        inputs = feat, edge_weight
        if torch.is_grad_enabled() and any(getattr(x, "requires_grad", False) for x in inputs):
            warnings.warn("DepthGNN passes no gradient to feat or edge_weight.", stacklevel=1)
        read = self._prepare_for_step if self.training else self._prepare
        return self._fixing_scale(
            self.program(read(graph, feat, edge_weight)), graph, feat, edge_weight
        )

    def predict(
        self, graph: dgl.DGLGraph, feat: Tensor, edge_weight: Tensor | None = None, *, seed: int = 0
    ) -> Tensor:
        """``(N, n_classes)`` probabilities, averaged over posterior samples (Equation 9).

        Here and below, the samples depend on ``seed`` alone and dropout is off.
        """
        with self._inference(graph, feat, edge_weight) as prepared:
            draws = self.program.draw_logits(prepared, self.options.n_samples, seed)
            total = torch.as_tensor(sum(map(self.program.target.probabilities, draws)))
            return total / self.options.n_samples

    def predict_samples(
        self, graph: dgl.DGLGraph, feat: Tensor, edge_weight: Tensor | None = None, *, seed: int = 0
    ) -> Tensor:
        """The ``(n_samples, N, n_classes)`` probabilities that ``predict`` averages."""
        with self._inference(graph, feat, edge_weight) as prepared:
            draws = self.program.draw_logits(prepared, self.options.n_samples, seed)
            return self.program.target.probabilities(torch.stack(list(draws)))

    def uncertainty(
        self, graph: dgl.DGLGraph, feat: Tensor, edge_weight: Tensor | None = None, *, seed: int = 0
    ) -> Uncertainty:
        """Each node's predictive entropy, and the part of it that is doubt about hops and edges."""
        samples = self.predict_samples(graph, feat, edge_weight, seed=seed)
        return uncertainty(samples, multilabel=self.program.target.multilabel)

    def scope(
        self,
        graph: dgl.DGLGraph,
        feat: Tensor,
        edge_weight: Tensor | None = None,
        *,
        tolerance: float = 0.02,
        seed: int = 0,
    ) -> int:
        """The number of hops that the predictions rest on.

        It is the least number such that switching off all later hops moves ``predict`` by at most
        ``tolerance`` in total variation, averaged over nodes, and over labels if multi-label.
        """
        check_range("tolerance", tolerance, 0, 1)
        with self._inference(graph, feat, edge_weight) as prepared:
            predictions = self.program.predict_by_depth(prepared, self.options.n_samples, seed)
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
        with self._inference(graph, feat, edge_weight) as prepared:
            return self.program.process.edge_probabilities(prepared, *graph.edges())

    def active_hops(
        self, graph: dgl.DGLGraph, feat: Tensor, edge_weight: Tensor | None = None, *, seed: int = 0
    ) -> Tensor:
        """Equation 10 for each of ``n_samples`` samples: the last hop to keep two edges or more.

        Among thousands of edges a few are nearly always drawn, so prefer ``scope``.
        """
        with self._inference(graph, feat, edge_weight) as prepared:
            draws = self.program.process.draw_mask_logits(prepared, self.options.n_samples, seed)
            return torch.tensor([count_active_hops(one[:, : prepared.n_edges]) for one in draws])

    def hop_states(
        self, graph: dgl.DGLGraph, feat: Tensor, edge_weight: Tensor | None = None
    ) -> Tensor:
        """``(truncation + 1, N, width)`` node states in ``forward``, before and after each hop."""
        with self._inference(graph, feat, edge_weight) as prepared:
            network, masks = self.program.network, self.program.process.mean_masks(prepared)
            return torch.stack(list(network.states(prepared, network.encode(prepared), masks)))

    def save(self, path: saving.FilePath) -> None:
        """Write the options and all that was learned to one file, atomically."""
        options = vars(self.options) | (
            {"kernel": "function"} if callable(self.options.kernel) else {}
        )
        saving.save_model(path, "DepthGNN", options, self)

    @classmethod
    def load(cls, path: saving.FilePath, kernel: KernelFunction | None = None) -> "DepthGNN":
        """The saved model, on the CPU and in eval mode. No code in the file is run.

        Args:
            path: A file that ``save`` wrote.
            kernel: The model's kernel, if that was a function of your own.
        """

        def build(options: dict[str, Any]) -> DepthGNN:
            if options["kernel"] == "function" and not callable(kernel):
                raise ValueError(f"{path} has a kernel function of your own. Pass it as kernel.")
            if options["kernel"] != "function" and kernel is not None:
                raise ValueError(f"{path} has kernel={options['kernel']!r}. Pass no kernel.")
            return cls(**options | ({} if kernel is None else {"kernel": kernel}))

        return saving.load_model(path, "DepthGNN", build)

    def _target_of(self, labels: Tensor, ids: Tensor, n_nodes: int) -> Target:
        multilabel = self.options.multilabel
        if multilabel is None:
            # A later batch may well hold one label a node.
            shape = n_nodes, self.options.n_classes
            known = bool(self.program.multilabel) and torch.as_tensor(labels).shape == shape
            multilabel = known or looks_multilabel(labels, ids, *shape)
        return target_for(multilabel)

    def _read(
        self, graph: dgl.DGLGraph, feat: Tensor, edge_weight: Tensor | None
    ) -> tuple[Edges, Tensor]:
        feat = as_features(feat, self.options.in_feats, self.scaler.scale)
        if self.options.kernel == "edge_weight" and edge_weight is None:
            raise ValueError('kernel="edge_weight" needs an edge_weight.')
        return read_undirected(graph, feat, edge_weight), feat

    def _prepare(
        self, graph: dgl.DGLGraph, feat: Tensor, edge_weight: Tensor | None
    ) -> PreparedGraph:
        edges, feat = self._read(graph, feat, edge_weight)
        return prepare(edges, feat, self.scaler.scaling_for(feat), self.program.process.kernel)

    def _prepare_for_step(
        self, graph: dgl.DGLGraph, feat: Tensor, edge_weight: Tensor | None
    ) -> PreparedGraph:
        """Prepare once for all steps on the same inputs."""
        inputs = graph, feat, edge_weight, *self.scaler.buffers()
        return self._memo.get(inputs, lambda: self._prepare(graph, feat, edge_weight))

    def _fixing_scale(
        self, logits: Tensor, graph: dgl.DGLGraph, feat: Tensor, edge_weight: Tensor | None
    ) -> Tensor:
        """Let the first backward pass fix the feature scale, which a mere forward pass must not."""

        def fix(_: Tensor) -> None:
            prepared = self._prepare_for_step(graph, feat, edge_weight)
            self.scaler.adapt(as_features(feat, self.options.in_feats, self.scaler.scale))
            # An unset scaler used these same statistics, so what was prepared still holds.
            self._memo.get((graph, feat, edge_weight, *self.scaler.buffers()), lambda: prepared)

        if logits.requires_grad and not self.scaler.is_set:
            logits.register_hook(fix)
        return logits

    @contextmanager
    def _inference(
        self, graph: dgl.DGLGraph, feat: Tensor, edge_weight: Tensor | None
    ) -> Iterator[PreparedGraph]:
        with torch.no_grad(), eval_mode(self):
            yield self._prepare(graph, feat, edge_weight)
