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
    correction = polynomial(k.fma(x / (x + 3), 2, -1), tables.ERFC)
    return scale(k.fma(gaussian, correction, gaussian) / k.fma(x, 2, 1), exponent)


def erf(x: Value) -> Value:
    k, size = x.k, abs(x)
    if x.type is f32:
        # erf = 1 - (1 - v/8)⁸ for a gentle v, so there is no division. Each step squares 1 - v/n without forming it,
        # which keeps small results accurate, and damps the errors of large ones.
        size = k.min(4.25, size)
        v = k.fma(size, polynomial(size, tables.ERF_ROOT), size)
        for n in (8, 4, 2):
            v = k.fma(v * (-0.5 / n), v, v)
        return k.copysign(v, x)
    return k.copysign(k.select(size < 1, k.fma(size, polynomial(x * x, tables.ERF), size), 1 - _upper_tail(size)), x)


def erfc(x: Value) -> Value:
    tail = _upper_tail(abs(x))
    return x.k.select(x < 0, 2 - tail, tail)
