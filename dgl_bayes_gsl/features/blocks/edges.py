"""What a node's own edges are like: their number, and the mean and extremes of their columns."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import torch
import torch.nn.functional as F
from torch import Tensor

from dgl_bayes_gsl.features.blocks.base import FeatureBlock
from dgl_bayes_gsl.features.steps import Step

if TYPE_CHECKING:
    from dgl_bayes_gsl.features.features import Features


def edge_blocks(features: "Features") -> Iterator[FeatureBlock]:
    for path in paths_of(features):
        last, relations, name = path[-1].final, relations_in(path), name_of(path)
        if len(path) == 1:
            parts = {
                "edge counts": edge_counts(last),
                "edge columns": edge_statistics(last, last.columns),
            }
        elif last.known is not None:  # Without dates, ``path_blocks`` averages the same.
            ones = F.pad(path[0].columns, (0, 1), value=1)
            sums = path[0].sums_before(ones, torch.arange(len(ones)), last)
            means = sums[:, :-1] / sums[:, -1:].where(sums[:, -1:] > 0, 1)
            parts = {"edge counts": sums[:, -1:].log1p(), "edge columns": means}
            parts = {f"earlier {what}": last.mean_over_edges(part) for what, part in parts.items()}
        else:
            continue
        for what, values in parts.items():
            names = (3 * path[0].names)[: values.shape[1] * what.endswith("columns")]
            yield FeatureBlock(f"{what} {name}", values, what, names, relations, len(path))


def edge_counts(step: Step) -> Tensor:
    """The logarithms of a target's edges, its distinct neighbours and their total weight."""
    size, pairs = step.target.size, (step.src * step.target.size + step.dst).unique()
    total = step.weight.new_zeros(size).index_add(0, step.dst, step.weight)
    counts = step.counts.float(), (pairs % size).bincount(minlength=size).float(), total
    return torch.stack(counts, dim=1).log1p()


def edge_statistics(step: Step, columns: Tensor) -> Tensor:
    """Of each target, the mean, the least and the greatest of each column, or 0 without edges."""
    empty = columns.new_zeros(step.target.size, columns.shape[1])
    if not columns.numel():
        return empty.repeat(1, 3)
    rows = step.dst[:, None].expand_as(columns)
    extremes = (
        empty.scatter_reduce(0, rows, columns, how, include_self=False) for how in ("amin", "amax")
    )
    return torch.cat([step.mean_over_edges(columns), *extremes], dim=1)


def paths_of(features: "Features") -> list[list[Step]]:
    steps = features.steps
    return [[steps[place] for place in path] for path in features.encoder.options.paths if steps]


def name_of(path: list[Step]) -> str:
    return ", then ".join(step.name for step in path)


def relations_in(path: list[Step]) -> tuple[str, ...]:
    """As seen from the node, the nearest first."""
    return tuple(step.relation for step in reversed(path))
