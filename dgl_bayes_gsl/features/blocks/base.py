"""What a block of features is, and what a kind of block needs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from dgl_bayes_gsl.io.checkpoint import digest
from dgl_bayes_gsl.ops.rows import by_rows

if TYPE_CHECKING:
    from dgl_bayes_gsl.features.features import Features


@dataclass(frozen=True, eq=False)
class FeatureBlock:
    """A matrix with a row for each node to predict, and where it came from.

    Attributes:
        name: A saved model knows the block by it, so a changed formula needs a new name.
        family: Blocks of one family are expected to be about equally useful.
        columns: For each of its first columns, the user's column that it was made from. Those of
            other tables and of edges go by a pair of names, ``MIXED`` stands for many of the
            node's own, and None for many others.
        path: The relations that were followed. It is empty if ``hops`` went along any edge.
        hops: How far from the node it looks.
        n_directions: How many of its last columns are directions in order of importance.
        is_derived: Whether it only rescales a part of another block, which gains trees nothing.
        is_transductive: Whether it has a meaning only in the graph of the fit.
    """

    name: str
    values: Tensor
    family: str = ""
    columns: tuple[Any, ...] = ()
    path: tuple[str, ...] = ()
    hops: int = 0
    n_directions: int = 0
    is_derived: bool = False
    is_transductive: bool = False

    def leading(self, count: int) -> Tensor:
        """Its values with at most ``count`` directions."""
        return self.values[:, : self.values.shape[1] - self.n_directions + count]

    @cached_property
    def centre(self) -> Tensor:
        return self.values.mean(dim=0)

    @cached_property
    def spread(self) -> float:
        """The root mean square distance of a row from the ``centre``."""
        return float((self.values - self.centre).norm()) / len(self.values) ** 0.5


@dataclass(frozen=True, eq=False)
class KnownLabels:
    """Fitted nodes in a random order, and their labels as centred numbers of variance 1."""

    ids: Tensor
    targets: Tensor

    @by_rows
    def places_of(self, origins: Tensor) -> Tensor:
        """The place among these labels of each of those fitted nodes, or -1."""
        return self._places[origins.clamp(max=len(self._places) - 1)]

    @cached_property
    def digest(self) -> str:
        return digest([self.ids, self.targets])

    @cached_property
    def _places(self) -> Tensor:
        """By id, and then a last -1 for all other ids, and for -1 itself."""
        places = torch.full((int(self.ids.max()) + 2,), -1)
        return places.index_copy(0, self.ids, torch.arange(len(self.ids)))


@dataclass(frozen=True)
class BlockOptions:
    """Which blocks there are. A saved model holds these.

    Attributes:
        kinds: Keys of ``BLOCKS``.
        paths: One or two steps into the table to predict, by their places in ``Features.steps``.
        path_width: The most columns that one block along a path has.
    """

    kinds: list[str]
    paths: list[list[int]] = field(default_factory=list)
    path_width: int = 64
    smoothing_hops: tuple[int, ...] = 1, 2, 4, 8, 16
    # Of embedded features, so many directions are smoothed.
    smoothed_directions: int = 128
    # Fewer of them are topics, which few labels can tell apart: after so many hops, so many.
    topics: tuple[tuple[int, int], ...] = (0, 8), (0, 32), (2, 24), (4, 8), (4, 64), (8, 24)
    plain_topics: int = 32
    position_widths: tuple[int, ...] = 4, 16, 128
    label_hops: tuple[int, ...] = 1, 2, 4, 8
    # With more folds, a label could be read off from its absence in its neighbours' blocks.
    label_folds: int = 3
    directed_hops: int = 6
    # What is recent in a dated table: so many rows.
    recent_rows: int = 10


class BlockKind(NamedTuple):
    """A function that makes blocks, and what it needs.

    Attributes:
        make: Takes the ``Features`` and, if it ``reads_labels``, the ``KnownLabels``.
        is_transductive: Whether it needs the fitted nodes.
        respects_time: Whether nothing dated after a node can reach that node's row.
        by_partition: Whether it reads the edges through the sparse product alone, as Dask needs.
    """

    make: Callable[..., Iterator[FeatureBlock]]
    needs_graph: bool = True
    is_transductive: bool = False
    reads_labels: bool = False
    respects_time: bool = False
    by_partition: bool = False

    def suits(self, features: "Features", labels: KnownLabels | None) -> bool:
        return (
            (features.has_graph or not self.needs_graph)
            and (features.origins is not None or not self.is_transductive)
            and (self.respects_time or not features.is_dated)
            and (not self.reads_labels or (labels is not None and len(labels.ids) > 0))
        )

    def blocks(self, features: "Features", labels: KnownLabels | None) -> list[FeatureBlock]:
        made = self.make(features, labels) if self.reads_labels else self.make(features)
        flag = self.is_transductive
        return [replace(b, is_transductive=flag) for b in made if b.values.shape[1]]
