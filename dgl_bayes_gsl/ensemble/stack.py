"""Weigh and calibrate several models by their out-of-fold predictions."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import scipy
import torch
from torch import Tensor

from dgl_bayes_gsl.likelihoods import Checkable

#: The deviation of the normal prior on a member's log temperature.
TEMPERATURE_WIDTH = 0.5
# Those on a weight around an equal share, on their sum around 1, and on the base's factor.
_WEIGHT_WIDTH, _SUM_WIDTH, _BASE_WIDTH = 0.25, 0.3, 0.3
# A member with a smaller share in the predictions is not worth running.
_LEAST_WEIGHT = 0.02
# A stack is fitted on at most this many outputs of each member.
_MAX_ENTRIES = 2**17


class HeldOut(NamedTuple):
    """Labels that were held out, how much each counts, and the fold that it was in.

    Attributes:
        base: For each, the outputs of a model that knows only how common the labels outside its
            fold are. Those of all labels would give away what a region or a period is like.
    """

    labels: Tensor
    weight: Tensor
    fold: Tensor
    base: Tensor

    def where(self, rows: Tensor | slice) -> "HeldOut":
        return HeldOut(*(part[rows] for part in self))


@dataclass(frozen=True)
class Stack:
    """``base + shift + Σ weight · temperature · (outputs − base)``, of logits or of values.

    Attributes:
        weights: Of the members that earned any. They sum to 1.
        temperatures: What calibrates each of those.
        base: The outputs of a model that knows only how common each label is.
        shift: What calibration adds.
    """

    weights: dict[str, float]
    temperatures: dict[str, float]
    base: Tensor
    shift: Tensor

    @classmethod
    def fit(
        cls, outputs: Mapping[str, Tensor], held_out: HeldOut, base: Tensor, likelihood: Checkable
    ) -> Self:
        """The most probable temperatures, and then weights, under priors that treat all alike."""
        names, count = list(outputs), len(outputs)
        if not names or len(held_out.labels) < 2:
            return cls(
                dict.fromkeys(names, 1 / max(count, 1)), dict.fromkeys(names, 1.0), base, 0 * base
            )
        some = slice(None, None, 1 + held_out.base.numel() // _MAX_ENTRIES)
        held_out, centre = held_out.where(some), held_out.base[some].double()
        evidence = torch.stack([outputs[name][some].double() - centre for name in names])
        factors = temperatures(evidence, held_out, likelihood)
        calibrated = factors[:, None, None] * evidence

        def loss(moves: Tensor) -> Tensor:
            return held_out.weight.double() @ likelihood.losses(centre + moves, held_out.labels)

        def together(point: Tensor) -> Tensor:
            weights, share = point[:-1], point[-1]
            total = (weights.sum() - 1)[None] / _SUM_WIDTH
            units = torch.cat(
                [(weights - weights.mean()) / _WEIGHT_WIDTH, total, share[None] / _BASE_WIDTH]
            )
            return (
                loss(torch.tensordot(weights, calibrated, 1) + share * centre)
                + units.square().sum() / 2
            )

        found = _minimum(together, [1 / count] * count + [0.0], [(0, 5)] * count + [(-5, 5)])
        # A weight is a member's share in how far the outputs move from the base.
        sizes = evidence.square().mean(dim=(1, 2)).sqrt()
        effects = found[:-1] * factors * sizes
        kept = (effects > _LEAST_WEIGHT * effects.sum()).nonzero()[:, 0].tolist()
        return cls(
            {names[place]: float(effects[place] / effects[kept].sum()) for place in kept},
            {names[place]: float(effects.sum() / sizes[place]) for place in kept},
            base,
            float(found[-1]) * base,
        )

    def __call__(self, outputs: Mapping[str, Tensor]) -> Tensor:
        """``(n, C)``, or ``(C,)`` if no member has a weight."""
        parts = (weight * self._evidence(name, outputs) for name, weight in self.weights.items())
        return sum(parts, self.base + self.shift)

    def disagreement(self, outputs: Mapping[str, Tensor]) -> Tensor:
        """The variance of the members' calibrated outputs, under their weights."""
        mean = self(outputs) - self.base - self.shift
        gaps = (w * (self._evidence(name, outputs) - mean) ** 2 for name, w in self.weights.items())
        return sum(gaps, torch.zeros_like(mean))

    def _evidence(self, name: str, outputs: Mapping[str, Tensor]) -> Tensor:
        return self.temperatures[name] * (outputs[name] - self.base)


def temperatures(evidence: Tensor, held_out: HeldOut, likelihood: Checkable) -> Tensor:
    """The most probable factor on each member's ``(n, C)`` outputs less the base."""
    (labels, weight, _, base), count, evidence = held_out, len(evidence), evidence.double()

    def loss(logs: Tensor) -> Tensor:
        losses = likelihood.losses(base + logs.exp()[:, None, None] * evidence, labels)
        return (losses @ weight.double()).sum() + (logs / TEMPERATURE_WIDTH).square().sum() / 2

    return _minimum(loss, [0.0] * count, [(-5, 5)] * count).exp()


def cross_fitted(outputs: Mapping[str, Tensor], held_out: HeldOut, likelihood: Checkable) -> Tensor:
    """Each label's stacked outputs, from a stack that was fitted without its fold."""
    stacked = held_out.base.clone()
    for fold in held_out.fold.unique():
        inside, outside = held_out.fold == fold, held_out.fold != fold
        rest = {name: part[outside] for name, part in outputs.items()}
        stack = Stack.fit(rest, held_out.where(outside), held_out.base[inside], likelihood)
        stacked[inside] = stack({name: part[inside] for name, part in outputs.items()})
    return stacked


@torch.enable_grad()
def _minimum(
    loss: Callable[[Tensor], Tensor], start: list[float], bounds: list[tuple[int, int]]
) -> Tensor:
    def value_and_slope(point: np.ndarray) -> tuple[float, np.ndarray]:
        variables = torch.tensor(point, requires_grad=True)
        value = loss(variables)
        return value.item(), torch.autograd.grad(value, variables)[0].numpy()

    found = scipy.optimize.minimize(value_and_slope, start, jac=True, bounds=bounds, tol=1e-7)
    return torch.from_numpy(found.x)
