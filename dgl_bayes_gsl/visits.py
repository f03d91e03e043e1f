"""Which nodes each mini-batch of an epoch computes, and what they add to the loss."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from dgl_bayes_gsl.distributed import own_share, rank_and_size
from dgl_bayes_gsl.graph.inputs import Labelled

# Fixed, so that all processes and a resumed fit agree. A common seed could give the very
# permutation that chose the user's training nodes.
_SAMPLE_SEED = 0x5EED_C0DE


class Visit(NamedTuple):
    """One batch: its nodes, flags for the labelled and the sampled ones, and their data."""

    ids: Tensor
    is_labelled: Tensor
    labels: Tensor
    is_sampled: Tensor
    sample_places: Tensor


class Visits:
    """Batches that visit each labelled node once an epoch, on one process or shared among all.

    The consistency term needs a running average at each of its nodes. So it covers one fixed random
    sample, as large as the training set, whose nodes are also visited once an epoch.

    Attributes:
        n_sampled: The size of that sample.
        n_steps: The batches of an epoch, the same on every process.
        weight: What makes a batch's sum an estimate of the sum over all batches.
    """

    def __init__(
        self, train: Labelled, n_nodes: int, batch_size: int, consistent: bool, shared: bool
    ) -> None:
        self._labels, self.n_sampled = train.labels, len(train.ids) if consistent else 0
        everyone = torch.randperm(n_nodes, generator=torch.Generator().manual_seed(_SAMPLE_SEED))
        sample = everyone[: self.n_sampled].to(train.ids)
        nodes, places = torch.cat([train.ids, sample]).unique(return_inverse=True)
        # A row a node: its id, its place among the labels and its place in the sample, or -1.
        table = torch.stack([nodes, *[torch.full_like(nodes, -1)] * 2], dim=1)
        for column, part in enumerate(places.split([len(train.ids), len(sample)]), start=1):
            table[part, column] = torch.arange(len(part)).to(part)
        n_processes = rank_and_size()[1] if shared else 1
        self._table = own_share(table) if shared else table
        self.n_steps = math.ceil(len(table) / (n_processes * batch_size))
        self.weight = float(self.n_steps * n_processes)

    def __iter__(self) -> Iterator[Visit]:
        for part in self._table[torch.randperm(len(self._table))].tensor_split(self.n_steps):
            ids, label_places, sample_places = part.T
            known, sampled = label_places >= 0, sample_places >= 0
            labels = self._labels[label_places[known]]
            yield Visit(ids, known, labels, sampled, sample_places[sampled])
