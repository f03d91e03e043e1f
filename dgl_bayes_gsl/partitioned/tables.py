"""A user's table in parts of even size, and results in the partitions that it came in."""

import zlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.dataframe.dispatch import concat

from dgl_bayes_gsl.data.frames import as_pandas, is_dask, only_counts
from dgl_bayes_gsl.data.nodes import as_index
from dgl_bayes_gsl.partitioned.parts import (
    Parts,
    bounds_of,
    by_owner,
    owners_of,
    resliced,
    starts_of,
)

#: A part of the nodes has about so many rows, until there are so many parts.
ROWS_PER_PART, MAX_PARTS = 2**17, 256
# A small table keeps up to this many of its own partitions.
_FEW_PARTS = 3
_PRINTED_ROWS = 16


@dataclass(frozen=True)
class Table:
    """The partitions as they were given.

    Attributes:
        frames: Held by the workers, so that each pass sees the same rows in the same order.
        is_counted: Whether the index only counts the rows, in each file or through all.
        highest: The greatest entry of an unnamed index of whole numbers, and otherwise -1.
    """

    frames: Parts
    sizes: list[int]
    divisions: tuple[Any, ...] | None
    is_counted: bool
    highest: int

    @classmethod
    def of(cls, table: Any) -> Self:
        """A Dask table or column, or one in memory."""
        return cls.together([table])[0]

    @classmethod
    def together(cls, tables: list[Any]) -> list[Self]:
        """From one computation, since a shuffle may order the rows differently each time."""
        each = [table if isinstance(table, Parts) else partitions_of(table) for table in tables]
        divisions = [t.divisions if is_dask(t) and t.known_divisions else None for t in tables]
        return [*map(cls._surveyed, Parts.kept_together(each), divisions)]

    @classmethod
    def _surveyed(cls, frames: Parts, divisions: Any) -> Self:
        sizes, spans, highest = zip(*frames.map(_survey).compute(), strict=True)
        prints = frames.map(_fingerprint).compute()
        frames = Parts.run(_unchanged, zip(frames, prints, strict=True)).kept()
        ends = [own for own, size in zip(spans, sizes, strict=True) if size]
        pairs = zip(ends, [(0, -1), *ends], strict=False)
        is_counted = all(ends) and all(own[0] in (0, before[1] + 1) for own, before in pairs)
        return cls(frames, [*sizes], divisions, is_counted, max(highest))

    @property
    def is_numbered(self) -> bool:
        """Whether the index holds the rows' own numbers."""
        return self.is_counted and self.highest == len(self) - 1

    def __len__(self) -> int:
        return sum(self.sizes)

    @cached_property
    def blank(self) -> pd.DataFrame:
        """Its columns, without a row."""
        return self.take(np.arange(min(1, len(self)))).iloc[:0]

    def in_parts(self, sizes: list[int]) -> Parts:
        return resliced(self.frames, self.sizes, sizes, joined)

    def take(self, rows: np.ndarray) -> Any:
        """The ascending ``rows``, in memory."""
        groups, starts = (
            by_owner(owners_of(rows, self.sizes), len(self.sizes)),
            bounds_of(self.sizes),
        )
        calls = [
            (self.frames[i], rows[own] - starts[i]) for i, own in enumerate(groups) if len(own)
        ]
        return joined(Parts.run(_take, calls or [(self.frames[0], rows)]).compute())

    def collected(self) -> Any:
        """All of it, in memory."""
        table = joined(self.frames.compute())
        return table.reset_index(drop=True) if self.is_counted else table

    def random_rows(self, count: int, seed: int) -> np.ndarray:
        """They do not depend on the partitions."""
        return np.sort(np.random.default_rng(seed).choice(len(self), min(count, len(self)), False))

    def counted_from(self, start: int) -> Self:
        """With an index that counts the rows."""
        calls = zip(self.frames, start + starts_of(self.sizes), strict=True)
        return replace(self, frames=Parts.run(_counted, calls), divisions=None)

    def keyed(self, column: Any) -> Self:
        """With its keys as the index. They are in ``column``, or else they are the index."""
        if column is None:
            return self.counted_from(0) if self.is_counted else self
        return replace(self, frames=self.frames.map(_keyed, column), divisions=None)

    def plus(self, other: "Table") -> Self:
        """With further partitions."""
        frames = Parts.of([*self.frames, *other.frames])
        return replace(self, frames=frames, sizes=self.sizes + other.sizes, divisions=None)

    def like(self, results: Parts, sizes: list[int], blank: Any) -> Any:
        """Parts of those sizes as a Dask table or column, with this index and these partitions."""
        pairs = zip(resliced(results, sizes, self.sizes, pd.concat), self.indices, strict=True)
        parts, index = Parts.run(_indexed, pairs), self.blank.index
        # Dask would otherwise turn labels of any type into text.
        with dask.config.set({"dataframe.convert-string": False}):
            return dd.from_delayed(
                parts.plain(), blank.iloc[:0].set_axis(index), self.divisions, verify_meta=False
            )

    @cached_property
    def indices(self) -> Parts:
        return self.frames.map(getattr, "index").kept()


def partitions_of(table: Any) -> Parts:
    """Dask's optimisation would merge partitions, and part tables that come from one shuffle."""
    if not is_dask(table):
        return Parts.of([as_pandas(table)])
    return Parts.of_delayed(table.to_delayed(optimize_graph=False))


def n_parts_for(tables: list[Table], rows_per_part: int = ROWS_PER_PART) -> int:
    needed = -(-sum(map(len, tables)) // rows_per_part)
    return min(max(needed, min(len(tables[0].sizes), _FEW_PARTS)), MAX_PARTS)


def even_sizes(n_rows: int, count: int) -> list[int]:
    return np.diff(np.arange(count + 1) * n_rows // count).tolist()


def joined(frames: list[Any]) -> Any:
    """Dask's ``concat`` unites the categories of the partitions."""
    return concat([frame for frame in frames if len(frame)] or frames[:1])


def _survey(frame: Any) -> tuple[int, tuple[int, int] | None, int]:
    """Its length, the two ends of an index that only counts, and ``Table.highest``."""
    index = frame.index
    if not (len(index) and index.name is None and index.dtype.kind in "iu"):
        return len(index), None, -1
    return len(index), (index[0], index[-1]) if only_counts(index) else None, int(index.max())


def _fingerprint(frame: Any) -> int:
    return zlib.crc32(
        frame.iloc[:: 1 + len(frame) // _PRINTED_ROWS].to_csv().encode(errors="replace")
    )


def _unchanged(frame: Any, fingerprint: int) -> Any:
    """Dask computes a lost partition again, and all that was made from it knows rows by number."""
    if _fingerprint(frame) != fingerprint:
        raise ValueError(
            "A partition was lost with its worker, and came back with other rows or in another "
            "order. Write the table to Parquet files first, and read those."
        )
    return frame


def _take(frame: Any, rows: np.ndarray) -> Any:
    return frame.iloc[rows]


def _counted(frame: Any, start: int) -> Any:
    return frame.set_axis(pd.RangeIndex(start, start + len(frame)))


def _keyed(frame: pd.DataFrame, column: Any) -> pd.DataFrame:
    return frame.drop(columns=column).set_axis(as_index(frame[column]).rename(column))


def _indexed(result: Any, index: pd.Index) -> Any:
    return result.set_axis(index)
