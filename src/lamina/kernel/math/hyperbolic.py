"""Hyperbolic functions and their inverses."""

from __future__ import annotations

from math import log, nan

from lamina.kernel.math import tables
from lamina.kernel.math.exponential import power_of_two, reduced_expm1, shifted_exp, split
from lamina.kernel.math.floats import format_of, odd_polynomial
from lamina.kernel.math.logarithm import log1p
from lamina.kernel.values import Value


def sinh(x: Value) -> Value:
    """`(exp(x) - exp(-x)) / 2`"""
    k, size = x.k, abs(x)
    half = shifted_exp(size, -1)
    return k.copysign(k.select(size < 1, odd_polynomial(size, x * x, tables.SINH), half - 0.25 / half), x)


def cosh(x: Value) -> Value:
    """`(exp(x) + exp(-x)) / 2`"""
    half = shifted_exp(abs(x), -1)
    return half + 0.25 / half


def tanh(x: Value) -> Value:
    """m / (m + 2), where m = exp(2x) - 1. It cannot pass 1, and reaches it exactly."""
    k, format = x.k, format_of(x)
    # The tail of log 2 is left out: the larger n is, the less the quotient depends on m.
    _, r, exponent = split(2 * k.min((format.fraction_bits + 5) * log(2) / 2, abs(x)), format.bias)
    power = power_of_two(exponent, x)
    m = k.fma(power, reduced_expm1(r), power - 1)
    return k.copysign(m / (m + 2), x)


def _log1p_or_log_of_double(excess: Value, x: Value) -> Value:
    """log(1 + `excess`), which tends to log(2x); that form takes over before x² can overflow."""
    k, large = x.k, x > 1 / format_of(x).epsilon
    logarithm = log1p(k.select(large, x, excess))
    return k.select(large, logarithm + log(2), logarithm)


def asinh(x: Value) -> Value:
    """The inverse of `sinh`."""
    k, size = x.k, abs(x)
    excess = k.fma(size, size / (1 + k.sqrt(k.fma(x, x, 1))), size)
    return k.copysign(_log1p_or_log_of_double(excess, size), x)


def acosh(x: Value) -> Value:
    """The inverse of `cosh`, from 1 up."""
    k = x.k
    return k.select(x < 1, nan, _log1p_or_log_of_double((x - 1) + k.sqrt(k.fma(x, x, -1)), x))


def atanh(x: Value) -> Value:
    """The inverse of `tanh`, on [-1, 1]."""
    size = abs(x)
    return x.k.copysign(0.5 * log1p(2 * size / (1 - size)), x)
