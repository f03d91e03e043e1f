"""How the tables fit together, and the arguments of an estimator that follow from that."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from dgl_bayes_gsl.cli.keys import keys_of, named_keys
from dgl_bayes_gsl.cli.table import Table
from dgl_bayes_gsl.data.keys import rows_among
from dgl_bayes_gsl.data.typed import EdgeType
from dgl_bayes_gsl.diagnostics.phrases import counted


@dataclass(frozen=True)
class Plan:
    """Tables and types of node go by the same names, and a type need not have a table.

    Attributes:
        nodes: The tables of nodes, of which the first is the one to predict.
        keys: The column that names each one's rows, or None if they are only counted.
        edges: Each relation that has a table of its own, and the two columns of its ends.
        foreign_keys: For each other relation, the column of its source's table.
        is_linked: Whether the estimator takes dicts, and not one table with at most one of edges.
    """

    nodes: dict[str, Table]
    keys: dict[str, str | None]
    edges: dict[EdgeType, tuple[Table, tuple[str, str]]]
    foreign_keys: dict[EdgeType, str]
    is_linked: bool

    @property
    def target(self) -> str:
        return next(iter(self.nodes))

    def sentences(self) -> list[str]:
        """What each table is taken for."""
        found = []
        for name, table in self.nodes.items():
            key = "no column of keys" if self.keys[name] is None else f"the key {self.keys[name]!r}"
            found.append(f"{table.source} has {counted(table.n_rows, 'row')} and {key}.")
            found += [
                f"  Its column {column!r} links to {self._called(relation[2])}."
                for relation, column in self.foreign_keys.items()
                if relation[0] == name
            ]
        for (source, _, target), (table, ends) in self.edges.items():
            found.append(
                f"{table.source} has {counted(table.n_rows, 'edge')} from {ends[0]!r} "
                f"({self._called(source)}) to {ends[1]!r} ({self._called(target)})."
            )
        return found

    def arguments(self, refuses_unknown: bool) -> tuple[dict[EdgeType, Any], dict[str, Any]]:
        """The relations and the tables of nodes, as the estimators take linked tables."""
        keys = {name: keys_of(table, self.keys[name]) for name, table in self.nodes.items()}

        def named(table: Table, column: str, to: str, may_be_empty: bool) -> pd.Series:
            values = named_keys(table.cells[column], keys.get(to))
            if refuses_unknown:
                self._check_known(table, values.dropna() if may_be_empty else values, to, keys)
            return values

        feat = {
            name: table.cells.drop(columns=self.keys[name] or [])
            for name, table in self.nodes.items()
        }
        graph: dict[EdgeType, Any] = dict(self.foreign_keys)
        for (source, _, target), column in self.foreign_keys.items():
            feat[source][column] = named(self.nodes[source], column, target, may_be_empty=True)
        for relation, (table, ends) in self.edges.items():
            pairs = zip(ends, relation[::2], strict=True)
            columns = [named(table, end, to, may_be_empty=False) for end, to in pairs]
            graph[relation] = pd.concat([*columns, table.cells.drop(columns=[*ends])], axis=1)
        return graph, {name: columns.set_axis(keys[name]) for name, columns in feat.items()}

    def unpacked(self, graph: dict[EdgeType, Any], feat: dict[str, Any]) -> tuple[Any, Any]:
        """Those two, as this plan's estimator takes them."""
        return (
            (graph, feat)
            if self.is_linked
            else (next(iter(graph.values()), None), feat[self.target])
        )

    def _called(self, name: str) -> str:
        return self.nodes[name].name if name in self.nodes else f"{name}, which has no table"

    def _check_known(self, table: Table, values: pd.Series, to: str, keys: dict) -> None:
        is_unknown = values.isna().to_numpy()
        if to in keys:
            is_unknown = rows_among(keys[to], pd.Index(values, dtype=object)) < 0
        if len(unknown := values[is_unknown]):
            first = unknown.iloc[0]
            fault = (
                "is empty"
                if pd.isna(first)
                else f"holds {first!r}, which is no key of {self.nodes[to].source}"
            )
            raise ValueError(
                f"{table.source}, line {unknown.index[0]}: the column {values.name!r} {fault}. "
                f"{counted(len(unknown), 'row')} of {len(values):,} cannot be linked. Pass "
                "--unknown-nodes drop to leave those links out, or add to give their keys rows."
            )
