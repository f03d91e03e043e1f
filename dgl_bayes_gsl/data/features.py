"""Features as users have them, as a dense or a CSR tensor."""

from typing import Any

import scipy
import torch
from torch import Tensor

from dgl_bayes_gsl.checks import as_tensor, check_finite
from dgl_bayes_gsl.ops.sparse import from_scipy, stored_values, to_scipy

# Beyond this, rounding to float32 could cost a column with an offset its differences.
_LARGE = 2**12


def as_data(values: Any, name: str) -> Tensor:
    """A tensor as it is, with any gradient; an array as a tensor; a SciPy matrix as CSR."""
    if isinstance(values, Tensor):
        return values
    return from_scipy(widened(values)) if scipy.sparse.issparse(values) else as_tensor(values, name)


def widened(matrix: Any) -> Any:
    """A SciPy matrix whose repeated entries can be added up without overflow."""
    if matrix.dtype.kind not in "iu":
        return matrix
    entries = matrix.tocoo()  # Its ``astype`` would add them up first.
    return scipy.sparse.coo_array(
        (entries.data.astype(float), (entries.row, entries.col)), matrix.shape
    )


def read_features(feat: Any, in_feats: int, like: Tensor) -> Tensor:
    """Finite ``(N, in_feats)`` features with the dtype and device of ``like``.

    Sparse features, of SciPy or in any layout of torch, come back as a CSR tensor. Large numbers
    keep float64 until they are scaled.
    """
    feat = as_tensor(as_data(feat, "feat"), "feat")
    if feat.ndim != 2 or feat.shape[1] != in_feats:
        raise ValueError(
            f"feat must have shape (nodes, in_feats={in_feats}), not {tuple(feat.shape)}."
        )
    if len(feat) == 0:
        raise ValueError("feat has no rows: there must be at least one node.")
    is_precise = feat.dtype in (torch.float64, torch.int64, torch.int32)
    feat = feat.to_dense().contiguous() if feat.dense_dim() > 0 else _canonical(feat)
    rounded = feat.to(like.device, like.dtype)
    check_finite("feat", rounded)
    values = stored_values(rounded)
    is_large = values.numel() and torch.stack(values.aminmax()).abs().max() > _LARGE
    return feat.to(like.device, torch.float64) if is_large and is_precise else rounded


def _canonical(feat: Tensor) -> Tensor:
    feat = feat.to("cpu", torch.float64)
    if feat.is_sparse_csr:
        return from_scipy(to_scipy(feat))
    entries = feat.to_sparse_coo().coalesce()
    parts = entries.values().numpy(), entries.indices().numpy()
    return from_scipy(scipy.sparse.coo_array(parts, feat.shape))
