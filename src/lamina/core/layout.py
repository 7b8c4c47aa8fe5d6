"""Arithmetic on shapes and strides. Strides count elements."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from typing import Any

from lamina.core.errors import DimensionError, ShapeError
from lamina.core.graphs.extent import Extent
from lamina.core.recording.symbols import IntSymbol

Shape = tuple[int, ...]

_SIZES = frozenset([int, Extent, IntSymbol])


def as_size(size: Any) -> Any:
    """An integer argument as an `int`. A traced size stays symbolic."""
    return size if type(size) in _SIZES else operator.index(size)


def as_shape(sizes: Sequence[Any]) -> Shape:
    """A shape from `f(2, 3)` or `f((2, 3))`, given `f`'s positional arguments."""
    if len(sizes) == 1 and isinstance(sizes[0], tuple | list):
        sizes = sizes[0]
    return tuple([size if type(size) is int else as_size(size) for size in sizes])


def wrap_dim(name: str, dim: int, rank: int) -> int:
    """A dimension counted from the front. A tensor without dimensions counts as having one."""
    dim, count = operator.index(dim), rank or 1
    if not -count <= dim < count:
        raise DimensionError(f"{name}: dimension {dim} is out of range; expected {-count} to {count - 1}")
    return dim % count


def wrap_dims(name: str, dims: int | Iterable[int], rank: int) -> tuple[int, ...]:
    listed: Any = dims if isinstance(dims, Iterable) and getattr(dims, "ndim", 1) != 0 else (dims,)  # or a 0-d tensor
    wrapped = tuple([wrap_dim(name, dim, rank) for dim in listed])
    if len(set(wrapped)) != len(wrapped):
        raise ShapeError(f"{name}: a dimension appears twice in {dims}")
    return wrapped


def replace_at(shape: Sequence[int], dim: int, *sizes: int) -> Shape:
    return (*shape[:dim], *sizes, *shape[dim + 1 :])


def inverse_permutation(order: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


def broadcast(name: str, *shapes: Shape) -> Shape:
    result = [*max(shapes, key=len, default=())]
    for shape in shapes:
        for dim, size in enumerate(shape, len(result) - len(shape)):
            if result[dim] == 1:
                result[dim] = size
            elif size != 1 and size != result[dim]:
                listed = " and ".join(str(tuple(shape)) for shape in shapes)
                raise ShapeError(f"{name} of {listed}: sizes {result[dim]} and {size} differ at dimension {dim}")
    return tuple(result)


def dense_strides(shape: Shape, order: Sequence[int] | None = None) -> Shape:
    """Strides without gaps, with the dimensions in `order` from outermost to innermost; row-major by default."""
    strides, step = [0] * len(shape), 1
    for dim in reversed(range(len(shape)) if order is None else order):
        strides[dim] = step
        step *= shape[dim] or 1
    return tuple(strides)


def broadcast_strides(shape: Shape, strides: Shape, rank: int) -> Shape:
    """Strides for reading at a higher rank: zero wherever the size is 1."""
    if 1 not in shape:
        return (0,) * (rank - len(shape)) + strides
    return (0,) * (rank - len(shape)) + tuple([0 if size == 1 else stride for size, stride in zip(shape, strides)])


def memory_order(rank: int, operands: Sequence[Shape]) -> list[int]:
    """Dimensions from outermost to innermost, as the first of the operands' strides that tells has them."""
    if (
        operands
        and 0 not in operands[0]
        and all(map(operator.gt, operands[0], operands[0][1:]))
        and operands[0][-1:] > (0,)
    ):
        return list(range(rank))

    def belongs_outside(a: int, b: int) -> bool | None:
        for strides in operands:
            if strides[a] and strides[b] and abs(strides[a]) != abs(strides[b]):
                return abs(strides[a]) > abs(strides[b])
        return None

    order = list(range(rank))
    for start in range(rank - 2, -1, -1):
        moving = start
        for other in range(start + 1, rank):
            verdict = belongs_outside(order[moving], order[other])
            if verdict:
                break
            if verdict is not None:
                order[moving], order[other] = order[other], order[moving]
                moving = other
    return order


def is_dense(shape: Shape, strides: Shape, order: Sequence[int]) -> bool:
    expected = dense_strides(shape, order)
    return 0 in shape or all(size == 1 or a == b for size, a, b in zip(shape, strides, expected))


def span(shape: Shape, strides: Shape) -> tuple[int, int]:
    """The lowest element offset that a layout touches, and one past the highest."""
    if 0 in shape:
        return 0, 0
    low, high = 0, 1
    for size, stride in zip(shape, strides):
        if stride < 0:
            low += (size - 1) * stride
        else:
            high += (size - 1) * stride
    return low, high


def reshaped_strides(shape: Shape, strides: Shape, new_shape: Shape) -> Shape | None:
    """Strides that show the same elements in row-major order as `new_shape`, if there are any."""
    if 0 in shape:
        return dense_strides(new_shape)
    runs: list[list[int]] = []  # stretches of dimensions that step evenly, as [size, stride], innermost last
    for size, stride in zip(shape, strides):
        if size != 1 and runs and runs[-1][1] == size * stride:
            runs[-1] = [runs[-1][0] * size, stride]
        elif size != 1:
            runs.append([size, stride])
    new_strides, (left, stride) = [], runs.pop() if runs else (1, 1)
    for size in reversed(new_shape):
        if left == 1 and size != 1:
            left, stride = runs.pop()
        if left % size:
            return None
        new_strides.append(stride)
        left, stride = left // size, stride * size
    return tuple(reversed(new_strides))
