"""Functions that show a tensor's elements in another shape or order, without copying where they can."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from lamina.autodiff.shortcuts import shortcut
from lamina.core import layout
from lamina.core import primitives as p
from lamina.core.dtypes import dtype as DType
from lamina.core.errors import DimensionError, ShapeError
from lamina.core.layout import Shape
from lamina.core.primitives.views import Index
from lamina.core.tensor import Tensor, untraced
from lamina.ops.registry import attribute, method, op, with_numpy_names

view_op = op(out=False)


def along(input: Tensor, dim: int, part: Any) -> Index:
    """The index that applies `part` to one dimension and keeps the others whole."""
    return tuple([part if axis == dim else (0, size, 1) for axis, size in enumerate(input._spec.shape)])


def _inferred(name: str, input: Tensor, shape: Shape) -> Shape:
    if -1 not in shape:
        return shape
    unknown, numel = shape.index(-1), input._spec.numel
    before, after = shape[:unknown], shape[unknown + 1 :]
    if -1 in after or (known := math.prod(before + after)) <= 0 or numel % known:
        raise ShapeError(
            f"{name} of {input._spec.shape} to {shape}: no single size for -1 makes {input.numel()} elements"
        )
    return (*before, numel // known, *after)


@view_op
def reshape(input: Tensor, *sizes: int | Sequence[int], shape: Sequence[int] | None = None) -> Tensor:
    """The same elements in row-major order, in a shape that may hold one -1. A view if possible, or else a copy."""
    return p.reshape(input, shape=_inferred("reshape", input, layout.as_shape(sizes if shape is None else shape)))


@method
@shortcut
def view(
    input: Tensor, *shape: int | Sequence[int] | DType, size: Sequence[int] | None = None, dtype: DType | None = None
) -> Tensor:
    """`reshape` that never copies; or given a dtype, the same bytes as that dtype."""
    if len(shape) == 1 and isinstance(shape[0], DType):
        dtype = shape[0]
    if dtype is not None:
        result = p.bitcast(input, dtype=dtype)
        per_element = dtype.itemsize // input.dtype.itemsize
        if type(result) is Tensor and per_element > 1 and untraced(input).storage_offset() % per_element:
            raise ShapeError(f"view as {dtype}: the tensor does not start at a whole element")
        return result
    spec, new = input._spec, _inferred("view", input, layout.as_shape(shape if size is None else size))
    result = p.reshape(input, shape=new)
    if type(result) is Tensor and result._storage is not input._storage:
        raise ShapeError(f"view of {spec.shape} with strides {spec.strides} as {new} needs a copy; use reshape instead")
    return result


@method
@shortcut
def view_as(input: Tensor, other: Tensor) -> Tensor:
    """`view` with another tensor's shape."""
    return view(input, other.shape)


@method
@shortcut
def reshape_as(input: Tensor, other: Tensor) -> Tensor:
    """`reshape` to another tensor's shape."""
    return reshape(input, other.shape)


@view_op
def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """Merge the dimensions from `start_dim` to `end_dim`, both included."""
    shape = input._spec.shape
    start, end = (layout.wrap_dim("flatten", dim, len(shape)) for dim in (start_dim, end_dim))
    if start > end:
        raise ShapeError(f"flatten: start_dim {start_dim} comes after end_dim {end_dim}")
    return p.reshape(input, shape=(*shape[:start], math.prod(shape[start : end + 1]), *shape[end + 1 :]))


@view_op
def unflatten(input: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    """Cut one dimension into several."""
    return reshape(input, layout.replace_at(input._spec.shape, layout.wrap_dim("unflatten", dim, input.ndim), *sizes))


@view_op
def squeeze(
    input: Tensor, dim: int | Sequence[int] | None = None, *more: int, axis: int | Sequence[int] | None = None
) -> Tensor:
    """Drop the dimensions of size 1, or those of them in `dim`."""
    if more or axis is not None:
        dim = layout.as_shape([dim, *more]) if more else axis
    dims = range(input.ndim) if dim is None else layout.wrap_dims("squeeze", dim, input.ndim)
    return p.reshape(input, shape=tuple([n for at, n in enumerate(input._spec.shape) if at not in dims or n != 1]))


@view_op
def unsqueeze(input: Tensor, dim: int | None = None, *, axis: int | None = None) -> Tensor:
    """Insert a dimension of size 1."""
    if dim is None and (dim := axis) is None:
        raise TypeError("unsqueeze: expected a dimension")
    shape, dim = input._spec.shape, layout.wrap_dim("unsqueeze", dim, input.ndim + 1)
    return p.reshape(input, shape=(*shape[:dim], 1, *shape[dim:]))


@view_op
def permute(input: Tensor, *order: int | Sequence[int], dims: Sequence[int] | None = None) -> Tensor:
    """Put the dimensions in another order."""
    return p.permute(
        input, order=layout.wrap_dims("permute", layout.as_shape(order if dims is None else dims), input.ndim)
    )


@view_op
def transpose(input: Tensor, dim0: Any, dim1: int | None = None) -> Tensor:
    """Exchange two dimensions. Given one tuple of them all, as by opt_einsum, it is `permute`, as in NumPy."""
    if dim1 is None:
        if not isinstance(dim0, tuple):
            raise TypeError(f"transpose: expected two dimensions, got only {dim0!r}")
        return permute(input, dim0)
    rank = len(input._spec.shape)
    order, a, b = (
        list(range(rank or 1)),
        layout.wrap_dim("transpose", dim0, rank),
        layout.wrap_dim("transpose", dim1, rank),
    )
    order[a], order[b] = b, a
    return p.permute(input, order=tuple(order[:rank]))


@view_op
def t(input: Tensor) -> Tensor:
    """The transpose of a matrix."""
    if input.ndim > 2:
        raise ShapeError(f"t: expected at most 2 dimensions, got shape {input._spec.shape}")
    return T(input)


@attribute
def T(input: Tensor) -> Tensor:
    """The dimensions in reverse order."""
    return p.permute(input, order=tuple(reversed(range(input.ndim))))


@attribute
def mT(input: Tensor) -> Tensor:
    """The last two dimensions exchanged."""
    if input.ndim < 2:
        raise ShapeError(f"mT: expected at least 2 dimensions, got shape {input._spec.shape}")
    return transpose(input, -2, -1)


@view_op
def movedim(input: Tensor, source: int | Sequence[int], destination: int | Sequence[int]) -> Tensor:
    """Move dimensions to new places; the others keep their order."""
    sources, places = (layout.wrap_dims("movedim", dims, input.ndim) for dims in (source, destination))
    if len(sources) != len(places):
        raise ShapeError(f"movedim: {source} and {destination} do not name as many dimensions")
    moved, others = dict(zip(places, sources)), (dim for dim in range(input.ndim) if dim not in sources)
    return p.permute(
        input, order=tuple([moved[place] if place in moved else next(others) for place in range(input.ndim)])
    )


@method
@shortcut
def expand(input: Tensor, *sizes: int | Sequence[int], size: Sequence[int] | None = None) -> Tensor:
    """Repeat new leading dimensions and those of size 1, without copying. A size of -1 stays as it is."""
    shape, old = layout.as_shape(sizes if size is None else size), input._spec.shape
    new = len(shape) - len(old)
    return p.expand(input, shape=tuple([old[n - new] if x == -1 and n >= new >= 0 else x for n, x in enumerate(shape)]))


@method
@shortcut
def expand_as(input: Tensor, other: Tensor) -> Tensor:
    """`expand` to another tensor's shape."""
    return p.expand(input, shape=other._spec.shape)


@view_op
def broadcast_to(input: Tensor, size: Sequence[int]) -> Tensor:
    """`expand`, as a function."""
    return expand(input, size)


@shortcut
def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    """The tensors expanded to their common shape."""
    shape = layout.broadcast("broadcast_tensors", *[x._spec.shape for x in tensors])
    return tuple([p.expand(x, shape=shape) for x in tensors])


def detach(input: Tensor) -> Tensor:
    """The same memory without the history."""
    return input.detach()


def detach_(input: Tensor) -> Tensor:
    """Have a tensor forget its history."""
    return input.detach_()


def existing_dim(name: str, input: Tensor, dim: int) -> int:
    if not input._spec.shape:
        raise ZeroDimensions(f"{name}: the tensor has no dimensions")
    return layout.wrap_dim(name, dim, len(input._spec.shape))


class ZeroDimensions(DimensionError, RuntimeError):
    """PyTorch raises either built-in, depending on the op."""


def position_in(name: str, index: int, dim: int, size: int) -> int:
    if not -size <= (index := layout.as_size(index)) < size:
        raise IndexError(f"{name}: index {index} is out of range for dimension {dim} with size {size}")
    return index + size if index < 0 else index


@view_op
@with_numpy_names
def select(input: Tensor, dim: int, index: int) -> Tensor:
    """The slice at `index` along `dim`, without that dimension."""
    dim = existing_dim("select", input, dim)
    return p.slice(input, index=along(input, dim, position_in("select", index, dim, input._spec.shape[dim])))


@view_op
@with_numpy_names
def narrow(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    """`length` slices along `dim`, from `start` on."""
    size, length = input._spec.shape[dim := existing_dim("narrow", input, dim)], layout.as_size(length)
    start = size if start == size else position_in("narrow", start, dim, size)
    if length < 0 or start + length > size:
        raise ShapeError(f"narrow: {length} elements from {start} do not fit dimension {dim} with size {size}")
    return p.slice(input, index=along(input, dim, (start, length, 1)))


@method
@shortcut
def unfold(input: Tensor, dimension: int, size: int, step: int) -> Tensor:
    """Windows of `size` elements along a dimension, `step` apart, with a new last dimension through each."""
    dim = layout.wrap_dim("unfold", dimension, input.ndim)
    if not input.ndim:
        return select(unfold(unsqueeze(input, 0), 0, size, step), 0, 0)
    return p.windows(input, dim=dim, size=layout.as_size(size), step=layout.as_size(step))
