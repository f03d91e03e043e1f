"""What binary and scored edges have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import dgl
import torch
from torch import Tensor, nn

from dgl_bayes_gsl.graph.edges import Edges
from dgl_bayes_gsl.structure.settings import Settings

#: The objective, as a differentiable function of a graph and its edge weights.
Score: TypeAlias = Callable[[dgl.DGLGraph, Tensor], Tensor]


class Given(NamedTuple):
    """A user's input, checked. Without a graph, the first two are None."""

    graph: dgl.DGLGraph | None
    edges: Edges | None
    feat: Tensor

    @property
    def parts(self) -> Tensor | None:
        """The sizes of a batched graph's parts, between which no edge may be added."""
        is_batch = self.graph is not None and self.graph.batch_size > 1
        return self.graph.batch_num_nodes() if self.graph is not None and is_batch else None


class Learned(NamedTuple):
    """A learned graph, whose last edges are one self-loop a node, and its features."""

    graph: dgl.DGLGraph
    weight: Tensor
    feat: Tensor


class EdgeLearner(ABC):
    """The graph during one fit."""

    optimiser: torch.optim.Optimizer

    @abstractmethod
    def current(self) -> Learned:
        """The graph as it stands, without gradients."""

    @abstractmethod
    def changes(self, current: Learned) -> dict[str, float]:
        """``edges_added`` and ``edges_removed`` since the start, counting each direction."""

    @abstractmethod
    def step(self, score: Score, epoch: int) -> None:
        """Move the graph one step up ``score``."""

    def state_dict(self) -> dict:
        """What a resumed fit needs beside the ``Structure``'s own state."""
        return self.optimiser.state_dict()

    def load_state_dict(self, state: dict) -> None:
        self.optimiser.load_state_dict(state)


class Structure(nn.Module, ABC):
    """All that a fit learns about edges."""

    @abstractmethod
    def begin(self, given: Given, settings: Settings) -> EdgeLearner:
        """Start a fit on ``given``."""

    @abstractmethod
    def forward(self, given: Given) -> Learned:
        """The learned version of ``given``."""
