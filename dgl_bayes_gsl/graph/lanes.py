"""Arithmetic on four columns at once, for Numba loops. Numba leaves such short loops scalar.

The arrays are C-contiguous, of one dtype, and have ``LANES`` columns from ``column`` on.
"""

from typing import Any

import numba
from llvmlite import ir  # type: ignore[import-untyped]
from numba.core import cgutils
from numba.extending import intrinsic

LANES = 4


def _pointer(context: Any, builder: Any, kind: Any, array: Any, row: Any, column: Any) -> Any:
    view = context.make_array(kind)(context, builder, array)
    address = cgutils.get_item_pointer(context, builder, kind, view, [row, column])
    vector = ir.VectorType(context.get_value_type(kind.dtype), LANES)
    return builder.bitcast(address, vector.as_pointer())


def _add_scaled(_: Any, total: Any, i: Any, state: Any, j: Any, column: Any, factor: Any) -> Any:
    """``total[i] += factor * state[j]`` in these columns."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        into_array, into_row, from_array, from_row, start, scalar = arguments
        into = _pointer(context, builder, total, into_array, into_row, start)
        row = builder.load(_pointer(context, builder, state, from_array, from_row, start), align=1)
        factors = row.type(None)
        for lane in range(LANES):
            factors = builder.insert_element(factors, scalar, ir.IntType(32)(lane))
        added = builder.fadd(builder.load(into, align=1), builder.fmul(factors, row))
        builder.store(added, into, align=1)

    return numba.void(total, i, state, j, column, state.dtype), generate


def _dot(_: Any, first: Any, i: Any, second: Any, j: Any, column: Any) -> Any:
    """``first[i] · second[j]`` over these columns."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        a, b = (
            builder.load(_pointer(context, builder, kind, array, row, arguments[4]), align=1)
            for kind, (array, row) in ((first, arguments[:2]), (second, arguments[2:4]))
        )
        products = builder.fmul(a, b)
        p, q, r, s = (builder.extract_element(products, ir.IntType(32)(k)) for k in range(LANES))
        return builder.fadd(builder.fadd(p, r), builder.fadd(q, s))

    return first.dtype(first, i, second, j, column), generate


add_scaled: Any = intrinsic(_add_scaled)
dot: Any = intrinsic(_dot)
