"""Bessel functions of orders 0 and 1, and Airy's. Each has one form near zero, and another far out."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from lamina.kernel.ir import Type, f32, f64
from lamina.kernel.math import tables
from lamina.kernel.math.exponential import exp
from lamina.kernel.math.floats import Table, bits, flip_sign, horner, in_double, polynomial
from lamina.kernel.math.logarithm import log
from lamina.kernel.math.trigonometric import sin_and_cos
from lamina.kernel.values import Value

# For each precision: the distance at which both series of I reach it, and their numbers of terms.
_SERIES = {f64: (20, 36, 26), f32: (10, 19, 13)}
_HANKEL = (tables.EVEN_0, tables.ODD_0), (tables.EVEN_1, tables.ODD_1)


def _unless(is_far: Value, near: Value, far: Callable[[], Value]) -> Value:
    """The far form is computed only if some lane needs it."""
    k, result = near.k, near.k.var(near)
    with k.when(k.any(is_far)):
        result.set(k.select(is_far, far(), near))
    return result.get()


def _power_series(order: int, x: Value, terms: int) -> Value:
    """The modified function of the first kind."""
    total = horner(x * x * 0.25, [1 / (math.factorial(n) * math.factorial(n + order)) for n in range(terms)])
    return total * x * 0.5 if order else total


def _scaled_i(order: int, precision: Type, size: Value) -> Value:
    distance, near_terms, far_terms = _SERIES[precision if size.type is f64 else f32]
    inverse_powers = [1 / math.sqrt(2 * math.pi)]
    for n in range(1, far_terms):
        inverse_powers.append(inverse_powers[-1] * ((2 * n - 1) ** 2 - 4 * order**2) / (8 * n))
    near = _power_series(order, size, near_terms) * exp(-size)
    return _unless(size >= distance, near, lambda: horner(1 / size, inverse_powers) / size.k.sqrt(size))


def i0e(x: Value) -> Value:
    """`exp(-|x|)` times the modified Bessel function of the first kind, of order 0."""
    return in_double(partial(_scaled_i, 0, x.type))(abs(x))


def i1e(x: Value) -> Value:
    """`exp(-|x|)` times the modified Bessel function of the first kind, of order 1."""
    return x.k.copysign(in_double(partial(_scaled_i, 1, x.type))(abs(x)), x)


def _scaled_k(order: int, x: Value) -> Value:
    k, t = x.k, x.k.fma(x * 0.5, x, -1)
    singular = (log(x) - math.log(2)) * _power_series(order, x, 13)
    near = polynomial(t, tables.K1) / x + singular if order else polynomial(t, tables.K0) - singular
    tail = tables.TAIL_1 if order else tables.TAIL_0
    far = polynomial(4 / x - 1, tail) * math.sqrt(math.pi / 2) / k.sqrt(x)
    return k.select(x > 2, far, k.select(x == 0, math.inf, near * exp(x)))


@in_double
def k0e(x: Value) -> Value:
    """`exp(x)` times the modified Bessel function of the second kind, of order 0."""
    return _scaled_k(0, x)


@in_double
def k1e(x: Value) -> Value:
    """`exp(x)` times the modified Bessel function of the second kind, of order 1."""
    return _scaled_k(1, x)


def _waves(x: Value, even: Table, odd: Table) -> tuple[Value, Value]:
    """The parts of `(P + iQ) exp(i (x - π/4)) √2`, with Hankel's P and Q, from 4 on."""
    t, (sine, cosine) = 32 / (x * x) - 1, sin_and_cos(x)
    p, q = polynomial(t, even), polynomial(t, odd) / x
    return p * (sine + cosine) - q * (sine - cosine), p * (sine - cosine) + q * (sine + cosine)


def _oscillating(order: int, is_second_kind: bool, x: Value) -> Value:
    k, t = x.k, x.k.fma(x * 0.125, x, -1)
    near = x * polynomial(t, tables.J1) if order else polynomial(t, tables.J0)
    if is_second_kind:
        rest = x * polynomial(t, tables.Y1) - (2 / math.pi) / x if order else polynomial(t, tables.Y0)
        near = k.select(x == 0, -math.inf, k.fma(log(x) * near, 2 / math.pi, rest))

    def far() -> Value:
        real, imag = _waves(x, *_HANKEL[order])
        wave = (imag, -real)[is_second_kind] if order else (real, imag)[is_second_kind]
        return wave / (k.sqrt(x) * math.sqrt(math.pi))

    return _unless(x > 4, near, far)


@in_double
def j0(x: Value) -> Value:
    """The Bessel function of the first kind, of order 0."""
    return _oscillating(0, False, abs(x))


@in_double
def j1(x: Value) -> Value:
    """The Bessel function of the first kind, of order 1."""
    return flip_sign(_oscillating(1, False, abs(x)), bits(x))


@in_double
def y0(x: Value) -> Value:
    """The Bessel function of the second kind, of order 0."""
    return _oscillating(0, True, x)


@in_double
def y1(x: Value) -> Value:
    """The Bessel function of the second kind, of order 1."""
    return _oscillating(1, True, x)


def _airy(is_slope: bool, x: Value) -> Value:
    """Far out, these are Bessel functions of `2/3 |x|^(3/2)`, of order 1/3 or 2/3."""
    k, root = x.k, x.k.sqrt(abs(x))
    angle, size = abs(x) * root * (2 / 3), k.sqrt(root) if is_slope else 1 / k.sqrt(root)
    hankel = (tables.EVEN_TWO_THIRDS, tables.ODD_TWO_THIRDS) if is_slope else (tables.EVEN_THIRD, tables.ODD_THIRD)
    tail, sign = (tables.TAIL_TWO_THIRDS, -1) if is_slope else (tables.TAIL_THIRD, 1)

    def right() -> Value:
        falling = polynomial(4 / angle - 1, tail) * size * (sign / math.sqrt(4 * math.pi)) * exp(-angle)
        return k.select(x == math.inf, math.nan, falling)  # as in PyTorch

    near = polynomial((x + 0.625) / 2.75, tables.AIRY_SLOPE if is_slope else tables.AIRY)
    others = _unless(x > 2.125, near, right)
    return _unless(x < -3.375, others, lambda: _waves(angle, *hankel)[is_slope] * size / math.sqrt(2 * math.pi))


@in_double
def airy_ai(x: Value) -> Value:
    """Airy's function Ai."""
    return _airy(False, x)


@in_double
def airy_ai_slope(x: Value) -> Value:
    """Its derivative."""
    return _airy(True, x)
