"""One input as the members read it: blocks of features, and a graph with a matrix for networks."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, TypeVar

import scipy
import torch
from torch import Tensor

from dgl_bayes_gsl.data import Graph
from dgl_bayes_gsl.data.graph_data import GraphData
from dgl_bayes_gsl.data.positions import roles
from dgl_bayes_gsl.features.blocks import BLOCKS, FeatureBlock, KnownLabels
from dgl_bayes_gsl.features.blocks.paths import table_blocks
from dgl_bayes_gsl.features.dense import Dense
from dgl_bayes_gsl.features.groups import Group, paired
from dgl_bayes_gsl.features.steps import Rows, Step
from dgl_bayes_gsl.nn.hop import degrees_of, normalised
from dgl_bayes_gsl.ops.sparse import as_scipy, compress, from_scipy, take_rows

if TYPE_CHECKING:
    from dgl_bayes_gsl.features.encoder import FeatureEncoder

Result = TypeVar("Result")


@dataclass(frozen=True, eq=False)
class Features:
    """Each part is computed when it is first needed. In every table the fitted nodes come first.

    Attributes:
        data: With encoded columns.
        graph: Between the nodes of all tables, merged and without self-loops.
        origins: Each node's id in the fit, or -1. It is None if this is another graph.
        order: The user's row of each node, through all tables.
        reads_relations: Whether ``graph`` is the given one, and not a stand-in for it.
        candidates: The edges that a graph learner may add, unless it is to look for them.
    """

    encoder: "FeatureEncoder"
    data: GraphData
    graph: Graph
    origins: Tensor | None
    order: Tensor
    reads_relations: bool = True
    candidates: Graph | None = None
    # What does not depend on the graph, and the blocks, which do.
    _shared: dict[Any, Any] = field(default_factory=dict)
    _blocks: dict[Any, list[FeatureBlock]] = field(default_factory=dict)
    # What ``completed`` was given, if that is to be kept.
    _states: dict[Any, Tensor] | None = None

    @property
    def count(self) -> int:
        """The number of nodes in the table to predict."""
        return self.data.target.nodes.count

    @property
    def has_graph(self) -> bool:
        return self.graph.origin is not None

    @property
    def has_columns(self) -> bool:
        return any(table.width for table in self.encoder.tables.values())

    @property
    def is_dated(self) -> bool:
        return self.data.target.time is not None

    @cached_property
    def places(self) -> Tensor:
        """The node in each of the user's rows, through all tables."""
        return self.order.argsort()

    def in_users_order(self, values: Tensor) -> Tensor:
        """Rows for the nodes to predict, or for all nodes, as the user ordered those."""
        return take_rows(values, self.places[: len(values)])

    def on(self, graph: Graph) -> Self:
        """The same columns on another graph, which ties nothing to the fitted nodes."""
        _ = self.matrix  # It may hold positions, which need the fitted graph.
        return replace(self, graph=graph, origins=None, reads_relations=False, _blocks={})

    def on_graph_of(self, learn: Callable[["Features"], Graph]) -> Self:
        """On the graph that ``learn`` makes of these. It runs once, as a fit has one such graph."""
        return self.shared(Graph, lambda: self.on(learn(self)))

    def shared(self, key: Any, compute: Callable[[], Result]) -> Result:
        """Something that is computed once for this input, whichever graph stands in for its own."""
        if key not in self._shared:
            self._shared[key] = compute()
        return self._shared[key]

    @cached_property
    def without_graph(self) -> Self:
        return self.on(replace(self.graph.where(self.graph.src[:0]), origin=None))

    @cached_property
    def unrecognised(self) -> Self:
        """As if this were another graph than the fitted one."""
        return replace(self, origins=None)

    def blocks(self, labels: KnownLabels | None = None) -> dict[str, FeatureBlock]:
        """By name, with any that are made from these ``labels`` of fitted nodes."""
        found = []
        for name in self.encoder.options.kinds:
            kind = BLOCKS[name]
            if kind.suits(self, labels):
                key = name, kind.reads_labels and labels is not None and labels.digest
                if key not in self._blocks:
                    self._blocks[key] = kind.blocks(self, labels)
                found += self._blocks[key]
        return {block.name: block for block in found}

    def groups(self, table: str | None = None) -> list[tuple[Group, Dense]]:
        """The dense features of a table, by default of the one to predict."""
        table = next(iter(self.data.tables)) if table is None else table
        matrix, groups = self.data.tables[table].columns, self.encoder.groups[table]
        return self.shared(table, lambda: [(group, group.encode(matrix)) for group in groups])

    def names_in(self, table: str, names: Iterable[Any]) -> tuple[Any, ...]:
        """What reports call these columns of a table."""
        return paired(None if table == next(iter(self.data.tables)) else table, names)

    def passed_on(self, table: str) -> list[FeatureBlock]:
        """What each row of a table passes on along a path."""
        return self.shared((table, Step), lambda: list(table_blocks(self, table)))

    @property
    def steps(self) -> list[Step]:
        """Along and against each relation and each type of edge."""
        if not self.reads_relations:
            return []
        relations = self.encoder.relations
        return self.shared(Step, lambda: [step for key in relations for step in self._steps(key)])

    @cached_property
    def positions(self) -> Tensor | None:
        """Every node's place in the fitted graph, followed by the columns for its degrees."""
        nodes = self.encoder.nodes
        if self.origins is None or nodes.positions is None:
            return None
        return nodes.positions.placed(self.graph, self.origins, self.roles, nodes.position_reach)

    @cached_property
    def degrees(self) -> Tensor:
        """``(2, N)``: the weights that leave each node of ``graph``, and those that reach it."""
        return degrees_of(self.graph)

    @cached_property
    def unit(self) -> Tensor:
        """The weight of a typical edge."""
        return self.graph.weight.median().nan_to_num(1)

    @cached_property
    def roles(self) -> Tensor:
        """The columns that describe every node's degree, and those of the nodes around it."""
        graph = self.graph.with_weight(self.graph.weight / self.unit)
        return roles(graph, self.degrees[1] / self.unit)

    def walk(self, norm: str, is_lazy: bool = False) -> Graph:
        """``graph`` with its weights divided by the degrees, and with self-loops if it is lazy."""
        graph = self.graph.with_self_loops() if is_lazy else self.graph
        return normalised(graph, norm, self.degrees + is_lazy)

    def labelled(self, labels: KnownLabels) -> tuple[Tensor, Tensor]:
        """The nodes that have one of these ``labels``, and its place among them."""
        assert self.origins is not None
        places = labels.places_of(self.origins[: self.count])
        nodes = (places >= 0).nonzero()[:, 0]
        return nodes, places[nodes]

    def n_labelled(self, labels: KnownLabels) -> int:
        return self.shared((int, labels.digest), lambda: len(self.labelled(labels)[0]))

    def completed(self, name: Any, state: Tensor) -> Tensor:
        """``state`` as it is. In an ``Excerpt``, it gets what has come from beyond the part's edge.

        A block that walks far passes its state through this before its last step.
        """
        if self._states is not None:
            self._states[name] = state
        return state

    @property
    def whole(self) -> "Features":
        """The input of which this is a part. It is all of it, unless this is an ``Excerpt``."""
        return self

    @property
    def matrix(self) -> Tensor:
        """For networks: a row for each node of ``graph``, with its columns or else its position."""

        def compute() -> Tensor:
            matrix = None if self.has_columns else self.positions
            parts = [table.columns for table in self.data.tables.values()]
            return block_diagonal(parts) if matrix is None else matrix

        return self.shared(Tensor, compute)

    @cached_property
    def edge_columns(self) -> tuple[Graph, Tensor] | None:
        """The edges as they are listed, with their relations and columns, if they have any."""
        encoders = self.encoder.relations
        if len(encoders) < 2 and not any(encoder.groups for encoder in encoders.values()):
            return None
        parts = [encoder.dense_columns(self.data.relations[k]) for k, encoder in encoders.items()]
        if len(parts) > 1:
            parts = [torch.nn.functional.pad(part, (1, 0), value=1) for part in parts]
        return self.data.edges, torch.block_diag(*parts)

    def _steps(self, key: Any) -> list[Step]:
        tables, spans = self.data.tables, self.data.spans
        rows = [Rows(name, tables[name].nodes.count, tables[name].time) for name in key[::2]]
        starts = [spans[name].start for name in key[::2]]
        encoder, relation = self.encoder.relations[key], self.data.relations[key]
        names = paired(
            encoder.name,
            (
                n
                for g in encoder.groups
                for n in g.names(min(encoder.directions, g.encoder.n_directions))
            ),
        )
        kinds = {} if self.data.is_linked else {f"{encoder.name} ({t})": t for t in encoder.types}
        return [
            replace(
                step,
                names=names[: step.columns.shape[1]],
                kind=kinds.get(step.relation, "" if kinds else encoder.name),
            )
            for step in encoder.steps(relation, rows, starts, self.is_dated)
        ]


def block_diagonal(parts: list[Tensor]) -> Tensor:
    """Dense or CSR matrices as one, in which each keeps rows and columns of its own."""
    if len(parts) == 1:
        return parts[0]
    matrix = scipy.sparse.block_diag([*map(as_scipy, parts)], "csr")
    return compress(from_scipy(matrix)) if matrix.shape[1] else torch.zeros(matrix.shape)
