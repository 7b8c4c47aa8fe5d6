"""The error function and its complement."""

from __future__ import annotations

from lamina.kernel.ir import f32
from lamina.kernel.math import tables
from lamina.kernel.math.exponential import exp_of_sum, scale
from lamina.kernel.math.floats import exact_product, polynomial
from lamina.kernel.values import Value


def _upper_tail(x: Value) -> Value:
    """erfc of a positive x. What is left after exp(-x²) / (1 + 2x) is nearly constant, so roundings barely move it."""
    k = x.k
    x = k.min(28, x)  # erfc is zero from here on, in f64 too
    gaussian, exponent = exp_of_sum(*exact_product(x, -x))
    correction = polynomial((x - 3) / (x + 3), tables.ERFC)
    return scale(k.fma(gaussian, correction, gaussian) / k.fma(x, 2, 1), exponent)


def erf(x: Value) -> Value:
    k, size = x.k, abs(x)
    if x.type is f32:
        # One polynomial gives the odds erf / erfc. The quotient damps its errors as they grow, and ends at exactly 1.
        size = k.min(4.25, size)
        odds = k.fma(size, polynomial(size, tables.ERF_ODDS), size)
        return k.copysign(odds / (odds + 1), x)
    return k.copysign(k.select(size < 1, k.fma(size, polynomial(x * x, tables.ERF), size), 1 - _upper_tail(size)), x)


def erfc(x: Value) -> Value:
    tail = _upper_tail(abs(x))
    return x.k.select(x < 0, 2 - tail, tail)
