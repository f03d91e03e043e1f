"""Choose between two joins of the same tables. Under the wrong one, nothing depends on anything."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from dgl_bayes_gsl.data.graph_data import GraphData

# So many columns of a table, flags of a column and edges of a relation show a dependence.
_COLUMNS, _FLAGS, _EDGES = 16, 4, 20_000
# The better join's statistic must be beyond chance, and this many times the other's.
_BEYOND_CHANCE, _MARGIN = 4, 1.5


def is_better(first: float, second: float) -> bool | None:
    """Whether the ``first`` of two values of ``agreement`` wins, or None if neither does."""
    is_clear = max(first, second) > max(_BEYOND_CHANCE, _MARGIN * min(first, second))
    return first > second if is_clear else None


def agreement(data: GraphData, labels: pd.DataFrame, of_columns: bool) -> float:
    """The largest z-score of the labels with a column of their rows, or with anything across edges.

    With ``of_columns``, two columns across edges count too.
    """
    scores = {name: _scores(t.columns, t.nodes.count) for name, t in data.tables.items()}
    target, known = next(iter(scores)), _scores(labels, len(labels))
    pairs = [(known, scores[target])]
    scores[target] = np.hstack([known, scores[target]])
    for (source, _, destination), relation in data.relations.items():
        keys = relation.edges.keys.unique().numpy()
        src, dst = np.divmod(keys[:: 1 + len(keys) // _EDGES], relation.edges.n_nodes)
        src, dst = src[src != dst], dst[src != dst]
        ends = [scores[source][src - data.spans[source].start]]
        ends += [scores[destination][dst - data.spans[destination].start]]
        if of_columns:
            pairs.append((ends[0], ends[1]))
        for name, own, other in zip((source, destination), ends, ends[::-1], strict=True):
            pairs += [(own[:, : known.shape[1]], other)] * (name == target)
    return max(np.abs(a.T @ b / np.sqrt(1 + (a * a).T @ (b * b))).max(initial=0) for a, b in pairs)


def _scores(table: object, n_rows: int) -> np.ndarray:
    """Standardised ranks and flags, which are 0 where a cell is missing."""
    columns = table.iloc[:, :_COLUMNS].items() if isinstance(table, pd.DataFrame) else ()
    parts = [(part - part.mean()) / part.std() for _, cells in columns for part in _parts(cells)]
    return np.nan_to_num(np.column_stack([np.zeros(n_rows), *parts]))


def _parts(cells: pd.Series) -> Iterator[pd.Series]:
    if not all(map(pd.api.types.is_hashable, cells)):
        return
    cells = cells.astype(object).where(cells.notna(), np.nan).infer_objects()
    if cells.dtype.kind in "iufmM" and cells.nunique() > _FLAGS:
        yield cells.rank()
    else:
        for value in cells.value_counts().index[:_FLAGS]:
            yield cells.isin([value]).astype(float).where(cells.notna())
