"""Operations that put each number in at most one place: reshaping, stacking, splitting and so on.

One rule serves them all. Given the result's row and column numbers as a gradient, the node's own
backward step tells where each entry of an input went.
"""

import math
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from dgl_bayes_gsl.curvature.factors import Factor
from dgl_bayes_gsl.curvature.layout import Layout
from dgl_bayes_gsl.curvature.operation import NoFastRule, Operation
from dgl_bayes_gsl.ops.csr import Csr

MOVES = (
    "CatBackward0",
    "ConstantPadNdBackward0",
    "FlipBackward0",
    "IndexPutBackward0",
    "PermuteBackward0",
    "RollBackward0",
    "SelectBackward0",
    "SplitBackward0",
    "SplitWithSizesBackward0",
    "StackBackward0",
    "TBackward0",
    "TransposeBackward0",
    "UnbindBackward0",
    "UnsafeSplitBackward0",
)

# A reshape that splits or joins rows takes a block for each part, such as each head.
_MAX_BLOCKS = 64

# Where some rows and some columns of an input went, counted from 1, with 0 for the others.
Block = tuple[Tensor, Tensor]


def reshape(op: Operation) -> None:
    shape, axis = op.input_shape(0), op.layout.axis
    if op.layout.n_rows == 1:
        op.pass_back(0, axis=None)
        return
    n_before = math.prod(op.shape[:axis])
    for dim, size in enumerate(shape):
        if size == op.layout.n_rows and math.prod(shape[:dim]) == n_before:
            op.pass_back(0, axis=dim)
            return
    move(op)


def strided_view(op: Operation) -> None:
    """What any view becomes once it is changed in place."""
    if op.backward(op.ones(*op.shape)).max() > 1:
        raise NoFastRule
    move(op)


def move(op: Operation) -> None:
    layout = op.layout
    rows = torch.arange(1, layout.n_rows + 1, dtype=torch.float64, device=op.device)[:, None]
    columns = torch.arange(1, layout.width + 1, dtype=torch.float64, device=op.device)[None]
    to_rows, to_columns = (
        op.varying_gradients(
            layout.from_matrix(numbers.expand(layout.n_rows, layout.width)).reshape(op.shape)
        )
        for numbers in (rows, columns)
    )
    for index in to_rows:
        if to_rows[index].shape != op.input_shape(index):
            raise NoFastRule  # It was broadcast, so went to several places.
        axis, blocks = _fewest_blocks(to_rows[index], to_columns[index])
        for block in blocks:
            op.pass_back(index, partial(_undo, *_maps(op, block)), axis)
        op.unhandled.discard(index)


def _fewest_blocks(to_rows: Tensor, to_columns: Tensor) -> tuple[int | None, list[Block]]:
    """An axis for the input, and its blocks within which rows and columns move independently."""
    options = []
    for axis in (*range(to_rows.ndim), None):
        layout = Layout(tuple(to_rows.shape), axis)
        rows, columns = layout.as_matrix(to_rows).long(), layout.as_matrix(to_columns).long()
        row_groups, column_groups = _equal_rows(columns), _equal_rows(rows.T)
        if row_groups is None or column_groups is None:
            continue
        blocks = [
            (rows[:, column] * in_rows, columns[row] * in_columns)
            for row, in_rows in row_groups
            for column, in_columns in column_groups
            if rows[row, column]
        ]
        if len(blocks) <= 1:
            return axis, blocks
        if len(blocks) <= _MAX_BLOCKS:
            options.append((axis, blocks))
    if not options:
        raise NoFastRule
    return min(options, key=lambda option: len(option[1]))


def _equal_rows(matrix: Tensor) -> list[tuple[int, Tensor]] | None:
    """One member and the mask of each group of equal rows, or None if there are too many."""
    # Random 64-bit sums tell rows apart, at a fraction of the cost of sorting them.
    mixer = torch.randint(2**62, matrix.shape[1:], generator=torch.Generator().manual_seed(0))
    keys = (matrix * mixer.to(matrix.device)).sum(dim=1)
    if len(distinct := keys.unique()) > _MAX_BLOCKS + 1:
        return None
    return [(int(mask.byte().argmax()), mask) for mask in keys == distinct[:, None]]


def _maps(op: Operation, block: Block) -> tuple[Csr | None, Tensor | None]:
    """The block's links and its columns, each None if nothing moves."""
    rows, columns = block
    links = None
    if not _is_in_place(rows, op.layout.n_rows):
        moved = rows.nonzero()[:, 0]
        shape = op.layout.n_rows, len(rows)
        links = Csr.from_entries(rows[moved] - 1, moved, op.ones(len(moved)), shape)
    return links, None if _is_in_place(columns, op.layout.width) else columns


def _is_in_place(numbers: Tensor, size: int) -> bool:
    return numbers.equal(torch.arange(1, size + 1, device=numbers.device))


def _undo(links: Csr | None, columns: Tensor | None, factor: Factor) -> Factor:
    if columns is not None:
        factor = factor.map_columns(lambda block: F.pad(block, (1, 0))[..., columns])
    return factor if links is None else factor.spread(links)
