"""The common reductions: sums, extremes, means and variances."""

from __future__ import annotations

import builtins
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from lamina.core import dtypes, layout
from lamina.core import primitives as p
from lamina.core.autocast import in_full_precision
from lamina.core.dtypes import COMPLEX, FLOATING
from lamina.core.dtypes import dtype as DType
from lamina.core.primitive import Primitive
from lamina.core.tensor import Tensor
from lamina.ops.array.conversion import converted, widened
from lamina.ops.array.gathering import take_along
from lamina.ops.registry import op
from lamina.transforms.staging.fused import fused

Dims: TypeAlias = int | Sequence[int] | None
Axes: TypeAlias = tuple[int, ...]


class ValuesAndIndices(NamedTuple):
    values: Tensor
    indices: Tensor


def axes_of(name: str, input: Tensor, dim: Dims) -> Axes:
    """The sorted axes that a `dim=` argument means. None, or an empty list, means all."""
    rank = len(input._spec.shape)
    axes = () if dim is None else layout.wrap_dims(name, dim, rank)
    return tuple(sorted(axes)) if axes and rank else tuple(range(rank))


def count_along(input: Tensor, axes: Axes) -> int:
    return math.prod([input._spec.shape[axis] for axis in axes])


def _finish(result: Tensor, axes: Axes, keepdim: bool) -> Tensor:
    if keepdim or not axes:
        return result
    return p.reshape(result, shape=tuple([size for axis, size in enumerate(result._spec.shape) if axis not in axes]))


def _summable(input: Tensor, dtype: DType | None) -> Tensor:
    return converted(input, dtype or (input.dtype if input.dtype.is_differentiable else dtypes.int64))


@fused(widen=False)
def _reduce(input: Tensor, primitive: Primitive, axes: Axes, keepdim: bool, dtype: DType | None) -> Tensor:
    if dtype is dtypes.bool:  # a sum of booleans is their "or", and a product their "and"
        return _holds(input != 0, axes, keepdim, primitive is p.prod)
    return _finish(
        primitive(_summable(input, dtype) if primitive in (p.sum, p.prod) else input, axes=axes), axes, keepdim
    )


@op
def sum(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    """The sum. Integers and booleans sum to int64."""
    return _reduce(input, p.sum, axes_of("sum", input, dim), keepdim, dtype and dtypes.checked("sum", dtype))


@op(autocast=in_full_precision)
def prod(input: Tensor, dim: int | None = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    """The product. Integers and booleans multiply to int64."""
    return _reduce(input, p.prod, axes_of("prod", input, dim), keepdim, dtype and dtypes.checked("prod", dtype))


@op
def amax(input: Tensor, dim: Dims = (), keepdim: bool = False) -> Tensor:
    """The largest element, or NaN if there is one."""
    return _reduce(input, p.amax, axes_of("amax", input, dim), keepdim, None)


@op
def amin(input: Tensor, dim: Dims = (), keepdim: bool = False) -> Tensor:
    """The smallest element, or NaN if there is one."""
    return _reduce(input, p.amin, axes_of("amin", input, dim), keepdim, None)


@op
def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The index of the first largest element, or of the first NaN."""
    return _reduce(input, p.argmax, axes_of("argmax", input, dim), keepdim, None)


@op
def argmin(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The index of the first smallest element, or of the first NaN."""
    return _reduce(input, p.argmin, axes_of("argmin", input, dim), keepdim, None)


def _extreme(name: str, search: Primitive, input: Tensor, dim: int, keepdim: bool) -> ValuesAndIndices:
    axes = axes_of(name, input, dim)
    indices = search(input, axes=axes)
    values = take_along(name, input, axes[0], indices) if axes else input.clone()
    return ValuesAndIndices(_finish(values, axes, keepdim), _finish(indices, axes, keepdim))


@op
def max(input: Tensor, dim: int | Tensor | None = None, keepdim: bool = False, *, other: Tensor | None = None) -> Any:
    """The largest element; along `dim`, the values and their indices; or with an `other` tensor, `maximum`."""
    if isinstance(dim, Tensor) or other is not None:
        return p.maximum(input, dim if other is None else other)
    return amax(input) if dim is None else _extreme("max", p.argmax, input, dim, keepdim)


@op
def min(input: Tensor, dim: int | Tensor | None = None, keepdim: bool = False, *, other: Tensor | None = None) -> Any:
    """The smallest element; along `dim`, the values and their indices; or with an `other` tensor, `minimum`."""
    if isinstance(dim, Tensor) or other is not None:
        return p.minimum(input, dim if other is None else other)
    return amin(input) if dim is None else _extreme("min", p.argmin, input, dim, keepdim)


@fused
def _holds(input: Tensor, axes: Axes, keepdim: bool, everywhere: bool) -> Tensor:
    if count_along(input, axes) == 0:
        result = (p.sum(p.convert(input, dtype=dtypes.int64), axes=axes) == 0) == everywhere
    else:
        result = (p.amin if everywhere else p.amax)(input != 0, axes=axes)
    return _finish(converted(result, dtypes.uint8) if input.dtype is dtypes.uint8 else result, axes, keepdim)


def _logical_axes(name: str, input: Tensor, dim: Dims) -> Axes:
    """For `any` and `all` alone, an empty list means no dimension."""
    return () if isinstance(dim, tuple | list) and not dim else axes_of(name, input, dim)


@op
def any(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Whether some element is other than zero."""
    return _holds(input, _logical_axes("any", input, dim), keepdim, False)


@op
def all(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Whether every element is other than zero."""
    return _holds(input, _logical_axes("all", input, dim), keepdim, True)


@fused(widen=False)
def _count(input: Tensor, axes: Axes) -> Tensor:
    return sum(input != 0, axes)


@op
def count_nonzero(input: Tensor, dim: Dims = None) -> Tensor:
    """How many elements are other than zero."""
    return _count(input, axes_of("count_nonzero", input, dim))


@fused
def _mean(input: Tensor, axes: Axes, keepdim: bool) -> Tensor:
    dtypes.require("mean", input.dtype, (FLOATING, COMPLEX))
    return _finish(p.sum(input, axes=axes) / count_along(input, axes), axes, keepdim)


@op
def mean(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    """The average."""
    if dtype is not None and dtype is not input.dtype:  # as in PyTorch, only the result is rounded to 16 bits
        input = converted(input, dtypes.widened(dtypes.checked("mean", dtype)))
    return converted(_mean(input, axes_of("mean", input, dim), keepdim), dtype)


def safe_sqrt(x: Tensor) -> Tensor:
    """A square root whose derivative at zero is zero."""
    return p.where(x == 0, 0, p.sqrt(p.where(x == 0, 1, x)))


def _squared_size(x: Tensor) -> Tensor:
    return p.real(x) * p.real(x) + p.imag(x) * p.imag(x) if x.dtype.is_complex else x * x


@fused(widen=False)
def _var(input: Tensor, correction: float, axes: Axes, keepdim: bool, takes_root: bool) -> Tensor:
    """Float32 holds the squares only of values from 1e-19 to 1e19. So this works in float64, or else scales them."""
    dtypes.require("std" if takes_root else "var", input.dtype, (FLOATING, COMPLEX))
    if input.device.has(dtypes.float64):
        values, unit = converted(input, dtypes.promote_types(input.dtype, dtypes.float64)), None
    else:
        values = widened(input)
        unit = _unit(p.detach(values), axes, takes_root) if count_along(input, axes) else None
    values = values if unit is None else values / unit
    centered = values - _mean(values, axes, True)
    variance = p.sum(_squared_size(centered), axes=axes) / p.maximum(count_along(input, axes) - correction, 0)
    spread = safe_sqrt(variance) if takes_root else variance
    if unit is not None:
        spread = spread * unit if takes_root else spread * unit * unit
    return _finish(converted(spread, dtypes.real_of(input.dtype)), axes, keepdim)


def _unit(values: Tensor, axes: Axes, may_be_small: bool) -> Tensor:
    """The power of two nearest to 1 in which the largest of some values has a square far from the ends of float32."""
    exponent = p.floor(p.log2(p.abs(values).amax(axes, True))).clamp(-126 if may_be_small else 0, 127)
    return p.exp2(exponent - exponent.clamp(-30, 40))


def _spread(
    name: str, input: Tensor, dim: Dims, unbiased: bool | None, keepdim: bool, correction: float | None
) -> Tensor:
    if isinstance(dim, bool):
        dim, unbiased = None, dim
    correction = float(unbiased is not False) if correction is None else float(correction)
    return _var(input, correction, axes_of(name, input, dim), keepdim, name == "std")


@op(converts_for_out=True)
def var(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """The variance: the sum of squared deviations over the count less `correction`, which is 1 by default."""
    return _spread("var", input, dim, unbiased, keepdim, correction)


@op(converts_for_out=True)
def std(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """The square root of `var`."""
    return _spread("std", input, dim, unbiased, keepdim, correction)


@fused
def _logsumexp(input: Tensor, axes: Axes, keepdim: bool) -> Tensor:
    input = input if input.dtype.is_differentiable else input * 1.0
    if count_along(input, axes) == 0:
        return _finish(p.log(p.sum(input, axes=axes)), axes, keepdim)
    peak = p.amax(input.detach().real, axes=axes)
    shift = p.where(p.abs(peak) == math.inf, 0, peak)
    return _finish(p.log(p.sum(p.exp(input - shift), axes=axes)) + shift, axes, keepdim)


@op
def logsumexp(input: Tensor, dim: Dims, keepdim: bool = False) -> Tensor:
    """`log(sum(exp(input)))`, without overflow."""
    return _logsumexp(input, axes_of("logsumexp", input, dim), keepdim)


@fused
def _norm(input: Tensor, order: object, axes: Axes, keepdim: bool) -> Tensor:
    dtypes.require("norm", input.dtype, (FLOATING, COMPLEX))
    size = p.abs(input)
    if order == 2:
        result = safe_sqrt(p.sum(_squared_size(input), axes=axes))
    elif order == 0:
        result = p.sum(p.where(size != 0, 1, size), axes=axes)
    elif order == 1 or count_along(input, axes) == 0:
        result = p.sum(size, axes=axes)
    elif builtins.abs(order) == math.inf:  # type: ignore[arg-type]
        result = (p.amax if order == math.inf else p.amin)(size, axes=axes)
    else:  # zeros are kept out of the powers, whose slopes there are infinite
        at_zero = 0.0 if order > 0 else math.inf  # type: ignore[operator]
        total = p.sum(p.where(size == 0, at_zero, p.pow(p.where(size == 0, 1, size), order)), axes=axes)
        result = p.where(total == 0, 0, p.pow(p.where(total == 0, 1, total), 1 / order))  # type: ignore[operator]
    return _finish(result, axes, keepdim)


def p_norm(input: Tensor, order: float, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """The norm of the elements along `dim`, taken as one vector."""
    return _norm(input, float(order), axes_of("norm", input, dim), keepdim)
