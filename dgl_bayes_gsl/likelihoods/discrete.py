"""One class a node, or any number of labels a node."""

import math
from abc import abstractmethod
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from dgl_bayes_gsl.likelihoods.base import (
    FLOOR,
    Checkable,
    Guide,
    Uncertainty,
    best_scale,
    ranked_strata,
)

# The power that sharpens beliefs before a prediction is rewarded for agreeing with them.
_SHARPNESS = 2.0
# It may cost an answer this much of its share of the nodes, or less below this much of a fair one.
_MOST_LOST, _COMMON, _BALANCING_ROUNDS = 0.2, 0.4, 2
# Beyond this many fair shares it adds nothing to an answer, or small gains would snowball.
_LARGE = 2.0
# An accuracy counts this many more labels, as wrong.
_DOUBTED_LABELS = 0.5
_CENTRING_ROUNDS = 30
# Few enough that those rounds stay in the cache.
_ENTRIES_AT_ONCE = 2**18


class Discrete(Checkable):
    """Independent questions about a node, each with one right answer."""

    score_name = metric = "accuracy"
    lowest_score, least_noise = 0.0, 0.15

    @abstractmethod
    def log_answers(self, outputs: Tensor) -> Tensor:
        """``(..., n, questions, answers)`` log probabilities."""

    def class_weights(self, labels: Tensor, weights: Tensor | None) -> Tensor:
        """A node with several labels gets the mean of theirs, and one with none the mean."""
        flags = self.as_numbers(labels).double()
        weights = 1 / flags.sum(dim=0).clamp(min=1) if weights is None else weights.to(flags)
        totals, counts = flags @ weights, flags.sum(dim=1)
        return (totals / counts).where(counts > 0, totals.sum() / counts.sum().clamp(min=1))

    def losses(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return -self.log_prob(outputs, labels)

    def merits(self, decisions: Tensor, labels: Tensor, weight: Tensor) -> Tensor:
        """A node counts as right if all its labels are, as in scikit-learn."""
        return (decisions == labels).view(len(labels), -1).all(dim=1).double()

    def scores_by_output(self, decisions: Tensor, labels: Tensor) -> Tensor:
        """The recalls."""
        flags = self.as_numbers(labels)
        return (self.as_numbers(decisions) * flags).sum(dim=0) / flags.sum(dim=0)

    def certainty(self, outputs: Tensor) -> Tensor:
        return self.log_prob(outputs, self.decide(outputs)).double().exp()

    def beliefs(self, outputs: Tensor) -> Tensor:
        return self.log_answers(outputs).exp()

    def share_divergence(self, beliefs: Tensor, others: Tensor) -> Tensor:
        own, other = _answer_shares(beliefs), _answer_shares(others)
        return (other * (other / own).log()).sum(dim=-1, keepdim=True)

    def combined(self, beliefs: Tensor, others: Tensor, power: Tensor) -> Tensor:
        """Their product, so that a model that knows nothing changes nothing."""
        product = (beliefs * others**power).clamp(min=torch.finfo(beliefs.dtype).tiny)
        return product / product.sum(dim=-1, keepdim=True)

    def agreement(self, beliefs: Tensor, outputs: Tensor) -> Tensor:
        sharpened = beliefs**_SHARPNESS
        sharpened /= sharpened.sum(dim=-1, keepdim=True)  # F.normalize takes ten times as long.
        if len(beliefs) > 1:  # Sharpening alone would feed the large classes from the small.
            shares = sharpened.mean(dim=0)
            if not (allowed := _allowed_shares(shares, beliefs.mean(dim=0))).equal(shares):
                _move_mean(sharpened, allowed, _BALANCING_ROUNDS)
        return torch.sum(sharpened * self.log_answers(outputs), dim=(-2, -1))

    def uncertainty(self, draws: Tensor, centre: Tensor | None = None) -> Uncertainty:
        parts, size = [], max(1, _ENTRIES_AT_ONCE // (len(draws) * draws.shape[2]))
        for start in range(0, draws.shape[1], size):
            nodes = slice(start, start + size)
            samples = self.beliefs(draws[:, nodes].double())
            goal = None if centre is None else self.beliefs(centre[nodes].double())
            parts.append(entropies(samples, goal))
        return Uncertainty(*(torch.cat(part).to(draws) for part in zip(*parts, strict=True)))

    def match(self, outputs: Tensor, draws: Tensor) -> None:
        confidence = self._confidence(self.beliefs(draws).mean(dim=0))
        self.scale.fill_(self.factor_for(outputs, confidence))

    def guesses(self, outputs: Tensor) -> Tensor:
        return self.predict(outputs)

    def claimed(self, draws: Tensor) -> Tensor:
        beliefs = self.beliefs(self(draws.double())).mean(dim=0)
        return beliefs.new_tensor([1 - self._confidence(beliefs)])

    def claim(self, draws: Tensor, error: Tensor) -> None:
        # The search has bounds, and a network that has memorised its labels may lie far outside.
        unit = float(self.log_answers(draws).std(dim=-1).median()) or 1.0
        self.scale.fill_(self.factor_for(draws.double() / unit, 1 - float(error)) / unit)

    def _confidence(self, beliefs: Tensor) -> float:
        return float(beliefs.amax(dim=-1).mean())

    def factor_for(self, outputs: Tensor, confidence: float) -> float:
        """The factor that gives these outputs, or the average of such draws, this confidence."""
        draws = outputs.double().reshape(-1, *outputs.shape[-2:])

        def loss(scale: float) -> float:
            reached = self._confidence(self.beliefs(draws * scale).mean(dim=0))
            # The second term decides when every factor does equally well.
            return (reached - confidence) ** 2 + 1e-8 * math.log(scale) ** 2

        return best_scale(loss)


class Classes(Discrete):
    """One of several classes a node."""

    name, min_outputs = "classification", 2
    # The mean confidence at the unlabelled nodes of the fit.
    confidence: Tensor

    def __init__(self, n_outputs: int) -> None:
        super().__init__(n_outputs)
        self.register_buffer("confidence", torch.zeros(()))

    def outputs_for(self, means: Tensor) -> Tensor:
        return self.centred(means.clamp(min=FLOOR).log())

    def slope(self, average: Tensor, variance: Tensor, caution: float) -> Tensor:
        return caution / variance

    def decide(self, outputs: Tensor) -> Tensor:
        return outputs.argmax(dim=-1)

    def doubt(self, outputs: Tensor, labels: Tensor) -> Tensor:
        others = outputs.scatter(1, labels[:, None], -torch.inf)
        return others.logsumexp(dim=1) - outputs.gather(1, labels[:, None])[:, 0]

    def strata(self, labels: Tensor, n_folds: int) -> Tensor:
        """The only label of its class could not be predicted from the others."""
        return labels.where(labels.bincount()[labels] > 1, -1)

    def centred(self, outputs: Tensor) -> Tensor:
        return outputs - outputs.mean(dim=-1, keepdim=True)

    def survey(self, outputs: Tensor) -> None:
        self.confidence.fill_(self._confidence(self.beliefs(self(outputs))))

    def newcomers_factor(self, outputs: Tensor, doubt: float) -> float:
        """Training sharpens the predictions at its own nodes, though others are no harder."""
        return self.factor_for(self(outputs), 1 - doubt * (1 - float(self.confidence)))

    def learn_from(self, outputs: Tensor, guide: Guide) -> None:
        """Be at least as sure as the network and the baseline, on left-out labels, are right."""
        labels, weight = guide.numbers.argmax(dim=1), guide.weight.double()
        n_right = min(
            float((guess.argmax(dim=1) == labels).double() @ weight) for guess in guide[:2]
        )
        accuracy = n_right / (float(weight.sum()) + _DOUBTED_LABELS)
        if self._confidence(self.beliefs(self(outputs))) < accuracy:
            self.scale.fill_(self.factor_for(outputs, accuracy))

    def read(self, labels: Tensor, ids: Tensor, n_nodes: int) -> Tensor:
        if labels.shape not in ((n_nodes,), (n_nodes, 1)):
            raise ValueError(
                f"labels must hold one class for each of {n_nodes} nodes, "
                f"not have shape {tuple(labels.shape)}."
            )
        chosen = labels.flatten()[ids]
        classes = chosen.long()
        invalid = (classes != chosen) | (classes < 0) | (classes >= self.n_outputs)
        if invalid.any():
            first = chosen[invalid][0].item()
            advice = ' For real values, pass likelihood="regression".' * (first % 1 > 0)
            raise ValueError(
                f"labels is {first} at node {int(ids[invalid][0])}, which is under a mask. "
                f"Classes must be integers from 0 to {self.n_outputs - 1}.{advice}"
            )
        return classes

    def distribution(self, outputs: Tensor, family: Any = torch.distributions) -> Any:
        return family.Categorical(logits=outputs, validate_args=False)

    def times_root(self, outputs: Tensor, vectors: Tensor) -> Tensor:
        # Unlike sqrt(softmax), this has a finite gradient where a probability underflows.
        sqrt_probs = (outputs.log_softmax(dim=1) / 2).exp()[:, None]
        scaled = vectors * sqrt_probs
        return scaled - scaled.sum(dim=2, keepdim=True) * sqrt_probs.square()

    def score(self, outputs: Tensor, labels: Tensor) -> float:
        return float((outputs.argmax(dim=-1) == labels).double().mean())

    def as_numbers(self, labels: Tensor) -> Tensor:
        return F.one_hot(labels, self.n_outputs)

    def errors(self, guesses: Tensor, numbers: Tensor) -> Tensor:
        return (guesses.argmax(dim=1) != numbers.argmax(dim=1)).double()[:, None]

    def squared_errors(self, predicted: Tensor, numbers: Tensor) -> Tensor:
        """Brier's, at the best temperature, so that a class that is already clear gains no more."""
        unit = _unit_logits(predicted)
        losses = (
            ((unit * 2.0**power).softmax(1) - numbers).square().sum(1) for power in range(-2, 5)
        )
        return min(losses, key=lambda loss: float(loss.sum()))

    def predict(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(dim=-1)

    def distance(self, predicted: Tensor, other: Tensor) -> Tensor:
        return (predicted - other).abs().sum(dim=-1) / 2

    def log_answers(self, outputs: Tensor) -> Tensor:
        return outputs.log_softmax(dim=-1).unsqueeze(-2)

    def side_by_side(self, count: int) -> "Classes":
        return _Questions(self.n_outputs)


class _Questions(Classes):
    """Several questions a node, each with the same classes."""

    def log_answers(self, outputs: Tensor) -> Tensor:
        # With the nodes last in memory, sums over a few classes vectorise.
        answers = outputs.T.contiguous().view(-1, self.n_outputs, len(outputs))
        return answers.log_softmax(dim=1).permute(2, 0, 1)


class Labels(Discrete):
    """Independent yes-or-no labels."""

    name = "multilabel"

    def outputs_for(self, means: Tensor) -> Tensor:
        return means.logit(FLOOR)

    def slope(self, average: Tensor, variance: Tensor, caution: float) -> Tensor:
        # The labels share one variance, but a rare one moves by less.
        own = (average * (1 - average)).clamp(min=FLOOR)
        return caution / variance * (own.mean() / own).sqrt()

    def decide(self, outputs: Tensor) -> Tensor:
        return (outputs > 0).to(outputs)

    def doubt(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return (outputs * (1 - 2 * labels)).amax(dim=1)

    def strata(self, labels: Tensor, n_folds: int) -> Tensor:
        """A node goes by its rarest label."""
        return ranked_strata((labels / labels.sum(dim=0).clamp(min=1)).argmax(dim=1), n_folds)

    def read(self, labels: Tensor, ids: Tensor, n_nodes: int) -> Tensor:
        chosen = self.rows_at(labels, ids, n_nodes)
        invalid = ((chosen != 0) & (chosen != 1)).any(dim=1)
        if invalid.any():
            raise ValueError(
                f"labels must be 0 or 1 under a mask, and are not at node {int(ids[invalid][0])}."
            )
        return chosen.to(self.scale.dtype)

    def distribution(self, outputs: Tensor, family: Any = torch.distributions) -> Any:
        return family.Independent(family.Bernoulli(logits=outputs, validate_args=False), 1)

    def log_prob(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return super().log_prob(outputs, labels.to(outputs))

    def times_root(self, outputs: Tensor, vectors: Tensor) -> Tensor:
        return vectors * (self.log_answers(outputs).sum(dim=-1) / 2).exp()[:, None]

    def score(self, outputs: Tensor, labels: Tensor) -> float:
        return float(((outputs > 0) == labels).double().mean())

    def errors(self, guesses: Tensor, numbers: Tensor) -> Tensor:
        return ((guesses > 0.5) != (numbers > 0.5)).double().mean(dim=1, keepdim=True)

    def distance(self, predicted: Tensor, other: Tensor) -> Tensor:
        return (predicted - other).abs().mean(dim=-1)

    def log_answers(self, outputs: Tensor) -> Tensor:
        return F.logsigmoid(torch.stack([-outputs, outputs], dim=-1))


def entropies(samples: Tensor, mean: Tensor | None = None) -> Uncertainty:
    """Of ``(S, n, questions, answers)`` sampled probabilities, moved to any ``mean`` given."""
    if mean is not None:
        _move_mean(samples, mean, _CENTRING_ROUNDS)
    total = torch.special.entr(samples.mean(dim=0) if mean is None else mean).sum(dim=(-2, -1))
    noise = torch.special.entr(samples).sum(dim=(-2, -1)).mean(dim=0)
    return Uncertainty(total, (total - noise).clamp(min=0))


def _unit_logits(predicted: Tensor) -> Tensor:
    centred = predicted - predicted.mean(dim=1, keepdim=True)
    return centred / centred.std().clamp(min=1e-30)


def _answer_shares(beliefs: Tensor) -> Tensor:
    """``(questions, answers)``: how often each answer is the likeliest, counted once more."""
    counts = (beliefs == beliefs.amax(dim=-1, keepdim=True)).sum(dim=0).to(beliefs) + 1
    return counts / counts.sum(dim=-1, keepdim=True)


def _allowed_shares(shares: Tensor, before: Tensor) -> Tensor:
    """The answers' ``shares`` of the nodes, within what sharpening may make of those ``before``."""
    n_answers = shares.shape[-1]
    floor = before * (1 - _MOST_LOST * (before * n_answers / _COMMON).clamp(max=1))
    excess = (shares - before.clamp(min=_LARGE / n_answers)).clamp(min=0)
    others = shares * (excess == 0)
    returned = others * excess.sum(-1, keepdim=True) / others.sum(-1, keepdim=True).clamp(min=1e-30)
    return (shares - excess + returned).maximum(floor)


def _move_mean(samples: Tensor, goal: Tensor, n_rounds: int) -> None:
    """Rescale sampled probabilities until they average to ``goal``, by Sinkhorn's method."""
    tiny = torch.finfo(torch.float32).tiny
    samples.clamp_(min=tiny)
    for _ in range(n_rounds):
        samples.mul_(goal.clamp(min=tiny) / samples.mean(dim=0))
        samples.div_(samples.sum(dim=-1, keepdim=True))
