"""Logarithms. Each writes x = 2^e (1 + f), with 1 + f between √½ and √2."""

from __future__ import annotations

from math import inf, nan, sqrt

from lamina.kernel.ir import f32, i32
from lamina.kernel.math import tables
from lamina.kernel.math.floats import bits, constant_like, exact_product, format_of, ordered_sum, polynomial
from lamina.kernel.values import Value


def _split(x: Value) -> tuple[Value, Value]:
    """e and f, for a positive finite x."""
    k, format = x.k, format_of(x)
    subnormal = x < 2.0 ** (1 - format.bias)
    normal = bits(k.select(subnormal, x * (1 / format.epsilon), x))
    e = (normal - bits(constant_like(x, sqrt(0.5)))) >> format.fraction_bits
    f = (normal - (e << format.fraction_bits)).bits_as(x.type) - 1
    # Through i32, because AVX2 cannot convert a vector of i64.
    return e.to(i32).to(x.type) - k.select(subnormal, constant_like(x, format.fraction_bits), 0), f


def _curvature(f: Value) -> tuple[Value, Value]:
    """Two factors of log(1 + f) - f, left apart for the caller to fuse."""
    if f.type is f32:
        return f, f * polynomial(f, tables.LOG)
    # A polynomial in f would need over twenty terms. log(1 + f) = 2 atanh(s), where 2s = f - s f, needs nine.
    k, s = f.k, f / (2 + f)
    square = s * s
    return s, k.fma(square, k.fma(square, polynomial(square, tables.ATANH), 2 / 3), -f)


def _with_special_cases(x: Value, logarithm: Value) -> Value:
    k = x.k
    not_positive = k.select(x == 0, -inf, constant_like(x, nan))
    return k.select(x > 0, k.select(x == inf, x, logarithm), not_positive)


def log(x: Value) -> Value:
    """The natural logarithm."""
    k, (e, f) = x.k, _split(x)
    return _with_special_cases(x, k.fma(e, tables.LN_2[x.type][0], k.fma(*_curvature(f), f)))


def _log_of_reduced(f: Value, log_e: tuple[float, ...], small: Value | float) -> Value:
    """`small` + log(1 + f) in the base where e has the logarithm `log_e`."""
    k, (a, b), (head, tail) = f.k, _curvature(f), log_e
    return k.fma(f, head, k.fma(a * b, head, k.fma(f, tail, small)))


def log2(x: Value) -> Value:
    """The logarithm to base 2."""
    e, f = _split(x)
    return _with_special_cases(x, e + _log_of_reduced(f, tables.LOG2_E[x.type], 0))


def log10(x: Value) -> Value:
    """The logarithm to base 10."""
    e, f = _split(x)
    head, tail = tables.LOG10_2[x.type]
    return _with_special_cases(x, x.k.fma(e, head, _log_of_reduced(f, tables.LOG10_E[x.type], e * tail)))


def log1p(x: Value) -> Value:
    """`log(1 + x)`, accurate near zero."""
    k = x.k
    total, lost = ordered_sum(1, x)  # out of order only where x is so large that `lost` does not matter
    e, f = _split(total)
    logarithm = k.fma(e, tables.LN_2[x.type][0], f + k.fma(*_curvature(f), lost / total))
    return k.select(x == 0, x, _with_special_cases(total, logarithm))


def log_as_sum(x: Value) -> tuple[Value, Value]:
    """log(x) as a head and a tail, with the ten or so extra bits that a large power needs."""
    k, (e, f) = x.k, _split(x)
    divisor, divisor_tail = ordered_sum(2, f)
    inverse = 1 / divisor
    s = f * inverse
    s_tail = k.fma(-s, divisor_tail, k.fma(-s, divisor, f)) * inverse

    # 2 atanh(s) = 2s + s³ (2/3 + s² P(s²)), and `s_tail` enters through the derivative, 2 / (1 - s²).
    square, square_tail = exact_product(s, s)
    cube, cube_tail = exact_product(square, s)
    two_thirds, two_thirds_tail = tables.TWO_THIRDS[x.type]
    factor, factor_tail = ordered_sum(two_thirds, k.fma(square, polynomial(square, tables.ATANH), two_thirds_tail))
    cubic, tail = exact_product(cube, factor)
    tail = k.fma(cube, factor_tail, k.fma(k.fma(square_tail, s, cube_tail), factor, tail))
    tail = k.fma(2 * s_tail, k.fma(square, 1 + square, 1), tail)
    reduced, reduced_tail = ordered_sum(2 * s, cubic)

    whole, whole_tail = exact_product(e, tables.LN_2[x.type][0])
    head, lost = ordered_sum(whole, reduced)
    return _with_special_cases(x, head), k.fma(e, tables.LN_2[x.type][1], whole_tail) + (tail + reduced_tail + lost)
