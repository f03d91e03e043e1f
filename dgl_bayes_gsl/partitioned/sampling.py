"""From Dask tables to what a fit needs in memory: the labelled nodes and a sample of the rest."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from dgl_bayes_gsl.data import Labelled, Targets
from dgl_bayes_gsl.data.edge_tables import as_numbers
from dgl_bayes_gsl.data.graph_data import EDGES, GraphData, NodeTable
from dgl_bayes_gsl.data.labelled_nodes import Labelling, read_groups, read_targets
from dgl_bayes_gsl.data.labels import LabelEncoder
from dgl_bayes_gsl.data.nodes import Nodes
from dgl_bayes_gsl.data.relations import WEIGHT
from dgl_bayes_gsl.data.schema import Schema
from dgl_bayes_gsl.ensemble.problem import Problem
from dgl_bayes_gsl.features.blocks import BLOCKS, BlockOptions
from dgl_bayes_gsl.features.dense import SAMPLED_ROWS
from dgl_bayes_gsl.features.encoder import FeatureEncoder, fit_columns
from dgl_bayes_gsl.features.fitted_nodes import REMEMBERED_EDGES, FittedNodes
from dgl_bayes_gsl.partitioned.alignment import by_row, mask_by_row
from dgl_bayes_gsl.partitioned.features import PartitionedFeatures, edgeless
from dgl_bayes_gsl.partitioned.graph import PartitionedGraph
from dgl_bayes_gsl.partitioned.parts import Parts, bounds_of
from dgl_bayes_gsl.partitioned.rows import taken
from dgl_bayes_gsl.partitioned.source import EdgeSource, Source
from dgl_bayes_gsl.partitioned.taken import Sample

#: The blocks of more labels than this would crowd the client, so a fit takes a random sample.
MAX_LABELS = 100_000
# Of each relation, so many random edges and so many at labelled nodes show how it is read.
_EDGES = 10_000


class _Rows(NamedTuple):
    """For each table, three ascending sets of rows, of which each holds the one before.

    Attributes:
        fitted: Those that the model knows: the ``random`` ones and the labelled.
        present: Those in memory, among which are the ends of the sampled edges.
    """

    random: dict[str, np.ndarray]
    fitted: dict[str, np.ndarray]
    present: dict[str, np.ndarray]


def sampled_problem(source: Source, labelling: Labelling, seed: int) -> Problem:
    random = {name: own.keyed.random_rows(SAMPLED_ROWS, seed) for name, own in source.nodes.items()}
    target, given = next(iter(random)), _aligned(source, labelling)
    label_encoder, targets, groups, n_unused = _read_labels(given, random[target])
    labelled = targets.known().ids.numpy()
    fitted = random | {target: np.union1d(random[target], labelled)}
    targets = _renumbered(
        targets, partial(torch.searchsorted, torch.tensor(fitted[target])), len(fitted[target])
    )

    schema, data, present = _read_sample(source, fitted, given.labels, labelled, seed)
    rows = _Rows(random, fitted, present)
    whole = _fit_encoder(replace(source, schema=schema), data, rows, targets.train.ids, seed)
    sample = Sample.of(whole, torch.tensor(fitted[target]), torch.tensor(random[target]))
    return Problem(schema, label_encoder, sample.data, sample, targets, groups, n_unused)


def _read_labels(given: Labelling, random: np.ndarray) -> tuple[LabelEncoder, Targets, Any, int]:
    """With the targets at the table's rows, their groups, and the number of labels left out."""
    named = [part.index for part in given[:3] if part is not None]
    # The random rows show whether the labels have gaps.
    rows = np.unique(np.concatenate([random, *named]).astype(int))
    nodes, weights = Nodes(len(rows), pd.Index(rows)), _among(given.sample_weight, rows)
    encoder, read = read_targets(nodes, given._replace(sample_weight=weights))
    validation = read.validation and read.validation.some(MAX_LABELS)
    kept = Targets(read.train.some(MAX_LABELS), validation, len(rows))
    groups = read_groups(nodes, _among(given.groups, rows), kept.train.ids)
    n_unused = len(read.known().ids) - len(kept.known().ids)
    return encoder, _renumbered(kept, torch.tensor(rows).take, len(rows)), groups, n_unused


def _renumbered(targets: Targets, renumber: Callable[[Tensor], Tensor], n_nodes: int) -> Targets:
    def moved(part: Labelled) -> Labelled:
        return part._replace(ids=renumber(part.ids))

    return Targets(moved(targets.train), targets.validation and moved(targets.validation), n_nodes)


def _aligned(source: Source, given: Labelling) -> Labelling:
    nodes, name = source.target, "targets" if given.are_values else "labels"
    return given._replace(
        labels=by_row(nodes, given.labels, name),
        train_mask=mask_by_row(nodes, given.train_mask, "train_mask"),
        val_mask=mask_by_row(nodes, given.val_mask, "val_mask"),
        sample_weight=by_row(nodes, given.sample_weight, "sample_weight"),
        groups=by_row(nodes, given.groups, "groups"),
    )


def _among(values: Any, rows: np.ndarray) -> Any:
    return None if values is None else values[values.index.isin(rows)]


def _read_sample(
    source: Source, fitted: dict[str, np.ndarray], labels: Any, labelled: np.ndarray, seed: int
) -> tuple[Schema, GraphData, dict[str, np.ndarray]]:
    """The schema, data of the ``fitted`` rows and of some edges with their ends, and its rows."""
    layout, present, graph = source.schema, dict(fitted), {}
    target = next(iter(fitted))
    for key, edges in source.edges.items():
        sides = [at for at in (0, 1) if key[2 * at] == target]
        chosen, ends = _some_edges(edges, labelled, sides, seed)
        graph[key] = edges.table.take(chosen) if edges.foreign_key is None else edges.foreign_key
        for name, rows in zip(key[::2], ends, strict=True):
            present[name] = np.union1d(present[name], rows[rows >= 0])
    feat = {name: source.nodes[name].keyed.take(rows) for name, rows in present.items()}
    weight: Any = {key: e.weight for key, e in source.edges.items() if e.weight is not None} or None
    inputs: Any = graph, feat, weight
    if layout.target is None:
        inputs = graph.get(EDGES), feat[target], weight and weight[EDGES]
    # The keys are the index by now, and a foreign key may name a row that was not taken.
    schema = replace(layout, key_columns=dict.fromkeys(feat), unknown_nodes="drop")
    schema, data = schema.settled(schema.read(*inputs), *inputs)
    known = labels.reindex(present[target]).set_axis(feat[target].index)
    ids = torch.tensor(np.searchsorted(present[target], labelled))
    schema, data = schema.without_leaks(data, known, ids)
    return (
        replace(schema, key_columns=layout.key_columns, unknown_nodes=layout.unknown_nodes),
        data,
        present,
    )


def _some_edges(
    edges: EdgeSource, labelled: np.ndarray, sides: list[int], seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Their ascending numbers, and the rows at their ends."""
    table = edges.table
    random, weight = (
        table.random_rows(_EDGES, seed),
        WEIGHT if edges.weight is None else edges.weight,
    )
    parts = zip(table.frames, edges.rows, bounds_of(table.sizes), strict=False)
    calls = ((*part, random, labelled, sides, weight, _EDGES // len(table.sizes)) for part in parts)
    chosen, ends = zip(*Parts.run(_chosen, calls).compute(), strict=True)
    return np.concatenate(chosen), np.concatenate(ends, axis=1)


def _chosen(
    frame: pd.DataFrame,
    ends: np.ndarray,
    start: int,
    random: np.ndarray,
    labelled: np.ndarray,
    sides: list[int],
    weight: Any,
    limit: int,
) -> tuple[np.ndarray, np.ndarray]:
    near = np.flatnonzero(np.isin(ends[sides], labelled).any(axis=0))
    found = [random[(random >= start) & (random < start + len(frame))] - start]
    found.append(near[:: 1 + len(near) // limit])
    # One negative weight among millions makes the whole column signed.
    weights = as_numbers(frame[weight], "graph") if weight in frame.columns[2:] else pd.Series()
    if weights.dtype.kind in "iuf" and weights.notna().any():
        found.append(np.array([weights.argmin(), weights.argmax()]))
    chosen = np.unique(np.concatenate(found))
    return start + chosen, ends[:, chosen]


def _fit_encoder(
    source: Source, data: GraphData, rows: _Rows, labelled: Tensor, seed: int
) -> PartitionedFeatures:
    """The columns are fitted on the random rows, and the blocks are chosen on the whole."""
    random, fitted, present = rows

    def restricted(rows: dict[str, np.ndarray]) -> dict[str, NodeTable]:
        found = {}
        for name, (nodes, columns, time) in data.tables.items():
            own = np.searchsorted(present[name], rows[name])
            kept = Nodes(len(own), nodes.names[own]), columns.iloc[own]
            found[name] = NodeTable(*kept, None if time is None else time[own])
        return found

    generator = torch.Generator().manual_seed(seed)
    counts = {name: len(nodes.keyed) for name, nodes in source.nodes.items()}
    tables, groups, relations, _ = fit_columns(
        replace(data, tables=restricted(random)), counts, generator
    )
    graph = PartitionedGraph.encode(source, tables, relations)
    for key, relation in relations.items():
        is_undirected, *sizes = graph.survey(key)
        relations[key] = relation = replace(relation, is_undirected=is_undirected)
        if key == EDGES and data.target.time is None and relation.is_plain(*sizes):
            relations = {}
    nodes = torch.cat(
        [graph.numbering.nodes(name, torch.tensor(rows)) for name, rows in fitted.items()]
    )
    among = graph.among(nodes, REMEMBERED_EDGES) if graph.edges else edgeless(len(nodes), False)
    target, remembered = next(iter(fitted)), restricted(fitted)
    (columns,) = taken([graph.tables[target].columns], torch.tensor(fitted[target]))
    remembered[target] = remembered[target]._replace(columns=columns)
    known = FittedNodes.of(replace(data, tables=remembered), labelled, generator, among)
    # Positions would need a saved row for every node.
    options = BlockOptions(
        [k for k, kind in BLOCKS.items() if kind.by_partition and k != "positions"]
    )
    encoder = FeatureEncoder(tables, groups, relations, known, options)
    features = PartitionedFeatures.of(encoder, graph, nodes)
    return replace(features, encoder=encoder.with_blocks_for(features))
