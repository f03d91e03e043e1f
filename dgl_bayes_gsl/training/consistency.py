"""A reward for predictions that agree with earlier ones, by which unlabelled nodes help."""

from typing import Any

import torch
from torch import Tensor

from dgl_bayes_gsl.checks import check_choice, check_count, check_range
from dgl_bayes_gsl.likelihoods import LIKELIHOODS, Likelihood

# The share of the running average that each call keeps.
_MEMORY = 0.9
# The most that one unlabelled node weighs against one label, before ``strength``.
_NODE_WEIGHT = 0.05
# Two sound models' shares of the classes differ by up to the first number of nats. At the second,
# the other model counts in full.
_SOUND, _COLLAPSED = 0.03, 0.05
# Shares are counted among this many nodes.
_COUNTED = 4096


class Consistency:
    """Rewards a sample's predictions for agreeing with those of earlier samples, at every node.

    The reward is the mean log-likelihood of a sharpened running average of the predictions, times
    ``strength × min(labelled nodes, unlabelled nodes / 20)``. It follows Feng et al.'s "Graph
    Random Neural Networks", with the running average in place of several samples a step. Use one
    object for one run on one graph:

        consistency = Consistency(int(train_mask.sum()))

        def model(*args):
            pyro.factor("consistency", consistency(net.model(*args)))

    Example:
        >>> import torch
        >>> from dgl_bayes_gsl.depth import Consistency
        >>> consistency, logits = Consistency(n_labelled=10), torch.randn(50, 3)
        >>> consistency(logits).shape  # Call it once a step, and add it to the objective.
        torch.Size([])

    Args:
        n_labelled: The number of training nodes.
        strength: The weight of the term.
        warm_up: The number of calls over which the weight rises from 0.
        likelihood: The kind of target, by name as in ``DepthGNN``, or a model's ``likelihood``.
            Real values must come standardised.
    """

    def __init__(
        self,
        n_labelled: int,
        strength: float = 1.0,
        warm_up: int = 150,
        *,
        likelihood: str | Likelihood = "classification",
    ) -> None:
        check_count("n_labelled", n_labelled)
        check_range("strength", strength, 0)
        check_count("warm_up", warm_up)
        self._n_labelled, self._strength, self._warm_up = n_labelled, strength, warm_up
        if not isinstance(likelihood, Likelihood):
            check_choice("likelihood", likelihood, LIKELIHOODS)
            likelihood = LIKELIHOODS[likelihood](n_outputs=1)  # One output's units broadcast.
        self._likelihood = likelihood
        self._average: Tensor | None = None
        self._other: Tensor | None = None
        self._power, self._n_calls = torch.zeros(()), 0

    def follow(self, outputs: Tensor) -> None:
        """Take another model's calibrated ``outputs`` at the same nodes as a reference.

        Left to itself, the term entrenches whichever classes are ahead. The other model's
        probabilities count as far as the classes' shares of the nodes have differed from its own.
        """
        self._other = self._likelihood.beliefs(outputs)

    def __call__(self, logits: Tensor) -> Tensor:
        """The log factor for ``(N, C)`` logits, or for each of Pyro's vectorised particles."""
        n_nodes = logits.shape[-2]
        if n_nodes < self._n_labelled:
            raise ValueError(
                f"logits must cover all nodes, not {n_nodes} for {self._n_labelled} labels."
            )
        probs = self._likelihood.to(logits.device).beliefs(logits.detach())
        if probs.ndim > 3:
            probs = probs.flatten(end_dim=-4).mean(dim=0)
        self._average = (
            probs if self._average is None else probs.lerp(self._average.to(probs), _MEMORY)
        )
        agreement = self._agreement(self._average, self._other, logits, n_nodes)
        return agreement.mean(dim=-1, keepdim=agreement.ndim > 1)

    def of_part(self, logits: Tensor, places: Tensor, n_sampled: int, n_nodes: int) -> Tensor:
        """A mini-batch's part of the log factor, whose mean is taken over a fixed sample of nodes.

        Args:
            logits: ``(n, C)`` logits of some of the sampled nodes.
            places: Their distinct places in the sample.
            n_sampled: The size of the sample.
            n_nodes: The size of the graph.
        """
        probs = self._likelihood.beliefs(logits.detach())
        if self._average is None:
            self._average = probs.new_full((n_sampled, *probs.shape[1:]), torch.nan)
        self._average = self._average.to(probs)
        earlier = self._average[places]
        self._average[places] = average = probs.where(earlier.isnan(), probs.lerp(earlier, _MEMORY))
        other = None if self._other is None else self._other[places]
        return self._agreement(average, other, logits, n_nodes).sum() / max(n_sampled, 1)

    def _agreement(
        self, average: Tensor, other: Tensor | None, logits: Tensor, n_nodes: int
    ) -> Tensor:
        """Each node's weighted reward."""
        weight = min(self._n_labelled, _NODE_WEIGHT * (n_nodes - self._n_labelled))
        weight *= self._strength * min(1, self._n_calls / self._warm_up)
        self._n_calls += 1
        if other is not None:
            average = self._likelihood.combined(average, other, self._other_power())
        return weight * self._likelihood.agreement(average, logits)

    def _other_power(self) -> Tensor:
        """It stops falling halfway through the warm-up, since a corrected model looks sound."""
        assert self._average is not None
        assert self._other is not None
        step = 1 + len(self._other) // _COUNTED
        average, other = self._average[::step], self._other[::step]
        # Mini-batches have yet to visit some nodes.
        divergence = self._likelihood.share_divergence(
            average.where(~average.isnan(), other), other
        )
        power = ((divergence - _SOUND) / (_COLLAPSED - _SOUND)).clamp(0, 1)
        if 2 * self._n_calls > self._warm_up:
            power = self._power = power.maximum(self._power.to(power))
        return power

    def state_dict(self) -> dict[str, Any]:
        """What the calls so far have left, for a checkpoint."""
        return {"average": self._average, "n_calls": self._n_calls, "power": self._power}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._average, self._n_calls = state["average"], state["n_calls"]
        self._power = state.get("power", self._power)  # Older checkpoints have none.
