"""Refuse a file whose parts are missing, or that claims more than it holds."""

import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

# What reading raises where a part is missing or of another kind.
_WRONG_PARTS = LookupError, TypeError, AttributeError, ValueError, RuntimeError, ArithmeticError
_LARGEST_COUNT = 2**32
# A model is first built with today's defaults, which may be larger than those of its file.
_GROWTH, _SPARE_ENTRIES = 16, 2**26
# Any tensor counts as this many entries, so that a claim of endless small layers ends soon too.
_LEAST_ENTRIES = 2**13
_FACTORIES = torch.empty, torch.zeros, torch.ones, torch.full


class Refusal(ValueError):
    """Says more of a file than that it is damaged."""


@contextmanager
def refusing(path: object) -> Iterator[None]:
    """Blame the file at ``path`` for an error in taking up its contents."""
    try:
        yield
    except Refusal:
        raise
    except _WRONG_PARTS as error:
        raise Refusal(
            f"{path} is damaged ({type(error).__name__}: {error}). Save it again, or restore a "
            "copy."
        ) from error


def check_counts(record: Any) -> None:
    """Refuse a dataclass or named tuple if a field that is declared ``int`` holds no real size."""
    for kind in type(record).__mro__:
        for name, annotation in vars(kind).get("__annotations__", {}).items():
            if re.search(r"\bint\b", str(annotation)):
                for count in _leaves(getattr(record, name, None), int):
                    checked_count(name, count)


def checked_count(name: str, count: int) -> int:
    if abs(count) > _LARGEST_COUNT:
        raise ValueError(f"{name} cannot be {count:,}")
    return count


class SizedFor(TorchFunctionMode):
    """Within it, this thread builds no layers that are far too large for these ``states``."""

    def __init__(self, *states: Any) -> None:
        super().__init__()
        held = (max(part.numel(), _LEAST_ENTRIES) for part in _leaves(states, Tensor))
        self._left = _GROWTH * sum(held) + _SPARE_ENTRIES

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func in _FACTORIES and args:
            shape = args[0] if isinstance(args[0], tuple | list) else args
            self._left -= max(math.prod(map(int, shape)), _LEAST_ENTRIES)
            if self._left < 0:
                raise Refusal(
                    "The saved model is damaged: it claims layers far larger than its weights. "
                    "Save it again, or restore a copy."
                )
        return func(*args, **(kwargs or {}))


def _leaves(value: Any, kind: type) -> Iterator[Any]:
    if isinstance(value, kind):
        yield value
    elif isinstance(value, dict | list | tuple):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _leaves(part, kind)
