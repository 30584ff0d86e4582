"""All that the tree kernels know of a model, packed into one array.

Numba takes longer to unbox a dozen arrays than to walk a small tree, and tests every index into one for a
negative sign. So a kernel is given one array, and `unpack` turns it into a `Plan` of plain pointers.
"""

from typing import Any, NamedTuple, get_args, get_type_hints

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ensembles.engine.kernels.jit import In1
from ensembles.engine.kernels.simd import aligned

BLOCK = 512  # rows that are swept together, one bit each
TOP = 255  # a byte can say where a row leaves this many splits
FAN = 16  # cuts that are compared at once


class Plan(NamedTuple):
    """A feature is a number or a one-hot column that some split reads. A last, spare one takes the rest."""

    features: int
    width: int
    columns: In1[np.int32]
    codes: In1[np.int32]
    # Ranking. Each feature's cuts form a search tree in `cuts`, whose blocks hold their children's last.
    reads: In1[np.int32]  # (column, feature, 0) for a number; (column, start in `hot`, how many) for a code
    read_count: int
    hot: In1[np.int32]  # an entry for each code from -1 on
    hot_count: int
    column_features: In1[np.int32]  # for sparse rows
    cuts: In1[np.float64]
    levels: In1[np.int32]  # where each level of a search tree starts
    first_levels: In1[np.int32]  # for each feature, where its levels start
    first_cuts: In1[np.int32]  # and its lowest, which has all its cuts
    # Adding. Trees are ordered by output, and a leaf has `lanes` values.
    trees: int
    outputs: In1[np.int32]
    run_ends: In1[np.int32]  # one past the last tree with the same output
    values: In1[np.uint8]
    lanes: int
    item_size: int
    base: In1[np.uint8]  # for each output, its first sums repeated to fill whole cache lines
    sums: int
    divisor: In1[np.float64]
    # Walking.
    nodes: In1[np.uint64]  # the roots come first
    blank: In1[np.uint32]  # the keys of a row of zeros
    keys: int
    shift: int
    first_steps: int  # before the first look for finished paths
    # Sweeping.
    places: In1[np.int32]  # for each feature, those of NaN and of 0
    tests: In1[np.int32]  # twice the lowest place that goes right, plus 1 if NaN does too
    test_cuts: In1[np.float64]
    first_tests: In1[np.int32]  # of each feature
    move_tests: In1[np.uint32]
    moves: In1[np.uint16]  # the set to write, that for rows that pass the test, that for the others
    symmetric: int  # each level of each tree has one test; there is then a move for each level
    first_moves: In1[np.int32]  # of each tree
    first_exits: In1[np.int32]
    exits: In1[np.uint32]  # the nodes just below the top; for whole trees, the leaves' rows of values
    most_exits: int  # of any tree


_DTYPES = [
    None if hint is int else np.dtype(get_args(get_args(hint)[1])[0])
    for hint in get_type_hints(Plan).values()
]
_TYPES = [types.int64 if dtype is None else types.CPointer(numba.from_dtype(dtype)) for dtype in _DTYPES]
_LINE = 64


def pack(plan: Plan) -> In1[np.uint8]:
    """A word for each field, which is the number itself or where its array starts. The arrays follow."""
    words, arrays, end = [], [], 8 * len(plan)
    for value, dtype in zip(plan, _DTYPES, strict=True):
        if dtype is None:
            words.append(value)
        else:
            words.append(start := end + -end % _LINE)
            arrays.append((start, np.ascontiguousarray(value, dtype).reshape(-1).view(np.uint8)))
            end = start + len(arrays[-1][1])
    packed = aligned((end,), np.uint8)
    for start, array in [(0, np.array(words, np.int64).view(np.uint8)), *arrays]:
        packed[start : start + len(array)] = array
    return packed


@intrinsic
def unpack(_: Any, packed: Any) -> Any:
    result = types.NamedTuple(_TYPES, Plan)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        start, word = context.make_array(packed)(context, builder, args[0]).data, ir.IntType(64)
        header, fields = builder.bitcast(start, word.as_pointer()), []
        for i, kind in enumerate(_TYPES):
            value = builder.load(builder.gep(header, [word(i)]))
            if isinstance(kind, types.CPointer):
                value = builder.bitcast(builder.gep(start, [value]), context.get_value_type(kind))
            fields.append(value)
        return context.make_tuple(builder, result, fields)

    return result(packed), emit


@intrinsic
def pointer(_: Any, array: Any) -> Any:
    """The elements of a C-ordered argument."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.make_array(array)(context, builder, args[0]).data

    return types.CPointer(array.dtype)(array), emit


@intrinsic
def after(_: Any, start: Any, count: Any, kind: Any) -> Any:
    """A pointer to `kind`, `count` elements after `start`."""
    result = types.CPointer(kind.dtype)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(builder.gep(args[0], [args[1]]), context.get_value_type(result))

    return result(start, types.intp, kind), emit


@intrinsic
def prefetch(_: Any, start: Any, offset: Any) -> Any:
    """Ask for the line `offset` bytes on, and go on without it. No address is an error."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        octets, flag = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [octets, flag, flag, flag])
        address = builder.gep(builder.bitcast(args[0], octets), [args[1]])
        ask = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(ask, [address, flag(0), flag(3), flag(1)])

    return types.none(start, types.intp), emit


@intrinsic
def as_written(_: Any) -> Any:
    """Keep LLVM from unrolling the caller's loops, which spills their registers and slows compiling."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.function.attributes.add("optsize")

    return types.none(), emit


@intrinsic
def line(_: Any, start: Any) -> Any:
    """The first cache line at or after a pointer."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        word, octets = ir.IntType(64), builder.bitcast(args[0], ir.IntType(8).as_pointer())
        gap = builder.and_(builder.neg(builder.ptrtoint(octets, word)), word(_LINE - 1))
        return builder.bitcast(builder.gep(octets, [gap]), args[0].type)

    return start(start), emit
