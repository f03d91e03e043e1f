"""Products with fixed sparse features, whose transpose is worked out once."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable


class SparseProduct:
    """Multiplies matrices that share the pattern of a CSR tensor by dense weights.

    torch transposes a CSR tensor anew in every backward pass, at several times the product's cost.
    """

    def __init__(self, pattern: Tensor) -> None:
        self.columns, self.row_starts = pattern.col_indices(), pattern.crow_indices()
        self.by_column = self.columns.argsort(stable=True)
        self.rows = torch.repeat_interleave(self.row_starts.diff())[self.by_column]
        column_sizes = self.columns.bincount(minlength=pattern.shape[1])
        self.column_starts = F.pad(column_sizes.cumsum(dim=0), (1, 0))

    def __call__(self, values: Tensor, weight: Tensor) -> Tensor:
        """The product for these non-zero ``values``, differentiable in ``weight``."""
        return _Product.apply(self, values, weight)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, pattern: SparseProduct, values: Tensor, weight: Tensor) -> Tensor:
        ctx.pattern, ctx.values = pattern, values
        return _multiply(pattern.row_starts, pattern.columns, values, weight)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[None, None, Tensor]:
        pattern = ctx.pattern
        values = ctx.values.index_select(0, pattern.by_column)
        return None, None, _multiply(pattern.column_starts, pattern.rows, values, grad)


def _multiply(starts: Tensor, indices: Tensor, values: Tensor, dense: Tensor) -> Tensor:
    dense = dense.detach().contiguous()
    return F.embedding_bag(
        indices, dense, starts, mode="sum", per_sample_weights=values, include_last_offset=True
    )
