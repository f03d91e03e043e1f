"""All that a model needs to know about its kind of target."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import scipy
import torch
from torch import Tensor, nn

_MAX_LOG_SCALE = 3.0


class Uncertainty(NamedTuple):
    """``(N,)`` predictive entropy in nats, and the part of it on which the samples disagree."""

    entropy: Tensor
    mutual_information: Tensor


class Likelihood(nn.Module, ABC):
    """The distribution of a node's target, given a network's ``(..., C)`` outputs.

    Called, it turns the outputs that a network was trained on into calibrated ones. The defaults
    suit any distribution with a mean and a variance.
    """

    #: The fewest outputs that make sense.
    min_outputs = 1
    #: What ``score`` is called in a fit's history.
    score_name = "score"
    #: What calibration has found.
    scale: Tensor

    def __init__(self, n_outputs: int) -> None:
        super().__init__()
        self.n_outputs = n_outputs
        self.register_buffer("scale", torch.ones(()))

    @abstractmethod
    def read(self, labels: Tensor, ids: Tensor, n_nodes: int) -> Tensor:
        """The checked targets of the nodes ``ids``. Those of other nodes may be anything."""

    @abstractmethod
    def distribution(self, outputs: Tensor, family: Any = torch.distributions) -> Any:
        """One event a node, from torch's distributions or Pyro's ``family`` of the same names."""

    @abstractmethod
    def times_root(self, outputs: Tensor, vectors: Tensor) -> Tensor:
        """``(n, K, C)`` vectors times each node's R, where ``RᵀR`` is the Hessian of its loss."""

    @abstractmethod
    def score(self, outputs: Tensor, labels: Tensor) -> float:
        """How good these outputs are, up to 1."""

    def forward(self, outputs: Tensor) -> Tensor:
        return outputs * self.scale

    def rows_at(self, labels: Tensor, ids: Tensor, n_nodes: int) -> Tensor:
        """For ``read``: the rows ``ids`` of labels that have a column for each output."""
        labels = labels[:, None] if labels.ndim == self.n_outputs == 1 else labels
        if labels.shape != (n_nodes, self.n_outputs):
            raise ValueError(
                f"labels must have shape ({n_nodes}, {self.n_outputs}), with a column for each "
                f"output of this model, not {tuple(labels.shape)}."
            )
        return labels[ids]

    def log_prob(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return self.distribution(outputs).log_prob(labels)

    def predict(self, outputs: Tensor) -> Tensor:
        return self.distribution(outputs).mean

    def uncertainty(self, draws: Tensor, centre: Tensor | None = None) -> Uncertainty:
        """Of ``(S, n, C)`` draws of the outputs, moved to predict as ``centre`` does, if given."""
        members = self.distribution(draws if centre is None else draws - draws.mean(0) + centre)
        noise = members.variance.mean(dim=0)
        total = noise + members.mean.var(dim=0, correction=0)
        entropy = (2 * math.pi * math.e * total).log().sum(dim=-1) / 2
        return Uncertainty(entropy, (total / noise).log().sum(dim=-1) / 2)

    def distance(self, predicted: Tensor, other: Tensor) -> Tensor:
        """How far apart two predictions are at each node, where 1 is very far."""
        return ((predicted - other).abs() / other.std(dim=0).clamp(min=1e-30)).mean(dim=-1)

    def beliefs(self, outputs: Tensor) -> Tensor:
        """``(..., n, questions, answers)``: what the consistency term averages over time."""
        return outputs.unsqueeze(-2)

    def agreement(self, beliefs: Tensor, outputs: Tensor) -> Tensor:
        """Each node's reward for outputs that agree with these beliefs."""
        earlier, present = self.distribution(beliefs.squeeze(-2)), self.distribution(outputs)
        return -torch.distributions.kl_divergence(earlier, present)

    def calibrate(self, draws: Tensor, labels: Tensor) -> None:
        """Make the average prediction of ``(S, n, C)`` draws fit held-out ``labels``.

        A standard normal prior on the scale's logarithm keeps it moderate when labels are few.
        """

        trial, draws = copy.deepcopy(self).double(), draws.double()

        def loss(scale: float) -> float:
            trial.scale.fill_(scale)
            log_likelihoods = trial.log_prob(trial(draws), labels)
            return math.log(scale) ** 2 / 2 - float(log_likelihoods.logsumexp(dim=0).sum())

        self.scale.fill_(best_scale(loss))

    def match(self, outputs: Tensor, draws: Tensor) -> None:
        """Make ``outputs`` as sure of themselves as their posterior ``draws`` are together."""
        return


def best_scale(loss: Callable[[float], float]) -> float:
    """The factor, from about 1/20 to 20, that has the least ``loss``."""
    bounds = -_MAX_LOG_SCALE, _MAX_LOG_SCALE
    return math.exp(scipy.optimize.minimize_scalar(lambda x: loss(math.exp(x)), bounds=bounds).x)
