"""The user's names and some figures, as parts of sentences."""

from collections.abc import Iterable
from typing import Any


def called(name: Any, quote: str = "") -> str:
    """A column, a node or a relation. A pair is a name within a table."""
    is_pair = isinstance(name, tuple) and len(name) == 2
    return f"{quote}{name[1]}{quote} (in {name[0]})" if is_pair else f"{quote}{name!s}{quote}"


def quoted(name: Any) -> str:
    """The same within a sentence, where a name such as "in" could pass for one of its words."""
    return called(name, '"')


def listed(parts: Iterable[str]) -> str:
    *firsts, last = parts
    return f"{', '.join(firsts)} and {last}" if firsts else last


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def percent(share: float) -> str:
    return f"{100 * share:z.0f} %"


def number(value: Any, digits: int = 4) -> str:
    """With so many digits or more, and no exponent where one can do without."""
    if not isinstance(value, float):
        return str(value)
    return f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e15 else f"{value:.{digits}g}"
