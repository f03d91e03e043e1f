"""CPU instructions that Numba does not emit by itself: short vectors, and a hint to prefetch.

The vectors' arrays are C-contiguous, of one dtype, and have ``LANES`` columns from ``column`` on.
"""

from typing import Any

import numba
from llvmlite import ir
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


def _prefetch(_: Any, array: Any, row: Any) -> Any:
    """Ask the CPU to fetch the start of ``array[row]``. It changes no result."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        view = context.make_array(array)(context, builder, arguments[0])
        index = [arguments[1], *[arguments[1].type(0)] * (array.ndim - 1)]
        address = cgutils.get_item_pointer(context, builder, array, view, index)
        flag, pointer = ir.IntType(32), cgutils.voidptr_t
        hint = builder.module.declare_intrinsic(
            "llvm.prefetch", [pointer], ir.FunctionType(ir.VoidType(), [pointer, flag, flag, flag])
        )
        # For reading, into every cache level, as data.
        builder.call(hint, [builder.bitcast(address, pointer), flag(0), flag(3), flag(1)])

    return numba.void(array, row), generate


prefetch: Any = intrinsic(_prefetch)
add_scaled: Any = intrinsic(_add_scaled)
dot: Any = intrinsic(_dot)
