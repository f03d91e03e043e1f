"""Look values up among partitions: keys by their hash, and rows by their number."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd

from dgl_bayes_gsl.data.keys import new_keys
from dgl_bayes_gsl.data.nodes import as_index, distinct, rows_or_gaps
from dgl_bayes_gsl.data.spelling import unpadded
from dgl_bayes_gsl.partitioned.parts import Parts, by_owner

#: From some values to the part that knows each.
Route = Callable[[pd.Index], np.ndarray]


@dataclass(frozen=True)
class KeyIndex:
    """A table's rows by their keys, in buckets. All spellings of a key fall into the same one."""

    buckets: Parts
    route: Route

    @classmethod
    def of(cls, keys: Parts, starts: np.ndarray, are_whole: bool, name: str) -> Self:
        """Each part of ``keys`` begins at a row among ``starts``. ``name`` is for errors."""
        route = partial(_bucket_of, are_whole, len(keys))
        calls = ((own, start, route, len(keys)) for own, start in zip(keys, starts, strict=False))
        pieces = Parts.run(_dealt, calls).exchanged(len(keys))
        buckets = Parts.run(pd.concat, ([own] for own in pieces)).kept()
        faulty = buckets.map(_faulty).compute()
        distinct(faulty[0].append(faulty[1:]), name)
        return cls(buckets, route)

    def rows(self, named: Parts, name: str) -> Parts:
        """The row of each key in each part, or -1."""
        return looked_up(named, self.route, partial(_rows_in, name), self.buckets)

    def rows_in_memory(self, named: pd.Index, name: str) -> np.ndarray:
        return self.rows(Parts.of([named]), name).compute()[0]

    def rows_as_spelled(self, keys: pd.Index) -> np.ndarray:
        """The same for keys that must match as they are."""
        return looked_up(Parts.of([keys]), self.route, _rows_as_spelled, self.buckets).compute()[0]

    def new_among(self, named: list[Parts]) -> Parts:
        """For each bucket, one spelling of each of these keys that it lacks."""
        count = len(self.buckets)
        dealt = (parts.map(_split, self.route, count).item(0).exchanged(count) for parts in named)
        return Parts.run(_new_in, zip(self.buckets, *dealt, strict=True))


def looked_up(
    wanted: Parts, route: Route, answer: Callable[[Any, pd.Index], np.ndarray], known: Parts
) -> Parts:
    """Send each distinct value to its part of ``known``, and bring back that part's ``answer``."""
    split = wanted.map(_split, route, len(known))
    questions = zip(known, split.item(0).exchanged(len(known)), strict=True)
    answers = Parts.run(_answers, ((answer, *pair) for pair in questions))
    return Parts.run(_in_order, zip(answers.exchanged(len(wanted)), split.item(1), strict=True))


def _bucket_of(are_whole: bool, count: int, keys: pd.Index) -> np.ndarray:
    """``are_whole`` says that the table's own keys are integers, which need no spelling."""
    if are_whole and keys.dtype.kind in "iu" and not keys.hasnans:
        codes = keys.to_numpy().astype(np.uint64)
    else:
        codes = np.array([*map(unpadded, keys.tolist())], object)
        if are_whole:
            numbers = (int(k) % 2**64 if k.removeprefix("-").isdecimal() else 0 for k in codes)
            codes = np.fromiter(numbers, np.uint64, len(codes))
    return (pd.util.hash_array(codes, categorize=False) % np.uint64(count)).astype(int)


def _dealt(keys: pd.Index, start: int, route: Route, count: int) -> list[pd.Series]:
    keys = as_index(keys)
    return [pd.Series(start + own, keys[own]) for own in by_owner(route(keys), count)]


def _faulty(bucket: pd.Series) -> pd.Index:
    return bucket.index[bucket.index.duplicated(keep=False) | bucket.index.isna()]


def _rows_in(name: str, bucket: pd.Series, named: pd.Index) -> np.ndarray:
    return np.append(bucket.to_numpy(), -1)[rows_or_gaps(named, bucket.index, name)]


def _rows_as_spelled(bucket: pd.Series, keys: pd.Index) -> np.ndarray:
    return np.append(bucket.to_numpy(), -1)[bucket.index.get_indexer(keys)]


def _new_in(bucket: pd.Series, *pieces: list[pd.Index]) -> pd.Index:
    named = _appended([piece for own in pieces for piece in own])
    named = named[_rows_in("graph", bucket, named) < 0]
    return as_index(new_keys(pd.Series(named), pd.Index([])))


def _split(values: Any, route: Route, count: int) -> tuple[list[pd.Index], np.ndarray]:
    """The distinct values for each part, and where each value's answer will stand among all."""
    codes, found = as_index(values).factorize(use_na_sentinel=False)
    groups, places = by_owner(route(found), count), np.empty(len(found), int)
    places[np.concatenate(groups)] = np.arange(len(found))
    return [found[own] for own in groups], places[codes]


def _answers(
    answer: Callable[[Any, pd.Index], np.ndarray], known: Any, questions: list[pd.Index]
) -> list[np.ndarray]:
    found = answer(known, _appended(questions))
    return np.split(found, np.cumsum([*map(len, questions)])[:-1])


def _in_order(answers: list[np.ndarray], places: np.ndarray) -> np.ndarray:
    return np.concatenate(answers)[places]


def _appended(pieces: list[pd.Index]) -> pd.Index:
    """An empty piece must not change the dtype."""
    pieces = [piece for piece in pieces if len(piece)] or pieces[:1]
    return pieces[0].append(pieces[1:])
