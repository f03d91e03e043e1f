"""LAG, the user's handle on structure learning."""

import warnings
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn

from dgl_bayes_gsl.checks import check_count, check_range
from dgl_bayes_gsl.curvature.cost import check_full_fits
from dgl_bayes_gsl.curvature.node_model import eval_mode
from dgl_bayes_gsl.data import Batching, Graph, Inputs, Sampler, Targets, edge_tables
from dgl_bayes_gsl.data.adapters.attributes import without_edge_data
from dgl_bayes_gsl.io.archive import FilePath
from dgl_bayes_gsl.likelihoods.base import Uncertainty
from dgl_bayes_gsl.structure import edge_columns, reports
from dgl_bayes_gsl.structure.base import Structure
from dgl_bayes_gsl.structure.binary import BinaryGraph
from dgl_bayes_gsl.structure.diffusion import DiffusionNet
from dgl_bayes_gsl.structure.find_route import find_route
from dgl_bayes_gsl.structure.gcn import GCN
from dgl_bayes_gsl.structure.network import ROUTES, Network
from dgl_bayes_gsl.structure.options import Options, Settings
from dgl_bayes_gsl.structure.posterior import draw_outputs
from dgl_bayes_gsl.structure.scored import ScoredGraph
from dgl_bayes_gsl.training.fit import Fit, Record
from dgl_bayes_gsl.training.learner import Learner, full_precision

# The built-in network and the learned graph, for each kind of edges.
_PARTS = {"scored": (DiffusionNet, ScoredGraph), "binary": (GCN, BinaryGraph)}


class _Facts(NamedTuple):
    """Of the last fit. ``n_blocks`` is 0 if it had no sampler."""

    is_fitted: int
    had_graph: int
    route: int
    n_blocks: int


class LAG(Learner[Options]):
    """A model of nodes' targets that learns its graph by maximising the Laplace evidence.

    After Yang, Möllenhoff, Kawarabayashi and Khan, "Learning Graph Structure for GNNs via Marginal
    Likelihood". Where two defaults are named, the first is for scored and the second for binary
    edges.

    Pass its methods None for the graph if ``fit`` was passed None. A ``sampler`` with a
    ``batch_size`` computes in batches. If your own ``gnn`` was fitted on blocks, the default is
    blocks of all neighbours.

    Example:
        >>> import torch
        >>> from dgl_bayes_gsl import LAG
        >>> graph, labels = torch.tensor([[0, 1, 2, 3], [2, 3, 0, 1]]), torch.tensor([0, 1, 0, 1])
        >>> model, feat = LAG(in_feats=2, n_classes=2), torch.eye(2)[labels]
        >>> history = model.fit(graph, feat, labels, [0, 1], epochs=30, progress=False)
        >>> model.predict(graph, feat).argmax(dim=1).tolist()
        [0, 1, 0, 1]
        >>> learned = model.learned_graph(graph, feat)

    Args:
        in_feats: The number of features a node, or 0 if ``feat`` will be None.
        n_classes: The number of classes, labels or values a node.
        gnn: Your own network, called as ``NodeModel`` calls it, and trained in place. It needs no
            parameter for edge weights.
        edges: ``"scored"``: a small scorer weighs every candidate edge, on any graph.
            ``"binary"``: each is on or off, on one graph, as in the paper.
        likelihood: ``"classification"``, ``"multilabel"`` for any number of labels a node, or
            ``"regression"``. By default the shape of ``labels`` decides between the first two.
        candidates: What may be added to the given edges: this many nearest neighbours of each
            node (10, 5), ``"all"`` for every pair, the edges of a graph, or a function from
            ``(graph, feat)`` to such a graph.
        scorer: Your own module from ``structure.Pairs`` to one logit a pair. If it has a
            ``log_prior()``, that joins the evidence.
        edge_feats: Scored: the number of columns that describe an edge. Every call then needs
            them as ``edge_feat``, and an edge's two messages may earn different trust.
        symmetric: Whether the graph is undirected. If so, an edge listed one way counts both ways.
        metric: scikit-learn's name for the distance between nearest neighbours.
        hidden: The built-in network's width (32, 64).
        dropout: Its dropout rate (0.5; for regression 0.1).
        hops: Scored: the hops over which it spreads class scores (4).
        residual: Binary: whether it adds a linear map of the input to its first layer (True).
        layer_norm: Binary: whether it normalises its first layer.
        k: Binary: the nearest neighbours a node starts with when there is no graph (3).
        objective: ``"evidence"``, or ``"likelihood"`` for the ablation that uses no curvature.
        prior_precision: As in ``log_evidence`` (0.1, 1; for regression 3), like the three below.
            Around your own classifier, the 0.1 rises with the size of the features.
        hessian_structure: The structure of the curvature.
        backend: ``GraphGGN``; but ``curvature.GraphProbes`` under ``"diag"``, for scored edges or
            over 32 classes.
        backend_kwargs: Its options.
    """

    _name = "LAG"
    facts: Tensor
    # The Laplace posterior's standard deviations; all 0 until a fit has finished.
    deviations: Tensor

    def __init__(
        self,
        in_feats: int,
        n_classes: int,
        gnn: nn.Module | None = None,
        edges: Literal["scored", "binary"] = "scored",
        *,
        likelihood: str | None = None,
        candidates: Any = None,
        scorer: nn.Module | None = None,
        edge_feats: int = 0,
        symmetric: bool = True,
        metric: str = "cosine",
        hidden: int | None = None,
        dropout: float | None = None,
        hops: int | None = None,
        residual: bool | None = None,
        layer_norm: bool = False,
        k: int | None = None,
        objective: Literal["evidence", "likelihood"] = "evidence",
        prior_precision: float | None = None,
        hessian_structure: str = "diag",
        backend: type | None = None,
        backend_kwargs: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(Options.of_call(LAG.__init__, locals()))

    def fit(
        self,
        graph: Any,
        feat: Any,
        labels: Tensor,
        train_mask: Tensor,
        val_mask: Tensor | None = None,
        *,
        edge_weight: Tensor | None = None,
        edge_feat: Any = None,
        sample_weight: Any = None,
        class_weight: Any = None,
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
        sampler: Sampler | None = None,
        batch_size: int | None = None,
        distributed: bool = False,
        checkpoint: FilePath | None = None,
        checkpoint_every: int = 10,
        progress: bool = True,
        callback: Callable[[Record], None] | None = None,
    ) -> list[Record]:
        """Learn the network and the graph, and end in eval mode.

        A second call goes on from the present network, scorer and scales of the columns, and
        measures the embedding and the signals' spread again. Binary edges start afresh. The
        candidates of the last input are kept in memory.

        Args:
            graph: The graph to start from, or None to start from nearest neighbours.
            feat: ``(N, in_feats)`` features, or None to describe nodes by the graph alone.
            labels: ``(N,)`` classes, or ``(N, n_classes)`` flags or values; read under the masks.
            train_mask: A boolean mask or node ids.
            val_mask: Nodes to report validation figures on, and to calibrate with.
            edge_weight: ``(E,)`` strengths of the edges of ``graph``; only their ratios matter.
            edge_feat: ``(E, edge_feats)`` numbers about those edges, in any unit and offset.
            sample_weight: ``(N,)`` weights of the labels, of which only the ratios matter.
            class_weight: A weight for each class, as a list or a dict, or ``"balanced"``.
            epochs: Passes over the training labels (150, 200). Without a ``sampler``, each is one
                Adam step.
            lr: Adam's learning rate (0.02, which falls to 0 at the end; 0.01).
            weight_decay: Beside the mean loss (``prior_precision`` over the number of labels,
                5e-3).
            consistency: The strength of the network's ``Consistency`` term (2, 0).
            burn_in: No graph update comes before this epoch (the paper's B; 10, or a tenth of
                fewer than 100 epochs).
            cut_off: Nor after this one (C; 80 % of the epochs, all).
            update_every: Epochs between graph updates (F; 3, 20, and less in a short fit).
            steps: Steps in each update (K; 1, 10).
            edge_lr: Adam's learning rate for the scorer (0.2), or the length of a step (γ; 1).
            edge_momentum: Binary: the steps' momentum (0.9).
            edge_decay: Binary: weight decay on the edges' scores (0.02).
            keep: The epoch to end with: the last, or the best after burn-in by the objective or by
                the validation loss (``"last"``, ``"objective"``).
            calibrate: Whether to rescale the logits, or a regression's noise (True). It is fitted
                to any validation labels, and otherwise estimated.
            sampler: One fan-out a layer or hop, or one of DGL's block samplers, to fit in batches.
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
            was ``kept`` and, with a ``val_mask``, ``val_loss`` and ``val_accuracy`` or ``val_r2``,
            before calibration. The evidence is plain, not tempered, and leaves LayerNorm out. It is
            measured at the last epoch and every 10th (binary: every ``update_every``). Edges are
            counted by direction, against the given graph or the kNN start of binary edges, and a
            scored one from a quarter of its strength.
        """
        settings = Settings.of_call(LAG.fit, locals(), self.options.edges)
        if keep == "val_loss" and val_mask is None:
            raise ValueError('keep="val_loss" needs a val_mask.')
        if distributed and self.options.objective != "evidence":
            raise ValueError('distributed=True needs objective="evidence".')
        return self._fit(settings, locals())

    def forward(
        self,
        graph: Any,
        feat: Any,
        edge_weight: Tensor | None = None,
        *,
        edge_feat: Any = None,
        sampler: Sampler | None = None,
        batch_size: int | None = None,
    ) -> Tensor:
        """``(N, n_classes)`` calibrated logits, or values, on the learned graph."""
        outputs = self._outputs(graph, feat, edge_weight, sampler, batch_size, edge_feat)
        return self.likelihood.in_target_units(self.likelihood(outputs))

    @torch.no_grad()
    def predict(
        self,
        graph: Any,
        feat: Any,
        edge_weight: Tensor | None = None,
        *,
        edge_feat: Any = None,
        sampler: Sampler | None = None,
        batch_size: int | None = None,
    ) -> Tensor:
        """``(N, n_classes)`` probabilities, or values."""
        with eval_mode(self):
            outputs = self._outputs(graph, feat, edge_weight, sampler, batch_size, edge_feat)
        return self.likelihood.predict(self.likelihood(outputs))

    @torch.no_grad()
    @full_precision
    def uncertainty(
        self,
        graph: Any,
        feat: Any,
        edge_weight: Tensor | None = None,
        *,
        edge_feat: Any = None,
        n_samples: int = 32,
        seed: int = 0,
        sampler: Sampler | None = None,
        batch_size: int | None = None,
    ) -> Uncertainty:
        """The entropy of ``predict``, and the part of it that is doubt about the weights.

        That part comes from ``n_samples`` draws of the linearised Laplace posterior, which depend
        on ``seed`` alone, and are shifted to average to ``predict``. It covers no doubt about the
        scorer. For regression the result also has ``std``, in the targets' units.
        """
        check_count("n_samples", n_samples, low=2)
        with eval_mode(self):
            network, learned, prints = self._network(
                graph, feat, edge_weight, sampler, batch_size, edge_feat
            )
            with self.options.seeded():
                factors = self._node_factors(
                    prints, lambda ids: network.outputs(network.on(learned), ids)
                )
        if not self.deviations.any():
            raise RuntimeError("The last fit did not finish, so there is no posterior yet.")

        def of_nodes(ids: Tensor) -> Uncertainty:
            generator = torch.Generator().manual_seed(int(seed))
            mean, draws = draw_outputs(self, network, learned, ids, n_samples, generator)
            return self.likelihood.uncertainty(draws, self.likelihood(mean * factors[ids]))

        return self._uncertainty(learned.n_nodes, n_samples, of_nodes)

    @torch.no_grad()
    @full_precision
    def learned_graph(
        self,
        graph: Any,
        feat: Any,
        edge_weight: Tensor | None = None,
        *,
        edge_feat: Any = None,
        min_weight: float = 0.0,
    ) -> Any:
        """The graph that predictions use, less any edge lighter than ``min_weight``.

        It is of the kind that ``graph`` is. docs/api.md says where each kind holds the weights, and
        ``observed``, which is False for an added edge and for the self-loop that each node gets.
        """
        check_range("min_weight", min_weight, 0)
        data = self._data(graph, feat, edge_weight)
        given = self._fitted(self._inputs(data, edge_feat))
        with eval_mode(self):
            learned = reports.as_given(self.structure(given).graph, given.graph, min_weight)
        return learned if graph is None else edge_tables.as_given(learned, graph, data.target.nodes)

    @torch.no_grad()
    @full_precision
    def suspicious_edges(
        self,
        graph: Any,
        feat: Any,
        k: int | None = None,
        *,
        edge_weight: Tensor | None = None,
        edge_feat: Any = None,
    ) -> reports.SuspiciousEdges:
        """The ``k`` least trusted edges of ``graph``, by default all, with their ids in it.

        An edge that is listed both ways comes twice. Self-loops and those of weight 0 are left out.
        One that is listed one way and counts both ways has the trust of its more trusted message.
        """
        if k is not None:
            check_count("k", k, low=0)
        listed = self._read(graph, feat, edge_weight, edge_feat=edge_feat)
        given = self._fitted(listed)
        with eval_mode(self):
            learned = self.structure(given).graph
        return reports.least_trusted(learned, given.graph, listed.graph, k, self.options.symmetric)

    @classmethod
    def load(
        cls,
        path: FilePath,
        gnn: nn.Module | None = None,
        *,
        scorer: nn.Module | None = None,
        candidates: Callable[..., Any] | None = None,
        backend: type | None = None,
    ) -> "LAG":
        """The saved model, on the CPU and in eval mode. No code in the file is run.

        Args:
            path: A file that ``save`` wrote.
            gnn: A network built like the saved one, if that was your own. It gets the weights.
            scorer: The same for a scorer of your own.
            candidates: The model's candidates, if they were a function.
            backend: Its backend, if that was your own.
        """
        return cls._load(path, gnn=gnn, scorer=scorer, candidates=candidates, backend=backend)

    def _build(self) -> None:
        options, (network, structure) = self.options, _PARTS[self.options.edges]
        self.gnn: Any = network(options) if options.gnn is None else options.gnn
        self.structure: Structure = structure(options)
        weights = list(self.gnn.parameters())
        if not weights:
            raise ValueError("gnn has no parameters, so there is nothing to learn.")
        if options.hessian_structure == "full":
            n_free = sum(weight.numel() for weight in weights if weight.requires_grad)
            check_full_fits(n_free, weights[0].element_size())
        self.register_buffer("facts", torch.zeros(len(_Facts._fields), dtype=torch.long))
        self.register_buffer("deviations", torch.zeros(sum(map(torch.numel, weights))))
        self.to(weights[0].device, weights[0].dtype)

    def _follow(self, defaults: dict[str, Any]) -> None:
        super()._follow(self.options.shared(defaults))

    @property
    def _is_fitted(self) -> bool:
        return bool(self.facts.any())

    @property
    def _edge_feats(self) -> int:
        return self.options.edge_feats

    def _edges(self, listed: Graph) -> Graph:
        if self.options.gnn is not None and not self.options.reads_edge_data:
            listed = replace(listed, origin=without_edge_data(listed.origin))
        return edge_columns.cleaned(listed, self.options.symmetric)

    def _begin(self, inputs: Inputs, targets: Targets, settings: Settings) -> Fit:
        # laplace-torch is slow to import, and a library under it warns of what no user can mend.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "`torch.jit.script` is deprecated")
            from dgl_bayes_gsl.structure.bilevel import Bilevel

        given = inputs._replace(graph=inputs.graph.in_median_units())
        n_blocks = settings.batching.n_blocks
        if self.options.gnn is None:
            settings.batching.check_hops(self.gnn.hops)
        route = find_route(self.gnn, given, self.options.n_classes, n_blocks)
        facts = _Facts(True, given.graph.origin is not None, ROUTES.index(route), n_blocks)
        self.facts.copy_(torch.tensor(facts))
        self.deviations.zero_()
        return Bilevel(self, given, targets, settings, route)

    def _fitted(self, listed: Inputs) -> Inputs:
        """The input as the fit read its own."""
        facts = _Facts(*self.facts.tolist())
        if not facts.is_fitted:
            raise RuntimeError("This LAG has no graph yet. Call fit first.")
        if facts.had_graph != (listed.graph.origin is not None):
            fitted = "a graph: pass that graph" if facts.had_graph else "graph=None: pass None"
            raise ValueError(f"LAG was fitted with {fitted} again.")
        return self._completed(listed._replace(graph=self._edges(listed.graph).in_median_units()))

    @full_precision
    def _outputs(self, *inputs: Any) -> Tensor:
        network, learned, prints = self._network(*inputs)
        # In eval mode, sampled neighbours too are the same every time.
        is_fixed = not self.training and network.batching.size is not None
        with self.options.seeded() if is_fixed else nullcontext():
            outputs = network.outputs(network.on(learned))
        return outputs * self._node_factors(prints, outputs.__getitem__)

    def _network(
        self,
        graph: Any,
        feat: Any,
        edge_weight: Any,
        sampler: Sampler,
        batch_size: int | None,
        edge_feat: Any = None,
    ) -> tuple[Network, Graph, Tensor]:
        """The network on these features, the learned graph, and the nodes' fingerprints."""
        facts = _Facts(*self.facts.tolist())
        if sampler is None and facts.n_blocks and self.options.gnn is not None:
            sampler = [-1] * facts.n_blocks
        batching = Batching(sampler, batch_size)
        if self.options.gnn is None:
            batching.check_hops(self.gnn.hops)
        given = self._fitted(self._read(graph, feat, edge_weight, edge_feat=edge_feat))
        learned, feat = self.structure(given)
        return (
            Network(self.gnn, feat, ROUTES[facts.route], batching),
            learned,
            self._fingerprints(given.feat),
        )
