"""What every member is fitted to, and the shape of a member."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor

from dgl_bayes_gsl.data import Labelled
from dgl_bayes_gsl.estimators.kinds import Kind
from dgl_bayes_gsl.estimators.scene import Scene
from dgl_bayes_gsl.gp.model import Findings

_N_FOLDS = 3
# Of many labels a fold takes this many or this share, and the folds end once they hold enough.
_LEAST_PART, _PART_SHARE, _ENOUGH_HELD_OUT = 700, 0.2, 2000


class Problem(NamedTuple):
    """``lag`` is the ``LAG`` of all labels, for the tasks that wait for it."""

    scene: Scene
    train: Labelled
    kind: Kind
    lag: "Model | None" = None

    @property
    def average(self) -> Tensor:
        """The mean of the labels as numbers, with one more label that is 1 / C of each class."""
        weight, numbers = self.train.weight, self.kind.numbers(self.train.labels)
        return (weight @ numbers + numbers.mean()) / (weight.sum() + 1)

    def without(self, fold: Tensor) -> "Problem":
        is_kept = torch.ones(len(self.train.ids), dtype=torch.bool).index_fill(0, fold, False)
        return self._replace(train=self.train.where(is_kept))

    def folds(self) -> list[Tensor]:
        """Places among the labels to hold out in turn, with each class spread evenly."""
        labels = self.train.labels
        places = torch.randperm(len(labels))
        places = places[self.kind.can_spare(labels)[places]]
        keys = self.kind.numbers(labels) @ torch.arange(1, self.kind.n_outputs + 1).float()
        places = places[keys[places].argsort(stable=True)]
        step = max(_N_FOLDS, len(places) // max(_LEAST_PART, int(_PART_SHARE * len(places))))
        folds = [places[start::step] for start in range(min(_N_FOLDS, len(places)))]
        return [fold for k, fold in enumerate(folds) if k * len(fold) < _ENOUGH_HELD_OUT]


class Model(ABC):
    """A fitted part of a member."""

    @abstractmethod
    def outputs(self, scene: Scene, kind: Kind) -> Tensor:
        """``(N, C)``, roughly calibrated."""


class Piece(NamedTuple):
    """The result of one task of a fit. A member averages the models of its pieces.

    Attributes:
        places: Among the training labels, those that ``held_out`` predicts without having seen.
        portable: The same as on an unrelated graph, if that differs.
        variance: With ``findings``, what a process adds: that of each left-out label.
    """

    model: Model | None
    places: Tensor
    held_out: Tensor
    portable: Tensor | None = None
    variance: Tensor | None = None
    findings: Findings | None = None
