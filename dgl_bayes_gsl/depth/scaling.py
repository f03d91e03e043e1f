"""Bring features of any offset and unit to one scale, so that one weight prior suits them all."""

import torch
from torch import Tensor, nn

from dgl_bayes_gsl.graph.features import compress


class FeatureScaler(nn.Module):
    """Subtracts each column's median and divides by the root mean square of its non-zero entries.

    One last factor makes the mean squared row length 1. Unlike the mean and the standard deviation,
    these keep sparse features sparse and do not inflate rare words. Unlike normalising each row,
    they keep a linear signal linear.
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
        shift, scale = _statistics(feat)
        self.shift.copy_(shift)
        self.scale.copy_(scale)
        self.is_set.fill_(True)

    def forward(self, feat: Tensor) -> Tensor:
        """Dense ``feat``, scaled, as a CSR tensor if it is mostly zeros."""
        shift, scale = (self.shift, self.scale) if self.is_set else _statistics(feat)
        feat = compress(feat - shift if shift.any() else feat)
        if not feat.is_sparse_csr:
            return feat / scale
        feat.values().div_(scale[feat.col_indices()])
        return feat


def _statistics(feat: Tensor) -> tuple[Tensor, Tensor]:
    count = _count_nonzero(feat)
    shift = feat.new_zeros(feat.shape[1])
    # The median of any other column is 0.
    filled = 2 * count >= len(feat)
    if filled.any():
        shift[filled] = feat[:, filled].median(dim=0).values
        feat = feat - shift
        count = _count_nonzero(feat)
    length = sum(rows.double().square().sum(dim=0) for rows in _blocks(feat)) ** 0.5
    root_mean_square = length / count.clamp(min=1).sqrt()
    # A constant column's rounding errors must not be blown up into a signal.
    is_constant = root_mean_square <= 8 * torch.finfo(feat.dtype).eps * shift.abs()
    root_mean_square = root_mean_square.masked_fill(is_constant, 1)
    row_length = (count.sum().clamp(min=1) / len(feat)).sqrt()
    return shift, (root_mean_square * row_length).to(feat)


def _count_nonzero(feat: Tensor) -> Tensor:
    return torch.stack([rows.sign().abs().sum(dim=0) for rows in _blocks(feat)]).double().sum(dim=0)


def _blocks(feat: Tensor) -> tuple[Tensor, ...]:
    """Rows in blocks whose temporaries stay in the cache."""
    return feat.split(max(64, 2**17 // feat.shape[1]))
