"""Train one small network for each fold in a single pass, as the parts of one wide network."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from dgl_bayes_gsl.data import Labelled
from dgl_bayes_gsl.likelihoods import Likelihood
from dgl_bayes_gsl.training.consistency import Consistency
from dgl_bayes_gsl.training.fit import descend, fused_adam
from dgl_bayes_gsl.training.options import Settings


class SideBySide:
    """Networks of an ``encoder`` and linear heads, between which only linear hops may lie.

    Their hidden units and their outputs are put next to each other, and the heads on a diagonal.
    So they share the noise on the features and each pass over the edges, but no weight.

    Attributes:
        wide: It gives ``(N, K · C)`` outputs for K networks of C outputs.
    """

    def __init__(self, networks: Sequence[nn.Module]) -> None:
        self.wide: Any = copy.deepcopy(networks[0])
        self._count = len(networks)
        for name, _ in networks[0].named_parameters():
            parts = [network.get_parameter(name).detach() for network in networks]
            parameter = self.wide.get_parameter(name)
            if _is_head(name, parameter):
                parameter.data = torch.block_diag(*parts)
                is_inside = torch.block_diag(*map(torch.ones_like, parts))
                parameter.register_hook(is_inside.mul)
            elif parameter.ndim:
                parameter.data = torch.cat(parts, dim=-1)

    def states(self) -> list[dict[str, Tensor]]:
        """The ``state_dict`` of each network."""

        def part(name: str, whole: Tensor, k: int) -> Tensor:
            whole = whole.chunk(self._count)[k] if _is_head(name, whole) else whole
            return (whole.chunk(self._count, dim=-1)[k] if whole.ndim else whole).clone()

        state = self.wide.state_dict()
        return [{name: part(name, state[name], k) for name in state} for k in range(self._count)]


@torch.enable_grad()
def train_together(
    draw: Callable[[], tuple[Tensor, Tensor | float]],
    parameters: Sequence[nn.Parameter],
    trains: Sequence[Labelled],
    likelihood: Likelihood,
    settings: Settings,
    weight_decay: float = 0.0,
    followed: Tensor | None = None,
) -> None:
    """Climb the sum of the networks' objectives, each on its own labels.

    Args:
        draw: Gives the wide network's outputs and the sum of the log priors.
        weight_decay: The precision of a Gaussian prior on all ``parameters``.
        followed: The outputs that the consistency term follows, side by side too.
    """
    count, n_labels = len(trains), min(len(train.ids) for train in trains)
    terms = n_labels, settings.consistency, max(1, settings.epochs // 2)
    consistency = Consistency(*terms, likelihood=likelihood.side_by_side(count))
    if followed is not None:
        consistency.follow(followed)
    # Row i · K + k of the reshaped outputs is node i in network k.
    shifted = (train._replace(ids=train.ids * count + k) for k, train in enumerate(trains))
    labelled = Labelled(*map(torch.cat, zip(*shifted, strict=True)))
    optimiser = fused_adam(parameters, weight_decay=weight_decay)
    for epoch in range(1, settings.epochs + 1):
        optimiser.param_groups[0]["lr"] = settings.lr_at(epoch)
        outputs, log_prior = draw()
        own = outputs.reshape(-1, likelihood.n_outputs)[labelled.ids]
        gain = labelled.log_likelihood(likelihood, own) + consistency(outputs) + log_prior
        descend(optimiser, -gain)


def _is_head(name: str, parameter: Tensor) -> bool:
    return parameter.ndim == 2 and not name.startswith("encoder.")
