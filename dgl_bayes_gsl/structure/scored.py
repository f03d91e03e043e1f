"""Edge weights from a scorer that all edges share, and that so carries over to new nodes."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from dgl_bayes_gsl.data import Embedding, FeatureScaler, Graph, Inputs
from dgl_bayes_gsl.io.checkpoint import digest
from dgl_bayes_gsl.ops.signals import SIGNALS, pair_signals
from dgl_bayes_gsl.structure.base import EdgeLearner, Score, Structure
from dgl_bayes_gsl.structure.candidates import resolved, with_candidates
from dgl_bayes_gsl.structure.edge_columns import ColumnScaler
from dgl_bayes_gsl.structure.options import Options, Settings
from dgl_bayes_gsl.structure.scorer import LinearScorer, Pairs
from dgl_bayes_gsl.training.fit import descend
from dgl_bayes_gsl.training.memo import Memo

# A signal that hardly varies in the fitted graph must not be blown up in another.
_MIN_DEVIATION = 0.02
# Sums over edges run fastest by bands of this many destinations, whose states stay in the cache.
_BAND = 2**16
# The history counts an edge as present from this share of its strength on.
_PRESENT = 0.25
# The Gaussian priors of a self-loop's bias and slope, centred on 0.
_LOOP_PRECISIONS = 1.0, 10.0
# A short memory: the first gradients, of a half-trained network, are large and soon outdated.
_ADAM_BETAS = 0.5, 0.9


class Candidates(NamedTuple):
    """A graph's pairs, described once.

    Attributes:
        graph: The candidate edges, their reverses if it is symmetric, and the loops.
        pairs_of: For the edges and for any reverses, the places of the pairs that weigh them.
    """

    pairs: Pairs
    strength: Tensor
    log_degree: Tensor
    graph: Graph
    pairs_of: tuple[Tensor | slice, ...]


class ScoredGraph(Structure):
    """An edge weighs its given strength, or 1, times the sigmoid of its score."""

    # For observed and for added pairs, each signal's mean and deviation in the fitted graph.
    signal_mean: Tensor
    signal_deviation: Tensor
    mean_log_degree: Tensor

    def __init__(self, options: Options) -> None:
        super().__init__()
        self._options = options
        self.scaler = FeatureScaler(options.n_inputs, is_idle=options.in_feats == 0)
        self.embedding = Embedding(options.n_inputs, options.embedding_width)
        self.column_scaler = ColumnScaler(options.edge_feats) if options.edge_feats else None
        self.scorer = (
            LinearScorer(options.median_slope, options.edge_feats)
            if options.scorer is None
            else options.scorer
        )
        # A self-loop's logit is linear in the log degree.
        self.loop = nn.Parameter(torch.zeros(2))
        self.register_buffer("signal_mean", torch.zeros(2, len(SIGNALS)))
        self.register_buffer("signal_deviation", torch.ones(2, len(SIGNALS)))
        self.register_buffer("mean_log_degree", torch.zeros(()))
        # The last input's candidates, whose neighbour search is the main cost of predicting.
        self._recent: Memo[Candidates] = Memo()
        self._adapted_to: tuple | None = None

    def begin(self, given: Inputs, settings: Settings) -> EdgeLearner:
        self.scaler.adopt(self.scaler.scaling_for(given.feat))
        choice = resolved(self._options.candidates, given)
        if self._key(given, choice) != self._adapted_to:  # Adapting again would change nothing.
            adapted = self._describe(given, choice, adapt=True)
            self._adapted_to = self._key(given, choice)
            self._recent.get(self._adapted_to, lambda: adapted)
        candidates = self._candidates(given, choice)
        return _ScoredEdges(self, candidates, settings)

    def forward(self, given: Inputs) -> Inputs:
        return self.weigh(self._candidates(given, resolved(self._options.candidates, given)))

    def among(self, given: Inputs, candidates: Graph) -> Inputs:
        """The same, if only these edges may be added."""
        return self.weigh(self._describe(given, candidates))

    def embedded(self, feat: Tensor) -> Tensor:
        """The rows whose cosines say which nodes are alike."""
        return self.embedding(self.scaler(feat))

    def _candidates(self, given: Inputs, choice: Graph | int | str) -> Candidates:
        key = self._key(given, choice)
        candidates = self._recent.get(key, lambda: self._describe(given, choice))
        if self._options.gnn is None:
            return candidates
        graph = candidates.graph  # What was cached may have changed since.
        return candidates._replace(
            pairs=candidates.pairs._replace(feat=given.feat),
            graph=given.graph.with_edges(graph.src, graph.dst, graph.weight),
        )

    def summary(self, feat: Tensor) -> Tensor:
        scaled = self.scaler(feat)
        return scaled if self.embedding.basis is None else self.embedding(scaled)

    def _trust(self, pairs: Pairs) -> Tensor:
        """Each pair's share of its strength."""
        logits = self.scorer(pairs)
        if logits.shape not in (pairs.src.shape, (len(pairs.src), 1)):
            raise ValueError(
                f"scorer must return one logit for each of {len(pairs.src)} pairs, "
                f"not shape {tuple(logits.shape)}."
            )
        return logits.flatten().sigmoid()

    def weigh(self, candidates: Candidates) -> Inputs:
        weight = self._trust(candidates.pairs) * candidates.strength
        loops = (self.loop[0] + self.loop[1] * candidates.log_degree).sigmoid()
        directions = [weight[places] for places in candidates.pairs_of]
        graph = candidates.graph.with_weight(torch.cat([*directions, loops]))
        return Inputs(graph, candidates.pairs.feat)

    def log_prior(self) -> Tensor:
        of_scorer = getattr(self.scorer, "log_prior", lambda: 0)()
        return of_scorer - self.loop.square() @ self.loop.new_tensor(_LOOP_PRECISIONS) / 2

    def _key(self, given: Inputs, choice: Graph | int | str) -> tuple:
        (graph, feat), listed = given, [choice.src, choice.dst] if isinstance(choice, Graph) else []
        state = [b for name, b in self.named_buffers() if not name.startswith("scorer.")]
        edges = graph.src, graph.dst, graph.weight, graph.parts, graph.columns
        return digest([edges, feat, listed, state]), feat.device, bool(listed) or choice

    @torch.no_grad()
    def _describe(
        self, given: Inputs, choice: Graph | int | str, adapt: bool = False
    ) -> Candidates:
        (start, feat), options = given, self._options
        scaled = self.scaler(feat)
        if adapt:
            self.embedding.adapt(scaled)
        embedded = self.embedding(scaled)
        # The embedding keeps angles alone, so any other distance is taken between the features.
        by_embedding = options.metric == "cosine" or options.embeds_for_any_metric
        edges = with_candidates(start, embedded if by_embedding else feat, choice, options)
        added_degree = max(
            (edges.n_edges - start.n_edges) / start.n_nodes, options.max_added_degree
        )
        edges = edges.where(edges.src < edges.dst) if options.symmetric else edges
        edges = edges.where((edges.dst // _BAND).short().argsort(stable=True))

        src, dst, observed = edges.src, edges.dst, edges.weight > 0
        adjacency = (start if options.symmetric else start.merged(symmetric=True)).adjacency()
        signals = pair_signals(src, dst, embedded, adjacency, options.residue)
        log_degree = adjacency.ptr.diff().to(embedded).log1p()
        if adapt:
            self._measure(signals, observed, log_degree)
        kind = (~observed).long()
        signals.sub_(self.signal_mean[kind]).div_(self.signal_deviation[kind])

        strength = edges.weight.where(observed, options.max_added_degree / added_degree)
        graph = (edges.plus(dst, src, 0) if options.symmetric else edges).with_self_loops()
        pairs = Pairs(src, dst, observed, signals, scaled if options.gnn is None else feat)
        graph = graph.with_weight(strength[:0])  # Each call weighs it anew.
        pairs_of = (slice(None),) * (2 if options.symmetric else 1)
        candidates = Candidates(pairs, strength, log_degree - self.mean_log_degree, graph, pairs_of)
        if self.column_scaler is None:
            return candidates
        if adapt:
            self.column_scaler.adapt(start)
        shared, direction = self.column_scaler(start, src, dst)
        pairs = pairs._replace(edge_feat=shared, edge_direction=direction)
        candidates = candidates._replace(pairs=pairs)
        return _by_direction(candidates, shared, direction) if options.symmetric else candidates

    def _measure(self, signals: Tensor, observed: Tensor, log_degree: Tensor) -> None:
        self.mean_log_degree.copy_(log_degree.mean())
        for kind, rows in enumerate((signals[observed], signals[~observed])):
            if len(rows) > 1:
                deviation, self.signal_mean[kind] = torch.std_mean(rows, dim=0)
                self.signal_deviation[kind] = deviation.clamp(min=_MIN_DEVIATION)


def _by_direction(candidates: Candidates, shared: Tensor, direction: Tensor) -> Candidates:
    """Add a pair for each reverse that differs from its edge. The others share one weight."""
    pairs, n_pairs = candidates.pairs, len(shared)
    ids = direction.any(dim=1).nonzero()[:, 0]
    reverses = torch.arange(n_pairs).to(ids)
    rows = torch.cat([reverses, ids])
    reverses[ids] = n_pairs + torch.arange(len(ids)).to(ids)
    pairs = pairs._replace(
        src=torch.cat([pairs.src, pairs.dst[ids]]),
        dst=torch.cat([pairs.dst, pairs.src[ids]]),
        observed=pairs.observed[rows],
        signals=pairs.signals[rows],
        edge_feat=shared[rows],
        edge_direction=torch.cat([direction, -direction[ids]]),
    )
    strength, pairs_of = candidates.strength[rows], (slice(n_pairs), reverses)
    return candidates._replace(pairs=pairs, strength=strength, pairs_of=pairs_of)


class _ScoredEdges(EdgeLearner):
    """Adam on the objective plus the scorer's log prior."""

    def __init__(self, structure: ScoredGraph, candidates: Candidates, settings: Settings) -> None:
        self._structure, self._candidates, self._settings = structure, candidates, settings
        self.optimiser = torch.optim.Adam(structure.parameters(), settings.edge_lr, _ADAM_BETAS)

    @torch.no_grad()
    def current(self) -> tuple[Inputs, int, int]:
        pairs, strength, _, _, pairs_of = self._candidates
        learned = self._structure.weigh(self._candidates)
        strength, observed = (
            torch.cat([part[places] for places in pairs_of]) for part in (strength, pairs.observed)
        )
        is_present = learned.graph.weight[: len(strength)] >= _PRESENT * strength
        return learned, int((is_present & ~observed).sum()), int((observed & ~is_present).sum())

    def step(self, score: Score, epoch: int) -> None:
        if not any(parameter.requires_grad for parameter in self._structure.parameters()):
            return
        # The rate falls over the second half of the updates, which averages out the probes' noise.
        settings = self._settings
        remaining = (settings.cut_off + settings.update_every - epoch) / max(settings.cut_off, 1)
        self.optimiser.param_groups[0]["lr"] = settings.edge_lr * min(1, 2 * remaining)
        loss = -score(self._structure.weigh(self._candidates).graph) - self._structure.log_prior()
        descend(self.optimiser, loss, settings.distributed, prune=True)
