"""Nodes that are named by keys: edge tables, and values that are matched to rows by index."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from dgl_bayes_gsl.checks import as_tensor
from dgl_bayes_gsl.data import Graph, adapter, adapter_for, is_graph, list_edges
from dgl_bayes_gsl.data.targets import as_node_ids, is_mask


def node_keys(graph: Any, feat: Any, others: Any = None) -> pd.Index | None:
    """The index of ``feat``. Without one, the keys in an edge table and in ``others``, sorted."""
    if isinstance(feat, pd.DataFrame):
        return _distinct(feat.index, "feat's index")
    if feat is not None or not isinstance(graph, pd.DataFrame):
        return None
    keys = [*_ends(graph), *([] if others is None else [others.to_series()])]
    return pd.Index(pd.factorize(pd.concat(keys), sort=True)[1])


def edges_by_row(graph: Any, keys: pd.Index | None, n_nodes: int | None, weight: Any) -> tuple:
    """``graph`` as a kind that the learners take, in the rows' order, and its weights."""
    if isinstance(graph, pd.DataFrame):
        keys = pd.RangeIndex(n_nodes or 0) if keys is None else keys
        ends = [rows_of(end, keys, f"graph's column {end.name!r}") for end in _ends(graph)]
        return torch.stack(ends), _table_weight(graph, weight)
    if keys is None or not _is_networkx(graph) or list(graph) == list(keys):
        return graph, weight
    if not any(node in keys for node in graph):
        return graph, weight
    if is_positional(keys):
        raise ValueError(
            "graph lists its nodes in another order than feat, whose index only counts its rows. "
            "Index feat by the nodes, or add them to graph in order before the edges."
        )
    rows = rows_of(pd.Index(list(graph), tupleize_cols=False), keys, "graph")
    listed = list_edges(graph, None, weight)
    return rows[
        torch.stack([listed.src, listed.dst])
    ], listed.weight if listed.is_weighted else None


def as_given(learned: Any, graph: Any, keys: pd.Index | None) -> Any:
    """What ``LAG`` learned on the result of ``edges_by_row``, as the kind that ``graph`` is."""
    if not isinstance(learned, Tensor) or not (
        isinstance(graph, pd.DataFrame) or _is_networkx(graph)
    ):
        return learned
    weight, observed = learned.edge_weight, learned.observed  # type: ignore[attr-defined]
    if isinstance(graph, pd.DataFrame):
        ends = (end if keys is None else keys.to_flat_index()[end] for end in learned.numpy())
        columns = [*ends, weight.numpy(), observed.numpy()]
        table = pd.DataFrame(dict(enumerate(columns)))
        return table.set_axis([*graph.columns[:2], "weight", "observed"], axis=1)
    assert keys is not None
    nodes = type(graph)()
    nodes.add_nodes_from((key, graph.nodes.get(key, {})) for key in keys)
    edges = Graph(learned[0], learned[1], weight, len(keys), origin=nodes)
    return adapter("networkx_graph").write(edges, observed)


def by_row(values: Any, keys: pd.Index | None, n_nodes: int, name: str) -> Any:
    """A Series, DataFrame or dict in the rows' order, missing where it lacks a node."""
    values = pd.Series(values) if isinstance(values, Mapping) else values
    if not isinstance(values, pd.Series | pd.DataFrame):
        return values
    index = values.index
    if keys is None:
        keys = pd.RangeIndex(n_nodes)
        if len(index) == n_nodes and (index.has_duplicates or not index.isin(keys).all()):
            return values
        if len(index) == n_nodes and not is_positional(index):
            raise ValueError(
                f"{name} has a shuffled index, and feat has none to match it by. Pass feat as a "
                f"DataFrame, or {name}.to_numpy() if it is in the order of the rows."
            )
    rows = rows_of(_distinct(index, f"{name}'s index"), keys, f"{name}'s index")
    # Integers must not turn into floats beside the gaps.
    values = values if len(rows) == n_nodes else values.astype(object)
    return values.set_axis(rows.numpy()).reindex(range(n_nodes))


def masked_rows(mask: Any, keys: pd.Index | None, n_nodes: int, name: str) -> Tensor:
    """The ascending rows under flags, or of the nodes that are listed, by key if there are keys."""
    if isinstance(mask, pd.Series) and (_are_flags(mask.dropna(), len(mask)) or mask.isna().any()):
        mask = by_row(mask, keys, n_nodes, name).astype(float).fillna(0)
    elif keys is not None and np.ndim(mask) == 1 and not _are_flags(mask, n_nodes):
        listed = pd.Index(mask.numpy(force=True) if isinstance(mask, Tensor) else mask)
        mask = rows_of(listed, keys, name)
    return as_node_ids(mask, n_nodes, name)


def rows_of(named: Any, keys: pd.Index, name: str) -> Tensor:
    rows = keys.get_indexer(named)
    if (rows < 0).any():
        unknown = pd.Index(named)[rows < 0].tolist()[0]
        raise ValueError(
            f"{name} names {unknown!r}, which is not among the nodes. Those are the index of feat, "
            f"and begin with {keys[:3].tolist()}."
        )
    return torch.tensor(rows, dtype=torch.long)


def is_positional(keys: pd.Index) -> bool:
    return keys.equals(pd.RangeIndex(len(keys)))


def _are_flags(mask: Any, n_nodes: int) -> bool:
    kind = "integer" if isinstance(mask, Tensor) else pd.api.types.infer_dtype(mask)
    is_number = kind in ("integer", "floating")
    return kind == "boolean" or (is_number and is_mask(as_tensor(mask, "mask"), n_nodes))


def _distinct(index: pd.Index, name: str) -> pd.Index:
    if index.has_duplicates:
        raise ValueError(f"{name} repeats the key {index[index.duplicated()].tolist()[0]!r}.")
    if index.to_flat_index().hasnans:
        raise ValueError(f"{name} has a missing key.")
    return index


def _ends(table: pd.DataFrame) -> list[pd.Series]:
    if table.shape[1] < 2:
        raise ValueError("graph must name the two ends of each edge in its first two columns.")
    return [table.iloc[:, 0], table.iloc[:, 1]]


def _table_weight(table: pd.DataFrame, weight: Any) -> Any:
    if isinstance(weight, pd.Series) and not weight.index.equals(table.index):
        return by_row(weight, _distinct(table.index, "graph's index"), len(table), "edge_weight")
    if weight is None or not pd.api.types.is_scalar(weight):
        return weight
    if weight not in table.columns:
        raise ValueError(f"edge_weight is {weight!r}, but graph has the columns {list(table)}.")
    return table[weight]


def _is_networkx(graph: Any) -> bool:
    return is_graph(graph) and adapter_for(graph).__name__.endswith("networkx_graph")
