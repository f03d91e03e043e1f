"""Ridge regression on smoothed features, which says in closed form how hard the labels are.

A network has seen its training labels, so its fit to them says little about other nodes. This
model predicts each label without it, exactly, for the cost of a few epochs.
"""

from collections.abc import Iterator
from itertools import takewhile

import torch
import torch.nn.functional as F
from torch import Tensor

from dgl_bayes_gsl.data import Embedding, Graph, Inputs, Labelled
from dgl_bayes_gsl.likelihoods import Likelihood
from dgl_bayes_gsl.nn.hop import degree_scale, hop

# Wider features are embedded in this many columns.
_WIDTH = 160
# More labels would hardly change what it says. With many outputs it takes fewer.
_MAX_LABELS, _MAX_ENTRIES = 4096, 2**22
# The penalties tried, beside rows of mean square length 1.
_PENALTIES = 0.01, 0.1, 0.3, 1, 3, 10, 100
# Further hops count as useful if they take this share off the error, by so many standard errors.
_LEAST_SHARE, _STANDARD_ERRORS = 0.1, 2
# And at least this much, where guessing costs about 1.
_LEAST_GAIN = 0.04
_LITTLE, _BLENDED_HOPS = 0.15, 2


def left_out_errors(rows: Tensor, targets: Tensor, weight: Tensor) -> Tensor:
    """``(n, C)``: each target less its ridge prediction from the others, at the best penalty."""
    rows, root = _standardised(rows.double()), weight.double().sqrt()[:, None]
    # A large constant column is an intercept that the penalty hardly touches.
    left, values, _ = torch.linalg.svd(root * F.pad(rows, (0, 1), value=10), full_matrices=False)
    projected, candidates = left.T @ (root * targets), []
    for penalty in _PENALTIES:
        kept = values.square() / (values.square() + penalty)
        residuals = root * targets - (left * kept) @ projected
        candidates.append(residuals / (1 - left.square() @ kept)[:, None])
    return min(candidates, key=lambda errors: float(errors.square().sum())) / root


class Pilot:
    """Left-out predictions of training labels, from scaled features after up to ``n_hops`` hops.

    Attributes:
        train: The labels that it used.
        targets: Those, as numbers.
        best: Its predictions after the best number of hops.
    """

    def __init__(
        self, inputs: Inputs, train: Labelled, likelihood: Likelihood, n_hops: int
    ) -> None:
        self.train = train.some(min(_MAX_LABELS, _MAX_ENTRIES // likelihood.n_outputs))
        self.targets, weight = likelihood.as_numbers(self.train.labels).double(), self.train.weight

        def loss_of(rows: Tensor) -> tuple[Tensor, Tensor]:
            predicted = self.targets - left_out_errors(rows, self.targets, weight)
            return weight * likelihood.squared_errors(predicted, self.targets), predicted

        results, self._blend = [], inputs.graph.weight.new_zeros(())
        for hops, state in enumerate(smoothed(*inputs, n_hops)):
            results.append(loss_of(state[self.train.ids]))
            if hops <= _BLENDED_HOPS:
                self._blend = self._blend + _standardised(state)
        self._losses = [loss for loss, _ in results]
        self._least, self.best = min(results, key=lambda result: float(result[0].mean()))
        self._blended = loss_of(self._blend[self.train.ids])[0]

    def needs_no_hop(self) -> bool:
        """Whether a node's own features leave little loss, and hops take next to none of it."""
        own, guessing = self._losses[0].mean(), self.targets.var(dim=0, correction=0).sum()
        return bool(own < _LITTLE * guessing and own - self._least.mean() < _LITTLE**2 * guessing)

    def gains(self) -> Tensor:
        """For each hop up to the last that clearly helps, the share of the loss still to gain."""
        beaten = takewhile(lambda loss: _beats(self._least, loss), self._losses)
        return self.best.new_tensor([1 - self._least.mean() / loss.mean() for loss in beaten])

    def blended_predictions(self) -> Tensor | None:
        """Every node's, from its features plus the smoothed ones, if hops help only in that way.

        A whole hop drowns a node among many neighbours, who may still have much to add.
        """
        from sklearn.linear_model import RidgeCV

        # This is one comparison and no best of many, so less evidence will do.
        if len(self.gains()) or not _beats(self._blended, self._losses[0], n_errors=1):
            return None
        rows = _standardised(self._blend)
        fitted = rows[self.train.ids], self.targets, self.train.weight
        ridge = RidgeCV(_PENALTIES).fit(*(part.numpy(force=True) for part in fitted))
        predictions = torch.from_numpy(ridge.predict(rows.numpy(force=True)))
        return predictions.view(len(rows), -1).to(rows)


def smoothed(graph: Graph, feat: Tensor, n_hops: int) -> Iterator[Tensor]:
    if feat.shape[1] > _WIDTH:
        embedding = Embedding(feat.shape[1], _WIDTH).to(feat.device, feat.dtype)
        embedding.adapt(feat)
        feat = embedding(feat)
    yield (state := feat.to_dense())
    graph = graph.merged(symmetric=True).with_self_loops()
    graph = graph.with_weight(graph.weight * degree_scale(graph, graph.weight))
    for _ in range(n_hops):
        yield (state := hop(graph, state))


def _standardised(rows: Tensor) -> Tensor:
    rows = rows - rows.mean(dim=0)
    return rows / rows.square().sum(dim=1).mean().sqrt().clamp(min=1e-30)


def _beats(losses: Tensor, others: Tensor, n_errors: float = _STANDARD_ERRORS) -> bool:
    gains = others - losses
    doubt = n_errors * gains.std(correction=0) / len(gains) ** 0.5
    return bool(gains.mean() > doubt.maximum(_LEAST_SHARE * others.mean()).clamp(min=_LEAST_GAIN))
