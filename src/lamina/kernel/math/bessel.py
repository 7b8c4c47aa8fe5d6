"""The modified Bessel functions of the first kind, times exp(-|x|): a power series, and far out an asymptotic one."""

from __future__ import annotations

import math

from lamina.kernel.ir import f32, f64
from lamina.kernel.math.exponential import exp
from lamina.kernel.math.floats import horner, in_double
from lamina.kernel.values import Value

# At this distance both series reach a float64's precision with the numbers of terms below. A float32 cannot hold the
# coefficients that the power series needs that far out.
_FAR = {f64: 20, f32: 10}


def _scaled(order: int, size: Value) -> Value:
    k = size.k
    powers = [1 / (math.factorial(n) * math.factorial(n + order)) for n in range(36)]
    near = horner(size * size * 0.25, powers) * exp(-size)
    inverse_powers = [1 / math.sqrt(2 * math.pi)]
    for n in range(1, 26):
        inverse_powers.append(inverse_powers[-1] * ((2 * n - 1) ** 2 - 4 * order**2) / (8 * n))
    far = horner(1 / size, inverse_powers) / k.sqrt(size)
    return k.select(size < _FAR[size.type], near * size * 0.5 if order else near, far)


@in_double
def i0e(x: Value) -> Value:
    """`exp(-|x|)` times the modified Bessel function of order 0."""
    return _scaled(0, abs(x))


@in_double
def i1e(x: Value) -> Value:
    """`exp(-|x|)` times the modified Bessel function of order 1."""
    return x.k.copysign(_scaled(1, abs(x)), x)
