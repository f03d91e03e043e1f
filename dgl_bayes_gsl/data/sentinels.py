"""Refuse numbers such as -999 that stand for a missing target."""

import re

import numpy as np

_NINES = re.compile(r"-?9+(\.9*0?)?")
# Beside fewer distinct values, no range is known.
_LEAST_VALUES = 5
# Up to so many distinct values may be sentinels, and so many rows show how long the tail is.
_MOST_SENTINELS, _TAIL = 3, 10
# A sentinel is this many times as far out as any other value. On a logarithmic scale, its gap is
# also this many times the tail's mean excess, as one Pareto sample in a thousand has it.
_FAR = 10


def check_no_sentinel(values: np.ndarray, has_mask: bool) -> None:
    """``values`` are one column of targets. Under a mask of the user's, -1 is a value."""
    distinct, counts = np.unique(values, return_counts=True)
    is_suspect = np.zeros(len(distinct), bool)
    for place in {
        *range(len(distinct))[:_MOST_SENTINELS],
        *range(len(distinct))[-_MOST_SENTINELS:],
    }:
        is_suspect[place] = distinct[place] < 0 and _has_nines(distinct[place])
    rest = distinct[~is_suspect]
    if len(rest) < _LEAST_VALUES:
        return
    # A negative row of nines is hardly ever measured, so it need not lie as far out.
    span = rest[-1] - rest[0]
    is_apart = (rest[0] >= 0) | (distinct < rest[0] - span) | (distinct > rest[-1] + 3 * span)
    is_sentinel = (is_suspect & is_apart) | _are_far(distinct.astype(float), counts)
    # Whole numbers may well run on down to -1, so it must stand apart or be too common for that.
    has_gap = (rest[1:] % 1).any() or rest[1] > 1 or (rest[1] == 1 and len(rest) > 20)
    is_sentinel[0] |= (
        not has_mask and distinct[0] == -1 and rest[1] >= 0 and counts[0] > 1 and has_gap
    )
    if is_sentinel.any():
        value, others = distinct[is_sentinel][0], distinct[~is_sentinel]
        remedy = "pass a train_mask" if value == -1 else "give the targets in another unit"
        raise ValueError(
            f"targets holds {value:.10g} in {counts[is_sentinel][0]} rows, and otherwise runs from "
            f"{others[0]:.3g} to {others[-1]:.3g}. Use NaN if it stands for a missing value, or "
            f"{remedy} if it is real."
        )


def _are_far(distinct: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Flags for a few round or recurring values that no tail of the others would reach."""
    order = np.argsort(-np.abs(distinct - np.median(distinct)))
    is_far = np.zeros(len(distinct), bool)
    for number in range(1, min(_MOST_SENTINELS, len(distinct) - _LEAST_VALUES) + 1):
        last, others = order[number - 1], order[number:]
        if counts[last] == 1 and distinct[last] % 0.25 and not _has_nines(distinct[last]):
            break
        rest = np.repeat(distinct[others], counts[others])
        sizes = np.abs(rest - (centre := np.median(rest)))
        tail = np.log(np.sort(sizes[sizes > 0])[-_TAIL - 1 :])
        gap = np.log(abs(distinct[last] - centre) or 1e-300) - tail[-1]
        if gap > max(np.log(_FAR), _FAR * (tail[1:] - tail[0]).mean()):
            is_far[order[:number]] = True
    return is_far


def _has_nines(value: float) -> bool:
    return abs(value) >= 9 and bool(_NINES.fullmatch(str(round(float(value), 4))))
