"""The inner loop of every dense model: a register-blocked matrix product on packed panels, as in BLAS.

A *panel* holds `WIDE` bytes of a matrix's columns for each of its `depth` rows, contiguously. A *tile* is
`ROWS` rows of the input against one panel. Its sums stay in registers, so each line of the panel is loaded
once for all of those rows. Unlike in BLAS, every sum runs in the same order in a full tile and in a single
row, so a row's result never depends on the rest of its batch.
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
# A kernel that takes either a dense matrix or CSR rows is given these empty arrays for the other.
NO_CSR = np.empty(0, dtype=np.int64), np.empty(0, dtype=np.int32), np.empty(0)
NO_MATRIX = np.empty((0, 0))


def panels(matrix: NDArray[Any], lanes: int = 0) -> NDArray[Any]:
    """Pack a matrix (inputs by outputs) into panels. The last panel is padded with zeros."""
    depth, width = matrix.shape
    lanes = lanes or WIDE // matrix.itemsize
    padded = np.pad(matrix, ((0, 0), (0, -width % lanes)))
    return padded.reshape(depth, padded.shape[1] // lanes, lanes).transpose(1, 0, 2).ravel()


@helper
def aligned_zeros(rows: int, stride: int, dtype: Any) -> Any:
    """A matrix of zeros that starts on a cache line."""
    memory = np.zeros(rows * stride + 16, dtype)
    start = -np.int64(memory.ctypes.data) % 64 // memory.itemsize
    return memory[start : start + rows * stride].reshape((rows, stride))


@inner
def dot(a: Any, at: int, b: Any, bt: int, length: int) -> Any:
    """The dot product of `length` elements of `a` from `at`, and of `b` from `bt`."""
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
    """Fill `out[i]` with a CSR row's dot products with all points of an inverted index.

    Returns the row's squared length.
    """
    for j in range(out.shape[1]):
        out[i, j] = 0.0
    size = 0.0
    for at in range(starts[row], starts[row + 1]):
        value, column = values[at], columns[at]
        size += value * value
        for entry in range(np.uint64(index[column]), np.uint64(index[column + 1])):
            out[np.uint64(i), np.uint32(points[entry])] += value * entries[entry]
    return size


def _tile_loop(term: Callable[[Any, Any, Any, Any], Any]) -> Any:
    """Make an intrinsic that sums `term` over `count` rows of `x`, from `first`, and the panel at `start`.

    Row i's sums go to `out[i, column:]`. Rows are taken in tiles of `ROWS`, then of 2, then of 1.
    """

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
                    value = simd.emit_broadcast(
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


sum_products = _tile_loop(simd.emit_product)
sum_squared_differences = _tile_loop(simd.emit_squared_difference)
sum_abs_differences = _tile_loop(simd.emit_abs_difference)
