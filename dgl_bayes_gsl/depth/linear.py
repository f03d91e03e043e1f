"""The sticks' posterior for hops without weights, from a leave-one-out likelihood.

With every mask at its mean, the hops are ``Π_l ((1 - π_l) I + π_l Â)``. That is a mixture of the
powers of Â, which the ridge baseline has applied to its features, so no step here visits an edge.
"""

import copy
import math
from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from dgl_bayes_gsl.data import Labelled
from dgl_bayes_gsl.depth.gains import hop_cost
from dgl_bayes_gsl.depth.options import ProcessOptions
from dgl_bayes_gsl.depth.process import BetaBernoulli
from dgl_bayes_gsl.depth.sticks import Sticks
from dgl_bayes_gsl.likelihoods import Likelihood
from dgl_bayes_gsl.randomness import seeded
from dgl_bayes_gsl.training.baseline import RidgeBaseline
from dgl_bayes_gsl.training.ridge import Ridge, ridge, root_mean_square

# Beyond this many labels, the network's own likelihood has the larger say.
_MAX_LABELS = 512
# Adam's rates for the sticks, and for the penalty, the temperatures and the biases.
_RATES = 0.025, 0.18
# The shallow start divides the odds of each stick by this.
_SHALLOW_ODDS = 6.0
# What a hop costs, in nats, as a parameter does in Akaike's criterion. The likelihood is nearly
# flat beyond the depth that is needed.
_COST = 1.0
# Beside rows of mean square length 1.
_LEAST_PENALTY = 0.01


class LinearPosterior(NamedTuple):
    """The sticks, and a linear model's calibrated ``(N, C)`` outputs at their mean.

    The model is fitted to whichever labels ``outputs_for`` is given.
    """

    sticks: Sticks
    outputs_for: Callable[[Labelled], Tensor]


def hop_shares(hop_probabilities: Tensor) -> Tensor:
    """The ``(T + 1,)`` coefficients of the powers of Â: the chances that 0 to T hops are on."""
    shares = hop_probabilities.new_ones(1)
    for pi in hop_probabilities.flatten():
        shares = torch.lerp(F.pad(shares, (0, 1)), F.pad(shares, (1, 0)), pi)
    return shares


@torch.enable_grad()
def sticks_for_diffusion(
    baseline: RidgeBaseline,
    likelihood: Likelihood,
    options: ProcessOptions,
    n_steps: int,
    has_own_path: bool = False,
) -> LinearPosterior:
    """Maximise the ELBO with the baseline's leave-one-out likelihood in place of the network's.

    That is the mean of two likelihoods, with slopes that are fitted after the hops and before them.
    The first suits features that are too noisy to learn from alone. The second refuses neighbours
    that are consistently of a wrong class, as in a poisoned graph. The result is the same on every
    call and every process.
    """
    process, likelihood = BetaBernoulli(options), copy.deepcopy(likelihood).cpu().double()
    weight, targets = baseline.train.weight.cpu().double(), baseline.targets.cpu()
    targets, states = targets - targets.mean(dim=0), baseline.states.cpu().double()
    some = Labelled(torch.arange(len(weight)), baseline.train.labels.cpu(), weight).some(
        _MAX_LABELS
    )
    chosen, known = states[:, some.ids], (targets[some.ids], some.weight)
    spread = ridge(chosen[0], *known, penalty=1.0, at=chosen).left_out
    log_penalty, log_scales, bias = (
        targets.new_zeros(size).requires_grad_() for size in (1, 2, targets.shape[1])
    )

    def fit(rows: Tensor, targets: Tensor, weight: Tensor) -> Ridge:
        return ridge(rows, targets, weight, _LEAST_PENALTY + log_penalty.exp())

    def elbo(hop_probabilities: Tensor, cost: float = _COST) -> Tensor:
        shares = hop_shares(hop_probabilities)
        rows, before = (torch.tensordot(shares, part, 1) for part in (chosen, spread))
        both = fit(rows, *known).left_out, before
        outputs = (s.exp() * p / root_mean_square(p) for s, p in zip(log_scales, both, strict=True))
        gains = [some.log_likelihood(likelihood, each + bias) for each in outputs]
        return torch.stack(gains).mean() - cost * hop_probabilities.sum() - process.kl()

    @torch.no_grad()
    def are_useless(hop_probabilities: Tensor) -> bool:
        """Beside a path that skips them, hops can help in a way that the baseline does not try."""
        is_better_without = elbo(hop_probabilities) < elbo(0 * hop_probabilities)
        return bool(is_better_without) and not has_own_path

    # No hop and many can both be optima, so start from the better side.
    with torch.no_grad():
        raw_b, shift = process.sticks.raw_b, math.log(_SHALLOW_ODDS) / options.pace
        at_prior = elbo(process.mean_hop_probabilities())
        raw_b.add_(shift)
        if elbo(process.mean_hop_probabilities()) < at_prior:
            raw_b.sub_(shift)

    optimiser = torch.optim.Adam(process.parameters(), betas=(0.8, 0.99))
    optimiser.add_param_group({"params": [log_penalty, log_scales, bias]})
    cost = _COST
    with seeded(0):
        for step in range(n_steps):
            # Hops that gain nothing would stay a tenth on, and still blur a rare class.
            if step == n_steps // 2 and are_useless(process.mean_hop_probabilities()):
                cost = hop_cost(len(some.ids)) * max(baseline.mean_degree, 1)
            for group, rate in zip(optimiser.param_groups, _RATES, strict=True):
                group["lr"] = rate * min(1, 2 * (1 - step / n_steps))
            optimiser.zero_grad()
            (-elbo(process.draw_hop_probabilities(), cost)).backward()
            optimiser.step()

    shares = hop_shares(process.mean_hop_probabilities().detach()).tolist()
    smoothed = sum(map(torch.mul, baseline.after_hops(baseline.feat), shares), torch.zeros(()))

    @torch.no_grad()
    def outputs_for(train: Labelled) -> Tensor:
        numbers = likelihood.as_numbers(train.labels.cpu()).double()
        rows, weight = (part.cpu().double() for part in (smoothed[train.ids], train.weight))
        model = fit(rows, numbers - numbers.mean(dim=0), weight)
        factor = log_scales[0].exp() / root_mean_square(model.left_out)
        offset, slopes = factor * model.offset + bias, factor * model.slopes
        return offset.to(smoothed) + smoothed @ slopes.to(smoothed)

    return LinearPosterior(process.sticks.requires_grad_(False), outputs_for)
