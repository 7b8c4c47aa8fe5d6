"""Functions of complex values, with C99's branch cuts: the sign of a zero part says which side of a cut is meant.

Each scales its way round overflow that the result does not have. The inverse functions follow Kahan's formulas.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from lamina.kernel.math import exponential, hyperbolic, logarithm
from lamina.kernel.math.floats import constant_like, exact_product, exact_sum, format_of
from lamina.kernel.math.inverse_trigonometric import atan2
from lamina.kernel.math.power import hypot
from lamina.kernel.math.trigonometric import sin_and_cos
from lamina.kernel.values import Operand, Value

_LN_2 = math.log(2)


class Complex(NamedTuple):
    real: Value
    imag: Value


def select(condition: Value, chosen: tuple[Operand, Operand], otherwise: Complex) -> Complex:
    return Complex(*[condition.k.select(condition, *pair) for pair in zip(chosen, otherwise)])


def _spread(z: Complex) -> Complex:
    """Both parts with as many lanes."""
    lanes = max(z.real.lanes, z.imag.lanes)
    return Complex(z.real.spread(lanes), z.imag.spread(lanes))


def _scaled(z: Complex, factor: Operand) -> Complex:
    return Complex(z.real * factor, z.imag * factor)


def _swapped(z: Complex) -> Complex:
    """i conj(z), which turns an odd hyperbolic function into its circular twin and keeps the signs of zeros."""
    return Complex(z.imag, z.real)


def _larger_part(z: Complex) -> Value:
    return z.real.k.max(abs(z.real), abs(z.imag))


def _is_infinite(z: Complex) -> Value:
    return (abs(z.real) == math.inf) | (abs(z.imag) == math.inf)


def mul(a: Complex, b: Complex) -> Complex:
    """Not fused, so that a number times its conjugate is exactly real."""
    return Complex(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)


def div(a: Complex, b: Complex) -> Complex:
    """Smith's method, which squares nothing."""
    k, is_flat = a.real.k, abs(b.real) >= abs(b.imag)
    major, minor = select(is_flat, b, Complex(b.imag, -b.real))  # both are turned by -i if need be
    x, y = select(is_flat, a, Complex(a.imag, -a.real))
    ratio = k.select(major == 0, 0, minor / major)
    is_huge = k.max(abs(major), _larger_part(a)) > 2.0 ** format_of(x).bias
    x, y, major, minor = (k.select(is_huge, part * 0.5, part) for part in (x, y, major, minor))
    norm = k.fma(minor, ratio, major)
    by_zero = (a.real / abs(b.real), a.imag / abs(b.real))
    return select(major == 0, by_zero, Complex(k.fma(y, ratio, x) / norm, k.fma(-x, ratio, y) / norm))


def _reciprocal(z: Complex) -> Complex:
    return div(Complex(constant_like(z.real, 1), constant_like(z.real, 0)), z)


def _in_range(z: Complex) -> tuple[Value, Value]:
    """An even power of two that brings the squares of the parts into range, and its exponent over two."""
    k, size, bias = z.real.k, _larger_part(z), format_of(z.real).bias
    threshold, half = 2.0 ** (bias * 3 // 10), bias * 7 // 20
    huge, tiny = size > threshold, size < 1 / threshold
    root = k.select(huge, 2.0**-half, k.select(tiny, 2.0**half, constant_like(size, 1)))
    return root, k.select(huge, -half, k.select(tiny, half, constant_like(size, 0)))


def sqrt(z: Complex) -> Complex:
    k, (root, _) = z.real.k, _in_range(z)
    x, y = _scaled(z, root * root)
    larger = k.sqrt(0.5 * (abs(x) + k.sqrt(k.fma(x, x, y * y)))) / root
    larger = k.select(_is_infinite(z), math.inf, larger)
    smaller = k.select(larger == 0, 0, k.select(abs(z.imag) == math.inf, math.inf, abs(z.imag) / (2 * larger)))
    real, imag = select(z.real < 0, (smaller, larger), Complex(larger, smaller))
    return Complex(real, k.copysign(imag, z.imag))


def rsqrt(z: Complex) -> Complex:
    return _reciprocal(sqrt(z))


def _is_large(x: Value) -> Value:
    """Whether exp(x) is near overflow, so that it must be taken as the square of exp(x / 2)."""
    return x > (format_of(x).bias - 1) * _LN_2


def exp(z: Complex) -> Complex:
    k, (x, y) = z.real.k, z
    sine, cosine = sin_and_cos(y)
    first = exponential.exp(k.select(_is_large(x), x * 0.5, x))
    second = k.select(_is_large(x), first, 1)
    result = Complex(first * cosine * second, k.select(y == 0, y, first * sine * second))
    without_angle = (k.select(x < 0, 0, x), k.select(x < 0, 0, sine))
    return select((abs(x) == math.inf) & (sine != sine), without_angle, result)


def exp2(z: Complex) -> Complex:
    size, (sine, cosine) = exponential.exp2(z.real), sin_and_cos(z.imag * _LN_2)
    return Complex(size * cosine, size.k.select(z.imag == 0, z.imag, size * sine))


def expm1(z: Complex) -> Complex:
    k, whole, (half_sine, _) = z.real.k, exp(z), sin_and_cos(z.imag * 0.5)
    versine = 2 * half_sine * half_sine
    near_zero = k.fma(exponential.expm1(z.real), 1 - versine, -versine)
    return Complex(k.select(abs(z.real) < 1, near_zero, whole.real - 1), whole.imag)


def sigmoid(z: Complex) -> Complex:
    is_left = z.real < 0
    small = exp(select(is_left, z, Complex(-z.real, -z.imag)))
    return div(select(~is_left, (1, 0), small), Complex(small.real + 1, small.imag))


def _log_abs(z: Complex, real_tail: Operand = 0) -> Value:
    """log|z + `real_tail`|. The squares keep their rounding errors, which are all that is left near the unit circle."""
    k, (root, half) = z.real.k, _in_range(z)
    x, y = _scaled(z, root * root)
    (xx, xx_tail), (yy, yy_tail) = exact_product(x, x), exact_product(y, y)
    square, lost = exact_sum(xx, yy)
    tail = k.fma(2 * x, real_tail * (root * root), lost + (xx_tail + yy_tail))
    doubled = logarithm.log(square) + k.select(square == 0, 0, tail / square)
    return k.select(_is_infinite(z), math.inf, k.fma(half, -2 * _LN_2, 0.5 * doubled))


def log(z: Complex) -> Complex:
    z = _spread(z)
    return Complex(_log_abs(z), atan2(z.imag, z.real))


def log2(z: Complex) -> Complex:
    return _scaled(log(z), 1 / _LN_2)


def log10(z: Complex) -> Complex:
    return _scaled(log(z), 1 / math.log(10))


def log1p(z: Complex) -> Complex:
    x, y = _spread(z)
    total, lost = exact_sum(constant_like(x, 1), x)
    return Complex(_log_abs(Complex(total, y), lost), atan2(y, total))


def pow(a: Complex, b: Complex) -> Complex:
    return select((b.real == 0) & (b.imag == 0), (1, 0), exp(mul(b, log(a))))


def _hyperbolic(z: Complex, *, is_sinh: bool) -> Complex:
    k, (x, y) = z.real.k, z
    (sine, cosine), is_large = sin_and_cos(y), _is_large(abs(x))
    reduced = k.select(is_large, x * 0.5, x)
    odd, even = hyperbolic.sinh(reduced), hyperbolic.cosh(reduced)
    rest = k.select(is_large, 2 * even, 1)
    real, imag = (odd * cosine, even * sine) if is_sinh else (even * cosine, odd * sine)
    return Complex(real * rest, k.select(y == 0, y if is_sinh else y * k.copysign(1, x), imag * rest))


def sinh(z: Complex) -> Complex:
    return _hyperbolic(z, is_sinh=True)


def cosh(z: Complex) -> Complex:
    return _hyperbolic(z, is_sinh=False)


def tanh(z: Complex) -> Complex:
    k, (x, y) = z.real.k, z
    (sine, cosine), odd = sin_and_cos(y), hyperbolic.sinh(x)
    norm = k.fma(odd, odd, cosine * cosine)
    moderate = Complex(odd * k.sqrt(k.fma(odd, odd, 1)) / norm, k.select(y == 0, y, sine * cosine / norm))
    vanishing = k.select(abs(x) == math.inf, k.copysign(0, y), sine * cosine / odd / odd)
    return select(abs(x) > 22, (k.copysign(1, x), vanishing), moderate)


def sin(z: Complex) -> Complex:
    return _swapped(sinh(_swapped(z)))


def cos(z: Complex) -> Complex:
    return cosh(Complex(-z.imag, z.real))


def tan(z: Complex) -> Complex:
    return _swapped(tanh(_swapped(z)))


def _is_far(z: Complex) -> Value:
    """Whether adding 1 changes nothing that matters."""
    return (_larger_part(z) > 1 / format_of(z.real).epsilon) | _is_infinite(z)


def _inverse_sine(z: Complex) -> tuple[Complex, Complex, Value]:
    """√(1 - z), √(1 + z), and the imaginary part of asin(z)."""
    k, (x, y) = z.real.k, z
    minus, plus = sqrt(Complex(1 - x, -y)), sqrt(Complex(1 + x, y))
    # Far out, asinh(t) is log(2t), so a quarter of |z| stands in for it without overflow.
    size = k.select(_is_far(z), hypot(x * 0.25, y * 0.25), abs(minus.real * plus.imag - minus.imag * plus.real))
    height = hyperbolic.asinh(size)
    return minus, plus, k.copysign(k.select(_is_far(z), height + 2 * _LN_2, height), y)


def asin(z: Complex) -> Complex:
    z = _spread(z)
    minus, plus, height = _inverse_sine(z)
    across = z.real.k.select(_is_far(z), abs(z.imag), minus.real * plus.real - minus.imag * plus.imag)
    return Complex(atan2(z.real, across), height)


def acos(z: Complex) -> Complex:
    z = _spread(z)
    minus, plus, height = _inverse_sine(z)
    angle = atan2(*select(_is_far(z), (abs(z.imag), z.real), Complex(minus.real, plus.real)))
    return Complex(angle.k.select(_is_far(z), angle, 2 * angle), -height)


def asinh(z: Complex) -> Complex:
    return _swapped(asin(_swapped(z)))


def acosh(z: Complex) -> Complex:
    angle, height = acos(z)
    return Complex(abs(height), angle.k.copysign(angle, z.imag))


def atanh(z: Complex) -> Complex:
    z = _spread(z)
    k, x, y = z.real.k, abs(z.real), z.imag
    real = 0.25 * logarithm.log1p(4 * x / k.fma(1 - x, 1 - x, y * y))
    at_pole = (x == 1) & (abs(y) < format_of(x).epsilon)  # y² may be too small to hold
    real = k.select(at_pole, 0.5 * (_LN_2 - logarithm.log(abs(y))), real)
    imag = 0.5 * atan2(2 * y, k.select(at_pole & (y == 0), 1, k.fma(1 - x, 1 + x, -y * y)))
    far = (k.select(_is_infinite(z), 0, _reciprocal(Complex(x, y)).real), k.copysign(math.pi / 2, y))
    real, imag = select(_is_far(z), far, Complex(real, imag))
    return Complex(k.copysign(real, z.real), k.select(y != y, y, imag))


def atan(z: Complex) -> Complex:
    return _swapped(atanh(_swapped(z)))
