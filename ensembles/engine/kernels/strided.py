"""Reads columns where they lie, whatever their type and stride, so that a frame needs no transposing.

`sources` has three numbers for each column: the address of its first value, the step from one row to the next
in values, and the index of its type in `TYPES`. `engine/strided.py` makes it, and keeps that memory alive.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from ensembles.engine.kernels.jit import In2, inner, kernel

TYPES = tuple(map(np.dtype, ("float64", "float32", "int64", "int32", "int16", "int8", "uint8")))
FLOAT64, FLOAT32, INT64, INT32, INT16, INT8, UINT8 = range(len(TYPES))
_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)


@intrinsic
def pointer_at(_: Any, address: Any, index: Any, kind: Any) -> Any:
    """A pointer to element `index` of the array of `kind` that starts at `address`."""
    result = types.CPointer(kind.dtype)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.gep(builder.inttoptr(args[0], context.get_value_type(result)), [args[1]])

    return result(types.int64, types.intp, kind), emit


@intrinsic
def address_of(_: Any, start: Any) -> Any:
    """The address that a pointer holds."""
    return types.int64(start), lambda _, builder, __, args: builder.ptrtoint(args[0], ir.IntType(64))


@inner
def _convert(values: Any, step: int, count: int, out: Any) -> None:
    if step == 1:  # apart, so that it vectorises
        for r in range(count):
            out[r] = values[r]
    else:
        for r in range(count):
            out[r] = values[r * step]


@inner
def _source(x: Any, sources: Any, j: int) -> tuple[int, int, int]:
    if len(x):
        return np.int64(x.ctypes.data) + 8 * j, x.shape[1], FLOAT64  # type: ignore[return-value]
    return sources[j, 0], sources[j, 1], sources[j, 2]


@inner
def read_column(x: Any, sources: Any, j: int, first: int, count: int, out: Any) -> None:
    """Write `count` values of column `j`, from row `first` on, to the float64 pointer `out`.

    The rows are in the matrix `x` or, if that is empty, in `sources`.
    """
    address, step, kind = _source(x, sources, j)
    if kind == FLOAT64:
        _convert(pointer_at(address, first * step, np.float64), step, count, out)
    elif kind == FLOAT32:
        _convert(pointer_at(address, first * step, np.float32), step, count, out)
    elif kind == INT64:
        _convert(pointer_at(address, first * step, np.int64), step, count, out)
    elif kind == INT32:
        _convert(pointer_at(address, first * step, np.int32), step, count, out)
    elif kind == INT16:
        _convert(pointer_at(address, first * step, np.int16), step, count, out)
    elif kind == INT8:
        _convert(pointer_at(address, first * step, np.int8), step, count, out)
    else:
        _convert(pointer_at(address, first * step, np.uint8), step, count, out)


@inner
def padded_column(x: Any, sources: Any, j: int, first: int, count: int, spare: Any, length: int) -> Any:
    """A pointer to `length` float64s that start with those values: in the column, or copied to `spare`."""
    address, step, kind = _source(x, sources, j)
    if kind == FLOAT64 and step == 1 and count == length:
        return pointer_at(address, first, np.float64)
    read_column(x, sources, j, first, count, spare)
    return spare


@inner
def _any_outside(values: Any, runs: int, apart: int, length: int, limit: Any, missing: bool) -> bool:
    """Scan `runs` runs of `length` adjacent values, which start `apart` values from each other.

    Memory gives four streams nearly twice as fast as one. The loops have no early exit, so they vectorise.
    """
    if runs == 1 or apart == length:
        runs, apart, length = 4, runs * length >> 2, runs * length - 3 * (runs * length >> 2)
    found = False
    for run in range(0, runs, 4):
        a, b = run * apart, min(run + 1, runs - 1) * apart
        c, d = min(run + 2, runs - 1) * apart, min(run + 3, runs - 1) * apart
        for i in range(length if missing else 0):
            found |= not (abs(values[a + i]) <= limit) & (abs(values[b + i]) <= limit)
            found |= not (abs(values[c + i]) <= limit) & (abs(values[d + i]) <= limit)
        for i in range(0 if missing else length):
            found |= (abs(values[a + i]) > limit) | (abs(values[b + i]) > limit)
            found |= (abs(values[c + i]) > limit) | (abs(values[d + i]) > limit)
    return found


@kernel
def any_outside(sources: In2[np.int64], rows: int, limit: float, missing: bool) -> bool:
    """Whether some value's magnitude is above `limit`, or it is NaN and `missing` is set.

    The limit is finite and admits every finite float32, and so every integer. Columns that are equally
    spaced, like those of one array, are scanned together and in the order of their memory.
    """
    j = 0
    while j < len(sources):
        address, step, kind = sources[j, 0], sources[j, 1], sources[j, 2]
        size, together = 8 if kind == FLOAT64 else 4, 1
        gap = (sources[min(j + 1, len(sources) - 1), 0] - address) // size if step == 1 else 1
        while (
            j + together < len(sources)
            and sources[j + together, 0] == address + together * gap * size
            and sources[j + together, 1] == step
            and sources[j + together, 2] == kind
        ):
            together += 1
        runs, apart, length = (together, gap, rows) if step == 1 else (rows, step, together)
        if kind == FLOAT64 and _any_outside(
            pointer_at(address, 0, np.float64), runs, apart, length, limit, missing
        ):
            return True
        if kind == FLOAT32:
            largest = np.float32(_LARGEST_FLOAT32)
            if _any_outside(pointer_at(address, 0, np.float32), runs, apart, length, largest, missing):
                return True
        j += together
    return False
