"""Steps along a relation or against it, and means along paths of them that respect time."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from dgl_bayes_gsl.features.walks import divided
from dgl_bayes_gsl.ops.product import Product, SparseMatrix
from dgl_bayes_gsl.ops.rows import by_rows

_COLUMNS_AT_ONCE = 8


class Rows(NamedTuple):
    """A table's name and size, and any dates of its rows, with NaN where a row has none.

    Attributes:
        dated: The ascending rows that ``time`` is for, unless it is for all.
    """

    name: str
    size: int
    time: Tensor | None
    dated: Tensor | None = None

    def dates(self, rows: Tensor, undated: float) -> Tensor:
        if self.time is None:
            return torch.full((len(rows),), undated, dtype=torch.float64)
        time = self.time[rows if self.dated is None else torch.searchsorted(self.dated, rows)]
        return time.where(~time.isnan(), undated)


class Summary(NamedTuple):
    """What the edges into each target of a step are like.

    Attributes:
        totals: Of their weights, as ``counts`` is their number.
        log_counts: Of the edges, of the distinct neighbours and of the total weight.
        columns: The mean, the least and the greatest of each column, or 0 without edges.
        dates: The same for the columns that are dates.
    """

    counts: Tensor
    totals: Tensor
    log_counts: Tensor
    columns: Tensor
    dates: Tensor


@dataclass(frozen=True, eq=False)
class Step(ABC):
    """Edges that carry what is known of the ``source`` rows to the ``target`` rows.

    Attributes:
        name: The relation and the direction.
        relation: The user's name for the relation, or for the type of edge.
        names: What reports call each of the edges' columns.
        kind: What they call its relation or, in the only edge table, its type of edge. It is
            empty if the step mixes those types.
    """

    name: str
    relation: str
    source: Rows
    target: Rows
    names: tuple[Any, ...]
    kind: str

    @property
    @abstractmethod
    def is_dated(self) -> bool: ...

    @property
    @abstractmethod
    def matrix(self) -> Product:
        """The weights, with a row for each target and a column for each source."""

    @property
    @abstractmethod
    def summary(self) -> Summary: ...

    @abstractmethod
    def until(self, undated: float) -> Self:
        """The edges that are known at their targets' dates, or at ``undated`` if they have none."""

    @abstractmethod
    def of_later_rows(self) -> Self:
        """For labels: rows of a source's own date are mostly unlabelled when it is."""

    @abstractmethod
    def sums_before(self, values: Tensor | None, ask: Self, latest: int | None = None) -> Tensor:
        """For each edge of ``ask``, weighted sums over the edges into its source.

        They are of those edges' sources' ``values``, or else of their own columns, followed by
        their total weight. Only edges that are known at the date of its target count, or the
        ``latest`` so many of those.
        """

    @abstractmethod
    def sum_over_edges(self, values: Tensor) -> Tensor:
        """At each target, the weighted sum of rows such as ``sums_before`` gives for this step."""

    @cached_property
    def causal(self) -> Self:
        """The edges whose targets may pass on what they get, as an undated row informs all."""
        return self.until(-math.inf) if self.is_dated else self

    @cached_property
    def final(self) -> Self:
        """The edges that may end a path."""
        return self.until(math.inf) if self.is_dated else self

    def mean(self, values: Tensor) -> Tensor:
        """At each target, the mean of its sources' ``values``, or 0 if it has none."""
        return divided(self.matrix @ values, self.summary.totals)

    def mean_over_edges(self, values: Tensor) -> Tensor:
        return divided(self.sum_over_edges(values), self.summary.totals)


@dataclass(frozen=True, eq=False)
class ListedStep(Step):
    """A step in memory, from the rows ``src`` to the rows ``dst``.

    Attributes:
        columns: ``(E, k)``, the edges' columns with a variance of about 1.
        dates: ``(E, d)``, those of them that are dates, in years.
        known: The date from which an edge and its source exist. It is None without ``time``.
    """

    src: Tensor
    dst: Tensor
    weight: Tensor
    columns: Tensor
    dates: Tensor
    known: Tensor | None

    @property
    def is_dated(self) -> bool:
        return self.known is not None

    @cached_property
    def matrix(self) -> SparseMatrix:
        return SparseMatrix.of(self.dst, self.src, self.weight, self.target.size)

    @cached_property
    def summary(self) -> Summary:
        size, counts = self.target.size, self.dst.bincount(minlength=self.target.size)
        totals = self.dst.bincount(self.weight.double(), size).float()
        distinct = (self.dst * self.source.size + self.src).numpy()
        distinct.sort()  # NumPy sorts several times faster than torch.
        reached = torch.from_numpy(distinct).unique_consecutive() // self.source.size
        sizes = counts.float(), reached.bincount(minlength=size).float(), totals
        statistics = (self._statistics(part, totals) for part in (self.columns, self.dates))
        return Summary(counts, totals, torch.stack(sizes, dim=1).log1p(), *statistics)

    def where(self, keep: Tensor) -> Self:
        parts = {
            name: getattr(self, name)[keep] for name in ("src", "dst", "weight", "columns", "dates")
        }
        return replace(self, **parts, known=None if self.known is None else self.known[keep])

    def until(self, undated: float) -> Self:
        assert self.known is not None
        return self.where(self.known <= self.target.dates(self.dst, undated))

    def of_later_rows(self) -> Self:
        if self.known is None:
            return self
        after = self.source.dates(self.src, -math.inf).nextafter(torch.tensor(math.inf).double())
        return replace(self, known=self.known.maximum(after))

    def sums_before(self, values: Tensor | None, ask: Self, latest: int | None = None) -> Tensor:
        """Running sums make this linear."""
        assert self.known is not None
        dates, ranks = self.known.unique(return_inverse=True)
        keys, order = (self.dst * (len(dates) + 1) + ranks).sort(stable=True)
        asked, first = ask.target.dates(ask.dst, math.inf), ask.src * (len(dates) + 1)
        start, stop = (
            torch.searchsorted(keys, first + n_dates)
            for n_dates in (0, torch.searchsorted(dates, asked, right=True))
        )
        start, sums = start if latest is None else start.maximum(stop - latest), []
        values, rows = (self.columns, order) if values is None else (values, self.src[order])
        for part in F.pad(values, (0, 1), value=1).split(_COLUMNS_AT_ONCE, dim=1):
            terms = part[rows].double() * self.weight[order, None]
            running = F.pad(terms.cumsum(dim=0), (0, 0, 1, 0))
            sums.append((running[stop] - running[start]).float())
        return torch.cat(sums, dim=1)

    def sum_over_edges(self, values: Tensor) -> Tensor:
        return self._of_edges @ values

    @cached_property
    def _of_edges(self) -> SparseMatrix:
        return SparseMatrix.of(self.dst, torch.arange(len(self.dst)), self.weight, self.target.size)

    def _statistics(self, columns: Tensor, totals: Tensor) -> Tensor:
        empty = columns.new_zeros(self.target.size, columns.shape[1])
        if not columns.numel():
            return empty.repeat(1, 3)
        rows = self.dst[:, None].expand_as(columns)
        extremes = (
            empty.scatter_reduce(0, rows, columns, how, include_self=False)
            for how in ("amin", "amax")
        )
        return torch.cat([divided(self.sum_over_edges(columns), totals), *extremes], dim=1)


def mean_along(path: list[Step], values: Tensor, latest: int | None = None) -> Tensor:
    """The mean of a table's ``values`` after one or two steps, as of each target's date.

    The first of two dated steps may take only its ``latest`` edges.
    """
    *firsts, last = *path[:-1], path[-1].final
    if not firsts:
        return last.mean(values)
    if not last.is_dated:
        return last.mean(firsts[0].mean(values))
    return last.mean_over_edges(as_means(firsts[0].sums_before(values, last, latest)))


@by_rows
def as_means(sums: Tensor) -> Tensor:
    """Those of ``sums_before``, divided by their last column."""
    return divided(sums[:, :-1], sums[:, -1])
