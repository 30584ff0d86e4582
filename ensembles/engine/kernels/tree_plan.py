"""`TreePlan`: everything that the tree kernels know of a model, packed into one array.

Numba takes longer to unbox a dozen arrays than to walk a small tree, and tests every array index for a
negative sign. So a kernel receives one array, which `unpack` turns into a `TreePlan` of raw pointers. This
module also has the intrinsics for working with such pointers. `steps/tree_layout/` builds the plan.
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
TOP = 255  # the splits that are swept in a huge tree, so that their 256 exits fit in a byte
FAN = 16  # cuts in a node of a search tree, which are compared at once


class TreePlan(NamedTuple):
    """The trees, indexed for each of the kernels.

    A feature is a number or a one-hot column that some split reads. A spare last feature, which has no cuts,
    stands for all columns that no split reads.
    """

    features: int
    width: int
    columns: In1[np.int32]  # for each feature, its column of the input
    codes: In1[np.int32]  # for each feature, the code at which it is 1, or -1 for a number
    # For tree_ranks. Each feature's cuts form a B+ tree in `cuts`, whose nodes hold each child's last cut.
    reads: In1[np.int32]  # (column, feature, 0) for a number; (column, start in `hot`, how many) for a code
    read_count: int
    hot: In1[np.int32]  # (feature, rank) for each code of each coded column, from -1 on
    hot_count: int
    column_features: In1[np.int32]  # each column's feature, for sparse rows
    cuts: In1[np.float64]
    levels: In1[np.int32]  # where each level of a search tree starts
    first_levels: In1[np.int32]  # for each feature, where its levels start
    # For tree_sums. Trees are ordered by output, and a leaf has `lanes` values of `item_size` bytes.
    trees: int
    outputs: In1[np.int32]
    run_ends: In1[np.int32]  # for each tree, one past the last tree with the same output
    values: In1[np.uint8]
    lanes: int
    item_size: int
    base: In1[np.uint8]  # for each output, its initial sums, repeated to fill whole cache lines
    sums: int  # the number of sums for one row, with padding
    divisor: In1[np.float64]
    # For tree_walk.
    nodes: In1[np.uint64]  # the roots come first
    cut_offsets: In1[np.int32]  # for each channel, what to add to a node's test to find its cut in `cuts`
    blank: In1[np.uint32]  # the keys of a row of zeros
    keys: int  # the number of keys for one row
    shift: int  # how many low bits of a key hold the rank
    first_steps: int  # the steps to take before first checking for finished paths
    tail_steps: int  # the steps from any exit to a leaf, if they are few and a leaf is one number; else 0
    # For tree_sweep.
    places: In1[np.int32]  # for each feature, the place of NaN, which is its first, and the place of 0
    tests: In1[np.int32]  # twice the lowest place that goes right, plus 1 if NaN does too
    test_cuts: In1[np.float64]  # each test's cut
    test_ordinals: In1[np.int32]  # the same as an ordinal (see `tree_sets.ordinals_of`)
    methods: In1[np.uint8]  # for each feature, how `compare_rows` decides its tests
    tests_passed: In1[np.int32]  # for each place, one past the last test that it passes
    first_tests: In1[np.int32]  # where each feature's tests start
    move_tests: In1[np.uint32]  # each move's test
    moves: In1[np.uint16]  # three sets each: to write, to read if a row passes the test, and if not
    symmetric: int  # whether the trees are oblivious (one test a level), with one move for each level
    first_moves: In1[np.int32]  # where each tree's moves start
    first_exits: In1[np.int32]  # where each tree's exits start
    exits: In1[np.uint32]  # each exit's node or, if trees are swept whole, its row of `values`
    most_exits: int  # the greatest number of exits in one tree


_DTYPES = [
    None if hint is int else np.dtype(get_args(get_args(hint)[1])[0])
    for hint in get_type_hints(TreePlan).values()
]
_TYPES = [types.int64 if dtype is None else types.CPointer(numba.from_dtype(dtype)) for dtype in _DTYPES]
_LINE = 64


def pack(plan: TreePlan) -> In1[np.uint8]:
    """Pack a plan: a 64-bit word for each field, with its number or its array's offset, then the arrays."""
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
    result = types.NamedTuple(_TYPES, TreePlan)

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
    """A raw pointer to the elements of a C-ordered array, which the caller must keep alive."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.make_array(array)(context, builder, args[0]).data

    return types.CPointer(array.dtype)(array), emit


@intrinsic
def advance(_: Any, start: Any, count: Any, kind: Any) -> Any:
    """A pointer to elements of type `kind`, at `count` of `start`'s own elements past `start`."""
    result = types.CPointer(kind.dtype)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(builder.gep(args[0], [args[1]]), context.get_value_type(result))

    return result(start, types.intp, kind), emit


@intrinsic
def prefetch(_: Any, start: Any, offset: Any) -> Any:
    """Prefetch the cache line `offset` bytes after `start`. An invalid address is harmless."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        raw_bytes, flag = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [raw_bytes, flag, flag, flag])
        address = builder.gep(builder.bitcast(args[0], raw_bytes), [args[1]])
        ask = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(ask, [address, flag(0), flag(3), flag(1)])

    return types.none(start, types.intp), emit


@intrinsic
def no_unrolling(_: Any) -> Any:
    """Keep LLVM from unrolling the caller's loops, which spills their registers and slows compiling."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.function.attributes.add("optsize")

    return types.none(), emit


@intrinsic
def align_to_line(_: Any, start: Any) -> Any:
    """Round a pointer up to the start of a cache line."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        word, raw_bytes = ir.IntType(64), builder.bitcast(args[0], ir.IntType(8).as_pointer())
        gap = builder.and_(builder.neg(builder.ptrtoint(raw_bytes, word)), word(_LINE - 1))
        return builder.bitcast(builder.gep(raw_bytes, [gap]), args[0].type)

    return start(start), emit
