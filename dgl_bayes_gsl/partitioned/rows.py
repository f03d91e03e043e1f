"""A tensor whose rows lie in partitions, and that takes torch's operations on rows."""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dgl_bayes_gsl.ops.rows import Partitioned
from dgl_bayes_gsl.ops.sparse import stack_rows, take_rows
from dgl_bayes_gsl.partitioned.parts import (
    Parts,
    bounds_of,
    by_owner,
    leaves,
    owners_of,
    with_leaves,
)

# An operation is tried on so many rows of zeros, which shows the shape of its result.
_TRIAL_ROWS = 7


def _operator(function: Callable[..., Any]) -> Any:
    return lambda *arguments: PartitionedRows.by_rows(function, *arguments)


class PartitionedRows(Partitioned):
    """``like`` is any tensor with the same columns and dtype. Each operation only adds tasks."""

    def __init__(self, parts: Parts, sizes: Sequence[int], like: Tensor) -> None:
        self.parts, self.sizes = parts, sizes
        self.shape, self.dtype = (sum(sizes), *like.shape[1:]), like.dtype
        self.like = torch.zeros(0, *like.shape[1:], dtype=like.dtype)

    @classmethod
    def numbered(cls, sizes: Sequence[int]) -> Any:
        """Each row's own number."""
        parts = Parts.run(torch.arange, pairwise(bounds_of(sizes).tolist()))
        return cls(parts, sizes, torch.arange(0))

    @classmethod
    def holding(cls, values: Tensor, rows: Tensor, sizes: Sequence[int], blank: float) -> Any:
        """``values`` at these ``rows``, and ``blank`` at all others."""
        pairs = zip(_located(rows, sizes), sizes, strict=True)
        calls = ((values[places], own, size, blank) for (places, own), size in pairs)
        return cls(Parts.run(_holding, calls), sizes, values)

    @staticmethod
    def by_rows(function: Callable[..., Any], *arguments: Any) -> Any:
        inputs = leaves(PartitionedRows, arguments)
        trials = (torch.zeros(_TRIAL_ROWS, *rows.shape[1:], dtype=rows.dtype) for rows in inputs)
        result = function(*with_leaves(PartitionedRows, arguments, trials))
        outputs, sizes = leaves(Tensor, result), inputs[0].sizes
        if not outputs or any(like.shape[:1] != (_TRIAL_ROWS,) for like in outputs):
            raise TypeError(f"{function} mixes rows, so it cannot be computed by partition.")
        empty = with_leaves(Tensor, result, (like[:0] for like in outputs))
        calls = zip(by_part(arguments), sizes, strict=True)
        parts = Parts.run(_apply, ((function, own if size else None, empty) for own, size in calls))
        if isinstance(result, Tensor):
            return PartitionedRows(parts, sizes, result)
        each = (PartitionedRows(parts.map(_leaf, i), sizes, like) for i, like in enumerate(outputs))
        return with_leaves(Tensor, result, each)

    @staticmethod
    def summed(function: Callable[..., Any], *arguments: Any) -> Any:
        return sum(Parts.run(function, by_part(arguments)).compute())

    @classmethod
    def __torch_function__(cls, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        return cls.by_rows(partial(function, **kwargs or {}), *args)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name.endswith("_") or not callable(getattr(Tensor, name, None)):
            raise AttributeError(name)
        return lambda *args, **kwargs: self.by_rows(partial(_method, name, **kwargs), self, *args)

    __getitem__, __matmul__ = _operator(operator.getitem), _operator(operator.matmul)
    __add__, __sub__ = _operator(operator.add), _operator(operator.sub)
    __mul__, __truediv__ = _operator(operator.mul), _operator(operator.truediv)
    __lt__, __gt__, __ge__ = (_operator(f) for f in (operator.lt, operator.gt, operator.ge))


def kept(tree: Any) -> Any:
    """The same with each of its partitioned tensors computed, and held by the workers."""
    found = leaves(PartitionedRows, tree)
    held = Parts.kept_together([rows.parts for rows in found])
    each = (PartitionedRows(p, rows.sizes, rows.like) for p, rows in zip(held, found, strict=True))
    return with_leaves(PartitionedRows, tree, each)


def taken(tensors: Sequence[Any], rows: Tensor) -> list[Tensor]:
    """Those rows of each of these partitioned tensors, in memory."""
    if not tensors:
        return []
    located = _located(rows, tensors[0].sizes)
    calls = ((t.parts[i], own) for t in tensors for i, (_, own) in enumerate(located))
    pieces, count = Parts.run(take_rows, calls).compute(), len(located)
    order = torch.cat([places for places, _ in located]).argsort()
    groups = (pieces[start : start + count] for start in range(0, len(pieces), count))
    return [take_rows(stack_rows(group), order) for group in groups]


def middle_values(parts: Parts) -> tuple[int, float, float]:
    """The number of these values, and the lower and the upper of the middle two, in float32.

    Ordered bits rise with their value, so one histogram finds the first half of them, and another
    the second.
    """

    def select(counts: np.ndarray, rank: int) -> tuple[int, int]:
        digit = int(np.searchsorted(counts.cumsum(), rank, side="right"))
        return digit, rank - int(counts[:digit].sum())

    def histogram(high: int | None) -> np.ndarray:
        return np.sum(parts.map(_histogram, high).compute(), axis=0)

    coarse = histogram(None)
    if not (count := int(coarse.sum())):
        return 0, np.nan, np.nan
    found = [select(coarse, rank) for rank in ((count - 1) // 2, count // 2)]
    fine = {high: histogram(high) for high in dict(found)}
    bits = np.array([high << 16 | select(fine[high], rank)[0] for high, rank in found], np.uint32)
    low, high = np.where(bits >> 31, bits ^ np.uint32(2**31), ~bits).view(np.float32).tolist()
    return count, low, high


def _histogram(values: Any, high: int | None) -> np.ndarray:
    """Of the first 16 ordered bits, or of the last 16 among those that begin with ``high``."""
    bits = np.asarray(values).astype(np.float32).view(np.uint32)
    bits = np.where(bits >> 31, ~bits, bits | np.uint32(2**31))
    digits = bits >> 16 if high is None else bits[bits >> 16 == high] & 0xFFFF
    return np.bincount(digits, minlength=2**16)


def _located(rows: Tensor, sizes: Sequence[int]) -> list[tuple[Tensor, Tensor]]:
    """For each part, the places of those ``rows`` that it holds, and their numbers within it."""
    groups = map(torch.from_numpy, by_owner(owners_of(rows.numpy(), sizes), len(sizes)))
    pairs = zip(groups, bounds_of(sizes).tolist(), strict=False)
    return [(places, rows[places] - start) for places, start in pairs]


def by_part(arguments: Any) -> list[Any]:
    """For each part, the same with that part of each partitioned tensor."""
    inputs = leaves(PartitionedRows, arguments)
    places = range(len(inputs[0].sizes))
    return [with_leaves(PartitionedRows, arguments, (r.parts[i] for r in inputs)) for i in places]


def _apply(function: Callable[..., Any], arguments: Any, empty: Any) -> Any:
    return empty if arguments is None else function(*arguments)


def _leaf(tree: Any, place: int) -> Tensor:
    return leaves(Tensor, tree)[place]


def _method(name: str, rows: Tensor, *args: Any, **kwargs: Any) -> Any:
    return getattr(rows, name)(*args, **kwargs)


def _holding(values: Tensor, rows: Tensor, size: int, blank: float) -> Tensor:
    return values.new_full((size, *values.shape[1:]), blank).index_copy_(0, rows, values)
