"""Which nodes each step of an epoch computes, and which of them count in its loss."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from dgl_bayes_gsl.data import Labelled, Targets
from dgl_bayes_gsl.distributed import own_share, rank_and_size
from dgl_bayes_gsl.randomness import generator
from dgl_bayes_gsl.training.options import Settings

# Fixed, so that all processes and a resumed fit agree. A common seed could give the very
# permutation that chose the user's training nodes.
_SAMPLE_SEED = 0x5EED_C0DE


class Step(NamedTuple):
    """The nodes ``ids`` to compute, or None for all.

    ``labelled`` holds rows of their outputs. In a batch, ``sampled`` holds the rows that are in the
    consistency term's sample, and their places in it.
    """

    ids: Tensor | None
    labelled: Labelled
    sampled: tuple[Tensor, Tensor] | None = None


class Steps:
    """An epoch: one step, or batches that visit each labelled node once among all the processes.

    The consistency term needs a running average at each of its nodes. So in batches it covers one
    fixed random sample, as large as the training set, whose nodes are also visited once an epoch.

    Attributes:
        n_sampled: The size of that sample.
        consistent_nodes: The nodes that the term covers, in the order of their places.
        weight: What makes a step's sum an estimate of the sum over all steps.
    """

    def __init__(self, targets: Targets, settings: Settings) -> None:
        train, _, n_nodes = targets
        self._train, self._table, self._count, self.weight = train, None, 1, 1.0
        self.n_sampled = len(train.ids) if settings.consistency > 0 else 0
        self.consistent_nodes: Tensor | slice = slice(None)
        if size := settings.batching.size:
            table = self._list_nodes(n_nodes)
            n_processes = rank_and_size()[1] if settings.distributed else 1
            self._table = own_share(table) if settings.distributed else table
            self._count = math.ceil(len(table) / (n_processes * size))
            self.weight = float(self._count * n_processes)

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Step]:
        if self._table is None:
            yield Step(None, self._train)
            return
        order = torch.randperm(len(self._table), generator=generator())
        for part in self._table[order].tensor_split(self._count):
            ids, label_places, sample_places = part.T
            known, sampled = ((places >= 0).nonzero()[:, 0] for places in part.T[1:])
            labelled = self._train.where(label_places[known])._replace(ids=known)
            yield Step(ids, labelled, (sampled, sample_places[sampled]))

    def _list_nodes(self, n_nodes: int) -> Tensor:
        """A row a node: its id, its place among the labels and its place in the sample, or -1."""
        everyone = torch.randperm(n_nodes, generator=torch.Generator().manual_seed(_SAMPLE_SEED))
        ids, sample = self._train.ids, everyone[: self.n_sampled].to(self._train.ids)
        self.consistent_nodes = sample
        nodes, places = torch.cat([ids, sample]).unique(return_inverse=True)
        table = torch.stack([nodes, *[torch.full_like(nodes, -1)] * 2], dim=1)
        for column, part in enumerate(places.split([len(ids), len(sample)]), start=1):
            table[part, column] = torch.arange(len(part)).to(part)
        return table
