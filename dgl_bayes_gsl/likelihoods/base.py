"""All that a model needs to know about its kind of target."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import scipy
import torch
from torch import Tensor, nn

_MAX_LOG_SCALE = 3.0
#: The least probability or variance.
FLOOR = 1e-6


class Uncertainty(NamedTuple):
    """Each node's predictive entropy in nats, and the part of it that more labels would remove.

    Both are tensors from a network, and arrays or columns from an estimator.
    """

    entropy: Any
    mutual_information: Any


class Spread(Uncertainty):
    """The same pair, which also has the ``(N, C)`` predictive standard deviations, ``std``."""

    std: Tensor

    @classmethod
    def of(cls, pair: Uncertainty, std: Tensor) -> "Spread":
        spread = cls(*pair)
        spread.std = std
        return spread


def joined(parts: list[Any]) -> Uncertainty:
    """The uncertainty of all nodes, from that of one part of them after another."""
    pair = Uncertainty(*map(torch.cat, zip(*parts, strict=True)))
    if isinstance(parts[0], Spread):
        return Spread.of(pair, torch.cat([part.std for part in parts]))
    return pair


class Guide(NamedTuple):
    """What is known of the errors without held-out labels, at some of the training nodes.

    Attributes:
        fitted: The network's outputs.
        left_out: A linear model's predictions of ``numbers``, each made without its own label.
        numbers: The labels, ``as_numbers``.
        weight: Theirs.
        freedom: From 0 to 1, how well the network could fit any labels.
    """

    fitted: Tensor
    left_out: Tensor
    numbers: Tensor
    weight: Tensor
    freedom: float


class Likelihood(nn.Module, ABC):
    """The distribution of a node's target, given a network's ``(..., C)`` outputs.

    Called, it turns the outputs that a network was trained on into calibrated ones. The defaults
    suit any distribution with a mean and a variance.
    """

    #: The fewest outputs that make sense.
    min_outputs = 1
    #: What ``score`` is called in a fit's history.
    score_name = "score"
    #: The learners' options that suit it better than their own defaults.
    defaults: ClassVar[dict[str, Any]] = {}
    #: What calibration has found.
    scale: Tensor

    def __init__(self, n_outputs: int) -> None:
        super().__init__()
        self.n_outputs = n_outputs
        self.register_buffer("scale", torch.ones(()))

    @abstractmethod
    def read(self, labels: Tensor, ids: Tensor, n_nodes: int) -> Tensor:
        """The checked targets of the nodes ``ids``. Those of other nodes may be anything."""

    @abstractmethod
    def distribution(self, outputs: Tensor, family: Any = torch.distributions) -> Any:
        """One event a node, from torch's distributions or Pyro's ``family`` of the same names."""

    @abstractmethod
    def times_root(self, outputs: Tensor, vectors: Tensor) -> Tensor:
        """``(n, K, C)`` vectors times each node's R, where ``RᵀR`` is the Hessian of its loss."""

    @abstractmethod
    def score(self, outputs: Tensor, labels: Tensor) -> float:
        """How good these outputs are, up to 1."""

    def forward(self, outputs: Tensor) -> Tensor:
        return outputs * self.scale

    def adapt(self, labels: Tensor) -> None:
        """Take what it needs from the first training labels that it sees."""
        return

    def in_target_units(self, outputs: Tensor) -> Tensor:
        """Calibrated outputs as users get them."""
        return outputs

    def as_numbers(self, labels: Tensor) -> Tensor:
        """``(n, C)`` numbers that a linear model can predict in place of these labels."""
        return labels.view(len(labels), self.n_outputs)

    def squared_errors(self, predicted: Tensor, numbers: Tensor) -> Tensor:
        """Each node's loss for a linear model's prediction of ``as_numbers``."""
        return (predicted - numbers).square().sum(dim=1)

    def class_weights(self, labels: Tensor, weights: Tensor | None) -> Tensor:
        """Each node's weight, given one for each class, or None to balance them."""
        raise ValueError("class_weight needs classes. Pass sample_weight instead.")

    def rows_at(self, labels: Tensor, ids: Tensor, n_nodes: int) -> Tensor:
        """For ``read``: the rows ``ids`` of labels that have a column for each output."""
        labels = labels[:, None] if labels.ndim == self.n_outputs == 1 else labels
        if labels.shape != (n_nodes, self.n_outputs):
            raise ValueError(
                f"labels must have shape ({n_nodes}, {self.n_outputs}), with a column for each "
                f"output of this model, not {tuple(labels.shape)}."
            )
        return labels[ids]

    def log_prob(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return self.distribution(outputs).log_prob(labels)

    def predict(self, outputs: Tensor) -> Tensor:
        return self.distribution(outputs).mean

    def uncertainty(self, draws: Tensor, centre: Tensor | None = None) -> Uncertainty:
        """Of ``(S, n, C)`` draws of the outputs, moved to predict as ``centre`` does, if given."""
        members = self.distribution(draws if centre is None else draws - draws.mean(0) + centre)
        noise = members.variance.mean(dim=0)
        total = noise + members.mean.var(dim=0, correction=0)
        entropy = (2 * math.pi * math.e * total).log().sum(dim=-1) / 2
        return Spread.of(Uncertainty(entropy, (total / noise).log().sum(dim=-1) / 2), total.sqrt())

    def distance(self, predicted: Tensor, other: Tensor) -> Tensor:
        """How far apart two predictions are at each node, where 1 is very far."""
        return ((predicted - other).abs() / other.std(dim=0).clamp(min=1e-30)).mean(dim=-1)

    def beliefs(self, outputs: Tensor) -> Tensor:
        """``(..., n, questions, answers)``: what the consistency term averages over time."""
        return outputs.unsqueeze(-2)

    def share_divergence(self, beliefs: Tensor, others: Tensor) -> Tensor:
        """``(questions, 1)``: the KL divergence between how often two models give each answer."""
        return beliefs.new_zeros(1, 1)

    def combined(self, beliefs: Tensor, others: Tensor, power: Tensor) -> Tensor:
        """These beliefs with another model's, which count ``power`` times for each question."""
        return beliefs

    def agreement(self, beliefs: Tensor, outputs: Tensor) -> Tensor:
        """Each node's reward for outputs that agree with these beliefs."""
        earlier, present = self.distribution(beliefs.squeeze(-2)), self.distribution(outputs)
        return -torch.distributions.kl_divergence(earlier, present)

    def side_by_side(self, count: int) -> "Likelihood":
        """For the consistency term of so many networks, whose outputs lie next to each other."""
        return type(self)(n_outputs=1)  # One output's units broadcast.

    def survey(self, outputs: Tensor) -> None:
        """After calibration, see the outputs of some unlabelled nodes."""
        return

    def newcomers_factor(self, outputs: Tensor, doubt: float) -> float:
        """The factor that leaves added nodes with ``doubt`` times that of the surveyed ones."""
        return 1.0

    def learn_from(self, outputs: Tensor, guide: Guide) -> None:
        """Calibrate the outputs of some unlabelled nodes, without held-out labels."""
        return

    def calibrate(self, draws: Tensor, labels: Tensor, weight: Tensor) -> None:
        """Make the average prediction of ``(S, n, C)`` draws fit held-out ``labels``.

        A standard normal prior on the scale's logarithm keeps it moderate when labels are few.
        """

        trial, draws = copy.deepcopy(self).double(), draws.double()

        def loss(scale: float) -> float:
            trial.scale.fill_(scale)
            log_likelihoods = trial.log_prob(trial(draws), labels)
            return math.log(scale) ** 2 / 2 - float(
                log_likelihoods.logsumexp(dim=0) @ weight.double()
            )

        self.scale.fill_(best_scale(loss))

    def match(self, outputs: Tensor, draws: Tensor) -> None:
        """Make ``outputs`` as sure of themselves as their posterior ``draws`` are together."""
        return


class Checkable(Likelihood):
    """A likelihood whose predictions cross-validation can check, calibrate and stack.

    An error is a ``(K,)`` tensor: one rate of wrong answers, or each output's mean square.
    """

    #: Its key in ``LIKELIHOODS``.
    name: ClassVar[str]
    #: What ``merits`` average to, as a report calls it.
    metric: ClassVar[str]
    lowest_score: ClassVar[float]
    #: The least share of the variance of ``as_numbers`` that a Gaussian model leaves to noise.
    least_noise: ClassVar[float]

    @abstractmethod
    def outputs_for(self, means: Tensor) -> Tensor:
        """The outputs that predict these means of ``as_numbers``."""

    @abstractmethod
    def slope(self, average: Tensor, variance: Tensor, caution: float) -> Tensor:
        """How fast the outputs follow a least-squares prediction of ``as_numbers``.

        That prediction has this ``variance`` around the labels' ``average``. Its slope for flags
        is multiplied by ``caution``, since their errors have heavier tails than a Gaussian.
        """

    @abstractmethod
    def decide(self, outputs: Tensor) -> Tensor:
        """The likeliest labels."""

    @abstractmethod
    def losses(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """Each node's negative log likelihood, with any noise at the size that suits best."""

    @abstractmethod
    def merits(self, decisions: Tensor, labels: Tensor, weight: Tensor) -> Tensor:
        """One number a node, whose weighted mean is the score and whose spread gives its error."""

    @abstractmethod
    def scores_by_output(self, decisions: Tensor, labels: Tensor) -> Tensor:
        """``(C,)``: how well each class, label or target is predicted."""

    @abstractmethod
    def certainty(self, outputs: Tensor) -> Tensor:
        """Each node's expected merit, up to a constant."""

    @abstractmethod
    def doubt(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """How strongly each node's outputs speak against its label."""

    @abstractmethod
    def strata(self, labels: Tensor, n_folds: int) -> Tensor:
        """The groups of labels that folds should share evenly. A label of -1 cannot be spared."""

    def centred(self, outputs: Tensor) -> Tensor:
        """The outputs without any part that makes no difference to a prediction."""
        return outputs

    def for_learners(self, labels: Tensor) -> Tensor:
        """The labels that a learner with this ``name`` is fitted on, to give the same outputs."""
        return labels

    @abstractmethod
    def guesses(self, outputs: Tensor) -> Tensor:
        """What these outputs predict for ``as_numbers``."""

    @abstractmethod
    def errors(self, guesses: Tensor, numbers: Tensor) -> Tensor:
        """``(n, K)`` errors of such guesses, against the labels' numbers or other guesses."""

    @abstractmethod
    def claimed(self, draws: Tensor) -> Tensor:
        """The error that ``(S, n, C)`` draws of the outputs expect once they are calibrated."""

    @abstractmethod
    def claim(self, draws: Tensor, error: Tensor) -> None:
        """Calibrate such draws so that they expect this error."""


def ranked_strata(keys: Tensor, n_folds: int) -> Tensor:
    """Groups of ``n_folds`` labels with neighbouring keys. Two labels cannot spare either."""
    ranks = keys.argsort(stable=True).argsort()
    return ranks // n_folds if len(keys) > 2 else torch.full_like(ranks, -1)


def best_scale(loss: Callable[[float], float]) -> float:
    """The factor, from about 1/20 to 20, that has the least ``loss``."""
    bounds = -_MAX_LOG_SCALE, _MAX_LOG_SCALE
    return math.exp(scipy.optimize.minimize_scalar(lambda x: loss(math.exp(x)), bounds=bounds).x)
