"""Nearest neighbours in feature space, without the hubs that ties would make."""

from typing import Any

import numpy as np
import scipy
import torch
from sklearn.preprocessing import normalize
from torch import Tensor

from dgl_bayes_gsl.checks import check_count
from dgl_bayes_gsl.data.search import MAX_ROWS_FOR_EXACT, Rows, search
from dgl_bayes_gsl.ops.sparse import to_scipy

# This many equal rows are searched like any others. They are too few to make a hub.
_FEW_COPIES = 8
# Up to this many entries, sparse input is made dense, so that both layouts break ties alike.
_MAX_DENSE_COPY = 2**25


def nearest_neighbours(
    feat: Tensor, k: int, metric: str, parts: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The ends of edges into each node from its ``k`` nearest others, or all if they are fewer.

    The search is exact on small inputs and approximate on large ones; see ``search``. Many equal
    rows are joined in a shuffled ring, and share other rows' edges evenly. Under ``"cosine"`` an
    all-zero row has no edges. The result depends on the arguments alone.

    Args:
        feat: ``(N, D)``, dense or sparse.
        k: Neighbours a node.
        metric: scikit-learn's name for a distance.
        parts: The sizes of consecutive runs of nodes that no edge may join.
    """
    check_count("k", k, 0)
    sizes = [len(feat)] if parts is None else parts.tolist()
    if sum(sizes) != len(feat) or min(sizes) < 0:
        raise ValueError(f"parts must be sizes that add up to {len(feat)} nodes, not {sum(sizes)}.")
    rows, ends, start = _as_rows(feat), [], 0
    for size in sizes:
        nodes, near = _neighbours(rows[start : start + size], k, metric)
        ends.append(start + np.stack([near.flatten(), nodes.repeat(near.shape[1])]))
        start += size
    src, dst = torch.as_tensor(np.concatenate(ends, axis=1), device=feat.device)
    return src, dst


def _as_rows(feat: Tensor) -> Rows:
    feat = feat.detach().cpu()
    feat = feat if feat.dtype == torch.float64 else feat.float()
    if feat.layout == torch.strided or feat.numel() <= _MAX_DENSE_COPY:
        return feat.to_dense().numpy()
    rows = scipy.sparse.csr_matrix(to_scipy(feat.to_sparse_csr()), copy=True)
    rows.sum_duplicates()
    rows.eliminate_zeros()
    return rows


def _neighbours(rows: Rows, k: int, metric: str) -> tuple[np.ndarray, np.ndarray]:
    """The nodes that have neighbours, and a row of neighbours for each."""
    n_rows = rows.shape[0]
    is_live = np.ones(n_rows, dtype=bool)
    if metric == "cosine" and n_rows > 0:
        rows, is_live = _well_scaled(rows)
    nodes = np.flatnonzero(is_live)
    k = min(k, len(nodes) - 1)
    if k <= 0:
        return nodes, np.zeros((len(nodes), 0), dtype=np.int64)

    group = _equal_rows(normalize(rows) if metric == "cosine" else rows)
    size = np.bincount(group)
    first = size.cumsum() - size
    # Ties go in a shuffled order: node ids often follow the classes.
    random = np.random.default_rng(0)
    members = np.lexsort((random.permutation(n_rows), group))
    rank = np.empty_like(members)
    rank[members] = np.arange(n_rows) - first[group[members]]
    n_copies = max(k + 1, _FEW_COPIES)
    is_crowded = is_live & (size[group] > n_copies)

    near = np.zeros((n_rows, k), dtype=np.int64)
    # Leaving rows out changes how all other ties break, so zero rows stay unless they matter.
    searched = np.flatnonzero(~is_crowded | (rank < n_copies))
    if is_crowded.any() or n_rows > MAX_ROWS_FOR_EXACT:
        searched = searched[is_live[searched]]
    near[searched] = _search_among(rows, searched, k, metric)
    if not is_live[near[searched[is_live[searched]]]].all():
        searched = searched[is_live[searched]]
        near[searched] = _search_among(rows, searched, k, metric)
    if not is_crowded.any():
        return nodes, near[nodes]

    # A crowd's members form a ring, and each outsider meets it at a place of its own.
    place = rank[near] + random.integers(n_rows, size=(n_rows, 1)) * is_crowded[near]
    crowd = group[near]
    place[is_crowded] = rank[is_crowded, None] + np.arange(1, k + 1)
    crowd[is_crowded] = group[is_crowded, None]
    return nodes, members[first[crowd] + place % size[crowd]][nodes]


def _search_among(rows: Rows, chosen: np.ndarray, k: int, metric: str) -> np.ndarray:
    return chosen[search(rows if len(chosen) == rows.shape[0] else rows[chosen], k, metric)]


def _well_scaled(rows: Rows) -> tuple[Rows, np.ndarray]:
    """Rows whose norms neither vanish nor overflow, and which of them are not zero."""
    is_sparse = scipy.sparse.issparse(rows)
    largest = abs(rows).max(axis=1)
    largest = largest.toarray().flatten() if is_sparse else largest
    # Scaling by a power of two changes no digit of a cosine.
    shift = -np.frexp(largest)[1]
    if abs(shift).max() > 10 and is_sparse:
        rows = rows.copy()
        rows.data = np.ldexp(rows.data, shift.repeat(np.diff(rows.indptr)))
    elif abs(shift).max() > 10:
        rows = np.ldexp(rows, shift[:, None])
    return rows, largest > 0


def _equal_rows(rows: Rows) -> np.ndarray:
    """One number a row, shared by equal rows."""
    keys: Any
    if scipy.sparse.issparse(rows):
        spans = map(slice, rows.indptr[:-1], rows.indptr[1:])
        keys = (rows.indices[span].tobytes() + rows.data[span].tobytes() for span in spans)
    else:
        keys = (row.tobytes() for row in rows + 0.0)  # Adding zero turns -0.0 into 0.0.
    numbers: dict[bytes, int] = {}
    return np.fromiter((numbers.setdefault(key, len(numbers)) for key in keys), dtype=np.int64)
