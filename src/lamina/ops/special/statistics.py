"""The normal distribution, its error functions, and the logarithms of probabilities."""

from __future__ import annotations

import math

from lamina.autodiff.shortcuts import shortcut
from lamina.core import dtypes
from lamina.core import primitives as p
from lamina.core.tensor import Operand, Tensor, spec_of
from lamina.ops.elementwise.arithmetic import as_first
from lamina.ops.elementwise.unary import as_float, unary
from lamina.ops.registry import op
from lamina.transforms.staging.fused import fused, fused_arithmetic

_ROOT_HALF, ROOT_PI = math.sqrt(0.5), math.sqrt(math.pi)

erfinv = unary(p.erfinv, "The inverse of `erf`.")
erfcx = unary(p.erfcx, "`exp(input ** 2) * erfc(input)`, without overflow.", is_method=False)
ndtri = unary(p.ndtri, "The inverse of `ndtr`.", is_method=False)


@fused
def ndtr(input: Tensor) -> Tensor:
    """The standard normal distribution function."""
    return 0.5 * p.erfc(as_float("ndtr", input) * -_ROOT_HALF)


@fused
def log_ndtr(input: Tensor) -> Tensor:
    """`log(ndtr(input))`, accurate in both tails."""
    t = as_float("log_ndtr", input) * _ROOT_HALF
    return p.where(t < 0, p.log(0.5 * p.erfcx(-t)) - t * t, p.log1p(-0.5 * p.erfc(t)))


@log_ndtr.jvp
def _(result: Tensor, input: Tensor, dot: Tensor) -> Tensor:
    t, is_left = input * _ROOT_HALF, input < 0
    left, right = p.where(is_left, t, 0), p.where(is_left, 0, t)
    ratio = p.where(is_left, 1 / p.erfcx(-left), p.exp(-(right * right)) / p.erfc(-right))
    return dot * (ratio * math.sqrt(2 / math.pi))


@fused
def _logit(input: Tensor, eps: float | None) -> Tensor:
    x = as_float("logit", input)
    if eps is not None:
        x = p.where(x < eps, eps, p.where(x > 1 - eps, 1 - eps, x))
    # Near a half, the quotient rounds away most of its difference from 1, which the second term puts back.
    odds = x / (1 - x)
    lost = p.detach((2 * x - 1 - (odds - 1) * (1 - x)) / x)
    return p.log(odds) + p.where(p.abs(x - 0.5) < 0.25, lost, 0)


@_logit.jvp
def _(result: Tensor, input: Tensor, eps: float | None, dot: Tensor, _: None) -> Tensor:
    if eps is None:
        return dot * p.where((input < 0) | (input > 1), math.nan, 1 / (input * (1 - input)))
    is_clamped = (input < eps) | (input > 1 - eps)
    return p.where(is_clamped, 0, dot) / p.where(is_clamped, 1, input * (1 - input))


@op(inplace=True)
def logit(input: Tensor, eps: float | None = None, *, out: Tensor | None = None) -> Tensor:
    """The inverse of `sigmoid`. With `eps`, the input is first kept that far from 0 and 1."""
    return _logit(input, None if eps is None or eps < 0 else float(eps), out=out)


@fused
def entr(input: Tensor) -> Tensor:
    """`-input * log(input)`; zero at zero, and minus infinity below."""
    x = as_float("entr", input)
    return p.where(x < 0, -math.inf, p.where(x == 0, 0, -x * p.log(x)))


@entr.jvp
def _(result: Tensor, input: Tensor, dot: Tensor) -> Tensor:
    return dot * -(1 + p.log(input))


def _logarithm(x: Operand, y: Operand, shift: int) -> Tensor:
    """`log(y + shift)`, in the dtype of its product with `x`."""
    name, dtype = "xlog1py" if shift else "xlogy", p.div(x, y).dtype
    dtypes.require(name, dtype, (dtypes.FLOATING,))
    return (p.log1p if shift else p.log)(y if spec_of(y).is_number else p.convert(y, dtype=dtype))


@fused_arithmetic
def _times_log(x: Tensor, y: Tensor, shift: int) -> Tensor:
    return p.where(p.eq(x, 0) & p.eq(y, y), 0, p.mul(x, _logarithm(x, y, shift)))


@_times_log.jvp
def _(result: Tensor, x: Tensor, y: Tensor, shift: int, x_dot: Tensor | None, y_dot: Tensor | None) -> Tensor:
    terms = []
    if x_dot is not None:
        terms.append(x_dot * _logarithm(x, p.where(p.eq(x, 0) & p.le(y, -shift), 1 - shift, y), shift))
    if y_dot is not None:
        terms.append(y_dot * p.div(x, y + shift))
    return terms[0] if len(terms) == 1 else terms[0] + terms[1]


@op(inplace=True)
def xlogy(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """`input * log(other)`, and zero where `input` is."""
    return _times_log(as_first(input, other), other, 0, out=out)


@shortcut
def xlog1py(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """`input * log1p(other)`, and zero where `input` is."""
    return _times_log(as_first(input, other), other, 1, out=out)
