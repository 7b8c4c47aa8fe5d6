"""Functions of each element of one tensor."""

from __future__ import annotations

import math
from typing import Protocol

from lamina.core import dtypes
from lamina.core import primitives as p
from lamina.core.dispatch import NO_PARAMS, dispatch
from lamina.core.primitive import Primitive
from lamina.core.tensor import Tensor
from lamina.functions.registry import op
from lamina.transforms.fused import fused


class Unary(Protocol):
    def __call__(self, input: Tensor, *, out: Tensor | None = None) -> Tensor: ...


def _unary(primitive: Primitive, doc: str) -> Unary:
    def function(input: Tensor, *, out: Tensor | None = None) -> Tensor:
        if not isinstance(input, Tensor):
            raise TypeError(f"{primitive.name}: expected a tensor, got {type(input).__name__}")
        return dispatch(primitive, (input,), NO_PARAMS, out)

    function.__name__ = function.__qualname__ = primitive.name
    function.__doc__ = doc
    return op(inplace=True)(function)


abs = _unary(p.abs, "The magnitude.")
neg = _unary(p.neg, "The negative.")
sign = _unary(p.sign, "-1, 0 or 1.")
floor = _unary(p.floor, "Round down.")
ceil = _unary(p.ceil, "Round up.")
trunc = _unary(p.trunc, "Round toward zero.")
sqrt = _unary(p.sqrt, "The square root.")
rsqrt = _unary(p.rsqrt, "One over the square root.")
exp = _unary(p.exp, "e to the power of each element.")
exp2 = _unary(p.exp2, "2 to the power of each element.")
expm1 = _unary(p.expm1, "`exp(input) - 1`, accurate near zero.")
log = _unary(p.log, "The natural logarithm.")
log2 = _unary(p.log2, "The logarithm to base 2.")
log10 = _unary(p.log10, "The logarithm to base 10.")
log1p = _unary(p.log1p, "`log(1 + input)`, accurate near zero.")
sigmoid = _unary(p.sigmoid, "`1 / (1 + exp(-input))`.")
erf = _unary(p.erf, "The error function.")
erfc = _unary(p.erfc, "`1 - erf(input)`, accurate for large inputs.")
sin = _unary(p.sin, "The sine.")
cos = _unary(p.cos, "The cosine.")
tan = _unary(p.tan, "The tangent.")
asin = _unary(p.asin, "The inverse sine.")
acos = _unary(p.acos, "The inverse cosine.")
atan = _unary(p.atan, "The inverse tangent.")
sinh = _unary(p.sinh, "The hyperbolic sine.")
cosh = _unary(p.cosh, "The hyperbolic cosine.")
tanh = _unary(p.tanh, "The hyperbolic tangent.")
asinh = _unary(p.asinh, "The inverse hyperbolic sine.")
acosh = _unary(p.acosh, "The inverse hyperbolic cosine.")
atanh = _unary(p.atanh, "The inverse hyperbolic tangent.")
bitwise_not = _unary(p.bitwise_not, "Flip every bit.")


@op(inplace=True)
def round(input: Tensor, *, decimals: int = 0, out: Tensor | None = None) -> Tensor:
    """Round to the nearest value with this many decimals; halves go to the even one."""
    return _round_at(input, 10.0**decimals, out=out) if decimals else p.round(input, out=out)


@fused
def _round_at(input: Tensor, scale: float) -> Tensor:
    return p.round(input * scale) / scale


@op(inplace=True)
@fused
def frac(input: Tensor) -> Tensor:
    """What is left after `trunc`."""
    return input - trunc(input)


@op(inplace=True)
@fused
def square(input: Tensor) -> Tensor:
    """Each element times itself."""
    return input * (input if input.dtype is not dtypes.bool else p.convert(input, dtype=dtypes.int64))


@op(inplace=True)
@fused
def reciprocal(input: Tensor) -> Tensor:
    """One over each element."""
    return 1 / input


@reciprocal.jvp
def _(result: Tensor, input: Tensor, dot: Tensor) -> Tensor:
    return dot * -(result * result)


@op(inplace=True)
def logical_not(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Whether each element is zero."""
    return p.eq(input, False, out=out)


@op(out=False)
def isnan(input: Tensor) -> Tensor:
    """Whether each element is NaN."""
    return input != input


@op
@fused
def isinf(input: Tensor) -> Tensor:
    """Whether each element is infinite."""
    if input.dtype.is_complex:
        return isinf(p.real(input)) | isinf(p.imag(input))
    return (abs(input) if input.dtype.is_differentiable else input) == math.inf


@op
@fused
def isfinite(input: Tensor) -> Tensor:
    """Whether each element is neither infinite nor NaN."""
    return ~(isinf(input) | isnan(input))
