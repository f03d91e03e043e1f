"""Graphs whose nodes are named by keys: edge tables, and NetworkX graphs beside a DataFrame."""

from contextlib import suppress
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from dgl_bayes_gsl.data.adapters import OwnWeight, adapter, adapter_for, is_graph, own_weight
from dgl_bayes_gsl.data.cells import is_missing, quantity_in, read_numbers
from dgl_bayes_gsl.data.edge_ends import Side, ends_first, find_ends
from dgl_bayes_gsl.data.frames import as_pandas, in_library, library_of_frame
from dgl_bayes_gsl.data.graph import Graph
from dgl_bayes_gsl.data.graph_data import NodeTable
from dgl_bayes_gsl.data.inputs import list_edges
from dgl_bayes_gsl.data.nodes import (
    Nodes,
    as_floats,
    as_index,
    distinct,
    first,
    is_positional,
    rows_of,
)

#: What a refusal of edges to unknown nodes adds.
UNKNOWN_ADVICE = ' An estimator made with unknown_nodes="drop" or "add" takes such edges.'


def foreign_keys(table: Any, column: Any, name: str) -> pd.Series:
    """The cells of ``column`` that are not missing."""
    if not isinstance(table, pd.DataFrame) or column not in table.columns:
        raise ValueError(f"{name} is {column!r}, which is no column of its source's table.")
    return _each_key(table[column])


def from_foreign_key(table: NodeTable, column: Any) -> pd.DataFrame:
    """The edge table from each row to the key in its ``column``. Its index is the rows' keys."""
    keys = table.nodes.names
    targets = table.columns[column].set_axis(keys) if column in table.columns else keys.to_series()
    targets = _each_key(targets)
    sources = pd.Series(as_index(targets.index), targets.index, name="key")
    return pd.concat([sources, targets], axis=1)


def _each_key(cells: pd.Series) -> pd.Series:
    """A cell may list several keys, and a tuple is one."""
    if cells.dtype.kind == "O" and not all(map(pd.api.types.is_hashable, cells)):
        listed = [[cell] if pd.api.types.is_hashable(cell) else list(cell) for cell in cells]
        cells = pd.Series(listed, cells.index, object, cells.name).explode()
    return cells[~is_missing(cells)].infer_objects()


def own_weight_in(columns: pd.DataFrame, name: str) -> OwnWeight | None:
    """The column named "weight", if there is one."""
    if "weight" not in columns.columns:
        return None
    values = _filled(as_numbers(columns["weight"], name))
    with suppress(TypeError, ValueError):  # ``list_edges`` explains what is no number.
        values = values.astype(float).to_numpy()
    return OwnWeight(values, f"{name}'s column 'weight'")


def networkx_by_row(graph: Any, keys: pd.Index | None, weight: Any) -> tuple[Any, Any]:
    """The graph itself if the rows follow its nodes, and else its ``edge_index``; its weights."""
    names = as_index(graph)
    if keys is None or names.tolist() == keys.tolist():
        return graph, weight
    texts, key_texts = ([*map(str, index)] for index in (names, keys))
    only_counts = is_positional(names) or is_positional(keys)
    if texts == key_texts or (only_counts and set(texts).isdisjoint(key_texts)):
        return graph, weight
    rows = rows_of(names, keys, "graph", UNKNOWN_ADVICE)
    if is_positional(keys) and len(names) == len(keys):
        raise ValueError(
            "graph lists its nodes in another order than feat, whose index only counts its rows. "
            "Pass feat.loc[list(graph)] if that index names the nodes, or else "
            "feat.set_axis(list(graph))."
        )
    listed = list_edges(graph, None, weight)
    ends = rows[torch.stack([listed.src, listed.dst])]
    if listed.weight_source is not None:
        return ends, OwnWeight(listed.weight, listed.weight_source)
    return ends, listed.weight if listed.is_weighted else None


def check_numbered_in_order(graph: Any) -> None:
    """Refuse NetworkX's nodes 0 to N - 1 in another order, beside rows that have no keys."""
    if not is_networkx(graph) or (names := as_index(graph)).dtype.kind not in "iu":
        return
    if is_positional(names.sort_values()) and not is_positional(names):
        count = (names != pd.RangeIndex(len(names))).sum()
        raise ValueError(
            f"graph's nodes are row numbers, but {count} of them are listed out of order, so a "
            "row could belong to either of two nodes. If row i is node "
            "i, call add_nodes_from(range(N)) before you add the edges. If the rows follow "
            "graph.nodes, pass networkx.convert_node_labels_to_integers(graph)."
        )


def as_given(learned: Any, graph: Any, nodes: Nodes) -> Any:
    """What ``LAG`` learned on a graph by row, as the kind that ``graph`` is."""
    if library := library_of_frame(graph):
        return in_library(as_given(learned, as_pandas(graph), nodes), library)
    if graph is None and nodes.keys is not None:  # Only a table can name the nodes.
        edges = list_edges(learned, nodes.count, own_weight(learned))
        learned = adapter("edge_index").write(edges, torch.zeros(edges.n_edges, dtype=torch.bool))
        graph = pd.DataFrame(columns=["source", "target"])
    if isinstance(graph, pd.DataFrame):
        ends = (as_index(nodes.at(end)) for end in learned)
        columns = [*ends, learned.edge_weight.numpy(), learned.observed.numpy()]
        table = pd.DataFrame(dict(enumerate(columns)))
        places = 0, 1
        with suppress(ValueError):  # The fit may have known which are the ends.
            places = find_ends(graph, [Side("", [nodes.names])] * 2, "graph")
        return table.set_axis(
            [*ends_first(graph[:0], places).columns[:2], "weight", "observed"], axis=1
        )
    if not is_networkx(graph) or is_networkx(learned):
        return learned
    assert nodes.keys is not None
    bare = type(graph)()
    bare.add_nodes_from((key, graph.nodes.get(key, {})) for key in nodes.keys)
    edges = Graph(learned[0], learned[1], learned.edge_weight, nodes.count, origin=bare)
    return adapter("networkx_graph").write(edges, learned.observed)


def is_networkx(graph: Any) -> bool:
    return is_graph(graph) and adapter_for(graph).__name__.endswith("networkx_graph")


def weight_in(table: pd.DataFrame, weight: Any) -> Any:
    """One weight a row of ``table``, from a column's name, a Series or anything in row order."""
    # pandas takes any tensor for a scalar.
    if not isinstance(weight, Tensor | None) and pd.api.types.is_scalar(weight):
        if weight not in table.columns:
            raise ValueError(f"edge_weight is {weight!r}, but graph has the columns {list(table)}.")
        weight = _filled(as_numbers(table[weight], "graph")).set_axis(table.index)
    if not isinstance(weight, pd.Series):
        return weight
    if not weight.index.equals(table.index):  # The table may have been sorted or filtered since.
        distinct(weight.index, "edge_weight's index")
        if len(lacking := table.index[~table.index.isin(weight.index)]):
            raise ValueError(f"edge_weight's index lacks {first(lacking)!r}, a row of graph.")
        weight = weight.loc[table.index]
    weight = as_numbers(weight, "graph")
    return weight if weight.dtype.kind in "biuf" else as_floats(weight, "edge_weight")


def as_numbers(weights: pd.Series, name: str) -> pd.Series:
    """Weights that are numbers written as text are read, and any others are left alone."""
    if weights.dtype.kind != "O" or quantity_in(weights) != "number":
        return weights
    return pd.Series(read_numbers(weights, "number", name)[0])


def _filled(weights: pd.Series) -> pd.Series:
    """A missing weight in a column of numbers counts as the median."""
    if weights.dtype.kind not in "iuf" or not (gaps := is_missing(weights)).any():
        return weights
    weights = pd.Series(weights.to_numpy(float, na_value=float("nan")), weights.index)
    return weights if gaps.all() else weights.fillna(weights.median())
