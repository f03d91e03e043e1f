"""What binary and scored edges have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TypeAlias

import torch
from torch import Tensor, nn

from dgl_bayes_gsl.data import Graph, Inputs
from dgl_bayes_gsl.structure.options import Settings

#: The objective, as a differentiable function of a graph's weights.
Score: TypeAlias = Callable[[Graph], Tensor]


class EdgeLearner(ABC):
    """The graph during one fit."""

    optimiser: torch.optim.Optimizer

    @abstractmethod
    def current(self) -> tuple[Inputs, int, int]:
        """The network's input as it stands, and the directed edges added and removed so far."""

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
    def begin(self, given: Inputs, settings: Settings) -> EdgeLearner:
        """Start a fit on ``given``."""

    @abstractmethod
    def summary(self, feat: Tensor) -> Tensor:
        """The features at one scale, for a linear model."""

    @abstractmethod
    def forward(self, given: Inputs) -> Inputs:
        """The learned version of ``given``, whose last edges are one self-loop a node."""
