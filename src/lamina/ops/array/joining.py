"""Functions that copy elements into a new arrangement."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

from lamina.core import dtypes, layout, memory_formats
from lamina.core import primitives as p
from lamina.core.errors import ShapeError
from lamina.core.tensor import Tensor
from lamina.ops.array.conversion import contiguous, converted
from lamina.ops.array.views import existing_dim
from lamina.ops.registry import method, op
from lamina.transforms.staging.fused import fused

# Each part's cotangent starts after the parts before it, so backward is quadratic in their number.
_PARTS_AT_ONCE = 256


def listed_tensors(name: str, tensors: Sequence[Tensor]) -> list[Tensor]:
    if not isinstance(tensors, tuple | list) or not all(isinstance(x, Tensor) for x in tensors):
        raise TypeError(f"{name}: expected a list or a tuple of tensors")
    if not tensors:
        raise NoTensors(f"{name}: expected at least one tensor")
    return list(tensors)


class NoTensors(RuntimeError, ValueError):
    """PyTorch raises either built-in, depending on the op."""


def _concatenated(parts: list[Tensor], dim: int) -> Tensor:
    while len(parts) > _PARTS_AT_ONCE:
        parts = [p.concatenate(*parts[n : n + _PARTS_AT_ONCE], dim=dim) for n in range(0, len(parts), _PARTS_AT_ONCE)]
    return p.concatenate(*parts, dim=dim)


@op(is_method=False)
def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Join tensors along an existing dimension. Those of shape (0,) are left out."""
    dtype = reduce(dtypes.promote_types, [x.dtype for x in listed_tensors("cat", tensors)])
    parts = [converted(x, dtype) for x in [x for x in tensors if x._spec.shape != (0,)] or tensors[:1]]
    dim = existing_dim("cat", parts[0], dim)
    if _have_channels_last(parts):
        moved = [x.movedim(1, -1) for x in parts]
        return _concatenated(moved, (0, parts[0].ndim - 1, 1, 2, 3)[dim]).movedim(-1, 1)
    return _concatenated(parts, dim)


@op(is_method=False)
def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Join tensors of one shape along a new dimension."""
    dtype = reduce(dtypes.promote_types, {x._spec.dtype for x in listed_tensors("stack", tensors)})
    parts = [converted(x, dtype) for x in tensors]
    dim, shape = layout.wrap_dim("stack", dim, parts[0].ndim + 1), parts[0]._spec.shape
    if dim < len(shape) and _have_channels_last(parts) and all(x._spec.shape == shape for x in parts):
        return cat(parts, dim).unflatten(dim, (len(parts), shape[dim]))
    return p.stack(*parts, dim=dim)


def _have_channels_last(parts: Sequence[Tensor]) -> bool:
    return parts[0].ndim in (4, 5) and all(
        memory_formats.suggested(x._spec.shape, x._spec.strides) is not memory_formats.contiguous_format for x in parts
    )


@op(out=False)
def flip(input: Tensor, *order: int | Sequence[int], dims: Sequence[int] | None = None) -> Tensor:
    """A copy with the elements reversed along some dimensions."""
    flipped = layout.wrap_dims("flip", layout.as_shape(order if dims is None else dims), input.ndim)
    index = [
        (size - 1, size, -1) if dim in flipped and size else (0, size, 1) for dim, size in enumerate(input._spec.shape)
    ]
    return p.convert(p.slice(input, index=tuple(index)), dtype=input.dtype)


@op(out=False)
def roll(input: Tensor, shifts: int | Sequence[int], dims: int | Sequence[int] | None = None) -> Tensor:
    """A copy with the elements moved on along `dims`, or in row-major order; those that leave come back in front."""
    if dims is None or dims in ((), []):
        return p.reshape(roll(input.flatten(), shifts, 0), shape=input._spec.shape)
    steps, axes = layout.as_shape([shifts]), layout.as_shape([dims])
    if len(steps) != len(axes):
        raise ShapeError(f"roll: shifts {shifts} and dims {dims} are not as many")
    for step, dim in zip(steps, axes):
        size = input._spec.shape[dim := existing_dim("roll", input, dim)]
        moved = step % size if size else 0
        input = cat(p.split(input, sizes=(size - moved, moved), dim=dim)[::-1], dim)
    return input


@method
def repeat(input: Tensor, *counts: int | Sequence[int], repeats: Sequence[int] | None = None) -> Tensor:
    """Copies of the whole tensor, this many along each dimension."""
    times = layout.as_shape(counts if repeats is None else repeats)
    if len(times) < input.ndim or any(count < 0 for count in times):
        raise ShapeError(f"repeat of {input._spec.shape} by {times}: expected a count for every dimension")
    sizes = (1,) * (len(times) - input.ndim) + input._spec.shape
    spaced = p.reshape(input, shape=tuple([n for size in sizes for n in (1, size)]))
    copies = p.fill(
        spaced, dtype=input.dtype, shape=tuple([n for pair in zip(times, sizes) for n in pair]), device=input.device
    )
    return p.reshape(copies, shape=tuple([count * size for count, size in zip(times, sizes)]))


@fused(widen=False)
def _triangle(input: Tensor, diagonal: Tensor | int, is_upper: bool) -> Tensor:
    if input.ndim < 2:
        raise ShapeError(
            f"{'triu' if is_upper else 'tril'}: expected at least 2 dimensions, got shape {input._spec.shape}"
        )
    rows, columns = input._spec.shape[-2:]
    offset: Any = p.positions(shape=(columns,), device=input.device) - p.positions(shape=(rows, 1), device=input.device)
    return p.where(offset >= diagonal if is_upper else offset <= diagonal, input, False)


@op(inplace=True)
def tril(input: Tensor, diagonal: int = 0, *, out: Tensor | None = None) -> Tensor:
    """Zero what lies above a diagonal of the last two dimensions."""
    return _triangle(contiguous(input) if out is None else input, diagonal, False, out=out)


@op(inplace=True)
def triu(input: Tensor, diagonal: int = 0, *, out: Tensor | None = None) -> Tensor:
    """Zero what lies below a diagonal of the last two dimensions."""
    return _triangle(contiguous(input) if out is None else input, diagonal, True, out=out)
