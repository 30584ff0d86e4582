"""The inner loop of every dense model: some rows against one panel of columns.

A panel holds `WIDE` bytes of columns for each of `depth` inputs, contiguously. `ROWS` rows at a time keep
their sums in registers, so each panel line is loaded once for all of them. Every sum runs over the inputs
in order, in a full tile as in a last, single row: a row's result never depends on the rows beside it.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from ensembles.engine.kernels import simd
from ensembles.engine.kernels.jit import helper, inner
from ensembles.engine.kernels.simd import REGISTER, ROWS, WIDE, Vector

LANES, PANEL = REGISTER // 8, WIDE // 8  # in float64
# A kernel that takes either a matrix or CSR rows is given these for the other.
NO_CSR = np.empty(0, dtype=np.int64), np.empty(0, dtype=np.int32), np.empty(0)
NO_MATRIX = np.empty((0, 0))


def panels(matrix: NDArray[Any], lanes: int = 0) -> NDArray[Any]:
    """A matrix of inputs by columns as panels, the last one filled up with zeros."""
    depth, width = matrix.shape
    lanes = lanes or WIDE // matrix.itemsize
    padded = np.pad(matrix, ((0, 0), (0, -width % lanes)))
    return padded.reshape(depth, padded.shape[1] // lanes, lanes).transpose(1, 0, 2).ravel()


@helper
def lined(rows: int, stride: int, dtype: Any) -> Any:
    """A matrix of zeros that starts on a cache line."""
    memory = np.zeros(rows * stride + 16, dtype)
    start = -np.int64(memory.ctypes.data) % 64 // memory.itemsize
    return memory[start : start + rows * stride].reshape((rows, stride))


@inner
def dot(a: Any, at: int, b: Any, bt: int, length: int) -> Any:
    """The dot product of two stretches of arrays."""
    lanes = simd.lanes(a)
    whole = length & -lanes
    sums = simd.zeros(a, REGISTER)
    for k in range(0, whole, lanes):
        sums = simd.add_product(simd.load(a, at + k, REGISTER), simd.load(b, bt + k, REGISTER), sums)
    if whole < length:
        left = length - whole
        sums = simd.add_product(
            simd.load_first(a, at + whole, left), simd.load_first(b, bt + whole, left), sums
        )
    return simd.total(sums)


@inner
def sparse_products(
    starts: Any, columns: Any, values: Any, row: int, index: Any, points: Any, entries: Any, out: Any, i: int
) -> float:
    """`out[i]` = a CSR row's products with points that are indexed by column. Returns its squared length."""
    for j in range(out.shape[1]):
        out[i, j] = 0.0
    size = 0.0
    for at in range(starts[row], starts[row + 1]):
        value, column = values[at], columns[at]
        size += value * value
        for entry in range(np.uint64(index[column]), np.uint64(index[column + 1])):
            out[np.uint64(i), np.uint32(points[entry])] += value * entries[entry]
    return size


def _sweep(term: Callable[[Any, Any, Any, Any], Any]) -> Any:
    """For i < count, `out[i, column:]` = the sum of term(x[first + i, k], the panel at `start`, line k)."""

    def typed(
        _: Any, x: Any, first: Any, count: Any, depth: Any, panel: Any, start: Any, out: Any, column: Any
    ) -> Any:
        whole = types.intp
        return types.none(x, whole, whole, whole, panel, whole, out, whole), emit

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        x, panel, out = (context.make_array(signature.args[i])(context, builder, args[i]) for i in (0, 4, 6))
        offset, count, depth, start, column = (args[i] for i in (1, 2, 3, 5, 7))
        vector = context.get_value_type(Vector(signature.args[0].dtype, WIDE))
        lines = builder.bitcast(builder.gep(panel.data, [start]), vector.as_pointer())
        number = count.type

        def row_of(matrix: Any, i: Any) -> Any:
            return builder.gep(matrix.data, [builder.mul(i, builder.extract_value(matrix.shape, 1))])

        def tile(first: Any, height: int) -> None:
            places = [builder.add(first, number(i)) for i in range(height)]
            inputs = [row_of(x, builder.add(offset, i)) for i in places]
            sums = [cgutils.alloca_once_value(builder, ir.Constant(vector, None)) for _ in places]
            with cgutils.for_range(builder, depth) as loop:
                line = builder.load(builder.gep(lines, [loop.index]), align=4)
                for values, total in zip(inputs, sums, strict=True):
                    value = simd.emit_spread(
                        builder, builder.load(builder.gep(values, [loop.index])), vector.count
                    )
                    builder.store(term(builder, value, line, builder.load(total)), total)
            for i, total in zip(places, sums, strict=True):
                target = builder.bitcast(builder.gep(row_of(out, i), [column]), vector.as_pointer())
                builder.store(builder.load(total), target, align=4)

        done = number(0)
        for height in (ROWS, 2, 1):
            stop = builder.sub(count, builder.srem(count, number(height)))
            with cgutils.for_range_slice(builder, done, stop, number(height)) as (first, _):
                tile(first, height)
            done = stop

    return intrinsic(typed)


sum_products = _sweep(simd.emit_product)
sum_squares = _sweep(simd.emit_square)
sum_gaps = _sweep(simd.emit_gap)
