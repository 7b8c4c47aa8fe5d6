"""Tensors of indices: those of a triangle, and the coordinates of positions in a shape."""

from __future__ import annotations

import math
from collections.abc import Sequence

from lamina.autodiff.shortcuts import shortcut
from lamina.core import dtypes, layout
from lamina.core import primitives as p
from lamina.core.dtypes import dtype as DType
from lamina.core.errors import ShapeError
from lamina.core.tensor import Tensor
from lamina.ops.array.conversion import converted
from lamina.ops.array.creation import DeviceLike, dtype_or, factory, shaped, tensor
from lamina.transforms.staging.fused import fused


def _elements_below(rows: int, columns: int, offset: int) -> int:
    """How many elements lie on and below a diagonal."""

    def in_first(count: int) -> int:
        side = min(max(count, 0), columns)
        return side * (side + 1) // 2 + max(count - columns, 0) * columns

    return in_first(rows + offset) - in_first(offset)


@fused(widen=False)
def _is_inside(like: Tensor, offset: Tensor | int, is_upper: bool) -> Tensor:
    rows, columns = like._spec.shape
    row, column = (p.positions(shape=shape, device=like.device) for shape in ((rows, 1), (columns,)))
    return column > row + offset if is_upper else column <= row + offset


def _triangle(name: str, row: int, col: int, offset: int, dtype: DType | None, device: DeviceLike) -> Tensor:
    row, col, offset = layout.as_shape([row, col, offset - 1 if (is_upper := name == "triu_indices") else offset])
    if row < 0 or col < 0:
        raise ShapeError(f"{name}: a matrix cannot have a negative size: {(row, col)}")
    total, top, left = _elements_below(row, col, offset), 0, 0
    # At least half of the smallest box around a triangle is in it.
    if is_upper:
        total, left, row = row * col - total, min(max(offset + 1, 0), col), min(max(col - offset - 1, 0), row)
    else:
        top, col = min(max(-offset, 0), row), min(max(row + offset, 0), col)
    like = shaped((row - top, col - left), dtypes.bool, device)
    places = p.nonzero(_is_inside(like, offset + top - left, is_upper), count=total)
    if top or left:
        places = places + tensor([[top], [left]], device=device)
    return converted(places, dtype_or(name, dtype, dtypes.int64))


@factory
def tril_indices(
    row: int, col: int, offset: int = 0, *, dtype: DType | None = None, device: DeviceLike = None
) -> Tensor:
    """The rows, and under them the columns, of the elements that `tril` keeps."""
    return _triangle("tril_indices", row, col, offset, dtype, device)


@factory
def triu_indices(
    row: int, col: int, offset: int = 0, *, dtype: DType | None = None, device: DeviceLike = None
) -> Tensor:
    """The rows, and under them the columns, of the elements that `triu` keeps."""
    return _triangle("triu_indices", row, col, offset, dtype, device)


@shortcut
def unravel_index(indices: Tensor, shape: int | Sequence[int]) -> tuple[Tensor, ...]:
    """For each dimension of `shape`, the indices of some row-major positions, which wrap around."""
    if indices.dtype.category != dtypes.INTEGER:
        raise TypeError(f"unravel_index: expected integer indices, got {indices.dtype}")
    if min(sizes := layout.as_shape([shape]), default=0) < 0:
        raise ValueError(f"unravel_index: a size cannot be negative, got {sizes}")
    flat = indices.long() % math.prod(sizes)
    return tuple([flat // math.prod(sizes[dim + 1 :]) % size for dim, size in enumerate(sizes)])
