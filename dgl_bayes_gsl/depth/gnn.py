"""``DepthGNN``: its Pyro model and guide, its ``fit``, and what it reports."""

import functools
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Literal

import pyro
import torch
from torch import Tensor

from dgl_bayes_gsl.checks import check_count, check_range
from dgl_bayes_gsl.curvature.node_model import eval_mode
from dgl_bayes_gsl.data import Batching, FeatureScaler, Graph, Inputs, Sampler, list_edges
from dgl_bayes_gsl.data.positions import with_roles
from dgl_bayes_gsl.data.targets import Targets, as_node_ids, read_labels
from dgl_bayes_gsl.depth.fitting import make_fit
from dgl_bayes_gsl.depth.masks import count_active_hops
from dgl_bayes_gsl.depth.networks import make_network
from dgl_bayes_gsl.depth.options import KernelFunction, LayerMaker, Options, Settings
from dgl_bayes_gsl.depth.prepared import Prepared, prepare
from dgl_bayes_gsl.depth.process import MaskProcess
from dgl_bayes_gsl.depth.sites import emit_params, factor, site_name
from dgl_bayes_gsl.io.archive import FilePath
from dgl_bayes_gsl.likelihoods.base import Uncertainty
from dgl_bayes_gsl.training.fit import Fit, Record
from dgl_bayes_gsl.training.learner import Learner, full_precision
from dgl_bayes_gsl.training.memo import Memo, SameObjects

# More classes need larger logits, so beyond this many the default prior widens.
_PRIOR_PRECISION, _FEW_CLASSES = 0.5, 10


class DepthGNN(Learner[Options]):
    """A model of nodes' targets that infers how many hops it needs.

    Hop l keeps each edge with a probability proportional to π_l = ν_1 ⋯ ν_l, and the sticks ν have
    a Beta posterior ("Edge Importance Inference Towards Neighborhood Aware GNNs"). The graph is
    read as undirected, without repeats, with one self-loop a node.

    Samples depend on ``seed`` alone, and dropout is off in them. With a ``sampler``, a method
    computes ``batch_size`` nodes at a time; with full neighbourhoods the result is the same, as
    masks depend on the seed, hop and edge alone, and degrees and the kernel's mean on the whole
    graph. Beyond 16,384 edges that mean is then a histogram's, good to a millionth.

    Example:
        >>> import torch
        >>> from dgl_bayes_gsl import DepthGNN
        >>> graph, labels = torch.tensor([[0, 1, 2, 3], [2, 3, 0, 1]]), torch.tensor([0, 1, 0, 1])
        >>> model, feat = DepthGNN(in_feats=2, n_classes=2), torch.eye(2)[labels]
        >>> history = model.fit(graph, feat, labels, [0, 1], epochs=30, progress=False)
        >>> model.predict(graph, feat).argmax(dim=1).tolist()
        [0, 1, 0, 1]
        >>> hops = model.scope(graph, feat)

    Args:
        in_feats: The number of features a node, or 0 if ``feat`` will be None.
        n_classes: The number of classes, labels or values a node.
        truncation: The most hops there can be.
        hop: ``"diffusion"`` spreads a perceptron's class scores and has no weights of its own.
            ``"convolution"`` is the paper's Equation 1. For DGL or PyG layers of your own, pass
            a function of the width, such as ``lambda width: SAGEConv(width, width, "mean")``. A hop
            then adds ``relu(layer(masked graph, h)) / √truncation``, and a ``sampler`` is refused.
        hidden: The hidden width.
        alpha: With ``beta``, the sticks' Beta prior (2, 1). A larger α / (α + β) favours more hops.
        beta: Unless you set either, ``fit`` first updates that prior with a linear model's
            leave-one-out likelihood, if ``hop`` is ``"diffusion"``.
        temperature: The temperature of the relaxed masks.
        kernel: What makes an edge between u and v likelier to be kept: ``"rbf"``; ``"polynomial"``,
            ``(u·v)^n`` with n learned between 0 and 4; ``"linear"``, ``u·v``, which suits counts,
            but would never keep half the edges of dense features, as those are centred;
            ``"edge_weight"``, which then stays out of Â; a symmetric function from two
            ``(E, in_feats)`` tensors of unscaled features to ``(E,)`` values; or None.
        n_samples: The posterior samples that predictions average over.
        prior_precision: The precision of the weights' Gaussian prior, or 0 for none (0.5, or less
            beyond 10 classes; for regression 3).
        dropout: The dropout rate of the hidden units (0.7; for regression 0.1).
        feature_noise: Whether training adds noise to the features, at a learned rate (True,
            except for regression).
        beta_process: False fixes every π at 1, for the ablation.
        skip: False removes the skip connections, for the ablation.
        likelihood: ``"classification"``, ``"multilabel"`` for any number of labels a node, or
            ``"regression"``. By default the shape of ``labels`` decides between the first two.
        name: What the names of its Pyro sites, plates and parameters start with, as in
            ``name/sticks``, so that several models fit in one program.
    """

    _name = "DepthGNN"

    def __init__(
        self,
        in_feats: int,
        n_classes: int,
        truncation: int = 10,
        *,
        hop: Literal["diffusion", "convolution"] | LayerMaker = "diffusion",
        hidden: int = 64,
        alpha: float | None = None,
        beta: float | None = None,
        temperature: float = 0.1,
        kernel: str | KernelFunction | None = "rbf",
        n_samples: int = 32,
        prior_precision: float | None = None,
        dropout: float | None = None,
        feature_noise: bool | None = None,
        beta_process: bool = True,
        skip: bool = True,
        likelihood: str | None = None,
        name: str | None = None,
    ) -> None:
        check_count("n_classes", n_classes)
        precision = _PRIOR_PRECISION * min(1, _FEW_CLASSES / int(n_classes))
        super().__init__(Options.of(DepthGNN.__init__, locals(), prior_precision=precision))

    @full_precision
    def model(
        self,
        graph: Any,
        feat: Any,
        labels: Tensor | None = None,
        train_mask: Tensor | None = None,
        edge_weight: Tensor | None = None,
    ) -> Tensor:
        """The Pyro model. It returns the ``(N, n_classes)`` logits, or values, of its sample.

        Gradients reach ``feat``. Dropout and noise are on unless the module is in eval mode. The
        sites follow; if the model has a ``name``, theirs start with it and a slash.

        - ``sticks``, in the plate ``hops``: ν, as ``(T, 1)``.
        - ``mask_logits``, in ``hops`` and ``edges``: one for each undirected edge, sorted by its
          ends, then with ``hop="convolution"`` one for each self-loop.
        - ``logits``, in ``nodes``: the network's output, deterministic.
        - ``labels``, in ``labelled_nodes``: those under ``train_mask``, or all without one. It is
          sampled if no labels are given.
        - ``weight_prior``: a factor, the log prior of the point estimates.
        """
        prepared, likelihood = self._for_step(graph, feat, edge_weight), self.likelihood
        seen = None
        n_nodes, everyone = len(prepared.feat), torch.arange(len(prepared.feat))
        ids = everyone if train_mask is None else as_node_ids(train_mask, n_nodes, "train_mask")
        if labels is not None:
            _, likelihood = seen = self._likelihood_for(labels, ids, n_nodes)
            labels = read_labels(labels, ids, n_nodes, likelihood).labels
            likelihood.adapt(labels)

        process, named = self.process, functools.partial(site_name, self.options.name)
        emit_params(self.network, named("network"))
        emit_params(process.kernel, named("process.kernel"))
        factor(named("weight_prior"), self.network.log_prior())
        masks = process.sample_sites(process.importances(prepared)[0], process.sticks.prior())
        outputs = self.likelihood(self.network.each_particle(prepared, masks.sigmoid()))
        logits = likelihood.in_target_units(outputs)
        with pyro.plate(named("nodes"), n_nodes, dim=-1):
            pyro.deterministic(named("logits"), logits, event_dim=1)
        with pyro.plate(named("labelled_nodes"), len(ids), dim=-1):
            chosen = outputs.index_select(-2, ids.to(logits.device))
            pyro.sample(
                named("labels"), likelihood.distribution(chosen, pyro.distributions), obs=labels
            )
        self._settle_on_backward(outputs, prepared, seen)
        return logits

    @full_precision
    def guide(
        self,
        graph: Any,
        feat: Any,
        labels: Tensor | None = None,
        train_mask: Tensor | None = None,
        edge_weight: Tensor | None = None,
    ) -> None:
        """The Pyro guide, Equation 6: a Beta for each stick, and masks as in the model."""
        with torch.no_grad():  # The guide reads the features only through the kernel.
            prepared, process = self._for_step(graph, feat, edge_weight), self.process
        emit_params(process, site_name(self.options.name, "process"))
        process.sample_sites(process.importances(prepared)[0], process.sticks.posterior())

    def fit(
        self,
        graph: Any,
        feat: Any,
        labels: Tensor,
        train_mask: Tensor,
        val_mask: Tensor | None = None,
        *,
        edge_weight: Tensor | None = None,
        sample_weight: Any = None,
        class_weight: Any = None,
        epochs: int | None = None,
        lr: float = 0.01,
        n_particles: int = 1,
        consistency: float = 1.0,
        calibrate: bool = True,
        val_every: int = 1,
        sampler: Sampler | None = None,
        batch_size: int | None = None,
        distributed: bool = False,
        checkpoint: FilePath | None = None,
        checkpoint_every: int = 10,
        progress: bool = True,
        callback: Callable[[Record], None] | None = None,
    ) -> list[Record]:
        """Maximise the ELBO and a ``Consistency`` term, and end in eval mode.

        A second call goes on from the present parameters and feature scale.

        Args:
            graph: Any kind of graph.
            feat: ``(N, in_feats)`` features, or None to describe nodes by the graph alone.
            labels: ``(N,)`` classes, or ``(N, n_classes)`` flags or values; read under the masks.
            train_mask: A boolean mask or node ids.
            val_mask: Nodes that choose the epoch to keep, and calibrate the predictions.
            edge_weight: ``(E,)`` weights, none negative; each self-loop weighs their median.
            sample_weight: ``(N,)`` weights of the labels, of which only the ratios matter.
            class_weight: A weight for each class, as a list or a dict, or ``"balanced"``.
            epochs: Passes over the training labels; 300 by default. Without a ``sampler``, each is
                one Adam step.
            lr: Adam's learning rate, until it falls to 0 over the last 30 % of the epochs.
            n_particles: Samples a step.
            consistency: The strength of the ``Consistency`` term; 0 for the ELBO alone.
            calibrate: Whether to rescale the logits, or a regression's noise. It is fitted to any
                validation labels, and otherwise estimated.
            val_every: The epochs between validations. The last epoch is always validated.
            sampler: One fan-out a hop, or one of DGL's block samplers, to train in batches.
            batch_size: The most nodes that a batch computes, on each process; 1,024 by default.
            distributed: Whether the processes of ``torch.distributed`` share the batches. Each must
                make this call with the same data, and all end with the same model.
            checkpoint: A file to write the fit's state to. If it exists, the fit goes on from it.
            checkpoint_every: The epochs between those writes.
            progress: Whether to show a progress bar.
            callback: Called with each epoch's record, while the model is in that epoch's state.

        Returns:
            One flat record an epoch: ``epoch``, ``loss``, ``pi_1`` to ``pi_T``, whether it was
            ``kept`` and, with a ``val_mask``, ``val_loss`` and ``val_accuracy`` or ``val_r2``.
        """
        return self._fit(Settings.of(DepthGNN.fit, locals()), locals())

    @full_precision
    def forward(self, graph: Any, feat: Any, edge_weight: Tensor | None = None) -> Tensor:
        """``(N, n_classes)`` logits or values, with each mask at its mean keep probability."""
        if _needs_gradient(edge_weight):
            warnings.warn("DepthGNN passes no gradient to edge_weight.", stacklevel=1)
        prepared = (self._for_step if self.training else self._prepared)(graph, feat, edge_weight)
        outputs = self.network(prepared, self.process.mean_masks(prepared))
        self._settle_on_backward(outputs, prepared)
        return self.likelihood.in_target_units(self.likelihood(prepared.scaled(outputs)))

    def predict(
        self,
        graph: Any,
        feat: Any,
        edge_weight: Tensor | None = None,
        *,
        seed: int = 0,
        sampler: Sampler | None = None,
        batch_size: int | None = None,
    ) -> Tensor:
        """``(N, n_classes)`` probabilities or values, averaged over samples (Equation 9)."""
        totals = []
        with self._inference(graph, feat, edge_weight) as prepared:
            for part, rows in prepared.batches(None, self._batching(sampler, batch_size), seed):
                draws = map(self._predictions, self._draws(part, rows, seed))
                totals.append(functools.reduce(Tensor.add_, draws))
        return torch.cat(totals) / self.options.n_samples

    def predict_samples(
        self,
        graph: Any,
        feat: Any,
        edge_weight: Tensor | None = None,
        *,
        seed: int = 0,
        sampler: Sampler | None = None,
        batch_size: int | None = None,
    ) -> Tensor:
        """The ``(n_samples, N, n_classes)`` samples that ``predict`` averages."""
        with self._inference(graph, feat, edge_weight) as prepared:
            batching = self._batching(sampler, batch_size)
            return self._predictions(self._sample_outputs(prepared, None, batching, seed))

    def uncertainty(
        self,
        graph: Any,
        feat: Any,
        edge_weight: Tensor | None = None,
        *,
        seed: int = 0,
        sampler: Sampler | None = None,
        batch_size: int | None = None,
    ) -> Uncertainty:
        """Each node's predictive entropy, and the part of it that is doubt about hops and edges.

        For regression the result also has ``std``, in the targets' units.
        """
        with self._inference(graph, feat, edge_weight) as prepared:
            batching = self._batching(sampler, batch_size)

            def of_nodes(ids: Tensor) -> Uncertainty:
                draws = self._sample_outputs(prepared, ids, batching, seed)
                for draw in draws:
                    draw.copy_(self.likelihood(draw))
                return self.likelihood.uncertainty(draws)

            return self._uncertainty(len(prepared.feat), self.options.n_samples, of_nodes)

    def scope(
        self,
        graph: Any,
        feat: Any,
        edge_weight: Tensor | None = None,
        *,
        tolerance: float = 0.02,
        seed: int = 0,
        sampler: Sampler | None = None,
        batch_size: int | None = None,
    ) -> int:
        """The number of hops that the predictions rest on.

        It is the least number such that switching off all later hops moves ``predict`` by at most
        ``tolerance`` in total variation, averaged over nodes, and over labels if multi-label.
        For regression the move is measured in standard deviations of the predictions.
        """
        check_range("tolerance", tolerance, 0, 1)
        with self._inference(graph, feat, edge_weight) as prepared:
            batches = prepared.batches(None, self._batching(sampler, batch_size), seed)
            predictions = torch.cat([self._by_depth(*batch, seed) for batch in batches], dim=1)
        moves = self.likelihood.distance(predictions, predictions[-1]).mean(dim=1)
        return int((moves <= tolerance).nonzero()[0])

    @torch.no_grad()
    def hop_probabilities(self) -> Tensor:
        """``(truncation,)`` posterior mean of π."""
        return self.process.mean_hop_probabilities().flatten().to(self._like)

    @torch.no_grad()
    def hop_intervals(self, level: float = 0.9) -> tuple[Tensor, Tensor]:
        """The ``(truncation,)`` lower and upper ends of π's central credible intervals."""
        lower, upper = self.process.hop_intervals(level).to(self._like)
        return lower, upper

    def edge_probabilities(
        self, graph: Any, feat: Any, edge_weight: Tensor | None = None
    ) -> Tensor:
        """``(truncation, E)`` posterior probability that each hop keeps each edge of ``graph``."""
        with self._inference(graph, feat, edge_weight) as prepared:
            listed = list_edges(graph, len(prepared.feat)).to(prepared.feat.device)
            return self.process.edge_probabilities(prepared, listed)

    def active_hops(
        self, graph: Any, feat: Any, edge_weight: Tensor | None = None, *, seed: int = 0
    ) -> Tensor:
        """Equation 10 for each of ``n_samples`` samples: the last hop to keep two edges or more.

        Among thousands of edges a few are nearly always drawn, so prefer ``scope``.
        """
        with self._inference(graph, feat, edge_weight) as prepared:
            draws = self.process.posterior_masks(prepared, seed)
            of_edges = ((mask[: prepared.edges.n_edges] for mask in masks) for masks in draws)
            return prepared.edges.src.new_tensor([count_active_hops(masks) for masks in of_edges])

    def hop_states(self, graph: Any, feat: Any, edge_weight: Tensor | None = None) -> Tensor:
        """``(truncation + 1, N, width)`` node states in ``forward``, before and after each hop."""
        with self._inference(graph, feat, edge_weight) as prepared:
            first, masks = self.network.encode(prepared), self.process.mean_masks(prepared)
            return torch.stack(
                [*map(self.network.shown, self.network.states(prepared, first, masks))]
            )

    @classmethod
    def load(
        cls, path: FilePath, kernel: KernelFunction | None = None, hop: LayerMaker | None = None
    ) -> "DepthGNN":
        """The saved model, on the CPU and in eval mode. No code in the file is run.

        Args:
            path: A file that ``save`` wrote.
            kernel: The model's kernel, if that was a function of your own.
            hop: The function that made its layers, if they were your own.
        """
        return cls._load(path, kernel=kernel, hop=hop)

    def _build(self) -> None:
        self.scaler = FeatureScaler(self.options.n_inputs, is_idle=self.options.in_feats == 0)
        self.network = make_network(self.options)
        self.process = MaskProcess(self.options, self.network.masks_self_loops)
        # The input of a training loop's steps, and whether it was scaled by its own features.
        self._recent: Memo[tuple[Prepared, bool]] = Memo()

    @property
    def _is_fitted(self) -> bool:
        return bool(self.scaler.is_set)

    def _edges(self, listed: Graph) -> Graph:
        if self.options.kernel == "edge_weight" and not listed.is_weighted:
            raise ValueError('kernel="edge_weight" needs an edge_weight.')
        return listed.undirected()

    def _begin(self, inputs: Inputs, targets: Targets, settings: Settings) -> Fit:
        self._batching(settings.sampler, settings.batch_size)
        prepared = self._prepare(inputs)
        if callable(self.options.hop):  # A layer that cannot be a hop is refused before any work.
            with torch.no_grad(), eval_mode(self):
                self.network(prepared, self.process.mean_masks(prepared))
        self.scaler.adopt(prepared.scaling)
        return make_fit(self, prepared, targets, settings)

    def _prepare(self, inputs: Inputs) -> Prepared:
        if self.options.weighs_by_median:
            inputs = inputs._replace(graph=inputs.graph.in_median_units())
        if inputs.feat.shape[1] < self.options.n_inputs:
            inputs = inputs._replace(feat=with_roles(*inputs))
        scaling = self.scaler.scaling_for(inputs.feat.detach())
        return prepare(inputs, scaling, self.process.kernel, self.options.truncation)

    def _prepared(self, graph: Any, feat: Any, edge_weight: Any) -> Prepared:
        listed, checked = self._read(graph, feat, edge_weight)
        if _needs_gradient(feat):
            checked = feat.to_dense().to(checked.device, checked.dtype)
        inputs = self._completed(Inputs(self._edges(listed), checked))
        prepared = self._prepare(inputs)
        if self.training or self.known_rows.is_empty:
            return prepared

        def outputs_of(ids: Tensor) -> Tensor:
            return self.network(prepared, self.process.mean_masks(prepared))[ids]

        factors = self._node_factors(self._fingerprints(inputs.feat.detach()), outputs_of)
        return replace(prepared, factors=factors) if (factors != 1).any() else prepared

    def _for_step(self, graph: Any, feat: Any, edge_weight: Any) -> Prepared:
        """``_prepared``, once for all steps on the same inputs, unless they need a gradient."""
        if _needs_gradient(feat):
            return self._prepared(graph, feat, edge_weight)
        prepared, _ = self._recent.get(
            (SameObjects(graph, feat, edge_weight), self._like.dtype, self._like.device),
            lambda: (self._prepared(graph, feat, edge_weight), not self._is_fitted),
            lambda entry: self.scaler.holds(entry[0].scaling) if self._is_fitted else entry[1],
        )
        return prepared

    def _settle_on_backward(self, outputs: Tensor, graph: Prepared, seen: Any = None) -> None:
        """Only training may fix the features' scale, or take up a likelihood that was ``seen``."""

        def settle(_: Tensor) -> None:
            if not self._is_fitted:
                self.scaler.adopt(graph.scaling)
                if not self.options.in_feats:
                    self.positions.adapt(graph.edges)
            if seen is not None:
                self._adopt(*seen)

        if outputs.requires_grad:
            outputs.register_hook(settle)

    @contextmanager
    def _inference(self, graph: Any, feat: Any, edge_weight: Any) -> Iterator[Prepared]:
        with (
            torch.no_grad(),
            eval_mode(self),
            torch.autocast(self._like.device.type, enabled=False),
        ):
            yield self._prepared(graph, feat, edge_weight)

    def _batching(self, sampler: Sampler, batch_size: int | None) -> Batching:
        if sampler is not None and callable(self.options.hop):
            raise ValueError(
                "A DepthGNN with layers of your own takes no sampler. Run it on the whole graph, "
                'or use hop="diffusion" or hop="convolution".'
            )
        batching = Batching(sampler, batch_size)
        batching.check_hops(self.options.truncation)
        return batching

    def _predictions(self, outputs: Tensor) -> Tensor:
        return self.likelihood.predict(self.likelihood(outputs))

    def _draws(self, graph: Prepared, rows: Tensor | slice, seed: int) -> Iterator[Tensor]:
        state = self.network.encode(graph)
        for masks in self.process.posterior_masks(graph, seed):
            yield graph.scaled(self.network(graph, masks, state))[rows]

    def _sample_outputs(
        self, graph: Prepared, ids: Tensor | None, batching: Batching, seed: int
    ) -> Tensor:
        """``(n_samples, n, C)`` uncalibrated posterior draws at the nodes ``ids``, or at all."""
        draws = (self._draws(*batch, seed) for batch in graph.batches(ids, batching, seed))
        return torch.cat([torch.stack(list(outputs)) for outputs in draws], dim=1)

    def _by_depth(self, graph: Prepared, rows: Tensor | slice, seed: int) -> Tensor:
        """``(T + 1, n, C)`` predictions with the hops after 0, 1, ..., T switched off."""
        first, options = self.network.encode(graph), self.options
        total = first.new_zeros(options.truncation + 1, len(first[rows]), options.n_classes)
        for masks in self.process.posterior_masks(graph, seed):
            for depth, state in enumerate(self.network.states(graph, first, masks)):
                outputs = self.network.decode(self.network.without_hops(depth, graph, state))
                total[depth] += self._predictions(graph.scaled(outputs)[rows])
        return total / options.n_samples


def _needs_gradient(value: Any) -> bool:
    return torch.is_grad_enabled() and isinstance(value, Tensor) and value.requires_grad
