"""The steps of an epoch, on the whole graph or in batches, and the loss of each."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import torch
from pyro.infer import TraceMeanField_ELBO
from torch import Tensor

from dgl_bayes_gsl.consistency import Consistency
from dgl_bayes_gsl.depth.batches import Batches, View
from dgl_bayes_gsl.depth.prepared import PreparedGraph
from dgl_bayes_gsl.depth.program import Program
from dgl_bayes_gsl.depth.sites import factor
from dgl_bayes_gsl.distributed import own_share, rank_and_size
from dgl_bayes_gsl.graph.inputs import Labelled

# Fixed, so that all processes and a resumed fit agree. A common seed could give the very
# permutation that chose the user's training nodes.
_SAMPLE_SEED = 0x5EED_C0DE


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
    """Steps that visit each labelled node once an epoch, on one process or shared among all.

    The consistency term needs a running average at each of its nodes. So it covers one fixed random
    sample, as large as the training set, whose nodes are also visited once an epoch.
    """

    def __init__(self, batches: Batches, train: Labelled, consistent: bool, shared: bool) -> None:
        self._batches, self._labels = batches, train.labels
        self._n_sampled = len(train.ids) if consistent else 0
        generator = torch.Generator().manual_seed(_SAMPLE_SEED)
        everyone = torch.randperm(batches.whole.n_nodes, generator=generator)
        sample = everyone[: self._n_sampled].to(train.ids)
        nodes, places = torch.cat([train.ids, sample]).unique(return_inverse=True)
        # A row a node: its id, its place among the labels and its place in the sample, or -1.
        table = torch.stack([nodes, *[torch.full_like(nodes, -1)] * 2], dim=1)
        for column, part in enumerate(places.split([len(train.ids), len(sample)]), start=1):
            table[part, column] = torch.arange(len(part)).to(part)
        n_processes = rank_and_size()[1] if shared else 1
        self._table = own_share(table) if shared else table
        self.n_steps = math.ceil(len(table) / (n_processes * batches.size))
        self._weight = float(self.n_steps * n_processes)

    def epoch(self, consistency: Consistency) -> Iterator[Step]:
        for part in self._table[torch.randperm(len(self._table))].tensor_split(self.n_steps):
            ids, label_places, sample_places = part.T
            graph, rows = self._batches.sample(ids)
            known, sampled = label_places >= 0, sample_places >= 0
            labelled = Labelled(rows[known], self._labels[label_places[known]])
            reward = partial(self._reward, consistency, rows[sampled], sample_places[sampled])
            yield Step(graph, labelled, reward, self._weight)

    def _reward(self, term: Consistency, rows: Tensor, places: Tensor, logits: Tensor) -> Tensor:
        return term.of_part(logits[rows], places, self._n_sampled, self._batches.whole.n_nodes)
