"""Functions of each element of one tensor."""

from __future__ import annotations

import math
from typing import Any, Protocol

from lamina.core import dtypes
from lamina.core import primitives as p
from lamina.core.dispatch import NO_PARAMS, dispatch
from lamina.core.primitive import Primitive
from lamina.core.spec import common_device, result_type
from lamina.core.tensor import Tensor, spec_of
from lamina.ops.array.conversion import converted
from lamina.ops.registry import method, named, op
from lamina.transforms.staging.fused import fused


class Unary(Protocol):
    def __call__(self, input: Tensor, *, out: Tensor | None = None) -> Tensor: ...


def unary(primitive: Primitive, doc: str, *, is_method: bool = True) -> Unary:
    def function(input: Tensor, *, out: Tensor | None = None) -> Tensor:
        if not isinstance(input, Tensor):
            raise TypeError(f"{primitive.name}: expected a tensor, got {type(input).__name__}")
        return dispatch(primitive, (input,), NO_PARAMS, out)

    return op(inplace=True, is_method=is_method)(named(function, primitive.name, doc))


def as_float(name: str, input: Tensor) -> Tensor:
    """A real tensor, with integers and booleans in the default dtype."""
    if spec_of(input).is_number:
        raise TypeError(f"{name}: expected a tensor, got a number")
    dtypes.require(name, input.dtype, (dtypes.BOOLEAN, dtypes.INTEGER, dtypes.FLOATING))
    return input if input.dtype.is_floating_point else p.convert(input, dtype=dtypes.get_default_dtype())


def as_floats(name: str, *operands: Tensor) -> list[Tensor]:
    """Real tensors and numbers, as tensors of the floating-point dtype that they promote to."""
    specs = list(map(spec_of, operands))
    dtypes.require(name, dtype := result_type(specs), (dtypes.BOOLEAN, dtypes.INTEGER, dtypes.FLOATING))
    dtype = dtypes.widened(dtype if dtype.is_floating_point else dtypes.get_default_dtype())
    device = common_device(name, specs)
    return [
        p.fill(x, dtype=dtype, shape=(), device=device) if spec.is_number else converted(x, dtype)
        for x, spec in zip(operands, specs)
    ]


abs = unary(p.abs, "The magnitude.")
neg = unary(p.neg, "The negative.")
sign = unary(p.sign, "-1, 0 or 1.")
floor = unary(p.floor, "Round down.")
ceil = unary(p.ceil, "Round up.")
trunc = unary(p.trunc, "Round toward zero.")
sqrt = unary(p.sqrt, "The square root.")
rsqrt = unary(p.rsqrt, "One over the square root.")
exp = unary(p.exp, "e to the power of each element.")
exp2 = unary(p.exp2, "2 to the power of each element.")
expm1 = unary(p.expm1, "`exp(input) - 1`, accurate near zero.")
log = unary(p.log, "The natural logarithm.")
log2 = unary(p.log2, "The logarithm to base 2.")
log10 = unary(p.log10, "The logarithm to base 10.")
log1p = unary(p.log1p, "`log(1 + input)`, accurate near zero.")
sigmoid = unary(p.sigmoid, "`1 / (1 + exp(-input))`.")
erf = unary(p.erf, "The error function.")
erfc = unary(p.erfc, "`1 - erf(input)`, accurate for large inputs.")
sin = unary(p.sin, "The sine.")
cos = unary(p.cos, "The cosine.")
tan = unary(p.tan, "The tangent.")
asin = unary(p.asin, "The inverse sine.")
acos = unary(p.acos, "The inverse cosine.")
atan = unary(p.atan, "The inverse tangent.")
sinh = unary(p.sinh, "The hyperbolic sine.")
cosh = unary(p.cosh, "The hyperbolic cosine.")
tanh = unary(p.tanh, "The hyperbolic tangent.")
asinh = unary(p.asinh, "The inverse hyperbolic sine.")
acosh = unary(p.acosh, "The inverse hyperbolic cosine.")
atanh = unary(p.atanh, "The inverse hyperbolic tangent.")
bitwise_not = unary(p.bitwise_not, "Flip every bit.")


@method
def abs_(input: Tensor) -> Tensor:
    """`abs`, in place, so not of complex numbers."""
    dtypes.require("abs_", input.dtype, (dtypes.INTEGER, dtypes.FLOATING))
    return abs(input, out=input)


@op(out=False)
def positive(input: Tensor) -> Tensor:
    """The tensor itself, which must hold numbers."""
    dtypes.require("positive", input.dtype, (dtypes.INTEGER, dtypes.FLOATING, dtypes.COMPLEX))
    return input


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


def conjugate(x: Any) -> Any:
    return p.conj(x) if spec_of(x).dtype.is_complex else x
