"""The stick-breaking beta process: hop l is active with probability π_l = ν_1 ⋯ ν_l."""

import math

import pyro.distributions as dist
import torch
from torch import Tensor, nn

# Outside this range the Beta's reparameterised gradient loses its digits.
MIN_CONCENTRATION, MAX_CONCENTRATION = 0.05, 1e5

# Adam moves every parameter at about one speed, and the few that describe distributions have much
# further to go than a weight. Storing them divided by this lets one learning rate serve both.
PACE = 10.0


class Sticks(nn.Module):
    """The prior Beta(α, β) and the variational Beta(a_l, b_l) of each stick ν_l.

    Both have batch shape ``(truncation, 1)``, and are in float64 because a stick that keeps a hop
    is so close to 1 that float32 would lose ``1 - ν``.
    """

    def __init__(self, truncation: int, alpha: float, beta: float) -> None:
        super().__init__()
        self.alpha, self.beta = alpha, beta
        self.raw_a = nn.Parameter(torch.full((truncation, 1), math.log(alpha) / PACE))
        self.raw_b = nn.Parameter(torch.full((truncation, 1), math.log(beta) / PACE))

    def prior(self) -> dist.Beta:
        ones = torch.ones_like(self.raw_a, dtype=torch.float64)
        return dist.Beta(self.alpha * ones, self.beta * ones, validate_args=False)

    def posterior(self) -> dist.Beta:
        a, b = _concentration(self.raw_a), _concentration(self.raw_b)
        return dist.Beta(a, b, validate_args=False)


def break_sticks(sticks: Tensor) -> Tensor:
    """π from ν, both ``(..., truncation, 1)``. Sticks are independent, so means map to means."""
    return sticks.cumprod(dim=-2)


def _concentration(raw: Tensor) -> Tensor:
    bounds = math.log(MIN_CONCENTRATION), math.log(MAX_CONCENTRATION)
    return (PACE * raw.double()).clamp(*bounds).exp()
