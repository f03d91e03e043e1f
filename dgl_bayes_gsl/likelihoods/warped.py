"""Real values that may be skewed or bounded, as the estimators model them."""

import math

import torch
from torch import Tensor

from dgl_bayes_gsl.likelihoods.values import Values

# The tails are measured at this quantile, and one of them must be this many times the other.
_TAIL, _LEAST_SKEW = 0.05, 1.5
# The ends of shares and of percentages.
_NATURAL_ENDS = 1, 100


class WarpedValues(Values):
    """Gaussian noise on the values or, where they are skewed, on ``log(value − origin)``.

    It holds float64, so the values may be in any unit.

    Attributes:
        origin: For each output. It is NaN where no logarithm is taken.
        low: With ``high``, the range that predictions stay in.
    """

    origin: Tensor
    low: Tensor
    high: Tensor

    def __init__(self, n_outputs: int) -> None:
        super().__init__(n_outputs)
        for name, value in {"origin": math.nan, "low": -math.inf, "high": math.inf}.items():
            self.register_buffer(name, torch.full((n_outputs,), value))
        self.double()

    def adapt(self, labels: Tensor) -> None:
        for output, values in enumerate(labels.T):
            ascending = values.sort().values
            self.origin[output] = _origin(ascending)
            self.low[output], self.high[output] = _bounds(ascending)
        warped = self._warped(labels)
        # In units of the largest, no square overflows. A constant has no other unit.
        peak = warped.abs().amax(dim=0)
        peak = peak.where(peak > 0, 1)
        spread, mean = torch.std_mean(warped / peak, dim=0, correction=0)
        self.mean.copy_(peak * mean)
        self.spread.copy_(peak * spread.where(spread > 0, 1))

    def as_numbers(self, labels: Tensor) -> Tensor:
        return super().as_numbers(self._warped(labels))

    def in_target_units(self, outputs: Tensor) -> Tensor:
        warped = super().in_target_units(outputs)
        values = warped.where(self.origin.isnan(), warped.exp() + self.origin)
        return values.clamp(self.low, self.high)

    def moments(
        self, outputs: Tensor, scale: Tensor, residuals: Tensor, count: int, labels: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The values' means and deviations, if the errors are ``scale`` times such ``residuals``.

        Under a logarithm this is Duan's smearing estimate, over ``count`` of their quantiles.
        Where the scale is large, its far tail would make up most of a mean. So there an error
        counts only up to the greatest of the ``labels``.
        """
        # The model's own scale counts as one more residual.
        size = ((residuals.square().sum(dim=0) + 1) / (len(residuals) + 1)).sqrt()
        mean, deviation = self.in_target_units(outputs), self.spread * scale * size
        is_plain = self.origin.isnan()
        if is_plain.all() or len(residuals) < 2:
            return mean, deviation
        unit = self.mean.exp()
        residuals = residuals.quantile((torch.arange(count).to(residuals) + 0.5) / count, dim=0)
        capped, total, squares = torch.zeros(3, *outputs.shape, dtype=torch.float64)
        ceiling = mean.maximum(labels.amax(dim=0)) / unit
        for residual in residuals:
            draw = self.in_target_units(outputs + scale * residual) / unit
            capped += draw.minimum(ceiling) / count
            total += draw / count
            squares += draw**2 / count
        spread = unit * (squares - total**2).clamp(min=0).sqrt()
        return mean.where(is_plain, unit * capped), deviation.where(is_plain, spread)

    def _warped(self, labels: Tensor) -> Tensor:
        return labels.where(self.origin.isnan(), (labels - self.origin).log())


def _origin(ascending: Tensor) -> float:
    """That of the shifted lognormal through the median and both tails, or NaN without a skew."""
    least, (low, median, high) = ascending[0], (_at(ascending, q) for q in (_TAIL, 0.5, 1 - _TAIL))
    if len(ascending) * _TAIL < 1 or high - median <= _LEAST_SKEW * (median - low):
        return math.nan
    origin = median - (median - low) / (1 - (median - low) / (high - median))
    # The least values must not become outliers. The more of them are tied, the more room they get.
    gaps = ascending[ascending > least] - least
    return float(origin.minimum(least - _at(gaps, max(1 - len(gaps) / len(ascending), _TAIL))))


def _bounds(ascending: Tensor) -> tuple[float, float]:
    """An end at which the values pile up, or else a natural one that they respect."""
    least, most = float(ascending[0]), float(ascending[-1])
    if least == most:
        return least, most
    return -_end(-ascending.flip(0)), _end(ascending)


def _end(ascending: Tensor) -> float:
    """The upper bound, or infinity."""
    least, most = float(ascending[0]), float(ascending[-1])
    piled = max(2, _TAIL * len(ascending))
    if (ascending == most).sum() > piled:
        return most
    near = (end for end in _NATURAL_ENDS if -end <= least and (1 - _TAIL) * end <= most <= end)
    return next(near, 0 if most <= 0 else math.inf)


def _at(ascending: Tensor, quantile: float) -> Tensor:
    return ascending[round(quantile * (len(ascending) - 1))]
