"""From labels, masks and weights to what is fitted or scored."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from dgl_bayes_gsl.data import Labelled, Targets
from dgl_bayes_gsl.data.targets import as_split
from dgl_bayes_gsl.data.weights import weighted
from dgl_bayes_gsl.estimators import labels as labelling
from dgl_bayes_gsl.estimators.labels import Coding
from dgl_bayes_gsl.estimators.nodes import Nodes, as_column, as_floats, first


def read_targets(
    nodes: Nodes, labels: Any, masks: tuple[Any, Any], weights: tuple[Any, Any], are_values: bool
) -> tuple[Coding, Targets]:
    """``masks`` are for training and validation, and ``weights`` of nodes and of classes."""
    (train_mask, val_mask), (sample_weight, class_weight) = masks, weights
    name = "targets" if are_values else "labels"
    table = labelling.label_table(labels, nodes, name)
    validation = None if val_mask is None else nodes.selected(val_mask, "val_mask")
    if train_mask is None:
        table = table if are_values else labelling.with_markers_understood(table)
        train = _labelled_rows(table, name, validation)
        if not are_values:
            labelling.check_blank_rows_count(table.iloc[train.numpy()])
    else:
        train, _ = as_split(nodes.selected(train_mask, "train_mask"), validation, nodes.count)

    splits = [ids for ids in (train, validation) if ids is not None]
    known = _known(table, torch.cat(splits), nodes, name)
    coding = Coding.of_values(known) if are_values else Coding.of_classes(known)
    codes = coding.encode(known).split([len(ids) for ids in splits])
    by_class = _by_class(class_weight, coding.names)
    parts = [
        _weighted(ids, own, coding, nodes, sample_weight, by_class)
        for ids, own in zip(splits, codes, strict=True)
    ]
    if are_values:  # A weight of 0 may hide an outlier, which must not set the unit.
        counted = [table.iloc[part.ids.numpy()] for part in parts]
        coding = Coding.of_values(pd.concat(counted))
        parts = [
            part._replace(labels=coding.encode(own))
            for part, own in zip(parts, counted, strict=True)
        ]
    return coding, Targets(parts[0], None if validation is None else parts[1], nodes.count)


def read_scored(
    nodes: Nodes, labels: Any, mask: Any, sample_weight: Any, coding: Coding
) -> Labelled:
    """The labels under ``mask``, or all that are known, as the fit coded its own."""
    name = "targets" if coding.kind == "regression" else "labels"
    table = labelling.label_table(labels, nodes, name)
    if coding.kind != "regression":
        table = labelling.without_markers(table, coding.names)
    ids = _labelled_rows(table, name) if mask is None else nodes.selected(mask, "mask")
    codes = coding.encode(_known(table, ids, nodes, name))
    return _weighted(ids, codes, coding, nodes, sample_weight, None)


def _labelled_rows(table: pd.DataFrame, name: str, spared: Tensor | None = None) -> Tensor:
    is_labelled = torch.tensor(table.notna().any(axis=1).to_numpy())
    if not is_labelled.any():
        raise ValueError(f"{name} has no known entry.")
    if spared is not None and not is_labelled.index_fill_(0, spared, False).any():
        raise ValueError(f"val_mask holds all the known {name}, and leaves none to train on.")
    return is_labelled.nonzero()[:, 0]


def _known(table: pd.DataFrame, ids: Tensor, nodes: Nodes, name: str) -> pd.DataFrame:
    known = table.iloc[ids.numpy()]
    if len(gaps := ids[torch.tensor(known.isna().any(axis=1).to_numpy())]):
        raise ValueError(
            f"{name} has a missing entry at node {first(nodes.at(gaps))!r}, which counts as "
            "labelled. Fill it in, or pass a mask that leaves the node out."
        )
    return known


def _weighted(
    ids: Tensor, codes: Tensor, coding: Coding, nodes: Nodes, by_node: Any, by_class: Any
) -> Labelled:
    by_node = nodes.aligned(as_column(by_node), "sample_weight")
    if isinstance(by_node, pd.Series):
        by_node = as_floats(by_node, "sample_weight")
        if len(gaps := ids[torch.tensor(by_node.isna().to_numpy())[ids]]):
            raise ValueError(f"sample_weight is missing at node {first(nodes.at(gaps))!r}.")
    labelled = Labelled(ids, codes, torch.ones(len(ids)))
    return weighted(labelled, coding.as_kind().likelihood, nodes.count, by_node, by_class)


def _by_class(weights: Any, names: pd.Index) -> Any:
    if not isinstance(weights, Mapping | pd.Series):
        return weights
    weights, classes = dict(weights.items()), names.tolist()
    if unknown := [name for name in weights if name not in classes]:
        raise ValueError(f"class_weight names {unknown[0]!r}, which is not among the labels.")
    return [weights.get(name, 1) for name in classes]
