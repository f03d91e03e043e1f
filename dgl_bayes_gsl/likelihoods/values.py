"""Real values with Gaussian noise."""

import math
from typing import Any, ClassVar

import torch
from torch import Tensor

from dgl_bayes_gsl.likelihoods.base import FLOOR, Checkable, Guide, ranked_strata

# The noise that training assumes, as a share of the targets' spread. Calibration scales it.
_TRAINING_NOISE, _LEAST_NOISE = 0.5, 1e-3
# However much the draws differ, this share of an error counts as noise.
_LEAST_NOISE_SHARE = 0.25
# A target must vary by this many roundings of its size.
_LEAST_ROUNDINGS = 100


class Values(Checkable):
    """The outputs are the targets, standardised. Calibration scales the noise, not the outputs."""

    name, score_name, metric = "regression", "r2", "R²"
    lowest_score, least_noise = -math.inf, 0.003
    # Noise shrinks a network's outputs, which costs a class nothing but a value its size. And a
    # hop scales values by degree, so DepthGNN would keep a harmful one just to learn the degrees.
    defaults: ClassVar = {
        "dropout": 0.1,
        "prior_precision": 3.0,
        "feature_noise": False,
        "reads_degrees": True,
        "has_own_path": True,
    }
    mean: Tensor
    # 0 until it has seen targets.
    spread: Tensor

    def __init__(self, n_outputs: int) -> None:
        super().__init__(n_outputs)
        self.register_buffer("mean", torch.zeros(n_outputs))
        self.register_buffer("spread", torch.zeros(n_outputs))
        self.scale = torch.ones(n_outputs)

    def read(self, labels: Tensor, ids: Tensor, n_nodes: int) -> Tensor:
        chosen = self.rows_at(labels, ids, n_nodes).double()
        values = chosen.to(self.scale.dtype)
        invalid = ~values.isfinite().all(dim=1)
        if invalid.any():
            raise ValueError(f"labels is not finite at node {int(ids[invalid][0])}, under a mask.")
        spread, rounding = chosen.std(dim=0, correction=0), torch.finfo(values.dtype).eps
        if ((spread > 0) & (spread < _LEAST_ROUNDINGS * rounding * chosen.abs().amin(dim=0))).any():
            raise ValueError(
                f"labels varies too little beside its size for {values.dtype}. Subtract its mean, "
                "or call .double() on the model."
            )
        return values

    def adapt(self, labels: Tensor) -> None:
        if not self.spread.any():
            spread, mean = torch.std_mean(labels.double(), dim=0, correction=0)
            self.mean.copy_(mean)
            self.spread.copy_(spread.where(spread > 0, 1))

    def forward(self, outputs: Tensor) -> Tensor:
        return outputs

    def in_target_units(self, outputs: Tensor) -> Tensor:
        return self.mean + self._unit * outputs

    def distribution(self, outputs: Tensor, family: Any = torch.distributions) -> Any:
        deviation = self._unit * _TRAINING_NOISE * self.scale
        normal = family.Normal(self.in_target_units(outputs), deviation, validate_args=False)
        return family.Independent(normal, 1)

    def times_root(self, outputs: Tensor, vectors: Tensor) -> Tensor:
        return vectors / (_TRAINING_NOISE * self.scale)

    def score(self, outputs: Tensor, labels: Tensor) -> float:
        """R², averaged over the outputs."""
        standardised = self.as_numbers(labels)
        variance = standardised.var(dim=0, correction=0)
        errors = (outputs - standardised).square().mean(dim=0)
        return 1 - float((errors / variance.where(variance > 0, 1)).mean())

    def as_numbers(self, labels: Tensor) -> Tensor:
        return (labels - self.mean) / self._unit

    def calibrate(self, draws: Tensor, labels: Tensor, weight: Tensor) -> None:
        self._expect(_mean_square(draws.mean(dim=0) - self.as_numbers(labels), weight))

    def learn_from(self, outputs: Tensor, guide: Guide) -> None:
        """The network's own error, raised towards the baseline's as far as it could memorise."""
        own, linear = (_mean_square(guess - guide.numbers, guide.weight) for guess in guide[:2])
        self._expect(own.lerp(linear.maximum(own), guide.freedom))

    def outputs_for(self, means: Tensor) -> Tensor:
        return means

    def slope(self, average: Tensor, variance: Tensor, caution: float) -> Tensor:
        return torch.ones_like(variance)

    def decide(self, outputs: Tensor) -> Tensor:
        return self.in_target_units(outputs)

    def losses(self, outputs: Tensor, labels: Tensor) -> Tensor:
        squares = (outputs - self.as_numbers(labels).to(outputs)).square()
        variance = squares.mean(dim=-2, keepdim=True) + FLOOR
        return (squares / variance + variance.log()).sum(dim=-1) / 2

    def merits(self, decisions: Tensor, labels: Tensor, weight: Tensor) -> Tensor:
        return _influences(decisions, labels, weight).mean(dim=1)

    def scores_by_output(self, decisions: Tensor, labels: Tensor) -> Tensor:
        return _influences(decisions, labels, torch.ones(len(labels))).mean(dim=0)

    def certainty(self, outputs: Tensor) -> Tensor:
        return outputs.new_zeros(len(outputs), dtype=torch.float64)

    def doubt(self, outputs: Tensor, labels: Tensor) -> Tensor:
        errors = (outputs - self.as_numbers(labels).to(outputs)).abs()
        return (errors / (errors.square().nanmean(dim=0) + FLOOR).sqrt()).amax(dim=1)

    def strata(self, labels: Tensor, n_folds: int) -> Tensor:
        return ranked_strata(labels[:, 0], n_folds)

    def for_learners(self, labels: Tensor) -> Tensor:
        return self.as_numbers(labels).float()

    def guesses(self, outputs: Tensor) -> Tensor:
        return outputs

    def errors(self, guesses: Tensor, numbers: Tensor) -> Tensor:
        return (guesses.double() - numbers).square()

    def claimed(self, draws: Tensor) -> Tensor:
        return (_TRAINING_NOISE * self.scale.double()).square() + _between(draws)

    def claim(self, draws: Tensor, error: Tensor) -> None:
        self._expect((error - _between(draws)).maximum(_LEAST_NOISE_SHARE * error))

    def _expect(self, variance: Tensor) -> None:
        self.scale.copy_(variance.sqrt().clamp(min=_LEAST_NOISE) / _TRAINING_NOISE)

    @property
    def _unit(self) -> Tensor:
        return self.spread.where(self.spread > 0, 1)


def _mean_square(errors: Tensor, weight: Tensor) -> Tensor:
    return weight.double() @ errors.double().square() / weight.sum()


def _influences(predicted: Tensor, labels: Tensor, weight: Tensor) -> Tensor:
    """``(n, C)``. R² is a ratio of two means, so each node counts by its influence on it."""
    shares = weight.double() / weight.sum()
    centred = labels.double() - shares @ labels.double()
    unit = centred.abs().amax(dim=0)  # In this unit no square overflows.
    unit = unit.where(unit > 0, 1)
    errors, spreads = ((labels - predicted) / unit).square(), (centred / unit).square()
    variance = (shares @ spreads).clamp(min=FLOOR**2)
    missed = shares @ errors / variance
    return 1 - missed - (errors - missed * spreads) / variance


def _between(draws: Tensor) -> Tensor:
    """Each output's mean variance between ``(S, n, C)`` draws, which a prediction's includes."""
    return draws.double().var(dim=0, correction=0).mean(dim=0)
