"""Open a saved model, and find the tables of its fit among the user's."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dgl_bayes_gsl.cli.keys import Column
from dgl_bayes_gsl.cli.messages import listed
from dgl_bayes_gsl.cli.plan import Plan
from dgl_bayes_gsl.cli.table import Table
from dgl_bayes_gsl.data.frames import is_dask
from dgl_bayes_gsl.data.keys import rows_among
from dgl_bayes_gsl.data.nodes import is_positional
from dgl_bayes_gsl.data.spelling import folded
from dgl_bayes_gsl.data.typed import EdgeType
from dgl_bayes_gsl.estimators.classifier import NodeClassifier
from dgl_bayes_gsl.estimators.regressor import NodeRegressor

Model = NodeClassifier | NodeRegressor


def load(path: Path) -> Model:
    try:
        model: Model = NodeClassifier.load(path)
    except ValueError as error:
        if "holds a NodeRegressor" not in str(error):
            raise
        model = NodeRegressor.load(path)
    if not model.label_encoder_.is_flat:
        raise ValueError(f"{path} predicts several columns at once. Use it from Python.")
    return model


def plan_of(model: Model, tables: list[Table]) -> Plan:
    """Tables are known by their columns, so files may be renamed. They get the fit's spellings."""
    schema, encoder, left = model.schema_, model.feature_encoder_, list(tables)
    ends, relations = schema.ends or {}, schema.relations or []
    keys = {name: _key_name(model, name) for name in encoder.tables}
    # The edges come first, since they may have all the columns of a table that has only keys.
    edges = {}
    for key in filter(ends.__contains__, relations):
        names = [*ends[key], *(column.name for column in encoder.relations[key].columns.used)]
        edges[key] = _take(left, key[1], names, ["weight"]), ends[key]
    nodes: dict[str, Table] = {}
    for name, fitted in encoder.tables.items():
        links = [key[1] for key in relations if key[0] == name and key not in ends]
        if fitted.columns is not None or links or not nodes:
            names = [keys[name]] * (keys[name] is not None) + [c.name for c in fitted.used]
            nodes[name] = _take(left, name, names, links)
    for table in left:
        table.notes.append("The model has no use for this table.")
    used = {name: keys[name] for name in nodes}
    foreign_keys = {k: _foreign_key(k, nodes, used) for k in relations if k not in ends}
    return Plan(nodes, used, edges, foreign_keys, is_linked=schema.target is not None)


def with_fitted_keys(model: Model, feat: dict[str, Any]) -> dict[str, Any]:
    """The model knows its nodes by their keys, which it may have had as numbers or in capitals."""
    respelled = dict(feat)
    for name, fitted in _fitted_keys(model).items():
        if name in feat and _key_name(model, name) is not None:
            table, respell = feat[name], partial(_respelled, fitted=fitted)
            respelled[name] = table.map_partitions(respell) if is_dask(table) else respell(table)
    return respelled


def _respelled(table: pd.DataFrame, fitted: pd.Index) -> pd.DataFrame:
    keys = table.index
    if keys.dtype.kind in "iuf" and fitted.dtype.kind in "iuf":
        return table
    rows = rows_among(fitted, keys)
    spelled = np.where(rows >= 0, fitted.to_numpy(object)[rows], keys.to_numpy(object))
    index = pd.Index(spelled, dtype=object, name=keys.name)
    return table.set_axis(index) if index.is_unique else table


def _fitted_keys(model: Model) -> dict[str, Any]:
    encoder = model.feature_encoder_
    return dict(zip(encoder.tables, encoder.nodes.keys, strict=True))


def _key_name(model: Model, name: str) -> Any:
    keys = _fitted_keys(model)[name]
    if isinstance(keys, int):
        return None
    is_sample = model.feature_encoder_.nodes.is_sample and keys.dtype.kind in "iu"
    if keys.name is None and (is_positional(keys) or is_sample):
        return None
    return "index" if keys.name is None else keys.name  # What a column without a name is called.


def _take(tables: list[Table], name: str, needed: list[Any], optional: list[str]) -> Table:
    """Remove the table with these columns from the list, and return it."""

    def lacking(table: Table) -> list[Any]:
        return [column for column in needed if table.find(str(column)) is None]

    fitting = [table for table in tables if not lacking(table)]
    if not fitting:
        closest = min(tables, key=lambda table: len(lacking(table)), default=None)
        advice = "Pass that file too."
        if closest and len(lacking(closest)) < len(needed):
            advice = f"{closest.source} lacks {listed([*map(repr, lacking(closest))])}."
        columns = listed([*map(repr, needed)])
        raise ValueError(f"The model needs a table with the columns {columns}. {advice}")
    for fits in (
        lambda table: folded(name) == folded(table.name),
        lambda table: folded(name) in folded(table.name),
        lambda table: table.cells.shape[1] <= len({*needed, *filter(table.find, optional)}),
    ):
        fitting = [*filter(fits, fitting)] or fitting
    if len(fitting) > 1:
        raise ValueError(
            f"{fitting[0].source} and {fitting[1].source} both have the columns of the model's "
            f"table {name!r}. Give the right one that name."
        )
    table = fitting[0]
    spellings = {table.find(str(column)): column for column in (*needed, *optional)}
    table.cells = table.cells.rename(columns=spellings)
    tables.remove(table)
    return table


def _foreign_key(relation: EdgeType, nodes: dict[str, Table], keys: dict[str, Any]) -> str:
    """The command names such a relation after its column, but a fit in Python need not."""
    source, name, target = relation
    table = nodes[source]
    if name in table.cells:
        return name
    found = []
    if keys.get(target) is not None:
        key = Column(nodes[target], keys[target])
        found = [c for c in table.cells if c != keys[source] and Column(table, c).refers_to(key)]
    if len(found) != 1:
        raise ValueError(f"{table.source} needs a column {name!r} with the keys of {target}.")
    return found[0]
