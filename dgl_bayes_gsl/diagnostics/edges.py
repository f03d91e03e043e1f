"""The graph that an estimator learned and the edges that it distrusts, under the user's names."""

from dataclasses import replace
from typing import Any, cast

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from dgl_bayes_gsl.data import Graph, edge_tables
from dgl_bayes_gsl.data.graph_data import GraphData
from dgl_bayes_gsl.ensemble.ensemble import Predictions
from dgl_bayes_gsl.structure.lag import LAG
from dgl_bayes_gsl.structure.reports import SuspiciousEdges


def can_judge_edges(predictions: Predictions) -> bool:
    return isinstance(getattr(predictions.ensemble.graph_learner, "learner", None), LAG)


def suspicious_edges(predictions: Predictions, data: GraphData, k: int | None) -> SuspiciousEdges:
    """``data`` is the encoded input of these ``predictions``."""
    ids, src, dst, trust = (part[:k] for part in _by_trust(predictions, data))
    if not data.is_linked:
        index, nodes = (
            [*(part.index for part in data.relations.values()), None][0],
            data.target.nodes,
        )
        called = ids.numpy() if index is None else index[ids.numpy()]
        return SuspiciousEdges._make([called, nodes.at(src), nodes.at(dst), trust.numpy()])
    rows = [(key, row) for key, part in data.relations.items() for row in _rows(part)]
    keys = np.concatenate(
        [t.nodes.names.to_flat_index().to_numpy(object) for t in data.tables.values()]
    )
    named = pd.MultiIndex.from_tuples([rows[i] for i in ids.tolist()], names=["relation", "row"])
    return SuspiciousEdges._make([named, keys[src.numpy()], keys[dst.numpy()], trust.numpy()])


def learned_graph(predictions: Predictions, data: GraphData, graph: Any, min_weight: float) -> Any:
    """As the kind that ``graph`` is. Linked tables get an edge table for each relation."""
    if not data.is_linked:
        lag, edges, feat, columns = _arguments(predictions, data)
        learned = lag.learned_graph(edges, feat, edge_feat=columns, min_weight=min_weight)
        return edge_tables.as_given(learned, graph, data.target.nodes)
    ids, _, _, trust = _by_trust(predictions, data)
    sizes = [part.edges.n_edges for part in data.relations.values()]
    trusts, tables = torch.zeros(sum(sizes)).index_copy(0, ids, trust).split(sizes), {}
    for (key, part), own in zip(data.relations.items(), trusts, strict=True):
        ends = {
            side: data.tables[name].nodes.at(ids - data.spans[name].start)
            for side, name, ids in zip(
                ("source", "target"), key[::2], (part.edges.src, part.edges.dst), strict=True
            )
        }
        table = pd.DataFrame(ends | {"weight": (own * part.edges.weight).numpy()}, _rows(part))
        tables[key] = table[table["weight"] >= min_weight].assign(observed=True)
    return tables


def _by_trust(predictions: Predictions, data: GraphData) -> list[Tensor]:
    """The ids, ends and trust of the edges that the user listed, the least trusted first."""
    lag, edges, feat, columns = _arguments(predictions, data)
    ids, *rest = lag.suspicious_edges(edges, feat, edge_feat=columns)
    # An undirected relation's missing reverses were added after its own edges.
    listed = [part.edges.n_edges for part in data.relations.values()]
    sizes = (
        listed
        if columns is None
        else [p.edges.n_edges for p in predictions.features.data.relations.values()]
    )
    is_listed = torch.cat(
        [
            torch.zeros(0, dtype=torch.bool),
            *(torch.arange(n) < own for n, own in zip(sizes, listed, strict=True)),
        ]
    )
    return [part[is_listed[ids]] for part in ((is_listed.cumsum(dim=0) - 1)[ids], *rest)]


def _arguments(
    predictions: Predictions, data: GraphData
) -> tuple[LAG, Graph, Tensor, Tensor | None]:
    """The fitted ``LAG``, and this input's edges, features and edge columns in the user's order."""
    if not can_judge_edges(predictions):
        raise ValueError('This needs the member "lag", which was left out or failed.')
    lag, features = cast(Any, predictions.ensemble.graph_learner).learner, predictions.features
    if features.matrix.shape[1] == 0:
        raise ValueError("graph is not the fitted one, so its edges need feat to be judged.")
    edges, columns, order = data.edges, None, features.order
    if features.edge_columns is not None:
        listed, columns = features.edge_columns
        edges = replace(
            listed.with_edges(order[listed.src], order[listed.dst], listed.weight),
            origin=edges.origin,
        )
    return lag, edges, features.in_users_order(features.matrix), columns


def _rows(relation: Any) -> pd.Index:
    return pd.RangeIndex(relation.edges.n_edges) if relation.index is None else relation.index
