"""Which nodes to label next: those that most lower the variance where the pool is unsure."""

import math

import torch
from torch import Tensor

from dgl_bayes_gsl.gp.kernel import Views
from dgl_bayes_gsl.gp.posterior import Posterior, at


def most_informative(
    posterior: Posterior,
    views: Views,
    ids: Tensor,
    need: Tensor,
    k: int,
    group_size: int,
    picks_per_group: int,
) -> Tensor:
    """``k`` of ``ids``, the most useful first. ``need`` weighs every node's variance.

    They are chosen within random groups, of which there are just enough for ``k`` picks.
    """
    ids = ids[torch.randperm(len(ids))[: max(group_size, group_size * k // picks_per_group)]]
    groups = ids.tensor_split(math.ceil(len(ids) / group_size))
    noise, count = float(posterior.kernel.noise), math.ceil(k / len(groups))
    picks = [
        group[_greedy(posterior.covariance(at(views, group)), need[group], noise, count)]
        for group in groups
    ]
    turns = torch.cat([torch.arange(len(part)) for part in picks])
    return torch.cat(picks)[turns.argsort(stable=True)[:k]]


def _greedy(covariance: Tensor, need: Tensor, noise: float, count: int) -> Tensor:
    """Each pick is conditioned on, which leaves little to gain from the nodes like it."""
    picks: list[int] = []
    for _ in range(min(count, len(need))):
        spread = covariance.diagonal().clamp(min=0) + noise
        gains = need @ covariance.square() / spread
        gains[picks] = -torch.inf
        picks.append(best := int(gains.argmax()))
        column = covariance[best].clone()
        covariance.addr_(column, column, alpha=-1 / float(spread[best]))
    return torch.tensor(picks, dtype=torch.long)
