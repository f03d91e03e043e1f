"""The stick-breaking beta process: hop l is active with probability π_l = ν_1 ⋯ ν_l."""

import math

import pyro.distributions as dist
import torch
from torch import Tensor, nn

from dgl_bayes_gsl.depth.options import ProcessOptions


class Sticks(nn.Module):
    """The prior Beta(α, β) and the variational Beta(a_l, b_l) of each stick ν_l.

    Both have batch shape ``(truncation, 1)``, and are in float64 because a stick that keeps a hop
    is so close to 1 that float32 would lose ``1 - ν``.
    """

    def __init__(self, options: ProcessOptions) -> None:
        super().__init__()
        self._options, shape = options, (options.truncation, 1)
        self.raw_a = nn.Parameter(torch.full(shape, math.log(options.alpha) / options.pace))
        self.raw_b = nn.Parameter(torch.full(shape, math.log(options.beta) / options.pace))

    @torch.no_grad()
    def hold(self, bounds: Tensor) -> None:
        """Keep the first sticks' posterior means within ``(2, n)`` lower and upper ``bounds``."""
        a, b, options = self.raw_a[: bounds.shape[1]], self.raw_b[: bounds.shape[1]], self._options
        log_a, log_b = (self._concentration(raw).log() for raw in (a, b))
        odds = (log_a - log_b).clamp(*bounds.to(log_a).logit()[..., None])
        is_held, half = odds != log_a - log_b, odds / 2
        # Moving only one of the two would let the optimiser drive both to a limit, step by step.
        lowest, highest = self._log_limits
        middle = ((log_a + log_b) / 2).clamp(lowest + half.abs(), highest - half.abs())
        for raw, held in ((a, middle + half), (b, middle - half)):
            raw.copy_((held / options.pace).where(is_held, raw))

    def prior(self) -> dist.Beta:
        ones = torch.ones_like(self.raw_a, dtype=torch.float64)
        return dist.Beta(
            self._options.alpha * ones,
            self._options.beta * ones,
            validate_args=False,
        )

    def posterior(self) -> dist.Beta:
        a, b = self._concentration(self.raw_a), self._concentration(self.raw_b)
        return dist.Beta(a, b, validate_args=False)

    def draw(self, n_draws: int, generator: torch.Generator) -> Tensor:
        """Posterior draws from a generator on the CPU, which are so the same on every device."""
        both = self._concentration(torch.stack([self.raw_a, self.raw_b], dim=-1)).detach().cpu()
        draws = torch._sample_dirichlet(both.expand(n_draws, *both.shape), generator)
        return draws[..., 0].to(self.raw_a.device)

    @property
    def _log_limits(self) -> tuple[float, float]:
        return math.log(self._options.min_concentration), math.log(self._options.max_concentration)

    def _concentration(self, raw: Tensor) -> Tensor:
        return (self._options.pace * raw.double()).clamp(*self._log_limits).exp()
