"""Inverse sine, cosine and tangent: a polynomial gives a small angle, which is then reflected into place."""

from __future__ import annotations

from lamina.kernel.math import tables
from lamina.kernel.math.floats import bits, constant_like, odd_polynomial
from lamina.kernel.values import Value


def _reflect(quarter_turns: int, angle: Value) -> Value:
    """`quarter_turns` π/2 - `angle`."""
    head, tail, _ = tables.HALF_PI[angle.type]
    return quarter_turns * head - (angle - quarter_turns * tail)


def _reduced_asin(x: Value) -> tuple[Value, Value]:
    """Whether |x| is at most a half; and asin|x| if so, or else acos|x|, which is 2 asin √((1 - |x|) / 2)."""
    k, x = x.k, abs(x)
    small = x <= 0.5
    square = k.select(small, x * x, k.fma(x, -0.5, 0.5))
    return small, odd_polynomial(k.select(small, x, 2 * k.sqrt(square)), square, tables.ASIN)


def asin(x: Value) -> Value:
    """The angle in [-π/2, π/2] that has this sine."""
    k, (small, angle) = x.k, _reduced_asin(x)
    return k.copysign(k.select(small, angle, _reflect(1, angle)), x)


def acos(x: Value) -> Value:
    """The angle in [0, π] that has this cosine."""
    k, (small, angle) = x.k, _reduced_asin(x)
    return k.select(small, _reflect(1, k.copysign(angle, x)), k.select(x < 0, _reflect(2, angle), angle))


def _first_quadrant(y: Value, x: Value) -> Value:
    k, steep = x.k, y > x
    slope = k.select(steep, x, y) / k.select(steep, y, x)
    slope = k.select(x == y, k.select(x == 0, x, 1), slope)  # 0/0 and ∞/∞ have angles too
    angle = odd_polynomial(slope, slope * slope, tables.ATAN)
    return k.select(steep, _reflect(1, angle), angle)


def atan(x: Value) -> Value:
    """The angle in [-π/2, π/2] that has this tangent."""
    return x.k.copysign(_first_quadrant(abs(x), constant_like(x, 1)), x)


def atan2(y: Value, x: Value) -> Value:
    """The angle of the point (x, y), from -π to π."""
    k, angle = x.k, _first_quadrant(abs(y), abs(x))
    return k.copysign(k.select(bits(x) < 0, _reflect(2, angle), angle), y)
