"""One input as the members read it: blocks of features, and a graph with a matrix for networks."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar

import scipy
import torch
from torch import Tensor

from dgl_bayes_gsl.data import Graph
from dgl_bayes_gsl.data.graph_data import GraphData
from dgl_bayes_gsl.data.positions import placed, roles
from dgl_bayes_gsl.features.blocks import BLOCKS, FeatureBlock, KnownLabels
from dgl_bayes_gsl.features.blocks.paths import table_blocks
from dgl_bayes_gsl.features.cache import Cache
from dgl_bayes_gsl.features.dense import Dense
from dgl_bayes_gsl.features.groups import Group, paired
from dgl_bayes_gsl.features.steps import Rows, Step
from dgl_bayes_gsl.features.walks import Walks
from dgl_bayes_gsl.nn.hop import degrees_of
from dgl_bayes_gsl.ops.product import Product, SparseMatrix
from dgl_bayes_gsl.ops.rows import by_rows, n_true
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
    _shared: Cache = field(default_factory=Cache)
    _blocks: Cache = field(default_factory=Cache)
    # What ``completed`` was given, if that is to be kept.
    _states: dict[Any, Tensor] | None = None

    #: Whether ``graph`` holds the edges. Otherwise they lie in partitions.
    is_in_memory: ClassVar[bool] = True

    @property
    def count(self) -> int:
        """The number of nodes in the table to predict."""
        return self.data.target.nodes.count

    @property
    def has_graph(self) -> bool:
        return self.graph.origin is not None

    @property
    def has_edges(self) -> bool:
        return self.graph.n_edges > 0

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
        return replace(self, graph=graph, origins=None, reads_relations=False, _blocks=Cache())

    def on_graph_of(self, learn: Callable[["Features"], Graph]) -> Self:
        """On the graph that ``learn`` makes of these. It runs once, as a fit has one such graph."""
        return self.shared(Graph, lambda: self.on(learn(self)))

    def shared(self, key: Any, compute: Callable[[], Result]) -> Result:
        """Something that is computed once for this input, whichever graph stands in for its own."""
        return self._shared.get(key, compute)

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
            if BLOCKS[name].suits(self, labels):
                key = self.key_of(name, labels)
                found += self._blocks.get(key, partial(self.make_blocks, name, labels))
        return {block.name: block for block in found}

    @staticmethod
    def key_of(kind: str, labels: KnownLabels | None) -> tuple[str, Any]:
        """It is the same wherever the blocks of this ``kind`` are."""
        return kind, BLOCKS[kind].reads_labels and labels is not None and labels.digest

    def groups(self, table: str | None = None) -> list[tuple[Group, Dense]]:
        """The dense features of a table, by default of the one to predict."""
        table = next(iter(self.data.tables)) if table is None else table
        matrix, groups = self.data.tables[table].columns, self.encoder.groups[table]
        return self.shared(table, lambda: [(g, self.kept(g.encode(matrix))) for g in groups])

    @property
    def first_group(self) -> Group:
        """Of the table to predict. It holds the narrow columns, if there are any."""
        return next(iter(self.encoder.groups.values()))[0]

    def names_in(self, table: str, names: Iterable[Any]) -> tuple[Any, ...]:
        """What reports call these columns of a table."""
        return paired(None if table == next(iter(self.data.tables)) else table, names)

    def passed_on(self, table: str) -> list[FeatureBlock]:
        """What each row of a table passes on along a path."""
        key = table, self.encoder.options.path_width
        return self.shared(key, lambda: list(table_blocks(self, table)))

    @property
    def steps(self) -> list[Step]:
        """Along and against each relation and each type of edge."""
        if not self.reads_relations:
            return []
        relations = self.encoder.relations
        return self.shared(Step, lambda: [step for key in relations for step in self._steps(key)])

    @cached_property
    def positions(self) -> Tensor | None:
        """Every node's place in the fitted graph."""
        nodes = self.encoder.nodes
        if self.origins is None or nodes.positions is None:
            return None
        is_new, start = self.origins < 0, self._fitted_rows(nodes.positions.coordinates)
        reach, sums = nodes.position_reach * bool(n_true(is_new)), self.adjacency.__matmul__
        return placed(start, is_new, sums, reach)

    @cached_property
    def adjacency(self) -> Product:
        graph = self.graph
        return SparseMatrix.of(graph.dst, graph.src, graph.weight, graph.n_nodes)

    @cached_property
    def degrees(self) -> Tensor:
        """``(N, 2)``: the weights that leave each node of ``graph``, and those that reach it."""
        return degrees_of(self.graph.with_weight(self.graph.weight.double())).T.float()

    @cached_property
    def walks(self) -> Walks:
        return Walks(self.adjacency, self.degrees[:, 0], self.degrees[:, 1])

    @cached_property
    def unit(self) -> Tensor:
        """The weight of a typical edge."""
        return self.graph.weight.median().nan_to_num(1)

    @cached_property
    def roles(self) -> Tensor:
        """The columns that describe every node's degree, and those of the nodes around it."""
        degree = self.degrees[:, 1:] / self.unit
        return self.kept(roles(lambda state: self.adjacency @ state / self.unit, degree))

    @cached_property
    def edge_counts(self) -> Tensor:
        """Of each node to predict. With dates, only the edges that it has at its own date count."""
        if not (self.is_dated and self.steps):
            return self._neighbour_counts()
        target = next(iter(self.data.tables))
        counts = [step.final.summary.counts for step in self.steps if step.target.name == target]
        return sum(counts[1:], counts[0]) if counts else 0 * self._neighbour_counts()

    def newcomers(self, nodes: Tensor) -> tuple[int, float]:
        """How many of these nodes the fit lacked, and the median of their ``edge_counts``."""
        new = nodes if self.origins is None else nodes[self.origins[nodes] < 0]
        return len(new), float(self.edge_counts[new].float().median())

    @cached_property
    def has_fitted_rows(self) -> bool:
        """Whether the fitted nodes' columns are as they were."""
        return self.encoder.nodes.has_same_rows(self.data.target.columns, self.origins)

    @property
    def typical(self) -> Tensor:
        """Nodes that are a random sample of those to predict."""
        return torch.arange(self.count)

    def of_target(self, values: Tensor) -> Tensor:
        """Of a row for each node of ``graph``, those of the nodes to predict."""
        return values[: self.count]

    def at_all_nodes(self, values: Tensor) -> Tensor:
        """The other way round, with zeros for the nodes of other tables."""
        return torch.nn.functional.pad(values, (0, 0, 0, self.graph.n_nodes - self.count))

    def kept(self, values: Result) -> Result:
        """``values``, which will be read more than once. Partitioned ones are then stored."""
        return values

    def places_of(self, labels: KnownLabels) -> Tensor:
        """Each node's place among these ``labels``, or -1."""
        assert self.origins is not None
        return labels.places_of(self.of_target(self.origins))

    def n_labelled(self, labels: KnownLabels) -> int:
        return self.shared((int, labels.digest), lambda: n_true(self.places_of(labels) >= 0))

    def densities(self, sources: list[Tensor], n_steps: int) -> Tensor:
        """A column for each of these sets of nodes: its share of the nodes around each node."""
        state = self.at_all_nodes(_spread_over(self.ids, sources))
        for _ in range(n_steps):
            state = self.walks.lazy_mean(state)
        return self.of_target(state)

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
            if self.has_columns or self.positions is None:
                return block_diagonal([table.columns for table in self.data.tables.values()])
            assert self.encoder.nodes.positions is not None
            graph = self.graph.with_weight(self.graph.weight / self.unit)
            return self.encoder.nodes.positions.with_roles(self.positions, graph)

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

    @property
    def ids(self) -> Tensor:
        """What ``densities`` calls each node to predict."""
        return torch.arange(self.count)

    def make_blocks(self, kind: str, labels: KnownLabels | None) -> list[FeatureBlock]:
        """Those of one ``kind``, anew. ``blocks`` keeps them."""
        return BLOCKS[kind].blocks(self, labels)

    def _fitted_rows(self, values: Tensor) -> Tensor:
        """Of a row for each fitted node, that of each of these nodes, or zeros."""
        assert self.origins is not None
        return values[self.origins].masked_fill_(self.origins[:, None] < 0, 0)

    def _neighbour_counts(self) -> Tensor:
        return self.graph.dst.bincount(minlength=self.graph.n_nodes)[: self.count]

    def _steps(self, key: Any) -> Iterable[Step]:
        tables, relation = self.data.tables, self.data.relations[key]
        rows = [Rows(name, tables[name].nodes.count, tables[name].time) for name in key[::2]]
        starts = [self.data.spans[name].start for name in key[::2]]
        kinds = {"is_dated": self.is_dated, "is_linked": self.data.is_linked}
        unit = relation.edges.typical_weight
        return self.encoder.relations[key].steps(relation, rows, starts, unit, **kinds)


@by_rows
def _spread_over(ids: Tensor, sources: list[Tensor]) -> Tensor:
    return torch.stack([torch.isin(ids, own) / len(own) for own in sources], dim=1)


def block_diagonal(parts: list[Tensor]) -> Tensor:
    """Dense or CSR matrices as one, in which each keeps rows and columns of its own."""
    if len(parts) == 1:
        return parts[0]
    matrix = scipy.sparse.block_diag([*map(as_scipy, parts)], "csr")
    return compress(from_scipy(matrix)) if matrix.shape[1] else torch.zeros(matrix.shape)
