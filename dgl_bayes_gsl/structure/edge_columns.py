"""From the columns of the listed edges to what a scorer reads of each pair."""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dgl_bayes_gsl.data import Graph

#: What a pair has beside the user's columns: how often it is listed, and in which directions.
N_DERIVED = 2
# Entries are clipped at this many typical distances from the median.
_LIMIT = 5.0
# In the same unit. A rare type of edge must not be blown up.
_MIN_DEVIATION = 0.25


def cleaned(listed: Graph, symmetric: bool) -> Graph:
    """Return ``listed.cleaned``, with each edge's mean columns and, last, its number of listings.

    All of these are 0 for an edge that is only the reverse of a listed one.
    """
    edges = listed.cleaned(symmetric)
    if listed.columns is None:
        return edges
    is_edge = (listed.weight > 0) & (listed.src != listed.dst)
    values = listed.columns[is_edge].double()
    rows = torch.searchsorted(edges.keys, listed.keys[is_edge])
    counts = rows.bincount(minlength=edges.n_edges)[:, None]
    means = values.new_zeros(edges.n_edges, values.shape[1])
    means.scatter_reduce_(0, rows[:, None].expand_as(values), values, "amin", include_self=False)
    # Summing the sorted excess over the least keeps equal repeats exact, and the order irrelevant.
    is_repeat = counts[rows, 0] > 1
    rows = rows[is_repeat]
    excess, order = (values[is_repeat] - means[rows]).sort(dim=0)
    means += torch.zeros_like(means).scatter_add_(0, rows[order], excess) / counts.clamp(min=1)
    return replace(edges, columns=torch.cat([means, counts], dim=1))


def listings(edges: Graph, src: Tensor, dst: Tensor) -> Tensor:
    """Look these pairs up in the columns of a ``cleaned`` graph. Those that it lacks get zeros."""
    if edges.columns is None:
        raise ValueError("edge_feat is missing: this graph's edges have no columns.")
    keys, wanted = edges.keys, src * edges.n_nodes + dst
    rows = torch.searchsorted(keys, wanted)
    rows = rows.where(F.pad(keys, (0, 1), value=-1)[rows] == wanted, edges.n_edges)
    return F.pad(edges.columns, (0, 0, 0, 1))[rows]


class ColumnScaler(nn.Module):
    """Standardises edges' columns as the first fit measured them, whatever their unit and outliers.

    Each is taken from its median, in units of the median distance from it that is not 0, which
    suits flags too. It is clipped, and then gets mean 0 and deviation 1.
    """

    # The second row is what the first lost in rounding, which matters for Unix times.
    median: Tensor
    # It is 0 for a column that has been constant, which taught nothing and so counts for nothing.
    unit: Tensor
    mean: Tensor
    deviation: Tensor

    def __init__(self, edge_feats: int) -> None:
        super().__init__()
        width = edge_feats + N_DERIVED
        self.register_buffer("median", torch.zeros(2, width))
        self.register_buffer("unit", torch.zeros(width))
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("deviation", torch.ones(width))

    def adapt(self, edges: Graph) -> None:
        """Measure the listed edges of a ``cleaned`` graph, in the columns that have no unit yet."""
        src, dst = edges.src, edges.dst
        along, against = listings(edges, src, dst), listings(edges, dst, src)
        rows = _rows(along, against)[along[:, -1] > 0]
        if not len(rows):
            return
        median, is_new = rows.median(dim=0).values, self.unit == 0

        def adopt(buffer: Tensor, measured: Tensor) -> None:
            buffer.copy_(measured.where(is_new, buffer))

        adopt(self.median[0], median)
        adopt(self.median[1], median - self.median[0])
        distances = (rows - median).abs()
        unit = distances.where(distances > 0, torch.nan).nanmedian(dim=0).values.nan_to_num()
        adopt(self.unit, unit)
        deviation, mean = torch.std_mean(self._clipped(rows), dim=0, correction=0)
        adopt(self.mean, mean)
        adopt(self.deviation, deviation.clamp(min=_MIN_DEVIATION))

    def forward(self, edges: Graph, src: Tensor, dst: Tensor) -> tuple[Tensor, Tensor]:
        """Return ``Pairs.edge_feat`` and ``Pairs.edge_direction`` for these pairs."""
        both = listings(edges, src, dst), listings(edges, dst, src)
        is_along, is_against = (side[:, -1:].sign().to(self.mean) for side in both)
        along = self._standardised(_rows(*both)) * is_along
        against = self._standardised(_rows(*both[::-1])) * is_against
        shared, direction = along + against, along - against
        direction[:, -1:] = is_along - is_against
        n_listed = (is_along + is_against).clamp(min=1)
        return shared / n_listed, direction / n_listed

    def _clipped(self, rows: Tensor) -> Tensor:
        scaled = (rows - self.median[0] - self.median[1]) / self.unit
        return scaled.where(self.unit > 0, 0).clamp(-_LIMIT, _LIMIT).to(self.unit)

    def _standardised(self, rows: Tensor) -> Tensor:
        return (self._clipped(rows) - self.mean) / self.deviation


def _rows(along: Tensor, against: Tensor) -> Tensor:
    """The columns of one direction, its log count, and whether the other is listed too."""
    return torch.cat([along[:, :-1], along[:, -1:].clamp(min=1).log(), against[:, -1:].sign()], 1)
