"""Bring features of any offset and unit to one scale, so that one weight prior suits them all."""

import math
from typing import NamedTuple

import numpy as np
import scipy
import torch
from torch import Tensor, nn

from dgl_bayes_gsl.ops.csr import Csr
from dgl_bayes_gsl.ops.sparse import (
    by_entry,
    compress,
    from_scipy,
    row_lengths,
    scale_rows,
    stored_values,
    take_rows,
    to_scipy,
    with_values,
)

# What is this many times the size that nine in ten stay under is an outlier: a row, or an entry.
_USUAL_SHARE, _WILD_ROW, _WILD_ENTRY = 0.9, 20, 4
# No row stays longer than this many times the root mean square length.
_LONGEST_ROW = 5.0
# More entries would hardly move a quantile.
_ENTRIES_FOR_LIMITS = 2**20


class Scaling(NamedTuple):
    """What is done to each column, in this order, and then to each row.

    Attributes:
        shift: Is subtracted.
        remainder: What ``shift`` lost in rounding, which matters for columns such as Unix times.
        scale: Divides.
        limit: Beyond this size, entries grow only logarithmically.
        longest: Longer rows are shrunk to this length.
    """

    shift: Tensor
    remainder: Tensor
    scale: Tensor
    limit: Tensor
    longest: Tensor

    def apply(self, feat: Tensor) -> Tensor:
        """Dense or CSR ``feat`` in the dtype of ``scale``, as CSR if it is now mostly zeros.

        Dense features that need a gradient stay dense, and keep it.
        """
        feat = _subtract(feat, self.shift.to(feat.dtype) + self.remainder).to(self.scale.dtype)
        feat = feat if feat.requires_grad else compress(feat)
        values, limit = stored_values(feat) / by_entry(self.scale, feat), by_entry(self.limit, feat)
        wild = ((values > limit) | (values < -limit)).nonzero(as_tuple=True)
        limit, sizes = limit.expand_as(values)[wild], values[wild].abs().nan_to_num()
        values[wild] = values[wild].sign() * limit * (1 + sizes.log() - limit.log())
        feat = with_values(feat, values)
        excess = row_lengths(feat) / self.longest
        return scale_rows(feat, 1 / excess.clamp(min=1)) if excess.max() > 1 else feat


class FeatureScaler(nn.Module):
    """Subtracts each column's median and divides by the root mean square of its non-zero entries.

    One last factor makes the mean squared row length 1. Unlike the mean and the standard deviation,
    these keep sparse features sparse and do not inflate rare words. Unlike normalising each row,
    they keep a linear signal linear. Outliers count in none of this, and are drawn in. Until it is
    set, it scales any features as they need.

    Args:
        in_feats: The number of columns.
        is_idle: Whether to leave the features as they are.
    """

    is_set: Tensor

    def __init__(self, in_feats: int, is_idle: bool = False) -> None:
        super().__init__()
        zeros, self._is_idle = torch.zeros(in_feats), is_idle
        idle = Scaling(zeros, zeros.clone(), zeros + 1, zeros + math.inf, torch.tensor(math.inf))
        for name, buffer in idle._asdict().items():
            self.register_buffer(name, buffer)
        self.register_buffer("is_set", torch.tensor(False))

    def adopt(self, scaling: Scaling) -> None:
        """Scale all later features in this way."""
        for own, new in zip(self._scaling, scaling, strict=True):
            own.copy_(new)
        self.is_set.fill_(True)

    def holds(self, scaling: Scaling) -> bool:
        return all(map(torch.equal, scaling, self._scaling))

    def scaling_for(self, feat: Tensor, unit_entries: bool = False) -> Scaling:
        """What ``forward`` would do to ``feat``. ``unit_entries`` leaves the last factor out."""
        if self.is_set or self._is_idle:
            return Scaling(*(part.clone() for part in self._scaling))
        return _measure(feat, self._scaling.scale.dtype, unit_entries)

    def forward(self, feat: Tensor) -> Tensor:
        return self.scaling_for(feat).apply(feat)

    @property
    def _scaling(self) -> Scaling:
        return Scaling(*map(self.get_buffer, Scaling._fields))


def _measure(feat: Tensor, dtype: torch.dtype, unit_entries: bool) -> Scaling:
    feat = compress(feat)
    shift = _medians(feat)
    centred = compress(_subtract(feat, shift).to(dtype))
    lengths = row_lengths(centred).nan_to_num()
    if lengths.any() and (is_wild := lengths > _WILD_ROW * _usual(lengths[lengths > 0])).any():
        centred = take_rows(centred, (~is_wild).nonzero()[:, 0])
    limit = _WILD_ENTRY * _usual_entries(centred)
    count, squares = _column_sums(centred, limit)
    root_mean_square = (squares / count.clamp(min=1)).sqrt()
    # A constant column's rounding errors must not be blown up into a signal.
    is_constant = root_mean_square <= 8 * torch.finfo(feat.dtype).eps * shift.abs()
    row_length = (count.sum().clamp(min=1) / len(centred)).sqrt()
    factor = 1 if unit_entries else row_length
    scale = root_mean_square.masked_fill(is_constant, 1) * factor
    limit, longest = (limit / scale).masked_fill(is_constant, 1), _LONGEST_ROW * row_length / factor
    parts = shift, shift - shift.to(dtype), scale, limit, longest
    return Scaling(*(part.to(dtype) for part in parts))


def _medians(feat: Tensor) -> Tensor:
    medians = torch.zeros(feat.shape[1], dtype=feat.dtype, device=feat.device)
    # The median of any other column is 0.
    filled = 2 * _column_sums(feat, medians + math.inf)[0] >= len(feat)
    if not feat.is_sparse_csr:
        columns = feat.T[filled].contiguous()
    else:
        chosen = to_scipy(feat)[:, np.flatnonzero(filled.numpy(force=True))]
        columns = torch.as_tensor(chosen.T.toarray(), device=feat.device)
    return medians.masked_scatter(filled, columns.median(dim=1).values)


def _usual(sizes: Tensor) -> Tensor:
    return sizes.kthvalue(1 + int(_USUAL_SHARE * (len(sizes) - 1))).values


def _usual_entries(feat: Tensor) -> Tensor:
    """``_usual`` of each column's non-zero sizes, or infinity if it has none."""
    n_rows = len(feat) * _ENTRIES_FOR_LIMITS // max(stored_values(feat).numel(), 1)
    chosen = torch.randperm(len(feat), generator=torch.Generator().manual_seed(0))
    entries = Csr.nonzeros(take_rows(feat, chosen[: max(n_rows, 1000)].to(feat.device)))
    sizes, order = entries.value.abs().sort()
    columns = Csr.from_entries(entries.col[order], order, sizes, (feat.shape[1], len(sizes)))
    counts = columns.ptr.diff()
    places = columns.ptr[:-1] + (_USUAL_SHARE * (counts.double() - 1)).long()
    return torch.cat([columns.value, sizes.new_full((1,), math.inf)])[places.where(counts > 0, -1)]


def _subtract(feat: Tensor, shift: Tensor) -> Tensor:
    if not shift.any():
        return feat
    if not feat.is_sparse_csr:
        return feat - shift
    row = scipy.sparse.csr_array(shift[None].numpy(force=True))
    return from_scipy(to_scipy(feat) - row[np.zeros(len(feat), int)]).to(feat.device)


def _column_sums(feat: Tensor, limit: Tensor) -> tuple[Tensor, Tensor]:
    """The number of non-zero entries up to ``limit`` in each column, and their sum of squares."""
    count, squares = torch.zeros(2, feat.shape[1], dtype=torch.float64, device=feat.device)
    if feat.is_sparse_csr:
        columns, sizes = feat.col_indices(), feat.values().double().abs()
        sizes.masked_fill_(sizes > limit[columns], 0)
        return count.index_add_(0, columns, sizes.sign()), squares.index_add_(0, columns, sizes**2)
    # In blocks whose temporaries stay in the cache.
    for rows in feat.split(max(64, 2**17 // feat.shape[1])):
        sizes = rows.abs().masked_fill_(rows.abs() > limit, 0)
        count += sizes.sign().sum(dim=0)
        squares += sizes.double().square().sum(dim=0)
    return count, squares
