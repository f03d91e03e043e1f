"""The means of other rows' features along paths of one or two steps."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import TYPE_CHECKING, Any

import torch
import torch.nn.functional as F
from torch import Tensor

from dgl_bayes_gsl.features.blocks.base import BlockOptions, FeatureBlock
from dgl_bayes_gsl.features.blocks.edges import (
    name_of,
    paths_of,
    relations_in,
)
from dgl_bayes_gsl.features.steps import Step, mean_along
from dgl_bayes_gsl.ops.rows import n_true

if TYPE_CHECKING:
    from dgl_bayes_gsl.features.features import Features

# Paths of two steps are as many as the relations squared, so only the commonest are followed.
_MAX_LONG_PATHS, _LEAST_REACH = 16, 0.05
# All blocks along paths share this many columns, or this many entries if that is fewer.
_MAX_COLUMNS, _MAX_ENTRIES = 2048, 2**28


def choose_paths(features: "Features") -> BlockOptions:
    """The options with every step into the predicted table, and the commonest pairs of steps."""
    steps, options = features.steps, features.encoder.options
    target = next(iter(features.data.tables))
    into = [i for i, step in enumerate(steps) if step.target.name == target]
    lasts = [i for i in into if n_true(steps[i].summary.counts > 0)]
    reach = {
        (i, j): _reach(first, steps[j])
        for j in lasts
        for i, first in enumerate(steps)
        if first.target.name == steps[j].source.name
    }
    least = _LEAST_REACH * features.count
    pairs = sorted((pair for pair in reach if reach[pair] > least), key=lambda pair: -reach[pair])
    paths = [[j] for j in lasts] + [[*pair] for pair in pairs[:_MAX_LONG_PATHS]]
    n_blocks = sum(len(features.passed_on(steps[path[0]].source.name)) for path in paths)
    width = min(_MAX_COLUMNS, _MAX_ENTRIES // features.count) // max(n_blocks, 1)
    return replace(options, paths=paths, path_width=min(options.path_width, max(width, 1)))


def path_blocks(features: "Features") -> Iterator[FeatureBlock]:
    for path in paths_of(features):
        sources = features.passed_on(path[0].source.name)
        windows: dict[str, int | None] = {"": None}
        if len(path) > 1 and path[0].source.time is not None:
            windows["recent "] = features.encoder.options.recent_rows
        for source, (prefix, latest) in product(sources, windows.items()):
            yield replace(
                source,
                name=f"{prefix}{source.name} {name_of(path)}",
                values=mean_along(path, source.values, latest),
                path=relations_in(path),
                hops=source.hops + len(path),
            )


def table_blocks(features: "Features", table: str) -> Iterator[FeatureBlock]:
    """A table's columns, and what its rows' own edges are like."""
    width = features.encoder.options.path_width
    for group, dense in features.groups(table):
        ranks, directions = _folded(dense.ranks, width), dense.directions[:, :width]
        name, values = f"mean features{group.suffix}", torch.cat([ranks, directions], dim=1)
        names, n_directions = group.names(directions.shape[1]), directions.shape[1]
        columns = _unless_folded(features.names_in(table, names), values)
        yield FeatureBlock(name, values, f"{name} in {table}", columns, n_directions=n_directions)
    steps = [step.causal for step in features.steps if step.target.name == table]
    summaries = {
        "mean edge counts": [step.summary.log_counts[:, :1] for step in steps],
        "mean edge columns": [step.summary.columns for step in steps],
    }
    for name, parts in summaries.items():
        if any(part.shape[1] for part in parts):
            values = _folded(torch.cat(parts, dim=1), width)
            names = tuple(n for step in steps for n in 3 * step.names if name.endswith("columns"))
            columns = _unless_folded(names, values)
            yield FeatureBlock(name, values, f"{name} in {table}", columns, hops=1)


def _unless_folded(names: tuple[Any, ...], values: Tensor) -> tuple[Any, ...]:
    return names if len(names) <= values.shape[1] else (None,) * values.shape[1]


def _reach(first: Step, last: Step) -> int:
    """The number of nodes at which some path of these two steps ends."""
    return n_true(last.matrix @ first.summary.counts[:, None].float() > 0)


def _folded(values: Tensor, width: int) -> Tensor:
    """At most ``width`` columns, as in feature hashing: the further ones are added to the first."""
    if values.shape[1] <= width:
        return values
    return F.pad(values, (0, -values.shape[1] % width)).unflatten(1, (-1, width)).sum(dim=1)
