"""The Bernoulli process that keeps or drops each edge at each hop."""

from collections.abc import Iterable
from typing import Any

import torch
import torch.nn.functional as F
from pyro.distributions.torch_distribution import TorchDistributionMixin
from torch import Tensor
from torch.distributions.relaxed_bernoulli import LogitRelaxedBernoulli
from torch.distributions.utils import lazy_property

from dgl_bayes_gsl.ops.masks import keep_logits


class MaskLogits(LogitRelaxedBernoulli, TorchDistributionMixin):
    """The logit of a relaxed Bernoulli mask (Maddison, Mnih and Teh, "The Concrete Distribution").

    The sigmoid of a draw is the mask, and a draw is positive with probability ``probs``. torch's
    ``RelaxedBernoulli`` rounds to 0 or 1 at low temperature, where its density is NaN. Its
    ``LogitRelaxedBernoulli`` revives dead hops by raising ``probs`` to the machine epsilon.
    """

    has_rsample = True

    def __init__(self, probs: Tensor, temperature: float | Tensor) -> None:
        temperature = torch.as_tensor(temperature, dtype=probs.dtype)
        super().__init__(temperature, probs, validate_args=False)

    def expand(self, batch_shape: Any, _instance: Any = None) -> "MaskLogits":
        return MaskLogits(self.probs.expand(batch_shape), self.temperature)

    @lazy_property
    def logits(self) -> Tensor:
        return keep_logits(self.probs)

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        noise = self.probs.new_empty((*sample_shape, *self.batch_shape)).uniform_()
        noise.logit_(torch.finfo(noise.dtype).eps)
        return (self.logits + noise) / self.temperature

    def log_prob(self, value: Tensor) -> Tensor:
        gap = torch.sub(self.logits, value, alpha=float(self.temperature))
        log_density = torch.add(gap, F.logsigmoid(-gap), alpha=2) + self.temperature.log()
        # The model's and the guide's sums are huge and cancel. In float32 they would take the
        # likelihood's digits with them.
        return log_density.double()


def keep_probabilities(hop_probabilities: Tensor, importance: Tensor) -> Tensor:
    """Equation 8, ``min(1, π_l κ_e / mean κ)``, from ``(..., 1)`` and ``(E,)``."""
    return (hop_probabilities.to(importance) * importance).clamp(max=1)


def mean_keep_probabilities(mean: Tensor, draws: Tensor, importance: Tensor) -> Tensor:
    """The expectation of ``keep_probabilities``, from π's ``(T, 1)`` mean and ``(T, S)`` draws.

    The draws only estimate what the cap cuts off, so the result is exact where it cuts nothing.
    """
    importance = importance.to(draws).repeat(len(draws), 1)
    descending = draws.sort(descending=True).values
    n_capped = torch.searchsorted(-descending.contiguous(), -1 / importance)
    capped_sum = F.pad(descending.cumsum(dim=1), (1, 0)).gather(1, n_capped)
    excess = (importance * capped_sum - n_capped) / draws.shape[1]
    return (mean * importance - excess).clamp(0, 1)


def count_active_hops(masks: Iterable[Tensor]) -> int:
    """Equation 10: the last hop whose mask keeps more than one edge, or 0."""
    hops = (hop for hop, mask in enumerate(masks, start=1) if (mask > 0.5).sum() > 1)
    return max(hops, default=0)


def is_dead(mask: Tensor) -> bool:
    """Whether rounding would swallow every entry. NaN counts as live, so that it surfaces."""
    return len(mask) == 0 or bool(mask.detach().amax() < torch.finfo(mask.dtype).eps)
