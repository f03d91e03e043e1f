"""The pictures of a report and of an explanation."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib import pyplot

from dgl_bayes_gsl.diagnostics.phrases import called
from dgl_bayes_gsl.diagnostics.report import Report

# A longer name would leave no room for the bars.
_LONGEST_NAME = 40
_MAX_BARS, _LEAST_ROWS = 10, 5


def report_plot(report: Report, axes: Any) -> Any:
    axes = _checked(axes, 3)
    estimates = {
        f"expected {report.score_name}": report.expected_score,
        "graph's gain": report.graph_gain,
    }
    scores = [(name, value) for name, (value, _, _) in estimates.items()]
    title = "from labels unlike the rest" if report.labels_unlike_rest else "with 90 % intervals"
    _bars(axes[0], [*scores, *report._weakest().items()], f"Scores, {title}")
    for place, (_, low, high) in enumerate(estimates.values()):
        axes[0].patches[place].set_color("tab:orange")
        axes[0].hlines(place, low, high, color="black")
    _bars(axes[1], [*report.columns.items()][:_MAX_BARS], "Loss without each column")
    _bars(axes[2], [*report.relations.items()][:_MAX_BARS], "Loss without each relation")
    return axes


def contributions_plot(parts: dict[str, pd.Series], unit: str, axes: Any) -> Any:
    """The largest of each part, on axes of its own."""
    axes = _checked(axes, len(parts))
    for ax, (title, part) in zip(axes, parts.items(), strict=True):
        entries = sorted(part.items(), key=lambda entry: -abs(entry[1]))[:_MAX_BARS]
        _bars(ax, sorted(entries, key=lambda entry: -entry[1]), title)
        ax.set_xlabel(unit, parse_math=False, usetex=False)
    return axes


def _checked(axes: Any, count: int) -> Any:
    if axes is None:
        axes = pyplot.subplots(1, count, figsize=(4 * count, 3.6), layout="constrained")[1]
    if len(axes := np.ravel(axes)) != count:
        raise ValueError(f"axes must hold {count} axes, not {len(axes)}.")
    return axes


def _short(name: str) -> str:
    """Without its middle, since long names often differ at the end."""
    half = _LONGEST_NAME // 2
    return name if len(name) <= _LONGEST_NAME else f"{name[: half - 1]}…{name[-half:]}"


def _bars(ax: Any, entries: list[tuple[Any, float]], title: str) -> None:
    places = range(len(entries))
    values = [value for _, value in entries]
    ax.barh(places, values, color=["tab:red" if value < 0 else "tab:blue" for value in values])
    ax.set_yticks(
        places, [_short(called(name)) for name, _ in entries], parse_math=False, usetex=False
    )
    ax.set(title=title, ylim=(max(len(entries), _LEAST_ROWS) - 0.5, -0.5))
