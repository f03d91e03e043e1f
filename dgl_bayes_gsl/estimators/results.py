"""What an estimator's methods return, and the answer that they are all cut from."""

from typing import Any, NamedTuple

from torch import Tensor

from dgl_bayes_gsl.estimators.fitted import Opinions, Verdict
from dgl_bayes_gsl.estimators.nodes import Nodes


class DoubtfulLabels(NamedTuple):
    """Labelled nodes, the likeliest mistakes first.

    Attributes:
        ids: Their rows or keys.
        given: Their labels.
        suggested: What the other labels predict for them.
        doubt: The log odds against the given class, or a value's error in standard deviations.
    """

    ids: Any
    given: Any
    suggested: Any
    doubt: Any


class Uncertainty(NamedTuple):
    """Each node's predictive entropy in nats, and the part of it that more labels would remove."""

    entropy: Any
    mutual_information: Any


class Answer(NamedTuple):
    """The members on one input, and the pool that suits it. Rows are in the user's order."""

    opinions: Opinions
    verdict: Verdict
    nodes: Nodes

    @property
    def outputs(self) -> Tensor:
        return self._in_order(self.opinions.pooled(self.verdict.pool))

    @property
    def variance(self) -> Tensor:
        return self._in_order(self.opinions.variance)

    @property
    def disagreement(self) -> Tensor:
        return self._in_order(self.verdict.pool.disagreement(self.opinions))

    def _in_order(self, values: Tensor) -> Tensor:
        return self.opinions.scene.in_users_order(values)
