"""Values that lie in one Dask task each, and the tasks that make them from others."""

import operator
import uuid
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, Self

import dask
import numpy as np
import torch
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.sizeof import sizeof
from dask.task_spec import Task, TaskRef
from distributed import futures_of, wait
from torch import Tensor

from dgl_bayes_gsl.ensemble.modes import default_modes
from dgl_bayes_gsl.ensemble.workers import one_thread, thread_limits
from dgl_bayes_gsl.ops.sparse import from_scipy, to_scipy


@dataclass(frozen=True)
class Part:
    """One of some ``Parts``, as an argument of a task."""

    parts: "Parts"
    place: int


class Parts:
    """Nothing is scattered, so Dask can compute whatever a lost worker held again."""

    def __init__(self, keys: list[Any], tasks: Any, inputs: Iterable["Parts"] = ()) -> None:
        self._keys, self._tasks, self._inputs = keys, tasks, {*inputs}

    @classmethod
    def run(cls, function: Callable[..., Any], calls: Iterable[Sequence[Any]]) -> Self:
        """A task for each list of arguments, among which any ``Part`` stands for its value."""
        name = f"{getattr(function, '__name__', 'part').strip('_')}-{uuid.uuid4().hex}"
        tasks, inputs = {}, set()
        for place, arguments in enumerate(calls):
            needed = leaves(Part, arguments)
            blanks = with_leaves(Part, arguments, [_Blank()] * len(needed))
            references = (TaskRef(part.parts._keys[part.place]) for part in needed)
            call = partial(_call, function, blanks)
            tasks[name, place] = Task((name, place), call, *references)
            inputs |= {part.parts for part in needed}
        return cls([*tasks], tasks, inputs)

    @classmethod
    def of(cls, values: Iterable[Any]) -> Self:
        return cls.run(_given, ([value] for value in values))

    @classmethod
    def of_delayed(cls, values: Sequence[Delayed]) -> Self:
        graphs = {id(value.dask): value.dask for value in values}.values()
        return cls([value.key for value in values], {k: v for g in graphs for k, v in g.items()})

    def __len__(self) -> int:
        return len(self._keys)

    def __getitem__(self, place: int) -> Part:
        return Part(self, range(len(self))[place])

    def __iter__(self) -> Iterator[Part]:
        return (Part(self, place) for place in range(len(self)))

    def map(self, function: Callable[..., Any], *constants: Any) -> "Parts":
        return self.run(function, ((part, *constants) for part in self))

    def item(self, place: Any) -> "Parts":
        """That entry of each."""
        return self.map(operator.getitem, place)

    def exchanged(self, count: int) -> list[list[Part]]:
        """Each part lists ``count`` pieces. The result has all first pieces, then all second."""
        return [[*self.item(place)] for place in range(count)]

    def compute(self) -> list[Any]:
        with _submitting():
            return [_opened(value) for value in dask.compute(*self._delayed())]

    def kept(self) -> "Parts":
        """The same values, computed now and held by the workers."""
        return self.kept_together([self])[0]

    @classmethod
    def kept_together(cls, each: list["Parts"]) -> list[Self]:
        together = Parts([key for parts in each for key in parts._keys], {}, each)
        with _submitting():
            kept = dask.persist(*together._delayed())
        for future in wait(futures).done if (futures := futures_of(kept)) else ():
            if future.status != "finished":
                future.result()  # It raises the task's error.
        bounds = bounds_of([*map(len, each)])
        return [cls.of_delayed(kept[start:stop]) for start, stop in pairwise(bounds)]

    @property
    def is_lost(self) -> bool:
        """Whether the cluster that kept these has been closed or restarted."""
        return any(future.cancelled() for future in futures_of([*self._tasks.values()]))

    def plain(self) -> list[Delayed]:
        """For Dask's own collections."""
        name = f"results-{uuid.uuid4().hex}"
        tasks = [Task((name, i), _opened, TaskRef(key)) for i, key in enumerate(self._keys)]
        return Parts([t.key for t in tasks], {t.key: t for t in tasks}, [self])._delayed()

    def _delayed(self) -> list[Delayed]:
        tasks, seen, waiting = {}, {self}, [self]
        while waiting:
            tasks.update((parts := waiting.pop())._tasks)
            waiting += parts._inputs - seen
            seen |= parts._inputs
        graph = HighLevelGraph.from_collections(name := uuid.uuid4().hex, tasks)
        return [Delayed(key, graph, layer=name) for key in self._keys]


def resliced(
    parts: Parts, sizes: Sequence[int], new_sizes: Sequence[int], join: Callable[[list[Any]], Any]
) -> Parts:
    """The rows of pandas objects, in parts of other sizes."""
    if [*sizes] == [*new_sizes]:
        return parts
    starts, bounds, calls = bounds_of(sizes), bounds_of(new_sizes), []
    for start, stop in pairwise(bounds):
        # An empty part still needs the columns of some other.
        places = np.flatnonzero(np.minimum(starts[1:], stop) > np.maximum(starts[:-1], start))
        pieces = [(parts[i], max(start - starts[i], 0), stop - starts[i]) for i in places.tolist()]
        calls.append((join, pieces or [(parts[int(np.argmax(sizes))], 0, 0)]))
    return Parts.run(_joined, calls)


def bounds_of(sizes: Sequence[int]) -> np.ndarray:
    """Where each part begins, and where the last one ends."""
    return np.append(0, np.cumsum(sizes, dtype=np.int64))


def starts_of(sizes: Sequence[int]) -> np.ndarray:
    return bounds_of(sizes)[:-1]


def by_owner(owners: np.ndarray, count: int) -> list[np.ndarray]:
    """The ascending places at which each of ``count`` numbers is found."""
    order = owners.astype(np.min_scalar_type(count)).argsort(kind="stable")
    return np.split(order, np.bincount(owners, minlength=count).cumsum()[:-1])


def owners_of(rows: Any, sizes: Sequence[int]) -> np.ndarray:
    """The part that holds each of these rows."""
    return np.searchsorted(bounds_of(sizes)[1:], rows, side="right")


def leaves(kind: Any, tree: Any) -> list[Any]:
    """The objects of a ``kind`` in nested lists and tuples."""
    if isinstance(tree, list | tuple):
        return [leaf for branch in tree for leaf in leaves(kind, branch)]
    return [tree] if isinstance(tree, kind) else []


def with_leaves(kind: Any, tree: Any, others: Iterable[Any]) -> Any:
    """``tree`` with ``others`` in place of those."""
    others = iter(others)
    if not isinstance(tree, list | tuple):
        return next(others) if isinstance(tree, kind) else tree
    return getattr(tree, "_make", type(tree))([with_leaves(kind, part, others) for part in tree])


class _Blank:
    """Where a task's input, or a tensor, belongs."""


class _Value:
    """A task's result with arrays for its tensors, which Dask can measure, spill and send."""

    def __init__(self, value: Any) -> None:
        tensors = leaves(Tensor, value)
        self.arrays = [to_scipy(t) if t.is_sparse_csr else t.numpy() for t in tensors]
        self.rest = with_leaves(Tensor, value, [_Blank()] * len(tensors))

    def __sizeof__(self) -> int:
        return sum(map(sizeof, [*self.arrays, *leaves(object, self.rest)]))


def _opened(value: Any) -> Any:
    if not isinstance(value, _Value):
        return value
    tensors = (
        torch.from_numpy(np.require(a, requirements="W"))
        if isinstance(a, np.ndarray)
        else from_scipy(a)
        for a in value.arrays
    )
    return with_leaves(_Blank, value.rest, tensors)


def _call(function: Callable[..., Any], blanks: Any, *inputs: Any) -> _Value:
    # Dask runs as many tasks as there are cores.
    with default_modes(), one_thread() if torch.get_num_threads() > 1 else nullcontext():
        return _Value(function(*with_leaves(_Blank, blanks, map(_opened, inputs))))


def _given(value: Any) -> Any:
    return value


def _joined(join: Callable[[list[Any]], Any], pieces: list[tuple[Any, int, int]]) -> Any:
    return join([frame.iloc[start:stop] for frame, start, stop in pieces])


@contextmanager
def _submitting() -> Iterator[None]:
    with thread_limits():
        # Dask would have the model scattered, and it could then be lost with a worker.
        warnings.filterwarnings("ignore", "Sending large graph")
        yield
