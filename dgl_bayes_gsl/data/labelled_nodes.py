"""From labels, masks and weights to what is fitted or scored."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from dgl_bayes_gsl.data import label_spellings
from dgl_bayes_gsl.data import labels as labelling
from dgl_bayes_gsl.data.cells import is_categorical
from dgl_bayes_gsl.data.frames import as_pandas
from dgl_bayes_gsl.data.graph_data import GraphData
from dgl_bayes_gsl.data.labels import LabelEncoder
from dgl_bayes_gsl.data.nodes import (
    ByKey,
    Nodes,
    as_column,
    as_floats,
    as_index,
    first,
    sorted_distinct,
)
from dgl_bayes_gsl.data.sentinels import check_no_sentinel
from dgl_bayes_gsl.data.targets import Labelled, Targets, as_split
from dgl_bayes_gsl.data.weights import weighted


class Labelling(NamedTuple):
    """All that a fit is told about the nodes' labels."""

    labels: Any
    train_mask: Any = None
    val_mask: Any = None
    sample_weight: Any = None
    groups: Any = None
    class_weight: Any = None
    are_values: bool = False


def read_targets(nodes: Nodes, arguments: Labelling) -> tuple[LabelEncoder, Targets]:
    labels, train_mask, val_mask, sample_weight, _, class_weight, are_values = arguments
    name = "targets" if are_values else "labels"
    table = labelling.label_table(labels, nodes, name)
    given = labels.table if isinstance(labels, ByKey) else as_pandas(labels)
    are_declared = is_categorical(as_column(given))
    if are_values:
        table = label_spellings.with_numbers_read(table)
    elif not are_declared:
        table = label_spellings.with_one_spelling(table)
    if train_mask is None:
        if not (are_values or are_declared):
            label_spellings.check_no_placeholder(table)
        validation = None if val_mask is None else nodes.selected(val_mask, "val_mask")
        table = table if are_values else labelling.with_markers_understood(table)
        train = _labelled_rows(table, name, validation)
        if not are_values:
            labelling.check_blank_rows_count(table.iloc[train.numpy()])
    else:
        train, validation = split_of(nodes, train_mask, val_mask)

    splits = [ids for ids in (train, validation) if ids is not None]
    known = _known(table, torch.cat(splits), nodes, name)
    encoder = (
        LabelEncoder.of_values(known)
        if are_values
        else LabelEncoder.of_classes(known, are_declared)
    )
    codes = encoder.encode(known).split([len(ids) for ids in splits])
    by_class = _by_class(class_weight, encoder.names)
    parts = [
        _weighted(ids, own, encoder, nodes, sample_weight, by_class)
        for ids, own in zip(splits, codes, strict=True)
    ]
    # Only now, since a weight of 0 may hide an outlier, which must not set the unit.
    counted = torch.cat([part.labels for part in parts])
    for column in counted.T if are_values else ():
        check_no_sentinel(column.numpy(), has_mask=train_mask is not None)
    encoder.likelihood.adapt(counted)
    return encoder, Targets(parts[0], None if validation is None else parts[1], nodes.count)


def read_scored(
    nodes: Nodes, encoder: LabelEncoder, labels: Any, mask: Any, sample_weight: Any
) -> Labelled:
    """The labels under ``mask``, or all that are known, as the fit coded its own."""
    name = "targets" if encoder.has_values else "labels"
    table = labelling.label_table(labels, nodes, name)
    if encoder.has_values:
        table = label_spellings.with_numbers_read(table)
    else:
        table = labelling.without_markers(table, encoder.names)
        table = label_spellings.without_placeholders(table, encoder.names)
    ids = _labelled_rows(table, name) if mask is None else nodes.selected(mask, "mask")
    codes = encoder.encode(_known(table, ids, nodes, name))
    return _weighted(ids, codes, encoder, nodes, sample_weight, None)


def split_of(nodes: Nodes, train_mask: Any, val_mask: Any) -> tuple[Tensor, Tensor | None]:
    """The training rows and any validation rows, which must differ."""
    validation = None if val_mask is None else nodes.selected(val_mask, "val_mask")
    return as_split(nodes.selected(train_mask, "train_mask"), validation, nodes.count)


def nodes_of_learner(data: GraphData) -> Nodes:
    """A learner's graph and results count nodes by row, unless an edge table names them."""
    nodes = data.target.nodes
    if any(relation.index is not None for relation in data.relations.values()):
        return nodes
    return Nodes(nodes.count, aliases=nodes.keys if nodes.aliases is None else nodes.aliases)


def by_row(nodes: Nodes, values: Any, name: str) -> Any:
    """Numbers in the order of the rows, with NaN where a Series or a dict lacks a node."""
    if not isinstance(values := nodes.aligned(values, name), pd.Series | pd.DataFrame):
        return values
    return values.infer_objects()


def read_groups(nodes: Nodes, groups: Any, ids: Tensor) -> np.ndarray | None:
    """The number of the group of each of the nodes ``ids``, in the order of the groups' names."""
    if groups is None:
        return None
    table = labelling.label_table(groups, nodes, "groups")
    if table.shape[1] > 1:
        raise ValueError(f"groups must have one column, not {table.shape[1]}.")
    known = _known(table, ids, nodes, "groups").iloc[:, 0]
    return sorted_distinct(known).get_indexer(as_index(known))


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
    ids: Tensor, codes: Tensor, encoder: LabelEncoder, nodes: Nodes, by_node: Any, by_class: Any
) -> Labelled:
    by_node = nodes.aligned(as_column(by_node), "sample_weight")
    if isinstance(by_node, pd.Series):
        by_node = as_floats(by_node, "sample_weight")
        if len(gaps := ids[torch.tensor(by_node.isna().to_numpy())[ids]]):
            raise ValueError(f"sample_weight is missing at node {first(nodes.at(gaps))!r}.")
    labelled = Labelled(ids, codes, torch.ones(len(ids)))
    return weighted(labelled, encoder.likelihood, nodes.count, by_node, by_class)


def _by_class(weights: Any, names: pd.Index) -> Any:
    if not isinstance(weights, Mapping | pd.Series):
        return weights
    weights, classes = dict(weights.items()), names.tolist()
    if unknown := [name for name in weights if name not in classes]:
        raise ValueError(f"class_weight names {unknown[0]!r}, which is not among the labels.")
    return [weights.get(name, 1) for name in classes]
