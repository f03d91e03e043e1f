"""Graphs whose nodes are named by keys: edge tables, and NetworkX graphs beside a DataFrame."""

from contextlib import suppress
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from dgl_bayes_gsl.data import (
    Graph,
    OwnWeight,
    adapter,
    adapter_for,
    given_or_own,
    is_graph,
    list_edges,
    own_weight,
    strengths,
)
from dgl_bayes_gsl.estimators.nodes import (
    Nodes,
    as_floats,
    as_index,
    distinct,
    first,
    is_positional,
    rows_of,
    sorted_distinct,
)


def nodes_in_table(table: pd.DataFrame, others: pd.Index | int) -> Nodes:
    """The nodes of an edge table without features, and ``others`` even if they have no edge.

    Given a number of ``others`` instead of their keys, whole numbers in the table are rows.
    """
    ends = pd.concat([end.astype(object) for end in _ends(table)])
    if isinstance(others, pd.Index):
        ends = pd.concat([ends, as_index(others).to_series().astype(object)])
    keys = sorted_distinct(ends)
    are_whole = keys.empty or (keys.dtype.kind in "iuf" and (keys % 1 == 0).all())
    if isinstance(others, int) and are_whole:
        return Nodes(max(others, int(max(keys, default=0)) + 1))
    return Nodes(len(keys), keys)


def has_edge_at(table: pd.DataFrame, keys: pd.Index) -> bool:
    return any(end.isin(as_index(keys)).any() for end in _ends(table))


def own_weight_of(graph: Any) -> Any:
    """As ``given_or_own`` finds them, and in an edge table the column named "weight"."""
    if not isinstance(graph, pd.DataFrame):
        return given_or_own(graph, None)
    columns = graph.iloc[:, 2:]
    if "weight" not in columns.columns:
        return None
    values = columns["weight"]
    with suppress(TypeError, ValueError):  # ``list_edges`` explains what is no number.
        values = values.astype(float).to_numpy()
    return OwnWeight(values, "graph's column 'weight'")


def table_by_row(table: pd.DataFrame, nodes: Nodes, weight: Any) -> tuple[Tensor, Any]:
    """Its ``edge_index`` and its weights."""
    keys = pd.RangeIndex(nodes.count) if nodes.keys is None else nodes.keys
    ends = [rows_of(end, keys, f"graph's column {end.name!r}") for end in _ends(table)]
    return torch.stack(ends), _table_weight(table, weight)


def networkx_by_row(graph: Any, keys: pd.Index | None, weight: Any) -> tuple[Any, Any]:
    """The graph itself if the rows follow its nodes, and else its ``edge_index``; its weights."""
    names = as_index(graph)
    if keys is None or names.tolist() == keys.tolist():
        return graph, weight
    texts, key_texts = ([*map(str, index)] for index in (names, keys))
    only_counts = is_positional(names) or is_positional(keys)
    if texts == key_texts or (only_counts and set(texts).isdisjoint(key_texts)):
        return graph, weight
    rows = rows_of(names, keys, "graph")
    if is_positional(keys) and len(names) == len(keys):
        raise ValueError(
            "graph lists its nodes in another order than feat, whose index only counts its rows. "
            "Pass feat.loc[list(graph)] if that index names the nodes, or else feat.to_numpy()."
        )
    listed = list_edges(graph, None, weight)
    ends = rows[torch.stack([listed.src, listed.dst])]
    return ends, strengths(listed) if listed.is_weighted else None


def as_given(learned: Any, graph: Any, nodes: Nodes) -> Any:
    """What ``LAG`` learned on a graph by row, as the kind that ``graph`` is."""
    if graph is None and nodes.keys is not None:  # Only a table can name the nodes.
        edges = list_edges(learned, nodes.count, own_weight(learned))
        learned = adapter("edge_index").write(edges, torch.zeros(edges.n_edges, dtype=torch.bool))
        graph = pd.DataFrame(columns=["source", "target"])
    if isinstance(graph, pd.DataFrame):
        ends = (as_index(nodes.at(end)) for end in learned)
        columns = [*ends, learned.edge_weight.numpy(), learned.observed.numpy()]
        table = pd.DataFrame(dict(enumerate(columns)))
        return table.set_axis([*graph.columns[:2], "weight", "observed"], axis=1)
    if not is_networkx(graph) or is_networkx(learned):
        return learned
    assert nodes.keys is not None
    bare = type(graph)()
    bare.add_nodes_from((key, graph.nodes.get(key, {})) for key in nodes.keys)
    edges = Graph(learned[0], learned[1], learned.edge_weight, nodes.count, origin=bare)
    return adapter("networkx_graph").write(edges, learned.observed)


def is_networkx(graph: Any) -> bool:
    return is_graph(graph) and adapter_for(graph).__name__.endswith("networkx_graph")


def _ends(table: pd.DataFrame) -> list[pd.Series]:
    n_rows, n_columns = table.shape
    is_adjacency = n_rows == n_columns > 3 and set(table.columns) == set(table.index)
    is_transposed = n_rows == 2 and n_columns > 3 and is_positional(table.columns)
    if n_columns < 2 or is_adjacency or is_transposed:
        raise ValueError(
            f"graph has shape {table.shape}, but must have a row for each edge, whose first two "
            "columns name its ends. Pass an adjacency as a SciPy matrix."
        )
    return [table.iloc[:, 0], table.iloc[:, 1]]


def _table_weight(table: pd.DataFrame, weight: Any) -> Any:
    # pandas takes any tensor for a scalar.
    if not isinstance(weight, Tensor | None) and pd.api.types.is_scalar(weight):
        if weight not in table.columns:
            raise ValueError(f"edge_weight is {weight!r}, but graph has the columns {list(table)}.")
        weight = table[weight]
    if not isinstance(weight, pd.Series):
        return weight
    if not weight.index.equals(table.index):  # The table may have been sorted or filtered since.
        distinct(weight.index, "edge_weight's index")
        if len(lacking := table.index[~table.index.isin(weight.index)]):
            raise ValueError(f"edge_weight's index lacks {first(lacking)!r}, a row of graph.")
        weight = weight.loc[table.index]
    return weight if weight.dtype.kind in "biuf" else as_floats(weight, "edge_weight")
