"""Exponentials. Each writes x = n log 2 + r, takes a polynomial in r, and scales it by 2^n."""

from __future__ import annotations

from math import log

from lamina.kernel.math import tables
from lamina.kernel.math.floats import bits, clamp, exact_sum, format_of, ordered_sum, polynomial, row
from lamina.kernel.values import Value


def split(x: Value, offset: int) -> tuple[Value, Value, Value]:
    """The nearest n; x less n times the head of log 2, which is exact; and an integer that ends in n + `offset`."""
    k, rounder = x.k, format_of(x).rounder + offset
    rounded = k.fma(x, 1 / log(2), rounder)
    n = rounded - rounder
    return n, k.fma(n, -row(tables.LN_2, x)[0], x), bits(rounded)


def power_of_two(biased_exponent: Value, like: Value) -> Value:
    return (biased_exponent << format_of(like).fraction_bits).bits_as(like.type)


def scale(x: Value, twice_biased: Value) -> Value:
    """x 2^n, given n + 2 bias. With two factors, a result overflows or turns subnormal in a single rounding."""
    half = twice_biased >> 1
    return x * power_of_two(half, x) * power_of_two(twice_biased - half, x)


def reduced_expm1(r: Value) -> Value:
    """exp(r) - 1 for |r| up to log(2) / 2."""
    return r.k.fma(r * r, polynomial(r, tables.EXP), r)


def _clamp_to_scalable(x: Value) -> Value:
    # At the lower end both of `scale`'s factors are zero, so a masked -inf never meets a slow subnormal.
    limit = 2 * format_of(x).bias * log(2)
    return clamp(x, -limit, limit)


def _exp_in_parts(x: Value, offset: int) -> tuple[Value, Value]:
    """exp(r), and the integer of `split`."""
    k, (n, r, exponent) = x.k, split(x, offset)
    r = k.fma(n, -tables.LN_2[x.type][1], r)
    return k.fma(k.fma(polynomial(r, tables.EXP), r, 1), r, 1), exponent


def shifted_exp(x: Value, shift: int) -> Value:
    """exp(x) 2^shift, with no overflow on the way. A shift other than zero needs x to be positive."""
    return scale(*_exp_in_parts(_clamp_to_scalable(x), 2 * format_of(x).bias + shift))


def exp_of_negative(x: Value) -> Value:
    """exp(x) for a softmax: x is at most 88, and a result far below the smallest normal number is zero."""
    bias = format_of(x).bias
    factor, exponent = _exp_in_parts(x.k.max(-bias * log(2), x), bias)
    return factor * power_of_two(exponent, x)


def exp_of_sum(head: Value, tail: Value) -> tuple[Value, Value]:
    """exp(head + tail) to little more than half an ulp, as the two arguments of `scale`."""
    k, clamped = head.k, _clamp_to_scalable(head)
    n, r, exponent = split(clamped, 2 * format_of(head).bias)
    r, r_tail = exact_sum(r, k.fma(n, -tables.LN_2[head.type][1], k.select(clamped == head, tail, 0)))
    linear, lost = ordered_sum(1, r)
    return linear + k.fma(r * r, polynomial(r, tables.EXP), k.fma(r_tail, linear, lost)), exponent


def exp(x: Value) -> Value:
    """`e ** x`"""
    return shifted_exp(x, 0)


def exp2(x: Value) -> Value:
    """`2 ** x`"""
    format = format_of(x)
    x, rounder = clamp(x, -2 * format.bias, 2 * format.bias), format.rounder + 2 * format.bias
    rounded = x + rounder
    r = x - (rounded - rounder)
    return scale(x.k.fma(polynomial(r, tables.EXP2), r, 1), bits(rounded))


def expm1(x: Value) -> Value:
    """`exp(x) - 1`, accurate near zero."""
    k, format = x.k, format_of(x)
    # The result is built at half its size, since 2^n overflows a little before it does.
    n, r, exponent = split(clamp(x, -(format.fraction_bits + 4) * log(2), (format.bias + 1.25) * log(2)), format.bias)
    half = power_of_two(exponent - 1, x)
    result = 2 * k.fma(half, reduced_expm1(k.fma(n, -tables.LN_2[x.type][1], r)), half - 0.5)
    return k.select(abs(x) < format.epsilon / 4, x, result)


def sigmoid(x: Value) -> Value:
    """1 / (1 + exp(-x)), accurate in both tails."""
    small = exp(-abs(x))
    return x.k.select(x < 0, small, 1) / (1 + small)
