"""One switch a candidate edge, learned through a straight-through threshold."""

import torch
from torch import Tensor

from dgl_bayes_gsl.data import FeatureScaler, Graph, Inputs
from dgl_bayes_gsl.data.buffers import Resizing
from dgl_bayes_gsl.ops.sparse import compress
from dgl_bayes_gsl.structure.base import EdgeLearner, Score, Structure
from dgl_bayes_gsl.structure.candidates import resolved, with_candidates
from dgl_bayes_gsl.structure.options import Options, Settings

_THRESHOLD = 0.5


class BinaryGraph(Structure, Resizing):
    """The learned edges and the graph they were learned from, in buffers of the fit's sizes."""

    ends: Tensor
    weight: Tensor
    given_keys: Tensor
    given_weight: Tensor
    n_nodes: Tensor

    def __init__(self, options: Options) -> None:
        super().__init__()
        self._options = options
        self.register_buffer("ends", torch.zeros(2, 0, dtype=torch.long))
        self.register_buffer("weight", torch.zeros(0))
        self.register_buffer("given_keys", torch.zeros(0, dtype=torch.long))
        self.register_buffer("given_weight", torch.zeros(0))
        self.register_buffer("n_nodes", torch.tensor(0))
        self.scaler = None
        if options.gnn is None and options.scales_for_gcn:
            self.scaler = FeatureScaler(options.n_inputs, is_idle=options.in_feats == 0)

    def begin(self, given: Inputs, settings: Settings) -> EdgeLearner:
        (start, feat), options = given, self._options
        if self.scaler is not None:
            # The paper's settings are for entries of size 1, as its features' are.
            self.scaler.adopt(self.scaler.scaling_for(feat, unit_entries=True))
        self.n_nodes.fill_(start.n_nodes)
        self.given_keys, self.given_weight = start.keys, start.weight
        if start.origin is None:
            start = with_candidates(start, feat, options.k, options)
            start = start.with_weight(start.weight + 1)
        candidates = with_candidates(start, feat, resolved(options.candidates, given), options)
        self.adopt(start)
        return _BinaryEdges(self, candidates, self._for_network(feat), options.symmetric, settings)

    def forward(self, given: Inputs) -> Inputs:
        graph, feat = given
        if graph.n_nodes != self.n_nodes:
            raise ValueError(
                f"feat has {graph.n_nodes} rows, but LAG was fitted on {self.n_nodes} nodes. "
                'Binary edges belong to one graph; edges="scored" carries over to others.'
            )
        if not (graph.keys.equal(self.given_keys) and graph.weight.allclose(self.given_weight)):
            raise ValueError(
                "graph or edge_weight differs from what LAG was fitted on. Binary edges belong to "
                "one graph: pass that one with its weights, or fit again."
            )
        learned = graph.with_edges(self.ends[0], self.ends[1], self.weight)
        return Inputs(learned.with_self_loops(), self._for_network(feat))

    def summary(self, feat: Tensor) -> Tensor:
        return FeatureScaler(feat.shape[1]).to(self.weight)(feat)

    def adopt(self, edges: Graph) -> None:
        self.ends, self.weight = torch.stack([edges.src, edges.dst]), edges.weight

    def _for_network(self, feat: Tensor) -> Tensor:
        if self.scaler is not None:
            return self.scaler(feat)
        return compress(feat.to(self.weight.dtype)) if self._options.gnn is None else feat


class _BinaryEdges(EdgeLearner):
    """The paper's A′ (``_scores``) and A (``_is_on``), over a list of candidates.

    Those of positive weight start on; the others have weight 1 when switched on. If ``symmetric``,
    an edge and its reverse move together.
    """

    def __init__(
        self,
        structure: BinaryGraph,
        candidates: Graph,
        feat: Tensor,
        symmetric: bool,
        settings: Settings,
    ) -> None:
        self._structure, self._feat, self._was_on = structure, feat, candidates.weight > 0
        self._candidates = candidates.with_weight(candidates.weight.where(self._was_on, 1))
        self._looped = self._candidates.with_self_loops()
        self._reverse = None
        if symmetric:
            reversed_keys = candidates.dst * candidates.n_nodes + candidates.src
            self._reverse = torch.searchsorted(candidates.keys, reversed_keys)
        self._scores = self._was_on.to(candidates.weight.dtype)
        # The decay lets go of edges that nothing holds on.
        self.optimiser = torch.optim.SGD(
            [self._scores], settings.edge_lr, settings.edge_momentum, 0, settings.edge_decay
        )

    @property
    def _is_on(self) -> Tensor:
        return self._scores > _THRESHOLD

    def current(self) -> tuple[Inputs, int, int]:
        edges, is_on, was_on = self._candidates.where(self._is_on), self._is_on, self._was_on
        self._structure.adopt(edges)
        learned = Inputs(edges.with_self_loops(), self._feat)
        return learned, int((is_on & ~was_on).sum()), int((was_on & ~is_on).sum())

    def step(self, score: Score, epoch: int) -> None:
        # Straight through: the gradient at the binary switches is applied to the scores.
        switches = self._is_on.to(self._scores.dtype).requires_grad_()
        loops = switches.new_ones(self._candidates.n_nodes)
        value = score(self._looped.with_weight(torch.cat([switches, loops]) * self._looped.weight))
        (gradient,) = torch.autograd.grad(-value, switches)
        if self._reverse is not None:
            gradient = (gradient + gradient[self._reverse]) / 2
        length = gradient.double().norm()
        if not length.isfinite():
            raise FloatingPointError("The edge gradient is not finite. Check the scale of feat.")
        self._scores.grad = gradient / length if length > 0 else gradient
        self.optimiser.step()

    def state_dict(self) -> dict:
        return {"optimiser": super().state_dict(), "scores": self._scores}

    def load_state_dict(self, state: dict) -> None:
        super().load_state_dict(state["optimiser"])
        self._scores.copy_(state["scores"])
