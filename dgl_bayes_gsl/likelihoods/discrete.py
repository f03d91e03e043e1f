"""One class a node, or any number of labels a node."""

import math
from abc import abstractmethod
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from dgl_bayes_gsl.likelihoods.base import Likelihood, Uncertainty, best_scale

# The power that sharpens beliefs before a prediction is rewarded for agreeing with them.
_SHARPNESS = 2.0
_CENTRING_ROUNDS, _NODES_AT_ONCE = 30, 512


class Discrete(Likelihood):
    """Independent questions about a node, each with one right answer."""

    score_name = "accuracy"

    @abstractmethod
    def log_answers(self, outputs: Tensor) -> Tensor:
        """``(..., n, questions, answers)`` log probabilities."""

    def beliefs(self, outputs: Tensor) -> Tensor:
        return self.log_answers(outputs).exp()

    def agreement(self, beliefs: Tensor, outputs: Tensor) -> Tensor:
        sharpened = beliefs**_SHARPNESS
        sharpened /= sharpened.sum(dim=-1, keepdim=True)  # F.normalize takes ten times as long.
        return torch.sum(sharpened * self.log_answers(outputs), dim=(-2, -1))

    def uncertainty(self, draws: Tensor, centre: Tensor | None = None) -> Uncertainty:
        parts = []
        for start in range(0, draws.shape[1], _NODES_AT_ONCE):
            nodes = slice(start, start + _NODES_AT_ONCE)
            samples = self.beliefs(draws[:, nodes].double())
            goal = None if centre is None else self.beliefs(centre[nodes].double())
            parts.append(entropies(samples, goal))
        return Uncertainty(*(torch.cat(part).to(draws) for part in zip(*parts, strict=True)))

    def match(self, outputs: Tensor, draws: Tensor) -> None:
        confidence = float(self.beliefs(draws).mean(dim=0).amax(dim=-1).mean())

        def loss(scale: float) -> float:
            reached = self.beliefs(outputs.double() * scale).amax(dim=-1).mean()
            # The second term decides when every factor does equally well.
            return (float(reached) - confidence) ** 2 + 1e-8 * math.log(scale) ** 2

        self.scale.fill_(best_scale(loss))


class Classes(Discrete):
    """One of several classes a node."""

    min_outputs = 2

    def read(self, labels: Tensor, ids: Tensor, n_nodes: int) -> Tensor:
        if labels.shape not in ((n_nodes,), (n_nodes, 1)):
            raise ValueError(
                f"labels must hold one class for each of {n_nodes} nodes, "
                f"not have shape {tuple(labels.shape)}."
            )
        chosen = labels.flatten()[ids]
        classes = chosen.long()
        invalid = (classes != chosen) | (classes < 0) | (classes >= self.n_outputs)
        if invalid.any():
            raise ValueError(
                f"labels is {chosen[invalid][0].item()} at node {int(ids[invalid][0])}, which is "
                f"under a mask. Classes must be integers from 0 to {self.n_outputs - 1}."
            )
        return classes

    def distribution(self, outputs: Tensor, family: Any = torch.distributions) -> Any:
        return family.Categorical(logits=outputs, validate_args=False)

    def times_root(self, outputs: Tensor, vectors: Tensor) -> Tensor:
        # Unlike sqrt(softmax), this has a finite gradient where a probability underflows.
        sqrt_probs = (outputs.log_softmax(dim=1) / 2).exp()[:, None]
        scaled = vectors * sqrt_probs
        return scaled - scaled.sum(dim=2, keepdim=True) * sqrt_probs.square()

    def score(self, outputs: Tensor, labels: Tensor) -> float:
        return float((outputs.argmax(dim=-1) == labels).double().mean())

    def predict(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(dim=-1)

    def distance(self, predicted: Tensor, other: Tensor) -> Tensor:
        return (predicted - other).abs().sum(dim=-1) / 2

    def log_answers(self, outputs: Tensor) -> Tensor:
        return outputs.log_softmax(dim=-1).unsqueeze(-2)


class Labels(Discrete):
    """Independent yes-or-no labels."""

    def read(self, labels: Tensor, ids: Tensor, n_nodes: int) -> Tensor:
        chosen = self.rows_at(labels, ids, n_nodes)
        invalid = ((chosen != 0) & (chosen != 1)).any(dim=1)
        if invalid.any():
            raise ValueError(
                f"labels must be 0 or 1 under a mask, and are not at node {int(ids[invalid][0])}."
            )
        return chosen.to(self.scale.dtype)

    def distribution(self, outputs: Tensor, family: Any = torch.distributions) -> Any:
        return family.Independent(family.Bernoulli(logits=outputs, validate_args=False), 1)

    def log_prob(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return super().log_prob(outputs, labels.to(outputs))

    def times_root(self, outputs: Tensor, vectors: Tensor) -> Tensor:
        return vectors * (self.log_answers(outputs).sum(dim=-1) / 2).exp()[:, None]

    def score(self, outputs: Tensor, labels: Tensor) -> float:
        return float(((outputs > 0) == labels).double().mean())

    def distance(self, predicted: Tensor, other: Tensor) -> Tensor:
        return (predicted - other).abs().mean(dim=-1)

    def log_answers(self, outputs: Tensor) -> Tensor:
        return F.logsigmoid(torch.stack([-outputs, outputs], dim=-1))


def entropies(samples: Tensor, mean: Tensor | None = None) -> Uncertainty:
    """Of ``(S, n, questions, answers)`` sampled probabilities, moved to any ``mean`` given."""
    if mean is not None:
        _move_mean(samples, mean)
    total = torch.special.entr(samples.mean(dim=0) if mean is None else mean).sum(dim=(-2, -1))
    noise = torch.special.entr(samples).sum(dim=(-2, -1)).mean(dim=0)
    return Uncertainty(total, (total - noise).clamp(min=0))


def _move_mean(samples: Tensor, goal: Tensor) -> None:
    """Rescale sampled probabilities until they average to ``goal``, by Sinkhorn's method."""
    tiny = torch.finfo(torch.float32).tiny
    samples.clamp_(min=tiny)
    for _ in range(_CENTRING_ROUNDS):
        samples.mul_(goal.clamp(min=tiny) / samples.mean(dim=0))
        samples.div_(samples.sum(dim=-1, keepdim=True))
