"""Intrinsics for explanations, which keep rows as bits and spans of a walk's steps as vectors of integers."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from ensembles.engine.kernels.simd import emit_broadcast

CHUNK = 64  # the walks in one vector, which is one for each bit of a word


@intrinsic
def count_bits(_: Any, bits: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, __, args: builder.ctpop(args[0])


@intrinsic
def add_where(_: Any, array: Any, at: Any, bits: Any, value: Any) -> Any:
    """Add `value` to each of the `CHUNK` integers from `array[at]` on whose bit is set."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        vector = ir.VectorType(context.get_value_type(array.dtype), CHUNK)
        data = context.make_array(array)(context, builder, args[0]).data
        address = builder.bitcast(builder.gep(data, [args[1]]), vector.as_pointer())
        chosen = builder.bitcast(args[2], ir.VectorType(ir.IntType(1), CHUNK))
        added = builder.select(chosen, emit_broadcast(builder, args[3], CHUNK), vector(None))
        builder.store(builder.add(builder.load(address, align=1), added), address, align=1)

    return types.none(array, types.int64, types.int64, array.dtype), emit


@intrinsic
def narrow(_: Any, spans: Any, at: Any, lanes: Any, times: Any, row: Any, passes: Any, fails: Any) -> Any:
    """Narrow `CHUNK` spans by one edge, and give a bit for each that is not left empty.

    The starts are at `spans[at]` and the ends `lanes` further on. The new ones go right after those. The
    edge's player joins at `times[row]`. A span cannot start before then unless its bit in `passes` is set,
    and must end by then if `fails`.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = ir.VectorType(context.get_value_type(spans.dtype), CHUNK)
        bits, word = ir.VectorType(ir.IntType(1), CHUNK), ir.IntType(CHUNK)

        def address(kind: Any, array: Any, index: Any) -> Any:
            data = context.make_array(kind)(context, builder, array).data
            return builder.bitcast(builder.gep(data, [index]), vector.as_pointer())

        def in_spans(row: int) -> Any:
            return address(spans, args[0], builder.add(args[1], builder.mul(args[2], word(row))))

        def pick(comparison: str, a: Any, b: Any) -> Any:
            return builder.select(builder.icmp_unsigned(comparison, a, b), a, b)

        starts, ends = (builder.load(in_spans(row), align=1) for row in (0, 1))
        joins = builder.load(address(times, args[3], args[4]), align=1)
        starts = pick(">", starts, builder.select(builder.bitcast(args[5], bits), vector(None), joins))
        # The mask is arithmetic, since a branch on `fails` could not be predicted.
        keep = builder.sub(builder.zext(args[6], vector.element), vector.element(1))
        ends = pick("<", ends, builder.or_(joins, emit_broadcast(builder, keep, CHUNK)))
        builder.store(starts, in_spans(2), align=1)
        builder.store(ends, in_spans(3), align=1)
        return builder.bitcast(builder.icmp_unsigned("<", starts, ends), word)

    return types.int64(spans, types.int64, types.int64, times, types.int64, types.int64, types.boolean), emit
