"""Each row's nearest other rows: exact by scikit-learn, or near-linear in time by faiss."""

from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse
from sklearn import config_context
from sklearn.metrics.pairwise import paired_euclidean_distances
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

# A NumPy array or a SciPy CSR matrix.
Rows: TypeAlias = Any
# Queries, and the targets that they are compared with.
Meetings: TypeAlias = Iterable[tuple[np.ndarray, np.ndarray]]

MAX_ROWS_FOR_EXACT = 10_000
# Wide rows are searched through a projection, which loses more, so they stay exact for longer.
MAX_WIDE_ROWS_FOR_EXACT = 50_000
MAX_WIDTH = 256

_CELL_SIZE, _CELLS_VISITED = 500, 40
_PROJECTED_WIDTH, _SHORTLIST = 128, 8
# A block of scores stays in the cache between the product and the heaps.
_SCORES_AT_ONCE, _ENTRIES_AT_ONCE = 2**17, 2**24
_MEBIBYTES_AT_ONCE = 32


def search(rows: Rows, k: int, metric: str) -> np.ndarray:
    """``(N, k)`` neighbours, for ``0 < k < N``.

    ``"cosine"`` and ``"euclidean"`` are approximate beyond ``MAX_ROWS_FOR_EXACT`` rows, or beyond
    ``MAX_WIDE_ROWS_FOR_EXACT`` rows of over ``MAX_WIDTH`` columns. Any other metric is exact.
    To approximate, rows are split into k-means cells, and each meets the rows of its nearest cells.
    Wide rows meet on an SVD, and a shortlist of them is then ranked by the true distance.
    """
    n_rows, width = rows.shape
    is_wide = width > MAX_WIDTH
    is_small = n_rows <= (MAX_WIDE_ROWS_FOR_EXACT if is_wide else MAX_ROWS_FOR_EXACT)
    if is_small or metric not in ("cosine", "euclidean", "l2"):
        index = NearestNeighbors(n_neighbors=k, metric=metric).fit(rows)
        with config_context(working_memory=_MEBIBYTES_AT_ONCE):
            return index.kneighbors(return_distance=False)
    # Between rows of length one, the two metrics rank alike.
    rows = normalize(rows) if metric == "cosine" else rows
    if not is_wide:
        return _through_cells(rows.toarray() if scipy.sparse.issparse(rows) else rows, k)
    left, values, _ = randomized_svd(rows, _PROJECTED_WIDTH, n_iter=2, random_state=0)
    projected = normalize(left * values) if metric == "cosine" else left * values
    return _reranked(rows, _through_cells(projected, min(_SHORTLIST * k, n_rows - 1)), k)


def _through_cells(rows: np.ndarray, k: int) -> np.ndarray:
    """Split the rows into k-means cells, and compare each with the rows of its nearest cells.

    faiss's own inverted index does that one query at a time. Here all the queries that visit a
    cell meet it in a matrix product, and faiss's heaps keep the best.
    """
    import faiss  # It brings its own OpenMP runtime, which small inputs need not load.

    # faiss works in float32, and squared distances get expanded.
    points = rows - rows.mean(axis=0, dtype=np.float64).astype(rows.dtype)
    points /= max(points.max(), -points.min()) or 1
    points = np.ascontiguousarray(points, dtype=np.float32)
    n_points, n_cells = len(points), max(len(points) // max(_CELL_SIZE, k), 1)
    cells = faiss.Kmeans(points.shape[1], n_cells, niter=6, max_points_per_centroid=40, seed=0)
    cells.train(points)
    # The nearest x to q has the largest q·x − |x|²/2, which one more column makes a product.
    points = np.pad(points, ((0, 0), (0, 1)), constant_values=1)
    centres = np.pad(np.asarray(cells.centroids), ((0, 0), (0, 1)))

    def nearest(n_best: int, targets: np.ndarray, meetings: Meetings) -> np.ndarray:
        best = faiss.ResultHeap(n_points, n_best, keep_max=True)
        for visitors, inside in meetings:
            columns = targets[inside].T
            columns[-1] = -np.square(columns[:-1]).sum(axis=0) / 2
            step = max(_SCORES_AT_ONCE // max(len(inside), 1), 1)
            for start in range(0, len(visitors) if len(inside) else 0, step):
                some = visitors[start : start + step]
                best.add_result_subset(some, points.take(some, axis=0) @ columns, inside)
        best.finalize()
        return best.I

    everyone = np.arange(n_points)
    visits = nearest(min(_CELLS_VISITED, n_cells), centres, [(everyone, np.arange(n_cells))])
    # Sorted by cell, the rows and the heaps of a cell's visitors lie in a few runs of memory.
    order = visits[:, 0].argsort(kind="stable")
    points, visits = points[order], visits[order]
    visitors, members = _by_cell(visits, n_cells), _by_cell(visits[:, :1], n_cells)
    near = nearest(k + 1, points, zip(visitors, members, strict=True))
    if len(short := np.flatnonzero((near < 0).any(axis=1))):
        near[short] = nearest(k + 1, points, [(short, everyone)])[short]
    self_last = (near == everyone[:, None]).argsort(axis=1, kind="stable")
    return order[np.take_along_axis(near, self_last[:, :k], axis=1)][order.argsort()]


def _by_cell(cells: np.ndarray, n_cells: int) -> list[np.ndarray]:
    """For each cell, the rows of ``cells`` that name it."""
    n_rows, each = cells.shape
    flags = np.ones(cells.size, dtype=bool), cells.flatten(), np.arange(n_rows + 1) * each
    table = scipy.sparse.csr_array(flags, shape=(n_rows, n_cells)).tocsc()
    return np.split(table.indices.astype(np.int64), table.indptr[1:-1])


def _reranked(rows: Rows, shortlist: np.ndarray, k: int) -> np.ndarray:
    """The ``k`` of each row's shortlist that are truly nearest."""
    n_rows, n_listed = shortlist.shape
    step = max(_ENTRIES_AT_ONCE * n_rows // (n_listed * max(rows.size, 1)), 1)
    distances = []
    for start in range(0, n_rows, step):
        listed = shortlist[start : start + step]
        own = np.arange(start, start + len(listed)).repeat(n_listed)
        flat = paired_euclidean_distances(rows[own], rows[listed.flatten()])
        distances.append(flat.reshape(listed.shape))
    order = np.concatenate(distances).argsort(axis=1, kind="stable")
    return np.take_along_axis(shortlist, order[:, :k], axis=1)
