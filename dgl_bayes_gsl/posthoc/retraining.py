"""Train a copy of a user's classifier, whose own recipe is unknown, until it fits as well."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from statistics import mean

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dgl_bayes_gsl.curvature.trial import copied
from dgl_bayes_gsl.data import Labelled
from dgl_bayes_gsl.randomness import lent
from dgl_bayes_gsl.training.copies import own_randomness, untrained
from dgl_bayes_gsl.training.fit import descend

_LR, _LEAST_DECAY, _MOST_DECAY = 0.01, 5e-4, 0.02
_LEAST_EPOCHS, _MOST_EPOCHS, _CHECK_EVERY = 15, 500, 5
#: A copy fits as well as the network if its training error is at most this much higher.
TOLERANCE = 0.02
# And its penalised loss at most this many times the network's.
_LOSS_RATIO = 1.15
# A weak decay takes long to get there and adds little, so a copy that fits gets this multiple of
# the epochs that it needed.
_PATIENCE = 3
# The passes that average out the network's dropout.
_PASSES = 4


@dataclass(frozen=True)
class Retraining:
    """Trains ``gnn`` anew with Adam, on part of the labels that it was trained on.

    Attributes:
        gnn: The trained network.
        on_graph: Makes such a network a map from node ids to logits.
        train: All of its labels.
        training_error: Its error on them.
    """

    gnn: nn.Module
    on_graph: Callable[[nn.Module], nn.Module]
    train: Labelled
    training_error: float

    @lent()
    def __call__(self, train: Labelled, ids: Tensor) -> Tensor:
        model, (decay, goal) = self.on_graph(untrained(self.gnn, self.gnn.parameters())), self._aim
        optimiser = torch.optim.Adam(model.parameters(), _LR, weight_decay=decay)
        last = _MOST_EPOCHS
        for epoch in range(_CHECK_EVERY, _MOST_EPOCHS + 1, _CHECK_EVERY):
            with torch.enable_grad():
                loss = mean(descend(optimiser, _loss(model, train)) for _ in range(_CHECK_EVERY))
            error = (model.eval()(train.ids).argmax(dim=1) != train.labels).double().mean()
            fits = bool(error <= self.training_error + TOLERANCE)
            if fits and decay < 2 * _LEAST_DECAY:
                last = min(last, _PATIENCE * epoch)
            is_done = fits and loss + decay * _squares(model) / 2 <= goal
            if epoch >= _LEAST_EPOCHS and (is_done or epoch >= last):
                break
        return model(ids)

    @cached_property
    @torch.enable_grad()
    def _aim(self) -> tuple[float, float]:
        """The network's weight decay, and the penalised loss that a copy must reach under it.

        Training ends where the loss's pull on the weights' length balances that of the decay.
        """
        model, losses = self.on_graph(copied(self.gnn)), []
        model.zero_grad()
        with own_randomness(0, self.train.ids.device), lent():
            for _ in range(_PASSES):
                (loss := _loss(model, self.train)).backward()
                losses.append(loss.item())
        slopes = ((p.grad * p.detach()).sum() for p in model.parameters() if p.grad is not None)
        pull, squares = -float(sum(slopes)) / _PASSES, _squares(model)
        decay = min(max(pull / max(squares, 1e-30), _LEAST_DECAY), _MOST_DECAY)
        return decay, _LOSS_RATIO * (mean(losses) + decay * squares / 2)


def _loss(model: nn.Module, train: Labelled) -> Tensor:
    return F.cross_entropy(model.train()(train.ids), train.labels)


def _squares(model: nn.Module) -> float:
    return float(sum(p.detach().square().sum() for p in model.parameters() if p.requires_grad))
