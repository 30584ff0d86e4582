"""Pointers and sets of rows for the tree kernels, as portable LLVM IR.

A set of rows is 512 bits, held as eight 64-bit words. Row `r` is bit `r // 64` of byte `r % 64`, because
`transpose` then leaves the rows in order. Nothing here checks an index.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from ensembles.engine.kernels.simd import Vector

BLOCK = 512  # rows in a set
WORDS = 8  # words in a set

_I8, _I32, _I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)
_SET = ir.VectorType(_I64, WORDS)
_Set = Vector(types.uint64, 64)


def _at(builder: Any, start: Any, index: Any, kind: Any) -> Any:
    return builder.bitcast(builder.gep(start, [index]), kind.as_pointer())


def _full(kind: Any, value: int) -> Any:
    return ir.Constant(kind, [value] * kind.count)


@intrinsic
def pointer(_: Any, array: Any) -> Any:
    """The elements of a C-ordered argument, to index without Numba's test for a negative index."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.make_array(array)(context, builder, args[0]).data

    return types.CPointer(array.dtype)(array), emit


@intrinsic
def carve(_: Any, scratch: Any, offset: Any, kind: Any) -> Any:
    """A pointer to `kind` at the first cache line that starts `offset` or more bytes into `scratch`."""
    result = types.CPointer(kind.dtype)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        start = builder.gep(builder.bitcast(args[0], _I8.as_pointer()), [args[1]])
        gap = builder.and_(builder.neg(builder.ptrtoint(start, _I64)), _I64(63))
        return builder.bitcast(builder.gep(start, [gap]), context.get_value_type(result))

    return result(scratch, types.intp, kind), emit


@intrinsic
def pick(_: Any, test: Any, yes: Any, no: Any) -> Any:
    """`yes if test else no`, which LLVM may not turn into a branch."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        choice = builder.select(*args)
        choice.set_metadata("unpredictable", builder.module.add_metadata([]))
        return choice

    return types.intp(types.boolean, types.intp, types.intp), emit


@intrinsic
def count_from(_: Any, bits: Any, position: Any) -> Any:
    """How many of 32 bits are set at `position % 32` or above."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.zext(builder.ctpop(builder.lshr(args[0], builder.and_(args[1], _I32(31)))), _I64)

    return types.intp(types.uint32, types.uint32), emit


@intrinsic
def get(_: Any, words: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_at(builder, args[0], args[1], _SET), align=64)

    return _Set(words, types.intp), emit


@intrinsic
def put(_: Any, words: Any, index: Any, rows: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _at(builder, args[0], args[1], _SET), align=64)

    return types.none(words, types.intp, rows), emit


@intrinsic
def nobody(_: Any) -> Any:
    return _Set(), lambda *_: _full(_SET, 0)


@intrinsic
def others(_: Any, rows: Any) -> Any:
    return _Set(rows), lambda _, builder, __, args: builder.xor(args[0], _full(_SET, -1))


@intrinsic
def xor(_: Any, a: Any, b: Any) -> Any:
    return _Set(a, b), lambda _, builder, __, args: builder.xor(*args)


def _blend(builder: Any, test: Any, yes: Any, no: Any) -> Any:
    return builder.xor(no, builder.and_(test, builder.xor(yes, no)))


@intrinsic
def blend(_: Any, test: Any, yes: Any, no: Any) -> Any:
    """Bit by bit, `yes if test else no`."""
    return _Set(test, yes, no), lambda _, builder, __, args: _blend(builder, *args)


@intrinsic
def transpose(_: Any, words: Any, index: Any, above: Any) -> Any:
    """Turn eight sets, each one bit of every row's Gray code, into one plain byte for each row, in place.

    `above` is the next higher bit of the plain number. The lowest bit is returned, to serve as such.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        places = [_at(builder, args[0], builder.add(args[1], _I64(WORDS * i)), _SET) for i in range(8)]
        planes, lowest = [], args[2]
        for place in reversed(places):
            lowest = builder.xor(lowest, builder.load(place, align=64))
            planes.insert(0, lowest)
        for gap, byte in ((1, 0x55), (2, 0x33), (4, 0x0F)):
            keep, shift = _full(_SET, byte * 0x0101010101010101), _full(_SET, gap)
            for i in (i for i in range(8) if not i & gap):
                low, high = planes[i], planes[i + gap]
                planes[i] = _blend(builder, keep, low, builder.shl(high, shift))
                planes[i + gap] = _blend(builder, keep, builder.lshr(low, shift), high)
        for place, plane in zip(places, planes, strict=True):
            builder.store(plane, place, align=64)
        return lowest

    return _Set(words, types.intp, above), emit


@intrinsic
def widen(_: Any, numbers: Any, index: Any, octets: Any, start: Any, offset: Any) -> Any:
    """For 16 rows, `offset` plus the number whose low byte is at `start` and high byte a block further."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        narrow, wide = ir.VectorType(_I8, 16), ir.VectorType(_I32, 16)
        low, high = (
            builder.zext(builder.load(_at(builder, args[2], builder.add(args[3], _I64(i)), narrow)), wide)
            for i in (0, BLOCK)
        )
        one = builder.insert_element(_full(wide, 0), args[4], _I32(0))
        number = builder.or_(low, builder.shl(high, _full(wide, 8)))
        total = builder.add(number, builder.shuffle_vector(one, one, _full(wide, 0)))
        builder.store(total, _at(builder, args[0], args[1], wide), align=4)

    return types.none(numbers, types.intp, octets, types.intp, types.uint32), emit


@intrinsic(prefer_literal=True)
def add_values(_: Any, sums: Any, index: Any, values: Any, starts: Any, lanes: Any) -> Any:
    """Add to `lanes` sums the values that follow each of `starts`, in that order."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        kind = ir.VectorType(context.get_value_type(values.dtype), lanes.literal_value)
        place = _at(builder, args[0], args[1], kind)
        total = builder.load(place, align=4)
        for i in range(starts.count):
            value = builder.load(_at(builder, args[2], builder.extract_value(args[3], i), kind), align=4)
            total = builder.fadd(total, value)
        builder.store(total, place, align=4)

    return types.none(sums, types.intp, values, types.UniTuple(types.intp, starts.count), lanes), emit
