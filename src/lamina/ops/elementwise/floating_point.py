"""Functions that mind how floats are held: their exponents, their range, their infinities and NaN."""

from __future__ import annotations

import math
from typing import NamedTuple

from lamina.core import dtypes
from lamina.core import primitives as p
from lamina.core.dtypes import COMPLEX, FLOATING
from lamina.core.tensor import Operand, Tensor, spec_of
from lamina.ops.array.conversion import converted
from lamina.ops.elementwise import arithmetic
from lamina.ops.elementwise.unary import as_float
from lamina.ops.registry import op
from lamina.transforms.staging.fused import fused, fused_arithmetic


class MantissaAndExponent(NamedTuple):
    mantissa: Tensor
    exponent: Tensor


def _times_power_of_two(x: Tensor, exponent: Tensor) -> Tensor:
    """In two steps, since the power alone may be out of range."""
    half = p.floor(exponent * 0.5)
    return x * p.exp2(half) * p.exp2(exponent - half)


@fused
def _frexp(input: Tensor) -> tuple[Tensor, Tensor]:
    dtypes.require("frexp", input.dtype, (FLOATING,))
    size = p.abs(input.detach())
    size = p.where((size > 0) & (size < math.inf), size, 0.5)
    estimate = p.floor(p.log2(size))  # one too large where the logarithm rounds up to a whole number
    exponent = p.where(_times_power_of_two(size, -estimate) < 1, estimate, estimate + 1)
    return _times_power_of_two(input, -exponent), p.convert(exponent, dtype=dtypes.int32)


@op
def frexp(input: Tensor) -> MantissaAndExponent:
    """Mantissas of a magnitude from a half up to 1, and the powers of two that scale them back."""
    return MantissaAndExponent(*_frexp(input))


@op(inplace=True)
@fused_arithmetic
def ldexp(input: Tensor, other: Tensor) -> Tensor:
    """`input * 2 ** other`"""
    dtype = p.div(input, other).dtype
    if other.dtype.is_differentiable:
        return input * p.exp2(converted(other, dtype if other.dtype.is_complex else dtypes.real_of(dtype)))
    # Three steps span twice the range of the floats. Past that, zero times infinity would make NaN.
    limit = 2200 if dtypes.real_of(dtype) is dtypes.float64 else 300
    exponent = converted(other, dtypes.real_of(dtype)).clamp(-limit, limit)
    third = p.trunc(exponent / 3)
    return input * p.exp2(third) * p.exp2(third) * p.exp2(exponent - 2 * third)


@op(inplace=True)
def float_power(input: Operand, exponent: Operand) -> Tensor:
    """`pow`, in float64 or complex128."""
    operands = arithmetic.as_first(input, exponent), exponent
    dtype = dtypes.complex128 if any(spec_of(x).dtype.is_complex for x in operands) else dtypes.float64
    return arithmetic.pow(*[converted(x, dtype) if isinstance(x, Tensor) else x for x in operands])


def _log_of_sum(name: str, a: Tensor, b: Tensor, unit: float) -> Tensor:
    dtypes.require(name, p.add(a, b).dtype, (FLOATING, COMPLEX))
    a_wins = a.real >= b.real
    high, low = p.where(a_wins, a, b), p.where(a_wins, b, a)
    return high + p.log1p(p.exp(_gap(low, high) * unit)) / unit


def _gap(a: Tensor, b: Tensor) -> Tensor:
    """`a - b`, and zero between equal infinities."""
    return p.where((a == b) & a.isinf(), 0, a - b)


def _blend(a: Tensor, b: Tensor, a_dot: Tensor | None, b_dot: Tensor | None, unit: float) -> Tensor:
    gap = _gap(a, b) * unit
    terms = [dot * p.sigmoid(lead) for dot, lead in ((a_dot, gap), (b_dot, -gap)) if dot is not None]
    return terms[0] if len(terms) == 1 else terms[0] + terms[1]


@op
@fused_arithmetic
def logaddexp(input: Tensor, other: Tensor) -> Tensor:
    """`log(exp(input) + exp(other))`, without overflow."""
    return _log_of_sum("logaddexp", input, other, 1.0)


@op
@fused_arithmetic
def logaddexp2(input: Tensor, other: Tensor) -> Tensor:
    """`log2(2 ** input + 2 ** other)`, without overflow."""
    return _log_of_sum("logaddexp2", input, other, math.log(2))


logaddexp.jvp(lambda result, a, b, a_dot, b_dot: _blend(a, b, a_dot, b_dot, 1.0))
logaddexp2.jvp(lambda result, a, b, a_dot, b_dot: _blend(a, b, a_dot, b_dot, math.log(2)))


@op(inplace=True)
@fused
def deg2rad(input: Tensor) -> Tensor:
    """Degrees as radians."""
    return as_float("deg2rad", input) * (math.pi / 180)


@op(inplace=True)
@fused
def rad2deg(input: Tensor) -> Tensor:
    """Radians as degrees."""
    return as_float("rad2deg", input) * (180 / math.pi)


@op
@fused(widen=False)
def fmax(input: Tensor, other: Tensor) -> Tensor:
    """The larger; NaN only if both are."""
    return p.where((input >= other) | (other != other), input, other)


@op
@fused(widen=False)
def fmin(input: Tensor, other: Tensor) -> Tensor:
    """The smaller; NaN only if both are."""
    return p.where((input <= other) | (other != other), input, other)


@op
def isposinf(input: Tensor) -> Tensor:
    """Whether each element is positive infinity."""
    return input >= math.inf


@op
def isneginf(input: Tensor) -> Tensor:
    """Whether each element is negative infinity."""
    return input <= -math.inf


@op
@fused
def signbit(input: Tensor) -> Tensor:
    """Whether each element has its sign bit set, as -0.0 does."""
    return (p.copysign(1.0, input) if input.dtype.is_floating_point else input) < 0


@fused(widen=False)
def _nextafter(input: Tensor, other: Tensor) -> Tensor:
    """Floats of one sign are in the order of their bits, so a step in magnitude is a step of those."""
    dtypes.require("nextafter", dtype := p.add(input, other).dtype, (FLOATING,))
    x, goal = converted(input.detach(), dtype), converted(other.detach(), dtype)
    bits = p.bitcast(p.abs(x), dtype=dtypes.DTYPES[f"int{8 * dtype.itemsize}"])
    grows = (x == 0) | ((x < goal) == (x > 0))
    moved = p.copysign(p.bitcast(p.where(grows, bits + 1, bits - 1), dtype=dtype), p.where(x == 0, goal, x))
    # The bits have no derivative. This zero has the one that the result should have.
    carrier = p.where(x.isfinite() & (x != goal), input, p.where(False, other, 0))
    return p.where(x.isnan() | goal.isnan(), math.nan, p.where(x == goal, goal, moved)) - (carrier.detach() - carrier)


@op(inplace=True)
def nextafter(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The float that follows `input` on the way to `other`."""
    return _nextafter(input, other, out=out)


@fused(widen=False)
def _nan_to_num(input: Tensor, nan: float, posinf: float, neginf: float) -> Tensor:
    if input.dtype.is_complex:
        return p.complex(*[_nan_to_num(part, nan, posinf, neginf) for part in (input.real, input.imag)])
    return p.where(input != input, nan, p.where(input == math.inf, posinf, p.where(input == -math.inf, neginf, input)))


@op(inplace=True)
def nan_to_num(
    input: Tensor, nan: float | None = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    """Replace NaN and the infinities; by default with zero and the dtype's extremes."""
    if not input.dtype.is_differentiable:
        return input.clone()
    largest = dtypes.finfo(input.dtype).max
    return _nan_to_num(
        input,
        float(nan or 0),
        largest if posinf is None else float(posinf),
        -largest if neginf is None else float(neginf),
    )
