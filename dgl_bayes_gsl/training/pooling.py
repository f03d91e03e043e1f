"""Weigh several models by their held-out predictions."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy
import torch
from torch import Tensor

#: The negative log likelihood of all held-out labels, given their outputs.
Loss = Callable[[Tensor], Tensor]

# The deviations of normal priors: on a member's log temperature, on the share of the base outputs,
# on a weight's logarithm, and on the log of the pool's own temperature.
TEMPERATURE_WIDTH, _BASE_WIDTH, _WEIGHT_WIDTH, _SCALE_WIDTH = 0.7, 0.3, 0.5, 0.15
# A member's weight starts lower by this much for each standard error that it is behind the best.
_START_SLOPE = 0.3
# One that was tried with fewer labels than it predicts with counts as so many errors better.
# Beyond so many labels, those that it lacked matter ever less.
_HANDICAP, _FEW_LABELS = 4, 100
# Labels that are unlike the rest move weights and temperatures by this share of the usual.
_SWAY_OF_UNLIKE = 0.15
_LEAST_WEIGHT = 0.03


@dataclass(frozen=True)
class Pool:
    """``base + Σ weight · temperature · (outputs − base)``: for classes, of log probabilities.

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
        cls,
        held_out: Mapping[str, Tensor],
        base: Tensor,
        losses: Callable[[Tensor], Tensor],
        handicapped: Collection[str] = (),
        is_unlike: bool = False,
    ) -> Self:
        """``losses`` gives each label's negative log likelihood, for ``(n, C)`` outputs."""
        names, base = list(held_out), base.double()
        if not names or len(held_out[names[0]]) < 2:
            equal = dict.fromkeys(names, 1 / max(len(names), 1))
            return cls(equal, dict.fromkeys(names, 1.0), base.float(), 0 * base.float())

        def loss(outputs: Tensor) -> Tensor:
            return losses(base + outputs).sum()

        sway = _SWAY_OF_UNLIKE if is_unlike else 1.0
        evidence = torch.stack([held_out[name].double() - base for name in names])
        temperatures, shares = torch.stack([_calibrated(e, base, loss, sway) for e in evidence]).T
        members = temperatures[:, None, None] * evidence + shares[:, None, None] * base
        behind = _errors_behind(torch.stack([losses(base + member) for member in members]))
        handicap = _HANDICAP * min(1, _FEW_LABELS / evidence.shape[1]) ** 0.5
        ahead = handicap * torch.tensor([name in handicapped for name in names]) - behind
        start = sway * _START_SLOPE * ahead
        kept = torch.arange(len(names))
        weights, scale = _weighed(members, start, loss, sway)
        if (weights < _LEAST_WEIGHT).any():
            kept = kept[weights >= _LEAST_WEIGHT]
            weights, scale = _weighed(members[kept], start[kept], loss, sway)
        names = [names[place] for place in kept]
        return cls(
            dict(zip(names, weights.tolist(), strict=True)),
            dict(zip(names, (scale * temperatures[kept]).tolist(), strict=True)),
            base.float(),
            (scale * (weights @ shares[kept]) * base).float(),
        )

    def tempered(self, held_out: Mapping[str, Tensor], losses: Loss) -> Self:
        """With the whole of its outputs scaled to suit these ``losses``."""
        outputs, width = self(held_out).double(), torch.tensor([_SCALE_WIDTH]).double()
        scale = float(_most_probable(lambda x: losses(x.exp() * outputs).sum(), width).exp())
        temperatures = {name: scale * value for name, value in self.temperatures.items()}
        shift = scale * (self.base + self.shift) - self.base
        return replace(self, temperatures=temperatures, shift=shift)

    def __call__(self, outputs: Mapping[str, Tensor]) -> Tensor:
        """``(n, C)``, or ``(C,)`` if the pool is empty."""
        parts = (weight * self._evidence(name, outputs) for name, weight in self.weights.items())
        return sum(parts, self.base + self.shift)

    def disagreement(self, outputs: Mapping[str, Tensor]) -> Tensor:
        """The variance of the members' calibrated outputs, under their weights."""
        mean = self(outputs) - self.base - self.shift
        gaps = (w * (self._evidence(name, outputs) - mean) ** 2 for name, w in self.weights.items())
        return sum(gaps, torch.zeros_like(mean))

    def _evidence(self, name: str, outputs: Mapping[str, Tensor]) -> Tensor:
        return self.temperatures[name] * (outputs[name] - self.base)


def _calibrated(evidence: Tensor, base: Tensor, loss: Loss, sway: float) -> Tensor:
    """One member's temperature, and the share of ``base`` that it should add."""
    widths = torch.tensor([sway * TEMPERATURE_WIDTH, _BASE_WIDTH]).double()
    moves = _most_probable(lambda x: loss(x[0].exp() * evidence + x[1] * base), widths)
    return torch.stack([moves[0].exp(), moves[1]])


def _weighed(members: Tensor, start: Tensor, loss: Loss, sway: float) -> tuple[Tensor, Tensor]:
    def unpack(moves: Tensor) -> tuple[Tensor, Tensor]:
        return (start + moves[:-1]).softmax(dim=0), moves[-1].exp()

    def pooled_loss(moves: Tensor) -> Tensor:
        weights, scale = unpack(moves)
        return loss(torch.tensordot(scale * weights, members, 1))

    widths = torch.tensor([sway * _WEIGHT_WIDTH] * len(members) + [_SCALE_WIDTH]).double()
    return unpack(_most_probable(pooled_loss, widths))


def _errors_behind(losses: Tensor) -> Tensor:
    """From ``(members, n)`` losses, each member's paired t statistic against the best."""
    gaps = losses - losses[losses.sum(dim=1).argmin()]
    return gaps.sum(dim=1) / (gaps.var(dim=1) * gaps.shape[1] + 1).sqrt()


@torch.enable_grad()
def _most_probable(loss: Loss, widths: Tensor) -> Tensor:
    """The moves that minimise ``loss`` under centred normal priors of these ``widths``."""

    def value_and_slope(point: np.ndarray) -> tuple[float, np.ndarray]:
        units = torch.tensor(point, requires_grad=True)
        value = loss(units * widths) + units.square().sum() / 2
        return value.item(), torch.autograd.grad(value, units)[0].numpy()

    start, bounds = np.zeros(len(widths)), [(-10, 10)] * len(widths)
    found = scipy.optimize.minimize(value_and_slope, start, jac=True, bounds=bounds, tol=1e-8)
    return torch.from_numpy(found.x) * widths
