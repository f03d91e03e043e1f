"""An estimator's graph and features, checked and lined up by row."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from dgl_bayes_gsl.data import Graph, Inputs, as_data, read_features, read_graph
from dgl_bayes_gsl.estimators import tables
from dgl_bayes_gsl.estimators.columns import Column, describe_columns, encode_columns
from dgl_bayes_gsl.estimators.nodes import Nodes, as_index, distinct, is_positional
from dgl_bayes_gsl.estimators.warn import warn
from dgl_bayes_gsl.io.checkpoint import digest

_LIKE = torch.zeros(0, dtype=torch.float32, device="cpu")


class Reading(NamedTuple):
    """``graph`` is as the learners take it."""

    inputs: Inputs
    nodes: Nodes
    graph: Any

    @property
    def edge_weight(self) -> Tensor | None:
        """As they were read, so that a learner need not decide which to read."""
        return None if self.graph is None else self.inputs.graph.weight

    def signature(self) -> tuple[str, list[Any] | None]:
        """Equal for equal input, whatever objects hold it."""
        (graph, feat), keys = self.inputs, self.nodes.keys
        edges = [graph.src, graph.dst, graph.weight, graph.parts]
        numbers = [*edges, torch.tensor(feat.shape), feat if feat.numel() else None]
        return digest(numbers), None if keys is None else keys.tolist()


@dataclass(frozen=True)
class Layout:
    """What the fit was given, and so what every later call must be.

    Attributes:
        width: Of the features, as numbers.
        columns: None unless they were a DataFrame.
        is_weighted: Whether the edges differed in weight.
        reads_own_weight: Whether a graph's own weights stand in for a missing ``edge_weight``.
            They do unless the fit was given others in their place.
    """

    has_graph: bool
    width: int
    columns: list[Column] | None
    is_weighted: bool = False
    reads_own_weight: bool = True

    @classmethod
    def of(cls, graph: Any, feat: Any, labels: Any, edge_weight: Any) -> tuple[Self, Reading]:
        """With the reading of the fit's own input."""
        columns = describe_columns(feat) if isinstance(feat, pd.DataFrame) else None
        width = _width(feat) if columns is None else sum(column.width for column in columns)
        if graph is None and width == 0:
            raise ValueError("graph is None and feat has no column to learn from. Pass either.")
        layout, labelled = cls(graph is not None, width, columns), _nodes_of(labels, graph)
        reading = layout.read(graph, feat, edge_weight, labelled)
        if feat is None and isinstance(graph, pd.DataFrame):
            _check_labels_suit(graph, labelled, reading.nodes)
        elif not (graph is None or isinstance(graph, pd.DataFrame) or tables.is_networkx(graph)):
            _warn_if_shuffled(reading.nodes)
        edges = reading.inputs.graph
        reads_own = edge_weight is None or _agree_with_own(edges, graph)
        return replace(
            layout, is_weighted=_differ_in_weight(edges), reads_own_weight=reads_own
        ), reading

    def read(self, graph: Any, feat: Any, edge_weight: Any, others: pd.Index | int = 1) -> Reading:
        """Without ``feat``, the ``others`` are nodes even without an edge: keys, or so many."""
        if self.has_graph != (graph is not None):
            fitted = "a graph: pass one" if self.has_graph else "graph=None: pass None"
            raise ValueError(f"The fit had {fitted} again.")
        keys = distinct(feat.index, "feat's index") if isinstance(feat, pd.DataFrame) else None
        feat, aliases = self._features(feat), None
        n_nodes = None if feat is None else len(feat)
        if edge_weight is None and self.reads_own_weight:
            edge_weight = tables.own_weight_of(graph)
        if isinstance(graph, pd.DataFrame):
            nodes = tables.nodes_in_table(graph, others) if feat is None else Nodes(len(feat), keys)
            n_nodes, keys = nodes.count, nodes.keys
            graph, edge_weight = tables.table_by_row(graph, nodes, edge_weight)
        elif tables.is_networkx(graph):
            graph, edge_weight = tables.networkx_by_row(graph, keys, edge_weight)
            if tables.is_networkx(graph) and (keys is None or is_positional(keys)):
                aliases = None if is_positional(names := as_index(graph)) else names
        at_least = others if isinstance(others, int) else 1
        edges = read_graph(graph, n_nodes, edge_weight, _LIKE, at_least)
        if self.is_weighted and edges.n_edges and not edges.is_weighted:
            warn("The fit had weighted edges, and these all count alike. Pass edge_weight again.")
        feat = _LIKE.new_zeros(edges.n_nodes, 0) if feat is None else feat
        return Reading(Inputs(edges, feat), Nodes(len(feat), keys, aliases), graph)

    def _features(self, feat: Any) -> Tensor | None:
        if feat is None:
            if self.width:
                raise ValueError("feat is None, but the fit had features.")
            return None
        if self.columns is not None and isinstance(feat, pd.DataFrame):
            feat = encode_columns(feat, self.columns)
        elif self.width and not all(column.is_plain for column in self.columns or []):
            raise TypeError(f"feat must be a DataFrame, as in the fit, not {type(feat).__name__}.")
        if (width := _width(feat)) != self.width:
            raise ValueError(f"feat has {width} columns, but the fit had {self.width}.")
        return read_features(feat, width, _LIKE) if width else _LIKE.new_zeros(np.shape(feat))


def _width(feat: Any) -> int:
    if feat is None:
        return 0
    shape = feat.shape if hasattr(feat, "shape") else as_data(feat, "feat").shape
    if len(shape) != 2 or shape[0] == 0:
        raise ValueError(f"feat must have a row for each node, not shape {tuple(shape)}.")
    return shape[1]


def _nodes_of(labels: Any, graph: Any) -> pd.Index | int:
    """Their keys, if they have any that an edge table could share, and else their number."""
    if isinstance(graph, pd.DataFrame) and isinstance(labels, Mapping | pd.Series | pd.DataFrame):
        return as_index(labels if isinstance(labels, Mapping) else labels.index)
    if hasattr(labels, "shape"):
        return int(labels.shape[0]) if labels.shape else 1
    return len(labels) if hasattr(labels, "__len__") else 1


def _check_labels_suit(table: pd.DataFrame, labelled: pd.Index | int, nodes: Nodes) -> None:
    """Without ``feat``, nothing but the labels' own index can say whose they are."""
    if nodes.keys is not None and not (
        isinstance(labelled, pd.Index) and tables.has_edge_at(table, labelled)
    ):
        raise ValueError(
            "feat is None, so the labels must be a Series whose index names nodes of graph, such "
            f"as {table.iloc[:3, 0].tolist()}."
        )


def _warn_if_shuffled(nodes: Nodes) -> None:
    keys = nodes.keys
    if keys is None or keys.dtype.kind not in "iu" or is_positional(keys):
        return
    if is_positional(keys.sort_values()):
        warn(
            "feat's index is a shuffle of its row numbers, and graph is read by row. If its nodes "
            "are those of the index, pass feat.sort_index()."
        )


def _agree_with_own(edges: Graph, graph: Any) -> bool:
    """Whether ``graph`` holds no weights, or those of these ``edges``."""
    own = tables.own_weight_of(graph)
    if own is None or own.values is None:
        return True
    try:
        return read_graph(edges, None, own, _LIKE).weight.equal(edges.weight)
    except (TypeError, ValueError):
        return False


def _differ_in_weight(edges: Graph) -> bool:
    return bool((edges.weight != edges.weight[:1]).any())
