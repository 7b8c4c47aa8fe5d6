"""The modified Bessel functions of the first kind, and `sinc`, which is a spherical one."""

from __future__ import annotations

import math
from collections.abc import Sequence

from lamina.core import primitives as p
from lamina.core.tensor import Tensor
from lamina.ops.elementwise.unary import as_float, unary
from lamina.ops.registry import op
from lamina.transforms.staging.fused import fused

i0e = unary(p.i0e, "`exp(-|input|) * i0(input)`, without overflow.", is_method=False)
i1e = unary(p.i1e, "`exp(-|input|) * i1(input)`, without overflow.", is_method=False)


def even_series(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    total = x * x * coefficients[-1]
    for coefficient in reversed(coefficients[1:-1]):
        total = (total + coefficient) * (x * x)
    return total + coefficients[0]


def near_and_far(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Where a series must replace a quotient by `x`, whose derivatives cancel; and a harmless `x` for each form."""
    is_near = p.abs(x.detach()) < 0.25
    return is_near, p.where(is_near, x, 0), p.where(is_near, 1, x)


def _sine_over_angle(x: Tensor) -> Tensor:
    is_near, near, far = near_and_far(x)
    series = even_series(near, [(-1) ** n / math.factorial(2 * n + 1) for n in range(8)])
    return p.where(is_near, series, p.sin(far) / far)


@op(inplace=True)
@fused
def sinc(input: Tensor) -> Tensor:
    """`sin(π input) / (π input)`, and 1 at zero."""
    return _sine_over_angle(input * math.pi)


@fused
def spherical_bessel_j0(input: Tensor) -> Tensor:
    """`sin(input) / input`, and its limits at zero and infinity."""
    x = as_float("spherical_bessel_j0", input)
    return p.where(x.isinf(), 0, _sine_over_angle(x))


def _unscaled(scaled: Tensor, x: Tensor) -> Tensor:
    """In two steps, since the exponential overflows before the result does."""
    root = p.exp(0.5 * p.abs(x))
    return p.where(root == math.inf, p.copysign(root, scaled), scaled * root * root)


@op(inplace=True)
@fused
def i0(input: Tensor) -> Tensor:
    """The modified Bessel function of the first kind, of order 0."""
    return _unscaled(p.i0e(x := as_float("i0", input)), x)


@fused
def i1(input: Tensor) -> Tensor:
    """The modified Bessel function of the first kind, of order 1."""
    return _unscaled(p.i1e(x := as_float("i1", input)), x)


I1_OVER_X = [0.5 / (4**n * math.factorial(n) * math.factorial(n + 1)) for n in range(8)]


@i0.jvp
def _(result: Tensor, input: Tensor, dot: Tensor) -> Tensor:
    return dot * i1(input)


@i1.jvp
def _(result: Tensor, input: Tensor, dot: Tensor) -> Tensor:
    is_near, near, far = near_and_far(input)
    return dot * (i0(input) - p.where(is_near, even_series(near, I1_OVER_X), result / far))
