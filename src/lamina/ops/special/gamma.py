"""The gamma function's logarithm, its derivatives, and the incomplete gamma functions."""

from __future__ import annotations

import math

from lamina.autodiff.shortcuts import shortcut
from lamina.core import dtypes, layout
from lamina.core import primitives as p
from lamina.core.primitives.special import incomplete_gamma
from lamina.core.tensor import Operand, Tensor
from lamina.ops.elementwise.arithmetic import as_first
from lamina.ops.elementwise.unary import as_float, as_floats, unary
from lamina.ops.registry import method, op
from lamina.transforms.staging.fused import fused, fused_arithmetic

lgamma = unary(p.lgamma, "The logarithm of the gamma function's magnitude.")
digamma = unary(p.digamma, "The derivative of `lgamma`.")


@shortcut
def zeta(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """Hurwitz's zeta function, the sum of `(other + n) ** -input` over n from 0. It has a derivative by `other`."""
    return p.zeta(as_first(input, other), other, out=out)


@fused
def _polygamma(input: Tensor, n: int) -> Tensor:
    x = as_float("polygamma", input)
    # In float64, since the factorial and the sum leave a float32's range long before their product does.
    factor = (-1) ** (n + 1) * (float(math.factorial(n)) if n <= 170 else math.inf)
    return p.convert(p.zeta(n + 1, p.convert(x, dtype=dtypes.float64)) * factor, dtype=x.dtype)


@shortcut
def polygamma(n: int, input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The `n`-th derivative of `digamma`."""
    if (n := layout.as_size(n)) < 0:
        raise RuntimeError(f"polygamma: n must not be negative, got {n}")
    return _polygamma(input, n, out=out) if n else digamma(input, out=out)


def _polygamma_method(input: Tensor, n: int) -> Tensor:
    """The `n`-th derivative of `digamma`."""
    return polygamma(n, input)


method(_polygamma_method, "polygamma")


@method
def polygamma_(input: Tensor, n: int) -> Tensor:
    """`polygamma`, in place."""
    return polygamma(n, input, out=input)


@fused
def _mvlgamma(input: Tensor, dimension: int) -> Tensor:
    halves = p.positions(shape=(dimension,), device=input.device)
    terms = p.lgamma(as_float("mvlgamma", input).unsqueeze(-1) - halves * 0.5)
    return terms.sum(-1) + dimension * (dimension - 1) * math.log(math.pi) / 4


@op(inplace=True)
def mvlgamma(input: Tensor, p: int, *, out: Tensor | None = None) -> Tensor:
    """The logarithm of the gamma function in `p` dimensions, for elements above `(p - 1) / 2`."""
    if (p := layout.as_size(p)) < 1:
        raise RuntimeError(f"mvlgamma: p must be at least 1, got {p}")
    return _mvlgamma(input, p, out=out)


@fused_arithmetic
def _incomplete_gamma(a: Tensor, x: Tensor, is_upper: bool) -> Tensor:
    return incomplete_gamma(*as_floats("gammaincc" if is_upper else "gammainc", a, x), is_upper=is_upper)


@op(inplace=True)
def igamma(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The share of the integral for Γ(`input`) that lies below `other`. It has a derivative by `other`."""
    return _incomplete_gamma(as_first(input, other), other, False, out=out)


@op(inplace=True)
def igammac(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`1 - igamma(input, other)`, accurate where that is small."""
    return _incomplete_gamma(as_first(input, other), other, True, out=out)
