"""What a node's own edges are like: their number, and the mean and extremes of their columns."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from dgl_bayes_gsl.features.blocks.base import FeatureBlock
from dgl_bayes_gsl.features.steps import Step, as_means

if TYPE_CHECKING:
    from dgl_bayes_gsl.features.features import Features


def edge_blocks(features: "Features") -> Iterator[FeatureBlock]:
    for path in paths_of(features):
        last, relations, name = path[-1].final, relations_in(path), name_of(path)
        if len(path) == 1:
            parts = {"edge counts": last.summary.log_counts, "edge columns": last.summary.columns}
        elif last.is_dated:  # Without dates, ``path_blocks`` averages the same.
            sums = path[0].sums_before(None, last)
            parts = {"edge counts": sums[:, -1:].log1p(), "edge columns": as_means(sums)}
            parts = {f"earlier {what}": last.mean_over_edges(part) for what, part in parts.items()}
        else:
            continue
        for what, values in parts.items():
            names = (3 * path[0].names)[: values.shape[1] * what.endswith("columns")]
            yield FeatureBlock(f"{what} {name}", values, what, names, relations, len(path))


def paths_of(features: "Features") -> list[list[Step]]:
    steps = features.steps
    return [[steps[place] for place in path] for path in features.encoder.options.paths if steps]


def name_of(path: list[Step]) -> str:
    return ", then ".join(step.name for step in path)


def relations_in(path: list[Step]) -> tuple[str, ...]:
    """As seen from the node, the nearest first."""
    return tuple(step.relation for step in reversed(path))
