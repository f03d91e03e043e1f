"""The members' predictions for labels that they had not seen, and the stacks that follow."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from dgl_bayes_gsl.data import Labelled
from dgl_bayes_gsl.ensemble.cross_fitting import CrossFitting
from dgl_bayes_gsl.ensemble.members.base import N_FOLDS, Task
from dgl_bayes_gsl.ensemble.stack import HeldOut, Stack, cross_fitted, temperatures

# A loss is clearly greater if it is so by this many.
_STANDARD_ERRORS = 2


@dataclass(frozen=True)
class OutOfFold:
    """A row for each held-out label.

    Attributes:
        places: Those labels, among the training labels followed by the validation labels.
        ids: Their nodes.
        worth: How well the training or the validation labels stand for the unlabelled nodes. It is
            1 for the better of the two.
        outputs: Each member's.
        inductive: The same on another graph, of the members that work there.
        variance: ``(n, 1)``, what the reference expected of its errors.
    """

    task: Task
    places: Tensor
    ids: Tensor
    held_out: HeldOut
    worth: Tensor
    outputs: dict[str, Tensor]
    inductive: dict[str, Tensor]
    variance: Tensor

    @classmethod
    def of(
        cls, run: CrossFitting, task: Task, known: Labelled, importance: Tensor, count: int
    ) -> Self:
        """From the first ``count`` folds, of which the validation labels are the last."""
        validation = torch.arange(len(task.train.ids), len(known.ids))
        tests = [*(fold.test for fold in run.folds), validation][:count]
        places = torch.cat(tests)
        fold = torch.cat([torch.full_like(test, k) for k, test in enumerate(tests)])
        # Labels of a single split are dealt into folds, so that a stack can lack each of them.
        is_dealt = (fold == len(run.folds)) | (len(run.folds) == 1)
        fold = fold.where(~is_dealt, torch.arange(len(fold)) % N_FOLDS)
        outputs, inductive, variance = {}, {}, None
        for name, member in run.members.items():
            if all(k in run.predicted[name] for k in range(count)):
                own, elsewhere, variances = zip(
                    *(run.predicted[name][k] for k in range(count)), strict=True
                )
                outputs[name] = torch.cat(own)
                if all(part is not None for part in elsewhere):
                    inductive[name] = torch.cat(elsewhere)
                variance = torch.cat(variances) if member.is_reference else variance
        assert variance is not None
        parts = importance.split([len(task.train.ids), len(validation)])
        worth = torch.cat([part.mean().expand_as(part) for part in parts])
        ids, labels, weight = known.where(places)
        trains = [*(task.train.where(fold.train) for fold in run.folds), task.train]
        bases = (replace(task, train=train).base for train in trains)
        base = torch.cat([b.expand(len(test), -1) for test, b in zip(tests, bases, strict=False)])
        # Under a shift the labels count as fewer, but alike: an attack also changes what they mean.
        held_out = HeldOut(labels, weight * worth[places], fold, base)
        worth = worth[places] / worth.max()
        return cls(task, places, ids, held_out, worth, outputs, inductive, variance)

    def stack(self, names: Iterable[str], is_inductive: bool = False) -> Stack:
        return Stack.fit(
            self._of(names, is_inductive), self.held_out, self.task.base, self.task.likelihood
        )

    def stacked(self, names: Iterable[str], is_inductive: bool = False) -> Tensor:
        """The outputs of stacks that have not seen these labels either."""
        return cross_fitted(self._of(names, is_inductive), self.held_out, self.task.likelihood)

    def losers(self, names: Iterable[str]) -> list[str]:
        """Those of these members that would clearly harm their stack, with half of the vote."""
        outputs, (labels, weight, _, base) = self._of(names, False), self.held_out
        if len(outputs) < 2 or len(labels) < 2:
            return []
        likelihood = self.task.likelihood
        stacked = Stack.fit(outputs, self.held_out, base, likelihood)(outputs)
        evidence = torch.stack([*outputs.values()]) - base
        factors = temperatures(evidence, self.held_out, likelihood).float()
        mixed = (stacked + base + factors[:, None, None] * evidence) / 2
        gaps = weight * (likelihood.losses(mixed, labels) - likelihood.losses(stacked, labels))
        errors = (gaps.var(dim=1) * len(labels) + 1).sqrt()
        return [
            n
            for n, lost in zip(outputs, gaps.sum(dim=1) > _STANDARD_ERRORS * errors, strict=True)
            if lost
        ]

    def _of(self, names: Iterable[str], is_inductive: bool) -> dict[str, Tensor]:
        outputs = self.inductive if is_inductive else self.outputs
        return {name: outputs[name] for name in names if name in outputs}
