"""Extra trees on the blocks, which suit tables of unlike columns."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from dgl_bayes_gsl.ensemble.members.base import MANY_OUTPUTS, TableModel, Task
from dgl_bayes_gsl.ensemble.trees import Trees, extra_trees
from dgl_bayes_gsl.features.block_table import BlockTable
from dgl_bayes_gsl.features.features import Features
from dgl_bayes_gsl.gp.posterior import NODES_AT_ONCE
from dgl_bayes_gsl.likelihoods import Checkable

# Trees read so many of a block's leading directions.
_DIRECTIONS = 32
#: No prediction is surer than if this share of the trees knew nothing.
DOUBT = 0.03
#: More labels would cost trees more than they gain.
MAX_LABELS = 20_000


@dataclass(frozen=True)
class Forest(TableModel):
    """Its leaves hold the means of the labels' numbers."""

    trees: Trees
    average: Tensor
    doubt: float

    is_bagged = True

    @classmethod
    def suits(cls, task: Task) -> bool:
        return task.likelihood.n_outputs <= MANY_OUTPUTS

    @classmethod
    def fit(cls, task: Task) -> Self:
        table, (ids, _, weight) = table_for(task), task.train.where(slice(MAX_LABELS))
        rows, numbers = table(task.features, ids), task.numbers[:MAX_LABELS]
        return cls(
            table,
            Trees.of_forest(extra_trees(rows, numbers, weight, task.seed)),
            task.average,
            DOUBT + 1 / (len(ids) + 1),  # As if one more label had been the average.
        )

    def predict(self, features: Features, nodes: Tensor, likelihood: Checkable) -> Tensor:
        means = [self.trees.means(self.table(features, part)) for part in in_parts(nodes)]
        return likelihood.outputs_for(torch.cat(means).lerp(self.average, self.doubt))


def table_for(task: Task) -> BlockTable:
    """All blocks, with those of the task's labels."""
    labels = task.known_labels
    return BlockTable.of(task.features.blocks(labels).values(), labels, _DIRECTIONS)


def in_parts(nodes: Tensor) -> tuple[Tensor, ...]:
    """So that no table has a row for every node."""
    return nodes.split(4 * NODES_AT_ONCE)
