"""The rules of the elementwise primitives. `y` is the result, and `dot` a tangent.

A rule reads the result exactly where PyTorch's does, since that decides what may be overwritten before backward.
Repeating the op on the same operands counts as reading it.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from lamina.core import primitives as p
from lamina.core.primitive import PRIMITIVES, Primitive
from lamina.core.primitives.elementwise import Elementwise
from lamina.core.tensor import Tensor
from lamina.ops.elementwise.unary import conjugate
from lamina.ops.rules.batching import (
    batch_elementwise,
    batching,
)
from lamina.ops.rules.define import linear, no_derivative, partials, transposes, unimplemented
from lamina.ops.special.bessel import I1_OVER_X, even_series, near_and_far
from lamina.ops.special.statistics import ROOT_PI


def _slope(primitive: Primitive, slope: Callable[[Tensor, Tensor], Any]) -> None:
    partials(primitive, lambda y, x, dot: dot * slope(y, x))


def _flat(y: Tensor, *arguments: Any) -> Tensor:
    """A slope of zero. Unlike no derivative at all, it keeps the result on the tape, as PyTorch does."""
    return p.where(False, arguments[-1], 0)


for _step in (p.sign, p.floor, p.ceil, p.round, p.trunc):
    partials(_step, _flat)
for _step in (p.floor_divide, p.trunc_divide):
    partials(_step, _flat, _flat)

no_derivative(p.count_at)
partials(p.add, lambda y, a, b, dot: dot, lambda y, a, b, dot: dot)
partials(p.sub, lambda y, a, b, dot: dot, lambda y, a, b, dot: -dot)
partials(p.mul, lambda y, a, b, dot: dot * b, lambda y, a, b, dot: dot * a)
partials(p.div, lambda y, a, b, dot: dot / b, lambda y, a, b, dot: dot * (p.div(a, -b) / b))
partials(p.where, None, lambda y, c, a, b, dot: p.where(c, dot, 0), lambda y, c, a, b, dot: p.where(c, 0, dot))
partials(p.complex, lambda y, a, b, dot: dot, lambda y, a, b, dot: p.complex(0.0, dot))
transposes(p.add, lambda ct, a, b: ct, lambda ct, a, b: ct)
transposes(p.sub, lambda ct, a, b: ct, lambda ct, a, b: -ct)
transposes(p.mul, lambda ct, a, b: ct * conjugate(b), lambda ct, a, b: ct * conjugate(a))
transposes(p.div, lambda ct, a, b: ct / conjugate(b), None)
transposes(p.where, None, lambda ct, c, a, b: p.where(c, ct, 0), lambda ct, c, a, b: p.where(c, 0, ct))
transposes(p.complex, lambda ct, a, b: p.real(ct), lambda ct, a, b: p.imag(ct))
linear(p.neg, lambda ct, x: -ct)
linear(p.conj, lambda ct, x: p.conj(ct))
linear(p.real, lambda ct, x: ct)
linear(p.imag, lambda ct, x: p.complex(0.0, ct))
linear(p.convert, lambda ct, x, **_: ct)
linear(p.fill, lambda ct, x, **_: ct)

_slope(p.sqrt, lambda y, x: 0.5 / y)
_slope(p.rsqrt, lambda y, x: -0.5 * y * y * y)
_slope(p.exp, lambda y, x: y)
_slope(p.exp2, lambda y, x: y * math.log(2))
_slope(p.expm1, lambda y, x: y + 1)
_slope(p.sigmoid, lambda y, x: y * (1 - y))
_slope(p.erf, lambda y, x: p.exp(-(x * x)) * (2 / math.sqrt(math.pi)))
_slope(p.erfc, lambda y, x: p.exp(-(x * x)) * (-2 / math.sqrt(math.pi)))
_slope(p.sin, lambda y, x: p.cos(x))
_slope(p.cos, lambda y, x: -p.sin(x))
_slope(p.tan, lambda y, x: 1 + y * y)
_slope(p.asin, lambda y, x: p.rsqrt(1 - x * x))
_slope(p.acos, lambda y, x: -p.rsqrt(1 - x * x))
_slope(p.sinh, lambda y, x: p.cosh(x))
_slope(p.cosh, lambda y, x: p.sinh(x))
_slope(p.tanh, lambda y, x: 1 - y * y)
_slope(p.asinh, lambda y, x: p.rsqrt(x * x + 1))
_slope(p.acosh, lambda y, x: p.rsqrt(x - 1) * p.rsqrt(x + 1) if x.dtype.is_complex else p.rsqrt(x * x - 1))
partials(p.log, lambda y, x, dot: dot / x)
partials(p.log2, lambda y, x, dot: dot / (x * math.log(2)))
partials(p.log10, lambda y, x, dot: dot / (x * math.log(10)))
partials(p.log1p, lambda y, x, dot: dot / (x + 1))
partials(p.atan, lambda y, x, dot: dot / (1 + x * x))
partials(p.atanh, lambda y, x, dot: dot / (1 - x * x))


def _ratio(a: Any, b: Any) -> Tensor:
    """`a / b`, and zero where `b` is."""
    return p.where(p.eq(b, 0), 0, p.div(a, p.where(p.eq(b, 0), 1, b)))


def _abs(y: Tensor, x: Tensor, dot: Tensor) -> Tensor:
    if not x.dtype.is_complex:
        return dot * p.sign(x)
    size = p.hypot(*[p.where(x == 0, 1, part(x)) for part in (p.real, p.imag)])
    return p.real(dot) * p.where(x == 0, 0, p.real(x) / size) + p.imag(dot) * p.where(x == 0, 0, p.imag(x) / size)


def _pow_by_exponent(y: Tensor, a: Any, b: Tensor, dot: Tensor) -> Tensor:
    is_flat = p.eq(a, 0) & (p.le(0, p.real(b)) & p.eq(p.imag(b), 0) if b.dtype.is_complex else p.le(0, b))
    one = p.fill(1, dtype=y.dtype, shape=(), device=y.device)  # two numbers would give the default dtype
    base = p.where(is_flat, one, p.convert(a, dtype=y.dtype))  # a negative real base has a complex logarithm
    return dot * (y * p.log(base))


def _winner(dot: Tensor, loses: Tensor, is_tied: Tensor) -> Tensor:
    return p.where(loses, 0, p.where(is_tied, dot * 0.5, dot))


partials(p.abs, _abs)
partials(
    p.maximum,
    lambda y, a, b, dot: _winner(dot, p.lt(a, b), p.eq(a, b)),
    lambda y, a, b, dot: _winner(dot, p.lt(b, a), p.eq(a, b)),
)
partials(
    p.minimum,
    lambda y, a, b, dot: _winner(dot, p.lt(b, a), p.eq(a, b)),
    lambda y, a, b, dot: _winner(dot, p.lt(a, b), p.eq(a, b)),
)
partials(
    p.pow,
    lambda y, a, b, dot: dot * p.where(p.eq(b, 0), 0, p.pow(a, p.sub(b, 1)) * b),
    _pow_by_exponent,
)
partials(
    p.atan2,
    lambda y, a, b, dot: dot * _ratio(b, a * a + b * b),
    lambda y, a, b, dot: dot * _ratio(-a, a * a + b * b),
)
partials(p.hypot, lambda y, a, b, dot: dot * p.div(a, y), lambda y, a, b, dot: dot * p.div(b, y))
partials(p.copysign, lambda y, a, b, dot: dot * _ratio(y, a), _flat)
partials(p.remainder, lambda y, a, b, dot: dot, lambda y, a, b, dot: dot * -p.floor_divide(a, b))
partials(p.fmod, lambda y, a, b, dot: dot, lambda y, a, b, dot: dot * -p.trunc_divide(a, b))
partials(p.erfinv, lambda y, x, dot: dot * (p.exp(p.erfinv(x) * p.erfinv(x)) * (ROOT_PI / 2)))
partials(p.erfcx, lambda y, x, dot: dot * (2 * x * y - 2 / ROOT_PI))
partials(p.ndtri, lambda y, x, dot: dot * (p.exp(0.5 * y * y) * math.sqrt(2 * math.pi)))


def _i1e_tangent(y: Tensor, x: Tensor, dot: Tensor) -> Tensor:
    is_near, near, far = near_and_far(x)
    over_x = p.where(is_near, even_series(near, I1_OVER_X) * p.exp(-p.abs(near)), y / far)
    return dot * (p.i0e(x) - p.sign(x) * y - over_x)


def _j1_slope(y: Tensor, x: Tensor) -> Tensor:
    is_near, near, far = near_and_far(x)
    series = even_series(near, [(-1) ** n * term for n, term in enumerate(I1_OVER_X)])
    return p.j0(x) - p.where(is_near, series, p.j1(x) / far)


partials(p.i0e, lambda y, x, dot: dot * (p.i1e(x) - p.sign(x) * y))
partials(p.i1e, _i1e_tangent)
_slope(p.j0, lambda y, x: -p.j1(x))
_slope(p.j1, _j1_slope)
_slope(p.y0, lambda y, x: -p.y1(x))
_slope(p.y1, lambda y, x: p.y0(x) - p.y1(x) / x)
_slope(p.k0e, lambda y, x: y - p.k1e(x))
_slope(p.k1e, lambda y, x: y - p.k0e(x) - y / x)
_slope(p.airy_ai, lambda y, x: p.airy_ai_slope(x))
_slope(p.airy_ai_slope, lambda y, x: x * p.airy_ai(x))
partials(p.lgamma, lambda y, x, dot: dot * p.digamma(x))
partials(p.digamma, lambda y, x, dot: dot * p.zeta(2, x))
partials(p.zeta, unimplemented("zeta"), lambda y, s, q, dot: dot * (p.zeta(p.add(s, 1), q) * p.neg(s)))

batching(batch_elementwise, *[x for x in PRIMITIVES.values() if isinstance(x, Elementwise)])
