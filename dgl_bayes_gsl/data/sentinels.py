"""Refuse numbers such as -999 that stand for a missing target."""

import re

import numpy as np

_NINES = re.compile(r"-?9{2,}(\.9*0?)?|-9\.0|-?(32767|32768|65535|2147483647|2147483648)\.0")
# Beside fewer distinct values, no range is known.
_LEAST_VALUES = 5


def check_no_sentinel(values: np.ndarray, has_mask: bool) -> None:
    """``values`` are one column of targets. Under a mask of the user's, -1 is a value."""
    distinct, counts = np.unique(values, return_counts=True)
    is_suspect = np.zeros(len(distinct), bool)
    for place in {*range(len(distinct))[:3], *range(len(distinct))[-3:]}:
        is_suspect[place] = bool(_NINES.fullmatch(str(round(float(distinct[place]), 4))))
    rest = distinct[~is_suspect]
    if len(rest) < _LEAST_VALUES:
        return
    span = rest[-1] - rest[0]
    is_only_negative = (distinct < 0) & (rest[0] >= 0)
    is_far = (distinct < rest[0] - span) | (distinct > rest[-1] + 3 * span)
    is_sentinel = is_suspect & (is_far | is_only_negative)
    # Whole numbers may well run on down to -1, so it must stand apart or be too common for that.
    is_apart = (rest[1:] % 1).any() or rest[1] > 1 or (rest[1] == 1 and len(rest) > 20)
    is_sentinel[0] |= (
        not has_mask and distinct[0] == -1 and rest[1] >= 0 and counts[0] > 1 and is_apart
    )
    if is_sentinel.any():
        value, others = distinct[is_sentinel][0], distinct[~is_sentinel]
        remedy = "pass a train_mask" if value == -1 else "give the targets in another unit"
        raise ValueError(
            f"targets holds {value:.10g} in {counts[is_sentinel][0]} rows, and otherwise runs from "
            f"{others[0]:.3g} to {others[-1]:.3g}. Use NaN if it stands for a missing value, or "
            f"{remedy} if it is real."
        )
