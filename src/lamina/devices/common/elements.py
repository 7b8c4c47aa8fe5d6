"""Elements in the kernel language: how each dtype is held, and what each elementwise primitive does to it.

Nothing here knows about lanes or loops, so every device that compiles kernels can share it.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from math import inf
from typing import Any, TypeAlias

from lamina.core import dtypes
from lamina.core import primitives as p
from lamina.core.dtypes import dtype as DType
from lamina.core.primitive import Primitive
from lamina.core.primitives.compiled import Matrix
from lamina.core.primitives.custom import CustomElementwise
from lamina.core.primitives.elementwise import COSTLY, MOST_TERMS
from lamina.core.replacements import replacements
from lamina.kernel import ir, math
from lamina.kernel.builder import Builder
from lamina.kernel.math import complex as complex_math
from lamina.kernel.math.complex import Complex as Complex
from lamina.kernel.math.floats import format_of
from lamina.kernel.threefry import threefry
from lamina.kernel.values import Value, Widened

# The type in memory; for a complex dtype, that of each part.
STORED = {
    dtypes.bool: ir.boolean,
    dtypes.uint8: ir.u8,
    dtypes.int8: ir.i8,
    dtypes.int16: ir.i16,
    dtypes.int32: ir.i32,
    dtypes.int64: ir.i64,
    dtypes.bfloat16: ir.bf16,
    dtypes.float16: ir.f16,
    dtypes.float32: ir.f32,
    dtypes.float64: ir.f64,
    dtypes.complex64: ir.f32,
    dtypes.complex128: ir.f64,
}


Element: TypeAlias = Value | Complex

# What moves an element of each size without looking at it.
WORDS = {1: ir.u8, 2: ir.u16, 4: ir.u32, 8: ir.u64}


def parts(element: Element) -> list[Value]:
    return list(element) if isinstance(element, Complex) else [element]


def whole(parts: list[Value]) -> Element:
    return Complex(*parts) if len(parts) == 2 else parts[0]


def held(dtype: DType) -> ir.Type:
    """The type in registers."""
    return STORED[dtypes.widened(dtype)]


def extreme(type: ir.Type, *, lowest: bool) -> float:
    if type.kind == "float":
        return -inf if lowest else inf
    if type.kind == "int":
        return -(1 << type.bits - 1) if lowest else (1 << type.bits - 1) - 1
    return 0 if lowest else (1 << type.bits) - 1


def literal(k: Builder, number: Any) -> Element:
    if isinstance(number, complex):
        return Complex(k.constant(number.real, ir.f64), k.constant(number.imag, ir.f64))
    return k.constant(number, {bool: ir.boolean, int: ir.i64, float: ir.f64}[type(number)])


def convert(x: Element, dtype: DType) -> Element:
    """`x` rounded to `dtype`, as it is held in registers."""
    stored = STORED[dtype]
    if dtype.is_complex:
        real, imag = x if isinstance(x, Complex) else (x, x.k.constant(0, stored, x.lanes))
        return Complex(real.to(stored), imag.to(stored))
    if isinstance(x, Complex):
        x = (x.real != 0) | (x.imag != 0) if dtype is dtypes.bool else x.real
    return x.to(stored).to(held(dtype))


def _is_float(x: Value) -> bool:
    return x.type.kind == "float"


def maximum(a: Value, b: Value) -> Value:
    return a.k.select(a != a, a, a.k.max(a, b)) if _is_float(a) else a.k.max(a, b)


def minimum(a: Value, b: Value) -> Value:
    return a.k.select(a != a, a, a.k.min(a, b)) if _is_float(a) else a.k.min(a, b)


def _safe_divisor(b: Value) -> Value:
    """Dividing by zero traps, and so does the lowest integer over -1. The caller reports the first."""
    return b.k.select((b == 0) | (b == -1) if b.type.kind == "int" else b == 0, 1, b)


def _trunc_divide(a: Value, b: Value) -> Value:
    if _is_float(a):
        return a.k.trunc(a / b)
    quotient = a // _safe_divisor(b)
    return a.k.select(b == -1, -a, quotient) if a.type.kind == "int" else quotient


def _fmod(a: Value, b: Value) -> Value:
    if not _is_float(a) or a.k.target.is_gpu:
        return a % (b if _is_float(a) else _safe_divisor(b))
    # The C library takes one element at a time. A small quotient is right or one too large, and leaves an exact rest.
    k, quotient = a.k, a.k.trunc(abs(a) / abs(b))
    rest = k.fma(-quotient, abs(b), abs(a))
    result = k.var(k.copysign(k.select(rest < 0, rest + abs(b), rest), a))
    with k.when(k.any(~(quotient < 1 / format_of(a).epsilon) | (rest != rest))):
        result.set(a % b)
    return result.get()


def _rounds_up(rest: Value, b: Value) -> Value:
    """Whether a division toward zero that left `rest` went up."""
    return (rest != 0) & ((rest < 0) ^ (b < 0))


def _remainder(a: Value, b: Value) -> Value:
    rest = _fmod(a, b)
    return a.k.select(_rounds_up(rest, b), rest + b, rest)


def _floor_divide(a: Value, b: Value) -> Value:
    k, rest = a.k, _fmod(a, b)
    if not _is_float(a):
        return _trunc_divide(a, b) - _rounds_up(rest, b).to(a.type)
    # floor(a / b) would be wrong where the quotient rounds up to a whole number.
    quotient = k.round((a - rest) / b - _rounds_up(rest, b).to(a.type))
    return k.select(b == 0, a / b, k.select(quotient == 0, k.copysign(0, a / b), quotient))


def _pow(a: Value, b: Value) -> Value:
    if _is_float(a):
        return math.pow(a, b)
    k, lanes = a.k, max(a.lanes, b.lanes)
    result, square = k.var(k.constant(1, a.type, lanes)), k.var(a.spread(lanes))
    exponent = k.var(k.select(b < 0, b & 1, b).spread(lanes))
    with k.forever():
        k.break_if(~k.any(exponent != 0))
        result.set(k.select((exponent & 1) != 0, result * square, result))
        square *= square
        exponent.set(exponent >> 1)
    return k.select((b < 0) & (abs(a) != 1), 0, result)


def _gcd(a: Value, b: Value) -> Value:
    """Euclid's algorithm. A pair whose second number is zero is finished, and stays as it is."""
    k, lanes = a.k, max(a.lanes, b.lanes)
    larger, smaller = k.var(a.spread(lanes)), k.var(b.spread(lanes))
    with k.forever():
        k.break_if(~k.any(smaller != 0))
        rest = _fmod(larger.get(), smaller.get())
        larger.set(k.select(smaller == 0, larger, smaller))
        smaller.set(rest)
    return abs(larger.get())


def _count_at(target: Value, first: Value, decline: Value) -> Value:
    k, lanes = target.k, max(target.lanes, first.lanes, decline.lanes)
    rest, (count, term) = k.var(target.spread(lanes)), [k.var(k.constant(x, target.type, lanes)) for x in (0, 1)]
    for step in k.loop(1, MOST_TERMS):
        number = step.to(target.type)
        rest.set(rest - term)
        term *= (first - decline * (number - 1)) * (1 / number)
        goes_on = (rest > 0) & (term > 0) & (count == number - 1)
        k.break_if(~k.any(goes_on))
        count.set(k.select(goes_on, number, count))
    return count.get()


def _shift(shift: Callable[[Value, Any], Value], a: Value, b: Value) -> Value:
    """Shifting by the width or more, or by less than nothing, shifts every bit out."""
    return a.k.select((b < 0) | (b >= a.type.bits), shift(shift(a, a.type.bits - 1), 1), shift(a, b))


def _rounding(name: str) -> Callable[[Value], Value]:
    """The sign is the operand's anyway. Copying it keeps LLVM from rounding in float16, one lane at a time."""
    return lambda x: x.k.copysign(getattr(x.k, name)(x), x) if _is_float(x) else x


_REAL: dict[Primitive, Callable[..., Element]] = {
    **{primitive: getattr(math, primitive.name) for primitive in COSTLY - {p.threefry, p.gcd, p.count_at}},
    p.count_at: _count_at,
    p.gcd: _gcd,
    p.pow: _pow,
    p.threefry: threefry,
    p.add: lambda a, b: a | b if a.type is ir.boolean else a + b,
    p.sub: operator.sub,
    p.mul: operator.mul,
    p.div: operator.truediv,
    p.neg: operator.neg,
    p.abs: abs,
    p.sign: lambda x: x if x.type is ir.boolean else (x > 0).to(x.type) - (x < 0).to(x.type),
    p.maximum: maximum,
    p.minimum: minimum,
    p.floor: _rounding("floor"),
    p.ceil: _rounding("ceil"),
    p.round: _rounding("round"),
    p.trunc: _rounding("trunc"),
    p.floor_divide: _floor_divide,
    p.trunc_divide: _trunc_divide,
    p.remainder: _remainder,
    p.fmod: _fmod,
    p.bitwise_and: operator.and_,
    p.bitwise_or: operator.or_,
    p.bitwise_xor: operator.xor,
    p.bitwise_not: operator.invert,
    p.shift_left: lambda a, b: _shift(operator.lshift, a, b),
    p.shift_right: lambda a, b: _shift(operator.rshift, a, b),
    p.sqrt: lambda x: x.k.sqrt(x),
    p.rsqrt: lambda x: 1 / x.k.sqrt(x),
    p.copysign: lambda a, b: a.k.copysign(a, b),
    p.eq: operator.eq,
    p.ne: operator.ne,
    p.lt: operator.lt,
    p.le: operator.le,
    p.where: lambda condition, a, b: a.k.select(condition, a, b),
    p.complex: lambda a, b: Complex(*[x.spread(max(a.lanes, b.lanes)) for x in (a, b)]),
    p.conj: lambda x: x,
    p.convert: lambda x: x,
    p.fill: lambda x: x,
    p.checked: lambda index, is_valid: index.k.select(is_valid, index, 0),
}


_ANALYTIC = """mul div pow sqrt rsqrt exp exp2 expm1 sigmoid log log2 log10 log1p
    sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"""

_COMPLEX: dict[Primitive, Callable[..., Element]] = {
    **{getattr(p, name): getattr(complex_math, name) for name in _ANALYTIC.split()},
    p.add: lambda a, b: Complex(*map(operator.add, a, b)),
    p.sub: lambda a, b: Complex(*map(operator.sub, a, b)),
    p.neg: lambda z: Complex(-z.real, -z.imag),
    p.conj: lambda z: Complex(z.real, -z.imag),
    p.abs: lambda z: math.hypot(*z),
    p.real: lambda z: z.real,
    p.imag: lambda z: z.imag,
    p.eq: lambda a, b: (a.real == b.real) & (a.imag == b.imag),
    p.ne: lambda a, b: (a.real != b.real) | (a.imag != b.imag),
    p.where: complex_math.select,
    p.convert: lambda z: z,
    p.fill: lambda z: z,
}


# The result fits any float type that the operands fit.
_EXACT = {p.where, p.neg, p.abs, p.copysign, p.maximum, p.minimum}


def apply(primitive: Primitive, *operands: Element) -> Element:
    """An elementwise primitive, on operands that have the dtypes of its signature."""
    result: Any = (_COMPLEX if isinstance(operands[-1], Complex) else _REAL)[primitive](*operands)
    is_exact = primitive in _EXACT and all(isinstance(x, Widened) for x in operands[primitive is p.where :])
    return Widened.of(result) if is_exact else result


def apply_step(primitive: Primitive, *operands: Any) -> Element:
    """`apply` for an op that the user called, whose body may be the user's too."""
    if isinstance(primitive, CustomElementwise):
        body = primitive.body
    elif primitive in replacements and not isinstance(operands[-1], Complex):
        body = replacements[primitive][-1].body
    else:
        return apply(primitive, *operands)
    lanes = max([x.lanes for x in operands])
    result = body(operands[0].k, *[x.spread(lanes) for x in operands])
    if result is NotImplemented and primitive.is_built_in:
        return apply(primitive, *operands)
    if not isinstance(result, Value):
        raise TypeError(f"{primitive.name}: the body must return a value of the kernel language, not {result!r}")
    return result.spread(lanes)


def uniform(bits: Value) -> Value:
    """A float32 in [0, 1) from random bits, as `random.uniform` makes it."""
    return (bits.to(ir.i32) & (2**24 - 1)).to(ir.f32) * 2**-24


def times_matrix(matrix: Matrix, column: Sequence[Value]) -> list[Value]:
    """A constant matrix times a column, with no work for its zeros and ones."""
    k, results = column[0].k, []
    for row in matrix:
        (first, x), *others = sorted([pair for pair in zip(row, column) if pair[0]], key=lambda pair: pair[0] != 1)
        total = x if first == 1 else x * first
        for entry, x in others:
            total = total + x if entry == 1 else total - x if entry == -1 else k.fma(x, entry, total)
        results.append(total)
    return results
