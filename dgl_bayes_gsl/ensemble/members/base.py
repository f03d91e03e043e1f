"""What a member is fitted to, and the shape of its models."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from dgl_bayes_gsl.data import Graph, Labelled
from dgl_bayes_gsl.features.block_table import BlockTable
from dgl_bayes_gsl.features.blocks import KnownLabels
from dgl_bayes_gsl.features.features import Features
from dgl_bayes_gsl.gp.model import GaussianProcess
from dgl_bayes_gsl.likelihoods import Checkable

#: The default number of folds.
N_FOLDS = 5
#: Blocks of labels and the leaves of trees hold a number for each output, so both stop here.
MANY_OUTPUTS = 64
#: Beyond this many nodes, the costly members are left out unless they are asked for.
MANY_NODES = 100_000


@dataclass(frozen=True, eq=False)
class Task:
    """One fit of a model: to all training labels, or to those outside a fold.

    Attributes:
        train: In a random order.
        held_out: The fold. A model may choose its epoch on it, and nothing more.
        fold_models: For the fit to all labels, the same member's models of the folds.
        graph_learner: The one that was fitted first, if there is one yet.
    """

    features: Features
    train: Labelled
    likelihood: Checkable
    seed: int
    held_out: Labelled | None = None
    fold_models: Sequence[Any] = ()
    graph_learner: "GraphLearner | None" = None

    @cached_property
    def numbers(self) -> Tensor:
        """``(n, C)``: the labels as flags, or as standardised values."""
        return self.likelihood.as_numbers(self.train.labels).float()

    @cached_property
    def average(self) -> Tensor:
        """Their mean, with one more label that is an equal share of each class."""
        return (self.train.weight @ self.numbers + self.numbers.mean()) / (
            self.train.weight.sum() + 1
        )

    @property
    def base(self) -> Tensor:
        """The outputs of a model that knows only that."""
        return self.likelihood.outputs_for(self.average)

    @cached_property
    def spread(self) -> float:
        weight = self.train.weight
        return (
            float((weight @ (self.numbers - self.average).square()).mean() / weight.sum()) ** 0.5
            or 1.0
        )

    @cached_property
    def targets(self) -> Tensor:
        """The ``numbers``, centred and with a variance of 1."""
        return (self.numbers - self.average) / self.spread

    @property
    def known_labels(self) -> KnownLabels:
        """What blocks of labels are made from."""
        shown = slice(None if self.likelihood.n_outputs <= MANY_OUTPUTS else 0)
        return KnownLabels(self.train.ids[shown], self.targets[shown])


class Model(ABC):
    """A member's fitted model. A frozen dataclass of tensors and plain data can be saved."""

    #: Whether it reads blocks, and not the graph and the matrix as a network does.
    reads_blocks: ClassVar[bool] = True
    #: Whether it respects ``time``, as every model that reads only blocks does.
    respects_time: ClassVar[bool] = True
    #: Whether the average of the folds' models predicts, in place of a fit to all labels.
    is_bagged: ClassVar[bool] = False
    #: Whether it is dropped as soon as the folds so far show that it clearly loses.
    is_costly: ClassVar[bool] = False

    @classmethod
    def suits(cls, task: Task) -> bool:
        """Whether it joins by default."""
        return True

    @classmethod
    @abstractmethod
    def fit(cls, task: Task) -> Self:
        """Raise a ``FloatingPointError`` if the data make it diverge."""

    @classmethod
    def folds_at_once(cls, task: Task) -> int:
        """How many folds ``fit_together`` should get."""
        return 1

    @classmethod
    def fit_together(cls, tasks: Sequence[Task], **options: Any) -> Sequence[Self]:
        """A model for each of these tasks, which differ in their labels alone."""
        return [cls.fit(task, **options) for task in tasks]

    @abstractmethod
    def predict(self, features: Features, nodes: Tensor, likelihood: Checkable) -> Tensor:
        """``(n, C)`` logits or standardised values, which the stack calibrates."""

    @property
    def known_labels(self) -> KnownLabels | None:
        """What the blocks of labels that it reads are made from."""
        return None

    def reading(self, labels: KnownLabels) -> Self:
        """The same model on the blocks of other labels, if it is bagged and reads any."""
        return self


@dataclass(frozen=True)
class TableModel(Model):
    """A model of the blocks as the columns of one ``table``."""

    table: BlockTable

    @property
    def known_labels(self) -> KnownLabels | None:
        return self.table.labels

    def reading(self, labels: KnownLabels) -> Self:
        return replace(self, table=replace(self.table, labels=labels))


class GraphLearner(Model):
    """A model that also says which edges to trust. It has a defence against false ones."""

    @abstractmethod
    def trusted(self, features: Features) -> Graph:
        """The edges that it keeps or adds, without self-loops."""

    def partners(self, features: Features, rows: Tensor) -> Tensor:
        """``(n, k)`` nodes that it may link to new nodes with these ``rows`` of columns."""
        return torch.zeros(len(rows), 0, dtype=torch.long)


class Reference(Model):
    """The model whose posterior gives intervals their shape, and says what to label next."""

    process: GaussianProcess
    labels: KnownLabels

    @property
    def known_labels(self) -> KnownLabels:
        return self.labels

    @abstractmethod
    def moments(
        self, features: Features, nodes: Tensor, likelihood: Checkable
    ) -> tuple[Tensor, Tensor]:
        """``predict``'s outputs, and the ``(n, 1)`` variance of a label's numbers around them."""

    @abstractmethod
    def doubt(self, variance: Tensor, likelihood: Checkable) -> tuple[Tensor, Tensor]:
        """The part of that ``variance`` that is no noise, and how fast the outputs follow it."""


@dataclass(frozen=True)
class Bag(Model):
    """The mean of the outputs of several models."""

    models: list[Model]

    @classmethod
    def fit(cls, task: Task) -> Self:
        """All its models then read the blocks of all labels, which are computed only once."""
        return cls([model.reading(task.known_labels) for model in task.fold_models])

    def predict(self, features: Features, nodes: Tensor, likelihood: Checkable) -> Tensor:
        outputs = [model.predict(features, nodes, likelihood) for model in self.models]
        return torch.stack(outputs).mean(dim=0)

    @property
    def known_labels(self) -> KnownLabels | None:
        return self.models[0].known_labels


def kind_of(model: Model) -> type[Model]:
    """Its class, or that of the models in a bag."""
    return type(model.models[0] if isinstance(model, Bag) else model)
