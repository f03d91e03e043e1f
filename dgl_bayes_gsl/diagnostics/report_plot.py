"""The picture of a report."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib import pyplot

# A longer name would leave no room for the bars.
_LONGEST_NAME = 40


def plot(
    estimates: Mapping[str, tuple[float, float, float]],
    by_class: Mapping[Any, float],
    shares: Mapping[str, Mapping[str, float]],
    is_doubtful: bool,
    axes: Any,
) -> Any:
    if axes is None:
        axes = pyplot.subplots(1, 1 + len(shares), figsize=(12, 3.6), layout="constrained")[1]
    if len(axes := np.ravel(axes)) != 1 + len(shares):
        raise ValueError(f"axes must hold {1 + len(shares)} axes, not {len(axes)}.")
    scores = [(name, value) for name, (value, _, _) in estimates.items()]
    title = "Scores, from labels unlike the rest" if is_doubtful else "Scores, with 90 % intervals"
    _bars(axes[0], scores + list(by_class.items()), title)
    for place, (_, low, high) in enumerate(estimates.values()):
        axes[0].patches[place].set_color("tab:orange")
        axes[0].hlines(place, low, high, color="black")
    for ax, (name, parts) in zip(axes[1:], shares.items(), strict=True):
        _bars(ax, sorted(parts.items(), key=lambda part: -part[1]), name)
    return axes


def _short(name: str) -> str:
    """Without its middle, since long names often differ at the end."""
    half = _LONGEST_NAME // 2
    return name if len(name) <= _LONGEST_NAME else f"{name[: half - 1]}…{name[-half:]}"


def _bars(ax: Any, entries: list[tuple[Any, float]], title: str) -> None:
    places = range(len(entries))
    ax.barh(places, [value for _, value in entries])
    ax.set_yticks(
        places, [_short(str(name)) for name, _ in entries], parse_math=False, usetex=False
    )
    ax.set(title=title)
    ax.invert_yaxis()
