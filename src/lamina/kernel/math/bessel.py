"""The modified Bessel functions of the first kind, times exp(-|x|): a power series, and far out an asymptotic one."""

from __future__ import annotations

import math
from functools import partial

from lamina.kernel.ir import Type, f32, f64
from lamina.kernel.math.exponential import exp
from lamina.kernel.math.floats import horner, in_double
from lamina.kernel.values import Value

# For each precision: the distance at which both series reach it, and their numbers of terms.
_SERIES = {f64: (20, 36, 26), f32: (10, 19, 13)}


def _scaled(order: int, precision: Type, size: Value) -> Value:
    k, (distance, near_terms, far_terms) = size.k, _SERIES[precision if size.type is f64 else f32]
    powers = [1 / (math.factorial(n) * math.factorial(n + order)) for n in range(near_terms)]
    near = horner(size * size * 0.25, powers) * exp(-size)
    result = k.var(near * size * 0.5 if order else near)
    with k.when(k.any(size >= distance)):
        inverse_powers = [1 / math.sqrt(2 * math.pi)]
        for n in range(1, far_terms):
            inverse_powers.append(inverse_powers[-1] * ((2 * n - 1) ** 2 - 4 * order**2) / (8 * n))
        result.set(k.select(size >= distance, horner(1 / size, inverse_powers) / k.sqrt(size), result))
    return result.get()


def i0e(x: Value) -> Value:
    """`exp(-|x|)` times the modified Bessel function of order 0."""
    return in_double(partial(_scaled, 0, x.type))(abs(x))


def i1e(x: Value) -> Value:
    """`exp(-|x|)` times the modified Bessel function of order 1."""
    return x.k.copysign(in_double(partial(_scaled, 1, x.type))(abs(x)), x)
