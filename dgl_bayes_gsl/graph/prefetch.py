"""A hint, for Numba loops, to start loading memory that they will soon need."""

from typing import Any

import numba
from llvmlite import ir  # type: ignore[import-untyped]
from numba.core import cgutils
from numba.extending import intrinsic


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
