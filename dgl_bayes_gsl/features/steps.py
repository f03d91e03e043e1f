"""Steps along a relation or against it, and means along paths of them that respect time."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from dgl_bayes_gsl.ops.edge_sums import weighted_sum

_COLUMNS_AT_ONCE = 8


class Rows(NamedTuple):
    """A table's name and size, and any dates of its rows, with NaN where a row has none."""

    name: str
    size: int
    time: Tensor | None

    def dates(self, undated: float) -> Tensor:
        time = torch.full((self.size,), math.nan).double() if self.time is None else self.time
        return time.where(~time.isnan(), undated)


@dataclass(frozen=True, eq=False)
class Step:
    """Edges that carry what is known of the ``source`` rows ``src`` to the ``target`` rows ``dst``.

    Attributes:
        name: The relation and the direction.
        relation: The user's name for the relation, or for the type of edge.
        columns: ``(E, k)``, the edges' columns with a variance of about 1.
        dates: ``(E, d)``, those of them that are dates, in years.
        known: The date from which an edge and its source exist. It is None without ``time``.
        names: What reports call each of the ``columns``.
        kind: What they call its relation or, in the only edge table, its type of edge. It is
            empty if the step mixes those types.
    """

    name: str
    relation: str
    source: Rows
    target: Rows
    src: Tensor
    dst: Tensor
    weight: Tensor
    columns: Tensor
    dates: Tensor
    known: Tensor | None
    names: tuple[Any, ...] = ()
    kind: str = ""

    def where(self, keep: Tensor) -> Self:
        parts = {
            name: getattr(self, name)[keep] for name in ("src", "dst", "weight", "columns", "dates")
        }
        return replace(self, **parts, known=None if self.known is None else self.known[keep])

    def until(self, undated: float) -> Self:
        """The edges that are known at their targets' dates, or at ``undated`` if they have none."""
        if self.known is None:
            return self
        return self.where(self.known <= self.target.dates(undated)[self.dst])

    @cached_property
    def causal(self) -> Self:
        """The edges whose targets may pass on what they get, as an undated row informs all."""
        return self.until(-math.inf)

    @cached_property
    def final(self) -> Self:
        """The edges that may end a path."""
        return self.until(math.inf)

    def of_later_rows(self) -> Self:
        """For labels: rows of a source's own date are mostly unlabelled when it is."""
        if self.known is None:
            return self
        after = self.source.dates(-math.inf).nextafter(torch.tensor(math.inf).double())
        return replace(self, known=self.known.maximum(after[self.src]))

    @cached_property
    def counts(self) -> Tensor:
        return self.dst.bincount(minlength=self.target.size)

    @cached_property
    def shares(self) -> Tensor:
        """The weights, which now add up to 1 at each target."""
        totals = self.weight.new_zeros(self.target.size).index_add(0, self.dst, self.weight)
        return self.weight / totals[self.dst]

    def mean(self, values: Tensor) -> Tensor:
        """At each target, the mean of its sources' ``values``, or 0 if it has none."""
        return weighted_sum(values, self.shares, self.src, self.dst, self.target.size)

    def mean_over_edges(self, values: Tensor) -> Tensor:
        """The same for one row of ``values`` an edge."""
        edges = torch.arange(len(self.dst))
        return weighted_sum(values, self.shares, edges, self.dst, self.target.size)

    def sums_before(
        self, values: Tensor, rows: Tensor, ask: "Step", latest: int | None = None
    ) -> Tensor:
        """For each edge of ``ask``, the sum of ``values[rows]`` over the edges into its source.

        Only edges that are known at the date of its target count, or the ``latest`` so many of
        those. Running sums make this linear.
        """
        assert self.known is not None
        dates, ranks = self.known.unique(return_inverse=True)
        keys, order = (self.dst * (len(dates) + 1) + ranks).sort()
        asked = ask.target.dates(math.inf)[ask.dst]
        first = ask.src * (len(dates) + 1)
        start, stop = (
            torch.searchsorted(keys, first + n_dates)
            for n_dates in (0, torch.searchsorted(dates, asked, right=True))
        )
        start, sums = start if latest is None else start.maximum(stop - latest), []
        for part in values.split(_COLUMNS_AT_ONCE, dim=1):
            terms = part[rows[order]].double() * self.weight[order, None]
            running = F.pad(terms.cumsum(dim=0), (0, 0, 1, 0))
            sums.append((running[stop] - running[start]).to(values))
        return torch.cat(sums, dim=1)


def mean_along(path: list[Step], values: Tensor, latest: int | None = None) -> Tensor:
    """The mean of a table's ``values`` after one or two steps, as of each target's date.

    The first of two dated steps may take only its ``latest`` edges.
    """
    *firsts, last = *path[:-1], path[-1].final
    if not firsts:
        return last.mean(values)
    if last.known is None:
        return last.mean(firsts[0].mean(values))
    sums = firsts[0].sums_before(F.pad(values, (0, 1), value=1), firsts[0].src, last, latest)
    return last.mean_over_edges(sums[:, :-1] / sums[:, -1:].where(sums[:, -1:] > 0, 1))
