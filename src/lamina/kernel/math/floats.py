"""What the functions share: the layout of a float, polynomials, and arithmetic that keeps its rounding errors."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import NamedTuple, TypeAlias

from lamina.kernel.ir import Type, f32, f64, i32, i64
from lamina.kernel.values import Operand, Value

Table: TypeAlias = Mapping[Type, Sequence[float]]


class Format(NamedTuple):
    """The bits of a floating-point type."""

    integer: Type
    fraction_bits: int
    bias: int

    @property
    def epsilon(self) -> float:
        return 2.0**-self.fraction_bits

    @property
    def rounder(self) -> float:
        """Adding this rounds a small number to an integer, and leaves that integer in the sum's lowest bits."""
        return 1.5 * 2.0**self.fraction_bits


_FORMATS = {f32: Format(i32, 23, 127), f64: Format(i64, 52, 1023)}


def format_of(x: Value) -> Format:
    if x.type not in _FORMATS:
        raise TypeError(f"vector math takes f32 or f64, got {x.type}; convert with .to()")
    return _FORMATS[x.type]


def bits(x: Value) -> Value:
    return x.bits_as(format_of(x).integer)


def constant_like(x: Value, number: float) -> Value:
    return x.k.constant(number, x.type, x.lanes)


def row(table: Table, x: Value) -> Sequence[float]:
    """A table's numbers for the type of `x`. Those for f64 serve f32 too, if it has none of its own."""
    format_of(x)
    return table.get(x.type) or table[f64]


def polynomial(x: Value, table: Table) -> Value:
    return horner(x, row(table, x))


def horner(x: Value, coefficients: Sequence[float]) -> Value:
    """A polynomial, from its coefficients in rising degree."""
    *lower, highest = coefficients
    total = constant_like(x, highest)
    for coefficient in reversed(lower):
        total = x.k.fma(total, x, coefficient)
    return total


def odd_polynomial(x: Value, square: Value, table: Table) -> Value:
    """x + x³ P(x²)."""
    return x.k.fma(x, square * polynomial(square, table), x)


def in_double(function: Callable[..., Value]) -> Callable[..., Value]:
    """Have a function that is written for f64 take f32 too. Its operands get one number of lanes.

    On a target without f64 it computes in f32, and loses a few digits.
    """

    @wraps(function)
    def call(*operands: Value) -> Value:
        format_of(operands[0])
        lanes, type = max(x.lanes for x in operands), f64 if operands[0].k.target.has_f64 else f32
        return function(*[x.to(type).spread(lanes) for x in operands]).to(operands[0].type)

    return call


def clamp(x: Value, low: float, high: float) -> Value:
    """Clamp, keeping NaN."""
    return x.k.min(high, x.k.max(low, x))


def flip_sign(x: Value, sign_bits: Value) -> Value:
    """Negate `x` where the integer `sign_bits` is negative."""
    return (bits(x) ^ (sign_bits & (1 << (x.type.bits - 1)))).bits_as(x.type)


def exact_product(a: Value, b: Operand) -> tuple[Value, Value]:
    """The rounded product, and what the rounding lost."""
    product = a * b
    return product, a.k.fma(a, b, -product)


def exact_sum(a: Value, b: Value) -> tuple[Value, Value]:
    """The rounded sum, and what the rounding lost."""
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def ordered_sum(a: Operand, b: Value) -> tuple[Value, Value]:
    """`exact_sum` in half the steps, for an `a` that is a multiple of `b`'s last place, as any larger number is."""
    total = a + b
    return total, b - (total - a)
