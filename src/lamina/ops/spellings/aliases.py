"""Second names of functions, most of them NumPy's, and the in-place methods that PyTorch also offers as functions."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from lamina.core.tensor import Tensor
from lamina.ops.array import conversion
from lamina.ops.elementwise import arithmetic, comparison, complex_numbers, floating_point, unary
from lamina.ops.products import matmul
from lamina.ops.registry import METHODS, method
from lamina.ops.special import bessel, statistics

F = TypeVar("F", bound=Callable[..., Tensor])


def _alias(name: str, function: F) -> F:
    """Give a function's method, and its in-place form if it has one, another name."""
    method(function, name)
    if in_place := METHODS.get(function.__name__ + "_"):
        method(in_place, name + "_")
    return function


def _in_place(*functions: Callable[..., Tensor]) -> list[Callable[..., Tensor]]:
    return [METHODS[function.__name__ + "_"] for function in functions]


absolute = _alias("absolute", unary.abs)
arccos = _alias("arccos", unary.acos)
arccosh = _alias("arccosh", unary.acosh)
arcsin = _alias("arcsin", unary.asin)
arcsinh = _alias("arcsinh", unary.asinh)
arctan = _alias("arctan", unary.atan)
arctan2 = _alias("arctan2", arithmetic.atan2)
arctanh = _alias("arctanh", unary.atanh)
divide = _alias("divide", arithmetic.div)
fix = _alias("fix", unary.trunc)
ger = _alias("ger", matmul.outer)
greater = _alias("greater", comparison.gt)
greater_equal = _alias("greater_equal", comparison.ge)
less = _alias("less", comparison.lt)
less_equal = _alias("less_equal", comparison.le)
multiply = _alias("multiply", arithmetic.mul)
negative = _alias("negative", unary.neg)
not_equal = _alias("not_equal", comparison.ne)
subtract = _alias("subtract", arithmetic.sub)

abs_, neg_, square_, reciprocal_ = _in_place(unary.abs, unary.neg, unary.square, unary.reciprocal)
ceil_, floor_, round_, trunc_, frac_ = _in_place(unary.ceil, unary.floor, unary.round, unary.trunc, unary.frac)
sqrt_, rsqrt_, exp_, exp2_, expm1_ = _in_place(unary.sqrt, unary.rsqrt, unary.exp, unary.exp2, unary.expm1)
log_, log2_, log10_, log1p_ = _in_place(unary.log, unary.log2, unary.log10, unary.log1p)
sin_, cos_, tan_, sinh_, cosh_, tanh_ = _in_place(unary.sin, unary.cos, unary.tan, unary.sinh, unary.cosh, unary.tanh)
asin_, acos_, atan_ = arcsin_, arccos_, arctan_ = _in_place(unary.asin, unary.acos, unary.atan)
asinh_, acosh_, atanh_ = arcsinh_, arccosh_, arctanh_ = _in_place(unary.asinh, unary.acosh, unary.atanh)
sigmoid_, erf_, erfc_, conj_physical_ = _in_place(unary.sigmoid, unary.erf, unary.erfc, complex_numbers.conj_physical)
clamp_, clamp_min_, clamp_max_ = _in_place(arithmetic.clamp, arithmetic.clamp_min, arithmetic.clamp_max)
deg2rad_, rad2deg_, ldexp_ = _in_place(floating_point.deg2rad, floating_point.rad2deg, floating_point.ldexp)
nan_to_num_, i0_, sinc_ = _in_place(floating_point.nan_to_num, bessel.i0, bessel.sinc)
logit_, xlogy_ = _in_place(statistics.logit, statistics.xlogy)
clip_, fix_, negative_ = clamp_, trunc_, neg_
fill_, zero_ = conversion.fill_, conversion.zero_
