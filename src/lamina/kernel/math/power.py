"""Powers and the hypotenuse."""

from __future__ import annotations

from math import inf, nan

from lamina.kernel.math.exponential import exp_of_sum, scale
from lamina.kernel.math.floats import constant_like, exact_product, format_of
from lamina.kernel.math.logarithm import log_as_sum
from lamina.kernel.values import Value


def pow(x: Value, y: Value) -> Value:
    """x^y. A result that the type can hold, such as 10², is exact."""
    k = x.k
    logarithm, logarithm_tail = log_as_sum(abs(x))
    head, tail = exact_product(y, logarithm)
    magnitude = scale(*exp_of_sum(head, k.fma(y, logarithm_tail, tail)))

    # Infinite logarithms and exponents have already given the right zeros and infinities, but for ∞ × 0.
    magnitude = k.select((y == 0) | (x == 1) | ((x == -1) & (abs(y) == inf)), 1, magnitude)
    integer, half = k.trunc(y) == y, y * 0.5
    signed = k.select(integer & (k.trunc(half) != half), k.copysign(magnitude, x), magnitude)
    return k.select((x < 0) & (x > -inf) & ~integer, nan, signed)


def hypot(x: Value, y: Value) -> Value:
    """√(x² + y²), with no overflow or underflow on the way."""
    k, bias = x.k, format_of(x).bias
    x, y = abs(x), abs(y)
    larger, smaller = k.max(x, y), k.min(y, x)  # in opposite orders, so that a NaN survives in one of them
    # Scaling by a power of two is exact. These two bring every float to where its square is normal.
    threshold, step = 2.0 ** (bias * 4 // 10), 2.0 ** (bias * 7 // 10)
    huge, tiny, one = larger > threshold, larger < 1 / threshold, constant_like(larger, 1)
    factor = k.select(huge, 1 / step, k.select(tiny, step, one))
    inverse = k.select(huge, step, k.select(tiny, 1 / step, one))
    larger, smaller = larger * factor, smaller * factor
    return k.select((x == inf) | (y == inf), inf, k.sqrt(k.fma(larger, larger, smaller * smaller)) * inverse)
