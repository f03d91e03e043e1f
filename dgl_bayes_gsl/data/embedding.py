"""Short unit vectors whose products say how alike two nodes' features are."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dgl_bayes_gsl.ops.sparse import (
    by_entry,
    multiply,
    row_lengths,
    scale_rows,
    stored_values,
    take_rows,
    to_scipy,
    with_values,
)

# More rows would hardly move the leading directions.
_ROWS_FOR_BASIS = 20_000


class Embedding(nn.Module):
    """Latent semantic analysis: tf-idf rows, projected on their leading directions and centred.

    Dense columns all get the same idf, and up to ``width`` columns are not projected. An all-zero
    row stays zero, and so is like no other.
    """

    idf: Tensor
    basis: Tensor | None
    centre: Tensor

    def __init__(self, in_feats: int, width: int) -> None:
        super().__init__()
        self.register_buffer("idf", torch.ones(in_feats))
        self.register_buffer("basis", torch.zeros(in_feats, width) if in_feats > width else None)
        self.register_buffer("centre", torch.zeros(min(in_feats, width)))

    def adapt(self, feat: Tensor, favours_rare: bool = True) -> None:
        """Embed all later features as suits these, which are scaled and dense or CSR."""
        if feat.is_sparse_csr:
            counts = feat.col_indices().bincount(minlength=feat.shape[1])
        else:
            counts = feat.count_nonzero(dim=0)
        self.idf.copy_(((1 + len(feat)) / (1 + counts.double())).log() * favours_rare + 1)
        chosen = torch.randperm(len(feat), generator=torch.Generator().manual_seed(0))
        rows = self._tf_idf(take_rows(feat, chosen[:_ROWS_FOR_BASIS].to(feat.device)))
        if self.basis is not None:
            from sklearn.utils.extmath import randomized_svd

            matrix = to_scipy(rows) if rows.is_sparse_csr else rows.numpy(force=True)
            _, values, directions = randomized_svd(
                matrix, len(self.centre), n_iter=2, random_state=0
            )
            # Beyond the rank the directions are arbitrary, and would blur the rows of new nodes.
            directions = directions[values > 1e-4 * values[0]]
            self.basis.zero_()[:, : len(directions)] = torch.from_numpy(directions.T)
        self.centre.copy_(self._project(rows).mean(dim=0))

    def forward(self, feat: Tensor) -> Tensor:
        projected = self._project(self._tf_idf(feat))
        is_zero = ~projected.any(dim=1, keepdim=True)
        return F.normalize((projected - self.centre).masked_fill_(is_zero, 0))

    def _tf_idf(self, feat: Tensor) -> Tensor:
        weighted = with_values(feat, stored_values(feat) * by_entry(self.idf, feat))
        return scale_rows(weighted, 1 / row_lengths(weighted).clamp(min=1e-12))

    def _project(self, rows: Tensor) -> Tensor:
        return rows.to_dense() if self.basis is None else multiply(rows, self.basis)
