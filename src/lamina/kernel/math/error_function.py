"""The error function, its complement and their inverses."""

from __future__ import annotations

import math
from collections.abc import Callable

from lamina.kernel.ir import f32
from lamina.kernel.math import tables
from lamina.kernel.math.exponential import exp_of_sum, expm1, scale
from lamina.kernel.math.floats import constant_like, exact_product, horner, in_double, polynomial
from lamina.kernel.math.logarithm import log, log1p
from lamina.kernel.values import Value


def _upper_tail(x: Value) -> Value:
    """erfc of a positive x. What is left after exp(-x²) / (1 + 2x) is nearly constant, so roundings barely move it."""
    k = x.k
    x = k.min(28, x)  # erfc is zero from here on, in f64 too
    gaussian, exponent = exp_of_sum(*exact_product(x, -x))
    correction = polynomial(k.fma(x / (x + 3), 2, -1), tables.ERFC)
    return scale(k.fma(gaussian, correction, gaussian) / k.fma(x, 2, 1), exponent)


def erf(x: Value) -> Value:
    """The error function."""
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
    """`1 - erf(x)`, without the cancellation."""
    tail = _upper_tail(abs(x))
    return x.k.select(x < 0, 2 - tail, tail)


def _positive_erfcx(x: Value) -> Value:
    k = x.k
    near = (1 + polynomial(k.fma(x / (x + 3), 2, -1), tables.ERFC)) / k.fma(x, 2, 1)
    odd_products = [(-0.5) ** n * math.prod(range(1, 2 * n, 2)) / math.sqrt(math.pi) for n in range(8)]
    return k.select(x < 28, near, horner(1 / (x * x), odd_products) / x)


def erfcx(x: Value) -> Value:
    """exp(x²) erfc(x)"""
    tail = _positive_erfcx(abs(x))
    return x.k.select(x < 0, 2 * scale(*exp_of_sum(*exact_product(x, x))) - tail, tail)


def _inverse_log_erfc(target: Value) -> Value:
    """A large x at which log(erfc(x)) is `target`: Winitzki's estimate, and two of Halley's steps."""
    k, shape = target.k, 0.147
    depth = -(target + log1p(-expm1(target)))
    middle = 2 / (math.pi * shape) - depth / 2
    x = k.var(k.sqrt(k.sqrt(k.fma(middle, middle, depth / shape)) - middle))
    for _ in k.loop(2):
        scaled = _positive_erfcx(x)
        slope = 2 / math.sqrt(math.pi) / scaled
        step = (k.fma(-x, x, log(scaled)) - target) / slope
        x += step / k.fma(step, k.fma(slope, 0.5, -x), 1)
    return k.select(target == -math.inf, math.inf, x)


def _inverse_erf(x: Value, depth: Value, far: Callable[[], Value]) -> Value:
    """`depth` is -log(1 - x²), in which erfinv(x) / x is nearly linear. Past the polynomials, `far` gives its size."""
    k = x.k
    result = k.var(x * polynomial(k.fma(depth, 1 / 3, -1), tables.ERFINV))
    with k.when(k.any(depth > 6)):
        result.set(k.select(depth > 6, x * polynomial(k.sqrt(depth) - 3.25, tables.ERFINV_TAIL), result))
        with k.when(k.any(depth > 16.8)):
            result.set(k.select(depth > 16.8, k.copysign(far(), x), result))
    return result.get()


def erfinv(x: Value) -> Value:
    """The inverse of `erf`, on [-1, 1]."""

    def far() -> Value:  # where a float32 can only be 1
        return constant_like(x, math.inf) if x.type is f32 else _inverse_log_erfc(log1p(-abs(x)))

    return _inverse_erf(x, -log(x.k.fma(-x, x, 1)), far)


@in_double
def ndtri(x: Value) -> Value:
    """The inverse of the standard normal distribution function."""
    tail = 2 * x.k.min(x, 1 - x)
    return math.sqrt(2) * _inverse_erf(x.k.fma(x, 2, -1), -log(tail * (2 - tail)), lambda: _inverse_log_erfc(log(tail)))
