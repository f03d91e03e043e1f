"""What the estimators need of each kind of target, beyond its likelihood.

Outputs are logits, or standardised values. A new kind takes a class and a line in ``KINDS``.
"""

from abc import ABC, abstractmethod

import torch
import torch.nn.functional as F
from torch import Tensor

from dgl_bayes_gsl.gp.posterior import Moments
from dgl_bayes_gsl.likelihoods import LIKELIHOODS

# A least-squares fit of flags has lighter tails than their errors, and would be twice too sure.
CAUTION = 0.5
# The least probability or variance.
FLOOR = 1e-6


class Kind(ABC):
    #: What ``merits`` average to.
    score_name = "accuracy"

    def __init__(
        self, name: str, n_outputs: int, caution: float = CAUTION, floor: float = FLOOR
    ) -> None:
        self.name, self.n_outputs, self.caution, self.floor = name, n_outputs, caution, floor
        self.likelihood = LIKELIHOODS[name](n_outputs).float()

    def numbers(self, labels: Tensor) -> Tensor:
        return self.likelihood.as_numbers(labels).float()

    @abstractmethod
    def outputs_for(self, means: Tensor) -> Tensor:
        """The outputs that predict these means of ``numbers``."""

    def outputs_around(self, average: Tensor, moments: Moments) -> Tensor:
        """The same for a normal prediction of how ``numbers`` differ from their ``average``."""
        return self.outputs_for(average) + self.slope(average, moments.variance) * moments.mean

    @abstractmethod
    def slope(self, average: Tensor, variance: Tensor) -> Tensor:
        """How outputs follow such a prediction, given its variance with the noise."""

    @abstractmethod
    def decide(self, outputs: Tensor) -> Tensor:
        """The likeliest labels."""

    def losses(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return -self.likelihood.log_prob(outputs, labels)

    def decision_losses(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """The part of ``losses`` that concerns what is decided."""
        return self.losses(outputs, labels)

    def merits(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """One number a node, whose mean is the score and whose spread gives its error."""
        return (self.decide(outputs) == labels).view(len(labels), -1).all(dim=1).double()

    def confidence(self, outputs: Tensor) -> Tensor:
        """What a node's merit is expected to be, up to a constant."""
        return self.likelihood.log_prob(outputs, self.decide(outputs)).double().exp()

    def need(self, outputs: Tensor) -> Tensor:
        """How much each node stands to gain from more labels."""
        return 1 - self.confidence(outputs).to(outputs)

    @abstractmethod
    def doubt(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """How strongly each node's outputs speak against its label."""

    def can_spare(self, labels: Tensor) -> Tensor:
        """Which labels could be predicted from the others."""
        return torch.full((len(labels),), len(labels) > 2)

    def centred(self, outputs: Tensor) -> Tensor:
        """Without any part that makes no difference."""
        return outputs


class OneClass(Kind):
    def outputs_for(self, means: Tensor) -> Tensor:
        return self.centred(means.clamp(min=self.floor).log())

    def slope(self, average: Tensor, variance: Tensor) -> Tensor:
        return self.caution / variance

    def decide(self, outputs: Tensor) -> Tensor:
        return outputs.argmax(dim=-1)

    def decision_losses(self, outputs: Tensor, labels: Tensor) -> Tensor:
        choices = self.decide(outputs)
        against = self.doubt(outputs, choices)
        return F.softplus(against.where(choices == labels, -against))

    def doubt(self, outputs: Tensor, labels: Tensor) -> Tensor:
        others = outputs.scatter(1, labels[:, None], -torch.inf)
        return others.logsumexp(dim=1) - outputs.gather(1, labels[:, None])[:, 0]

    def can_spare(self, labels: Tensor) -> Tensor:
        return labels.bincount()[labels] > 1

    def centred(self, outputs: Tensor) -> Tensor:
        return outputs - outputs.mean(dim=-1, keepdim=True)


class SeveralLabels(Kind):
    """A node counts as right if all its labels are, as in scikit-learn."""

    def outputs_for(self, means: Tensor) -> Tensor:
        return means.logit(self.floor)

    def slope(self, average: Tensor, variance: Tensor) -> Tensor:
        # The labels share one variance, but a rare one moves by less.
        own = (average * (1 - average)).clamp(min=self.floor)
        return self.caution / variance * (own.mean() / own).sqrt()

    def decide(self, outputs: Tensor) -> Tensor:
        return (outputs > 0).to(outputs)

    def doubt(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return (outputs * (1 - 2 * labels)).amax(dim=1)


class RealValues(Kind):
    score_name = "R²"

    def outputs_for(self, means: Tensor) -> Tensor:
        return means

    def slope(self, average: Tensor, variance: Tensor) -> Tensor:
        return torch.ones_like(variance)

    def decide(self, outputs: Tensor) -> Tensor:
        return outputs

    def doubt(self, outputs: Tensor, labels: Tensor) -> Tensor:
        errors = (outputs - labels).abs()
        return (errors / (errors.square().mean(dim=0) + self.floor).sqrt()).amax(dim=1)

    def losses(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """Under the normal noise that suits these errors best."""
        squares = F.mse_loss(outputs, labels.to(outputs), reduction="none")
        variance = squares.mean(dim=0) + self.floor
        return (squares / variance + variance.log()).sum(dim=1) / 2

    def merits(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """R² is a ratio of two means, so each node counts by its influence on it."""
        errors, spreads = (
            (labels - guess).double() ** 2 for guess in (outputs, labels.mean(dim=0))
        )
        variance = spreads.mean(dim=0).clamp(min=self.floor)
        missed = errors.mean(dim=0) / variance
        return (1 - missed - (errors - missed * spreads) / variance).mean(dim=1)

    def confidence(self, outputs: Tensor) -> Tensor:
        return outputs.new_zeros(len(outputs), dtype=torch.float64)


KINDS: dict[str, type[Kind]] = {
    "classification": OneClass,
    "multilabel": SeveralLabels,
    "regression": RealValues,
}
