"""One switch a candidate edge, learned through a straight-through threshold."""

from collections.abc import Callable

import dgl
import torch
from torch import Tensor

from dgl_bayes_gsl.graph.edges import Edges

_THRESHOLD = 0.5


class BinaryEdges:
    """The paper's A′ (``scores``) and A (``is_on``), over a list of candidates.

    Args:
        candidates: Those of positive weight start on; the others have weight 1 when switched on.
        symmetric: Whether an edge and its reverse, both among the candidates, move together.
        lr: The length of a step before momentum.
        momentum: Of SGD on the scores.
        decay: Weight decay on the scores, which lets go of edges that nothing holds on.
    """

    def __init__(
        self, candidates: Edges, symmetric: bool, lr: float, momentum: float, decay: float
    ) -> None:
        self._was_on = candidates.weight > 0
        self._candidates = candidates._replace(weight=candidates.weight.where(self._was_on, 1))
        self._graph, self._strength = self._candidates.with_self_loops()
        self._reverse = None
        if symmetric:
            reversed_keys = candidates.dst * candidates.n_nodes + candidates.src
            self._reverse = torch.searchsorted(candidates.keys, reversed_keys)
        self.scores = self._was_on.to(candidates.weight.dtype)
        self._optimiser = torch.optim.SGD([self.scores], lr, momentum, weight_decay=decay)

    @property
    def is_on(self) -> Tensor:
        return self.scores > _THRESHOLD

    def current(self) -> Edges:
        return self._candidates.where(self.is_on)

    def changes(self) -> dict[str, int]:
        """Directed edges added and removed since the start."""
        return {
            "edges_added": int((self.is_on & ~self._was_on).sum()),
            "edges_removed": int((self._was_on & ~self.is_on).sum()),
        }

    def step(self, objective: Callable[[dgl.DGLGraph, Tensor], Tensor]) -> None:
        """Move the scores one normalised step up ``objective(graph, edge_weight)``."""
        # Straight through: the gradient at the binary switches is applied to the scores.
        switches = self.is_on.to(self.scores.dtype).requires_grad_()
        loops = switches.new_ones(self._candidates.n_nodes)
        value = objective(self._graph, torch.cat([switches, loops]) * self._strength)
        (gradient,) = torch.autograd.grad(-value, switches)
        if self._reverse is not None:
            gradient = (gradient + gradient[self._reverse]) / 2
        length = gradient.double().norm()
        if not length.isfinite():
            raise FloatingPointError("The edge gradient is not finite. Check the scale of feat.")
        self.scores.grad = gradient / length if length > 0 else gradient
        self._optimiser.step()
