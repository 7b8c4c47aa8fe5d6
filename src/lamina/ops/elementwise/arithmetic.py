"""Elementwise functions of several operands, which broadcast together and promote as in PyTorch."""

from __future__ import annotations

from typing import Any, Protocol

from lamina.autodiff.shortcuts import shortcut
from lamina.core import dtypes
from lamina.core import primitives as p
from lamina.core.dispatch import as_operand, bind
from lamina.core.errors import DTypeError, Overflow
from lamina.core.primitive import Primitive
from lamina.core.tensor import Operand, Tensor, spec_of
from lamina.ops.array.conversion import converted, warn_unless_complex
from lamina.ops.promotion import common_dtype, for_arithmetic, promoted, quotient_dtype
from lamina.ops.registry import method, named, op
from lamina.transforms.staging.fused import fused, fused_arithmetic


class Binary(Protocol):
    def __call__(self, input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor: ...


def as_first(input: Operand, other: Operand) -> Operand:
    """`input`, as a tensor if neither operand is one, so that the result has a default dtype."""
    if isinstance(input, Tensor) or isinstance(other, Tensor):
        return input
    from lamina.ops.array.creation import tensor

    return tensor(input)


def binary(primitive: Primitive, doc: str, *, name: str | None = None, swaps: bool = False) -> Binary:
    def function(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
        input = as_first(input, other)
        return bind(primitive, other, input, out=out) if swaps else bind(primitive, input, other, out=out)

    return op(inplace=True, numbers=0b10)(named(function, name or primitive.name, doc))


mul = binary(p.mul, "The product.")
true_divide = binary(p.div, "The quotient, as floats.", name="true_divide")
floor_divide = binary(p.floor_divide, "The quotient, rounded down.")
remainder = binary(p.remainder, "What `floor_divide` leaves; it has the divisor's sign.")
fmod = binary(p.fmod, "What division toward zero leaves; it has the dividend's sign.")
maximum = binary(p.maximum, "The larger, or NaN if either is.")
minimum = binary(p.minimum, "The smaller, or NaN if either is.")
atan2 = binary(p.atan2, "The angle of the point (other, input).")
hypot = binary(p.hypot, "The length of the vector (input, other).")
copysign = binary(p.copysign, "The magnitude of `input` with the sign of `other`.")
bitwise_and = binary(p.bitwise_and, "The bits that both have.")
bitwise_or = binary(p.bitwise_or, "The bits that either has.")
bitwise_xor = binary(p.bitwise_xor, "The bits that just one has.")
bitwise_left_shift = binary(p.shift_left, "Shift bits up.", name="bitwise_left_shift")
bitwise_right_shift = binary(p.shift_right, "Shift bits down, keeping the sign.", name="bitwise_right_shift")


@fused(widen=False)
def _add_scaled(input: Tensor, other: Tensor, alpha: float, combine: Primitive) -> Tensor:
    dtype = common_dtype(input, other)
    input, other, alpha = for_arithmetic(combine.name, dtype, input, other, alpha)
    return converted(combine(input, other * alpha), dtype)


def _is_one(alpha: Operand) -> bool:
    return not isinstance(alpha, Tensor) and alpha == 1


def _factor_first(name: str, factor: Any, *tensors: Any, count: int) -> tuple[Any, ...]:
    """The arguments of an older overload, in which a number comes before `count` tensors."""
    if (
        len(tensors) != count
        or (isinstance(factor, Tensor) and factor.ndim)
        or not all(isinstance(x, Tensor) for x in tensors)
    ):
        raise TypeError(f"{name}: too many positional arguments; give the factor by its keyword")
    return factor, *tensors


def _checked_alpha(name: str, input: Operand, other: Operand, alpha: Operand) -> Operand:
    categories = [spec_of(as_operand(name, x)).dtype.category for x in (input, other, alpha)]
    if categories[2] > max(dtypes.INTEGER, *categories[:2]):
        raise DTypeError(f"{name}: alpha={alpha} is of a higher kind of number than both operands")
    return alpha


@op(inplace=True)
def add(input: Operand, other: Operand, *older: Tensor, alpha: Operand = 1, out: Tensor | None = None) -> Tensor:
    """`input + alpha * other`. Older programs write `add(input, alpha, other)`."""
    if older:
        alpha, other = _factor_first("add", other, *older, count=1)
    if _is_one(alpha):
        return p.add(as_first(input, other), other, out=out)
    return _add_scaled(as_first(input, other), other, _checked_alpha("add", input, other, alpha), p.add, out=out)


@op(inplace=True)
def sub(input: Operand, other: Operand, *older: Tensor, alpha: Operand = 1, out: Tensor | None = None) -> Tensor:
    """`input - alpha * other`. Older programs write `sub(input, alpha, other)`."""
    if older:
        alpha, other = _factor_first("sub", other, *older, count=1)
    if _is_one(alpha):
        return p.sub(as_first(input, other), other, out=out)
    return _add_scaled(as_first(input, other), other, _checked_alpha("sub", input, other, alpha), p.sub, out=out)


@op(is_method=False)
def rsub(input: Tensor, other: Operand, alpha: Operand = 1) -> Tensor:
    """`other - alpha * input`"""
    return sub(other, input, alpha=alpha)


@op(inplace=True)
def div(input: Operand, other: Operand, *, rounding_mode: str | None = None, out: Tensor | None = None) -> Tensor:
    """The quotient: exact, or rounded by "floor" or "trunc"."""
    divisions = {None: p.div, "floor": p.floor_divide, "trunc": p.trunc_divide}
    if rounding_mode not in divisions:
        raise RuntimeError(f"div: rounding_mode must be None, 'trunc' or 'floor', not {rounding_mode!r}")
    return divisions[rounding_mode](as_first(input, other), other, out=out)


# Powers that are worth a kernel of their own, each with its slope.
_POWERS: dict[float, Any] = {
    1: (lambda x: x, lambda x: 1),
    2: (lambda x: x * x, lambda x: 2 * x),
    3: (lambda x: x * x * x, lambda x: 3 * x * x),
    -1: (lambda x: 1 / x, lambda x: -1 / (x * x)),
    -2: (lambda x: 1 / (x * x), lambda x: -2 / (x * x * x)),
    0.5: (p.sqrt, lambda x: 0.5 * p.rsqrt(x)),
    -0.5: (p.rsqrt, lambda x: -0.5 / p.sqrt(x) / x),
}


@fused
def _pow(input: Tensor, exponent: object) -> Tensor:
    return _POWERS[exponent][0](input)  # type: ignore[index]


@_pow.jvp
def _(result: Tensor, input: Tensor, exponent: float, dot: Tensor) -> Tensor:
    return dot * _POWERS[exponent][1](input)


@op(inplace=True)
def pow(input: Operand, exponent: Operand, *, out: Tensor | None = None) -> Tensor:
    """`input` to the power of `exponent`."""
    input, exponent = as_first(input, exponent), as_operand("pow", exponent)
    if isinstance(input, Tensor) and type(exponent) in (int, float):
        if input.dtype.is_differentiable and exponent in _POWERS:
            return _pow(input, exponent, out=out)
        if not input.dtype.is_differentiable and type(exponent) is int and exponent < 0:
            raise RuntimeError("pow: integers to negative integer powers are not allowed")
    return p.pow(input, exponent, out=out)


@fused(widen=False)
def _addcmul(input: Tensor, tensor1: Tensor, tensor2: Tensor, value: float) -> Tensor:
    dtype = common_dtype(input, tensor1, tensor2)
    input, tensor1, tensor2, value = for_arithmetic("addcmul", dtype, input, tensor1, tensor2, value)
    return converted(input + tensor1 * value * tensor2, dtype)


@fused(widen=False)
def _addcdiv(input: Tensor, tensor1: Tensor, tensor2: Tensor, value: float) -> Tensor:
    dtype = quotient_dtype(input, tensor1, tensor2)
    input, tensor1, tensor2, value = for_arithmetic("addcdiv", dtype, input, tensor1, tensor2, value)
    return converted(input + tensor1 * value / tensor2, dtype)


@op(inplace=True)
def addcmul(
    input: Tensor, tensor1: Tensor, tensor2: Tensor, *older: Tensor, value: Operand = 1, out: Tensor | None = None
) -> Tensor:
    """`input + value * tensor1 * tensor2`. Older programs write `addcmul(input, value, tensor1, tensor2)`."""
    if older:
        value, tensor1, tensor2 = _factor_first("addcmul", tensor1, tensor2, *older, count=2)
    return _addcmul(input, tensor1, tensor2, value, out=out)


@op(inplace=True)
def addcdiv(
    input: Tensor, tensor1: Tensor, tensor2: Tensor, *older: Tensor, value: Operand = 1, out: Tensor | None = None
) -> Tensor:
    """`input + value * tensor1 / tensor2`. Older programs write `addcdiv(input, value, tensor1, tensor2)`."""
    if older:
        value, tensor1, tensor2 = _factor_first("addcdiv", tensor1, tensor2, *older, count=2)
    return _addcdiv(input, tensor1, tensor2, value, out=out)


@op(inplace=True)
@fused_arithmetic
def lerp(input: Tensor, end: Tensor, weight: Operand) -> Tensor:
    """The point that is `weight` of the way from `input` to `end`; exact at both ends."""
    input, end, weight = promoted(input, end, weight)
    step, way = end - input, p.abs(weight) if spec_of(weight).dtype.is_complex else weight
    return p.where(p.lt(way, 0.5), input + step * weight, end - step * (1 - weight))


@fused_arithmetic
def _clamp(input: Tensor, min: Operand | None, max: Operand | None) -> Tensor:
    if min is None and max is None:
        raise RuntimeError("clamp: at least one of min and max must be given")
    dtypes.require("clamp", input.dtype, (dtypes.BOOLEAN, dtypes.INTEGER, dtypes.FLOATING))
    input, min, max = promoted(input, min, max)
    raised = input if min is None else p.where(p.lt(input, min) | p.ne(min, min), min, input)
    return raised if max is None else p.where(p.lt(max, raised) | p.ne(max, max), max, raised)


@op(inplace=True, aliases=["clip"])
def clamp(
    input: Tensor, min: Operand | None = None, max: Operand | None = None, *, out: Tensor | None = None
) -> Tensor:
    """Limit each element to the range from `min` to `max`. Where they cross, `max` wins."""
    may_wrap = (isinstance(min, int) and min > 127) or (isinstance(max, int) and max < 0)
    if may_wrap and isinstance(input, Tensor) and input._spec.dtype.category == dtypes.INTEGER:
        _check_bounds(input.dtype, min, max)
    return _clamp(input, min, max, out=out)


def _check_bounds(dtype: dtypes.dtype, min: Any, max: Any) -> None:
    """A bound beyond the dtype's range limits nothing, or else every element would become it and wrap around."""
    limit = 1 << 8 * dtype.itemsize - dtype.is_signed
    is_outside = (isinstance(min, int) and min >= limit) or (isinstance(max, int) and max < -limit * dtype.is_signed)
    if is_outside and all(x is None or isinstance(x, int) for x in (min, max)):  # any other bound may promote
        raise Overflow(f"clamp: no value of {dtype} lies between min={min} and max={max}")


@op(inplace=True)
def clamp_min(input: Tensor, min: Operand, *, out: Tensor | None = None) -> Tensor:
    """Raise each element to at least `min`."""
    return clamp(input, min, None, out=out)


@op(inplace=True)
def clamp_max(input: Tensor, max: Operand, *, out: Tensor | None = None) -> Tensor:
    """Lower each element to at most `max`."""
    return clamp(input, None, max, out=out)


@op(inplace=True)
def masked_fill(input: Tensor, mask: Tensor, value: Operand, *, out: Tensor | None = None) -> Tensor:
    """`value` where `mask` holds, and `input` elsewhere."""
    dtypes.require_holds("masked_fill", input.dtype, value := as_operand("masked_fill", value))
    if isinstance(value, Tensor) and value.dtype.is_complex:
        warn_unless_complex(input.dtype)
    if isinstance(value, Tensor) or spec_of(value).dtype.category > input.dtype.category:
        value = p.fill(value, dtype=input.dtype, shape=(), device=input.device)
    result = p.where(mask, value, input, out=out)
    return result.contiguous() if out is None else result


@op(inplace=True)
@fused(widen=False)
def heaviside(input: Tensor, values: Tensor) -> Tensor:
    """0 below zero, 1 above it, and `values` at zero."""
    dtypes.require_same("heaviside", input.dtype, values.dtype)
    return p.where(input == 0, values, input > 0)


def result_type(tensor: Operand, other: Operand) -> dtypes.dtype:
    """The dtype that arithmetic on two tensors or numbers gives."""
    return common_dtype(as_first(tensor, other), as_operand("result_type", other))


@shortcut
def where(
    condition: Tensor, input: Operand | None = None, other: Operand | None = None, *, out: Tensor | None = None
) -> Any:
    """`input` where `condition` holds, and `other` elsewhere. Given only the condition, the indices where it holds."""
    if input is None and other is None:
        return condition.nonzero(as_tuple=True)
    if getattr(condition, "dtype", None) is dtypes.uint8:  # the masks of older programs
        condition = condition != 0
    return p.where(condition, input, other, out=out)


@shortcut
def _where(input: Tensor, condition: Tensor, other: Operand) -> Tensor:
    """This tensor where `condition` holds, and `other` elsewhere."""
    return where(condition, input, other)


method(_where, "where")
