"""Compiles loops over arrays with Numba.

Importing Numba is slow, so modules with compiled loops are imported only when they are needed.
"""

from collections.abc import Callable
from typing import Annotated, Any, TypeVar, get_args

import numpy as np
from llvmlite import ir
from numba import from_dtype, njit, types
from numba.extending import intrinsic
from numpy.typing import NDArray

from feat2vec.model.arrays.types import Floats, Ints, Mask

Function = TypeVar("Function", bound=Callable[..., Any])

CACHE_LINE_BYTES = 64


def _array(dtype: Any, dimensions: int, readonly: bool = True) -> Any:
    return types.Array(from_dtype(np.dtype(dtype)), dimensions, "C", readonly)


# Argument types for `precompiled`. All arrays must be C-contiguous.
Count = Annotated[int, types.int64]
Flags = Annotated[Mask, _array(bool, 1)]
Indices = Annotated[Ints, _array(np.int64, 1)]
SmallIndices = Annotated[NDArray[np.int32], _array(np.int32, 1)]
CodePoints = Annotated[NDArray[np.uint32], _array(np.uint32, 1)]
Vector = Annotated[Floats, _array(np.float32, 1)]
Matrix = Annotated[Floats, _array(np.float32, 2)]
ByteMatrix = Annotated[NDArray[np.int8], _array(np.int8, 2)]
IndexMatrix = Annotated[Ints, _array(np.int64, 2)]
WritableTensor = Annotated[Floats, _array(np.float32, 3, readonly=False)]


def compiled(signature: Any = None, **options: Any) -> Callable[[Function], Function]:
    """`numba.njit`, by default without the GIL. The machine code is cached if any folder for it is
    writable."""
    options = {"nogil": True} | options

    def decorate(function: Function) -> Function:
        try:
            return njit(signature, cache=True, **options)(function)  # type: ignore[no-any-return]
        except RuntimeError:
            return njit(signature, **options)(function)  # type: ignore[no-any-return]

    return decorate


def precompiled(nogil: bool = False) -> Callable[[Function], Function]:
    """Compiles at import, for the annotated types, so that no request waits for the compiler.

    Release the GIL only for long loops: beside a busy thread, getting it back takes a millisecond.
    """

    def decorate(function: Function) -> Function:
        hints = [hint for name, hint in function.__annotations__.items() if name != "return"]
        signature = tuple(get_args(hint)[1] for hint in hints)
        return compiled(signature, nogil=nogil, **_FLOAT_OPTIONS)(function)

    return decorate


def inlined(function: Function) -> Function:
    """For the helpers of `precompiled` functions."""
    return njit(forceinline=True, **_FLOAT_OPTIONS)(function)  # type: ignore[no-any-return]


_FLOAT_OPTIONS: dict[str, Any] = {"fastmath": {"reassoc", "contract"}, "error_model": "numpy"}
"""Sums may be reordered, which vectorises them. Infinities keep their meaning."""


def _prefetching(_: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        pointer, number = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer, number, number, number])
        address = builder.bitcast(builder.gep(data, [arguments[1]]), pointer)
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind)
        for_writing = number(int(signature.args[0].mutable))
        builder.call(function, [address, for_writing, number(3), number(1)])

    return types.void(array, index), generate


prefetch: Any = intrinsic(_prefetching)
"""`prefetch(array, flat_index)` starts to load that element's cache line, and does not wait."""


@inlined
def prefetch_row(matrix: Any, row: int) -> None:
    """Up to its 129th element. A fixed count needs no loop, and the CPU foresees the rest."""
    width, per_line = matrix.shape[1], CACHE_LINE_BYTES // matrix.itemsize
    for line in range(128 // per_line + 1):
        prefetch(matrix, row * width + min(line * per_line, width - 1))
