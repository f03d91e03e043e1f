"""Linked tables, however they come, as a dict of relations and a dict of node tables."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dgl_bayes_gsl.data.adapters import library_of
from dgl_bayes_gsl.data.graph_data import EDGES, NODES
from dgl_bayes_gsl.data.typed import EdgeType, is_by_type, is_typed

#: Every relation adds blocks of features, so more than this are refused.
MAX_RELATIONS = 256


class Linked(NamedTuple):
    """For each relation a graph, an edge table or a foreign key, and for each type its columns."""

    graphs: dict[EdgeType, Any]
    feats: dict[str, Any]


def is_linked(graph: Any, feat: Any) -> bool:
    return is_typed(graph) or (is_by_type(graph) and is_by_type(feat))


def as_linked(graph: Any, feat: Any) -> Linked:
    """One table and one graph get the names ``NODES`` and ``EDGES``."""
    if not is_linked(graph, feat):
        if is_by_type(feat):
            raise TypeError(
                "feat must be a tensor, an array or a table. If it is a dict of tables, graph must "
                "be a dict of relations, a DGL heterograph or a HeteroData."
            )
        return Linked({} if graph is None else {EDGES: graph}, {NODES: feat})
    if not (feat is None or is_by_type(feat)):
        raise TypeError("graph has types of nodes, so feat must be a dict with a table for each.")
    feats = dict(feat or {})
    if not is_by_type(graph):
        graph, feats = _from_typed_graph(graph, feats)
    if wrong := [key for key in graph if not (isinstance(key, tuple) and len(key) == 3)]:
        raise ValueError(f"graph's keys must be (source, relation, target), not {wrong[0]!r}.")
    if len(graph) > MAX_RELATIONS:
        raise ValueError(f"graph has {len(graph)} relations, and the limit is {MAX_RELATIONS}.")
    linked = dict.fromkeys(node_type for key in graph for node_type in key[::2])
    if unlinked := [node_type for node_type in feats if node_type not in linked]:
        raise ValueError(
            f"feat has the table {unlinked[0]!r}, but graph only links the types {list(linked)}."
        )
    return Linked(dict(graph), linked | feats)


def labelled_type(graph: Any, feat: Any, target: str | None) -> str | None:
    """``target``, which linked tables need and one table does not."""
    if is_linked(graph, feat) and target is None:
        raise ValueError("The tables are linked, so pass the type of node to predict as target.")
    return target if is_linked(graph, feat) else None


def for_relation(choices: Any, key: EdgeType) -> Any:
    """A relation's entry in a dict that names it in full or by its middle part."""
    return choices.get(key, choices.get(key[1]))


def check_names(choices: Mapping[Any, Any], known: list[Any], name: str) -> None:
    """Refuse a key of ``choices`` that is none of the ``known`` types and relations."""
    names = [*known, *(key[1] for key in known if isinstance(key, tuple))]
    if unknown := [key for key in choices if key not in names]:
        raise ValueError(f"{name} has the key {unknown[0]!r}, but there are only {known}.")


def _from_typed_graph(graph: Any, feats: dict[str, Any]) -> tuple[dict[Any, Any], dict[str, Any]]:
    """DGL's heterograph or PyG's ``HeteroData``. Its own features serve if there are no others."""
    adapter = library_of(graph)
    counts, edges = adapter.read_typed(graph)
    sized = {name: np.zeros((count, 0)) for name, count in counts.items() if count is not None}
    given = {name: feat for name, feat in feats.items() if feat is not None}
    feats = sized | (given or adapter.node_features(graph))
    linked = {node_type for key in edges for node_type in key[::2]}
    for name, feat in given.items():
        if counts.get(name) not in (None, count := np.shape(feat)[0]):
            raise ValueError(f"feat[{name!r}] has {count} rows, but graph has {counts[name]}.")
    relations = {key: ByRow(ends, adapter.edge_columns(graph, key)) for key, ends in edges.items()}
    return relations, {name: feat for name, feat in feats.items() if name in linked | {*given}}


class ByRow(NamedTuple):
    """``(2, E)`` edges that name nodes by their rows, and what is known of each edge."""

    ends: Any
    columns: dict[str, Any]


def columns_table(columns: Mapping[str, Any]) -> pd.DataFrame | None:
    """A column for each vector or list, and for each column of a matrix."""
    flat: dict[str, Any] = {}
    for name, values in columns.items():
        if not isinstance(values, list):
            values = (values.double() if values.is_floating_point() else values).numpy(force=True)
        if getattr(values, "ndim", 1) > 1:
            matrix = values.reshape(len(values), int(np.prod(values.shape[1:])))
            parts = {f"{name} {place}": part for place, part in enumerate(matrix.T)}
            flat |= parts if len(parts) > 1 else {name: matrix[:, 0]}
        else:
            flat[name] = pd.Categorical(values) if str(name).lower().endswith("type") else values
    return pd.DataFrame(flat) if flat else None
