"""Blocks side by side, as the columns of one table for trees and for scikit-learn's estimators."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from dgl_bayes_gsl.features.blocks import FeatureBlock, KnownLabels
from dgl_bayes_gsl.features.features import Features


@dataclass(frozen=True)
class BlockTable:
    """The first ``widths`` columns of each block. One that another graph lacks counts as zeros."""

    widths: dict[str, int]
    labels: KnownLabels | None

    @classmethod
    def of(
        cls, blocks: Iterable[FeatureBlock], labels: KnownLabels | None, directions: int
    ) -> Self:
        """With at most so many of each block's ``directions``."""
        return cls(
            {b.name: b.leading(directions).shape[1] for b in blocks if not b.is_derived}, labels
        )

    def __call__(self, features: Features, nodes: Tensor) -> Tensor:
        """It has at least one column."""
        blocks = features.blocks(self.labels)
        parts = [
            blocks[name].values[nodes, :width] if name in blocks else torch.zeros(len(nodes), width)
            for name, width in self.widths.items()
        ]
        return torch.cat(parts or [torch.zeros(len(nodes), 1)], dim=1)
