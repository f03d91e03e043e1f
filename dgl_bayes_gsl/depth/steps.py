"""The steps of an epoch, on the whole graph or in batches, and the loss of each."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from pyro.infer import TraceMeanField_ELBO
from torch import Tensor

from dgl_bayes_gsl.consistency import Consistency
from dgl_bayes_gsl.depth.batches import Batches, View
from dgl_bayes_gsl.depth.prepared import PreparedGraph
from dgl_bayes_gsl.depth.program import Program
from dgl_bayes_gsl.depth.sites import factor
from dgl_bayes_gsl.graph.inputs import Labelled
from dgl_bayes_gsl.visits import Visits


class Step(NamedTuple):
    """``labelled`` holds rows of the logits. ``weight`` scales their likelihood and ``reward``."""

    graph: View
    labelled: Labelled
    reward: Callable[[Tensor], Tensor]
    weight: float = 1.0

    def loss(self, program: Program, n_particles: int) -> Tensor:
        """A fresh estimate of the whole graph's negative ELBO, less the consistency reward."""

        def model() -> None:
            logits = program.model(self.graph, *self.labelled, self.weight, mask_sites=False)
            factor("consistency", self.weight * self.reward(logits))

        # The same bound as Trace_ELBO's, with the sticks' KL in closed form.
        elbo = TraceMeanField_ELBO(n_particles)
        return elbo.differentiable_loss(model, partial(program.guide, None))


class WholeGraphSteps:
    """One step an epoch."""

    n_steps = 1

    def __init__(self, graph: PreparedGraph, train: Labelled) -> None:
        self._graph, self._train = graph, train

    def epoch(self, consistency: Consistency) -> Iterator[Step]:
        yield Step(self._graph, self._train, consistency)


class BatchSteps:
    """One step for each batch of ``Visits``."""

    def __init__(self, batches: Batches, train: Labelled, consistent: bool, shared: bool) -> None:
        self._batches = batches
        self._visits = Visits(train, batches.whole.n_nodes, batches.size, consistent, shared)
        self.n_steps = self._visits.n_steps

    def epoch(self, consistency: Consistency) -> Iterator[Step]:
        for visit in self._visits:
            graph, rows = self._batches.sample(visit.ids)
            labelled = Labelled(rows[visit.is_labelled], visit.labels)
            reward = partial(self._reward, consistency, rows[visit.is_sampled], visit.sample_places)
            yield Step(graph, labelled, reward, self._visits.weight)

    def _reward(self, term: Consistency, rows: Tensor, places: Tensor, logits: Tensor) -> Tensor:
        sizes = self._visits.n_sampled, self._batches.whole.n_nodes
        return term.of_part(logits[rows], places, *sizes)
