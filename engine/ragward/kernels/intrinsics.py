"""Machine operations that numba lacks, as portable LLVM.

Each function's Python body is its definition, and runs when the JIT is off. The compiled forms that
read memory check no bounds, unless `NUMBA_BOUNDSCHECK` is set.
"""

import ctypes
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.extending import lower_builtin
from numba.core.typing.templates import AbstractTemplate, infer_global
from numpy.typing import NDArray

from ragward.kernels.arrays import Bytes, Float32s, Float32sOut, Int16s
from ragward.kernels.jit import Function

Element = TypeVar("Element", bound=np.generic)

LANES = 64  # how many values the vector intrinsics below compare at once
_I8, _I16, _I32, _I64 = ir.IntType(8), ir.IntType(16), ir.IntType(32), ir.IntType(64)


def _compiled_as(result: Any, emit: Callable[..., Any]) -> Callable[[Function], Function]:
    """Gives a Python function a compiled form, whose LLVM code `emit` writes.

    `result` is a type, or a function of the argument types. `emit` gets integers as int64.
    """

    def register(function: Function) -> Function:
        class Typing(AbstractTemplate):  # type: ignore[misc]
            key = function

            def generic(self, arguments: Any, _: Any) -> Any:
                return (result if isinstance(result, types.Type) else result(*arguments))(*arguments)

        def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            values = []
            for value, kind in zip(arguments, signature.args, strict=True):
                if isinstance(kind, types.Integer):
                    value = context.cast(builder, value, kind, types.int64)
                elif isinstance(kind, types.Array):
                    value = context.make_array(kind)(context, builder, value)
                values.append(value)
            return emit(context, builder, signature, *values)

        infer_global(function, types.Function(Typing))
        lower_builtin(function, types.VarArg(types.Any))(lower)
        return function

    return register


def _load(context: Any, builder: Any, array: Any, at: Any, count: int, kind: Any) -> Any:
    """Loads `count` elements from `array[at]` on, as one value of type `kind`."""
    if context.enable_boundscheck:
        for index in (at, builder.add(at, _I64(count - 1))):
            cgutils.do_boundscheck(context, builder, index, array.nitems)
    return builder.load(builder.bitcast(builder.gep(array.data, [at]), kind.as_pointer()), align=1)


def _splat(builder: Any, value: Any) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, LANES)(None), value, _I32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_I32, LANES)(None))


def _window(array: NDArray[Element], at: int, count: int) -> NDArray[Element]:
    if not 0 <= at <= len(array) - count:
        raise IndexError("index is out of bounds")
    return array[at : at + count]


def _bits(flags: NDArray[np.bool_]) -> int:
    return int.from_bytes(np.packbits(flags, bitorder="little").tobytes(), "little", signed=True)


def _signed(value: int) -> int:
    return (value + 2**63) % 2**64 - 2**63


@_compiled_as(types.int64, lambda _, builder, __, word: builder.ctpop(word))
def popcount(word: int) -> int:
    return (int(word) % 2**64).bit_count()


@_compiled_as(types.int64, lambda _, builder, __, word: builder.cttz(word, cgutils.false_bit))
def trailing_zeros(word: int) -> int:
    """Returns the index of the lowest set bit, or 64 for zero."""
    return (int(word) & -int(word)).bit_length() - 1 if word else 64


@_compiled_as(types.int64, lambda _, builder, __, word: builder.ctlz(word, cgutils.false_bit))
def leading_zeros(word: int) -> int:
    """Returns how many bits lie above the highest set bit, or 64 for zero."""
    return 64 - (int(word) % 2**64).bit_length()


@_compiled_as(types.int64, lambda _, builder, __, word: builder.and_(word, builder.sub(word, _I64(1))))
def without_lowest_bit(word: int) -> int:
    return _signed(int(word) & (int(word) - 1))


@_compiled_as(types.int64, lambda _, builder, __, word, by: builder.shl(word, by))
def shift_left(word: int, by: int) -> int:
    """Shifts left, dropping the bits beyond 64. `by` is below 64."""
    return _signed(int(word) << int(by))


@_compiled_as(types.int64, lambda _, builder, __, word, by: builder.lshr(word, by))
def shift_right(word: int, by: int) -> int:
    """Shifts right, filling with zeros. `by` is below 64."""
    return _signed(int(word) % 2**64 >> int(by))


@_compiled_as(types.int64, lambda _, builder, __, a, b, c: builder.add(builder.mul(a, b), c))
def multiply_add(a: int, b: int, c: int) -> int:
    """Returns `a * b + c`, wrapped to 64 bits."""
    return _signed(int(a) * int(b) + int(c))


def _emit_rotate(_: Any, builder: Any, __: Any, word: Any, by: Any) -> Any:
    return builder.or_(builder.shl(word, by), builder.lshr(word, builder.sub(_I64(64), by)))


@_compiled_as(types.int64, _emit_rotate)
def rotate_left(word: int, by: int) -> int:
    return shift_left(word, by) | shift_right(word, 64 - by)


def _emit_widen(context: Any, builder: Any, signature: Any, value: Any) -> Any:
    return value


@_compiled_as(types.int64, _emit_widen)
def wide(value: Any) -> int:
    """Widens an array element to int64."""
    return int(value)


@_compiled_as(types.int64, lambda context, builder, _, data, at: _load(context, builder, data, at, 8, _I64))
def load64(data: Bytes, at: int) -> int:
    return int.from_bytes(_window(data, at, 8).tobytes(), "little", signed=True)


def _emit_load32(context: Any, builder: Any, _: Any, data: Any, at: Any) -> Any:
    return builder.zext(_load(context, builder, data, at, 4, _I32), _I64)


@_compiled_as(types.int64, _emit_load32)
def load32(data: Bytes, at: int) -> int:
    return int.from_bytes(_window(data, at, 4).tobytes(), "little")


def _emit_between(context: Any, builder: Any, _: Any, data: Any, at: Any, low: Any, high: Any) -> Any:
    block = _load(context, builder, data, at, LANES, ir.VectorType(_I8, LANES))
    above = builder.sub(block, _splat(builder, builder.trunc(low, _I8)))
    span = _splat(builder, builder.trunc(builder.sub(high, low), _I8))
    return builder.bitcast(builder.icmp_unsigned("<=", above, span), _I64)


@_compiled_as(types.int64, _emit_between)
def bytes_between(data: Bytes, at: int, low: int, high: int) -> int:
    """Returns a bitmap whose bit i says that `low <= data[at + i] <= high`, for 64 bytes."""
    block = _window(data, at, LANES)
    return _bits((block >= low) & (block <= high))


def _emit_equal(context: Any, builder: Any, _: Any, data: Any, at: Any, other: Any) -> Any:
    blocks = (_load(context, builder, data, each, LANES, ir.VectorType(_I8, LANES)) for each in (at, other))
    return builder.bitcast(builder.icmp_unsigned("==", *blocks), _I64)


@_compiled_as(types.int64, _emit_equal)
def bytes_equal(data: Bytes, at: int, other: int) -> int:
    """Returns a bitmap whose bit i says that `data[at + i] == data[other + i]`, for 64 bytes."""
    return _bits(_window(data, at, LANES) == _window(data, other, LANES))


def _emit_at_least(context: Any, builder: Any, _: Any, values: Any, at: Any, floor: Any) -> Any:
    block = _load(context, builder, values, at, LANES, ir.VectorType(ir.FloatType(), LANES))
    floors = _splat(builder, builder.fptrunc(floor, ir.FloatType()))
    return builder.bitcast(builder.fcmp_ordered(">=", block, floors), _I64)


@_compiled_as(types.int64, _emit_at_least)
def at_least(values: Float32s, at: int, floor: float) -> int:
    """Returns a bitmap whose bit i says that `values[at + i] >= floor`, for 64 values."""
    return _bits(_window(values, at, LANES) >= np.float32(floor))


def _emit_highest(context: Any, builder: Any, _: Any, values: Any, at: Any) -> Any:
    # Floats that are not negative have the order of their bits, and the others are negative as integers too.
    kind = ir.VectorType(_I32, LANES)
    name = f"llvm.vector.reduce.smax.v{LANES}i32"
    maximum = cgutils.get_or_insert_function(builder.module, ir.FunctionType(_I32, [kind]), name)
    bits = builder.call(maximum, [_load(context, builder, values, at, LANES, kind)])
    bits = builder.select(builder.icmp_signed("<", bits, _I32(0)), _I32(0), bits)
    return builder.fpext(builder.bitcast(bits, ir.FloatType()), ir.DoubleType())


@_compiled_as(types.float64, _emit_highest)
def highest(values: Float32s, at: int) -> float:
    """Returns the highest of the 64 values from `values[at]` on, or 0 if that is higher. None is a NaN."""
    return float(_window(values, at, LANES).max(initial=0))


def _emit_add_where(context: Any, builder: Any, _: Any, values: Any, bitmap: Any, amount: Any) -> Any:
    kind = ir.VectorType(ir.FloatType(), LANES)
    block = _load(context, builder, values, _I64(0), LANES, kind)
    chosen = builder.bitcast(bitmap, ir.VectorType(ir.IntType(1), LANES))
    sums = builder.fadd(block, builder.select(chosen, _splat(builder, amount), kind(None)))
    builder.store(sums, builder.bitcast(values.data, kind.as_pointer()), align=1)
    return context.get_dummy_value()


@_compiled_as(types.none, _emit_add_where)
def add_where(values: Float32sOut, bitmap: int, amount: np.float32) -> None:
    """Adds `amount` to `values[i]` for each bit i that is set in `bitmap`, for 64 values."""
    chosen = np.unpackbits(np.array([bitmap], "<i8").view(np.uint8), bitorder="little")
    _window(values, 0, LANES)[chosen == 1] += amount


def _emit_nibble_dot(context: Any, builder: Any, _: Any, data: Any, weights: Any) -> Any:
    words, products, pairs = ir.VectorType(_I16, 16), ir.VectorType(_I32, 16), ir.VectorType(_I32, 8)
    evens, odds = pairs(list(range(0, 16, 2))), pairs(list(range(1, 16, 2)))
    count, sums = builder.udiv(data.nitems, _I64(2)), cgutils.alloca_once_value(builder, pairs(None))
    with cgutils.for_range_slice(builder, _I64(0), count, _I64(16)) as (at, _):
        loaded = _load(context, builder, data, builder.add(at, at), 32, words)
        for nibble in range(4):
            values = builder.and_(builder.lshr(loaded, words([4 * nibble] * 16)), words([15] * 16))
            first = builder.add(at, builder.mul(count, _I64(nibble)))
            factors = _load(context, builder, weights, first, 16, words)
            product = builder.mul(builder.sext(values, products), builder.sext(factors, products))
            # A product whose neighbouring lanes are added becomes one instruction.
            added = builder.add(*(builder.shuffle_vector(product, product, each) for each in (evens, odds)))
            builder.store(builder.add(builder.load(sums), added), sums)
    name = "llvm.vector.reduce.add.v8i32"
    add_up = cgutils.get_or_insert_function(builder.module, ir.FunctionType(_I32, [pairs]), name)
    return builder.sext(builder.call(add_up, [builder.load(sums)]), _I64)


@_compiled_as(types.int64, _emit_nibble_dot)
def nibble_dot(data: Bytes, weights: Int16s) -> int:
    """Returns the sum of each nibble times its weight, which must fit 32 bits. It takes 32 bytes at a time.

    The first quarter of `weights` is for the lowest nibble of each 16-bit word, and so on upwards.
    """
    nibbles = data.view("<u2") >> np.c_[0:16:4] & 15
    return int(nibbles.ravel() @ _window(weights, 0, nibbles.size))


def _emit_as_array(context: Any, builder: Any, signature: Any, buffer: Any, _: Any) -> Any:
    pointer, size = (
        context.get_getattr(signature.args[0], field)(context, builder, signature.args[0], buffer, field)
        for field in ("pointer", "byte_count")
    )
    kind = signature.return_type
    element = context.get_data_type(kind.dtype)
    width = _I64(context.get_abi_sizeof(element))
    array = context.make_array(kind)(context, builder)
    data = builder.inttoptr(pointer, element.as_pointer())
    shape = [builder.udiv(size, width)]
    context.populate_array(array, data=data, shape=shape, strides=[width], itemsize=width, meminfo=None)
    return array._getvalue()


@_compiled_as(lambda _, element: types.Array(element.dtype, 1, "C"), _emit_as_array)
def as_array(buffer: Any, element: type[Element] | np.dtype[Element]) -> NDArray[Element]:
    """Returns the memory of a `Buffer` as an array of as many elements as fit. Nothing is copied."""
    memory = (ctypes.c_char * int(buffer.byte_count)).from_address(int(buffer.pointer))
    return np.frombuffer(memoryview(memory), element, len(memory) // np.dtype(element).itemsize)


@_compiled_as(types.int64, lambda _, builder, __, array: builder.ptrtoint(array.data, _I64))
def pointer_to(array: NDArray[Any]) -> int:
    """Returns where an array's first element lies in memory."""
    return array.ctypes.data


def _emit_copy(context: Any, builder: Any, _: Any, *arguments: Any) -> Any:
    target, to, source, start, count = arguments
    if context.enable_boundscheck:
        for array, first in ((target, to), (source, start)):
            for index in (first, builder.add(first, count)):
                cgutils.do_boundscheck(context, builder, index, builder.add(array.nitems, _I64(1)))
    cgutils.raw_memcpy(builder, builder.gep(target.data, [to]), builder.gep(source.data, [start]), count, 1)
    return context.get_dummy_value()


@_compiled_as(types.none, _emit_copy)
def copy_bytes(target: Bytes, to: int, source: Bytes, start: int, count: int) -> None:
    _window(target, to, count)[:] = _window(source, start, count)


def _emit_prefetch(context: Any, builder: Any, _: Any, array: Any, index: Any) -> Any:
    pointer = builder.bitcast(builder.gep(array.data, [index]), _I8.as_pointer())
    kind = ir.FunctionType(ir.VoidType(), [pointer.type, _I32, _I32, _I32])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(function, [pointer, _I32(0), _I32(3), _I32(1)])
    return context.get_dummy_value()


@_compiled_as(types.none, _emit_prefetch)
def prefetch(array: NDArray[Any], index: int) -> None:
    """Starts loading an element's cache line. An index out of bounds is harmless."""


def _emit_call(context: Any, builder: Any, _: Any, pointer: Any, *arguments: Any) -> Any:
    values = [value if isinstance(value, ir.Value) else value.data for value in arguments]
    kind = ir.FunctionType(ir.VoidType(), [value.type for value in values])
    builder.call(builder.inttoptr(pointer, kind.as_pointer()), values)
    return context.get_dummy_value()


@_compiled_as(types.none, _emit_call)
def call_c(pointer: int, *arguments: Any) -> None:
    """Calls a void C function with integers as int64 and arrays as pointers."""
    values = [value.ctypes.data if isinstance(value, np.ndarray) else int(value) for value in arguments]
    ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * len(values))(int(pointer))(*values)
