"""The spellings of one word or key: stray spaces, letter case, bytes, and 7 as 7.0 or "007"."""

import re
import unicodedata
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

#: What people write for a value that they do not have, as ``folded`` gives it.
PLACEHOLDERS = frozenset(
    {"?", "??", "???", "-", "--", "---", ".", "\u2013", "\u2014", "\\n", "n/a", "n.a.", "na", "nan"}
    | {"nat", "<na>", "null", "none", "nil", "tbd", "unknown", "missing", "undefined", "no data"}
    | {"not available", "not applicable", "#n/a", "#value!", "#div/0!", "#ref!"}
)

_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b"))
_WHOLE = re.compile(r"(-?\d+)\.0+")


def as_text(value: Any) -> str:
    # One missing value turns a column of codes such as 7 into 7.0.
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def from_bytes(value: Any) -> Any:
    """Bytes as text, and anything else as it is."""
    if not isinstance(value, bytes):
        return value
    try:
        return value.decode()
    except UnicodeDecodeError:
        return value.decode("latin-1")


def trimmed(value: Any) -> str:
    """As text without stray spaces."""
    text = unicodedata.normalize("NFKC", as_text(from_bytes(value)))
    text = " ".join((text if text.isascii() else text.translate(_INVISIBLE)).split())
    return whole[1] if (whole := _WHOLE.fullmatch(text)) else text


def folded(value: Any) -> str:
    """Without letter case either."""
    return trimmed(value).casefold()


def unpadded(value: Any) -> str:
    """Without a code's leading zeros either."""
    text = folded(value)
    return text.lstrip("0") or "0" if text.isdigit() else text


def places_in(
    names: pd.Index, values: pd.Index, tidiers: tuple[Callable[[Any], str], ...]
) -> np.ndarray:
    """Each value's place among the distinct ``names``, or -1.

    A value that matches none as it is may match the only name that one of ``tidiers`` spells alike.
    """
    places = names.get_indexer(values)
    if names.dtype.kind in "iuf" and values.dtype.kind in "iuf":
        return places
    for tidy in tidiers:
        if not (is_lost := (places < 0) & ~values.isna()).any():
            break
        own = pd.Series(range(len(names)), [*map(tidy, names.tolist())])
        own = own[~own.index.duplicated(keep=False)]
        codes, lost = pd.factorize(values[is_lost])
        places[is_lost] = own.reindex([*map(tidy, lost.tolist())], fill_value=-1).to_numpy()[codes]
    return places


def usual_spellings(values: pd.Series, tidy: Callable[[Any], str]) -> dict[Any, Any]:
    """From each distinct value to the commonest of those that ``tidy`` spells alike.

    One without stray spaces comes first, and the order of the rows does not matter.
    """
    counts = values.value_counts(sort=False)
    ranked = sorted(
        zip(counts.index.tolist(), counts.tolist(), strict=True),
        key=lambda pair: (str(pair[0]) != str(pair[0]).strip(), -pair[1], repr(pair[0])),
    )
    usual: dict[str, Any] = {}
    return {value: usual.setdefault(tidy(value), value) for value, _ in ranked}
