"""How long before a node's own date other things happened.

Unlike the dates themselves, such ages mean the same in the future as among the labelled nodes.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import torch.nn.functional as F
from torch import Tensor

from dgl_bayes_gsl.features.blocks.base import FeatureBlock
from dgl_bayes_gsl.features.blocks.edges import name_of, paths_of, relations_in
from dgl_bayes_gsl.features.steps import mean_along

if TYPE_CHECKING:
    from dgl_bayes_gsl.features.features import Features


def age_blocks(features: "Features") -> Iterator[FeatureBlock]:
    """A node's own date is the latest in its row."""

    def dates_in(table: str) -> tuple[list, Tensor]:
        return features.encoder.tables[table].dates(features.data.tables[table].columns)

    names, own = dates_in(next(iter(features.data.tables)))
    if not names:
        return
    now = own.amax(dim=1, keepdim=True)
    if len(names) > 1:
        yield FeatureBlock("own ages", _compressed(now - own), "ages", tuple(names))
    for path in paths_of(features):
        where, last = ("ages", (), relations_in(path), len(path)), path[-1].final
        names, dates = dates_in(path[0].source.name)
        means, share = mean_along(path, F.pad(dates, (0, 1), value=1)).split([len(names), 1], dim=1)
        ages = (now - means / share).where(share > 0, 0)
        for name, column in zip(names, ages.split(1, dim=1), strict=False):
            block = f"age of {name!r} {name_of(path)}"
            source = features.names_in(path[0].source.name, [name])
            yield FeatureBlock(block, _compressed(column), "ages", source, *where[2:])
        if len(path) == 1:
            ages = (now - last.summary.dates) * (last.summary.counts > 0)[:, None]
            yield FeatureBlock(f"ages of edges {name_of(path)}", _compressed(ages), *where)


def _compressed(years: Tensor) -> Tensor:
    """A logarithm beyond a year. What rounding leaves of equal dates is an age of 0."""
    return years.round(decimals=3).asinh()
