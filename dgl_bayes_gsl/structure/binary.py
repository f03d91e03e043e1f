"""One switch a candidate edge, learned through a straight-through threshold."""

from typing import Any

import torch
from torch import Tensor

from dgl_bayes_gsl.graph.candidates import candidate_edges, resolved
from dgl_bayes_gsl.graph.edges import Edges
from dgl_bayes_gsl.graph.features import compress
from dgl_bayes_gsl.graph.neighbours import nearest_neighbours
from dgl_bayes_gsl.structure.base import EdgeLearner, Given, Learned, Score, Structure
from dgl_bayes_gsl.structure.options import Options
from dgl_bayes_gsl.structure.settings import Settings

_THRESHOLD = 0.5


class BinaryGraph(Structure):
    """The learned edges and the graph they were learned from, in buffers of the fit's sizes.

    Args:
        options: LAG's.
        compresses: Whether the network gets mostly-zero features as a CSR tensor.
    """

    ends: Tensor
    weight: Tensor
    given_keys: Tensor
    given_weight: Tensor
    n_nodes: Tensor

    def __init__(self, options: Options, compresses: bool) -> None:
        super().__init__()
        self._options, self._compresses = options, compresses
        self.register_buffer("ends", torch.zeros(2, 0, dtype=torch.long))
        self.register_buffer("weight", torch.zeros(0))
        self.register_buffer("given_keys", torch.zeros(0, dtype=torch.long))
        self.register_buffer("given_weight", torch.zeros(0))
        self.register_buffer("n_nodes", torch.tensor(0))

    def begin(self, given: Given, settings: Settings) -> EdgeLearner:
        options, feat = self._options, given.feat
        search = options.symmetric, options.metric, given.parts
        start = given.edges or nearest_neighbours(feat, options.k, *search)
        choice = resolved(options.candidates, given.graph, feat)
        candidates = candidate_edges(start, feat, choice, *search)
        self.n_nodes.fill_(len(feat))
        self.given_keys = start.keys[:0] if given.edges is None else start.keys
        self.given_weight = start.weight[: len(self.given_keys)]
        self.adopt(start)
        return _BinaryEdges(self, candidates, self._for_network(feat), options.symmetric, settings)

    def forward(self, given: Given) -> Learned:
        if len(given.feat) != self.n_nodes:
            raise ValueError(
                f"feat has {len(given.feat)} rows, but LAG was fitted on {self.n_nodes} nodes. "
                'Binary edges belong to one graph; edges="scored" carries over to others.'
            )
        if given.edges is not None and not (
            torch.equal(given.edges.keys, self.given_keys)
            and torch.allclose(given.edges.weight, self.given_weight)
        ):
            raise ValueError(
                "graph or edge_weight differs from what LAG was fitted on. Binary edges belong to "
                "one graph: pass that one with its weights, or fit again."
            )
        return self.learned(self._for_network(given.feat))

    def adopt(self, edges: Edges) -> None:
        self.ends, self.weight = torch.stack([edges.src, edges.dst]), edges.weight

    def learned(self, feat: Tensor) -> Learned:
        edges = Edges(self.ends[0], self.ends[1], self.weight, len(feat))
        return Learned(*edges.with_self_loops(), feat)

    def _for_network(self, feat: Tensor) -> Tensor:
        return compress(feat) if self._compresses else feat

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *args: Any) -> None:
        for name, buffer in self.named_buffers():
            if prefix + name in state:
                setattr(self, name, buffer.new_empty(state[prefix + name].shape))
        super()._load_from_state_dict(state, prefix, *args)


class _BinaryEdges(EdgeLearner):
    """The paper's A′ (``_scores``) and A (``_is_on``), over a list of candidates.

    Those of positive weight start on; the others have weight 1 when switched on. If ``symmetric``,
    an edge and its reverse move together.
    """

    def __init__(
        self,
        structure: BinaryGraph,
        candidates: Edges,
        feat: Tensor,
        symmetric: bool,
        settings: Settings,
    ) -> None:
        self._structure, self._feat, self._was_on = structure, feat, candidates.weight > 0
        self._candidates = candidates._replace(weight=candidates.weight.where(self._was_on, 1))
        self._graph, self._strength = self._candidates.with_self_loops()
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

    def current(self) -> Learned:
        self._structure.adopt(self._candidates.where(self._is_on))
        return self._structure.learned(self._feat)

    def changes(self, current: Learned) -> dict[str, float]:
        return {
            "edges_added": int((self._is_on & ~self._was_on).sum()),
            "edges_removed": int((self._was_on & ~self._is_on).sum()),
        }

    def step(self, score: Score, epoch: int) -> None:
        # Straight through: the gradient at the binary switches is applied to the scores.
        switches = self._is_on.to(self._scores.dtype).requires_grad_()
        loops = switches.new_ones(self._candidates.n_nodes)
        value = score(self._graph, torch.cat([switches, loops]) * self._strength)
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
