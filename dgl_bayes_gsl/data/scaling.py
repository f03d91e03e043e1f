"""Bring features of any offset and unit to one scale, so that one weight prior suits them all."""

from typing import NamedTuple

import numpy as np
import scipy
import torch
from torch import Tensor, nn

from dgl_bayes_gsl.ops.sparse import (
    by_entry,
    compress,
    from_scipy,
    stored_values,
    to_scipy,
    with_values,
)


class Scaling(NamedTuple):
    """What to subtract from each column, and what to divide it by then."""

    shift: Tensor
    scale: Tensor

    def apply(self, feat: Tensor) -> Tensor:
        """Dense or CSR ``feat``, scaled, as a CSR tensor if the result is mostly zeros."""
        feat = compress(_subtract(feat, self.shift))
        return with_values(feat, stored_values(feat) / by_entry(self.scale, feat))


class FeatureScaler(nn.Module):
    """Subtracts each column's median and divides by the root mean square of its non-zero entries.

    One last factor makes the mean squared row length 1. Unlike the mean and the standard deviation,
    these keep sparse features sparse and do not inflate rare words. Unlike normalising each row,
    they keep a linear signal linear. Until it is set, it scales any features as they need.
    """

    shift: Tensor
    scale: Tensor
    is_set: Tensor

    def __init__(self, in_feats: int) -> None:
        super().__init__()
        self.register_buffer("shift", torch.zeros(in_feats))
        self.register_buffer("scale", torch.ones(in_feats))
        self.register_buffer("is_set", torch.tensor(False))

    def adapt(self, feat: Tensor) -> None:
        """Scale all later features as these need."""
        self.adopt(_measure(feat))

    def adopt(self, scaling: Scaling) -> None:
        """Scale all later features in this way."""
        self.shift.copy_(scaling.shift)
        self.scale.copy_(scaling.scale)
        self.is_set.fill_(True)

    def holds(self, scaling: Scaling) -> bool:
        return all(map(torch.equal, scaling, (self.shift, self.scale)))

    def scaling_for(self, feat: Tensor) -> Scaling:
        """What ``forward`` would do to ``feat``."""
        return Scaling(self.shift.clone(), self.scale.clone()) if self.is_set else _measure(feat)

    def forward(self, feat: Tensor) -> Tensor:
        """Dense or CSR ``feat``, scaled, as a CSR tensor if the result is mostly zeros."""
        return self.scaling_for(feat).apply(feat)


def _measure(feat: Tensor) -> Scaling:
    feat = compress(feat)
    n_rows, n_columns = feat.shape
    count, squares = _column_sums(feat)
    shift = torch.zeros(n_columns, dtype=feat.dtype, device=feat.device)
    # The median of any other column is 0.
    filled = 2 * count >= n_rows
    if filled.any():
        shift[filled] = _columns(feat, filled).median(dim=1).values
        count, squares = _column_sums(_subtract(feat, shift))
    root_mean_square = (squares / count.clamp(min=1)).sqrt()
    # A constant column's rounding errors must not be blown up into a signal.
    is_constant = root_mean_square <= 8 * torch.finfo(feat.dtype).eps * shift.abs()
    root_mean_square = root_mean_square.masked_fill(is_constant, 1)
    row_length = (count.sum().clamp(min=1) / n_rows).sqrt()
    return Scaling(shift, (root_mean_square * row_length).to(shift))


def _columns(feat: Tensor, chosen: Tensor) -> Tensor:
    """The ``chosen`` columns, as dense rows."""
    if not feat.is_sparse_csr:
        return feat.T[chosen].contiguous()
    columns = to_scipy(feat)[:, np.flatnonzero(chosen.numpy(force=True))]
    return torch.as_tensor(columns.T.toarray(), device=feat.device)


def _subtract(feat: Tensor, shift: Tensor) -> Tensor:
    if not shift.any():
        return feat
    if not feat.is_sparse_csr:
        return feat - shift
    row = scipy.sparse.csr_array(shift[None].numpy(force=True))
    return from_scipy(to_scipy(feat) - row[np.zeros(len(feat), int)]).to(feat.device)


def _column_sums(feat: Tensor) -> tuple[Tensor, Tensor]:
    """Each column's number of non-zero entries and its sum of squares, in float64."""
    count, squares = torch.zeros(2, feat.shape[1], dtype=torch.float64, device=feat.device)
    if feat.is_sparse_csr:
        columns, values = feat.col_indices(), feat.values().double()
        count.index_add_(0, columns, values.sign().abs())
        return count, squares.index_add_(0, columns, values.square())
    # In blocks whose temporaries stay in the cache.
    for rows in feat.split(max(64, 2**17 // feat.shape[1])):
        count += rows.sign().abs().sum(dim=0)
        squares += rows.double().square().sum(dim=0)
    return count, squares
