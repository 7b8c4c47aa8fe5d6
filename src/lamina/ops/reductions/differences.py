"""Differences, slopes and integrals of functions that are known at sample points."""

from __future__ import annotations

from collections.abc import Sequence

from lamina.autodiff.shortcuts import shortcut
from lamina.core import dtypes, layout
from lamina.core import primitives as p
from lamina.core.dispatch import as_operand
from lamina.core.errors import DTypeError, ShapeError
from lamina.core.tensor import Operand, Tensor
from lamina.ops.array.conversion import clone, converted, widened
from lamina.ops.array.joining import cat
from lamina.ops.array.views import ZeroDimensions, existing_dim, narrow
from lamina.ops.promotion import quotient_dtype
from lamina.ops.reductions.basic import Dims
from lamina.ops.registry import op, with_numpy_names
from lamina.transforms.staging.fused import fused


def _part(x: Tensor, dim: int, start: int | None, stop: int | None) -> Tensor:
    return x[(*[slice(None)] * (dim % x.ndim), slice(start, stop))]


def _steps(x: Tensor, dim: int) -> Tensor:
    return _part(x, dim, 1, None) - _part(x, dim, None, -1)


def _roomy(x: Tensor) -> Tensor:
    """In a dtype that holds sums and differences of its elements. Integers stay exact, as timestamps must."""
    return widened(x) if x.dtype.is_differentiable else converted(x, dtypes.int64)


def _rounded(result: Tensor, *operands: Operand | None) -> Tensor:
    """Back in 16 bits, if that is what the operands promote to."""
    dtype = quotient_dtype(*operands)
    return converted(result, dtype) if result.dtype is dtypes.widened(dtype) else result


def _along(name: str, points: Tensor, values: Tensor, dim: int) -> Tensor:
    """A vector of sample points, shaped so that it broadcasts along `dim` of the values."""
    if points.shape != (values.shape[dim],):
        raise ShapeError(
            f"{name}: expected {values.shape[dim]} points for dimension {dim}, got shape {points._spec.shape}"
        )
    return points.reshape(len(points), *[1] * (values.ndim - 1 - dim))


@op
def diff(
    input: Tensor, n: int = 1, dim: int = -1, prepend: Tensor | None = None, append: Tensor | None = None
) -> Tensor:
    """Each element less the one before it along `dim`, `n` times over. For booleans, whether they differ."""
    dim = existing_dim("diff", input, dim)
    if n < 0:
        raise ShapeError(f"diff: the order cannot be negative, got {n}")
    if n and (prepend is not None or append is not None):
        input = cat([x for x in (prepend, input, append) if x is not None], dim)
    if not n or not (size := input._spec.shape[dim]):
        return clone(input)
    subtract = p.ne if input.dtype is dtypes.bool else p.sub
    for done in range(1, min(n, size) + 1):
        input = subtract(narrow(input, dim, 1, size - done), narrow(input, dim, 0, size - done))
    return input


def _doubled_areas(name: str, y: Tensor, x: Tensor | None, dx: Operand | None, dim: int) -> tuple[Tensor, int]:
    """Twice the area of each trapezoid, and the dimension along which they lie."""
    if x is not None and dx is not None:
        raise TypeError(f"{name}: give x or dx, not both")
    if y.dtype is dtypes.bool or (x is not None and x.dtype is dtypes.bool):
        raise DTypeError(f"{name}: expected numbers, got {dtypes.bool}")
    if not y.ndim:
        raise ZeroDimensions(f"{name}: the tensor has no dimensions")
    dim = layout.wrap_dim(name, dim, y.ndim)
    y = converted(y, dtypes.widened(quotient_dtype(y, x)))
    heights = _part(y, dim, None, -1) + _part(y, dim, 1, None)
    if x is None:
        return heights if dx is None else heights * dx, dim
    x = _roomy(_along(name, x, y, dim) if x.ndim == 1 else x)
    return heights * _steps(x.reshape(*[1] * (y.ndim - x.ndim), *x.shape), dim - y.ndim), dim


@fused(widen=False)
def _trapezoid(y: Tensor, x: Tensor | None, dx: Operand | None, dim: int) -> Tensor:
    areas, dim = _doubled_areas("trapezoid", y, x, dx, dim)
    if not y.shape[dim]:
        return y.new_zeros(layout.replace_at(y._spec.shape, dim))
    return _rounded(areas.sum(dim) / 2, y, x)


@shortcut
@with_numpy_names
def trapezoid(y: Tensor, x: Tensor | None = None, *, dx: Operand | None = None, dim: int = -1) -> Tensor:
    """The integral of `y` along `dim` by the trapezoidal rule, from points at `x`, or `dx` apart (1 by default)."""
    return _trapezoid(y, x, dx, layout.as_size(dim))


@shortcut
@with_numpy_names
def cumulative_trapezoid(y: Tensor, x: Tensor | None = None, *, dx: Operand | None = None, dim: int = -1) -> Tensor:
    """`trapezoid`, from the first point to each of the later ones."""
    areas, dim = _doubled_areas("cumulative_trapezoid", y, x, dx, dim)
    return _rounded(areas.cumsum(dim) / 2, y, x)


trapz = trapezoid


def _slopes(input: Tensor, spacing: Operand, dim: int, edge_order: int) -> Tensor:
    """Each inner point takes the slope of the parabola through it and its neighbours."""
    if input.shape[dim] <= edge_order:
        raise ShapeError(f"gradient: dimension {dim} of {input._spec.shape} needs more than {edge_order} points")
    values, widths = _roomy(input), _roomy(spacing) if isinstance(spacing, Tensor) else spacing
    if isinstance(widths, Tensor) and widths.ndim:
        widths = _steps(_along("gradient", widths, input, dim), 0)
        before, after, chords = widths[:-1], widths[1:], _steps(values, dim) / widths
        inner = (_part(chords, dim, None, -1) * after + _part(chords, dim, 1, None) * before) / (before + after)
    else:
        chords = _steps(values, dim) / widths
        inner = (_part(values, dim, 2, None) - _part(values, dim, None, -2)) / (2 * widths)
    left, right = _part(chords, dim, None, 1), _part(chords, dim, -1, None)
    if edge_order == 2:  # a parabola's chord has the mean of the slopes at its ends
        left, right = 2 * left - _part(inner, dim, None, 1), 2 * right - _part(inner, dim, -1, None)
    return _rounded(cat([left, inner, right], dim), input, spacing)


@shortcut
@with_numpy_names
def gradient(
    input: Tensor, *, spacing: Operand | Sequence[Operand] | None = None, dim: Dims = None, edge_order: int = 1
) -> tuple[Tensor, ...]:
    """The slopes along each `dim`, from central differences, and one-sided ones of `edge_order` at the ends.

    `spacing` is the distance between points, or has for each `dim` a distance or a vector of the points' places.
    """
    if input.dtype is dtypes.uint8:
        raise DTypeError(f"gradient: expected signed values, got {input.dtype}")
    if edge_order not in (1, 2):
        raise RuntimeError(f"gradient: edge_order must be 1 or 2, not {edge_order}")
    dims = range(input.ndim) if dim is None else layout.wrap_dims("gradient", dim, input.ndim)
    spacings = spacing if isinstance(spacing, Sequence) else [1 if spacing is None else spacing] * len(dims)
    if len(spacings) != len(dims):
        raise RuntimeError(f"gradient: expected a spacing for each of {len(dims)} dimensions, got {len(spacings)}")
    return tuple(_slopes(input, as_operand("gradient", each), axis, edge_order) for each, axis in zip(spacings, dims))
