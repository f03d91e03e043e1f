"""Which nodes of a later graph were there during the fit, told by their features."""

import torch
from torch import Tensor

from dgl_bayes_gsl.data.buffers import Resizing
from dgl_bayes_gsl.ops.csr import Csr

_ENTRIES_AT_ONCE = 2**18
# Odd multipliers, modulo 2^64, of an entry's place and of its bits.
_OF_PLACE, _OF_BITS = 0x2545F4914F6CDD1D, 0x5851F42D4C957F2D


class KnownRows(Resizing):
    """The sorted ``fingerprints`` of the fitted nodes."""

    prints: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("prints", torch.zeros(0, dtype=torch.long))

    def added(self, prints: Tensor) -> Tensor:
        """The ids of the unknown rows, if most known ones are there too, and else none."""
        if len(self.prints) == 0:
            return prints[:0]
        places = torch.searchsorted(self.prints, prints).clamp(max=len(self.prints) - 1)
        is_known = self.prints[places] == prints
        has_grown = 2 * len(places[is_known].unique()) > len(self.prints)
        return (~is_known & has_grown).nonzero()[:, 0]


def fingerprints(feat: Tensor) -> Tensor:
    """A hash of each row in float32, the same for dense and CSR ``feat`` and on every device."""
    if feat.is_sparse_csr:
        entries = Csr.nonzeros(feat)
        hashes = _hashes(entries.value, entries.col)
        return hashes.new_zeros(len(feat)).index_add_(0, entries.row, hashes)
    columns = torch.arange(feat.shape[1], device=feat.device)
    size = max(1, _ENTRIES_AT_ONCE // feat.shape[1])
    return torch.cat([_hashes(rows, columns).sum(dim=1) for rows in feat.split(size)])


def _hashes(values: Tensor, columns: Tensor) -> Tensor:
    """0 for a value of 0."""
    mixed = (values.float() + 0.0).view(torch.int32) * ((2 * columns + 1) * _OF_PLACE)
    return (mixed ^ (mixed >> 29)) * _OF_BITS
