"""Which nodes to label next: those that most lower the variance where the stack is unsure."""

import math

import torch
from torch import Tensor

from dgl_bayes_gsl.ensemble.ensemble import Predictions


def most_informative(predictions: Predictions, among: Tensor, k: int) -> Tensor:
    """``k`` unlabelled nodes ``among`` these, the most useful first.

    They are chosen within random groups, of which there are just enough for ``k`` picks.
    """
    ensemble, features = predictions.ensemble, predictions.features
    if features.origins is not None:
        among = among[~torch.isin(features.origins[among], ensemble.known.ids)]
    if k > len(among):
        raise ValueError(f"k is {k}, but only {len(among)} nodes have no label.")
    size, blocks = ensemble.group_size, features.blocks(ensemble.reference.labels)
    order = torch.randperm(len(among), generator=torch.Generator().manual_seed(0))
    among = among[order[: max(size, size * k // ensemble.picks_per_group)]]
    groups, picks = among.tensor_split(math.ceil(len(among) / size)), []
    for group in groups:
        posterior, rows = ensemble.reference.process.on(blocks, group)
        need = 1 - predictions.likelihood.certainty(predictions.outputs[group]).float()
        noise, count = float(posterior.kernel.noise), math.ceil(k / len(groups))
        picks.append(group[_greedy(posterior.covariance(rows), need, noise, count)])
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
