"""How large a regression's errors are at each node, which shapes its intervals."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from dgl_bayes_gsl.ensemble.members.forest import in_parts
from dgl_bayes_gsl.ensemble.trees import Trees, extra_trees
from dgl_bayes_gsl.features.block_table import BlockTable
from dgl_bayes_gsl.features.features import Features

# The size of an error is itself noisy, so a leaf holds many, and counts little beside their mean.
_FOREST, _SHRINKAGE = {"n_estimators": 20, "min_samples_leaf": 15, "max_features": 0.5}, 0.1


@dataclass(frozen=True)
class LocalNoise:
    """Trees that predict the factor on the process's deviation, from a node and its prediction."""

    table: BlockTable
    trees: Trees

    @classmethod
    def fit(
        cls, features: Features, nodes: Tensor, outputs: Tensor, residuals: Tensor, seed: int
    ) -> Self:
        """``residuals`` are the errors of these ``outputs``, in units of that deviation."""
        near = (b for b in features.blocks().values() if b.hops <= 1 and not b.is_transductive)
        table, sizes = BlockTable.of(near, None, directions=2), residuals.abs()
        typical = sizes.mean(dim=0)
        sizes = (sizes / typical).where(typical > 0, 1).lerp(torch.ones_like(sizes), _SHRINKAGE)
        rows, ones = torch.cat([outputs, table(features, nodes)], dim=1), torch.ones(len(nodes))
        return cls(table, Trees.of_forest(extra_trees(rows, sizes, ones, seed, **_FOREST)))

    def __call__(self, features: Features, nodes: Tensor, outputs: Tensor) -> Tensor:
        """``(n, C)`` factors, of about 1 on average."""
        tables = (
            torch.cat([outputs[places], self.table(features, nodes[places])], dim=1)
            for places in in_parts(torch.arange(len(nodes)))
        )
        return torch.cat([self.trees.means(table) for table in tables])
