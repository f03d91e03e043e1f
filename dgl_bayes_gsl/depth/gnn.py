"""``DepthGNN``: its options, its Pyro model and guide, and its ``fit``."""

import warnings
from collections.abc import Callable
from typing import Any, Literal

import dgl
import torch
from dgl.dataloading import BlockSampler
from torch import Tensor

from dgl_bayes_gsl import saving, training
from dgl_bayes_gsl.checkpoint import Checkpoint
from dgl_bayes_gsl.depth.fitting import Fit, Schedule, check_agreement, describe
from dgl_bayes_gsl.depth.kernels import KernelFunction
from dgl_bayes_gsl.depth.options import Options
from dgl_bayes_gsl.depth.posterior import Posterior
from dgl_bayes_gsl.distributed import broadcast_parameters
from dgl_bayes_gsl.graph.batches import check_batching
from dgl_bayes_gsl.graph.inputs import as_node_ids, as_split, as_tensor, check_callback
from dgl_bayes_gsl.targets import Target, looks_multilabel, target_for


class DepthGNN(Posterior):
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
        options = Options(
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
        super().__init__(options)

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
        prepared = self._reader.read_for_step(graph, feat, edge_weight)
        ids = torch.arange(prepared.n_nodes)
        if train_mask is not None:
            ids = as_node_ids(train_mask, prepared.n_nodes, "train_mask")
        ids = ids.to(prepared.feat.device)
        if labels is not None:
            target = self._target_of(labels, ids, prepared.n_nodes)
            labels = target.read(labels, ids, prepared.n_nodes, self.options.n_classes).labels
            self.program.multilabel.fill_(target.multilabel)
        logits = self.program.model(prepared, ids, labels)
        return self._reader.fixing_scale(logits, prepared)

    def guide(
        self,
        graph: dgl.DGLGraph,
        feat: Tensor,
        labels: Tensor | None = None,
        train_mask: Tensor | None = None,
        edge_weight: Tensor | None = None,
    ) -> None:
        """The Pyro guide, Equation 6: a Beta for each stick, and masks as in the model."""
        self.program.guide(self._reader.read_for_step(graph, feat, edge_weight))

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
        val_every: int = 1,
        sampler: BlockSampler | None = None,
        batch_size: int | None = None,
        distributed: bool = False,
        checkpoint: saving.FilePath | None = None,
        checkpoint_every: int = 10,
        progress: bool = True,
        callback: Callable[[training.Record], None] | None = None,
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
            epochs: Passes over the training labels; 300 by default. Without a ``sampler``, each is
                one Adam step.
            lr: Adam's learning rate, until it falls to 0 over the last 30 % of the epochs.
            n_particles: Samples a step.
            consistency: The strength of the ``Consistency`` term; 0 for the ELBO alone.
            calibrate: Whether to fit one factor on the logits to the validation labels, if any.
            val_every: The epochs between validations. The last epoch is always validated.
            sampler: One of DGL's block samplers, with a layer for each hop, to train in batches.
            batch_size: The most nodes that a batch computes, on each process; 1,024 by default.
            distributed: Whether the processes of ``torch.distributed`` share the batches. Each must
                make this call with the same data, and all end with the same model.
            checkpoint: A file to write the fit's state to. If it exists, the fit goes on from it.
            checkpoint_every: The epochs between those writes.
            progress: Whether to show a progress bar.
            callback: Called with each epoch's record, while the model is in that epoch's state.

        Returns:
            One flat record an epoch: ``epoch``, ``loss``, ``pi_1`` to ``pi_T``, whether it was
            ``kept`` and, with a ``val_mask``, ``val_loss`` and ``val_accuracy``.
        """
        epochs = 300 if epochs is None else epochs
        schedule = Schedule(epochs, lr, n_particles, consistency, val_every, distributed)
        check_batching(sampler, batch_size, distributed)
        check_callback(callback)
        edges, feat = self._reader.check(graph, feat, edge_weight)
        train_ids, val_ids = as_split(train_mask, val_mask, len(feat))
        target = self._target_of(labels, train_ids, len(feat))
        shape = len(feat), self.options.n_classes
        train = target.read(labels, train_ids.to(feat.device), *shape)
        val = None if val_ids is None else target.read(labels, val_ids.to(feat.device), *shape)

        if distributed:
            broadcast_parameters(self)
        prepared = self._reader.prepare(edges, feat)
        source = self._reader.source(prepared, sampler, batch_size)
        file = None
        if checkpoint is not None:
            facts = describe(source, train, val, schedule) | vars(self.options)
            file = Checkpoint(checkpoint, checkpoint_every, "DepthGNN", facts, distributed)
        if distributed:
            check_agreement(prepared, train, file)

        # Nothing is refused from here on, so the model may change.
        self.scaler.adopt(prepared.scaling)
        self.program.multilabel.fill_(target.multilabel)
        self.program.logit_scale.fill_(1)
        run = Fit(self.program, source, train, val, schedule)
        history = training.train(
            self,
            run,
            name="DepthGNN",
            epochs=epochs,
            progress=progress,
            callback=callback,
            checkpoint=file,
        )
        if calibrate:
            run.calibrate()
        if distributed:
            broadcast_parameters(self)
        return history

    def forward(
        self, graph: dgl.DGLGraph, feat: Tensor, edge_weight: Tensor | None = None
    ) -> Tensor:
        """``(N, n_classes)`` logits, with each mask at its keep probability under the mean of π."""
        inputs = feat, edge_weight
        if torch.is_grad_enabled() and any(getattr(x, "requires_grad", False) for x in inputs):
            warnings.warn("DepthGNN passes no gradient to feat or edge_weight.", stacklevel=1)
        read = self._reader.read_for_step if self.training else self._reader.read
        prepared = read(graph, feat, edge_weight)
        return self._reader.fixing_scale(self.program(prepared), prepared)

    def save(self, path: saving.FilePath) -> None:
        """Write the options and all that was learned to one file, atomically."""
        kernel = "function" if callable(self.options.kernel) else self.options.kernel
        options = vars(self.options) | {"kernel": kernel}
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
            if kernel is not None:
                options["kernel"] = kernel
            return cls(**options)

        return saving.load_model(path, "DepthGNN", build)

    def _target_of(self, labels: Tensor, ids: Tensor, n_nodes: int) -> Target:
        multilabel = self.options.multilabel
        if multilabel is None:
            # A later batch may well hold one label a node.
            shape = n_nodes, self.options.n_classes
            known = bool(self.program.multilabel) and as_tensor(labels, "labels").shape == shape
            multilabel = known or looks_multilabel(labels, ids, *shape)
        return target_for(multilabel)
