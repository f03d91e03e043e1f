"""Edge weights from a scorer that all edges share, and that so carries over to new nodes."""

from typing import NamedTuple

import dgl
import torch
from torch import Tensor, nn

from dgl_bayes_gsl.checkpoint import digest
from dgl_bayes_gsl.graph.candidates import CandidateChoice, candidate_edges, resolved
from dgl_bayes_gsl.graph.edges import merge_edges
from dgl_bayes_gsl.graph.propagation import in_cache_order
from dgl_bayes_gsl.graph.scaling import FeatureScaler
from dgl_bayes_gsl.memo import Memo
from dgl_bayes_gsl.structure.base import EdgeLearner, Given, Learned, Score, Structure
from dgl_bayes_gsl.structure.embedding import Embedding
from dgl_bayes_gsl.structure.options import Options
from dgl_bayes_gsl.structure.scorer import LinearScorer, Pairs
from dgl_bayes_gsl.structure.settings import Settings
from dgl_bayes_gsl.structure.signals import SIGNALS, pair_signals
from dgl_bayes_gsl.training import descend

# A signal that hardly varies in the fitted graph must not be blown up in another.
_MIN_DEVIATION = 0.02
# Added candidates beyond this many a node share their weight, or they would swamp the graph.
_MAX_ADDED_DEGREE = 20
# The history counts an edge as present from this share of its strength on.
_PRESENT = 0.25
# The Gaussian priors of a self-loop's bias and slope, centred on 0.
_LOOP_PRECISIONS = 1.0, 10.0
# A short memory: the first gradients, of a half-trained network, are large and soon outdated.
_ADAM_BETAS = 0.5, 0.9


class Candidates(NamedTuple):
    """A graph's pairs, described once. ``graph`` lists them, their reverses if any, and loops."""

    pairs: Pairs
    strength: Tensor
    log_degree: Tensor
    graph: dgl.DGLGraph


class ScoredGraph(Structure):
    """An edge weighs its given strength, or 1, times the sigmoid of its score.

    Args:
        options: LAG's.
        scorer: The user's, if any.
        scales_features: Whether the network gets scaled features, or those given.
    """

    # For observed and for added pairs, each signal's mean and deviation in the fitted graph.
    signal_mean: Tensor
    signal_deviation: Tensor
    mean_log_degree: Tensor

    def __init__(self, options: Options, scorer: nn.Module | None, scales_features: bool) -> None:
        super().__init__()
        self._options, self._scales_features = options, scales_features
        self.scaler, self.embedding = FeatureScaler(options.in_feats), Embedding(options.in_feats)
        self.scorer = LinearScorer() if scorer is None else scorer
        # A self-loop's logit is linear in the log degree.
        self.loop = nn.Parameter(torch.zeros(2))
        self.register_buffer("signal_mean", torch.zeros(2, len(SIGNALS)))
        self.register_buffer("signal_deviation", torch.ones(2, len(SIGNALS)))
        self.register_buffer("mean_log_degree", torch.zeros(()))
        # The last input's candidates, whose neighbour search is the main cost of predicting.
        self._recent: Memo[Candidates] = Memo()

    def begin(self, given: Given, settings: Settings) -> EdgeLearner:
        if not self.scaler.is_set:
            self.scaler.adapt(given.feat)
        choice = resolved(self._options.candidates, given.graph, given.feat)
        candidates = self._describe(given, choice, adapt=True)
        self._recent.get(self._key(given, choice), lambda: candidates)
        return _ScoredEdges(self, candidates, settings)

    def forward(self, given: Given) -> Learned:
        choice = resolved(self._options.candidates, given.graph, given.feat)
        key = self._key(given, choice)
        candidates = self._recent.get(key, lambda: self._describe(given, choice))
        if not self._scales_features:  # The tensor that was cached may have changed since.
            candidates = candidates._replace(pairs=candidates.pairs._replace(feat=given.feat))
        return self.weigh(candidates)

    def _trust(self, pairs: Pairs) -> Tensor:
        """Each pair's share of its strength."""
        logits = self.scorer(pairs)
        if logits.shape not in (pairs.src.shape, (len(pairs.src), 1)):
            raise ValueError(
                f"scorer must return one logit for each of {len(pairs.src)} pairs, "
                f"not shape {tuple(logits.shape)}."
            )
        return logits.flatten().sigmoid()

    def weigh(self, candidates: Candidates) -> Learned:
        weight = self._trust(candidates.pairs) * candidates.strength
        loops = (self.loop[0] + self.loop[1] * candidates.log_degree).sigmoid()
        directions = [weight] * (2 if self._options.symmetric else 1)
        return Learned(candidates.graph, torch.cat([*directions, loops]), candidates.pairs.feat)

    def log_prior(self) -> Tensor:
        of_scorer = getattr(self.scorer, "log_prior", lambda: 0)()
        return of_scorer - self.loop.square() @ self.loop.new_tensor(_LOOP_PRECISIONS) / 2

    def _key(self, given: Given, choice: CandidateChoice) -> str:
        listed = choice.edges() if isinstance(choice, dgl.DGLGraph) else choice
        state = [b for name, b in self.named_buffers() if not name.startswith("scorer.")]
        return digest([given.edges, given.feat, given.parts, listed, state, str(given.feat.device)])

    @torch.no_grad()
    def _describe(self, given: Given, choice: CandidateChoice, adapt: bool = False) -> Candidates:
        scaled, n_nodes, symmetric = (
            self.scaler(given.feat),
            len(given.feat),
            self._options.symmetric,
        )
        if adapt:
            self.embedding.adapt(scaled)
        embedded = self.embedding(scaled)
        nodes = torch.arange(n_nodes, device=embedded.device)
        start = given.edges or merge_edges(nodes[:0], nodes[:0], embedded[:0, 0], n_nodes, False)
        edges = candidate_edges(
            start, embedded, choice, symmetric, self._options.metric, given.parts
        )
        src, dst, weight, _ = in_cache_order(
            edges.where(edges.src < edges.dst) if symmetric else edges
        )
        observed = weight > 0
        undirected = start if symmetric else merge_edges(*start, symmetric=True)
        signals = pair_signals(src, dst, embedded, undirected)
        log_degree = undirected.src.bincount(minlength=n_nodes).to(embedded).log1p()
        if adapt:
            self._measure(signals, observed, log_degree)
        kind = (~observed).long()
        signals.sub_(self.signal_mean[kind]).div_(self.signal_deviation[kind])

        added_degree = (len(edges.src) - len(start.src)) / n_nodes
        strength = weight.where(observed, _MAX_ADDED_DEGREE / max(added_degree, _MAX_ADDED_DEGREE))
        ends = ([src, dst], [dst, src]) if symmetric else ([src], [dst])
        graph = dgl.graph(tuple(torch.cat([*end, nodes]) for end in ends), num_nodes=n_nodes)
        pairs = Pairs(src, dst, observed, signals, scaled if self._scales_features else given.feat)
        return Candidates(pairs, strength, log_degree - self.mean_log_degree, graph)

    def _measure(self, signals: Tensor, observed: Tensor, log_degree: Tensor) -> None:
        self.mean_log_degree.copy_(log_degree.mean())
        for kind, rows in enumerate((signals[observed], signals[~observed])):
            if len(rows) > 1:
                deviation, self.signal_mean[kind] = torch.std_mean(rows, dim=0)
                self.signal_deviation[kind] = deviation.clamp(min=_MIN_DEVIATION)


class _ScoredEdges(EdgeLearner):
    """Adam on the objective plus the scorer's log prior."""

    def __init__(self, structure: ScoredGraph, candidates: Candidates, settings: Settings) -> None:
        self._structure, self._candidates, self._settings = structure, candidates, settings
        self.optimiser = torch.optim.Adam(structure.parameters(), settings.edge_lr, _ADAM_BETAS)

    @torch.no_grad()
    def current(self) -> Learned:
        return self._structure.weigh(self._candidates)

    def changes(self, current: Learned) -> dict[str, float]:
        pairs, strength, _, graph = self._candidates
        is_present = current.weight[: len(strength)] >= _PRESENT * strength
        directions = (graph.num_edges() - graph.num_nodes()) // max(len(pairs.src), 1)
        return {
            "edges_added": directions * int((is_present & ~pairs.observed).sum()),
            "edges_removed": directions * int((pairs.observed & ~is_present).sum()),
        }

    def step(self, score: Score, epoch: int) -> None:
        if not any(parameter.requires_grad for parameter in self._structure.parameters()):
            return
        # The rate falls over the second half of the updates, which averages out the probes' noise.
        settings = self._settings
        remaining = (settings.cut_off + settings.update_every - epoch) / max(settings.cut_off, 1)
        self.optimiser.param_groups[0]["lr"] = settings.edge_lr * min(1, 2 * remaining)
        graph, weight, _ = self._structure.weigh(self._candidates)
        loss = -score(graph, weight) - self._structure.log_prior()
        descend(self.optimiser, loss, settings.distributed, prune=True)
