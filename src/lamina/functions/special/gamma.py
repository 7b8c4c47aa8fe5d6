"""The gamma function's logarithm and its derivatives."""

from __future__ import annotations

import math

from lamina.autodiff.rules import partials
from lamina.core import dtypes, layout
from lamina.core import primitives as p
from lamina.core.errors import AutogradError
from lamina.core.tensor import Operand, Tensor
from lamina.functions.arithmetic import as_first
from lamina.functions.registry import method, op
from lamina.functions.unary import as_float, unary
from lamina.transforms.fused import fused

lgamma = unary(p.lgamma, "The logarithm of the gamma function's magnitude.")
digamma = unary(p.digamma, "The derivative of `lgamma`.")


def zeta(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """Hurwitz's zeta function, the sum of `(other + n) ** -input` over n from 0. It has a derivative by `other`."""
    return p.zeta(as_first(input, other), other, out=out)


@fused
def _polygamma(input: Tensor, n: int) -> Tensor:
    x = as_float("polygamma", input)
    # In float64, since the factorial and the sum leave a float32's range long before their product does.
    factor = (-1) ** (n + 1) * (float(math.factorial(n)) if n <= 170 else math.inf)
    return p.convert(p.zeta(n + 1, p.convert(x, dtype=dtypes.float64)) * factor, dtype=x.dtype)


def polygamma(n: int, input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The `n`-th derivative of `digamma`."""
    if (n := layout.as_size(n)) < 0:
        raise RuntimeError(f"polygamma: n must not be negative, got {n}")
    return _polygamma(input, n, out=out) if n else digamma(input, out=out)


def _polygamma_method(input: Tensor, n: int) -> Tensor:
    """The `n`-th derivative of `digamma`."""
    return polygamma(n, input)


method(_polygamma_method, "polygamma")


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


def _zeta_by_exponent(*_: object) -> Tensor:
    raise AutogradError("the derivative of zeta by its first argument is not implemented")


partials(p.lgamma, lambda y, x, dot: dot * p.digamma(x))
partials(p.digamma, lambda y, x, dot: dot * p.zeta(2, x))
partials(p.zeta, _zeta_by_exponent, lambda y, s, q, dot: dot * (p.zeta(p.add(s, 1), q) * p.neg(s)))
