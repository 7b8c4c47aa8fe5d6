"""Sine, cosine and tangent. Each writes |x| = n π/2 + r, with r carried as a head and a tail."""

from __future__ import annotations

from math import pi

from lamina.kernel.math import tables
from lamina.kernel.math.floats import (
    bits,
    constant_like,
    exact_product,
    exact_sum,
    flip_sign,
    format_of,
    ordered_sum,
    polynomial,
)
from lamina.kernel.values import Value


def _reduce_moderate(x: Value) -> tuple[Value, Value, Value]:
    """A float whose bits end in n, and r, by subtracting π/2 in three parts (Cody and Waite's method)."""
    k, rounder = x.k, format_of(x).rounder
    first, second, third = tables.HALF_PI[x.type]
    rounded = k.fma(x, 2 / pi, rounder)
    n = rounded - rounder
    product, product_tail = exact_product(n, -second)
    r, lost = ordered_sum(k.fma(n, -first, x), product)
    return rounded, r, k.fma(n, -third, lost + product_tail)


def _reduce_huge(x: Value) -> tuple[Value, Value, Value]:
    """The same for any x: multiply by 2/π exactly, a digit at a time, and drop whole turns (after Payne and Hanek).

    Two floats are enough for the sum, because the terms shrink as fast as it can cancel.
    """
    k, format, digits = x.k, format_of(x), tables.TWO_OVER_PI[x.type]
    table = k.array(x.type, len(digits))
    for place, digit in enumerate(digits):
        table[place] = digit
    shifted, rounded = k.var(x), k.var(constant_like(x, format.rounder))
    head, tail = k.var(constant_like(x, 0)), k.var(constant_like(x, 0))
    for index in k.loop(len(digits)):
        shifted *= format.epsilon / 2
        for term in exact_product(shifted, table[index]):
            total, lost = exact_sum(head, k.fma(k.round(term * 0.25), -4, term))
            whole = k.round(total)
            rounded += whole
            for variable, value in zip((head, tail), exact_sum(total - whole, lost + tail)):
                variable.set(value)
    first, second, _ = tables.HALF_PI[x.type]
    r, lost = exact_product(head, first)
    return rounded, r, k.fma(head, second, k.fma(tail, first, lost))


def _reduced_sin_cos(x: Value) -> tuple[Value, Value, Value]:
    """An integer that ends in n, sin(r) and cos(r)."""
    k, x = x.k, abs(x)
    rounded, r, tail = parts = [k.var(part) for part in _reduce_moderate(x)]
    huge = x > 2.0 ** (format_of(x).fraction_bits * 3 // 4)
    with k.when(k.any(huge)):
        for part, exact in zip(parts, _reduce_huge(x)):
            part.set(k.select(huge, exact, part))  # the other lanes keep their own rounding

    square = r * r
    parabola = k.fma(square, -0.5, 1)
    sine = r + k.fma(r * square, polynomial(square, tables.SIN), tail * parabola)
    lost = k.fma(r * -0.5, r, 1 - parabola)
    cosine = parabola + k.fma(square * square, polynomial(square, tables.COS), k.fma(-sine, tail, lost))
    return bits(rounded), sine, cosine


def _sine_in_quadrant(n: Value, sine: Value, cosine: Value) -> Value:
    return flip_sign(n.k.select((n & 1) == 0, sine, cosine), n << (n.type.bits - 2))


def sin(x: Value) -> Value:
    """The sine of an angle in radians."""
    return flip_sign(_sine_in_quadrant(*_reduced_sin_cos(x)), bits(x))


def cos(x: Value) -> Value:
    """The cosine of an angle in radians."""
    n, sine, cosine = _reduced_sin_cos(x)
    return _sine_in_quadrant(n + 1, sine, cosine)


def sin_and_cos(x: Value) -> tuple[Value, Value]:
    n, sine, cosine = _reduced_sin_cos(x)
    return flip_sign(_sine_in_quadrant(n, sine, cosine), bits(x)), _sine_in_quadrant(n + 1, sine, cosine)


def tan(x: Value) -> Value:
    """The tangent of an angle in radians."""
    n, sine, cosine = _reduced_sin_cos(x)
    k, even = x.k, (n & 1) == 0
    return flip_sign(k.select(even, sine, -cosine) / k.select(even, cosine, sine), bits(x))
