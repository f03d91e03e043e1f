"""The one reader of a user's graph and tables, and what a fit remembers of how it read them."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, Self, TypeAlias

import pandas as pd
import scipy
import torch
from torch import Tensor

from dgl_bayes_gsl.checks import check_choice
from dgl_bayes_gsl.data import edge_tables, node_tables
from dgl_bayes_gsl.data.agreement import agreement, is_better
from dgl_bayes_gsl.data.dates import Notations, dated, time_name
from dgl_bayes_gsl.data.edge_ends import Side, check_shape, ends_first, find_ends, places_by_name
from dgl_bayes_gsl.data.frames import as_pandas
from dgl_bayes_gsl.data.graph_data import EDGES, NODES, GraphData, NodeTable, Relation, spans_of
from dgl_bayes_gsl.data.inputs import read_graph
from dgl_bayes_gsl.data.keys import may_name_keys, rows_among, words_in
from dgl_bayes_gsl.data.labels import label_table
from dgl_bayes_gsl.data.leaks import leaks_in
from dgl_bayes_gsl.data.linked import Linked, as_linked, check_names, for_relation, is_linked
from dgl_bayes_gsl.data.nodes import ByKey, Nodes, as_index, is_positional
from dgl_bayes_gsl.data.relations import (
    End,
    edge_columns_of,
    has_signs,
    read_graph_relation,
    read_table_relation,
    with_signs_as_column,
)
from dgl_bayes_gsl.data.typed import EdgeType, is_by_type

#: The estimators compute in this dtype, on this device.
CPU_FLOAT = torch.zeros(0, dtype=torch.float32, device="cpu")

#: The keys of nodes that exist even if no edge names them, or else their number.
Known: TypeAlias = pd.Index | int

_ORDERS = {"rank", "ranking", "order", "position", "place", "seq", "sequence", "step", "day"}


@dataclass(frozen=True)
class Schema:
    """How to read a graph and its tables. A field that is None is decided by the input.

    Attributes:
        target: The type of node to predict, if there are linked tables.
        relations: Those that every input must have.
        key_columns: For each table in order, the column that holds its keys, or None.
        signed: The relations whose own values are a column, as some were negative.
        reads_own_weight: Whether a graph's own weights stand in for a missing ``edge_weight``.
            They do unless the fit was given others in their place.
        reads_edge_columns: Whether a graph of DGL, PyG or NetworkX is asked for its edges' data.
        is_weighted: Whether the edges differed in weight.
        time: The name of the column of dates, or a dict of such names.
        time_notations: How those columns write their dates, if as text.
        ends: The two columns that name each edge table's ends. Of any other, they are the first.
        weight_names: The column or attribute that the user named as each relation's weights.
        unknown_nodes: Whether to "refuse" edges to unknown nodes, "drop" them, or "add" the nodes.
        left_out: The columns that gave the labels away. One outside the target's table is a pair.
        labels_by_key: Whether the labels' unnamed index held keys, and not the table's own index.
    """

    target: str | None = None
    relations: list[EdgeType] | None = None
    key_columns: dict[str, Any] | None = None
    signed: list[EdgeType] | None = None
    reads_own_weight: bool = True
    reads_edge_columns: bool = True
    is_weighted: bool = False
    time: Any = None
    time_notations: Notations = field(default_factory=dict)
    ends: dict[EdgeType, tuple[Any, ...]] | None = None
    weight_names: dict[EdgeType, str] = field(default_factory=dict)
    unknown_nodes: str = "refuse"
    left_out: list[Any] = field(default_factory=list)
    labels_by_key: bool | None = None

    @classmethod
    def blank(
        cls, graph: Any, feat: Any, labels: Any, edge_weight: Any, time: Any, unknown_nodes: str
    ) -> Self:
        """What a fit's arguments say before any table is read."""
        check_choice("unknown_nodes", unknown_nodes, ("refuse", "drop", "add"))
        target = _target_of(labels) if is_linked(graph, feat) else None
        signed: Any = None if edge_weight is None else []
        return cls(target, signed=signed, time=time, unknown_nodes=unknown_nodes)

    @classmethod
    def infer(
        cls,
        graph: Any,
        feat: Any,
        labels: Any,
        edge_weight: Any,
        time: Any = None,
        unknown_nodes: str = "refuse",
    ) -> tuple[Self, GraphData]:
        """The schema of a fit's input, and that input."""
        schema = cls.blank(graph, feat, labels, edge_weight, time, unknown_nodes)
        known = labelled_nodes(schema.labels_in(labels))
        if feat is None and isinstance(known, int):
            edge_tables.check_numbered_in_order(graph)
        graphs = schema._graphs(graph, feat)[0].items()
        ends = {k: tuple(g.columns[:2]) for k, g in graphs if isinstance(g, pd.DataFrame)}
        schema = replace(schema, ends=ends)
        data = schema.read(graph, feat, edge_weight, known)
        _check_rows_are_named(data, known)
        keys = {name: table.nodes.key_column for name, table in data.tables.items()}
        schema, given = replace(schema, key_columns=keys), schema.labels_in(labels)
        for name in keys:
            if schema._is_mere_column(name, data, (graph, feat, edge_weight, known), given):
                schema = replace(schema, key_columns=(keys := keys | {name: None}))
                data = schema.read(graph, feat, edge_weight, known)
        schema = replace(schema, labels_by_key=_are_by_key(data, given))
        return schema.settled(schema._with_convention(data), graph, feat, edge_weight, known)

    def settled(
        self, data: GraphData, graph: Any, feat: Any, edge_weight: Any, known: Known = 1
    ) -> tuple[Self, GraphData]:
        """With what the fit's ``data`` shows of the relations, the weights and the dates."""
        time = self.time
        data, time_notations = (data, {}) if time is None else dated(data, time, {}, graph)
        weights = {key: self.weight_of(key, edge_weight) for key in data.relations}
        relations = data.relations.items()
        return replace(
            self,
            relations=list(data.relations),
            signed=[
                key for key, part in relations if "weight" in getattr(part.columns, "columns", ())
            ],
            reads_own_weight=edge_weight is None or self._has_weights(data, graph, feat, known),
            reads_edge_columns=any(part.columns is not None for _, part in relations),
            is_weighted=any(_differ(part.edges.weight) for _, part in relations),
            time_notations=time_notations,
            weight_names={key: name for key, name in weights.items() if isinstance(name, str)},
        ), data

    def without_leaks(self, data: GraphData, labels: Any, ids: Tensor) -> tuple[Self, GraphData]:
        """Leave out the columns that give away the ``labels`` of the nodes ``ids``."""
        known = label_table(labels, data.target.nodes, "labels")
        parts: dict[Any, Any] = {**data.tables, **data.relations}
        left_out = []
        for key, column in dict.fromkeys(leaks_in(data, known, ids.numpy())):
            parts[key] = parts[key]._replace(columns=parts[key].columns.drop(columns=[column]))
            is_own = key == next(iter(parts))
            left_out.append(column if is_own else (key if self.target else "edges", column))
        tables, relations = (
            {k: parts[k] for k in data.tables},
            {k: parts[k] for k in data.relations},
        )
        return replace(self, left_out=left_out), GraphData(tables, relations)

    def _is_mere_column(
        self, name: str, data: GraphData, arguments: tuple[Any, ...], labels: Any
    ) -> bool:
        """Whether a table's supposed keys match the edges by chance, as ranks of its rows do."""
        nodes, (graph, feat, *_) = data.tables[name].nodes, arguments
        key = nodes.key_column
        if key is None or nodes.names.dtype.kind not in "iuf" or nodes.names.equals(nodes.index):
            return False
        named = [name, getattr(arguments[-1], "name", None), *chain(*(self.ends or {}).values())]
        if may_name_keys(key) or any({*words_in(key)} & {*words_in(other)} for other in named):
            return False
        keyless = (self.key_columns or {}) | {name: None}
        try:
            other = replace(self, key_columns=keyless, unknown_nodes="refuse").read(*arguments)
        except ValueError:
            return False
        if (
            verdict := is_better(*(_agreement(d, labels, True) for d in (other, data)))
        ) is not None:
            return verdict
        is_order = bool(_ORDERS & {*words_in(key)})
        if is_order or as_pandas(as_linked(graph, feat).feats[name]).columns[0] == key:
            return is_order
        called = self.name_of("feat", name)
        raise ValueError(
            f"{called}'s row numbers and its column {key!r} could both name its {nodes.count} "
            f"nodes. Make that column the index if it holds the keys, or else add a column 'id' "
            "of row numbers."
        )

    def _with_convention(self, data: GraphData) -> GraphData:
        return data if self.labels_by_key is None else _by_key(data, self.labels_by_key)

    def labels_in(self, values: Any) -> Any:
        """The target's entry, if labels, masks or weights are given by type of node."""
        is_typed = self.target is not None and is_by_type(values) and [*values] == [self.target]
        return values[self.target] if is_typed else values

    def read(
        self, graph: Any, feat: Any, edge_weight: Any, known: Known = 1, like: Tensor = CPU_FLOAT
    ) -> GraphData:
        """The checked input, with weights like ``like``. ``known`` concerns the target's table."""
        graphs, feats = self._graphs(graph, feat)
        weights = self.weights_of(graphs, edge_weight)
        tables = self._tables(graphs, feats, known)
        if self.target is None and EDGES in graphs and not isinstance(graphs[EDGES], pd.DataFrame):
            data = self._one_graph(graph, tables.get(NODES), weights[EDGES], known)
        else:
            data = self._edge_tables(graphs, tables, weights)
        relations = {key: self.weighed(key, part, like) for key, part in data.relations.items()}
        for key, part in relations.items():
            if part.index is None and not edge_tables.is_networkx(graph):
                for name in key[::2]:
                    node_tables.check_in_row_order(data.tables[name], self.name_of("feat", name))
        self.check_weights_are_given(graphs, relations)
        data = self._with_convention(replace(data, relations=relations))
        return data if self.time is None else dated(data, self.time, self.time_notations, graph)[0]

    def name_of(self, argument: str, key: Any) -> str:
        """What an error calls a table or a relation."""
        return argument if self.target is None else f"{argument}[{key!r}]"

    def target_among(self, feats: dict[str, Any]) -> str:
        target = NODES if self.target is None else self.target
        if target not in feats:
            raise ValueError(f"labels is for the type {target!r}, but there are {list(feats)}.")
        return target

    def target_in(self, feat: Any) -> Any:
        """The table to predict, if there is one."""
        return feat.get(self.target) if is_by_type(feat) else feat

    def parts_of(self, graph: Any, feat: Any) -> Linked:
        """The relations and the node tables, as they were given."""
        if self.target is None and is_linked(graph, feat):
            raise ValueError(
                "graph is heterogeneous, but this model reads one type of node. Convert it with "
                "to_homogeneous, or fit an estimator to the linked tables."
            )
        graphs, feats = as_linked(graph, feat)
        return Linked({key: graphs[key] for key in self._relations_in(graphs, graph, feat)}, feats)

    def _graphs(self, graph: Any, feat: Any) -> tuple[dict[EdgeType, Any], dict[str, Any]]:
        """The same, with each edge table's ends as its first columns."""
        graphs, feats = self.parts_of(graph, feat)
        graphs = {key: as_pandas(table) for key, table in graphs.items()}
        for key, table in graphs.items():
            if isinstance(table, pd.DataFrame):
                graphs[key] = ends_first(table, self.ends_of(key, table, feats))
        return graphs, feats

    def ends_of(self, key: EdgeType, table: pd.DataFrame, feats: dict[str, Any]) -> tuple[int, ...]:
        check_shape(table, name := self.name_of("graph", key))
        if self.ends is not None:
            if key not in self.ends:
                return 0, 1
            if table.columns.is_unique and {*self.ends[key]} <= {
                *(places := places_by_name(table))
            }:
                return tuple(places[end] for end in self.ends[key])
        sides = {end: Side(end, node_tables.possible_keys(feats[end])) for end in {*key[::2]}}
        return find_ends(table, [sides[end] for end in key[::2]], name)

    def weights_of(self, graphs: dict[EdgeType, Any], edge_weight: Any) -> dict[EdgeType, Any]:
        if not graphs and edge_weight is not None:
            raise ValueError("edge_weight needs a graph, but graph is None.")
        if self.target is not None and edge_weight is not None:
            if not isinstance(edge_weight, Mapping):
                raise TypeError("edge_weight must be a dict by relation, as the tables are linked.")
            check_names(edge_weight, list(graphs), "edge_weight")
        return {key: self.weight_of(key, edge_weight, graphs[key]) for key in graphs}

    def weight_of(self, key: EdgeType, edge_weight: Any, graph: Any = None) -> Any:
        """A relation's part of ``edge_weight``, or else the fit's name if ``graph`` has it."""
        weight = edge_weight if self.target is None else for_relation(edge_weight or {}, key)
        if weight is None and (name := self.weight_names.get(key)) is not None:
            has_it = (
                name in graph if isinstance(graph, pd.DataFrame) else edge_tables.is_networkx(graph)
            )
            return name if has_it else None
        return weight

    def check_weights_are_given(
        self, graphs: dict[EdgeType, Any], relations: dict[EdgeType, Relation]
    ) -> None:
        edges = [part.edges for part in relations.values() if part.edges.n_edges]
        # A matrix of ones has weights, but does not show it.
        has_values = any(map(scipy.sparse.issparse, graphs.values()))
        if self.is_weighted and edges and not (has_values or any(p.is_weighted for p in edges)):
            raise ValueError(
                f"The fit had weighted edges, and graph's {sum(p.n_edges for p in edges)} have no "
                "weights. Pass edge_weight again, or ones if they all count alike."
            )

    def _relations_in(self, graphs: dict[EdgeType, Any], graph: Any, feat: Any) -> list[EdgeType]:
        if self.target is not None and not is_linked(graph, feat):
            raise TypeError("graph and feat must be dicts of linked tables, as in the fit.")
        if self.relations is None:
            return list(graphs)
        if self.target is None and bool(self.relations) != bool(graphs):
            fitted = "a graph: pass one" if self.relations else "graph=None: pass None"
            raise ValueError(f"The fit had {fitted} again.")
        if lacking := [key for key in self.relations if key not in graphs]:
            raise ValueError(f"graph lacks the relation {lacking[0]}, which the fit had.")
        return self.relations

    def _tables(
        self, graphs: dict[EdgeType, Any], feats: dict[str, Any], known: Known
    ) -> dict[str, NodeTable]:
        """The target comes first. A table is left out if only a graph can count its nodes."""
        target, tables = self.target_among(feats), {}
        for name in self.key_columns or dict.fromkeys([target, *feats]):
            ends, called = self._ends_at(name, graphs, feats), self.name_of("feat", name)
            if feats[name] is not None:
                key = (
                    self.key_column(name, feats[name], graphs, ends, known if name == target else 0)
                    if self.key_columns is None
                    else self.key_columns[name]
                )
                tables[name] = node_tables.read_nodes(
                    feats[name], key, called, time_name(self.time, name)
                )
                if self.unknown_nodes == "add" and (named := ends or _names_in(graphs)):
                    tables[name] = node_tables.with_nodes_at(tables[name], named, called)
            elif ends:
                own = known if name == target else pd.Index([])
                tables[name] = NodeTable(node_tables.nodes_at_ends(ends, own))
            elif self.target is not None:
                raise ValueError(f"{called} is missing, and no edge table names those nodes.")
        if not (tables or graphs):
            raise ValueError("graph is None and feat has no column to learn from. Pass either.")
        return tables

    def key_column(
        self, name: str, feat: Any, graphs: dict[EdgeType, Any], ends: list[pd.Series], known: Known
    ) -> Any:
        """Without an edge table, the keys show in NetworkX's nodes or in the labels' index."""
        feat, ends = as_pandas(feat), ends or _names_in(graphs)
        if isinstance(feat, pd.DataFrame) and (time := time_name(self.time, name)) is not None:
            feat = feat.drop(columns=[time], errors="ignore")
        if not ends and isinstance(known, pd.Index):
            is_named = known.name is not None and known.name in getattr(feat, "columns", ())
            ends = [known.to_series()] if is_named or known.dtype.kind == "O" else []
        return node_tables.key_column(feat, ends, self.name_of("feat", name))

    def _ends_at(self, name: str, graphs: dict[EdgeType, Any], feats: dict) -> list[pd.Series]:
        """The columns of edge tables, and the foreign keys, that name this table's nodes."""
        ends = []
        for key, graph in graphs.items():
            called = self.name_of("graph", key)
            if isinstance(graph, pd.DataFrame):
                ends += [graph.iloc[:, at] for at, end in enumerate(key[::2]) if end == name]
            elif self.is_foreign_key(graph) and key[2] == name:
                ends.append(edge_tables.foreign_keys(as_pandas(feats[key[0]]), graph, called))
        return ends

    def is_foreign_key(self, graph: Any) -> bool:
        return self.target is not None and isinstance(graph, str | int)

    def _one_graph(
        self, graph: Any, table: NodeTable | None, edge_weight: Any, known: Known
    ) -> GraphData:
        at_least = known if isinstance(known, int) else len(known)
        nodes = table and table.nodes
        if nodes is not None and nodes.keys is None:
            edge_tables.check_numbered_in_order(graph)
        elif nodes is not None and self.unknown_nodes == "drop" and edge_tables.is_networkx(graph):
            names = as_index(graph)
            is_known = rows_among(nodes.names, names) >= 0
            graph = graph.subgraph(names[is_known]) if 0 < is_known.mean() < 1 else graph
        relation = read_graph_relation(graph, nodes, edge_weight, self.reads_own_weight, at_least)
        if nodes is None:
            edges = relation.edges
            node_tables.check_ids_are_rows(edges.n_nodes, at_least + 2 * edges.n_edges)
        if self.reads_edge_columns:
            relation = relation._replace(columns=edge_columns_of(graph, edge_weight))
        table = table or NodeTable(Nodes(relation.edges.n_nodes))
        keys = table.nodes.keys
        if edge_tables.is_networkx(relation.edges.origin) and (keys is None or is_positional(keys)):
            aliases = None if is_positional(names := as_index(relation.edges.origin)) else names
            table = table._replace(nodes=replace(table.nodes, aliases=aliases))
        return GraphData({NODES: table}, {EDGES: relation})

    def _edge_tables(
        self, graphs: dict[EdgeType, Any], tables: dict[str, NodeTable], weights: dict
    ) -> GraphData:
        spans, relations, given = spans_of(tables), {}, dict(tables)
        n_nodes = sum(table.nodes.count for table in tables.values())
        drops = self.unknown_nodes != "refuse"  # An end that is missing cannot be added.
        for key, graph in graphs.items():
            name, (source, _, target) = self.name_of("graph", key), key
            if self.is_foreign_key(graph):
                columns = tables[source].columns.drop(columns=graph, errors="ignore")
                tables[source] = tables[source]._replace(columns=columns)
                graph = edge_tables.from_foreign_key(given[source], graph)
            weight = weights[key]
            ends = [End(tables[end].nodes, spans[end].start, drops) for end in (source, target)]
            relations[key] = read_table_relation(
                graph, (ends[0], ends[1]), n_nodes, as_pandas(weight), self.reads_own_weight, name
            )
        return GraphData(tables, relations)

    def weighed(self, key: EdgeType, relation: Relation, like: Tensor) -> Relation:
        if has_signs(relation.edges) if self.signed is None else key in self.signed:
            relation = with_signs_as_column(relation)
        return relation._replace(edges=read_graph(relation.edges, None, None, like))

    def _has_weights(self, data: GraphData, graph: Any, feat: Any, known: Known) -> bool:
        """Whether ``graph`` holds no weights of its own, or those that ``data`` has."""
        try:
            own = self.read(graph, feat, None, known).relations
        except (TypeError, ValueError):
            return False
        return all(
            part.edges.weight_source is None
            or part.edges.weight.equal(data.relations[key].edges.weight)
            for key, part in own.items()
        )


def _target_of(labels: Any) -> str:
    if not (is_by_type(labels) and len(labels) == 1):
        raise ValueError(
            "labels must be a dict from one type of node to its labels, as the tables are linked."
        )
    return next(iter(labels))


def labelled_nodes(labels: Any) -> Known:
    """Their keys, if the labels have any, and else their number."""
    labels = labels.table if isinstance(labels, ByKey) else labels
    if is_by_type(labels) or isinstance(labels, pd.Series | pd.DataFrame):
        return as_index(labels if is_by_type(labels) else labels.index)
    if hasattr(labels, "shape"):
        return int(labels.shape[0]) if labels.shape else 1
    return len(labels) if hasattr(labels, "__len__") else 1


def _are_by_key(data: GraphData, labels: Any) -> bool | None:
    """Whether the labels' unnamed index holds keys. It is None if the input does not show that."""
    nodes = data.target.nodes
    is_indexed = isinstance(labels, pd.Series | pd.DataFrame) and labels.index.name is None
    if nodes.index is None or not is_indexed:
        return None
    if not nodes.fits_both(labels.index):
        return not labels.index.isin(nodes.index).all()
    return is_better(
        *(_agreement(_by_key(data, choice), labels, False) for choice in (True, False))
    )


def _by_key(data: GraphData, by_key: bool) -> GraphData:
    table = data.target._replace(nodes=replace(data.target.nodes, by_key=by_key))
    return replace(data, tables=data.tables | {next(iter(data.tables)): table})


def _agreement(data: GraphData, labels: Any, of_columns: bool) -> float:
    """Labels that cannot be read in this way are no evidence."""
    nodes = data.target.nodes
    known = pd.DataFrame(index=range(nodes.count))
    with suppress(TypeError, ValueError):
        known = label_table(labels, replace(nodes, by_key=bool(nodes.by_key)), "labels")
    return agreement(data, known, of_columns)


def _names_in(graphs: dict[EdgeType, Any]) -> list[pd.Series]:
    """The nodes of a NetworkX graph, unless they only count the rows."""
    if not edge_tables.is_networkx(graph := graphs.get(EDGES, ())):
        return []
    return [] if is_positional(names := as_index(graph)) else [names.to_series()]


def _check_rows_are_named(data: GraphData, known: Known) -> None:
    """Refuse labels that name none of the nodes that only the edges name."""
    keys, relations = data.target.nodes.keys, data.relations.values()
    if keys is None:
        return
    if data.target.columns is None:
        ends = torch.cat([end for part in relations for end in (part.edges.src, part.edges.dst)])
        linked = keys[ends[ends < len(keys)].unique().numpy()]
        if not (isinstance(known, pd.Index) and linked.isin(known).any()):
            raise ValueError(
                "feat is None, so the labels must be a Series whose index names nodes of graph, "
                f"such as {linked[:3].tolist()}."
            )


def _differ(weight: Tensor) -> bool:
    return bool((weight != weight[:1]).any())
