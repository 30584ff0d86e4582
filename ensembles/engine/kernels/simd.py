"""Explicit SIMD vectors for kernels, as Numba intrinsics that emit portable LLVM IR.

A vector holds `size` bytes of an array's element type, and LLVM maps it to as many registers as this
processor needs. A lane is one element of a vector. `REGISTER` is the size of one register. `WIDE` is the
largest size at which `ROWS` accumulators still fit in registers, which a matrix product needs in order to be
limited by arithmetic and not by loads. Indices count elements from the start of a pointer or a C-ordered
array, and nothing checks them.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from ensembles.engine.cache import processor_features
from ensembles.engine.kernels.jit import inner

_FEATURES = processor_features()
REGISTER, WIDE = (64, 256) if "+avx512f" in _FEATURES else (32, 64) if "+avx" in _FEATURES else (16, 64)
ROWS = 6

_I32, _I64 = ir.IntType(32), ir.IntType(64)


class Vector(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, size: int) -> None:
        self.dtype, self.lanes = dtype, 8 * size // dtype.bitwidth
        super().__init__(f"Vector({dtype}, {self.lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def aligned(shape: tuple[int, ...], dtype: type = np.float64) -> np.ndarray:
    """Zeros that start on a cache line, so that no vector load straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + 64, np.uint8)
    start = -memory.ctypes.data % 64
    return memory[start : start + size].view(dtype).reshape(shape)


def aligned_copy(array: np.ndarray) -> np.ndarray:
    copy = aligned(array.shape, array.dtype.type)
    copy[...] = array
    return copy


def _address(context: Any, builder: Any, kind: Any, array: Any, index: Any, vector: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data if isinstance(kind, types.Array) else array
    return builder.bitcast(builder.gep(data, [index]), vector.as_pointer())


def emit_broadcast(builder: Any, value: Any, lanes: int) -> Any:
    empty = ir.Constant(ir.VectorType(value.type, lanes), ir.Undefined)
    first = builder.insert_element(empty, value, _I32(0))
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(_I32, lanes), None))


def _call(builder: Any, name: str, *vectors: Any) -> Any:
    kind = vectors[0].type
    suffix = f"v{kind.count}{kind.element.intrinsic_name}"
    signature = ir.FunctionType(kind, [kind] * len(vectors))
    return builder.call(
        cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.{suffix}"), vectors
    )


def _full(kind: Any, value: float) -> Any:
    return ir.Constant(kind, [value] * kind.count)


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, index: Any, size: Any) -> Any:
    vector = Vector(array.dtype, size.literal_value)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, array, args[0], args[1], context.get_value_type(vector))
        return builder.load(address, align=4)

    return vector(array, types.intp, size), emit


@intrinsic
def load_first(_: Any, array: Any, index: Any, count: Any) -> Any:
    """A masked load of `count` elements into a register of zeros. Nothing beyond them is read."""
    vector = Vector(array.dtype, REGISTER)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = context.get_value_type(vector)
        places = ir.Constant(ir.VectorType(_I64, kind.count), list(range(kind.count)))
        mask = builder.icmp_signed("<", places, emit_broadcast(builder, args[2], kind.count))
        given = (
            _address(context, builder, array, args[0], args[1], kind),
            _I32(4),
            mask,
            ir.Constant(kind, None),
        )
        name = f"llvm.masked.load.v{kind.count}{kind.element.intrinsic_name}.p0"
        function = ir.FunctionType(kind, [value.type for value in given])
        return builder.call(cgutils.get_or_insert_function(builder.module, function, name), given)

    return vector(array, types.intp, types.int64), emit


@intrinsic
def lanes(_: Any, array: Any) -> Any:
    """How many of the array's elements a register holds."""
    return types.int64(array), lambda *_: _I64(Vector(array.dtype, REGISTER).lanes)


@intrinsic(prefer_literal=True)
def splat(_: Any, array: Any, index: Any, size: Any) -> Any:
    """One element of `array` in every lane."""
    vector = Vector(array.dtype, size.literal_value)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, array, args[0], args[1], context.get_value_type(array.dtype))
        return emit_broadcast(builder, builder.load(address), vector.lanes)

    return vector(array, types.intp, size), emit


@intrinsic(prefer_literal=True)
def zeros(_: Any, array: Any, size: Any) -> Any:
    """Zeros of the array's element type."""
    vector = Vector(array.dtype, size.literal_value)
    return vector(array, size), lambda context, *_: ir.Constant(context.get_value_type(vector), None)


@intrinsic
def full_like(_: Any, vector: Any, number: Any) -> Any:
    """`number` in every lane of a vector like the one given."""
    return vector(vector, vector.dtype), lambda _, builder, __, args: emit_broadcast(
        builder, args[1], vector.lanes
    )


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, array, args[0], args[1], args[2].type), align=4)

    return types.none(array, types.intp, vector), emit


def _binary(operation: Callable[[Any, Any, Any], Any]) -> Any:
    def typed(_: Any, a: Any, b: Any) -> Any:
        return a(a, a), lambda _, builder, __, args: operation(builder, *args)

    return intrinsic(typed)


def _smaller(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", b, a), b, a)


add = _binary(ir.IRBuilder.fadd)
subtract = _binary(ir.IRBuilder.fsub)
multiply = _binary(ir.IRBuilder.fmul)
divide = _binary(ir.IRBuilder.fdiv)
# Written as compare and select, which keeps a NaN in `a` and is one instruction on x86.
maximum = _binary(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), b, a))
minimum = _binary(_smaller)


def _summand(operation: Callable[[Any, Any, Any, Any], Any]) -> Any:
    def typed(_: Any, a: Any, b: Any, total: Any) -> Any:
        return a(a, a, a), lambda _, builder, __, args: operation(builder, *args)

    return intrinsic(typed)


def emit_product(builder: Any, a: Any, b: Any, total: Any) -> Any:
    return _call(builder, "fmuladd", a, b, total)


def emit_squared_difference(builder: Any, a: Any, b: Any, total: Any) -> Any:
    gap = builder.fsub(a, b)
    return emit_product(builder, gap, gap, total)


def emit_abs_difference(builder: Any, a: Any, b: Any, total: Any) -> Any:
    return builder.fadd(total, _call(builder, "fabs", builder.fsub(a, b)))


add_product = _summand(emit_product)  # total + a * b
add_squared_difference = _summand(emit_squared_difference)  # total + (a - b) ** 2
add_abs_difference = _summand(emit_abs_difference)  # total + |a - b|


def _by_halves(operation: Callable[[Any, Any, Any], Any]) -> Any:
    """A horizontal reduction, which combines the two halves of a vector until one lane is left."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = args[0]
        while (half := value.type.count // 2) > 0:
            picks = [ir.Constant(ir.VectorType(_I32, half), list(range(i, i + half))) for i in (0, half)]
            value = operation(builder, *(builder.shuffle_vector(value, value, pick) for pick in picks))
        return builder.extract_element(value, _I32(0))

    def typed(_: Any, vector: Any) -> Any:
        return vector.dtype(vector), emit

    return intrinsic(typed)


total = _by_halves(ir.IRBuilder.fadd)  # the sum of the lanes
least = _by_halves(_smaller)


def _bits(compare: Callable[[Any, Any, Any], Any]) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.zext(builder.bitcast(compare(builder, *args), ir.IntType(args[0].type.count)), _I64)

    def typed(_: Any, a: Any, b: Any) -> Any:
        return types.int64(a, a), emit

    return intrinsic(typed)


# Comparisons that give a mask with one bit for each lane. NaN counts as not above.
not_above = _bits(lambda builder, a, limits: builder.fcmp_unordered("<=", a, limits))
equal = _bits(lambda builder, a, b: builder.fcmp_ordered("==", a, b))


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, __, args: builder.cttz(args[0], ir.IntType(1)(1))


@intrinsic
def exp(_: Any, vector: Any) -> Any:
    """The exponential, in float64 to a relative 1e-14, with the same overflow, underflow and NaN as NumPy's.

    Cody-Waite range reduction writes x = n ln 2 + r with |r| <= ln 2 / 2, and a Taylor series gives exp(r).
    The factor 2 ** n is applied in two halves, so that subnormal results still round properly.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.VectorType(ir.DoubleType(), vector.lanes)
        x = builder.fpext(args[0], kind)
        whole = ir.VectorType(_I64, kind.count)
        # Underflow is slow on some processors, so lanes whose result is 0 are masked out first.
        vanishes = builder.fcmp_ordered("<", x, _full(kind, -745.14))
        x = builder.select(vanishes, _full(kind, 0.0), x)
        x = builder.select(builder.fcmp_ordered(">", x, _full(kind, 710.0)), _full(kind, 710.0), x)
        # Adding 1.5 * 2**52 rounds to a whole number and leaves it, with twice the bias, in the low bits.
        magic = _full(kind, 1.5 * 2.0**52 + 2046)
        shifted = emit_product(builder, x, _full(kind, 1 / math.log(2)), magic)
        n = builder.fsub(shifted, magic)
        r = emit_product(builder, n, _full(kind, -0.6931471803691238), x)
        r = emit_product(builder, n, _full(kind, -1.9082149292705877e-10), r)
        result = _full(kind, 1 / math.factorial(11))
        for power in reversed(range(11)):
            result = emit_product(builder, result, r, _full(kind, 1 / math.factorial(power)))
        both = builder.bitcast(shifted, whole)
        half = builder.lshr(both, _full(whole, 1))
        for exponent in (half, builder.sub(both, half)):
            result = builder.fmul(result, builder.bitcast(builder.shl(exponent, _full(whole, 52)), kind))
        return builder.fptrunc(builder.select(vanishes, _full(kind, 0.0), result), args[0].type)

    return vector(vector), emit


@inner
def tanh(x: Any) -> Any:
    below = add(exp(multiply(x, full_like(x, -2.0))), full_like(x, 1.0))
    return subtract(divide(full_like(x, 2.0), below), full_like(x, 1.0))
