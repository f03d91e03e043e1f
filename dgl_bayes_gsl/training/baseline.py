"""A ridge baseline on smoothed features, which says in closed form how hard the labels are.

A network has seen its training labels, so its fit to them says little about other nodes. This
model predicts each label without it, exactly, for the cost of a few epochs.
"""

from collections.abc import Iterator
from functools import cached_property

import torch
from torch import Tensor

from dgl_bayes_gsl.data import Embedding, Graph, Inputs, Labelled
from dgl_bayes_gsl.likelihoods import Likelihood
from dgl_bayes_gsl.nn.hop import degree_scale, hop
from dgl_bayes_gsl.training.ridge import left_out_errors

# Wider features are embedded in this many columns.
_WIDTH = 160
# More labels would hardly change what it says. With many outputs it takes fewer.
_MAX_LABELS, _MAX_ENTRIES = 4096, 2**22


class RidgeBaseline:
    """Leave-one-out predictions of labels, from scaled features after up to ``n_hops`` hops.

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
