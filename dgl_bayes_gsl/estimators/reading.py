"""An estimator's arguments, checked and lined up by row."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from dgl_bayes_gsl.data import Inputs, Labelled, Targets, as_data, read_features, read_graph
from dgl_bayes_gsl.data.weights import weighted
from dgl_bayes_gsl.estimators import tables
from dgl_bayes_gsl.estimators.columns import Column, describe_columns, encode_columns
from dgl_bayes_gsl.estimators.kinds import KINDS
from dgl_bayes_gsl.estimators.labels import Coding, label_table, without_markers

_LIKE = torch.zeros(0, dtype=torch.float32)


class Reading(NamedTuple):
    """``graph`` and ``edge_weight`` are as the learners take them, and ``keys`` name the rows."""

    inputs: Inputs
    keys: pd.Index | None
    graph: Any
    edge_weight: Any


@dataclass(frozen=True)
class Layout:
    """What the fit was given, and so what every later call must be.

    Attributes:
        width: Of the features, as numbers.
        columns: None unless they were a DataFrame.
    """

    has_graph: bool
    width: int
    columns: list[Column] | None

    @classmethod
    def of(cls, graph: Any, feat: Any) -> Self:
        columns = describe_columns(feat) if isinstance(feat, pd.DataFrame) else None
        if columns is not None:
            feat = encode_columns(feat.iloc[:1], columns)
        shape = (0, 0) if feat is None else as_data(feat, "feat").shape
        if len(shape) != 2:
            raise ValueError(f"feat must have shape (nodes, features), not {tuple(shape)}.")
        if graph is None and shape[1] == 0:
            raise ValueError("graph is None and feat has no column to learn from. Pass either.")
        return cls(graph is not None, shape[1], columns)

    def read(
        self, graph: Any, feat: Any, edge_weight: Any, known: pd.Index | None, n_known: int
    ) -> Reading:
        """Without ``feat``, the ``known`` keys or that many rows are nodes even without an edge."""
        if self.has_graph != (graph is not None):
            fitted = "a graph: pass one" if self.has_graph else "graph=None: pass None"
            raise ValueError(f"The fit had {fitted} again.")
        keys = tables.node_keys(graph, feat, known)
        if keys is not None and feat is None and known is None and keys.dtype.kind in "iu":
            n_known, keys = max(n_known, keys.max() + 1), None  # They are row numbers.
        feat = self._features(feat)
        n_nodes = len(feat) if feat is not None else None if keys is None else len(keys)
        graph, edge_weight = tables.edges_by_row(graph, keys, n_nodes or n_known, edge_weight)
        edges = read_graph(graph, n_nodes, edge_weight, _LIKE, n_known)
        feat = _LIKE.new_zeros(edges.n_nodes, 0) if feat is None else feat
        return Reading(Inputs(edges, feat), keys, graph, edge_weight)

    def _features(self, feat: Any) -> Tensor | None:
        if feat is None and self.width:
            raise ValueError("feat is None, but the fit had features.")
        if self.columns is not None and isinstance(feat, pd.DataFrame):
            feat = encode_columns(feat, self.columns)
        elif self.width and any(c.kind != "number" or c.marks_gaps for c in self.columns or []):
            raise TypeError(f"feat must be a DataFrame, as in the fit, not {type(feat).__name__}.")
        if feat is not None and np.shape(feat)[1:] == (0,) == (self.width,):
            return _LIKE.new_zeros(np.shape(feat))
        return None if feat is None else read_features(feat, self.width, _LIKE)


def read_targets(
    reading: Reading,
    labels: Any,
    masks: tuple[Any, Any],
    weights: tuple[Any, Any],
    are_values: bool,
) -> tuple[Coding, Targets]:
    """``masks`` are for training and validation, and ``weights`` of nodes and of classes."""
    keys, n_nodes, name = reading.keys, len(reading.inputs.feat), _name(are_values)
    table = label_table(labels, keys, n_nodes, name)
    train, validation = (
        None if mask is None else tables.masked_rows(mask, keys, n_nodes, mask_name)
        for mask, mask_name in zip(masks, ("train_mask", "val_mask"), strict=True)
    )
    if train is None:
        table = table if are_values else without_markers(table)
        train = torch.tensor(table.notna().any(axis=1).to_numpy()).nonzero()[:, 0]
        train = train if validation is None else train[~torch.isin(train, validation)]
        if len(train) == 0:
            raise ValueError(f"{name} has no known entry to train on.")
    splits = [ids for ids in (train, validation) if ids is not None]
    if validation is not None and (shared := int(torch.isin(validation, train).sum())):
        raise ValueError(f"train_mask and val_mask share {shared} nodes. Make them disjoint.")
    known = known_labels(table, torch.cat(splits), keys, name)
    coding = (Coding.of_values if are_values else Coding.of_classes)(known)
    likelihood = KINDS[coding.kind](coding.kind, len(coding.names)).likelihood
    by_node = node_weights(weights[0], keys, n_nodes)
    by_class = _class_weights(weights[1], coding.names)
    parts = [
        weighted(
            Labelled(ids, codes, _LIKE.new_ones(len(ids))), likelihood, n_nodes, by_node, by_class
        )
        for ids, codes in zip(splits, coding.encode(known).split([*map(len, splits)]), strict=True)
    ]
    return coding, Targets(parts[0], None if validation is None else parts[1], n_nodes)


def known_labels(
    table: pd.DataFrame, ids: Tensor, keys: pd.Index | None, name: str
) -> pd.DataFrame:
    known = table.iloc[ids.numpy()]
    if len(gaps := known.index[known.isna().any(axis=1)]):
        node = int(gaps[0]) if keys is None else keys[gaps[:1]].tolist()[0]
        raise ValueError(f"{name} has a missing entry at node {node!r}, which counts as labelled.")
    return known


def node_weights(weights: Any, keys: pd.Index | None, n_nodes: int) -> Any:
    weights = tables.by_row(weights, keys, n_nodes, "sample_weight")
    return weights.astype(float) if isinstance(weights, pd.Series) else weights


def _name(are_values: bool) -> str:
    return "targets" if are_values else "labels"


def _class_weights(weights: Any, names: pd.Index) -> Any:
    if not isinstance(weights, dict | pd.Series):
        return weights
    weights = dict(weights)
    if unknown := [name for name in weights if name not in names]:
        raise ValueError(f"class_weight names {unknown[0]!r}, which is not among the labels.")
    return [weights.get(name, 1) for name in names]
