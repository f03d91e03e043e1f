"""The sticks' posterior for layers that have weights, from what each hop gains in closed form.

Such layers cannot judge their own depth. They fit their training labels at any depth, and once they
have learned to share a task, held-out labels miss every one of them too. Kernel ridge regression
can be refitted exactly at each depth and without each label, so it stands in for them.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from dgl_bayes_gsl.data import Labelled
from dgl_bayes_gsl.depth.options import ProcessOptions
from dgl_bayes_gsl.depth.process import BetaBernoulli
from dgl_bayes_gsl.depth.sticks import Sticks
from dgl_bayes_gsl.likelihoods import Likelihood
from dgl_bayes_gsl.training.baseline import RidgeBaseline
from dgl_bayes_gsl.training.ridge import kernel_left_out_errors

_MAX_LABELS = 640
# A hop costs this many times the root of the number of labels, about a standard error of its gain.
_COST = 0.5
# The search ends after this many hops in a row that gain less than they cost.
_PATIENCE = 2
_STEPS, _RATE = 100, 0.03


def sticks_for_layers(
    baseline: RidgeBaseline, likelihood: Likelihood, options: ProcessOptions
) -> Sticks:
    """Maximise ``Σ_l E[π_l] (gain_l - cost) - KL``: a hop counts as far as it is on.

    A layer that averages gives a node's one kept edge the weight of all. So a hop that is not worth
    its cost does its harm once for each of a node's edges.
    """
    process, worth = BetaBernoulli(options), net_gains(baseline, likelihood)
    worth = worth.where(worth > 0, worth * max(baseline.mean_degree, 1))
    optimiser = torch.optim.Adam(process.parameters(), _RATE)
    with torch.enable_grad():
        for _ in range(_STEPS):
            optimiser.zero_grad()
            (process.kl() - worth @ process.mean_hop_probabilities().flatten()).backward()
            optimiser.step()
    return process.sticks


def hop_cost(n_labels: int) -> float:
    """What a hop must gain on so many labels to be worth keeping."""
    return _COST * n_labels**0.5


def net_gains(baseline: RidgeBaseline, likelihood: Likelihood) -> Tensor:
    """``(T,)``: what each hop takes off the best kernel's leave-one-out loss, less its cost.

    The loss is the squared error, in units in which guessing costs 1 a label.
    """
    places = torch.arange(len(baseline.targets), device=baseline.targets.device)
    rows, targets, weight = Labelled(places, baseline.targets, baseline.train.weight).some(
        _MAX_LABELS
    )
    targets, weight = targets.cpu(), weight.cpu().double()
    guessing = (weight @ (targets - weight @ targets / weight.sum()).square()).sum() / len(rows)
    cost, gains = hop_cost(len(rows)), targets.new_zeros(len(baseline.states) - 1)
    losses: list[Tensor] = []
    for depth, kernels in enumerate(_kernels(baseline, rows)):
        predictions = (
            targets - kernel_left_out_errors(kernel, targets, weight) for kernel in kernels
        )
        errors = (weight @ likelihood.squared_errors(each, targets) for each in predictions)
        losses.append(min(errors))
        if depth > 0:
            gains[depth - 1] = (losses[-2] - losses[-1]) / guessing.clamp(min=1e-12)
        if depth >= _PATIENCE and (gains[depth - _PATIENCE : depth] < cost).all():
            break
    return gains - cost


def _kernels(baseline: RidgeBaseline, rows: Tensor) -> Iterator[list[Tensor]]:
    """For each depth: of the last hop alone, of all hops side by side, and a Gaussian one of those.

    A constant column, which the hops scale by degree, stands for the layers' biases.
    """
    total = torch.zeros(()).double()
    constants = baseline.after_hops(baseline.feat.new_ones(len(baseline.feat), 1))
    for state, constant in zip(baseline.states, constants, strict=True):
        state = torch.cat([state, constant[baseline.train.ids]], dim=1)[rows].cpu().double()
        state = state - state.mean(dim=0)
        last = _of_unit_size(state @ state.T)
        joined = _of_unit_size(total := total + last)
        distances = joined.diagonal() + joined.diagonal()[:, None] - 2 * joined
        yield [last, joined, (-distances / 2).exp()]


def _of_unit_size(kernel: Tensor) -> Tensor:
    return kernel / kernel.diagonal().mean().clamp(min=1e-12)
