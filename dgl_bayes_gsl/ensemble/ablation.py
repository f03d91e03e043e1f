"""How the Gaussian process would predict each label from the others, with a part of its input gone.

Its leave-one-out errors have a closed form, so this takes no further fit.
"""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from dgl_bayes_gsl.ensemble.members.base import Reference, Task
from dgl_bayes_gsl.features.blocks import FeatureBlock
from dgl_bayes_gsl.features.dense import take_columns
from dgl_bayes_gsl.features.groups import MIXED, places_by_column
from dgl_bayes_gsl.gp.model import MAX_LABELS_FOR_KERNEL
from dgl_bayes_gsl.gp.posterior import leave_one_out_errors
from dgl_bayes_gsl.ops.sparse import as_scipy, take_rows

# Of columns that are only read through their leading directions, so many are examined.
_MAX_MIXED = 20


class Ablation:
    """For a random sample of the training labels. Errors are in the units of ``targets``."""

    def __init__(self, reference: Reference, task: Task) -> None:
        generator = torch.Generator().manual_seed(task.seed)
        some = torch.randperm(len(task.train.ids), generator=generator)[:MAX_LABELS_FOR_KERNEL]
        self.reference, self.task = reference, task
        self.labels, self.targets = task.train.where(some), task.targets[some]
        blocks = task.features.blocks(reference.labels)
        posterior, rows = reference.process.on(blocks, self.labels.ids)
        self._kernel = kernel = posterior.kernel
        self.blocks = [blocks.get(name) or FeatureBlock(name, rows[name]) for name in kernel.names]
        self._widths = torch.tensor([rows[name].shape[1] for name in kernel.names])
        self._rows = torch.cat([rows[name] for name in kernel.names], dim=1)
        weights = torch.stack([kernel.linear, kernel.closeness]).float()
        self._weights = weights.repeat_interleave(self._widths, dim=1)
        self._all = self._products(slice(None))

    @cached_property
    def errors(self) -> Tensor:
        """With nothing gone."""
        return self._errors(self._all)

    def errors_with(self, is_kept: Callable[[FeatureBlock], bool]) -> Tensor:
        flags = torch.tensor([*map(is_kept, self.blocks)]).repeat_interleave(self._widths)
        return self._errors(self._products(flags))

    @cached_property
    def errors_without_columns(self) -> dict[Any, Tensor]:
        """Without each of the user's columns, at the node itself and at all others."""
        places: dict[Any, list[int]] = {}
        for block, start in zip(self.blocks, self._widths.cumsum(0) - self._widths, strict=True):
            for place, name in enumerate(block.columns, int(start)):
                places.setdefault(name, []).append(place)
        places.pop(None, None)
        mixed = places.pop(MIXED, [])
        errors = {
            name: self._errors(self._all - self._products(own)) for name, own in places.items()
        }
        for name, numbers in self._likeliest_mixed_columns() if mixed else []:
            # What the directions know of the column is taken out of them.
            rest = self._rows[:, mixed] - numbers @ (numbers.pinverse() @ self._rows[:, mixed])
            products = self._all - self._products([*mixed, *places.get(name, [])])
            errors[name] = self._errors(products + self._products(mixed, rest))
        return errors

    def _likeliest_mixed_columns(self) -> Iterator[tuple[Any, Tensor]]:
        """Those that go with the labels most, and their centred numbers at the labelled nodes."""
        features = self.task.features
        name, group = next(iter(features.data.tables)), features.groups()[0][0]
        rows = take_rows(features.data.target.columns, self.labels.ids)
        matrix, targets = as_scipy(rows), self.targets - self.targets.mean(dim=0)
        spreads = matrix.power(2).mean(axis=0) - matrix.mean(axis=0) ** 2
        merits = ((matrix.T @ targets.numpy()) ** 2).sum(axis=1) / spreads.clip(min=1e-12)
        places = places_by_column(features.encoder.tables[name])
        names = sorted(group.columns or places, key=lambda name: -merits[places[name]].sum())
        for name in names[:_MAX_MIXED]:
            numbers = take_columns(rows, torch.tensor(places[name])).to_dense().float()
            yield name, numbers - numbers.mean(dim=0)

    def _products(self, places: Any, rows: Tensor | None = None) -> Tensor:
        """``(2, n, n)``: what these columns of all blocks add to the kernel's two sums."""
        rows = self._rows[:, places] if rows is None else rows
        return (rows * self._weights[:, None, places]) @ rows.T

    def _errors(self, products: Tensor) -> Tensor:
        noise = self._kernel.noise / self.labels.weight
        return leave_one_out_errors(self._kernel.of_products(*products), noise, self.targets)
