"""Sixteen float32 numbers as one value in compiled code, and a few machine instructions.

A `Lanes` value is an LLVM vector, which LLVM splits to fit narrower processors. It has the
operators + - * / between two vectors, and the functions below. `load` and `store` address a
C-contiguous float32 array by flat position, and touch sixteen numbers from there; they check
that range only under NUMBA_BOUNDSCHECK=1.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 16
_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INT = ir.IntType(32)
_INTS = ir.VectorType(_INT, LANES)
_SHORTS = ir.VectorType(ir.IntType(16), LANES)
_FUSED = ("contract",)


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


Lanes = _LanesType()


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _FLOATS)


def _define_operator(function: Callable[..., Any], instruction: str) -> None:
    @type_callable(function)
    def typing(context: Any) -> Any:
        return lambda a, b: Lanes if a == Lanes and b == Lanes else None

    @lower_builtin(function, _LanesType, _LanesType)
    def lowering(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return getattr(builder, instruction)(*args, flags=_FUSED)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define_operator(getattr(operator, _name), _instruction)
    _define_operator(getattr(operator, "i" + _name), _instruction)


def _instruction_of(result: Any, *arguments: Any) -> Callable[[Callable[..., Any]], Any]:
    """Turn `emit(builder, *values)` into a function that compiled code can call."""

    def define(emit: Callable[..., Any]) -> Any:
        def typing(context: Any, *given: Any) -> Any:
            return result(*arguments), lambda _, builder, __, args: emit(builder, *args)

        fixed = (
            lambda context, a: typing(context),
            lambda context, a, b: typing(context),
            lambda context, a, b, c: typing(context),
            lambda context, a, b, c, d: typing(context),
        )[len(arguments) - 1]
        fixed.__name__ = emit.__name__
        return intrinsic(fixed)

    return define


def _broadcast(builder: Any, scalar: Any) -> Any:
    vector = ir.Constant(ir.VectorType(scalar.type, LANES), ir.Undefined)
    first = builder.insert_element(vector, scalar, _INT(0))
    return builder.shuffle_vector(first, first, _INTS(None))


def _floats(value: float) -> Any:
    return _FLOATS([value] * LANES)


def _ints(value: int) -> Any:
    return _INTS([value] * LANES)


def _call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


@_instruction_of(Lanes, types.float32)
def splat(builder: Any, scalar: Any) -> Any:
    """The scalar in every lane."""
    return _broadcast(builder, scalar)


@_instruction_of(Lanes, Lanes, Lanes, Lanes, Lanes)
def where_less(builder: Any, a: Any, b: Any, if_less: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), if_less, otherwise)


@_instruction_of(Lanes, Lanes, Lanes)
def minimum(builder: Any, a: Any, b: Any) -> Any:
    """The smaller of the two; `b` where either is NaN."""
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


@_instruction_of(Lanes, Lanes, Lanes)
def maximum(builder: Any, a: Any, b: Any) -> Any:
    """The larger of the two; `b` where either is NaN."""
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


@_instruction_of(Lanes, Lanes)
def absolute(builder: Any, a: Any) -> Any:
    return _call(builder, f"llvm.fabs.v{LANES}f32", _FLOATS, a)


@_instruction_of(types.float32, Lanes)
def total(builder: Any, a: Any) -> Any:
    """The sum of the lanes, added in halves."""
    for width in (8, 4, 2, 1):
        upper = builder.shuffle_vector(a, a, _INTS([(i + width) % LANES for i in range(LANES)]))
        a = builder.fadd(a, upper)
    return builder.extract_element(a, _INT(0))


@_instruction_of(types.float32, Lanes)
def largest(builder: Any, a: Any) -> Any:
    """The largest of the lanes, of which none is NaN."""
    for width in (8, 4, 2, 1):
        upper = builder.shuffle_vector(a, a, _INTS([(i + width) % LANES for i in range(LANES)]))
        a = builder.select(builder.fcmp_ordered(">", a, upper), a, upper)
    return builder.extract_element(a, _INT(0))


@_instruction_of(types.int64, Lanes, Lanes)
def bits_less(builder: Any, a: Any, b: Any) -> Any:
    """An integer whose bit i tells whether a[i] < b[i]."""
    mask = builder.bitcast(builder.fcmp_ordered("<", a, b), ir.IntType(LANES))
    return builder.zext(mask, ir.IntType(64))


@_instruction_of(Lanes, types.uint16, Lanes, Lanes)
def where_bits(builder: Any, bits: Any, if_set: Any, otherwise: Any) -> Any:
    mask = builder.bitcast(bits, ir.VectorType(ir.IntType(1), LANES))
    return builder.select(mask, if_set, otherwise)


@_instruction_of(Lanes, Lanes)
def exp(builder: Any, x: Any) -> Any:
    """e**x to a relative 1e-5, for |x| <= 80."""
    # Adding 1.5 * 2**23 rounds x / ln 2 to an integer, which then sits in the lowest bits.
    shift = _floats(12582912.0)
    rounded = builder.fadd(
        builder.fmul(x, _floats(1.4426950409), flags=_FUSED), shift, flags=_FUSED
    )
    whole = builder.fmul(builder.fsub(rounded, shift), _floats(0.6931471806), flags=_FUSED)
    rest = builder.fsub(x, whole, flags=_FUSED)
    series = _floats(1 / 120)
    for term in (1 / 24, 1 / 6, 1 / 2, 1.0, 1.0):
        series = builder.fadd(builder.fmul(series, rest, flags=_FUSED), _floats(term), flags=_FUSED)
    exponent = builder.shl(builder.bitcast(rounded, _INTS), _ints(23))
    return builder.bitcast(builder.add(builder.bitcast(series, _INTS), exponent), _FLOATS)


@_instruction_of(Lanes, Lanes)
def rough_log(builder: Any, x: Any) -> Any:
    """ln x to within 0.06, read off the bits of a positive x."""
    bits = builder.sitofp(builder.bitcast(x, _INTS), _FLOATS)
    scaled = builder.fmul(bits, _floats(0.6931471806 / 2**23), flags=_FUSED)
    return builder.fsub(scaled, _floats(88.0), flags=_FUSED)


@_instruction_of(Lanes, Lanes)
def round_fairly(builder: Any, x: Any) -> Any:
    """One of the two nearest bfloat16 numbers, chosen by a hash so that it is right on average."""
    bits = builder.bitcast(x, _INTS)
    noise = builder.lshr(builder.mul(bits, _ints(0x61C88647)), _ints(16))
    return builder.bitcast(builder.and_(builder.add(bits, noise), _ints(-0x10000)), _FLOATS)


@_instruction_of(Lanes, Lanes)
def upper_halves(builder: Any, pairs: Any) -> Any:
    """The first numbers of lanes that each hold two bfloat16."""
    return builder.bitcast(builder.and_(builder.bitcast(pairs, _INTS), _ints(-0x10000)), _FLOATS)


@_instruction_of(Lanes, Lanes)
def lower_halves(builder: Any, pairs: Any) -> Any:
    """The second numbers of lanes that each hold two bfloat16."""
    return builder.bitcast(builder.shl(builder.bitcast(pairs, _INTS), _ints(16)), _FLOATS)


@_instruction_of(types.int64, types.int64)
def count_bits(builder: Any, bits: Any) -> Any:
    return _call(builder, "llvm.ctpop.i64", bits.type, bits)


@_instruction_of(types.int64, types.int64)
def lowest_bit(builder: Any, bits: Any) -> Any:
    """The position of the lowest set bit."""
    return _call(builder, "llvm.cttz.i64", bits.type, bits, ir.IntType(1)(0))


def _vector_at(
    context: Any, builder: Any, array_type: Any, value: Any, at: Any, vector: Any = None
) -> Any:
    """Point at sixteen elements, or at a `vector` of another type that starts there."""
    array = context.make_array(array_type)(context, builder, value)
    element = context.get_data_type(array_type.dtype)
    vector = vector or ir.VectorType(element, LANES)
    if context.enable_boundscheck:
        length = context.get_abi_sizeof(vector) // context.get_abi_sizeof(element)
        for position in (at, builder.add(at, at.type(length - 1))):
            outside = builder.icmp_unsigned(">=", position, array.nitems)
            with cgutils.if_unlikely(builder, outside):
                context.call_conv.return_user_exc(builder, IndexError, ("lanes out of bounds",))
    return builder.bitcast(builder.gep(array.data, [at]), vector.as_pointer())


def _holds_lanes(array: Any) -> bool:
    return isinstance(array, types.Array) and array.dtype == types.float32 and array.layout == "C"


@intrinsic
def load(typing_context: Any, array: Any, at: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_vector_at(context, builder, signature.args[0], *args[:2]), align=4)

    return (Lanes(array, types.int64), emit) if _holds_lanes(array) else None


@intrinsic
def store(typing_context: Any, array: Any, at: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _vector_at(context, builder, signature.args[0], *args[:2]), align=4)

    fits = _holds_lanes(array) and array.mutable
    return (types.void(array, types.int64, Lanes), emit) if fits else None


def _holds_bytes(array: Any) -> bool:
    return isinstance(array, types.Array) and array.dtype == types.uint8 and array.layout == "C"


@intrinsic
def load_packed(typing_context: Any, array: Any, at: Any, size: Any) -> Any:
    """Read sixteen numbers from a byte position: float32 if `size` is 4, and bfloat16 if it is 2.

    A bfloat16 is the upper half of a float32, so it has the same range and 8 significant bits.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        place = context, builder, signature.args[0], args[0], args[1]
        result = cgutils.alloca_once(builder, _FLOATS)
        with builder.if_else(builder.icmp_signed("==", args[2], args[2].type(2))) as (half, whole):
            with half:
                bits = builder.zext(builder.load(_vector_at(*place, _SHORTS), align=1), _INTS)
                builder.store(builder.bitcast(builder.shl(bits, _ints(16)), _FLOATS), result)
            with whole:
                builder.store(builder.load(_vector_at(*place, _FLOATS), align=1), result)
        return builder.load(result)

    return (Lanes(array, types.int64, types.int64), emit) if _holds_bytes(array) else None


@intrinsic
def load_alternate(typing_context: Any, array: Any, at: Any) -> Any:
    """Read 32 bfloat16 numbers from a byte position, as the even ones and the odd ones.

    That takes half the instructions of `load_packed`. `interleave` restores the order.
    """
    pair = types.UniTuple(Lanes, 2)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        place = context, builder, signature.args[0], args[0], args[1]
        bits = builder.load(_vector_at(*place, _INTS), align=1)
        halves = builder.shl(bits, _ints(16)), builder.and_(bits, _ints(-0x10000))
        return context.make_tuple(builder, pair, [builder.bitcast(h, _FLOATS) for h in halves])

    return (pair(array, types.int64), emit) if _holds_bytes(array) else None


@_instruction_of(types.UniTuple(Lanes, 2), Lanes, Lanes)
def interleave(builder: Any, even: Any, odd: Any) -> Any:
    order = [at // 2 + LANES * (at % 2) for at in range(2 * LANES)]
    halves = _INTS(order[:LANES]), _INTS(order[LANES:])
    return cgutils.pack_array(builder, [builder.shuffle_vector(even, odd, h) for h in halves])


@intrinsic
def store_packed(typing_context: Any, array: Any, at: Any, size: Any, value: Any) -> Any:
    """Write what `load_packed` reads, rounding to the nearest."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        place = context, builder, signature.args[0], args[0], args[1]
        with builder.if_else(builder.icmp_signed("==", args[2], args[2].type(2))) as (half, whole):
            with half:
                bits = builder.add(builder.bitcast(args[3], _INTS), _ints(0x8000))
                upper = builder.trunc(builder.lshr(bits, _ints(16)), _SHORTS)
                builder.store(upper, _vector_at(*place, _SHORTS), align=1)
            with whole:
                builder.store(args[3], _vector_at(*place, _FLOATS), align=1)

    fits = _holds_bytes(array) and array.mutable
    return (types.void(array, types.int64, types.int64, Lanes), emit) if fits else None


@intrinsic
def copy_bytes(typing_context: Any, source: Any, at: Any, target: Any, to: Any) -> Any:
    """Copy sixteen elements between two C-contiguous uint8 arrays."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        value = builder.load(_vector_at(context, builder, signature.args[0], *args[:2]), align=1)
        builder.store(value, _vector_at(context, builder, signature.args[2], *args[2:]), align=1)

    fits = _holds_bytes(source) and _holds_bytes(target)
    return (types.void(source, types.int64, target, types.int64), emit) if fits else None


@intrinsic
def prefetch(typing_context: Any, array: Any, at: Any) -> Any:
    """Start to bring the element at a flat position into the cache. Any position is safe."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, args[0]).data
        address = builder.bitcast(builder.gep(data, [args[1]]), cgutils.voidptr_t)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _INT(0), _INT(3), _INT(1))

    return types.void(array, types.int64), emit


@intrinsic
def call_address(typing_context: Any, address: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """Call the C function `double f(double, double, double, double)` at an address."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        function = ir.FunctionType(ir.DoubleType(), [ir.DoubleType()] * 4)
        return builder.call(builder.inttoptr(args[0], function.as_pointer()), args[1:])

    return types.float64(types.int64, *[types.float64] * 4), emit
