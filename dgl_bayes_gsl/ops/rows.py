"""Functions of a matrix's rows, which are written once for rows in memory and for partitions."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])


class Partitioned(ABC):
    """A tensor whose rows lie in several parts. It takes those of torch's operations that keep
    each row to itself, and the functions that are marked below."""

    @staticmethod
    @abstractmethod
    def by_rows(function: Callable[..., Any], *arguments: Any) -> Any:
        """The results for all parts, with tensors that are partitioned too."""

    @staticmethod
    @abstractmethod
    def summed(function: Callable[..., Any], *arguments: Any) -> Any:
        """The sum of the results for all parts."""


def by_rows(function: Function) -> Function:
    """Mark a function in whose results each row depends on that row of the arguments alone."""
    return _dispatching(function, "by_rows")


def summed(function: Function) -> Function:
    """Mark a function whose result for all rows is the sum of its results for their parts."""
    return _dispatching(function, "summed")


def _dispatching(function: Function, how: str) -> Function:
    @functools.wraps(function)
    def wrapped(*arguments: Any) -> Any:
        for argument in arguments:
            if isinstance(argument, Partitioned):
                return getattr(argument, how)(wrapped, *arguments)
        return function(*arguments)

    return cast(Function, wrapped)


@summed
def n_true(flags: Any) -> int:
    return int(flags.sum())
