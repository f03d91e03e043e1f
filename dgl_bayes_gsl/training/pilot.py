"""Ridge regression on smoothed features, which says in closed form how hard the labels are.

A network has seen its training labels, so its fit to them says little about other nodes. This
model predicts each label without it, exactly, for the cost of a few epochs.
"""

from collections.abc import Iterator
from functools import cached_property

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
#: The penalties tried, beside rows of mean square length 1.
PENALTIES = 0.01, 0.1, 0.3, 1, 3, 10, 100


def left_out_errors(rows: Tensor, targets: Tensor, weight: Tensor) -> Tensor:
    """``(n, C)``: each target less its ridge prediction from the others, at the best penalty."""
    rows, root = _standardised(rows.double()), weight.double().sqrt()[:, None]
    # A large constant column is an intercept that the penalty hardly touches.
    left, values, _ = torch.linalg.svd(root * F.pad(rows, (0, 1), value=10), full_matrices=False)
    projected, candidates = left.T @ (root * targets), []
    for penalty in PENALTIES:
        kept = values.square() / (values.square() + penalty)
        residuals = root * targets - (left * kept) @ projected
        candidates.append(residuals / (1 - left.square() @ kept)[:, None])
    return min(candidates, key=lambda errors: float(errors.square().sum())) / root


class Pilot:
    """Left-out predictions of training labels, from scaled features after up to ``n_hops`` hops.

    Attributes:
        train: The labels that it used.
        targets: Those, as numbers.
        feat: Every node's features, embedded if they are wide.
        states: Those of the labels' nodes, as ``(n_hops + 1, n, width)``, after 0, 1, ... hops.
        best: Its predictions after the best number of hops.
    """

    def __init__(
        self, inputs: Inputs, train: Labelled, likelihood: Likelihood, n_hops: int
    ) -> None:
        self.train = train.some(min(_MAX_LABELS, _MAX_ENTRIES // likelihood.n_outputs))
        self.targets = likelihood.as_numbers(self.train.labels).double()
        self._graph, self.feat = _normalised(inputs.graph), _embedded(inputs.feat)
        self._likelihood = likelihood
        states = _after_hops(self._graph, self.feat, n_hops)
        self.states = torch.stack([state[self.train.ids] for state in states])

    @cached_property
    def best(self) -> Tensor:
        targets, weight = self.targets, self.train.weight

        def loss_of(predicted: Tensor) -> float:
            return float((weight * self._likelihood.squared_errors(predicted, targets)).mean())

        candidates = (targets - left_out_errors(rows, targets, weight) for rows in self.states)
        return min(candidates, key=loss_of)

    @property
    def mean_degree(self) -> float:
        """Without the self-loops."""
        return self._graph.n_edges / self._graph.n_nodes - 1

    def after_hops(self, values: Tensor) -> Iterator[Tensor]:
        """``(N, C)`` values after 0 to ``n_hops`` hops."""
        return _after_hops(self._graph, values, len(self.states) - 1)


def smoothed(graph: Graph, feat: Tensor, n_hops: int) -> Iterator[Tensor]:
    """The embedded features after 0 to ``n_hops`` hops."""
    return _after_hops(_normalised(graph), _embedded(feat), n_hops)


def _embedded(feat: Tensor) -> Tensor:
    if feat.shape[1] <= _WIDTH:
        return feat.to_dense()
    embedding = Embedding(feat.shape[1], _WIDTH).to(feat.device, feat.dtype)
    embedding.adapt(feat)
    return embedding(feat)


def _normalised(graph: Graph) -> Graph:
    graph = graph.merged(symmetric=True).with_self_loops()
    return graph.with_weight(graph.weight * degree_scale(graph, graph.weight))


def _after_hops(graph: Graph, state: Tensor, n_hops: int) -> Iterator[Tensor]:
    yield state
    for _ in range(n_hops):
        yield (state := hop(graph, state))


def _standardised(rows: Tensor) -> Tensor:
    rows = rows - rows.mean(dim=0)
    return rows / rows.square().sum(dim=1).mean().sqrt().clamp(min=1e-30)
