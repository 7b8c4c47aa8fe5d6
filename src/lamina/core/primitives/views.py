"""Primitives that show their operand's memory in another layout, and the copies that undo them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from itertools import accumulate
from math import prod
from typing import Any, TypeAlias

from lamina.core import dtypes, layout
from lamina.core.dispatch import dispatch, plan_for, plans, state
from lamina.core.dtypes import dtype as DType
from lamina.core.errors import DTypeError, ShapeError
from lamina.core.graphs.schedule import following
from lamina.core.hooks import hooks
from lamina.core.layout import Shape
from lamina.core.primitive import Primitive, primitive, primitive_with_many_results
from lamina.core.recording.learning import learner, learners
from lamina.core.recording.tracing import active_traces
from lamina.core.spec import Spec
from lamina.core.tensor import Tensor

Type: TypeAlias = tuple[DType, Shape]
Views: TypeAlias = list[tuple[Shape, int]]

# One entry for each dimension, in range: an integer drops it, `(start, count, step)` keeps part of it.
# An entry of None inserts a dimension of size 1.
Index: TypeAlias = tuple[int | tuple[int, int, int] | None, ...]


def view_rule(of: Primitive) -> Callable[[Callable[..., Any]], None]:
    def register(rule: Callable[..., Any]) -> None:
        of.view_rule, of.is_view = rule, True

    return register


@primitive
def detach(x: Spec) -> Type:
    """The operand, with a derivative of zero."""
    return x.dtype, x.shape


@view_rule(detach)
def _detach(x: Spec) -> Views:
    return [(x.strides, 0)]


@primitive
def reshape(x: Spec, *, shape: Shape) -> Type:
    if any(size < 0 for size in shape) or prod(shape) != x.numel:
        raise ShapeError(f"reshape of {x.shape} to {shape}: the shape does not hold {x.numel} elements")
    return x.dtype, shape


reshape.is_reshape = True


@view_rule(reshape)
def _reshape(x: Spec, *, shape: Shape) -> Views | None:
    strides = layout.reshaped_strides(x.shape, x.strides, shape)
    return None if strides is None else [(strides, 0)]


@primitive
def permute(x: Spec, *, order: tuple[int, ...]) -> Type:
    if sorted(order) != list(range(len(x.shape))):
        raise ShapeError(f"permute of {x.shape}: {order} is not an order of its {len(x.shape)} dimensions")
    return x.dtype, tuple([x.shape[dim] for dim in order])


@view_rule(permute)
def _permute(x: Spec, *, order: tuple[int, ...]) -> Views:
    return [(tuple([x.strides[dim] for dim in order]), 0)]


@primitive
def expand(x: Spec, *, shape: Shape) -> Type:
    pairs = zip(reversed(x.shape), reversed(shape))
    if (
        len(shape) < len(x.shape)
        or any(size < 0 for size in shape)
        or any(old != 1 and old != new for old, new in pairs)
    ):
        raise ShapeError(f"expand of {x.shape} to {shape}: only new dimensions and those of size 1 can grow")
    return x.dtype, shape


@view_rule(expand)
def _expand(x: Spec, *, shape: Shape) -> Views:
    new = len(shape) - len(x.shape)
    kept = [stride if old == size else 0 for old, size, stride in zip(x.shape, shape[new:], x.strides)]
    return [((0,) * new + tuple(kept), 0)]


class _Slice(Primitive):
    """Slices that differ only in where they start share a plan, so that reading a dataset's rows fills no cache."""

    def __call__(self, x: Any, /, *, index: Index) -> Any:  # type: ignore[override]
        if state.observer is not None or active_traces or not isinstance(x, Tensor) or x._is_conj_or_neg:
            return dispatch(self, (x,), {"index": index}, None)
        if learners and (following := learner()) is not None:
            return following.dispatch(self, (x,), {"index": index}, None)
        spec, strides, skip = x._spec, iter(x._spec.strides), 0
        from_first: list[Any] = []
        for part in index:
            if type(part) is tuple:
                skip += part[0] * next(strides)
                part = (0, part[1], part[2])
            elif part is not None:
                skip += part * next(strides)  # type: ignore[operator]
                part = 0
            from_first.append(part)
        key = (self, spec, ("index", first := tuple(from_first)))
        plan = plans.get(key) or plan_for(self, (x,), {"index": first}, key)
        if state.grad_enabled:
            view = hooks.record(self, (x,), {"index": index}, [], plan)
        else:
            view = (plan.run or plan.prepare())((x,))
        view._offset += skip * spec.dtype.itemsize
        return view


def _slicing(shape_rule: Callable[..., Type]) -> Primitive:
    return _Slice(shape_rule.__name__, shape_rule)


@_slicing
def slice(x: Spec, *, index: Index) -> Type:
    return x.dtype, tuple([1 if part is None else part[1] for part in index if part is None or type(part) is tuple])


def sliced_layout(x: Spec, index: Index) -> tuple[Shape, int]:
    strides, skip, dim = [], 0, 0
    for part in index:
        if part is None:
            strides.append(x.strides[dim] * x.shape[dim] if dim < len(x.shape) else 1)
            continue
        if isinstance(part, tuple):
            strides.append(x.strides[dim] * part[2])
        skip += x.strides[dim] * (part[0] if isinstance(part, tuple) else part)
        dim += 1
    return tuple(strides), skip


@view_rule(slice)
def _slice(x: Spec, *, index: Index) -> Views:
    return [sliced_layout(x, index)]


class _Pad(Primitive):
    def strides(self, shape: Shape, operands: Sequence[Spec], params: dict[str, Any]) -> Shape:
        return following(shape, operands if len(operands[0].shape) == len(shape) else ())


def _padding(shape_rule: Callable[..., Type]) -> Primitive:
    return _Pad(shape_rule.__name__, shape_rule)


@_padding
def pad(x: Spec, *, shape: Shape, index: Index) -> Type:
    """Zeros of `shape`, whose slice at `index` is the operand."""
    return x.dtype, shape


@_padding
def pad_with_lowest(x: Spec, *, shape: Shape, index: Index) -> Type:
    """`pad`, with the dtype's lowest value in place of zero: the padding that a maximum ignores."""
    return x.dtype, shape


# For each dimension, how much it grows before and after.
Margins: TypeAlias = tuple[tuple[int, int], ...]


@_padding
def pad_from_inside(x: Spec, *, margins: Margins, mode: str) -> Type:
    """Grow by copies of the operand's own elements: "reflect", "replicate" or "circular"."""
    return x.dtype, tuple([before + size + after for size, (before, after) in zip(x.shape, margins, strict=True)])


@_padding
def fold_margins(x: Spec, *, margins: Margins, mode: str) -> Type:
    """The transpose of `pad_from_inside`."""
    return x.dtype, tuple([size - before - after for size, (before, after) in zip(x.shape, margins, strict=True)])


@primitive_with_many_results
def split(x: Spec, *, sizes: Shape, dim: int) -> list[Type]:
    if any(size < 0 for size in sizes) or sum(sizes) != x.shape[dim]:
        raise ShapeError(f"split of {x.shape}: sizes {sizes} do not add up to {x.shape[dim]} along dimension {dim}")
    return [(x.dtype, layout.replace_at(x.shape, dim, size)) for size in sizes]


@view_rule(split)
def _split(x: Spec, *, sizes: Shape, dim: int) -> Views:
    return [(x.strides, start * x.strides[dim]) for start in accumulate(sizes, initial=0)]


@primitive_with_many_results
def unbind(x: Spec, *, dim: int) -> list[Type]:
    return [(x.dtype, layout.replace_at(x.shape, dim))] * operator.index(x.shape[dim])


@view_rule(unbind)
def _unbind(x: Spec, *, dim: int) -> Views:
    return [(layout.replace_at(x.strides, dim), index * x.strides[dim]) for index in range(x.shape[dim])]


@primitive
def stack(*parts: Spec, dim: int) -> Type:
    first = parts[0]
    for number, part in enumerate(parts):
        if part.shape != first.shape or part.dtype is not first.dtype:
            raise ShapeError(f"stack: tensor {number} is {part}, but the first is {first}")
    return first.dtype, (*first.shape[:dim], len(parts), *first.shape[dim:])


@primitive
def concatenate(*parts: Spec, dim: int) -> Type:
    first = parts[0]
    for number, part in enumerate(parts):
        if part.dtype is not first.dtype:
            raise DTypeError(f"cat: tensor {number} is {part.dtype}, but the first is {first.dtype}")
        if len(part.shape) != len(first.shape) or layout.replace_at(part.shape, dim) != layout.replace_at(
            first.shape, dim
        ):
            raise ShapeError(f"cat of {first.shape} and {part.shape}: sizes may differ only along dimension {dim}")
    return first.dtype, layout.replace_at(first.shape, dim, sum(part.shape[dim] for part in parts))


@primitive
def windows(x: Spec, *, dim: int, size: int, step: int) -> Type:
    """Every `step`-th run of `size` elements along `dim`; a new last dimension goes through each run."""
    if not 0 <= size <= x.shape[dim] or step < 1:
        raise ShapeError(f"unfold of {x.shape}: no windows of size {size} and step {step} along dimension {dim}")
    return x.dtype, (*layout.replace_at(x.shape, dim, (x.shape[dim] - size) // step + 1), size)


@view_rule(windows)
def _windows(x: Spec, *, dim: int, size: int, step: int) -> Views:
    return [((*layout.replace_at(x.strides, dim, x.strides[dim] * step), x.strides[dim]), 0)]


@primitive
def overlap_add(x: Spec, *, dim: int, length: int, step: int) -> Type:
    """Add windows back into `length` elements along `dim`."""
    return x.dtype, layout.replace_at(x.shape[:-1], dim, length)


@primitive
def bitcast(x: Spec, *, dtype: DType) -> Type:
    """The same bytes as another dtype. If that has another size, the last dimension grows or shrinks."""
    if dtype.itemsize == x.dtype.itemsize:
        return dtype, x.shape
    if not x.shape or x.shape[-1] * x.dtype.itemsize % dtype.itemsize:
        raise ShapeError(f"view of {x} as {dtype}: the last dimension does not hold whole elements")
    return dtype, (*x.shape[:-1], x.shape[-1] * x.dtype.itemsize // dtype.itemsize)


@view_rule(bitcast)
def _bitcast(x: Spec, *, dtype: DType) -> Views:
    if dtype.itemsize == x.dtype.itemsize:
        return [(x.strides, 0)]
    steps = [stride * x.dtype.itemsize for stride in x.strides[:-1]]
    if (x.strides[-1] != 1 and x.shape[-1] > 1) or any(step % dtype.itemsize for step in steps):
        raise ShapeError(f"view of {x} as {dtype}: strides {x.strides} do not step over whole elements")
    return [((*[step // dtype.itemsize for step in steps], 1), 0)]


@primitive
def diagonal(x: Spec) -> Type:
    """The main diagonal of the last two dimensions, which have one size."""
    if len(x.shape) < 2 or x.shape[-1] != x.shape[-2]:
        raise ShapeError(f"diagonal: expected square matrices, got shape {x.shape}")
    return x.dtype, x.shape[:-1]


@view_rule(diagonal)
def _diagonal(x: Spec) -> Views:
    return [((*x.strides[:-2], x.strides[-2] + x.strides[-1]), 0)]


@primitive
def view_as_real(x: Spec) -> Type:
    dtypes.require("view_as_real", x.dtype, (dtypes.COMPLEX,))
    return dtypes.real_of(x.dtype), (*x.shape, 2)


@view_rule(view_as_real)
def _view_as_real(x: Spec) -> Views:
    return [((*[2 * stride for stride in x.strides], 1), 0)]


@primitive
def view_as_complex(x: Spec) -> Type:
    if x.dtype not in (dtypes.float32, dtypes.float64):
        raise DTypeError(f"view_as_complex: expected float32 or float64 parts, got {x.dtype}")
    if not x.shape or x.shape[-1] != 2:
        raise ShapeError(f"view_as_complex: expected a last dimension of size 2, got shape {x.shape}")
    return dtypes.complex_of(x.dtype), x.shape[:-1]


@view_rule(view_as_complex)
def _view_as_complex(x: Spec) -> Views | None:
    has_gaps = x.strides[-1] != 1 or any(stride % 2 and size > 1 for size, stride in zip(x.shape, x.strides[:-1]))
    return None if has_gaps and x.numel else [(tuple([stride // 2 for stride in x.strides[:-1]]), 0)]


@primitive
def complex_part(x: Spec, *, is_imaginary: bool) -> Type:
    """The real or the imaginary parts, where they lie. The elementwise `real` and `imag` copy them."""
    dtypes.require("imag" if is_imaginary else "real", x.dtype, (dtypes.COMPLEX,))
    return dtypes.real_of(x.dtype), x.shape


@view_rule(complex_part)
def _complex_part(x: Spec, *, is_imaginary: bool) -> Views:
    return [(tuple([2 * stride for stride in x.strides]), int(is_imaginary))]
