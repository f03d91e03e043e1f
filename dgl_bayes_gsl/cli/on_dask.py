"""The command's tables on Dask. A few rows of each show how they fit together."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import dask
import dask.dataframe as dd
import pandas as pd
import pyarrow
from distributed import Client

from dgl_bayes_gsl.cli.folders import PARQUET_ENDINGS, parquet_files
from dgl_bayes_gsl.cli.plan import Plan
from dgl_bayes_gsl.cli.table import Table
from dgl_bayes_gsl.data.edge_ends import can_be_keys
from dgl_bayes_gsl.data.spelling import folded
from dgl_bayes_gsl.partitioned import tables as partitioned
from dgl_bayes_gsl.partitioned.alignment import present_rows
from dgl_bayes_gsl.partitioned.layout import rows_holding

_SAMPLED = 2000
# A column holds no keys if its sampled values recur this often in all rows.
_RECURRING = 1.1


def cluster(address: str | None) -> AbstractContextManager[Any]:
    """Without an address, Dask's local scheduler does the work."""
    try:
        return nullcontext() if address is None else Client(address)
    except (OSError, ValueError) as error:
        raise ValueError(f"No Dask scheduler answers at {address}. {error}") from error


def read_parquet(path: Path) -> Table:
    """It has no ``cells`` until it is ``sampled``. The workers must see the same path."""
    files, options = parquet_files(path), {}
    # Arrow cannot infer the type of a column in the folders' names if one of them is null.
    if named := [part.partition("=") for part in files[0].relative_to(path).parts[:-1]]:
        fields = [(name, pyarrow.string()) for name, mark, _ in named if mark]
        options = {"partitioning": {"flavor": "hive", "schema": pyarrow.schema(fields)}}
    listed = [str(file.resolve()) for file in files]
    whole = dd.read_parquet(listed, dataset=options, parquet_file_extension=None)
    is_key = whole.index.name is not None or whole.index.dtype.kind not in "iu"
    whole = whole.reset_index(drop=not is_key or whole.index.name in whole.columns)
    path = path.resolve() if path.name in ("", "..") else path
    name = path.stem if path.suffix.lower() in PARQUET_ENDINGS else path.name
    return Table(name, path.name, pd.DataFrame(), whole=whole)


def sampled(tables: list[Table]) -> None:
    """Give each random ``cells``, and the rows that those of any table may name."""
    for table in (table for table in tables if table.whole is None):
        with dask.config.set({"dataframe.convert-string": False}):
            table.whole = dd.from_pandas(table.cells.reset_index(drop=True), 1)
    held = partitioned.Table.together([table.whole for table in tables])
    for table, own in zip(tables, held, strict=True):
        if not len(own):
            raise ValueError(f"{table.source} has no rows.")
        rows = own.random_rows(_SAMPLED, 0)
        table.cells, table.count = own.take(rows).set_axis(rows + 1), len(own)
    values = [c.dropna() for table in tables for _, c in table.cells.items()]
    for table, own in zip(tables, held, strict=True):
        table.named = own.take(rows_holding(own, [*filter(can_be_keys, values)]))
        columns = ((name, c) for name, c in table.cells.items() if can_be_keys(c.dropna()))
        unique = {name: c.dropna().unique() for name, c in columns if 2 * c.nunique() > len(c)}
        counts = own.frames.map(_counts_of, unique).compute()
        for name, found in unique.items():
            if sum(part[name] for part in counts) > _RECURRING * len(found):
                table.recurring.add(name)


def labels_in(table: Table, column: str) -> pd.Series:
    """The cells that are not null, with their line numbers."""
    cells = present_rows(partitioned.Table.of(table.whole[column]))
    return cells.set_axis(cells.index + 1)


def keys_at(plan: Plan, lines: pd.Index) -> pd.Index:
    """The keys in these lines of the table to predict, or else the rows' numbers."""
    rows, key = lines.to_numpy() - 1, plan.keys[plan.target]
    if key is None:
        return pd.Index(rows)
    return pd.Index(partitioned.Table.of(plan.nodes[plan.target].whole[key]).take(rows))


def arguments(plan: Plan) -> tuple[dict[Any, Any], dict[str, Any]]:
    """What ``Plan.arguments`` gives."""
    feat = {}
    for name, table in plan.nodes.items():
        whole, key = _columns(table, [*table.cells]), plan.keys[name]
        if key is not None:
            whole = whole.map_partitions(_with_keys, key).clear_divisions()
        feat[name] = whole
    graph: dict[Any, Any] = dict(plan.foreign_keys)
    for relation, (table, ends) in plan.edges.items():
        graph[relation] = _columns(table, [*ends, *(c for c in table.cells if c not in ends)])
    return graph, feat


def in_turn(tables: list[Any]) -> Iterator[list[Any]]:
    """One partition of each of these at a time. Those that end early are followed by no rows."""
    parts = [table.to_delayed(optimize_graph=False) for table in tables]
    for place in range(len(parts[0])):
        found = dask.compute(*(own[min(place, len(own) - 1)] for own in parts))
        yield [t if place < len(own) else t.iloc[:0] for t, own in zip(found, parts, strict=True)]


def _columns(table: Table, names: list[Any]) -> Any:
    """A saved model may have given them its own spellings."""
    own = {folded(column): column for column in table.whole.columns}
    chosen = {name if name in table.whole.columns else own[folded(name)]: name for name in names}
    return table.whole[[*chosen]].rename(columns=chosen)


def _with_keys(frame: pd.DataFrame, key: str) -> pd.DataFrame:
    return frame.set_index(key)


def _counts_of(frame: pd.DataFrame, values: dict[str, Any]) -> dict[str, int]:
    return {name: int(frame[name].isin(own).sum()) for name, own in values.items()}
