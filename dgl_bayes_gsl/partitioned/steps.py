"""Steps along a relation whose edges lie in partitions."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from operator import methodcaller
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from dgl_bayes_gsl.features.relations import RelationEncoder
from dgl_bayes_gsl.features.steps import ListedStep, Rows, Step, Summary
from dgl_bayes_gsl.ops.product import SparseMatrix
from dgl_bayes_gsl.partitioned.edges import Edges
from dgl_bayes_gsl.partitioned.keys import looked_up
from dgl_bayes_gsl.partitioned.parts import Parts, bounds_of, by_owner, owners_of, starts_of
from dgl_bayes_gsl.partitioned.product import PartitionedMatrix
from dgl_bayes_gsl.partitioned.rows import PartitionedRows, kept


class Recipe(NamedTuple):
    """How a part makes a step of its own edges. That is cheaper than to store the step.

    Attributes:
        ends: The relation's two tables.
        sizes: Of the parts of each table.
        place: Among the relation's steps.
        changes: What is done to it then.
    """

    encoder: RelationEncoder
    ends: list[Rows]
    sizes: dict[str, list[int]]
    unit: float
    is_dated: bool
    is_linked: bool
    place: int = 0
    changes: tuple[Callable[[ListedStep], ListedStep], ...] = ()

    def steps(self, edges: Edges, dates: Any = (None, None)) -> Iterator[ListedStep]:
        """``dates`` has, for each end, the rows that these edges touch and their dates."""
        pairs = zip(self.ends, dates, strict=True)
        ends = [
            end if own is None else end._replace(dated=own[0], time=own[1]) for end, own in pairs
        ]
        relation = edges.relation(max(end.size for end in ends))
        flags = {"is_dated": self.is_dated, "is_linked": self.is_linked}
        return self.encoder.steps(relation, ends, [0, 0], self.unit, **flags)

    def into(self, edges: Edges, dates: Any, part: int) -> ListedStep:
        """The edges into a part's own rows, which are counted from 0."""
        step = self._step(edges, dates)
        start, stop = bounds_of(self.sizes[step.target.name])[part : part + 2].tolist()
        step = step.where(((step.dst >= start) & (step.dst < stop)).nonzero()[:, 0])
        return replace(
            step, dst=step.dst - start, target=Rows(step.target.name, stop - start, None)
        )

    def out_of(self, edges: Edges, dates: Any, part: int) -> ListedStep:
        """The same for the edges out of them."""
        step = self._step(edges, dates)
        start, stop = bounds_of(self.sizes[step.source.name])[part : part + 2].tolist()
        step = step.where(((step.src >= start) & (step.src < stop)).nonzero()[:, 0])
        return replace(step, src=step.src - start)

    def _step(self, edges: Edges, dates: Any) -> ListedStep:
        step = next(islice(self.steps(edges, dates), self.place, None))
        for change in self.changes:
            step = change(step)
        return step


@dataclass(frozen=True, eq=False)
class PartitionedStep(Step):
    """``like`` is the same step without an edge, and ``dates`` is what ``Recipe.steps`` takes."""

    recipe: Recipe
    like: ListedStep
    edges: Parts
    dates: list[Any]

    @classmethod
    def all_of(cls, recipe: Recipe, edges: Parts, blank: Edges, times: list[Any]) -> list[Self]:
        """``times`` are the partitioned dates of the two tables, or None."""
        ends = [_dates_at(edges, at, time, recipe) for at, time in enumerate(times)]
        dates, found = [*zip(*ends, strict=True)], []
        for place, step in enumerate(recipe.steps(blank)):
            source, target = (
                end._replace(time=times[[e.name for e in recipe.ends].index(end.name)])
                for end in (step.source, step.target)
            )
            about = step.name, step.relation, source, target, step.names, step.kind
            found.append(cls(*about, recipe._replace(place=place), step, edges, dates))
        return found

    @property
    def is_dated(self) -> bool:
        return self.recipe.is_dated

    @cached_property
    def matrix(self) -> PartitionedMatrix:
        chunks = starts_of(self.recipe.sizes[self.source.name])
        return PartitionedMatrix(self._each(_matrix, chunks).kept(), self._sizes)

    @cached_property
    def summary(self) -> Summary:
        parts, likes = self._each(_summary), replace(self.like, target=Rows("", 0, None)).summary
        each = (PartitionedRows(parts.item(i), self._sizes, like) for i, like in enumerate(likes))
        return kept(Summary._make(each))

    def until(self, undated: float) -> Self:
        return self._changed(methodcaller("until", undated))

    def of_later_rows(self) -> Self:
        return self._changed(methodcaller("of_later_rows")) if self.is_dated else self

    def sums_before(self, values: Any, ask: Self, latest: int | None = None) -> Any:
        """The result's rows lie where the sources of ``ask`` do, as these edges' targets do."""
        own = [None] * len(self.edges) if values is None else (self._at_sources @ values).parts
        calls = zip(self._arguments, ask._arguments, own, strict=True)
        parts = Parts.run(_sums_before, ((*call, latest) for call in calls))
        width = (self.like.columns if values is None else values).shape[1] + 1
        return PartitionedRows(parts, ask._sizes_out, torch.zeros(0, width))

    def sum_over_edges(self, values: Any) -> Any:
        return self._of_edges @ values

    @property
    def _sizes(self) -> list[int]:
        return self.recipe.sizes[self.target.name]

    @property
    def _arguments(self) -> list[tuple[Any, ...]]:
        pairs = enumerate(zip(self.edges, self.dates, strict=True))
        return [(self.recipe, edges, dates, part) for part, (edges, dates) in pairs]

    @cached_property
    def _sizes_out(self) -> list[int]:
        return self._each(_n_edges_out).compute()

    @cached_property
    def _at_sources(self) -> PartitionedMatrix:
        """A row for each edge, which picks its source."""
        parts = self._each(_picking, starts_of(self.recipe.sizes[self.source.name])).kept()
        return PartitionedMatrix(parts, parts.map(getattr, "n_rows").compute())

    @cached_property
    def _of_edges(self) -> PartitionedMatrix:
        """The weights, with a row for each target and a column for each edge at its source."""
        starts = starts_of(self._sizes_out)
        pieces = self._each(_entries_out, starts, self._sizes).exchanged(len(self.edges))
        calls = ((own, size, starts) for own, size in zip(pieces, self._sizes, strict=True))
        return PartitionedMatrix(Parts.run(_of_entries, calls).kept(), self._sizes)

    def _each(self, function: Callable[..., Any], *constants: Any) -> Parts:
        return Parts.run(function, ((own, *constants) for own in self._arguments))

    def _changed(self, change: Callable[[ListedStep], ListedStep]) -> Self:
        return replace(self, recipe=self.recipe._replace(changes=(*self.recipe.changes, change)))


def _dates_at(edges: Parts, at: int, time: Any, recipe: Recipe) -> Any:
    """For each part, the distinct rows at one end of its edges, and their dates."""
    if time is None:
        return [None] * len(edges)
    rows, starts = edges.item(at).map(torch.unique), bounds_of(time.sizes)
    known = Parts.of(zip(time.parts, starts, strict=False))
    dates = looked_up(rows.map(np.asarray), partial(owners_of, sizes=time.sizes), _dates_of, known)
    return Parts.run(_as_tensors, zip(rows, dates, strict=True)).kept()


def _dates_of(known: tuple[Tensor, int], rows: pd.Index) -> np.ndarray:
    return known[0].numpy()[rows.to_numpy() - known[1]]


def _as_tensors(rows: Tensor, dates: np.ndarray) -> tuple[Tensor, Tensor]:
    return rows.long(), torch.tensor(dates)


def _matrix(own: Any, chunks: np.ndarray) -> SparseMatrix:
    step = Recipe.into(*own)
    return SparseMatrix.of(step.dst, step.src, step.weight, step.target.size, chunks)


def _summary(own: Any) -> Summary:
    return Recipe.into(*own).summary


def _picking(own: Any, chunks: np.ndarray) -> SparseMatrix:
    count = len(src := Recipe.into(*own).src)
    return SparseMatrix.of(torch.arange(count), src, torch.ones(count), count, chunks)


def _n_edges_out(own: Any) -> int:
    return len(Recipe.out_of(*own).src)


def _sums_before(own: Any, ask: Any, values: Tensor | None, latest: int | None) -> Tensor:
    step = Recipe.into(*own)
    step = step if values is None else replace(step, columns=values)
    return step.sums_before(None, Recipe.out_of(*ask), latest)


def _entries_out(own: Any, starts: np.ndarray, sizes: list[int]) -> list[tuple[Tensor, ...]]:
    step, first = Recipe.out_of(*own), int(starts[own[-1]])
    groups = map(torch.from_numpy, by_owner(owners_of(step.dst.numpy(), sizes), len(sizes)))
    pairs = zip(groups, bounds_of(sizes).tolist(), strict=False)
    return [(step.dst[ids] - start, first + ids, step.weight[ids]) for ids, start in pairs]


def _of_entries(pieces: list[tuple[Tensor, ...]], size: int, chunks: np.ndarray) -> SparseMatrix:
    row, column, weight = map(torch.cat, zip(*pieces, strict=True))
    return SparseMatrix.of(row, column, weight, size, chunks)
