"""Features of linked tables as an analyst would build them, with none of the package's code."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import normalize

from benchmarks.table_sets import TableSet

MOST_CATEGORIES, MOST_EDGE_TYPES = 40, 6
# Paths multiply, so a text keeps fewer directions after each step: none, one and two.
TEXT_WIDTHS = 128, 32, 8
SMOOTHING_HOPS = 2, 6
# A path that leads anywhere from a smaller share of the rows meets too few labels to learn from.
LEAST_REACH = 0.05

Walk = list[sparse.csr_array]  # Each step's matrix averages over a row's neighbours.


class Block(NamedTuple):
    """A table in numbers. Its texts are kept apart, with their strongest directions first."""

    columns: list[np.ndarray]
    texts: list[np.ndarray]

    def matrix(self, n_steps: int = 0) -> np.ndarray:
        texts = [text[:, : TEXT_WIDTHS[n_steps]] for text in self.texts]
        return np.hstack([*self.columns, *texts], dtype=np.float32)


class Step(NamedTuple):
    """One relation in one direction, and a summary of its edges for each row that it leaves."""

    start: str
    end: str
    matrix: sparse.csr_array
    summary: np.ndarray


class Features(NamedTuple):
    """What needs no labels: a matrix, and the walks that return to the labelled table."""

    matrix: np.ndarray
    walks: list[Walk]


def own_features(data: TableSet) -> Features:
    """Encode the labelled table's own columns, and ignore every relation."""
    return Features(encode(data.own_table).matrix(), [])


def linked_features(data: TableSet) -> Features:
    """Add the summaries of the edges, and the means of all blocks along paths and over hops."""
    tables, steps = _tables(data), [*_steps(data)]
    # Trees cannot extrapolate to later dates, so a dated row reads other dates as ages at its own.
    dates = {name: _years(table if data.time else table[[]]) for name, table in tables.items()}
    now = dates[data.table][[data.time] if data.time else []].to_numpy()
    blocks = {name: encode(table.drop(columns=[*dates[name]])) for name, table in tables.items()}
    for step in steps:
        blocks[step.start].columns.append(step.summary)
    own = blocks[data.table]
    parts, walks = [own.matrix(), dates[data.table].to_numpy()], []
    firsts = [step for step in steps if step.start == data.table]
    pairs = [[first, step] for first in firsts for step in steps if step.start == first.end]
    for path in [*([first] for first in firsts), *pairs]:
        walk, end = [step.matrix for step in path], path[-1].end
        if _carry(walk, np.ones(len(tables[end]))).astype(bool).mean() >= LEAST_REACH:
            parts.append(mean_along(walk, blocks[end].matrix(len(path))))
            parts.append(now - mean_along(walk, dates[end].to_numpy()))
            if end == data.table:
                walks.append(walk)
    smoothing = _smoothing_walks(tables, steps, data.table)
    parts += [mean_along(walk, own.matrix(1)) for walk in smoothing]
    return Features(np.hstack(parts), walks + smoothing)


def mean_along(walk: Walk, values: np.ndarray) -> np.ndarray:
    """Average the known ``values`` where each row's walk ends. The mean of none is NaN."""
    known = ~np.isnan(values)
    # Labels are known a whole row at a time, and then one column of weights serves them all.
    weights = known[:, :1] if (known == known[:, :1]).all() else known
    with np.errstate(invalid="ignore"):
        return _carry(walk, np.where(known, values, 0)) / _carry(walk, weights)


def encode(table: pd.DataFrame) -> Block:
    """Turn numbers and dates into ranks, categories into one-hot columns, and text into tf-idf."""
    block = Block([np.empty((len(table), 0))], [])
    for _, column in table.items():
        if not pd.api.types.is_string_dtype(column.dtype):
            block.columns.append(column.rank(pct=True).to_numpy(float, na_value=np.nan)[:, None])
        elif column.nunique() <= MOST_CATEGORIES:
            block.columns.append(pd.get_dummies(column).to_numpy(float))
        else:
            block.texts.append(_text_directions(column.fillna("")))
    return block


def _years(table: pd.DataFrame) -> pd.DataFrame:
    """Return the columns of dates, and those of numbers that are named as years, in years."""
    years = table.select_dtypes("number").filter(regex="(?i)year").astype(float)
    for name, column in table.select_dtypes("datetime").items():
        years[name] = column.dt.year + column.dt.day_of_year / 366
    return years


def _text_directions(column: pd.Series) -> np.ndarray:
    is_long = column.str.split().str.len().mean() > 5
    # A short text keeps its capitals, which tell a name from a common word.
    options = {} if is_long else {"analyzer": "char_wb", "ngram_range": (2, 4), "lowercase": False}
    counts = TfidfVectorizer(sublinear_tf=True, dtype=np.float32, **options).fit_transform(column)
    return TruncatedSVD(min(TEXT_WIDTHS[0], *counts.shape), random_state=0).fit_transform(counts)


def _tables(data: TableSet) -> dict[str, pd.DataFrame]:
    return data.feat if isinstance(data.feat, dict) else {data.table: data.feat}


def _steps(data: TableSet) -> Iterator[Step]:
    tables, graph = _tables(data), data.graph
    relations = graph if isinstance(graph, dict) else {(data.table, "", data.table): graph}
    for (source, _, target), edges in relations.items():
        texts = edges.drop(columns=["src", "dst"]).select_dtypes(["object", "string"])
        types = [name for name in texts if edges[name].nunique() <= MOST_EDGE_TYPES][:1]
        for part in [part for _, part in edges.groupby(types)] if types else [edges]:
            columns = pd.DataFrame(encode(part.drop(columns=["src", "dst", *types])).matrix(2))
            src = source, tables[source].index.get_indexer(part["src"])
            dst = target, tables[target].index.get_indexer(part["dst"])
            for (start, rows), (end, ends) in (src, dst), (dst, src):
                shape = len(tables[start]), len(tables[end])
                counts = sparse.csr_array((np.ones(len(rows), np.float32), (rows, ends)), shape)
                groups = columns.groupby(rows)
                figures = pd.concat([groups.mean(), groups.min(), groups.max()], axis=1)
                summary = np.c_[np.log1p(counts.sum(axis=1)), figures.reindex(range(shape[0]))]
                yield Step(start, end, normalize(counts, "l1"), summary)


def _smoothing_walks(tables: dict[str, pd.DataFrame], steps: list[Step], own: str) -> list[Walk]:
    """Walk over all tables' rows at once, along any relation in either direction."""
    sizes = [len(table) for table in tables.values()]
    identity = sparse.eye_array(sum(sizes), dtype=np.float32, format="csr")
    stops = dict(zip(tables, np.cumsum(sizes), strict=True))
    rows_of = {name: identity[stop - len(tables[name]) : stop] for name, stop in stops.items()}
    linked = sum(rows_of[step.start].T @ step.matrix.sign() @ rows_of[step.end] for step in steps)
    # A walk that may stay put also reaches the rows that are fewer hops away.
    hop = normalize(sparse.csr_array(linked + identity), "l1")
    return [[rows_of[own], *[hop] * n_hops, rows_of[own].T] for n_hops in SMOOTHING_HOPS]


def _carry(walk: Walk, values: np.ndarray) -> np.ndarray:
    for matrix in reversed(walk):
        values = matrix @ values
    return values
