"""The stick-breaking beta process: hop l is active with probability π_l = ν_1 ⋯ ν_l."""

import math
from typing import Any

import pyro.distributions as dist
import torch
from torch import Tensor, nn
from torch.distributions import kl_divergence
from torch.distributions.dirichlet import _Dirichlet

from dgl_bayes_gsl.depth.options import ProcessOptions
from dgl_bayes_gsl.randomness import generator


class _Drawn(_Dirichlet):
    """torch's differentiable Dirichlet draw, which takes no generator."""

    @staticmethod
    def forward(ctx: Any, concentration: Tensor) -> Tensor:
        draw = torch._sample_dirichlet(concentration, generator(concentration))
        ctx.save_for_backward(draw, concentration)
        return draw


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

    @property
    def is_untrained(self) -> bool:
        """Whether the posterior is still the prior."""
        return bool(kl_divergence(self.posterior(), self.prior()).sum() < 1e-9)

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

    def rsample(self) -> Tensor:
        """A differentiable posterior draw from the present stream."""
        both = [self._concentration(raw) for raw in (self.raw_a, self.raw_b)]
        return _Drawn.apply(torch.stack(both, dim=-1))[..., 0]

    def draw(self, n_draws: int, source: torch.Generator) -> Tensor:
        """Posterior draws from a generator on the CPU, which are so the same on every device."""
        both = self._concentration(torch.stack([self.raw_a, self.raw_b], dim=-1)).detach().cpu()
        draws = torch._sample_dirichlet(both.expand(n_draws, *both.shape), source)
        return draws[..., 0].to(self.raw_a.device)

    def _concentration(self, raw: Tensor) -> Tensor:
        options = self._options
        limits = map(math.log, (options.min_concentration, options.max_concentration))
        return (options.pace * raw.double()).clamp(*limits).exp()
